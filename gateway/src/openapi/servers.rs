//! Where each operation is sent, and whether the operator's headers go with it. They go to one origin only.

use std::{collections::HashMap, sync::Arc, time::Duration};

use keryx_io::http::is_public;
use keryx_node::{Code, Result};
use parking_lot::Mutex;
use reqwest::Url;
use tokio::{net::TcpStream, time::Instant};

use super::{
    Cause,
    catalog::{Operation, Source},
};
use crate::backend::{Backend, Trust, Web};

/// For this long after an answer, a server is taken to be up. A busy one is then not probed for each call.
const FRESH: Duration = Duration::from_secs(1);
/// As long as a request waits for its connection.
const PROBING: Duration = Duration::from_secs(10);

pub(super) struct Servers<'a> {
    backend: &'a Backend,
    sources: &'a [Source],
    /// That of `--server`.
    named: Option<Url>,
    /// A URL at the origin that the operator's headers are for.
    home: Url,
    hosts: HashMap<(String, Trust), Arc<Host>>,
}

/// One origin, with its pool of connections.
pub(super) struct Host {
    pub(super) web: Web,
    trust: Trust,
    answered: Mutex<Option<Instant>>,
}

impl<'a> Servers<'a> {
    /// Fails if the first source's server cannot be used, as then nothing can.
    pub(super) fn new(backend: &'a Backend, sources: &'a [Source]) -> Result<Self> {
        let invalid = |cause: Cause| Code::InvalidInput.because(cause);
        let first = sources.first().ok_or_else(|| invalid("the `agents.json` has no source".into()))?;
        let named = backend.server_url()?;
        let main = match &named {
            Some(named) => named.clone(),
            None => choose(&first.servers, url_of(first).as_ref())
                .map_err(|cause| invalid(format!("{cause}; name the service's URL with --server")))?,
        };
        let home = named.clone().or_else(|| operators_url(backend, first)).unwrap_or_else(|| main.clone());
        let servers = Self { backend, sources, named, home, hosts: HashMap::new() };
        servers
            .trust(&main, 0)
            .map_err(|cause| invalid(format!("{cause}; if you trust it, add --server {main}")))?;
        // A bad header is the operator's mistake, and not that of each operation.
        Web::at(backend, main, Trust::WithHeaders)?;
        Ok(servers)
    }

    /// The URL that an operation's path is added to.
    pub(super) fn find(&mut self, operation: &Operation) -> Result<(Url, Arc<Host>), Cause> {
        let base = self.base(operation)?;
        let trust = self.trust(&base, operation.source)?;
        let key = (base.origin().ascii_serialization(), trust);
        if let Some(host) = self.hosts.get(&key) {
            return Ok((base, host.clone()));
        }
        let web = Web::at(self.backend, base.clone(), trust).map_err(|error| error.message().to_owned())?;
        let host = Arc::new(Host { web: web.keeping_to_path(), trust, answered: Mutex::default() });
        self.hosts.insert(key, host.clone());
        Ok((base, host))
    }

    fn base(&self, operation: &Operation) -> Result<Url, Cause> {
        let source = self.sources.get(operation.source).ok_or("its source is missing")?;
        let has_own = !operation.servers.is_empty() && operation.servers != source.servers;
        let listed = if has_own { &operation.servers } else { &source.servers };
        let document = url_of(source);
        let Some(named) = self.named.as_ref().filter(|_| operation.source == 0) else {
            return choose(listed, document.as_ref());
        };
        if !has_own {
            return Ok(named.clone());
        }
        // What the document has beside its main server moves with that one.
        let own = choose(listed, Some(named))?;
        let main = choose(&source.servers, document.as_ref());
        if own.origin() != named.origin() && !main.is_ok_and(|main| main.origin() == own.origin()) {
            return Ok(own);
        }
        let mut moved = named.clone();
        moved.set_path(own.path());
        Ok(moved)
    }

    fn trust(&self, server: &Url, source: usize) -> Result<Trust, Cause> {
        if server.origin() == self.home.origin() {
            return Ok(Trust::WithHeaders);
        }
        let origin = server.origin().ascii_serialization();
        let home = self.home.origin().ascii_serialization();
        if source == 0 && self.named.is_some() {
            return Err(format!("its server is at {origin}, but --server is at {home}"));
        }
        if source == 0 && self.backend.has_headers() {
            return Err(format!("its server is at {origin}, but your headers go only to {home}"));
        }
        let source = &self.sources[source];
        let Some(given) = operators_url(self.backend, source) else { return Ok(Trust::WithoutHeaders) };
        let is_secure = server.scheme() == "https";
        if server.host() == given.host() && (is_secure || given.scheme() == "http") {
            return Ok(Trust::WithoutHeaders);
        }
        let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if !is_secure || host == "localhost" || host.parse().is_ok_and(|address| !is_public(address)) {
            return Err(format!(
                "its server is at {origin}, which is another host, and not a public one with https"
            ));
        }
        Ok(Trust::IfPublic)
    }
}

impl Host {
    pub(super) fn note_answer(&self, has_answered: bool) {
        *self.answered.lock() = has_answered.then(Instant::now);
    }

    /// Whether it takes connections. A REST service has no request that is sure to be harmless.
    pub(super) async fn is_up(&self) -> bool {
        let is_fresh = self.answered.lock().is_some_and(|answered| answered.elapsed() < FRESH);
        // Only a request checks that the address is public.
        if is_fresh || self.trust == Trust::IfPublic {
            return true;
        }
        let url = &self.web.url;
        let host = url.host_str().unwrap_or_default();
        let authority = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let connect = async {
            match self.web.proxy.server_for(url) {
                Ok(None) => TcpStream::connect(&authority).await.is_ok(),
                // Most proxies open tunnels only to the ports of TLS.
                Ok(Some(proxy)) => url.scheme() == "http" || proxy.tunnel(&authority).await.is_ok(),
                Err(_) => false,
            }
        };
        tokio::time::timeout(PROBING, connect).await.unwrap_or(false)
    }
}

fn url_of(source: &Source) -> Option<Url> {
    source.url.as_ref()?.parse().ok()
}

/// The URL that the operator gave for a source, directly or in a file. With none, the source itself is a file.
fn operators_url(backend: &Backend, source: &Source) -> Option<Url> {
    if backend.is_url() { backend.source.parse().ok() } else { url_of(source) }
}

/// The server at the document's own origin, or else the first. With none listed, OpenAPI means `/`.
fn choose(listed: &[String], document: Option<&Url>) -> Result<Url, Cause> {
    let parse = |text: &str| {
        if text.contains('{') {
            return Err(format!("its server {text:?} has a variable with no default"));
        }
        match Url::options().base_url(document).parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
            _ if listed.is_empty() => Err("the document names no server".into()),
            _ => Err(format!("its server {text:?} is not a whole http or https URL")),
        }
    };
    let mut usable = listed.iter().filter_map(|text| parse(text).ok());
    match usable.find(|url| document.is_some_and(|document| document.origin() == url.origin())) {
        Some(beside) => Ok(beside),
        None => parse(listed.first().map_or("/", String::as_str)),
    }
}
