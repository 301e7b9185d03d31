//! An open connection to an MCP server, over any transport and in any revision.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::http::{HeaderMap, HeaderValue};
use futures::future::BoxFuture;
use keryx_node::Code;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::router::{self, Router, Sink, broke_off};
use crate::{
    backend::late,
    json::take,
    mcp::{
        Fault,
        catalog::{self, Catalog},
        headers,
        rpc::{self, CAPABILITIES, LOG_LEVEL, MODERN, Outcome, SET_LEVEL, bad_response},
    },
};

/// Ends a list of tools whose pages go round in a circle.
const PAGES: usize = 1000;
/// For the end of an HTTP response to follow its result, so that its connection can be used again.
const LAST_BYTES: Duration = Duration::from_secs(1);

/// It gives the router whatever the server says.
pub(super) trait Transport: Send + Sync + 'static {
    /// The future may last as long as the answer does.
    fn send(self: Arc<Self>, message: Value, headers: HeaderMap) -> BoxFuture<'static, Result<(), Fault>>;

    /// Called once `initialize` has been answered.
    fn begin(self: Arc<Self>, _revision: &str) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Lets the server clean up. The router has been closed.
    fn end(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Whether each request has a response of its own, which can be closed to cancel it.
    fn has_responses(&self) -> bool {
        false
    }
}

/// Dropping it ends the session or the process, in the background.
pub(in crate::mcp) struct Connection {
    pub(super) router: Arc<Router>,
    pub(super) transport: Arc<dyn Transport>,
    pub(in crate::mcp) is_modern: bool,
    /// What the server said of itself. It has no tools.
    pub(in crate::mcp) hello: Catalog,
    /// How many hosts have subscribed to each resource, where the server must be told of each.
    pub(in crate::mcp) subscribed: tokio::sync::Mutex<HashMap<String, usize>>,
    pub(super) timeout: Duration,
    log_level: Mutex<Option<String>>,
    /// An agent's old settings are dropped on the store's thread, which has none.
    runtime: tokio::runtime::Handle,
}

#[derive(Clone, Copy, Default)]
pub(in crate::mcp) struct Options<'a> {
    /// Gets what the server says meanwhile.
    pub(in crate::mcp) sink: Option<&'a Sink>,
    /// The tool that is called.
    pub(in crate::mcp) tool: Option<&'a Value>,
}

/// Dropping it cancels the request, unless that has ended.
struct Open<'a> {
    connection: &'a Connection,
    id: u64,
    must_say: bool,
}

impl Connection {
    pub(super) fn new(
        router: Arc<Router>,
        mut to_send: mpsc::Receiver<Value>,
        transport: Arc<dyn Transport>,
        patience: Duration,
    ) -> Self {
        let sender = transport.clone();
        tokio::spawn(router.closed.clone().run_until_cancelled_owned(async move {
            while let Some(message) = to_send.recv().await {
                let _ = timeout(patience, sender.clone().send(message, HeaderMap::new())).await;
            }
        }));
        Self {
            router,
            transport,
            is_modern: false,
            hello: Catalog::default(),
            subscribed: Default::default(),
            timeout: patience,
            log_level: Mutex::default(),
            runtime: tokio::runtime::Handle::current(),
        }
    }

    pub(in crate::mcp) fn is_closed(&self) -> bool {
        self.router.closed.is_cancelled()
    }

    pub(in crate::mcp) async fn closed(&self) {
        self.router.closed.cancelled().await;
    }

    pub(super) fn end(&self) -> BoxFuture<'static, ()> {
        self.router.close(&broke_off());
        self.transport.clone().end()
    }

    /// Whether the tools may differ from when this was last asked.
    pub(in crate::mcp) fn may_have_changed(&self) -> bool {
        !self.router.listed.swap(true, Ordering::Relaxed)
    }

    pub(in crate::mcp) fn attend(&self, sink: &Sink) {
        self.router.attend(sink);
    }

    pub(in crate::mcp) fn notify(&self, method: &str) {
        if !self.is_modern {
            self.router.post(rpc::notification(method, json!({})));
        }
    }

    /// A modern server gets the level with each request instead.
    pub(in crate::mcp) async fn set_level(&self, level: &str) -> Result<(), Fault> {
        let is_set = self.log_level.lock().as_deref() == Some(level);
        if !is_set && !self.is_modern && self.hello.capabilities["logging"].is_object() {
            *self.log_level.lock() = Some(level.into());
            self.request(SET_LEVEL, json!({"level": level}), Options::default()).await?;
        }
        Ok(())
    }

    pub(in crate::mcp) async fn catalog(&self, largest: usize) -> Result<Catalog, Fault> {
        let mut catalog = self.hello.clone();
        if catalog.capabilities["tools"].is_null() {
            return Ok(catalog);
        }
        let mut params = json!({});
        let mut bytes = 0;
        let mut names = HashSet::new();
        for _ in 0..PAGES {
            let mut page =
                self.request("tools/list", params, Options::default()).await.inspect_err(|fault| {
                    if fault.cause() == Some(Code::Timeout) {
                        tracing::warn!("an MCP server no longer answers, and will be started again");
                        self.router.close(&broke_off());
                    }
                })?;
            bytes += page.to_string().len();
            let Some(Value::Array(tools)) = take(&mut page, "tools") else {
                return Err(bad_response("it has no list of tools"));
            };
            // Hosts drop a whole list that has a name twice.
            let tools = tools.into_iter().filter_map(catalog::mended);
            catalog.tools.extend(tools.filter(|tool| names.insert(catalog::name(tool).to_owned())));
            match page["nextCursor"].as_str() {
                _ if bytes > largest => break,
                Some(cursor) if !cursor.is_empty() => params = json!({"cursor": cursor}),
                _ => return Ok(catalog),
            }
        }
        Err(Code::TooLarge.because("the MCP server's list of tools is too long (limits.body_bytes)").into())
    }

    /// The parameters are as in the modern revision, whichever the server speaks. Dropping the future cancels the request.
    pub(in crate::mcp) fn request<'a>(
        &'a self,
        method: &'a str,
        mut params: Value,
        options: Options<'a>,
    ) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let mut expected = self.router.expect(options.sink.cloned())?;
            let is_greeting = matches!(method, "initialize" | "server/discover");
            let must_say = !(is_greeting || self.is_modern && self.transport.has_responses());
            let _open = Open { connection: self, id: expected.id, must_say };
            self.complete(method, &mut params, expected.id);
            let mut headers = HeaderMap::new();
            if self.is_modern {
                headers = headers::of_request(method, &params, options.tool);
                headers.insert(headers::REVISION, HeaderValue::from_static(MODERN));
            }
            let mut sending = self.transport.clone().send(rpc::request(expected.id, method, params), headers);
            let mut is_sent = false;
            loop {
                tokio::select! {
                    biased;
                    sent = &mut sending, if !is_sent => {
                        sent?;
                        is_sent = true;
                    }
                    outcome = &mut expected.outcome => {
                        if !is_sent {
                            tokio::spawn(timeout(LAST_BYTES, sending));
                        }
                        return outcome.unwrap_or_else(|_| Err(broke_off()));
                    }
                    () = expected.progressed.notified() => {}
                    () = sleep(self.timeout), if method != rpc::LISTEN => {
                        if !self.router.waits_for_host() {
                            // Listing the tools before the next call shows whether only this request hangs.
                            self.router.listed.store(false, Ordering::Relaxed);
                            return Err(late(self.timeout).about("the MCP server").into());
                        }
                    }
                }
            }
        })
    }

    /// Gives the parameters what this connection's revision wants of them.
    fn complete(&self, method: &str, params: &mut Value, id: u64) {
        let meta = rpc::meta(params);
        // Progress shows that a slow call is alive, whether or not its host wants it.
        if rpc::ASKING.contains(&method) || !meta["progressToken"].is_null() {
            meta["progressToken"] = router::token(id, &meta["progressToken"]);
        }
        if self.is_modern {
            meta[rpc::REVISION] = MODERN.into();
            meta["io.modelcontextprotocol/clientInfo"] = crate::mcp::own_info();
            if !meta[CAPABILITIES].is_object() {
                meta[CAPABILITIES] = json!({});
            }
            return;
        }
        take(meta, CAPABILITIES);
        take(meta, LOG_LEVEL);
        if *meta == json!({}) {
            take(params, "_meta");
        }
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let router = &self.connection.router;
        if router.forget(self.id) && self.must_say {
            router.post(rpc::notification(rpc::CANCELLED, json!({"requestId": self.id})));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.runtime.spawn(self.end());
    }
}
