//! `keryx run`.

use std::{io::IsTerminal, path::PathBuf, time::Duration};

use keryx_gateway::{Bridges, Endpoint, Gateway, api::Done};
use keryx_node::{Code, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::{Invocation, status};
use crate::{output::Outcome, settings::Settings};

/// libp2p logs every failed dial as a warning, which is noise on any real network. rmcp logs URLs,
/// which may hold secrets.
const DEFAULT_LOG: &str = "error,rmcp=off,keryx=info";

/// Readies a process for running nodes. `log` is the filter unless the environment gives one.
pub(super) fn prepare(log: &str) {
    let filter =
        std::env::var("KERYX_LOG").or_else(|_| std::env::var("RUST_LOG")).unwrap_or_else(|_| log.into());
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).with_writer(std::io::stderr);
    logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).log_internal_errors(false).init();
    // The usual soft limit of 1,024 is below the node's limit on connections.
    let files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(65_536);
    if files.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..files });
    }
}

pub(super) async fn run(it: &Invocation, settings: Settings) -> Outcome {
    prepare(DEFAULT_LOG);
    // Before the start, so that an early signal also stops the node cleanly.
    let stop = stop_signal()?;
    let (supervised, bridges) = (settings.supervised, Bridges::default());
    let (builder, options) = settings.resolve(&it.home)?;
    let node = bridges.install(builder).routine_worker(this_program()?, &["routine-worker"]).start().await?;
    let serve = async {
        let gateway = Gateway::start(node.clone(), bridges, options).await?;
        let mut ready = gateway.status().await?;
        // Its hosts have not been tried yet, so any word on them would mislead.
        if !it.output.json {
            (ready.node.hosts, ready.node.warnings) = (Vec::new(), Vec::new());
        }
        // Whoever started the node may have stopped reading; that is no reason to stop it.
        let _ = it.output.item(&ready, |ready| {
            format!("{}\nRunning in {}. Stop with Ctrl-C.", status::identity(ready), node.home().display())
        });
        let (mut input, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            () = stop => {}
            () = gateway.stop_asked() => {}
            _ = tokio::io::copy(&mut input, &mut nowhere), if supervised => {}
        }
        tracing::info!("stopping");
        Result::<_>::Ok(gateway)
    };
    let gateway = serve.await;
    tokio::select! {
        () = node.close() => {}
        () = stop_signal()? => return Err(Code::Cancelled.because("stopped at once by a second signal; nothing accepted is lost").into()),
    }
    gateway?.close().await;
    tracing::info!("stopped");
    Ok(())
}

/// Returns once the home folder is free.
pub(super) async fn stop(it: &Invocation) -> Outcome {
    it.client()?.post(&["stop"], &()).one::<Done>().await?;
    let stopped = async {
        while Endpoint::find(&it.home).is_ok() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let patience = Duration::from_secs_f64(it.timeout.unwrap_or(30.0));
    tokio::time::timeout(patience, stopped)
        .await
        .map_err(|_| Code::Timeout.because("the node is still stopping"))?;
    it.output.item(&serde_json::json!({"stopped": true}), |_| "Stopped.".into())
}

/// On Linux, a path that stays good when an upgrade replaces the file.
fn this_program() -> Result<PathBuf> {
    let own = PathBuf::from("/proc/self/exe");
    if own.exists() {
        Ok(own)
    } else {
        std::env::current_exe().map_err(|error| Code::Internal.because(error))
    }
}

/// Ends at the first SIGINT or SIGTERM from now on.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let listen = |kind| {
        signal(kind).map_err(|error| Code::Internal.because(format_args!("cannot handle signals: {error}")))
    };
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
