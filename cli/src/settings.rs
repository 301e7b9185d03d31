//! The options of `keryx run`, which are also the keys of `keryx.toml`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum};
use keryx_gateway::{Options, oauth::LoginOptions};
use keryx_identity::pasted;
use keryx_io::{file::read_text, proxy::Proxy};
use keryx_node::{
    Builder, Code, Limits, Node, Result,
    model::{self, Api, Embeddings, Endpoint},
    negotiation::{Program, Thresholds},
    nicknames,
};
use keryx_text::{FileError, one_or_many, parse_toml};
use serde::{Deserialize, Serialize};

use crate::{logs, search_model, variables};

const LIMITS: &str = "limits";
const MODEL_SETTINGS: &str = "model-settings";
const LEARNING_MODEL_SETTINGS: &str = "learning-model-settings";

type Setter = fn(Builder, &str) -> Builder;

#[derive(Args, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Settings {
    /// HOST:PORT, a multiaddr such as /ip4/0.0.0.0/tcp/443/wss, or none to only dial out [default: port 5379, QUIC and TCP]
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "one_or_many")]
    listen: Vec<String>,
    /// An address at which others reach this node, as through a forwarded port
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "one_or_many")]
    announce: Vec<String>,
    /// The IP address or range of a reverse proxy before a /ws listener; its X-Forwarded-For is believed
    #[arg(long, value_name = "IP")]
    #[serde(deserialize_with = "one_or_many", alias = "reverse_proxy")]
    reverse_proxy: Vec<String>,
    /// Where the local API listens [default: a free port on 127.0.0.1, and then the same one]
    #[arg(long, value_name = "HOST:PORT")]
    api: Option<String>,
    /// Take the local API's token from this file [default: a random one, which is kept]
    #[arg(long, value_name = "FILE")]
    #[serde(alias = "api_token_file")]
    api_token_file: Option<PathBuf>,
    /// Take commands from other machines through Keryx itself, with a token; `keryx remote` prints the address
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    remote: Option<bool>,
    /// Serve the API to other machines: over TLS with --tls-cert, or on loopback for a reverse proxy
    #[arg(long, value_name = "HOST:PORT")]
    #[serde(alias = "remote_api")]
    remote_api: Option<String>,
    /// Import this file from `keryx agent replicate` at the start, unless the node has that replica
    #[arg(long, value_name = "FILE")]
    replica: Option<PathBuf>,
    /// Apply this agents file at each start, before the node is ready
    #[arg(long, value_name = "FILE")]
    apply: Option<PathBuf>,
    /// A peer to enter the network through; its relay and mailbox are used if it offers them
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "one_or_many")]
    join: Vec<String>,
    /// What to do for other nodes: relay, mailbox
    #[arg(long, value_name = "SERVICES")]
    #[serde(deserialize_with = "one_or_many")]
    serve: Vec<String>,
    /// A peer to be reachable through
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "one_or_many")]
    relay: Vec<String>,
    /// A peer to keep this node's mail while it is off
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "one_or_many")]
    mailbox: Vec<String>,
    /// With --serve mailbox, keep mail only for these: a DID, a domain, owner:DID or role:NAME@DID
    #[arg(long, value_name = "WHO")]
    #[serde(deserialize_with = "one_or_many", alias = "mailbox_for")]
    mailbox_for: Vec<String>,
    /// Nodes of different networks refuse each other [default: keryx]
    #[arg(long, value_name = "NAME")]
    network: Option<String>,
    /// Find peers on the local network
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    mdns: Option<bool>,
    /// Ask the router to forward this node's ports
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    upnp: Option<bool>,
    /// Take the clock as right at this start, however far it is from the last run
    #[arg(long)]
    #[serde(skip)]
    trust_clock: bool,
    /// The model's endpoint, such as http://127.0.0.1:11434/v1; its key is read from KERYX_MODEL_KEY
    #[arg(long, value_name = "URL")]
    #[serde(alias = "model_url")]
    model_url: Option<String>,
    /// The model's name there
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The endpoint's format [default: by its URL]
    #[arg(long, value_name = "API")]
    #[serde(alias = "model_api")]
    model_api: Option<ModelApi>,
    /// Another model, usually a stronger one, to write and check routines
    #[arg(long, value_name = "NAME")]
    #[serde(alias = "learning_model")]
    learning_model: Option<String>,
    /// Its endpoint, if that is another one; its key is then read from KERYX_LEARNING_MODEL_KEY
    #[arg(long, value_name = "URL")]
    #[serde(alias = "learning_model_url")]
    learning_model_url: Option<String>,
    /// Search by meaning too, with this embedding model: a folder, or a name at Hugging Face, which is then downloaded
    #[arg(long, value_name = "NAME_OR_DIR")]
    #[serde(alias = "search_model")]
    search_model: Option<String>,
    /// Use that model at this embeddings endpoint instead; its key is read from KERYX_SEARCH_MODEL_KEY
    #[arg(long, value_name = "URL")]
    #[serde(alias = "search_model_url")]
    search_model_url: Option<String>,
    /// When to negotiate and learn: keryx, paper, never, or a program [default: keryx]
    #[arg(long, value_name = "POLICY")]
    #[serde(deserialize_with = "one_or_many")]
    negotiation: Vec<String>,
    /// Have each learned routine wait for `keryx routine approve`
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    #[serde(alias = "approve_routines")]
    approve_routines: Option<bool>,
    /// Serve outsiders over HTTP: DID documents, and agents at /anp/NAME, /a2a/NAME/ and /agora/NAME
    #[arg(long, value_name = "HOST:PORT")]
    public: Option<String>,
    /// The URL by which outsiders reach --public, as through a reverse proxy; cards name it
    #[arg(long, value_name = "URL")]
    #[serde(alias = "public_url")]
    public_url: Option<String>,
    /// Serve --remote-api and --public and /wss listeners with this PEM certificate chain; it is read again when it is renewed
    #[arg(long, value_name = "FILE")]
    #[serde(alias = "tls_cert")]
    tls_cert: Option<PathBuf>,
    /// That certificate's PEM key
    #[arg(long, value_name = "FILE")]
    #[serde(alias = "tls_key")]
    tls_key: Option<PathBuf>,
    /// Make the network private: connect only to nodes with a member's credential from this DID or domain
    #[arg(long, value_name = "OWNER")]
    private: Option<String>,
    /// This node's own credential for that network
    #[arg(long, value_name = "FILE")]
    membership: Option<PathBuf>,
    /// A private or plain-HTTP host from which documents, DIDs' too, may be fetched on anyone's word
    #[arg(long, value_name = "HOST")]
    #[serde(deserialize_with = "one_or_many", alias = "fetch_from")]
    fetch_from: Vec<String>,
    /// The HTTP proxy for this node's HTTP requests and WebSockets, or none [default: HTTPS_PROXY, HTTP_PROXY]
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Domains, addresses and ranges to reach directly, besides loopback and those of NO_PROXY
    #[arg(long, value_name = "HOSTS")]
    #[serde(deserialize_with = "one_or_many", alias = "no_proxy")]
    no_proxy: Vec<String>,
    /// Let the proxy resolve the names that strangers give; it must then refuse private addresses itself
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    #[serde(alias = "proxy_resolves")]
    proxy_resolves: Option<bool>,
    /// Serve /metrics for Prometheus, /healthz and /readyz, to anyone who can reach this address
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    /// How the log on standard error is written [default: text]
    #[arg(long, value_name = "FORMAT")]
    #[serde(alias = "log_format")]
    log_format: Option<logs::Format>,
    /// Stop when standard input closes, so that the node ends with the program that started it
    #[arg(long, hide = true)]
    #[serde(skip)]
    pub(crate) supervised: bool,
    /// Nobody asked for a server, so open no port unless the settings name one
    #[arg(long, hide = true)]
    #[serde(skip)]
    pub(crate) on_demand: bool,
    #[arg(skip)]
    #[serde(skip_serializing)]
    limits: Limits,
    #[arg(skip)]
    #[serde(skip_serializing, alias = "model_settings")]
    model_settings: model::Settings,
    #[arg(skip)]
    #[serde(skip_serializing, alias = "learning_model_settings")]
    learning_model_settings: model::Settings,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ModelApi {
    Openai,
    Anthropic,
    Responses,
}

/// What the options, the environment and the file come to.
pub(crate) struct Resolved {
    pub(crate) builder: Builder,
    pub(crate) options: Options,
    pub(crate) log_format: logs::Format,
    pub(crate) agents_file: Option<PathBuf>,
    pub(crate) replica_file: Option<PathBuf>,
    /// One that runs in the node.
    pub(crate) search_model: Option<search_model::Source>,
}

impl Settings {
    /// Each key of a table of `keryx.toml`, as in `limits.hops`.
    pub(crate) fn table_keys() -> Vec<String> {
        let tables = [
            (LIMITS, variables::keys_of(&Limits::default())),
            (MODEL_SETTINGS, variables::keys_of(&model::Settings::default())),
            (LEARNING_MODEL_SETTINGS, variables::keys_of(&model::Settings::default())),
        ];
        tables.iter().flat_map(|(table, keys)| keys.iter().map(move |key| format!("{table}.{key}"))).collect()
    }

    /// Options for a login through the proxy that these flags, or else `keryx.toml`, name.
    pub(crate) fn login_options(self, home: &Path) -> Result<LoginOptions> {
        let file = Self::of_file(home)?;
        let no_proxy = if self.no_proxy.is_empty() { file.no_proxy } else { self.no_proxy };
        Ok(LoginOptions { proxy: self.proxy.or(file.proxy), no_proxy, ..LoginOptions::default() })
    }

    fn of_file(home: &Path) -> Result<Self> {
        let path = home.join("keryx.toml");
        if !path.exists() {
            return Ok(Self::default());
        }
        Ok(parse_toml(&read_text(&path)?, &path).map_err(misplaced_limit)?)
    }

    /// Lays these flags, and the variables of its tables, over the home folder's `keryx.toml`.
    pub(crate) fn resolve(self, home: &Path) -> Result<Resolved> {
        // First, as a later release's settings may have keys that this one does not know.
        Node::check_format(home)?;
        let mut file = Self::of_file(home)?;
        file.limits = variables::overlay(LIMITS, file.limits)?;
        file.model_settings = variables::overlay(MODEL_SETTINGS, file.model_settings)?;
        file.learning_model_settings =
            variables::overlay(LEARNING_MODEL_SETTINGS, file.learning_model_settings)?;
        let pick = |flag: Vec<String>, key| if flag.is_empty() { key } else { flag };

        let mut builder = Node::builder(home).limits(file.limits);
        builder = builder
            .trust_clock(self.trust_clock)
            .proxy_resolves(self.proxy_resolves.or(file.proxy_resolves).unwrap_or(false))
            .mdns(self.mdns.or(file.mdns).unwrap_or(false))
            .upnp(self.upnp.or(file.upnp).unwrap_or(false));
        let listen = pick(self.listen, file.listen);
        let listens_with_tls =
            listen.iter().any(|address| address.contains("/wss") || address.contains("/tls/"));
        let (proxy, no_proxy) = (self.proxy.or(file.proxy), pick(self.no_proxy, file.no_proxy));
        // A path in the file is relative to the file.
        let folder = if self.search_model.is_none() { home } else { Path::new("") };
        let mut search_model = None;
        match (self.search_model.or(file.search_model), self.search_model_url.or(file.search_model_url)) {
            (Some(name), Some(url)) => builder = builder.search_model(Embeddings::new(&url, &name)?),
            (Some(name), None) => {
                let mut way = Proxy::from_env();
                proxy.iter().try_for_each(|url| way.set_url(url))?;
                no_proxy.iter().try_for_each(|hosts| way.bypass(hosts))?;
                search_model = Some(search_model::Source::new(&name, folder, way)?);
            }
            (None, Some(_)) => {
                return Err(Code::InvalidInput.because("`search-model-url` needs `search-model` too"));
            }
            (None, None) => {}
        }
        let texts: [(_, Setter); 10] = [
            (pick(listen, Vec::from_iter(self.on_demand.then(|| "none".into()))), Builder::listen),
            (pick(self.reverse_proxy, file.reverse_proxy), Builder::reverse_proxy),
            (pick(self.fetch_from, file.fetch_from), Builder::fetch_from),
            (Vec::from_iter(proxy), Builder::proxy),
            (no_proxy, Builder::no_proxy),
            (pick(self.announce, file.announce), Builder::announce),
            (pick(self.join, file.join), Builder::join),
            (pick(self.relay, file.relay), Builder::relay),
            (pick(self.mailbox, file.mailbox), Builder::mailbox),
            (Vec::from_iter(self.network.or(file.network)), Builder::network),
        ];
        for (values, set) in texts {
            builder = values.iter().fold(builder, |builder, value| set(builder, value));
        }
        for service in pick(self.serve, file.serve).iter().flat_map(|services| services.split(',')) {
            builder = builder.serve(service.parse()?);
        }
        for agent in pick(self.mailbox_for, file.mailbox_for) {
            builder = builder.mailbox_for(nicknames::who(home, &agent)?);
        }
        let api = self.model_api.or(file.model_api).map(|format| match format {
            ModelApi::Openai => Api::OpenAi,
            ModelApi::Anthropic => Api::Anthropic,
            ModelApi::Responses => Api::Responses,
        });
        let model_url = self.model_url.or(file.model_url);
        let learning_url = self.learning_model_url.or(file.learning_model_url);
        let learning_model = self.learning_model.or(file.learning_model);
        if let Some((url, name)) = both("`model-url` and `model`", model_url, self.model.or(file.model))? {
            let endpoint = Endpoint::with_settings(&url, &name, api, file.model_settings)?;
            if let Some(name) = &learning_model {
                let other =
                    endpoint.for_learning(learning_url.as_deref(), name, file.learning_model_settings)?;
                builder = builder.learning_model(other);
            }
            builder = builder.model(endpoint);
        } else if learning_model.is_some() {
            return Err(Code::InvalidInput.because("`learning-model` needs `model-url` and `model` too"));
        }
        if learning_url.is_some() && learning_model.is_none() {
            return Err(Code::InvalidInput.because("`learning-model-url` needs `learning-model` too"));
        }
        // A path in the file is relative to the file.
        let folder = if self.negotiation.is_empty() { home } else { Path::new(".") };
        let policy = pick(self.negotiation, file.negotiation);
        builder = match policy.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] | ["keryx"] => builder,
            ["paper"] => builder.negotiation(Thresholds::PAPER),
            ["never"] => builder.negotiation(Thresholds::NEVER),
            _ => builder.negotiation(Program::new(&policy, folder)?),
        };
        let mut options = Options::default();
        options.api = self.api.or(file.api).map(|address| socket("the API", &address)).transpose()?;
        options.public =
            self.public.or(file.public).map(|address| socket("outsiders", &address)).transpose()?;
        options.metrics =
            self.metrics.or(file.metrics).map(|address| socket("metrics", &address)).transpose()?;
        options.remote = self.remote.or(file.remote).unwrap_or(false);
        let remote_api = self.remote_api.or(file.remote_api);
        options.remote_api = remote_api.map(|address| socket("`remote-api`", &address)).transpose()?;
        options.public_url = self.public_url.or(file.public_url);
        let path = |flag: Option<PathBuf>, key: Option<PathBuf>| flag.or(key.map(|path| home.join(path)));
        options.api_token_file = path(self.api_token_file, file.api_token_file);
        if let Some((certificates, key)) = both(
            "`tls-cert` and `tls-key`",
            path(self.tls_cert, file.tls_cert),
            path(self.tls_key, file.tls_key),
        )? {
            builder = builder.tls(&certificates, &key);
            // The gateway refuses a certificate that nothing uses.
            if options.public.is_some() || !listens_with_tls {
                options.tls_cert = Some(certificates);
                options.tls_key = Some(key);
            }
        }
        if let Some((owner, credential)) = both(
            "`private` and `membership`",
            self.private.or(file.private),
            path(self.membership, file.membership),
        )? {
            builder = builder.private(nicknames::owner(home, &owner)?, credential);
        }
        Ok(Resolved {
            builder: builder
                .approve_routines(self.approve_routines.or(file.approve_routines).unwrap_or(false)),
            options,
            log_format: self.log_format.or(file.log_format).unwrap_or_default(),
            replica_file: path(self.replica, file.replica),
            search_model,
            agents_file: path(self.apply, file.apply),
        })
    }
}

/// The nearest key of the top level would be a wrong guess for one that only lacks its table.
fn misplaced_limit(mut error: FileError) -> FileError {
    let limits = serde_json::json!(Limits::default());
    if let Some(key) = &error.unknown_key
        && limits.get(key).is_some()
    {
        error.cause = format!("`{key}` belongs below a line `[limits]`");
    }
    error
}

fn both<A, B>(names: &str, a: Option<A>, b: Option<B>) -> Result<Option<(A, B)>> {
    if a.is_some() != b.is_some() {
        return Err(Code::InvalidInput.because(format_args!("give both {names}, or neither")));
    }
    Ok(a.zip(b))
}

fn socket(what: &str, text: &str) -> Result<SocketAddr> {
    pasted::bare(text).replace("localhost:", "127.0.0.1:").parse().map_err(|_| {
        Code::InvalidInput
            .because(format_args!("{text:?} is not an address for {what}: write 127.0.0.1:PORT"))
    })
}
