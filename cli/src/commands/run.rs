//! `keryx run`.

use std::{path::PathBuf, time::Duration};

use keryx_gateway::{Bridges, Endpoint, Gateway, api::Done};
use keryx_node::{Code, Node, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Invocation, apply, service::Flags, status};
use crate::{
    client::remote,
    environment, logs,
    output::{Exit, Outcome},
    settings::{Resolved, Settings},
    signals::{interrupt_or_terminate, stop_signal},
};

/// libp2p logs every failed dial as a warning, which is noise on any real network. rmcp logs URLs,
/// which may hold secrets.
const DEFAULT_LOG: &str = "error,rmcp=off,keryx=info";

/// The usual soft limit on open files is below the node's limit on connections. macOS may refuse more than the second.
const OPEN_FILES: [u64; 2] = [65_536, 10_240];

/// Readies a process for running nodes. `log` is the filter unless the environment gives one.
pub(super) fn prepare(log: &str, format: logs::Format) {
    logs::start(log, format);
    let files = getrlimit(Resource::Nofile);
    for wanted in OPEN_FILES.map(|wanted| files.maximum.unwrap_or(u64::MAX).min(wanted)) {
        if files.current.is_none_or(|current| current >= wanted)
            || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..files }).is_ok()
        {
            break;
        }
    }
}

pub(super) async fn run(it: &Invocation, settings: Settings) -> Outcome {
    let supervised = settings.supervised;
    let flags = Flags::of(&settings, it.passphrase_file.as_deref());
    let resolved = settings.resolve(&it.home).map_err(environment::attribute)?;
    let format = resolved.log_format;
    prepare(DEFAULT_LOG, format);
    environment::warn_of_misspellings();
    if remote::is_named() {
        tracing::warn!(
            home = %it.home.display(),
            "KERYX_URL or KERYX_TOKEN is set, so other commands reach this node only with --home"
        );
    }
    if std::process::id() == 1 {
        tracing::warn!(
            "as process 1, the node does not reap what its programs leave behind; run it under an init, such as tini"
        );
    }
    let outcome = serve(it, resolved, flags, supervised).await.map_err(|exit| match exit {
        Exit::Error(error) => Exit::Error(environment::attribute(error)),
        other => other,
    });
    match (outcome, format) {
        // A collector of the log must be able to read its last line too.
        (Err(Exit::Error(error)), logs::Format::Json) if !it.output.json => {
            tracing::error!(code = error.code().as_str(), "{}", error.message());
            Err(Exit::Reported)
        }
        (outcome, _) => outcome,
    }
}

async fn serve(it: &Invocation, resolved: Resolved, flags: Result<Flags>, supervised: bool) -> Outcome {
    let Resolved { builder, mut options, agents_file, replica_file, search_model, .. } = resolved;
    options.awaits_set_up = true;
    let agents = agents_file.as_deref().map(apply::read).transpose()?;
    let passphrase = it.passphrase(Node::has_passphrase(&it.home))?;
    let bridges = Bridges::default();
    let builder = passphrase.iter().fold(builder, |builder, passphrase| builder.passphrase(passphrase));
    // Before the start, so that an early signal also stops the node cleanly.
    let mut stop = std::pin::pin!(stop_signal()?);
    let builder = match search_model {
        Some(source) => tokio::select! {
            model = source.open(it.output) => builder.search_model(model?),
            () = &mut stop => return Ok(()),
        },
        None => builder,
    };
    let node = bridges.install(builder).routine_worker(this_program()?, &["routine-worker"]).start().await?;
    let serve = async {
        // Before the API opens, or a worker or the agents file would make a new agent of that name.
        if let Some(file) = replica_file {
            node.import_replica(file, passphrase.as_deref().map(String::as_str)).await?;
        }
        drop(passphrase);
        let gateway = Gateway::start(node.clone(), bridges, options).await?;
        if let Some(agents) = agents {
            tokio::select! {
                applied = super::set_up::apply(&node, agents) => applied?,
                () = &mut stop => return Ok(gateway),
            }
        }
        gateway.finish_set_up();
        if let Err(error) = flags.and_then(|flags| flags.save(node.home())) {
            tracing::warn!(
                cause = error.message(),
                "`keryx service install` will not know this node's options"
            );
        }
        let mut ready = gateway.status().await?;
        // Its hosts have not been tried yet, so any word on them would mislead.
        if !it.output.json {
            ready.node.hosts.clear();
            ready.node.warnings.clear();
        }
        // Whoever started the node may have stopped reading; that is no reason to stop it.
        let _ = it.output.item(&ready, |ready| {
            format!("{}\nRunning in {}. Stop with Ctrl-C.", status::identity(ready), node.home().display())
        });
        let mut input = tokio::io::stdin();
        let mut nowhere = tokio::io::sink();
        tokio::select! {
            () = stop => {}
            () = gateway.stop_asked() => {}
            _ = tokio::io::copy(&mut input, &mut nowhere), if supervised => {}
        }
        tracing::info!("stopping");
        Result::<_>::Ok(gateway)
    };
    let gateway = serve.await;
    let close = async {
        if !node.drain().await {
            tracing::warn!("some calls did not end in time (limits.drain_secs), and are broken off");
        }
        node.close().await;
    };
    tokio::select! {
        () = close => {}
        () = interrupt_or_terminate()? => return Err(Code::Cancelled.because("stopped at once by a second signal; nothing accepted is lost").into()),
    }
    gateway?.close().await;
    tracing::info!("stopped");
    Ok(())
}

pub(super) async fn stop(it: &Invocation) -> Outcome {
    if it.is_remote() {
        // From afar, a node that has stopped looks the same as one that cannot be reached.
        it.client()?.post(&["stop"], &()).one::<Done>().await?;
        let text = "The node stops once its calls have ended. Only its own machine can start it again.";
        return it.output.item(&serde_json::json!({"stopped": false, "stopping": true}), |_| text.into());
    }
    stop_node(it).await?;
    it.output.item(&serde_json::json!({"stopped": true}), |_| "Stopped.".into())
}

/// Returns once the home folder is free.
pub(super) async fn stop_node(it: &Invocation) -> Result<()> {
    let client = it.client()?;
    let limits: keryx_node::Limits = client.get(&["limits"]).one().await?;
    client.post(&["stop"], &()).one::<Done>().await?;
    let spinner = it.output.spinner("waiting for calls to end".into());
    let stopped = async {
        while Endpoint::find(&it.home).is_ok() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let patience = Duration::from_secs_f64(it.timeout.unwrap_or(limits.drain_secs as f64 + 30.0));
    tokio::time::timeout(patience, stopped)
        .await
        .map_err(|_| Code::Timeout.because("the node is still stopping"))?;
    drop(spinner);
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
