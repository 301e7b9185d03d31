//! The transport to a command: one message a line, on its standard input and output.

use std::sync::Arc;

use axum::http::HeaderMap;
use futures::future::BoxFuture;
use keryx_node::Result;
use serde_json::Value;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    process::ChildStdout,
    sync::{Mutex, OwnedSemaphorePermit, mpsc},
};

use super::{
    connection::Transport,
    process::{Command, Process},
    router::{Router, broke_off, turned_away},
};
use crate::mcp::{
    Fault,
    event::too_large,
    lines::{self, Line},
};

pub(super) struct Stdio {
    lines: mpsc::Sender<String>,
    process: Mutex<Option<(Process, OwnedSemaphorePermit)>>,
}

impl Stdio {
    pub(super) fn start(
        command: &Command,
        router: &Arc<Router>,
        permit: OwnedSemaphorePermit,
    ) -> Result<Arc<Self>> {
        let (process, stdout, mut stdin) = command.spawn()?;
        let (lines, mut to_write) = mpsc::channel::<String>(1);
        // A task of its own, so that a request that is cancelled leaves no half of a line.
        tokio::spawn(router.closed.clone().run_until_cancelled_owned(async move {
            while let Some(line) = to_write.recv().await
                && stdin.write_all(line.as_bytes()).await.is_ok()
            {}
        }));
        tokio::spawn(read(stdout, router.clone()));
        Ok(Arc::new(Self { lines, process: Some((process, permit)).into() }))
    }

    /// The end of what it wrote to standard error, for the operator alone.
    pub(super) async fn last_words(&self) -> String {
        match &mut *self.process.lock().await {
            Some((process, _)) => process.last_words().await,
            None => String::new(),
        }
    }
}

impl Transport for Stdio {
    fn send(self: Arc<Self>, message: Value, _: HeaderMap) -> BoxFuture<'static, Result<(), Fault>> {
        Box::pin(async move {
            self.lines.send(format!("{message}\n")).await.map_err(|_| turned_away("its input is closed"))
        })
    }

    fn end(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut process = self.process.lock().await;
            if let Some((process, _permit)) = process.take() {
                process.end().await;
            }
        })
    }
}

/// It reads on after the router has closed, as a server may write while it cleans up.
async fn read(stdout: ChildStdout, router: Arc<Router>) {
    let mut stdout = BufReader::new(stdout);
    loop {
        match lines::read(&mut stdout, router.limits.body_bytes).await {
            Line::Whole(line) => receive(&router, &line),
            Line::TooLong => return router.close(&too_large()),
            Line::End => return router.close(&broke_off()),
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Servers print log text here, on lines of its own or before a message.
fn receive(router: &Arc<Router>, line: &[u8]) {
    let find = |text: &[u8], part: &[u8]| text.windows(part.len()).position(|window| window == part);
    let start = if line.trim_ascii_start().starts_with(b"{") { Some(0) } else { find(line, b"{\"") };
    let Some(start) = start else { return };
    let message = &line[start..];
    let has = |name: &str| find(message, name.as_bytes()).is_some();
    // A server that logs each request as it comes is asking nothing.
    let is_logged = start > 0 && has("\"method\"") && !has("\"result\"");
    if !is_logged
        && (has("\"jsonrpc\"") || has("\"result\""))
        && let Err(fault) = router.receive(message, None)
        && start == 0
        && has("\"jsonrpc\"")
    {
        // It may be the answer to any of them.
        router.fail_all(&fault);
    }
}
