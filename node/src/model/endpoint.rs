//! A model behind HTTP.

use std::{
    fmt,
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant, SystemTime},
};

use futures::future::BoxFuture;
use keryx_io::http;
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    json,
    model::{Api, Completion, Dialect, Prompt},
};
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response, StatusCode, Url, header};
use serde_json::Value;
use zeroize::Zeroizing;

use super::Model;

/// Tries after a failure that may pass.
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A caller is told to come back rather than kept waiting longer than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LARGEST_RESPONSE: usize = 4 * 1024 * 1024;
/// Room for a tool's deepest input inside a response.
const DEEPEST_RESPONSE: usize = 120;

/// An OpenAI-compatible endpoint (OpenAI, llama.cpp, Ollama, vLLM), or Anthropic's API.
pub struct Endpoint {
    http: reqwest::Client,
    url: Url,
    api: Api,
    name: String,
    key: Option<Zeroizing<String>>,
    dialect: Mutex<Dialect>,
    /// Whether llama.cpp has been asked if its model has tools.
    probed: AtomicBool,
}

impl Endpoint {
    /// The model `name` at a base URL such as `http://127.0.0.1:11434/v1`. Without `api`, it is
    /// Anthropic's at its own host or at a URL that ends in `/messages`, and otherwise OpenAI's.
    ///
    /// The key is taken from `KERYX_MODEL_KEY`. Failing that it is `OPENAI_API_KEY` or
    /// `ANTHROPIC_API_KEY`, but those go only to their own provider or to loopback.
    pub fn new(url: &str, name: &str, api: Option<Api>) -> Result<Self> {
        Self::open(url, name, api, None)
    }

    /// The same with this key, and none from the environment. An empty one is not sent.
    pub fn with_key(url: &str, name: &str, api: Option<Api>, key: &str) -> Result<Self> {
        Self::open(url, name, api, Some(key))
    }

    fn open(url: &str, name: &str, api: Option<Api>, key: Option<&str>) -> Result<Self> {
        let mut url = http::parse_url("the model's URL", url)?;
        let host = url.host_str().unwrap_or("").to_owned();
        let base = url.path().trim_end_matches('/').to_owned();
        let anthropic = host == "api.anthropic.com" || base.ends_with("/messages");
        let api = api.unwrap_or(if anthropic { Api::Anthropic } else { Api::OpenAi });
        let route = if api == Api::Anthropic { "/messages" } else { "/chat/completions" };
        url.set_path(&format!(
            "{}{route}",
            if base.is_empty() { "/v1" } else { base.trim_end_matches(route) }
        ));
        let key = choose_key(&host, api, key)?;
        let builder = http::client(&url);
        let http = if is_loopback(&host) { builder.no_proxy() } else { builder }
            .build()
            .map_err(|error| Code::Internal.because(error))?;
        let dialect = Mutex::new(Dialect::new(api));
        let probed = AtomicBool::new(false);
        Ok(Self { http, url, api, name: name.into(), key, dialect, probed })
    }

    async fn ask(&self, prompt: &Prompt) -> Result<Completion> {
        let mut dialect = *self.dialect.lock();
        let mut retries = 0;
        let started = Instant::now();
        loop {
            let sent =
                self.authorised(self.http.post(self.url.clone())).json(&dialect.encode(&self.name, prompt));
            let (status, pause, body) = match sent.send().await {
                Ok(response) => {
                    (response.status(), retry_after(&response), http::read(response, LARGEST_RESPONSE).await)
                }
                Err(error) => (StatusCode::SERVICE_UNAVAILABLE, None, Err(http::failure(error))),
            };
            let complaint =
                body.as_ref().map_or_else(|error| error.message().into(), |body| self.complaint(body));
            if status.is_success()
                && let Some(body) = body.as_ref().ok()
            {
                let body = json::parse(body, DEEPEST_RESPONSE).unwrap_or_default();
                match dialect.decode(prompt, &body) {
                    Some(_) if dialect.sends_tools(prompt) && self.drops_tools(&body).await => {
                        dialect = dialect.without_tools();
                        *self.dialect.lock() = dialect;
                        continue;
                    }
                    Some(said) => return Ok(said),
                    None => {}
                }
            } else if matches!(status.as_u16(), 400 | 422 | 500 | 501)
                && let Some((next, lasts)) = dialect.after_refusal(prompt, &complaint)
            {
                tracing::debug!(complaint, "the model refused a parameter; trying without");
                dialect = next;
                if lasts {
                    *self.dialect.lock() = next;
                }
                continue;
            }
            let error = match body {
                Ok(_) => failure(status, &complaint),
                Err(_) => Code::Overloaded.because(complaint),
            };
            let pause = pause.unwrap_or(FIRST_PAUSE * 2u32.pow(retries));
            let left =
                prompt.patience.map_or(Duration::MAX, |patience| patience.saturating_sub(started.elapsed()));
            if !error.retry() || retries == RETRIES || pause > LONGEST_PAUSE.min(left) {
                return Err(error);
            }
            retries += 1;
            tokio::time::sleep(pause).await;
        }
    }

    /// llama.cpp, known by its `timings`, silently drops tools that its model's template lacks.
    async fn drops_tools(&self, body: &Value) -> bool {
        if body.get("timings").is_none() || self.probed.load(Ordering::Relaxed) {
            return false;
        }
        let properties = async {
            let response = self.authorised(self.http.get(self.url.join("/props").ok()?)).send().await.ok()?;
            json::parse(&http::read(response, LARGEST_RESPONSE).await.ok()?, DEEPEST_RESPONSE).ok()
        };
        let drops = properties
            .await
            .is_some_and(|properties| properties["chat_template_caps"]["supports_tools"] == false);
        self.probed.store(!drops, Ordering::Relaxed);
        drops
    }

    fn authorised(&self, request: RequestBuilder) -> RequestBuilder {
        match (self.api, self.key()) {
            (Api::Anthropic, key) => {
                let request = request.header("anthropic-version", "2023-06-01");
                key.into_iter().fold(request, |request, key| request.header("x-api-key", key))
            }
            (_, Some(key)) => request.bearer_auth(key),
            (_, None) => request,
        }
    }

    /// The start of what a response says is wrong. Some servers repeat the key in it.
    fn complaint(&self, body: &[u8]) -> String {
        let parsed = json::parse(body, DEEPEST_RESPONSE).unwrap_or_default();
        let said =
            parsed["error"]["message"].as_str().map_or_else(|| String::from_utf8_lossy(body), Into::into);
        let said = self.key().map_or_else(|| said.to_string(), |key| said.replace(key, "[key]"));
        said.chars().take(400).collect()
    }
}

impl Model for Endpoint {
    fn name(&self) -> &str {
        &self.name
    }

    fn complete<'a>(&'a self, prompt: &'a Prompt) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(self.ask(prompt))
    }

    fn key(&self) -> Option<&str> {
        self.key.as_ref().map(|key| key.as_str())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("host", &self.url.host_str())
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The `given` one, or else the environment's for this host.
fn choose_key(host: &str, api: Api, given: Option<&str>) -> Result<Option<Zeroizing<String>>> {
    let (provider, variable) = match api {
        Api::Anthropic => ("api.anthropic.com", "ANTHROPIC_API_KEY"),
        _ => ("api.openai.com", "OPENAI_API_KEY"),
    };
    let usable = |key: &str| Some(Zeroizing::new(key.trim().to_owned())).filter(|key| !key.is_empty());
    let is_trusted = is_loopback(host) || host == provider;
    let mut variables = ["KERYX_MODEL_KEY"].into_iter().chain(is_trusted.then_some(variable));
    let key = match given {
        Some(key) => usable(key),
        None => variables.find_map(|name| usable(&Zeroizing::new(std::env::var(name).ok()?))),
    };
    if key.is_none() && host == provider {
        return Err(Code::InvalidInput.because(format_args!("{provider} needs a key: set {variable}")));
    }
    Ok(key)
}

fn failure(status: StatusCode, complaint: &str) -> Error {
    let (code, advice) = match status.as_u16() {
        200..300 => (Code::Overloaded, ", but not with a completion"),
        429 => (Code::RateLimited, ""),
        408 | 409 | 500.. => (Code::Overloaded, ""),
        401 | 403 => (Code::Internal, "; check the key (KERYX_MODEL_KEY)"),
        404 => (Code::Internal, "; check the URL and the model's name"),
        413 => (Code::TooLarge, ""),
        _ => (Code::Internal, ""),
    };
    code.because(format_args!("it answered {status}{advice}: {complaint}"))
}

/// Seconds, or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until =
        || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_given_key_needs_none_in_the_environment() {
        let key = |host, given| choose_key(host, Api::OpenAi, Some(given)).map(|key| key.as_deref().cloned());
        assert_eq!(key("api.openai.com", " sk-secret\n"), Ok(Some("sk-secret".into())));
        assert_eq!(key("127.0.0.1", ""), Ok(None));
        assert!(key("api.openai.com", "").unwrap_err().message().contains("needs a key"));
    }
}
