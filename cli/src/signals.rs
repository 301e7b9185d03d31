//! The signals that stop a command.

use std::{os::unix::process::ExitStatusExt, process::Command};

use keryx_node::{Code, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ends at the first SIGINT, SIGTERM or SIGHUP from now on.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let stop = interrupt_or_terminate()?;
    let mut hangup = if may_handle_hangup() { Some(listen(SignalKind::hangup())?) } else { None };
    Ok(async move {
        tokio::select! {
            () = stop => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
    })
}

/// Ends at the first SIGINT or SIGTERM from now on. It leaves out SIGHUP, which a closing terminal may send twice.
pub(crate) fn interrupt_or_terminate() -> Result<impl Future<Output = ()>> {
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// A handler would undo `nohup`, so one is set only if the system says that SIGHUP is not ignored.
fn may_handle_hangup() -> bool {
    let Ok(status) = std::fs::read_to_string("/proc/self/status") else {
        // As on macOS. A child ignores the signal exactly if this process does.
        let child = Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).status();
        return child.is_ok_and(|ended| ended.signal().is_some());
    };
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).is_some_and(|mask| mask & 1 == 0)
}

fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| Code::Internal.because(format_args!("cannot handle signals: {error}")))
}
