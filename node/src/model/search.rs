//! The model that search ranks by.

use std::time::Duration;

use futures::future::BoxFuture;
use keryx_io::{http, proxy::Proxy};
use keryx_messaging::{Code, Result};
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;

use super::{
    endpoint::{Key, key_from},
    failure,
};

const KEY: &str = "KERYX_SEARCH_MODEL_KEY";
const ROUTE: &str = "/embeddings";
const LARGEST_RESPONSE: usize = 16 * 1024 * 1024;
const PATIENCE: Duration = Duration::from_secs(15);

/// An embedding model, for [`Builder::search_model`](crate::Builder::search_model). [`Embeddings`] is one.
pub trait SearchModel: Send + Sync + 'static {
    /// It differs for models whose vectors do. The node keeps what it has read under this.
    fn id(&self) -> String;

    /// A vector for each text, near each other for texts that mean much the same.
    fn embed(&self, texts: Vec<String>) -> BoxFuture<'_, Result<Vec<Vec<f32>>>>;

    /// How many texts to give it at once. A search may have to wait for so many.
    fn batch(&self) -> usize {
        32
    }

    #[doc(hidden)]
    fn use_proxy(&mut self, _: &Proxy) {}

    /// Its secret, which no skill's program is given.
    #[doc(hidden)]
    fn key(&self) -> Option<&str> {
        None
    }
}

/// A model behind an endpoint in the format of OpenAI's `/embeddings`, which Ollama, vLLM and llama.cpp have too.
pub struct Embeddings {
    url: Url,
    name: String,
    key: Key,
    proxy: Proxy,
    http: OnceCell<reqwest::Client>,
}

#[derive(Deserialize)]
struct Answer {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Embeddings {
    /// The model `name` at a base URL such as `http://127.0.0.1:11434/v1`. Its key is taken from
    /// `KERYX_SEARCH_MODEL_KEY`, and otherwise as that of an [`Endpoint`](super::Endpoint) is.
    pub fn new(url: &str, name: &str) -> Result<Self> {
        let mut url = http::parse_url("the search model's URL", url)?;
        let base = url.path().trim_end_matches('/').trim_end_matches(ROUTE).to_owned();
        url.set_path(&format!("{}{ROUTE}", if url.path() == "/" { "/v1" } else { &base }));
        let key = key_from(KEY, url.host_str().unwrap_or(""))?;
        Ok(Self { url, name: name.into(), key, proxy: Proxy::from_env(), http: OnceCell::new() })
    }

    async fn post(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>> {
        let make =
            async || self.proxy.client(&self.url)?.build().map_err(|error| Code::Internal.because(error));
        let mut request = self.http.get_or_try_init(make).await?.post(self.url.clone()).timeout(PATIENCE);
        let key = self.key();
        if let Some(key) = key {
            request = request.bearer_auth(key);
        }
        let response =
            request.json(&json!({"model": self.name, "input": texts})).send().await.map_err(http::failure)?;
        let status = response.status();
        let bytes = http::read(response, LARGEST_RESPONSE).await?;
        if !status.is_success() {
            // A provider's words can name the operator's account, and any agent's program may search.
            let complaint =
                failure::complaint(&bytes, &serde_json::from_slice(&bytes).unwrap_or_default(), key);
            tracing::warn!(%status, complaint, "the search model's endpoint refused a request");
            return Err(Code::Overloaded.because(format_args!(
                "its endpoint answered {status}; check the URL, the model's name and {KEY}"
            )));
        }
        let mut answer: Answer = serde_json::from_slice(&bytes).map_err(|_| {
            Code::Internal.because("its endpoint did not answer with embeddings in OpenAI's format")
        })?;
        answer.data.sort_by_key(|item| item.index);
        Ok(answer.data.into_iter().map(|item| item.embedding).collect())
    }
}

impl SearchModel for Embeddings {
    fn id(&self) -> String {
        format!("{} at {}", self.name, self.url.host_str().unwrap_or(""))
    }

    fn embed(&self, texts: Vec<String>) -> BoxFuture<'_, Result<Vec<Vec<f32>>>> {
        Box::pin(self.post(texts))
    }

    fn use_proxy(&mut self, proxy: &Proxy) {
        self.proxy = proxy.clone();
    }

    fn key(&self) -> Option<&str> {
        self.key.as_ref().map(|key| key.as_str())
    }
}
