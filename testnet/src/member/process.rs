//! A node in a process of its own, from both sides.

use std::{process::Stdio, sync::Arc};

use keryx_node::{Code, Result, model::Model};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    process::{Child, Command},
    sync::{Mutex, OnceCell},
};

use super::{
    Member, Order, Spec,
    rpc::{Rpc, decode},
};
use crate::{fabric::Fabric, model_handle::ModelHandle};

#[derive(Serialize, Deserialize)]
enum Request {
    Start(Box<Spec>),
    Execute(Order),
}

pub(crate) struct Process {
    pub(crate) id: Option<u32>,
    child: Mutex<Child>,
    rpc: Arc<Rpc>,
}

impl Process {
    /// Its model's prompts come back to `model`, so that one place counts and records them all.
    pub(crate) async fn start(command: &[String], spec: Spec, model: ModelHandle) -> Result<Self> {
        let (program, arguments) = command
            .split_first()
            .ok_or_else(|| Code::InvalidInput.because("nodes in processes need the layout's `command`"))?;
        let mut command = Command::new(program);
        // In a group of its own, so that Ctrl-C reaches only the testnet, which ends it.
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .process_group(0);
        let mut child = command
            .spawn()
            .map_err(|error| Code::InvalidInput.because(format_args!("cannot run {program}: {error}")))?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).ok_or_else(|| Code::Internal.because("no pipe"))?;
        let rpc = Rpc::new(input);
        tokio::spawn(rpc.clone().serve(output, move |prompt| {
            let model = model.clone();
            async move { Ok(json!(model.complete(&prompt).await?)) }
        }));
        rpc.ask(Request::Start(Box::new(spec))).await?;
        Ok(Self { id: child.id(), child: Mutex::new(child), rpc })
    }

    pub(crate) async fn execute(&self, order: Order) -> Result<Value> {
        self.rpc.ask(Request::Execute(order)).await
    }

    pub(crate) async fn kill(&self) {
        let _ = self.child.lock().await.kill().await;
    }
}

/// Is one node of the testnet that started this process, on standard input and output, until that ends.
pub async fn serve_node() {
    let rpc = Rpc::new(tokio::io::stdout());
    let member = Arc::new(OnceCell::<Member>::new());
    let asking = rpc.clone();
    let model = ModelHandle::new(move |prompt| {
        let rpc = asking.clone();
        async move { decode(rpc.ask(prompt).await?) }
    });
    let answer = |request| {
        let member = member.clone();
        let model = model.clone();
        async move {
            match request {
                Request::Start(spec) => member
                    .get_or_try_init(|| Member::start(*spec, Fabric::new(false), model))
                    .await
                    .map(|_| Value::Null),
                Request::Execute(order) => {
                    member
                        .get()
                        .ok_or_else(|| Code::NodeNotRunning.because("it has not started"))?
                        .execute(order)
                        .await
                }
            }
        }
    };
    rpc.serve(tokio::io::stdin(), answer).await;
    if let Some(member) = member.get() {
        member.stop().await;
    }
}
