//! Requests in both directions between a testnet and a node's process, as lines of JSON.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use keryx_node::{Code, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    sync::oneshot,
    task::JoinSet,
};

#[derive(Serialize, Deserialize)]
enum Line<Q> {
    Ask(u64, Q),
    Answer(u64, Result<Value>),
}

type Waiting = HashMap<u64, oneshot::Sender<Result<Value>>>;

pub(super) struct Rpc {
    output: tokio::sync::Mutex<Box<dyn AsyncWrite + Send + Unpin>>,
    /// None once the other side has gone.
    waiting: Mutex<Option<Waiting>>,
    asked: AtomicU64,
}

impl Rpc {
    pub(super) fn new(output: impl AsyncWrite + Send + Unpin + 'static) -> Arc<Self> {
        let output = tokio::sync::Mutex::<Box<dyn AsyncWrite + Send + Unpin>>::new(Box::new(output));
        Arc::new(Self { output, waiting: Mutex::new(Some(Waiting::new())), asked: AtomicU64::new(0) })
    }

    pub(super) async fn ask(self: &Arc<Self>, question: impl Serialize) -> Result<Value> {
        let id = self.asked.fetch_add(1, Ordering::Relaxed);
        let (tell, told) = oneshot::channel();
        self.waiting.lock().as_mut().map(|waiting| waiting.insert(id, tell));
        // In a task, so that a caller who gives up leaves no half of a line.
        tokio::spawn(self.clone().write(json!(Line::Ask(id, question))));
        told.await.map_err(|_| Code::NodeNotRunning.because("the node's process has ended"))?
    }

    /// Answers the other side, and takes its answers, until it has gone.
    pub(super) async fn serve<Q: DeserializeOwned, F: Future<Output = Result<Value>> + Send + 'static>(
        self: Arc<Self>,
        input: impl AsyncRead + Unpin,
        answer: impl Fn(Q) -> F,
    ) {
        let mut lines = BufReader::new(input).lines();
        let mut answering = JoinSet::new();
        while let Some(line) =
            lines.next_line().await.ok().flatten().and_then(|line| serde_json::from_str(&line).ok())
        {
            while answering.try_join_next().is_some() {}
            match line {
                Line::Ask(id, question) => {
                    let rpc = self.clone();
                    let answer = answer(question);
                    answering
                        .spawn(async move { rpc.write(json!(Line::<()>::Answer(id, answer.await))).await });
                }
                Line::Answer(id, answer) => {
                    self.waiting
                        .lock()
                        .as_mut()
                        .and_then(|waiting| waiting.remove(&id))
                        .map(|tell| tell.send(answer));
                }
            }
        }
        *self.waiting.lock() = None;
    }

    async fn write(self: Arc<Self>, line: Value) {
        let mut output = self.output.lock().await;
        let _ = output.write_all(format!("{line}\n").as_bytes()).await.and(output.flush().await);
    }
}

pub(crate) fn decode<T: DeserializeOwned>(answer: Value) -> Result<T> {
    serde_json::from_value(answer)
        .map_err(|error| Code::Internal.because(format_args!("a node's answer: {error}")))
}
