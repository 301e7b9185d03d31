//! An MCP server that is a command.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use keryx_io::program;
use keryx_node::{Code, Result};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStdin, ChildStdout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::backend::Backend;

const STDERR_KEPT: usize = 1024;
const LAST_WORDS: Duration = Duration::from_millis(200);
/// For a server to save its state at each step of being ended. MCP's SDKs give the same.
const GRACE: Duration = Duration::from_secs(2);
/// Run in the server's process group. Its input ends only with the node, which after a kill -9 cannot end the group itself.
const WATCHDOG: &str = "trap '' TERM; read _; sleep 2; kill -s TERM 0; sleep 2; kill -s KILL 0";

pub(super) struct Command {
    program: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
    env: BTreeMap<String, String>,
}

/// Dropping it ends the server and whatever that has started.
pub(super) struct Process {
    child: Child,
    group: Option<Pid>,
    stderr: Arc<Mutex<Vec<u8>>>,
    reader: AbortOnDropHandle<()>,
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
        Ok(Self {
            program,
            arguments: arguments.into(),
            folder: backend.folder.clone().into(),
            env: backend.env.clone(),
        })
    }

    pub(super) fn spawn(&self) -> Result<(Process, ChildStdout, ChildStdin)> {
        let inherited = program::INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        // A launcher such as npx needs the interpreter that lies beside it.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path =
            std::env::join_paths(std::env::split_paths(&path).chain(self.program.parent().map(Into::into)));
        let mut child = tokio::process::Command::new(&self.program)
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
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| Code::SkillFailed.because(format_args!("it cannot be run: {error}")))?;
        let (Some(stdout), Some(stdin), Some(mut pipe)) =
            (child.stdout.take(), child.stdin.take(), child.stderr.take())
        else {
            return Err(Code::Internal.because("it has no pipes"));
        };
        let stderr = Arc::<Mutex<Vec<u8>>>::default();
        let kept = stderr.clone();
        let reader = tokio::spawn(async move {
            let mut chunk = Vec::with_capacity(STDERR_KEPT);
            while pipe.read_buf(&mut chunk).await.is_ok_and(|count| count > 0) {
                let mut kept = kept.lock();
                kept.append(&mut chunk);
                let extra = kept.len().saturating_sub(STDERR_KEPT);
                kept.drain(..extra);
            }
        });
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let reader = AbortOnDropHandle::new(reader);
        Ok((Process { child, group, stderr, reader, _watchdog: group.and_then(watchdog) }, stdout, stdin))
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
        let _ = tokio::time::timeout(LAST_WORDS, &mut self.reader).await;
        String::from_utf8_lossy(&self.stderr.lock()).trim().into()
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
