//! The other processes of a benchmark. Each is killed when dropped.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::error::Result;

pub(crate) struct Process {
    child: Child,
    /// Its home folder, if it is a node.
    home: PathBuf,
    /// The line of JSON with which it said that it is ready.
    ready: Value,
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
        Ok(Self { child, home: PathBuf::new(), ready: Value::Null })
    }

    async fn start(command: &mut Command) -> Result<Self> {
        let Self { mut child, .. } = Self::waiting(command)?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().ok_or("no output")?).read_line(&mut line).await?;
        let ready: Value = serde_json::from_str(&line)?;
        if ready.get("error").is_some() {
            return Err(line.into());
        }
        Ok(Self { child, home: PathBuf::new(), ready })
    }

    /// This program again, working in `folder`.
    pub(crate) async fn own(folder: &Path, arguments: &[&str]) -> Result<Self> {
        std::fs::create_dir_all(folder)?;
        Self::start(Command::new(std::env::current_exe()?).args(arguments).current_dir(folder)).await
    }

    /// The floor's server, with as many threads as the caller has.
    pub(crate) async fn floor(listen: &str) -> Result<Self> {
        let threads = tokio::runtime::Handle::current().metrics().num_workers().to_string();
        let mut command = Command::new(std::env::current_exe()?);
        Self::start(command.args(["serve-floor", listen]).env("TOKIO_WORKER_THREADS", threads)).await
    }

    /// `keryx run`, on loopback unless the arguments say where it listens.
    pub(crate) async fn node(home: &Path, arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(keryx()?);
        command.args(["run", "--json", "--home"]).arg(home).args(arguments);
        command.args((!arguments.contains(&"--listen")).then_some("--listen=127.0.0.1:0"));
        Ok(Self { home: home.into(), ..Self::start(&mut command).await? })
    }

    /// A node whose mailbox has room for all that a benchmark sends.
    pub(crate) async fn mailbox(home: &Path) -> Result<Self> {
        std::fs::create_dir_all(home)?;
        std::fs::write(home.join("keryx.toml"), "limits.mailbox_bytes_per_agent = 4_000_000_000")?;
        Self::node(home, &["--serve", "mailbox"]).await
    }

    /// A command against this node, with JSON output.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(keryx().unwrap_or_default());
        command.arg("--json").arg("--home").arg(&self.home).args(arguments).kill_on_drop(true);
        command
    }

    pub(crate) async fn ask(&self, arguments: &[&str]) -> Result<Value> {
        let output = self.command(arguments).output().await?;
        let line = String::from_utf8(output.stdout)?;
        if output.status.success() { Ok(serde_json::from_str(&line)?) } else { Err(line.into()) }
    }

    pub(crate) fn did(&self) -> Result<&str> {
        self.text("/agents/0/did")
    }

    /// The most that it has had resident, in MB.
    pub(crate) fn peak(&self) -> Result<f64> {
        self.megabytes("VmHWM:")
    }

    pub(crate) fn resident(&self) -> Result<f64> {
        self.megabytes("VmRSS:")
    }

    /// What is resident, less the program's code, which all its processes share and the system can take back.
    pub(crate) fn private(&self) -> Result<f64> {
        self.megabytes("RssAnon:")
    }

    pub(crate) fn descriptors(&self) -> Result<f64> {
        Ok(std::fs::read_dir(self.in_proc("fd")?)?.count() as f64)
    }

    /// The percentage of one core that it uses over the next while.
    pub(crate) async fn busy(&self, time: Duration) -> Result<f64> {
        // Linux counts in hundredths of a second.
        let ticks = || -> Result<f64> {
            let stat = std::fs::read_to_string(self.in_proc("stat")?)?;
            let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
            fields.skip(11).take(2).map(|field| Ok(field.parse::<f64>()?)).sum()
        };
        let before = ticks()?;
        tokio::time::sleep(time).await;
        Ok((ticks()? - before) / time.as_secs_f64())
    }

    fn megabytes(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(self.in_proc("status")?)?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
        Ok(kibibytes.ok_or(field)?.parse::<f64>()? * 1024.0 / 1e6)
    }

    fn in_proc(&self, name: &str) -> Result<String> {
        Ok(format!("/proc/{}/{name}", self.child.id().ok_or("the process has ended")?))
    }

    pub(crate) fn text(&self, pointer: &str) -> Result<&str> {
        Ok(self
            .ready
            .pointer(pointer)
            .and_then(Value::as_str)
            .ok_or_else(|| format!("no {pointer} in {}", self.ready))?)
    }

    pub(crate) async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}
