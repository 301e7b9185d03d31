//! A node of the demo: a real `keryx run` process with a home folder of its own.

use std::path::{Path, PathBuf};

use keryx_gateway::api::Status;
use keryx_io::file::io_error;
use keryx_node::{Code, Did, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;

use super::until;
use crate::{client::Client, launch};

/// Killed when dropped.
pub(super) struct Process {
    child: Child,
    pub(super) client: Client,
    pub(super) status: Status,
    pub(super) home: PathBuf,
}

impl Process {
    pub(super) async fn start(home: &Path, arguments: &[&str]) -> Result<Self> {
        let (child, status) = launch::start(home, |command| {
            launch::without_settings(command).args(arguments).kill_on_drop(true)
        })
        .await?;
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
