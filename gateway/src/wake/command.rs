//! Running a hook's program: the message on standard input, the reply on standard output.

use std::{process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStderr, Command},
    time::timeout,
};

/// After the program has ended, what it started may hold its pipes open. They are read this long.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// Enough for the end of a stack trace.
const STDERR_KEPT: usize = 2048;

/// Dropping it ends the program and all that it started.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// What the program printed, if it succeeded and that has at most `limit` bytes.
pub(super) async fn run(mut command: Command, input: &[u8], limit: usize) -> Result<Vec<u8>, String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let spawned = command.process_group(0).kill_on_drop(true).spawn();
    let mut child = spawned.map_err(|error| format!("its program could not be started: {error}"))?;
    let _group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let (Some(mut stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err("its program has no pipes".into());
    };
    let mut output = Vec::new();
    let mut errors = Vec::new();
    let status = {
        let write = async move {
            // A program need not read its input.
            let _ = stdin.write_all(input).await;
            Ok(())
        };
        let read = async {
            let read = stdout.take(limit as u64 + 1).read_to_end(&mut output).await;
            match read.map_err(|error| format!("its output could not be read: {error}"))? {
                length if length > limit => {
                    Err(format!("it printed more than {limit} bytes (limits.body_bytes)"))
                }
                _ => Ok(()),
            }
        };
        let mut pipes = std::pin::pin!(futures::future::try_join3(write, read, tail(stderr, &mut errors)));
        tokio::select! {
            closed = &mut pipes => {
                closed?;
                child.wait().await
            }
            status = child.wait() => {
                if let Ok(closed) = timeout(LAST_WORDS, pipes).await {
                    closed?;
                }
                status
            }
        }
    };
    let status = status.map_err(|error| error.to_string())?;
    if !status.success() {
        // It may quote the message, so it goes to the log, and not to everyone who may read the status.
        tracing::warn!(stderr = ?String::from_utf8_lossy(&errors).trim(), "a hook's program failed");
        return Err(format!("its program ended with {status}, and the node's log has its error output"));
    }
    Ok(output)
}

async fn tail(mut stderr: ChildStderr, kept: &mut Vec<u8>) -> Result<(), String> {
    let mut chunk = [0; 1024];
    while let Ok(read @ 1..) = stderr.read(&mut chunk).await {
        kept.extend(&chunk[..read]);
        kept.drain(..kept.len().saturating_sub(STDERR_KEPT));
    }
    Ok(())
}
