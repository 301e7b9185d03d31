//! The node as a client of an MCP server. It connects when first needed, and again after the server has died.

mod connection;
mod endpoint;
mod greeting;
mod http;
mod process;
mod router;
mod sse;
mod stdio;

use std::{sync::Arc, time::Duration};

pub(super) use connection::{Connection, Options};
use keryx_node::{Code, Error, Limits, Result, bridge::Storage};
pub(super) use router::{ANSWER_TIME, Audience, Question, Said, Sink, unanswered};
use serde_json::Value;
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, timeout},
};

use self::{endpoint::Endpoint, http::Http, process::Command, router::Router, sse::Sse, stdio::Stdio};
use super::{Fault, event::server_limits};
use crate::backend::Backend;

/// `npx` and `uvx` download the server first.
const STARTING: Duration = Duration::from_mins(2);
/// So that a server which dies at once is not started for every call.
const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// How to reach a server.
pub(super) struct Source {
    place: Place,
    /// One for each session, and for the spare. A process holds its permit until it has ended, which its session does not wait for.
    processes: Arc<Semaphore>,
    timeout: Duration,
    limits: Limits,
    secrets: Vec<String>,
}

enum Place {
    Command(Command),
    Url(Arc<Endpoint>),
}

/// How to begin a connection.
#[derive(Clone)]
pub(super) struct Greeting {
    /// Which era is tried first.
    pub(super) prefers_legacy: bool,
    /// What `initialize` says that the client can do.
    pub(super) capabilities: Value,
    pub(super) audience: Audience,
}

/// One connection at a time.
pub(super) struct Upstream {
    source: Arc<Source>,
    greeting: Greeting,
    last_attempt: Arc<Mutex<Option<Attempt>>>,
}

struct Attempt {
    ended: Instant,
    outcome: Result<Arc<Connection>>,
}

impl Source {
    /// `storage` keeps the tokens of a login.
    pub(super) fn new(backend: &Backend, limits: &Limits, storage: Option<Storage>) -> Result<Arc<Self>> {
        let place = if backend.is_url() {
            Place::Url(Endpoint::new(backend, storage)?.into())
        } else {
            Place::Command(Command::new(backend)?)
        };
        let processes = Arc::new(Semaphore::new(limits.mcp_processes + 1));
        let limits = server_limits(limits);
        Ok(Arc::new(Self {
            place,
            processes,
            timeout: backend.timeout(),
            limits,
            secrets: backend.secrets(),
        }))
    }

    /// The error may quote the server, so it is for the operator alone.
    async fn connect(&self, greeting: &Greeting) -> Result<Connection> {
        let connecting = async {
            match &self.place {
                Place::Command(command) => self.start(command, greeting).await,
                Place::Url(endpoint) => self.dial(endpoint, greeting).await.map_err(not_mcp),
            }
        };
        let late = |_| Err(Code::Timeout.because(format_args!("it did not answer within {STARTING:?}")));
        timeout(STARTING, connecting).await.unwrap_or_else(late).map_err(|error| {
            let hide = |text: String, secret: &String| text.replace(secret, "[secret]");
            error.code().because(self.secrets.iter().fold(error.message().into(), hide))
        })
    }

    async fn start(&self, command: &Command, greeting: &Greeting) -> Result<Connection> {
        let mut is_legacy_first = greeting.prefers_legacy;
        loop {
            let (router, to_send) = Router::new(self.limits.clone(), greeting.audience);
            let permit = self
                .processes
                .clone()
                .acquire_owned()
                .await
                .map_err(|error| Code::Internal.because(error))?;
            let stdio = Stdio::start(command, &router, permit)?;
            let mut connection = Connection::new(router, to_send, stdio.clone(), STARTING);
            let Err(fault) = self.greet(&mut connection, greeting, is_legacy_first).await else {
                return Ok(connection);
            };
            let error = quoting(not_mcp(fault), &stdio.last_words().await);
            connection.end().await;
            if is_legacy_first {
                return Err(error);
            }
            // Some older servers exit at a method that they do not know.
            is_legacy_first = true;
        }
    }

    async fn dial(&self, endpoint: &Arc<Endpoint>, greeting: &Greeting) -> Result<Connection, Fault> {
        let (router, to_send) = Router::new(self.limits.clone(), greeting.audience);
        let http = Http::new(endpoint.clone(), router.clone());
        let mut connection = Connection::new(router, to_send, http, STARTING);
        let fault = match self.greet(&mut connection, greeting, greeting.prefers_legacy).await {
            Ok(()) => return Ok(connection),
            Err(fault) if connection.is_closed() => return Err(fault),
            Err(fault) => fault,
        };
        let (router, to_send) = Router::new(self.limits.clone(), greeting.audience);
        let sse = Sse::open(endpoint.clone(), router.clone()).await?.ok_or(fault)?;
        let mut connection = Connection::new(router, to_send, sse, STARTING);
        self.greet(&mut connection, greeting, true).await.map(|()| connection)
    }

    /// Tries both eras. The error is that of `initialize`, where that was tried.
    async fn greet(
        &self,
        connection: &mut Connection,
        greeting: &Greeting,
        is_legacy_first: bool,
    ) -> Result<(), Fault> {
        let capabilities = &greeting.capabilities;
        if is_legacy_first {
            if let Err(fault) = greeting::initialize(connection, capabilities).await {
                greeting::discover(connection).await.map_err(|_| fault)?;
            }
        } else if let Err(fault) = greeting::discover(connection).await {
            if connection.is_closed() {
                return Err(fault);
            }
            greeting::initialize(connection, capabilities).await?;
        }
        connection.timeout = self.timeout;
        Ok(())
    }
}

impl Upstream {
    pub(super) fn new(source: Arc<Source>, greeting: Greeting) -> Self {
        Self { source, greeting, last_attempt: Arc::default() }
    }

    /// The connection, if it is open now.
    pub(super) fn open(&self) -> Option<Arc<Connection>> {
        let attempt = self.last_attempt.try_lock().ok()?;
        attempt.as_ref()?.outcome.clone().ok().filter(|connection| !connection.is_closed())
    }

    /// Whether it could not connect, or has been cut off.
    pub(super) fn has_failed(&self) -> bool {
        let Ok(attempt) = self.last_attempt.try_lock() else { return false };
        attempt.as_ref().is_some_and(|attempt| !attempt.outcome.as_ref().is_ok_and(|open| !open.is_closed()))
    }

    /// Ends the session or the process as MCP asks, so that the server can clean up.
    pub(super) async fn end(&self) {
        let attempt = self.last_attempt.lock().await.take();
        if let Some(Attempt { outcome: Ok(connection), .. }) = attempt {
            connection.end().await;
        }
    }

    /// The error may quote the server, so it is for the operator alone.
    pub(super) async fn connection(&self) -> Result<Arc<Connection>> {
        let mut last = self.last_attempt.clone().lock_owned().await;
        match &*last {
            Some(Attempt { outcome: Ok(connection), .. }) if !connection.is_closed() => {
                return Ok(connection.clone());
            }
            Some(Attempt { outcome: Err(error), ended }) if ended.elapsed() < RESTART_PAUSE => {
                return Err(error.clone());
            }
            _ => {}
        }
        let source = self.source.clone();
        let greeting = self.greeting.clone();
        // On a task of its own, so that a caller who gives up does not undo a slow start.
        let start = tokio::spawn(async move {
            if let Some(Attempt { outcome: Ok(closed), ended }) = last.take() {
                // A process must be gone before the next, which may need its lock or its port.
                if matches!(source.place, Place::Command(_)) {
                    closed.end().await;
                }
                tokio::time::sleep_until(ended + RESTART_PAUSE).await;
            }
            let outcome = source.connect(&greeting).await.map(Arc::new);
            *last = Some(Attempt { ended: Instant::now(), outcome: outcome.clone() });
            outcome
        });
        start.await.map_err(|error| Code::Internal.because(error))?
    }
}

fn not_mcp(fault: Fault) -> Error {
    let advice = match fault.cause() {
        Some(Code::Unreachable) => "",
        _ => "; check that the command or the URL is that of an MCP server",
    };
    Code::SkillFailed.because(format_args!("greeting it failed: {}{advice}", fault.into_error().message()))
}

fn quoting(error: Error, stderr: &str) -> Error {
    if stderr.is_empty() {
        error
    } else {
        error.code().because(format_args!("{}; it wrote:\n{stderr}", error.message()))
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
    use serde_json::json;
    use tokio::net::TcpListener;

    use super::*;
    use crate::{
        mcp::rpc,
        testing::{EXACT_NUMBERS, parse},
        tunnel::NO_METHOD,
    };

    fn schema() -> Value {
        json!({"type": "object", "properties": {"n": {"const": parse(EXACT_NUMBERS)}}})
    }

    async fn echo_server(Json(request): Json<Value>) -> Response {
        let Some(id) = request.get("id") else { return StatusCode::ACCEPTED.into_response() };
        let outcome = match request["method"].as_str().unwrap() {
            "initialize" => Ok(json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}})),
            "tools/list" => {
                Ok(json!({"tools": [5, {"name": "echo", "inputSchema": schema(), "outputSchema": schema()}]}))
            }
            "tools/call" => Ok(json!({"content": [], "structuredContent": request["params"]["arguments"]})),
            _ => Err(Fault::new(NO_METHOD, "Method not found")),
        };
        Json(rpc::response(id, outcome)).into_response()
    }

    #[tokio::test]
    async fn numbers_keep_their_digits_to_and_from_a_server() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let backend = Backend::new(&format!("http://{}/mcp", listener.local_addr().unwrap()));
        tokio::spawn(axum::serve(listener, Router::new().route("/mcp", post(echo_server))).into_future());

        let greeting =
            Greeting { prefers_legacy: false, capabilities: json!({}), audience: Audience::OneCaller };
        let connection =
            Source::new(&backend, &Limits::default(), None).unwrap().connect(&greeting).await.unwrap();
        let catalog = connection.catalog(1 << 20).await.unwrap();
        assert_eq!(catalog.tools[0]["inputSchema"], schema());
        assert_eq!(catalog.tools[0]["outputSchema"], schema());
        let params = json!({"name": "echo", "arguments": {"n": parse(EXACT_NUMBERS)}});
        let result = connection.request(rpc::CALL, params, Options::default()).await.unwrap();
        assert_eq!(result["structuredContent"]["n"].to_string(), EXACT_NUMBERS);
    }
}
