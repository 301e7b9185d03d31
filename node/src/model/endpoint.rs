//! A model behind HTTP.

use std::{
    fmt,
    net::IpAddr,
    time::{Duration, Instant, SystemTime},
};

use futures::future::BoxFuture;
use keryx_io::{http, proxy::Proxy};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    json,
    model::{Api, Completion, Dialect, Prompt, Unusable},
};
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response, StatusCode, Url, header};
use serde_json::Value;
use tokio::sync::OnceCell;
use zeroize::Zeroizing;

use super::{
    Model, Provider, Settings,
    budget::SHORTEST_REPLY,
    failure,
    server::{self, Abilities},
};

/// Tries after a failure that may pass.
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A caller is told to come back rather than kept waiting longer than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LARGEST_RESPONSE: usize = 4 * 1024 * 1024;
/// Room for a tool's deepest input inside a response.
const DEEPEST_RESPONSE: usize = 120;
/// A server may be restarted with another context, so what it said of itself counts for this long.
const ABILITIES_LAST: Duration = Duration::from_mins(1);

const ROUTES: [(Api, &str); 3] =
    [(Api::OpenAi, "/chat/completions"), (Api::Anthropic, "/messages"), (Api::Responses, "/responses")];

pub(super) type Key = Option<Zeroizing<String>>;

/// A model at a provider or on a local server, in one of the [formats](Api).
pub struct Endpoint {
    client: Client,
    /// The path before the format's route.
    base: String,
    name: String,
    settings: Settings,
    dialect: Dialect,
    /// What a server with no preset last said of itself, and when.
    abilities: tokio::sync::Mutex<Option<(Abilities, Instant)>>,
    /// For `keryx doctor`. No request depends on it.
    advice: Mutex<Option<String>>,
}

/// Makes requests with the endpoint's key.
pub(super) struct Client {
    /// Made at the first request, by when its node has said which proxy to use.
    http: OnceCell<reqwest::Client>,
    proxy: Proxy,
    url: Url,
    api: Api,
    provider: Provider,
    key: Key,
}

/// Where an endpoint's key comes from.
enum KeySource {
    Given(Key),
    /// This variable, and failing that the provider's own.
    Variable(&'static str),
}

impl KeySource {
    /// The variable `name`, or the file that `name` with `_FILE` names, as for a mounted secret.
    fn named(name: &'static str) -> Result<Self> {
        let of_file = format!("{name}_FILE");
        let Some(file) = std::env::var_os(&of_file).filter(|file| !file.is_empty()) else {
            return Ok(Self::Variable(name));
        };
        if std::env::var_os(name).is_some_and(|key| !key.is_empty()) {
            return Err(Code::InvalidInput.because(format_args!("set {name} or {of_file}, not both")));
        }
        let text = keryx_io::file::read_text(file.as_ref()).map_err(|error| error.about(&of_file))?;
        match usable(&Zeroizing::new(text)) {
            None => Err(Code::InvalidInput.because("the file is empty").about(&of_file)),
            key => Ok(Self::Given(key)),
        }
    }
}

/// A request that got no completion.
struct Failed {
    error: Error,
    /// Whether the endpoint might take the same prompt in a plainer form.
    is_about_the_form: bool,
    retry_after: Option<Duration>,
}

impl Endpoint {
    /// The model `name` at a base URL such as `http://127.0.0.1:11434/v1`. Without `api`, the format is the
    /// one that the URL ends in, or else its provider's, or else chat completions.
    ///
    /// The key is taken from `KERYX_MODEL_KEY`, or the file that `KERYX_MODEL_KEY_FILE` names.
    /// Failing that it is the provider's own variable, such as
    /// `OPENAI_API_KEY`, which goes only to that provider or to loopback.
    pub fn new(url: &str, name: &str, api: Option<Api>) -> Result<Self> {
        Self::with_settings(url, name, api, Settings::default())
    }

    /// The same with this key, and none from the environment. An empty one is not sent.
    pub fn with_key(url: &str, name: &str, api: Option<Api>, key: &str) -> Result<Self> {
        Self::open(url, name, api, Settings::default(), KeySource::Given(usable(key)))
    }

    /// Like [`new`](Self::new), with settings over those of the provider's preset.
    pub fn with_settings(url: &str, name: &str, api: Option<Api>, settings: Settings) -> Result<Self> {
        Self::open(url, name, api, settings, KeySource::named("KERYX_MODEL_KEY")?)
    }

    /// Another model for [`Builder::learning_model`](crate::Builder::learning_model). Without a `url` it is
    /// at this endpoint, with this key. Otherwise its key is taken from `KERYX_LEARNING_MODEL_KEY`.
    pub fn for_learning(&self, url: Option<&str>, name: &str, mut settings: Settings) -> Result<Self> {
        let Client { url: own, api, key, provider, .. } = &self.client;
        let Some(url) = url else {
            settings.provider.get_or_insert(*provider);
            return Self::open(own.as_str(), name, Some(*api), settings, KeySource::Given(key.clone()));
        };
        Self::open(url, name, None, settings, KeySource::named("KERYX_LEARNING_MODEL_KEY")?)
    }

    fn open(url: &str, name: &str, api: Option<Api>, settings: Settings, key: KeySource) -> Result<Self> {
        settings.check()?;
        let mut url = http::parse_url("the model's URL", url)?;
        let host = url.host_str().unwrap_or("").to_owned();
        let provider = settings.provider.unwrap_or_else(|| Provider::at(&host));
        let path = url.path().trim_end_matches('/');
        let named = ROUTES.iter().find_map(|(api, route)| Some((*api, path.strip_suffix(route)?)));
        let api = api.or(named.map(|(api, _)| api)).unwrap_or_else(|| provider.api(path));
        let base = match named {
            Some((_, base)) => base.to_owned(),
            None if path.is_empty() => provider.base_path().to_owned(),
            None => path.to_owned(),
        };
        let route = ROUTES.iter().find(|(of, _)| *of == api).map_or("", |(_, route)| route);
        url.set_path(&format!("{base}{route}"));
        let key = choose_key(&host, api, key, |name| std::env::var(name).ok())?;
        Ok(Self {
            client: Client { http: OnceCell::new(), proxy: Proxy::from_env(), url, api, provider, key },
            base,
            name: name.into(),
            dialect: settings.dialect(provider, api, name),
            settings,
            abilities: tokio::sync::Mutex::default(),
            advice: Mutex::default(),
        })
    }

    async fn ask(&self, prompt: &Prompt) -> Result<Completion> {
        let started = Instant::now();
        let mut retries = 0;
        loop {
            let Failed { error, retry_after, .. } = match self.attempt(prompt).await {
                Ok(said) => return Ok(said),
                Err(failed) => failed,
            };
            let pause = retry_after.unwrap_or(FIRST_PAUSE * 2u32.pow(retries));
            let left =
                prompt.patience.map_or(Duration::MAX, |patience| patience.saturating_sub(started.elapsed()));
            if !error.retry() || retries == RETRIES || pause > LONGEST_PAUSE.min(left) {
                return Err(error);
            }
            if error.code() == Code::Overloaded {
                // The server may have been down, or may come back with other settings.
                self.abilities.lock().await.take();
            }
            retries += 1;
            tokio::time::sleep(pause).await;
        }
    }

    /// Sends the prompt as the settings say, and then in plainer forms while the endpoint refuses it.
    async fn attempt(&self, prompt: &Prompt) -> Result<Completion, Failed> {
        let (dialect, prompt) = self.fit(prompt).await?;
        let [dialect, plainer @ ..] = dialect.with_fallbacks();
        let body = dialect.encode(&self.name, &prompt);
        let refusal = match self.post(&dialect, &prompt, &body).await {
            Err(failed) if failed.is_about_the_form => failed,
            answer => return answer,
        };
        let mut refused = vec![body];
        for fallback in plainer {
            let body = fallback.encode(&self.name, &prompt);
            if refused.contains(&body) {
                continue;
            }
            match self.post(&fallback, &prompt, &body).await {
                Err(failed) if failed.is_about_the_form => refused.push(body),
                Err(failed) => return Err(failed),
                Ok(said) => {
                    let advice = advice_after(&dialect, &fallback, &refusal.error);
                    tracing::warn!(
                        model = self.name,
                        advice,
                        "the model took a request only in a plainer form"
                    );
                    *self.advice.lock() = Some(advice);
                    return Ok(said);
                }
            }
        }
        Err(refusal)
    }

    /// The form that the endpoint takes, and the prompt with a cap that fits its context.
    async fn fit(&self, prompt: &Prompt) -> Result<(Dialect, Prompt)> {
        let abilities = self.abilities().await;
        let context = self.settings.context.or(abilities.context);
        let mut prompt = prompt.clone();
        prompt.max_tokens = self.reply_cap(&prompt, context)?;
        let tools = self.settings.tools.or(abilities.tools).unwrap_or(true);
        Ok((Dialect { tools, ..self.dialect.clone() }, prompt))
    }

    async fn abilities(&self) -> Abilities {
        let is_all_set = self.settings.context.is_some() && self.settings.tools.is_some();
        if self.client.provider != Provider::Other || is_all_set {
            return Abilities::default();
        }
        let mut known = self.abilities.lock().await;
        match *known {
            Some((abilities, at)) if at.elapsed() < ABILITIES_LAST => abilities,
            _ => {
                known.insert((server::describe(&self.client, &self.base, &self.name).await, Instant::now())).0
            }
        }
    }

    /// Fails for a prompt that does not fit, since some servers would cut it without a word.
    fn reply_cap(&self, prompt: &Prompt, context: Option<u32>) -> Result<u32> {
        let cap = prompt.max_tokens.min(self.settings.reply_cap.unwrap_or(u32::MAX));
        let Some(context) = context else { return Ok(cap) };
        let estimate = prompt.estimate();
        // The other half is for what the estimate misses, such as the chat template.
        let room = u64::from(context).saturating_sub(estimate) / 2;
        if room < SHORTEST_REPLY {
            return Err(Code::TooLarge.because(format_args!(
                "a prompt of about {estimate} tokens leaves no room for a reply in its context of {context}; start its \
                 server with a larger one (OLLAMA_CONTEXT_LENGTH, llama-server -c, vllm --max-model-len)"
            )));
        }
        Ok(u64::from(cap).min(room) as u32)
    }

    async fn post(&self, dialect: &Dialect, prompt: &Prompt, body: &Value) -> Result<Completion, Failed> {
        let request =
            self.client.authorised(self.client.http().await?.post(self.client.url.clone())).json(body);
        let unavailable = |error: Error| Code::Overloaded.because(error.message());
        let response = request.send().await.map_err(|error| unavailable(http::failure(error)))?;
        let status = response.status();
        let retry_after = retry_after(&response);
        let bytes = http::read(response, LARGEST_RESPONSE).await.map_err(unavailable)?;
        let parsed = json::parse(&bytes, DEEPEST_RESPONSE).unwrap_or_default();
        if status.is_success() {
            match dialect.decode(prompt, &parsed) {
                Ok(said) => return Ok(said),
                Err(Unusable::Refusal) => {
                    return Err(Code::Refused.because("it refused to answer a prompt").into());
                }
                Err(Unusable::Failure) => {}
            }
        }
        // llama.cpp answers 500 to what its chat template cannot express.
        let is_about_the_form = matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY)
            || (matches!(status.as_u16(), 500 | 501) && self.client.provider == Provider::Other);
        let error = failure::of_status(status, &failure::complaint(&bytes, &parsed, self.key()));
        Err(Failed { error, is_about_the_form, retry_after })
    }
}

impl Client {
    /// The JSON at a path of the endpoint's host, or null. With a body, it is a POST.
    pub(super) async fn fetch(&self, path: &str, body: Option<&Value>, patience: Duration) -> Value {
        let mut url = self.url.clone();
        url.set_path(path);
        let fetched = async {
            let http = self.http().await.ok()?;
            let request = match body {
                Some(body) => http.post(url).json(body),
                None => http.get(url),
            };
            let response = self.authorised(request).timeout(patience).send().await.ok()?;
            json::parse(&http::read(response, LARGEST_RESPONSE).await.ok()?, DEEPEST_RESPONSE).ok()
        };
        fetched.await.unwrap_or_default()
    }

    async fn http(&self) -> Result<&reqwest::Client> {
        let make =
            async || self.proxy.client(&self.url)?.build().map_err(|error| Code::Internal.because(error));
        self.http.get_or_try_init(make).await
    }

    fn authorised(&self, mut request: RequestBuilder) -> RequestBuilder {
        if self.api == Api::Anthropic {
            request = request.header("anthropic-version", "2023-06-01");
        }
        match (self.key.as_deref(), self.api, self.provider) {
            (None, ..) => request,
            (Some(key), Api::Anthropic, _) => request.header("x-api-key", key),
            (Some(key), _, Provider::Azure) => request.header("api-key", key),
            (Some(key), ..) => request.bearer_auth(key),
        }
    }
}

impl Model for Endpoint {
    fn name(&self) -> &str {
        &self.name
    }

    fn complete<'a>(&'a self, prompt: &'a Prompt) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(self.ask(prompt))
    }

    fn preview<'a>(&'a self, prompt: &'a Prompt) -> BoxFuture<'a, Result<Value>> {
        Box::pin(async move {
            self.fit(prompt).await.map(|(dialect, prompt)| dialect.encode(&self.name, &prompt))
        })
    }

    fn key(&self) -> Option<&str> {
        self.client.key.as_ref().map(|key| key.as_str())
    }

    fn advice(&self) -> Option<String> {
        self.advice.lock().take()
    }

    fn use_proxy(&mut self, proxy: &Proxy) {
        self.client.proxy = proxy.clone();
        self.client.http.take();
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("host", &self.client.url.host_str())
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self { error, is_about_the_form: false, retry_after: None }
    }
}

/// The setting that would have saved the refused request.
fn advice_after(refused: &Dialect, taken: &Dialect, refusal: &Error) -> String {
    let key = if refused.tools != taken.tools {
        "tools"
    } else if refused.constrains != taken.constrains {
        "constrained-replies"
    } else {
        "forced-tools"
    };
    format!(
        "{}. If it always does, set `{key} = false` in its settings in keryx.toml.",
        refusal.message().trim_end_matches('.')
    )
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn usable(key: &str) -> Key {
    Some(Zeroizing::new(key.trim().to_owned())).filter(|key| !key.is_empty())
}

/// A provider's own variable goes by the host alone, so that no setting sends it elsewhere.
fn choose_key(host: &str, api: Api, source: KeySource, read: impl Fn(&str) -> Option<String>) -> Result<Key> {
    let own_variable = Provider::at(host).key_variable();
    let key = match source {
        KeySource::Given(key) => key,
        KeySource::Variable(name) => {
            let of_format = if api == Api::Anthropic { Provider::Anthropic } else { Provider::OpenAi };
            let fallback = if is_loopback(host) { of_format.key_variable() } else { own_variable };
            [name].into_iter().chain(fallback).find_map(|name| usable(&Zeroizing::new(read(name)?)))
        }
    };
    match (key, own_variable) {
        (None, Some(variable)) => {
            Err(Code::InvalidInput.because(format_args!("{host} needs a key: set {variable}")))
        }
        (key, _) => Ok(key),
    }
}

/// For another service at `host`, whose own variable is `name`.
pub(super) fn key_from(name: &'static str, host: &str) -> Result<Key> {
    choose_key(host, Api::OpenAi, KeySource::named(name)?, |name| std::env::var(name).ok())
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
        let key =
            |url, given| Endpoint::with_key(url, "m", None, given).map(|one| one.key().map(str::to_owned));
        assert_eq!(key("https://api.openai.com", " sk-secret\n"), Ok(Some("sk-secret".into())));
        assert_eq!(key("http://127.0.0.1", ""), Ok(None));
        assert!(key("https://api.openai.com", "").unwrap_err().message().contains("needs a key"));
    }

    #[test]
    fn a_providers_key_goes_only_to_that_provider() {
        let key = |host| {
            let read = |name: &str| name.ends_with("_API_KEY").then(|| name.to_owned());
            choose_key(host, Api::OpenAi, KeySource::Variable("KERYX_MODEL_KEY"), read)
                .unwrap()
                .as_deref()
                .cloned()
        };
        assert_eq!(key("api.deepseek.com").unwrap(), "DEEPSEEK_API_KEY");
        assert_eq!(key("shop.openai.azure.com").unwrap(), "AZURE_OPENAI_API_KEY");
        assert_eq!(key("localhost").unwrap(), "OPENAI_API_KEY");
        assert_eq!(key("api.openai.com.shop.example"), None);
    }

    #[test]
    fn the_url_as_a_provider_documents_it_leads_to_its_route() {
        let azure = "https://shop.openai.azure.com";
        let cases = [
            ("https://api.openai.com/v1", "/v1/responses"),
            ("https://api.openai.com/v1/chat/completions", "/v1/chat/completions"),
            ("https://api.anthropic.com", "/v1/messages"),
            ("https://generativelanguage.googleapis.com/v1beta/openai/", "/v1beta/openai/chat/completions"),
            ("https://generativelanguage.googleapis.com", "/v1beta/openai/chat/completions"),
            ("https://openrouter.ai", "/api/v1/chat/completions"),
            (&format!("{azure}/"), "/openai/v1/responses"),
            (
                &format!("{azure}/openai/deployments/d?api-version=1"),
                "/openai/deployments/d/chat/completions",
            ),
            ("http://localhost:8000/v1/responses", "/v1/responses"),
            ("http://localhost:11434", "/v1/chat/completions"),
        ];
        for (url, path) in cases {
            assert_eq!(Endpoint::with_key(url, "m", None, "key").unwrap().client.url.path(), path);
        }
    }
}
