//! The whole API over one connection: an HTTP upgrade, and then a line of JSON for each frame.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Extension, Router,
    body::Body,
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use hyper::service::Service;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use keryx_node::{Code, Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter},
    sync::{Semaphore, mpsc},
    task::{AbortHandle, JoinSet},
};
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::{
    http::{Failure, is_failure, largest_api_request, read_lines},
    input,
    state::Shared,
    tokens::Access,
};

const PROTOCOL: &str = "keryx-session";
const OPEN_REQUESTS: usize = 4096;
/// Frames that wait to be written. Each may be as large as a body.
const QUEUE: usize = 64;
/// Read or written with one call to the system.
const BUFFER: usize = 64 * 1024;
/// A window that no stream will ever use up.
const ENDLESS: usize = Semaphore::MAX_PERMITS / 2;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Frame {
    id: u64,
    /// A method and a path.
    request: Option<String>,
    body: Option<Box<RawValue>>,
    /// How many items may be sent before the client asks for more.
    window: Option<u16>,
    more: Option<u16>,
    #[serde(default)]
    cancel: bool,
    /// Only a failure is answered.
    #[serde(default)]
    quiet: bool,
}

struct Session {
    api: Router,
    access: Access,
    out: mpsc::Sender<String>,
    open: HashMap<u64, OpenRequest>,
    tasks: JoinSet<u64>,
}

struct OpenRequest {
    task: AbortHandle,
    /// Has a permit for each item that the client is ready for.
    window: Arc<Semaphore>,
}

pub(super) async fn open(
    State((shared, api)): State<(Shared, Router)>,
    Extension(access): Extension<Access>,
    request: Request,
) -> Result<Response, Failure> {
    if request.headers().get(header::UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
        let cause = format!("send `Connection: upgrade` and `Upgrade: {PROTOCOL}`");
        return Err(Code::InvalidInput.because(cause).into());
    }
    tokio::spawn(async move {
        let Ok(connection) = hyper::upgrade::on(request).await else { return };
        let (reader, writer) = tokio::io::split(TokioIo::new(connection));
        let (out, frames) = mpsc::channel(QUEUE);
        let session =
            Session { api, access: access.clone(), out, open: HashMap::new(), tasks: JoinSet::new() };
        let read = async {
            tokio::select! {
                () = session.read(reader, largest_api_request(shared.node.limits())) => {}
                () = access.revoked(shared.clone()) => {}
                () = shared.closed.cancelled() => {}
            }
        };
        tokio::join!(read, write(writer, frames));
    });
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

async fn write(writer: impl AsyncWrite + Unpin, mut frames: mpsc::Receiver<String>) -> Option<()> {
    let mut writer = BufWriter::with_capacity(BUFFER, writer);
    while let Some(frame) = frames.recv().await {
        writer.write_all(frame.as_bytes()).await.ok()?;
        if frames.is_empty() {
            // Other answers may be a moment behind.
            tokio::task::yield_now().await;
        }
        if frames.is_empty() {
            writer.flush().await.ok()?;
        }
    }
    writer.shutdown().await.ok()
}

impl Session {
    /// A frame that cannot be read ends the session, as nobody can tell which request it was for.
    async fn read(mut self, reader: impl AsyncRead + Unpin, longest: usize) {
        let mut lines = FramedRead::with_capacity(reader, LinesCodec::new_with_max_length(longest), BUFFER);
        while let Some(line) = lines.next().await {
            let frame = match line {
                Ok(line) if line.trim().is_empty() => continue,
                Ok(line) => input::parse::<Frame>("the frame", line.trim().as_bytes()),
                Err(_) => Err(Code::InvalidInput.because(format_args!(
                    "the frame was refused: it must be one line of UTF-8, of at most {longest} bytes"
                ))),
            };
            let frame = match frame {
                Ok(frame) => frame,
                Err(error) => {
                    let _ = self.out.send(failed(None, &error)).await;
                    return;
                }
            };
            let id = frame.id;
            if let Err(error) = self.handle(frame)
                && self.out.send(failed(Some(id), &error)).await.is_err()
            {
                return;
            }
        }
    }

    /// Starts the frame's request, or applies it to one that is open.
    fn handle(&mut self, frame: Frame) -> Result<()> {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            if let Ok((task, id)) = ended
                && self.open.get(&id).is_some_and(|open| open.task.id() == task)
            {
                self.open.remove(&id);
            }
        }
        let Frame { id, request, body, window, more, cancel, quiet } = frame;
        let Some(line) = request else {
            if cancel {
                if let Some(open) = self.open.remove(&id) {
                    open.task.abort();
                }
            } else if let Some(open) = self.open.get(&id)
                && open.window.available_permits() < ENDLESS
            {
                open.window.add_permits(more.unwrap_or(0).into());
            }
            return Ok(());
        };
        if self.open.len() >= OPEN_REQUESTS {
            return Err(
                Code::Overloaded.because(format_args!("a session has at most {OPEN_REQUESTS} open requests"))
            );
        }
        let (method, path) = line.split_once(' ').unwrap_or_default();
        let body = body.map_or_else(Body::empty, |json| Box::<str>::from(json).into_string().into());
        let request = Request::builder().method(method).uri(path).extension(self.access.clone()).body(body);
        let request = request.map_err(|_| {
            Code::InvalidInput.because("a request is a method and a path, such as \"GET /v1/status\"")
        })?;
        if carries_file(&request) {
            let cause = "a session carries only JSON; send or fetch a file in an HTTP request of its own";
            return Err(Code::InvalidInput.because(cause));
        }
        let window = Arc::new(Semaphore::new(window.map_or(ENDLESS, usize::from)));
        let answer = answer(self.api.clone(), request, id, quiet, window.clone(), self.out.clone());
        let task = self.tasks.spawn(async move {
            answer.await;
            id
        });
        // An id that is used again names the new request alone.
        if let Some(earlier) = self.open.insert(id, OpenRequest { task, window }) {
            earlier.task.abort();
        }
        Ok(())
    }
}

fn carries_file(request: &Request) -> bool {
    let path: Vec<_> = request.uri().path().split('/').collect();
    match path[..] {
        [.., "outbox", "file"] | [.., "groups", _, "file"] => request.method() == Method::POST,
        [.., "inbox" | "history", _, "file"] => request.method() == Method::GET,
        _ => false,
    }
}

async fn answer(
    api: Router,
    request: Request,
    id: u64,
    quiet: bool,
    window: Arc<Semaphore>,
    out: mpsc::Sender<String>,
) -> Option<()> {
    let Ok(response) = TowerToHyperService::new(api).call(request).await;
    let mut lines = read_lines(response.into_body());
    let head = format!("{{\"id\":{id},");
    while let Some(line) = lines.next().await {
        if is_failure(&line) {
            return out.send([&head, line.strip_prefix('{')?, "\n"].concat()).await.ok();
        }
        if !quiet {
            window.acquire().await.ok()?.forget();
            out.send([&head, "\"item\":", &line, "}\n"].concat()).await.ok()?;
        }
    }
    if quiet { Some(()) } else { out.send(head + "\"done\":true}\n").await.ok() }
}

fn failed(id: Option<u64>, error: &Error) -> String {
    format!("{}\n", json!({"id": id, "error": error}))
}
