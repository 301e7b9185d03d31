//! An MCP server that is a command.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use keryx_io::{
    confine::Confinement,
    program::{self, ErrorOutput},
};
use keryx_node::{Code, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStdin, ChildStdout};

use crate::backend::Backend;

/// For a server to save its state at each step of being ended. MCP's SDKs give the same.
const GRACE: Duration = Duration::from_secs(2);
/// Run in the server's process group. Its input ends only with the node, which after a kill -9 cannot end the group itself.
const WATCHDOG: &str = "trap '' TERM; read _; sleep 2; kill -s TERM 0; sleep 2; kill -s KILL 0";

pub(super) struct Command {
    program: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
    env: BTreeMap<String, String>,
    confinement: Option<Confinement>,
}

/// Dropping it ends the server and whatever that has started.
pub(super) struct Process {
    child: Child,
    group: Option<Pid>,
    stderr: ErrorOutput,
    _watchdog: Option<Child>,
}

impl Command {
    pub(super) fn new(backend: &Backend) -> Result<Self> {
        let invalid = |cause: &str| Code::InvalidInput.because(cause);
        let words =
            shlex::split(&backend.source).ok_or_else(|| invalid("the MCP command has an unclosed quote"))?;
        let (name, arguments) = words.split_first().ok_or_else(|| invalid("the MCP command is empty"))?;
        let program = program::locate(name, Path::new(&backend.folder)).ok_or_else(|| {
            invalid(&format!("the program {name:?} is not an executable file, here or on the PATH"))
        })?;
        let confine =
            |needs| Confinement::new(needs, &program, Path::new(&backend.folder), None, &backend.home);
        Ok(Self {
            confinement: backend.confine.clone().map(confine).transpose()?,
            program,
            arguments: arguments.into(),
            folder: backend.folder.clone().into(),
            env: backend.env.clone(),
        })
    }

    pub(super) fn spawn(&self) -> Result<(Process, ChildStdout, ChildStdin)> {
        let inherited = program::INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        // A launcher such as npx needs the interpreter that lies beside it.
        let path = program::path_with(&self.program);
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(&self.arguments)
            .current_dir(&self.folder)
            .env_clear()
            .envs(inherited)
            .envs(path.map(|path| ("PATH", path)))
            .envs(&self.env)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        let spawned = match &self.confinement {
            Some(confinement) => confinement.spawn(&mut command),
            None => command.spawn(),
        };
        let mut child =
            spawned.map_err(|error| Code::SkillFailed.because(format_args!("it cannot be run: {error}")))?;
        let (Some(stdout), Some(stdin), Some(stderr)) =
            (child.stdout.take(), child.stdin.take(), child.stderr.take())
        else {
            return Err(Code::Internal.because("it has no pipes"));
        };
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let stderr = ErrorOutput::read(stderr);
        Ok((Process { child, group, stderr, _watchdog: group.and_then(watchdog) }, stdout, stdin))
    }
}

/// Absent on a system without a shell, where the server runs all the same.
fn watchdog(group: Pid) -> Option<Child> {
    tokio::process::Command::new("/bin/sh")
        .args(["-c", WATCHDOG])
        .current_dir("/")
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(group.as_raw_nonzero().get())
        .kill_on_drop(true)
        .spawn()
        .ok()
}

impl Process {
    /// Gives a server whose input has been closed time to exit, and then a signal and time again.
    pub(super) async fn end(mut self) {
        if tokio::time::timeout(GRACE, self.child.wait()).await.is_err() {
            self.signal(Signal::TERM);
            let _ = tokio::time::timeout(GRACE, self.child.wait()).await;
        }
    }

    /// The end of what it wrote to standard error. It may hold secrets, so it is for the operator alone.
    pub(super) async fn last_words(&mut self) -> String {
        self.stderr.last_words().await
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = self.group {
            let _ = kill_process_group(group, signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
