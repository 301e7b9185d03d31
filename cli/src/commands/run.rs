//! `keryx run`.

use std::{io::IsTerminal, path::PathBuf};

use keryx_gateway::{AgoraBridge, LocalApi, PublicApi, api};
use keryx_node::{Code, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::{Invocation, status};
use crate::{output::Outcome, settings::Settings};

/// libp2p logs every failed dial as a warning, which is noise on any real network.
const DEFAULT_LOG: &str = "error,keryx=info";

pub(super) async fn run(it: &Invocation, settings: Settings) -> Outcome {
    let filter = std::env::var("KERYX_LOG")
        .or_else(|_| std::env::var("RUST_LOG"))
        .unwrap_or_else(|_| DEFAULT_LOG.into());
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).with_writer(std::io::stderr);
    logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).log_internal_errors(false).init();
    // The usual soft limit of 1,024 is below the node's limit on connections.
    let files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(65_536);
    if files.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..files });
    }

    // Before the start, so that an early signal also stops the node cleanly.
    let stop = stop_signal()?;
    let (builder, endpoints) = settings.resolve(&it.home)?;
    let builder = builder.bridge("agora", AgoraBridge::default());
    let node = builder.routine_worker(this_program()?, &["routine-worker"]).start().await?;
    let serve = async {
        let public = match endpoints.public {
            Some(address) => Some(PublicApi::start(node.clone(), address, endpoints.fetch_from).await?),
            None => None,
        };
        let api = LocalApi::start(node.clone(), endpoints.api, public.as_ref()).await?;
        let url = public.as_ref().map(|public| public.url().into());
        let mut ready = api::Status { node: node.status().await?, api: api.url().into(), public: url };
        // Its hosts have not been tried yet, so any word on them would mislead.
        if !it.output.json {
            (ready.node.hosts, ready.node.warnings) = (Vec::new(), Vec::new());
        }
        // Whoever started the node may have stopped reading; that is no reason to stop it.
        let _ = it.output.item(&ready, |ready| {
            format!("{}\nRunning in {}. Stop with Ctrl-C.", status::identity(ready), node.home().display())
        });
        stop.await;
        tracing::info!("stopping");
        Result::<_>::Ok(api)
    };
    let api = serve.await;
    tokio::select! {
        () = node.close() => {}
        () = stop_signal()? => return Err(Code::Cancelled.because("stopped at once by a second signal; nothing accepted is lost").into()),
    }
    api?.close().await;
    tracing::info!("stopped");
    Ok(())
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
