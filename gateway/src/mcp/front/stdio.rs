//! Serving one host on standard input and output.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use keryx_node::{Address, Code, Limits, Result};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    sync::mpsc,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Front, Messages, Running,
    legacy::{self, Session},
    modern::{self, Paused},
};
use crate::{
    api::McpRequest,
    http::new_secret,
    mcp::{
        Event,
        host::Host,
        lines::{self, Line},
        rpc::{self, Message, Unreadable},
    },
};

/// The most that a node can be set to take as one body. It checks its own limit.
const LONGEST_LINE: usize = 256 << 20;
/// More than the link to any agent takes at once.
const REQUESTS_AT_ONCE: usize = 1024;
/// For the answers to a script that has written its requests and closed its output.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

struct Stdio {
    front: Front,
    id: String,
    /// It has no capabilities until the host has sent `initialize`.
    session: Arc<Session>,
    /// Of its last modern request.
    modern_capabilities: Value,
    running: Running,
    paused: Paused,
    output: mpsc::Sender<Value>,
    tasks: TaskTracker,
    /// Ends the subscriptions.
    hung_up: CancellationToken,
}

/// Serves an MCP host on standard input and output, until it hangs up. `forward` takes each request
/// to a node.
pub async fn serve_stdio(
    to: Option<Address>,
    forward: impl Fn(McpRequest) -> BoxStream<'static, Event> + Send + Sync + 'static,
) -> Result<()> {
    serve(Front { to, forward: Arc::new(forward) }, tokio::io::stdin(), tokio::io::stdout()).await
}

async fn serve(
    front: Front,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin + Send + 'static,
) -> Result<()> {
    let (sender, mut messages) = mpsc::channel::<Value>(16);
    let writer = tokio::spawn(async move {
        while let Some(message) = messages.recv().await {
            output.write_all(format!("{message}\n").as_bytes()).await?;
            output.flush().await?;
        }
        std::io::Result::Ok(())
    });
    let mut stdio = Stdio {
        front,
        id: new_secret(),
        session: Session::new(None, json!({}), None),
        modern_capabilities: Value::Null,
        running: Running::default(),
        paused: Paused::default(),
        output: sender,
        tasks: TaskTracker::new(),
        hung_up: CancellationToken::new(),
    };
    let mut limits = Limits::default();
    limits.body_bytes = LONGEST_LINE;
    let mut input = BufReader::new(input);
    loop {
        match lines::read(&mut input, LONGEST_LINE).await {
            Line::Whole(line) if line.trim_ascii().is_empty() => {}
            Line::Whole(line) => stdio.receive(Message::parse(&limits, &line)).await,
            Line::TooLong => return Err(Code::TooLarge.because("standard input has a line of over 256 MiB")),
            Line::End => break,
        }
    }
    let Stdio { front, id, session, modern_capabilities, output, hung_up, .. } = stdio;
    hung_up.cancel();
    drop(output);
    let _ = timeout(LAST_ANSWERS, writer).await;
    session.close(&front).await;
    front.close(&Host { id: Some(id), capabilities: modern_capabilities, ..Host::default() }).await;
    Ok(())
}

impl Stdio {
    async fn receive(&mut self, message: Result<Message, Unreadable>) {
        let front = self.front.clone();
        let session = self.session.clone();
        match message {
            Ok(Message::Request { id, method, params }) => self.request(id, method, params).await,
            Ok(Message::Notification(told)) if told.method == "notifications/initialized" => {
                self.write_all(session.listen(&front), true);
            }
            Ok(Message::Notification(told)) => {
                if told.method == rpc::CANCELLED {
                    self.running.cancel(&told.params["requestId"]);
                }
                session.notify(&front, told).await;
            }
            Ok(Message::Response { id, outcome }) => {
                self.tasks.spawn(async move { session.answer(&front, &id, outcome).await });
            }
            Err(Unreadable { id, has_method: false, error }) if !id.is_null() => {
                session.answer(&front, &id, Err(error.into())).await;
            }
            Err(unreadable) => self.respond(&unreadable.id, Err(unreadable.fault())).await,
        }
    }

    async fn request(&mut self, id: Value, method: String, mut params: Value) {
        if self.tasks.len() >= REQUESTS_AT_ONCE {
            let busy = Code::Overloaded.because(format_args!("{REQUESTS_AT_ONCE} requests are already open"));
            self.respond(&id, Err(busy.into())).await;
        } else if modern::is_modern(&method, &params) {
            if let Err(fault) = modern::check(&params) {
                return self.respond(&id, Err(fault)).await;
            }
            self.modern_capabilities = params["_meta"][rpc::CAPABILITIES].clone();
            let is_subscription = method == rpc::LISTEN;
            let messages =
                modern::request(&self.front, &self.paused, Some(self.id.clone()), id.clone(), method, params);
            self.write_all(self.running.track(&id, messages), is_subscription);
        } else if method == "initialize" {
            self.session = Session::new(Some(self.id.clone()), params["capabilities"].take(), None);
            let result = legacy::greet(&self.front, &params).await;
            self.respond(&id, Ok(result)).await;
        } else {
            self.write_all(self.session.request(&self.front, id, method, params), false);
        }
    }

    async fn respond(&self, id: &Value, outcome: rpc::Outcome) {
        let _ = self.output.send(rpc::response(id, outcome)).await;
    }

    fn write_all(&self, mut messages: Messages, is_subscription: bool) {
        if is_subscription {
            messages = messages.take_until(self.hung_up.clone().cancelled_owned()).boxed();
        }
        let output = self.output.clone();
        self.tasks.spawn(async move {
            while let Some(message) = messages.next().await
                && output.send(message).await.is_ok()
            {}
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncBufReadExt;

    use super::*;
    use crate::{
        mcp::event,
        testing::{EXACT_NUMBERS, parse},
    };

    #[tokio::test]
    async fn numbers_keep_their_digits_to_and_from_a_host() {
        let numbers = json!({"n": parse(EXACT_NUMBERS)});
        let schema = json!({"type": "object", "properties": {"n": {"const": numbers["n"]}}});
        let catalog = json!({"tools": [{"name": "echo", "inputSchema": schema, "outputSchema": schema}]});
        let forward = move |request: McpRequest| {
            event::once(Ok(match request.method.as_str() {
                rpc::CALL => json!({"content": [], "structuredContent": request.params["arguments"]}),
                _ => catalog.clone(),
            }))
        };
        let (host, server) = tokio::io::duplex(1 << 16);
        let (input, output) = tokio::io::split(server);
        tokio::spawn(serve(Front { to: None, forward: Arc::new(forward) }, input, output));

        let mut host = BufReader::new(host);
        let mut ask = async |method: &str, params: Value| {
            host.write_all(format!("{}\n", rpc::request(method, method, params)).as_bytes()).await.unwrap();
            let mut line = String::new();
            host.read_line(&mut line).await.unwrap();
            parse(&line)["result"].take()
        };
        ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}})).await;
        let listed = ask("tools/list", json!({})).await;
        assert_eq!(listed["tools"][0]["inputSchema"], schema);
        assert_eq!(listed["tools"][0]["outputSchema"], schema);
        let called = ask(rpc::CALL, json!({"name": "echo", "arguments": numbers})).await;
        assert_eq!(called["structuredContent"]["n"].to_string(), EXACT_NUMBERS);
    }
}
