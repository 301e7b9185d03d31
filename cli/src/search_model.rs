//! `--search-model`: a model in a folder, or one that is downloaded from Hugging Face by its name.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use keryx_embedding::{Model, OPTIONAL_FILES, REQUIRED_FILES};
use keryx_identity::pasted;
use keryx_io::{file::io_error, http, proxy::Proxy};
use keryx_node::{Code, Result, model::SearchModel};
use reqwest::{Client, StatusCode, redirect};
use tokio::io::AsyncWriteExt;

use crate::output::{Output, as_bar};

const HUB: &str = "https://huggingface.co";
/// Of a name without one, as sentence-transformers has it.
const USUAL_OWNER: &str = "sentence-transformers";
const SILENCE: Duration = Duration::from_mins(5);
const LARGEST_FILE: u64 = 4 << 30;

pub(crate) enum Source {
    Folder(PathBuf),
    Hub(String, Box<Proxy>),
}

pub(crate) struct Local(Arc<Model>);

impl Source {
    /// A folder is relative to `base`.
    pub(crate) fn new(text: &str, base: &Path, proxy: Proxy) -> Result<Self> {
        let folder = base.join(text);
        if !text.is_empty() && folder.is_dir() {
            return Ok(Self::Folder(folder));
        }
        let name = pasted::bare(text);
        let name = name.trim_start_matches(&format!("{HUB}/")).trim_end_matches('/');
        let (owner, model) = name.split_once('/').unwrap_or((USUAL_OWNER, name));
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        if !is_name(owner) || !is_name(model) {
            return Err(Code::InvalidInput.because(format_args!(
                "`search-model` is {text:?}, which is neither a folder nor a name at Hugging Face, such as {USUAL_OWNER}/all-MiniLM-L6-v2"
            )));
        }
        Ok(Self::Hub(format!("{owner}/{model}"), proxy.into()))
    }

    pub(crate) async fn open(self, output: Output) -> Result<Local> {
        let (name, proxy) = match self {
            Self::Folder(folder) => return load(folder).await,
            Self::Hub(name, proxy) => (name, proxy),
        };
        let cache = dirs::cache_dir()
            .ok_or_else(|| Code::InvalidInput.because("set HOME or XDG_CACHE_HOME, for the search model"))?;
        let folder = cache.join("keryx/models").join(&name);
        if folder.exists() {
            return load(folder).await.map_err(|error| error.about("delete its folder to download it again"));
        }
        let parent = folder.parent().unwrap_or(&cache);
        let part = std::fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent));
        let part = part.map_err(|error| io_error(parent, error))?;
        tracing::info!(name, to = %folder.display(), "downloading the search model");
        download(&name, &proxy, part.path(), output)
            .await
            .map_err(|error| error.about(format_args!("the search model {name}")))?;
        let model = load(part.path().into()).await?;
        // Another node may have been quicker.
        match std::fs::rename(part.path(), &folder) {
            Err(error) if !folder.exists() => Err(io_error(&folder, error)),
            _ => Ok(model),
        }
    }
}

async fn load(folder: PathBuf) -> Result<Local> {
    let model = tokio::task::spawn_blocking(move || Model::load(&folder)).await;
    Ok(Local(model.map_err(|error| Code::Internal.because(error))??.into()))
}

async fn download(name: &str, proxy: &Proxy, folder: &Path, output: Output) -> Result<()> {
    let hub = std::env::var("HF_ENDPOINT").ok().filter(|url| !url.is_empty());
    let hub = http::parse_url("HF_ENDPOINT", hub.as_deref().unwrap_or(HUB))?;
    let client = proxy.client(&hub)?.redirect(redirect::Policy::default()).read_timeout(SILENCE).build();
    let client = client.map_err(|error| Code::Internal.because(error))?;
    let fetch = async |file: &str| {
        let url = format!("{}/{name}/resolve/main/{file}", hub.as_str().trim_end_matches('/'));
        save(&client, &url, &folder.join(file), output).await
    };
    for file in REQUIRED_FILES {
        if !fetch(file).await? {
            return Err(Code::NotFound.because(format_args!(
                "no such folder is here, and {} gives no {file} for it; check the name, or for a private model set HF_TOKEN",
                hub.host_str().unwrap_or(HUB)
            )));
        }
        Model::check(folder)?;
    }
    for file in OPTIONAL_FILES {
        fetch(file).await?;
    }
    Ok(())
}

/// Returns whether there is such a file. The hub answers 401 for a model that does not exist.
async fn save(client: &Client, url: &str, path: &Path, output: Output) -> Result<bool> {
    let mut request = client.get(url);
    if let Some(token) = std::env::var("HF_TOKEN").ok().filter(|token| !token.is_empty()) {
        request = request.bearer_auth(token.trim());
    }
    let mut response = request.send().await.map_err(http::failure)?;
    match response.status() {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => return Ok(false),
        status if !status.is_success() => {
            return Err(Code::Overloaded.because(format_args!("the hub answered {status}")));
        }
        _ => {}
    }
    let bar = output.spinner(format!("downloading {}", url.rsplit('/').next().unwrap_or(url)));
    response.content_length().inspect(|total| as_bar(&bar, *total));
    let failed = |error| io_error(path, error);
    tokio::fs::create_dir_all(path.parent().unwrap_or(path)).await.map_err(failed)?;
    let mut file = tokio::fs::File::create(path).await.map_err(failed)?;
    while let Some(chunk) = response.chunk().await.map_err(http::failure)? {
        bar.inc(chunk.len() as u64);
        if bar.position() > LARGEST_FILE {
            return Err(
                Code::TooLarge.because("it has a file of over 4 GiB; use it through `search-model-url`")
            );
        }
        file.write_all(&chunk).await.map_err(failed)?;
    }
    file.flush().await.and(file.sync_all().await).map_err(failed)?;
    Ok(true)
}

impl SearchModel for Local {
    fn id(&self) -> String {
        self.0.digest().to_string()
    }

    fn embed(&self, texts: Vec<String>) -> BoxFuture<'_, Result<Vec<Vec<f32>>>> {
        let model = self.0.clone();
        Box::pin(async move {
            tokio::task::spawn_blocking(move || model.embed(&texts))
                .await
                .map_err(|error| Code::Internal.because(error))?
        })
    }

    fn batch(&self) -> usize {
        4
    }
}
