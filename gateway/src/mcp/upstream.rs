//! One connection to an MCP server. It connects when first needed, and again after the server has died.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use keryx_node::{Code, Error, Limits, Result};
use rmcp::{
    RoleClient, ServiceError,
    model::{
        ClientCapabilities, ClientConfig, ClientRequest, GetExtensions, GetMeta, Implementation,
        JsonRpcMessage, MetaObject, ProgressToken, ProtocolVersion, RequestMetaObject, ServerNotification,
    },
    service::{
        ClientLifecycleMode, ClientServiceExt, PeerRequestOptions, RequestHandle, RunningService,
        RxJsonRpcMessage, TxJsonRpcMessage,
    },
    transport::{
        StreamableHttpClientTransport, Transport, async_rw::AsyncRwTransport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Map, Value, json};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, timeout},
};

use super::{
    Event, Fault,
    catalog::Catalog,
    failure::{self, bad_response},
    http_client::HttpClient,
    lines,
    process::{Command, Process},
};
use crate::{
    backend::{Backend, Web, late},
    tunnel::{self, INVALID_PARAMS},
};

/// `npx` and `uvx` download the server first.
const STARTING: Duration = Duration::from_mins(2);
/// So that a server which dies at once is not started for every call.
const RESTART_PAUSE: Duration = Duration::from_secs(1);
const PAGES: usize = 100;
/// Reports of progress that wait for a slow caller. Further ones are dropped.
const PROGRESS: usize = 256;
const REQUESTS_AT_ONCE: usize = 256;

pub(super) struct Upstream {
    source: Arc<Source>,
    timeout: Duration,
    largest: usize,
    secrets: Vec<String>,
    state: Arc<Mutex<State>>,
}

enum Source {
    Command(Command),
    Url(Box<Web>),
}

/// The last attempt to connect.
type State = Option<(Instant, Result<Arc<Live>>)>;

pub(super) struct Live {
    service: RunningService<RoleClient, ClientConfig>,
    signs: Arc<ConnectionFlags>,
    timeout: Duration,
    process: parking_lot::Mutex<Option<Process>>,
}

#[derive(Default)]
struct ConnectionFlags {
    dead: AtomicBool,
    /// Whether the tools have been listed since the server last said that they had changed.
    listed: AtomicBool,
}

/// Takes progress off the wire, where it is still in order with the result.
struct Watched<T> {
    inner: T,
    signs: Arc<ConnectionFlags>,
    listeners: HashMap<ProgressToken, mpsc::Sender<Value>>,
}

/// Dropping it cancels the request.
struct Pending {
    handle: Option<RequestHandle<RoleClient>>,
    progress: mpsc::Receiver<Value>,
    live: Arc<Live>,
}

impl Upstream {
    pub(super) fn new(backend: &Backend, limits: &Limits) -> Result<Arc<Self>> {
        let source = if backend.is_url() {
            Source::Url(Web::new(backend)?.into())
        } else {
            Source::Command(Command::new(backend)?)
        };
        Ok(Arc::new(Self {
            source: source.into(),
            timeout: backend.timeout(),
            largest: limits.body_bytes,
            secrets: backend.secrets(),
            state: Arc::default(),
        }))
    }

    /// A second connection to the same server, not yet made.
    pub(super) fn another(&self) -> Arc<Self> {
        Arc::new(Self {
            source: self.source.clone(),
            timeout: self.timeout,
            largest: self.largest,
            secrets: self.secrets.clone(),
            state: Arc::default(),
        })
    }

    pub(super) fn is_up(&self) -> bool {
        self.state.try_lock().is_ok_and(|state| matches!(&*state, Some((_, Ok(live))) if !live.is_dead()))
    }

    /// Whether it could not connect, or has been cut off.
    pub(super) fn has_failed(&self) -> bool {
        let Ok(state) = self.state.try_lock() else { return false };
        state.as_ref().is_some_and(|(_, live)| live.as_ref().map_or(true, |live| live.is_dead()))
    }

    /// Ends the session or the process as MCP asks, so that the server can clean up.
    pub(super) async fn end(&self) {
        let Some((_, Ok(live))) = self.state.lock().await.take() else { return };
        live.service.cancellation_token().cancel();
        let process = live.process.lock().take();
        if let Some(process) = process {
            process.end().await;
        }
    }

    /// The error may quote the server, so it is for the operator alone.
    pub(super) async fn live(self: &Arc<Self>) -> Result<Arc<Live>> {
        let mut state = self.state.clone().lock_owned().await;
        match &*state {
            Some((_, Ok(live))) if !live.is_dead() => return Ok(live.clone()),
            Some((tried, Err(error))) if tried.elapsed() < RESTART_PAUSE => return Err(error.clone()),
            _ => {}
        }
        // On a task of its own, so that a caller who gives up does not undo a slow start.
        let upstream = self.clone();
        let start = tokio::spawn(async move {
            if let Some((started, Ok(_))) = state.take() {
                tokio::time::sleep_until(started + RESTART_PAUSE).await;
            }
            let hide = |text: String, secret: &String| text.replace(secret, "[secret]");
            let hidden = |error: Error| {
                error.code().because(upstream.secrets.iter().fold(error.message().into(), hide))
            };
            let live = upstream.start().await.map(Arc::new).map_err(hidden);
            *state = Some((Instant::now(), live.clone()));
            live
        });
        start.await.map_err(|error| Code::Internal.because(error))?
    }

    async fn start(&self) -> Result<Live> {
        let preferred_versions = vec![ProtocolVersion::LATEST];
        let legacy_version = Some(ProtocolVersion::LATEST_WITH_INITIALIZE);
        match self.connect(ClientLifecycleMode::Auto { preferred_versions, legacy_version }).await {
            // Some older servers exit or hang up at a method that they do not know.
            Err(error) if error.code() != Code::Timeout => {
                self.connect(ClientLifecycleMode::Initialize).await
            }
            started => started,
        }
    }

    async fn connect(&self, mode: ClientLifecycleMode) -> Result<Live> {
        let signs = Arc::<ConnectionFlags>::default();
        let (service, process) = match &*self.source {
            Source::Command(command) => {
                let (process, stdout, stdin) = command.spawn()?;
                let stdout = lines::mended(stdout, self.largest, lines::from_a_server);
                let transport =
                    AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(self.largest);
                match self.greet(transport, &signs, mode).await {
                    Ok(service) => (service, Some(process)),
                    Err(error) => return Err(quoting(error, process.last_words().await)),
                }
            }
            Source::Url(web) => {
                let config = StreamableHttpClientTransportConfig::with_uri(web.url.as_str())
                    .max_concurrent_requests(REQUESTS_AT_ONCE)
                    .max_sse_event_size(self.largest)
                    .max_json_response_size(self.largest);
                let transport = StreamableHttpClientTransport::with_client(
                    HttpClient(web.client().await?.clone()),
                    config,
                );
                (self.greet(transport, &signs, mode).await?, None)
            }
        };
        Ok(Live { service, signs, timeout: self.timeout, process: process.into() })
    }

    async fn greet(
        &self,
        inner: impl Transport<RoleClient> + 'static,
        signs: &Arc<ConnectionFlags>,
        mode: ClientLifecycleMode,
    ) -> Result<RunningService<RoleClient, ClientConfig>> {
        let mut client = ClientConfig::new(
            ClientCapabilities::default(),
            Implementation::new("keryx", env!("CARGO_PKG_VERSION")),
        );
        client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let transport = Watched { inner, signs: signs.clone(), listeners: HashMap::new() };
        let greeted = timeout(STARTING, client.serve_with_lifecycle(transport, mode)).await;
        let greeted = greeted
            .map_err(|_| Code::Timeout.because(format_args!("it did not answer within {STARTING:?}")))?;
        greeted.map_err(|error| {
            Code::SkillFailed.because(format_args!(
                "it does not answer as an MCP server: {}",
                failure::of_greeting(&error)
            ))
        })
    }
}

fn quoting(error: Error, stderr: String) -> Error {
    if stderr.is_empty() {
        error
    } else {
        error.code().because(format_args!("{}; it wrote:\n{stderr}", error.message()))
    }
}

impl Live {
    pub(super) fn is_dead(&self) -> bool {
        self.signs.dead.load(Ordering::Relaxed)
    }

    /// Whether the tools may differ from when this was last asked.
    pub(super) fn may_have_changed(&self) -> bool {
        !self.signs.listed.swap(true, Ordering::Relaxed)
    }

    pub(super) async fn catalog(self: &Arc<Self>, largest: usize) -> Result<Catalog, Fault> {
        let info = json!(self.service.peer_info());
        let mut catalog = Catalog {
            server: info["serverInfo"].clone(),
            capabilities: info["capabilities"].clone(),
            instructions: info["instructions"].as_str().map(Into::into),
            tools: Vec::new(),
        };
        let mut params = json!({});
        let mut bytes = 0;
        for _ in 0..PAGES {
            if catalog.capabilities["tools"].is_null() {
                return Ok(catalog);
            }
            let page = tunnel::first(self.request("tools/list", params, Map::new())).await;
            let page = page.inspect_err(|fault| {
                if fault.cause() == Some(Code::Timeout) {
                    tracing::warn!("an MCP server no longer answers, and will be started again");
                    self.signs.dead.store(true, Ordering::Relaxed);
                }
            })?;
            bytes += page.to_string().len();
            catalog.tools.extend(page["tools"].as_array().ok_or_else(bad_response)?.iter().cloned());
            match page["nextCursor"].as_str() {
                _ if bytes > largest => break,
                Some(cursor) if !cursor.is_empty() => params = json!({"cursor": cursor}),
                _ => return Ok(catalog),
            }
        }
        Err(Code::TooLarge.because("the MCP server's list of tools is too long").into())
    }

    pub(super) fn request(
        self: &Arc<Self>,
        method: &str,
        params: Value,
        meta: Map<String, Value>,
    ) -> BoxStream<'static, Event> {
        let live = self.clone();
        let request = crate::json::read(&json!({"method": method, "params": params}));
        tunnel::later(async move {
            // Only fields that rmcp knows go on, so none can stand in for one that was checked.
            let known = request.ok().filter(|request| !matches!(request, ClientRequest::CustomRequest(_)));
            let mut request =
                known.ok_or_else(|| Fault::new(INVALID_PARAMS, "the parameters do not fit the method"))?;
            let (listener, progress) = mpsc::channel::<Value>(PROGRESS);
            let mut options = PeerRequestOptions::default();
            request.extensions_mut().insert(listener);
            options.meta = Some(RequestMetaObject(MetaObject(meta)));
            let handle = timeout(live.timeout, live.service.send_request_with_option(request, options)).await;
            let handle = handle.map_err(|_| live.late())?.map_err(|error| live.fault(error))?;
            Ok(stream::unfold(Pending { handle: Some(handle), progress, live }, Pending::next).boxed())
        })
    }

    fn late(&self) -> Fault {
        // Listing the tools before the next call shows whether it is only this request that hangs.
        self.signs.listed.store(false, Ordering::Relaxed);
        late(self.timeout).about("the MCP server").into()
    }

    fn fault(&self, error: ServiceError) -> Fault {
        match error {
            ServiceError::McpError(error) => {
                Fault { code: error.code.0, message: error.message.into(), data: error.data }
            }
            ServiceError::ResponseTooLarge { .. } => {
                Code::TooLarge.because("the MCP server's answer is too large (limits.body_bytes)").into()
            }
            ServiceError::UnexpectedResponse | ServiceError::ResponseDecode { .. } => bad_response(),
            ServiceError::TransportSend(error) if failure::was_turned_away(&error) => {
                self.signs.dead.store(true, Ordering::Relaxed);
                Code::Unreachable.because("the MCP server did not take the request").into()
            }
            _ => {
                tracing::warn!("the connection to an MCP server broke");
                self.signs.dead.store(true, Ordering::Relaxed);
                Code::OutcomeUnknown
                    .because("the MCP server ended, or broke off, before it had answered")
                    .into()
            }
        }
    }
}

impl Pending {
    async fn next(mut self) -> Option<(Event, Self)> {
        let handle = self.handle.as_mut()?;
        let outcome = tokio::select! {
            biased;
            Some(progress) = self.progress.recv() => return Some((Event::Progress(progress), self)),
            outcome = timeout(self.live.timeout, &mut handle.rx) => outcome,
        };
        let Ok(outcome) = outcome else {
            self.cancel();
            return Some((Event::Failure(self.live.late()), self));
        };
        self.handle = None;
        let outcome = outcome.unwrap_or(Err(ServiceError::TransportClosed));
        Some((outcome.map(|result| json!(result)).map_err(|error| self.live.fault(error)).into(), self))
    }

    fn cancel(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.handle.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(timeout(self.live.timeout, handle.cancel(None)));
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Watched<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        item: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(sent) = &item {
            self.listeners.retain(|_, listener| !listener.is_closed());
            self.listeners.extend(
                sent.request.get_meta().get_progress_token().zip(sent.request.extensions().get().cloned()),
            );
        }
        self.inner.send(item)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        loop {
            match self.inner.receive().await {
                Some(JsonRpcMessage::Notification(told)) => match told.notification {
                    ServerNotification::ProgressNotification(progress) => {
                        let listener = self.listeners.get(&progress.params.progress_token);
                        listener.map(|listener| listener.try_send(json!(progress.params)));
                    }
                    ServerNotification::ToolListChangedNotification(_) => {
                        self.signs.listed.store(false, Ordering::Relaxed)
                    }
                    _ => {}
                },
                other => return other,
            }
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.signs.dead.store(true, Ordering::Relaxed);
        self.inner.close()
    }
}

#[cfg(test)]
mod tests {
    use axum::{
        Json, Router,
        http::StatusCode,
        response::{IntoResponse, Response},
        routing::post,
    };
    use tokio::net::TcpListener;

    use super::*;
    use crate::testing::{EXACT_NUMBERS, parse};

    fn schema() -> Value {
        json!({"type": "object", "properties": {"n": {"const": parse(EXACT_NUMBERS)}}})
    }

    async fn echo_server(Json(request): Json<Value>) -> Response {
        let Some(id) = request.get("id") else { return StatusCode::ACCEPTED.into_response() };
        let result = match request["method"].as_str().unwrap() {
            "initialize" => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "test", "version": "1"},
            }),
            "tools/list" => {
                json!({"tools": [{"name": "echo", "inputSchema": schema(), "outputSchema": schema()}]})
            }
            "tools/call" => json!({"content": [], "structuredContent": request["params"]["arguments"]}),
            _ => {
                let error = Fault::new(tunnel::NO_METHOD, "Method not found");
                return Json(json!({"jsonrpc": "2.0", "id": id, "error": error})).into_response();
            }
        };
        Json(json!({"jsonrpc": "2.0", "id": id, "result": result})).into_response()
    }

    #[tokio::test]
    async fn numbers_keep_their_digits_to_and_from_a_server() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let backend = Backend::new(&format!("http://{}/mcp", listener.local_addr().unwrap()));
        tokio::spawn(axum::serve(listener, Router::new().route("/mcp", post(echo_server))).into_future());

        let live = Upstream::new(&backend, &Limits::default()).unwrap().live().await.unwrap();
        let catalog = live.catalog(1 << 20).await.unwrap();
        assert_eq!(catalog.tools[0]["inputSchema"], schema());
        assert_eq!(catalog.tools[0]["outputSchema"], schema());
        let params = json!({"name": "echo", "arguments": {"n": parse(EXACT_NUMBERS)}});
        let result = tunnel::first(live.request("tools/call", params, Map::new())).await.unwrap();
        assert_eq!(result["structuredContent"]["n"].to_string(), EXACT_NUMBERS);
    }
}
