//! The other processes of a benchmark. Each is killed when dropped.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::Result;

pub(crate) struct Process {
    child: Child,
    /// The line of JSON with which it said that it is ready.
    pub(crate) ready: Value,
}

/// The `keryx` binary of the same build.
pub(crate) fn keryx() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("keryx"))
}

impl Process {
    /// Starts a process without waiting for a word from it.
    pub(crate) fn waiting(command: &mut Command) -> Result<Self> {
        let child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { child, ready: Value::Null })
    }

    pub(crate) async fn start(command: &mut Command) -> Result<Self> {
        let Self { mut child, .. } = Self::waiting(command)?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().ok_or("no output")?).read_line(&mut line).await?;
        let ready: Value = serde_json::from_str(&line)?;
        if ready.get("error").is_some() {
            return Err(line.into());
        }
        Ok(Self { child, ready })
    }

    /// `keryx run` on loopback.
    pub(crate) async fn node(home: &Path, arguments: &[&str]) -> Result<Self> {
        Self::start(
            Command::new(keryx()?)
                .args(["run", "--json", "--listen", "127.0.0.1:0", "--home"])
                .arg(home)
                .args(arguments),
        )
        .await
    }

    pub(crate) fn text(&self, pointer: &str) -> Result<&str> {
        Ok(self
            .ready
            .pointer(pointer)
            .and_then(Value::as_str)
            .ok_or_else(|| format!("no {pointer} in {}", self.ready))?)
    }

    /// Resident memory in MB, as `ps` reports it.
    pub(crate) async fn resident(&self) -> Result<f64> {
        let id = self.child.id().ok_or("the process has ended")?.to_string();
        let output = Command::new("ps").args(["-o", "rss=", "-p", &id]).output().await?;
        Ok(str::from_utf8(&output.stdout)?.trim().parse::<f64>()? * 1024.0 / 1e6)
    }

    pub(crate) async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}
