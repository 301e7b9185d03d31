//! A node of the demo: a real `keryx run` process with a home folder of its own.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Stdio,
};

use keryx_gateway::api::Status;
use keryx_node::{Code, Did, Result, support::io_error};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::until;
use crate::client::Client;

/// Killed when dropped.
pub(super) struct Process {
    child: Child,
    pub(super) client: Client,
    pub(super) status: Status,
    pub(super) home: PathBuf,
}

impl Process {
    /// Returns once the node is ready. Its log goes into its home folder.
    pub(super) async fn start(home: &Path, arguments: &[&str]) -> Result<Self> {
        let spawn = || {
            std::fs::create_dir_all(home)?;
            let log = File::options().create(true).append(true).open(home.join("node.log"))?;
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["run", "--json", "--home"]).arg(home).args(arguments);
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).kill_on_drop(true).spawn()
        };
        let mut child = spawn().map_err(|error| io_error(home, error))?;
        let mut first = String::new();
        if let Some(stdout) = child.stdout.take() {
            BufReader::new(stdout).read_line(&mut first).await.map_err(|error| io_error(home, error))?;
        }
        let status = serde_json::from_str(&first)
            .map_err(|_| Code::Internal.because(format_args!("a node did not start: {first}")))?;
        Ok(Self { child, client: Client::connect(home)?, status, home: home.into() })
    }

    pub(super) fn did(&self) -> Result<Did> {
        self.status
            .node
            .agents
            .first()
            .map(|agent| agent.did)
            .ok_or_else(|| Code::Internal.because("a node has no agent"))
    }

    pub(super) async fn published(&self) -> Result<()> {
        until(async || {
            Ok(self
                .client
                .get(&["status"])
                .one::<Status>()
                .await?
                .node
                .agents
                .iter()
                .all(|agent| agent.published)
                .then_some(()))
        })
        .await
    }

    pub(super) async fn stop(mut self, signal: Signal) -> Result<()> {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process(pid, signal).map_err(|error| io_error(&self.home, error.into()))?;
        }
        self.child.wait().await.map(drop).map_err(|error| io_error(&self.home, error))
    }
}
