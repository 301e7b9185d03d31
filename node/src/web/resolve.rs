//! From a domain name or a handle to its document, and on to an agent.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use hashlink::LruCache;
use keryx_identity::{Address, Did, Handle, Host, Presentation, Purpose, WebDid, WebDocument};
use keryx_io::{fetch::Fetcher, proxy::Proxy};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::json;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore};

use super::FRESH;

/// A failure, or a document that lacks what is wanted of it, is fetched again after this.
const RETRY: Duration = Duration::from_secs(1);
const CACHED: usize = 256;
const LARGEST: usize = 32 * 1024;
const DEPTH: usize = 16;
const AT_ONCE: usize = 64;

pub(crate) struct Names {
    pub(crate) fetcher: Fetcher,
    documents: Cache<WebDid, Arc<WebDocument>>,
    handles: Cache<Handle, WebDid>,
    turns: Semaphore,
}

/// Those who ask at the same time share one fetch.
struct Cache<K, V>(Mutex<LruCache<K, (Instant, Fetched<V>)>>);

type Fetched<V> = Arc<OnceCell<Result<V>>>;

impl Names {
    pub(crate) fn new(trusted: &[String], proxy: &Proxy) -> Self {
        Self {
            fetcher: Fetcher::new(trusted, proxy),
            documents: Cache(Mutex::new(LruCache::new(CACHED))),
            handles: Cache(Mutex::new(LruCache::new(CACHED))),
            turns: Semaphore::new(AT_ONCE),
        }
    }

    /// A name's document, deactivated or not. A cached one that is not `good` is fetched again.
    pub(crate) async fn document(
        &self,
        name: &WebDid,
        good: impl Fn(&WebDocument) -> bool,
    ) -> Result<Arc<WebDocument>> {
        let fetch = || {
            Box::pin(async {
                let json = self.fetch(name.host(), name.location()).await?;
                Ok(Arc::new(WebDocument::verify(name, json)?))
            })
        };
        let document = self.documents.get(name, |document| good(document), fetch).await;
        document.map_err(|error| error.about(format_args!("cannot resolve {name}")))
    }

    /// The document of a name that is in use and lists `key` for the purpose.
    pub(crate) async fn confirm(
        &self,
        name: &WebDid,
        purpose: Purpose,
        key: Did,
    ) -> Result<Arc<WebDocument>> {
        match self.document(name, |document| document.lists(purpose, key)).await? {
            document if document.is_deactivated() => Err(deactivated(name)),
            document if document.lists(purpose, key) => Ok(document),
            _ => {
                Err(Code::Refused.because(format_args!("the document of {name} does not list the key {key}")))
            }
        }
    }

    /// The name that a handle stands for. Its document must point back.
    pub(crate) async fn handle(&self, handle: &Handle) -> Result<WebDid> {
        let fetch =
            || {
                Box::pin(async {
                    let json = self.fetch(handle.host(), handle.location()).await?;
                    let name: WebDid = json["did"].as_str().unwrap_or_default().parse()?;
                    if json["handle"].as_str().and_then(|text| text.parse().ok()).as_ref() != Some(handle) {
                        return Err(Code::InvalidInput.because("its document is for another handle"));
                    }
                    if json["status"] != "active" {
                        return Err(Code::Revoked.because("it is suspended or revoked"));
                    }
                    let domain = format!("https://{}/", handle.host());
                    let points_back = |document: &WebDocument| {
                        document.service("ANPHandleService").is_some_and(|url| url.starts_with(&domain))
                    };
                    match points_back(&*self.document(&name, points_back).await?) {
                        true => Ok(name),
                        false => Err(Code::Refused
                            .because(format_args!("{name} does not name its domain for handles"))),
                    }
                })
            };
        let name = self.handles.get(handle, |_| true, fetch).await;
        name.map_err(|error| error.about(format_args!("cannot resolve the handle {handle}")))
    }

    /// The document in use under a name or a handle, after any changes of key.
    pub(crate) async fn current(&self, address: &Address) -> Result<Arc<WebDocument>> {
        let mut name = match address {
            Address::Web(name) => name.clone(),
            Address::Handle(_) | Address::Host(_) => self.handle(&address.to_string().parse()?).await?,
            _ => return Err(Code::InvalidInput.because(format_args!("{address} is no DID and no handle"))),
        };
        for _ in 0..=Presentation::MAX_LINEAGE {
            let document = self.document(&name, |_| true).await?;
            if !document.is_deactivated() {
                return Ok(document);
            }
            name = document.successor().ok_or_else(|| deactivated(&name))?;
        }
        Err(deactivated(&name))
    }

    fn fetch<'a>(&'a self, host: &'a Host, path: String) -> BoxFuture<'a, Result<Value>> {
        Box::pin(async move {
            let busy = |_| Code::Overloaded.because("too many documents are being fetched");
            let _turn = self.turns.try_acquire().map_err(busy)?;
            let body = self.fetcher.get(&format!("https://{host}{path}"), LARGEST).await?;
            json::parse(&body, DEPTH).map_err(|error| {
                Code::InvalidInput.because(format_args!("its document is not JSON: {error}"))
            })
        })
    }
}

impl<K: Hash + Eq + Clone, V: Clone> Cache<K, V> {
    async fn get<F: Future<Output = Result<V>>>(
        &self,
        key: &K,
        good: impl Fn(&V) -> bool,
        fetch: impl FnOnce() -> F,
    ) -> Result<V> {
        let cell = {
            let mut cache = self.0.lock();
            let holds = |(since, cell): &&(Instant, Fetched<V>)| {
                let lasts = cell.get().is_none_or(|fetched| fetched.as_ref().is_ok_and(&good));
                since.elapsed() < if lasts { FRESH } else { RETRY }
            };
            cache.get(key).filter(holds).map(|(_, cell)| cell.clone()).unwrap_or_else(|| {
                let cell = Fetched::default();
                cache.insert(key.clone(), (Instant::now(), cell.clone()));
                cell
            })
        };
        cell.get_or_init(fetch).await.clone()
    }
}

pub(crate) fn deactivated(name: &WebDid) -> Error {
    Code::Revoked.because(format_args!("{name} is deactivated"))
}
