//! `keryx testnet`.

use std::{path::Path, time::Duration};

use futures::future::OptionFuture;
use keryx_node::{Code, Result};
use keryx_testnet::{Experiment, Layout, Mode, Options, Progress, Scenario, Summary, Testnet};
use serde_json::json;
use tokio::sync::watch;

use super::{Invocation, run::prepare};
use crate::{
    args::{RunArgs, TestnetCommand, UpArgs},
    output::{Exit, Outcome, inline, rows},
    signals::stop_signal,
};

/// Above this, the nodes share one process's memory and keep few connections.
const LARGE: usize = 100;

pub(super) async fn run(it: &Invocation, command: TestnetCommand) -> Outcome {
    prepare("off", crate::logs::Format::Text);
    match command {
        TestnetCommand::Up(args) => up(it, args).await,
        TestnetCommand::Run(args) => experiment(it, args).await,
        TestnetCommand::Drive => {
            keryx_testnet::serve_driver(node_command()?, stopped(it)?).await;
            Ok(())
        }
        TestnetCommand::Node => {
            keryx_testnet::serve_node().await;
            Ok(())
        }
    }
}

async fn up(it: &Invocation, args: UpArgs) -> Outcome {
    let mut layout = Layout::hosted(args.nodes);
    let mut stop = std::pin::pin!(stopped(it)?);
    layout.mode = args.mode.unwrap_or(if args.nodes > LARGE { Mode::Memory } else { Mode::Loopback });
    if layout.mode == Mode::Namespaces {
        return Err(Code::InvalidInput
            .because("nothing outside could join nodes in namespaces; use that mode in a scenario")
            .into());
    }
    layout.listen = args.listen;
    layout.join = args.join;
    layout.network = args.network;
    layout.seed = args.seed.unwrap_or_else(rand::random);
    layout.quic = layout.mode != Mode::Memory;
    layout.command = node_command()?;
    if args.nodes > LARGE {
        layout.limits.idle_secs = 2;
    }
    let network = layout.network.clone();
    let net = Testnet::new(layout)?;
    let serve = async {
        showing(it, net.progress(), net.start()).await?;
        let join = net.address(0).unwrap_or_default();
        let echo = net.agents(0).pop();
        it.output.item(
            &json!({"join": join, "nodes": net.size(), "network": network, "echo": echo}),
            |_| {
                [
                    rows("Nodes", [net.size().to_string()]),
                    rows("Join", [join.clone()]),
                    rows("Echo", echo.map(|did| did.to_string())),
                ]
                .concat()
                .join("\n")
            },
        )?;
        it.output.note(&format!(
            "Join it with `keryx run --listen {}:0 --network {network} --join ADDRESS`. Ctrl-C deletes it.",
            args.listen
        ));
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        () = &mut stop => Ok(()),
    };
    net.close().await;
    outcome
}

async fn experiment(it: &Invocation, args: RunArgs) -> Outcome {
    let scenario = Scenario::read(&args.scenario, &args.set)?;
    let mut options = Options::default();
    let out = args.out.unwrap_or_else(|| Path::new("results").join(scenario.name()));
    options.out = out.clone();
    options.seed = args.seed;
    options.command = node_command()?;
    options.model_url = args.model_url;
    options.model = args.model;
    options.replay = args.replay;
    options.resume = args.resume;
    let experiment = Experiment::new(scenario, options);
    let summary = showing(it, experiment.progress(), experiment.run(stopped(it)?)).await?;
    it.output.item(&summary, |summary| describe(summary, &out))?;
    for skipped in &summary.skipped {
        it.output.note(&format!("warning: skipped {}", inline(skipped)));
    }
    for warning in &summary.warnings {
        it.output.note(&format!("warning: {}", inline(warning)));
    }
    if summary.held { Ok(()) } else { Err(Exit::Reported) }
}

/// Ends at a signal to stop, when the terminal closes unless under `nohup`, or after `--timeout`.
fn stopped(it: &Invocation) -> Result<impl Future<Output = ()> + use<>> {
    let stop = stop_signal()?;
    let late = it.timeout.map(|secs| tokio::time::sleep(Duration::from_secs_f64(secs)));
    Ok(async move {
        tokio::select! {
            () = stop => {}
            Some(()) = OptionFuture::from(late) => {}
        }
    })
}

fn describe(summary: &Summary, out: &Path) -> String {
    let verdicts = summary.expectations.iter().map(|verdict| {
        let word = verdict.held.map_or("skipped", |held| if held { "held" } else { "FAILED" });
        let measured = verdict.measured.map_or_else(|| "not measured".into(), rounded);
        format!("{word:<8} {}: {measured}", inline(&verdict.expected))
    });
    let simulated = summary.simulated.then(|| "The model was scripted, so its figures are simulated.".into());
    let points = if summary.expectations.is_empty() { &summary.points[..] } else { &[] };
    let figures = points.iter().flat_map(|point| {
        let at = if point.value.is_empty() { String::new() } else { format!(" at {}", inline(&point.value)) };
        point.figures.iter().map(move |(name, figure)| format!("{name}{at}: {}", rounded(figure.mean)))
    });
    verdicts
        .chain(figures)
        .chain(simulated)
        .chain([format!("See {}", out.join("report.html").display())])
        .collect::<Vec<_>>()
        .join("\n")
}

fn rounded(value: f64) -> String {
    ((value * 1e4).round() / 1e4).to_string()
}

async fn showing<T>(
    it: &Invocation,
    mut progress: watch::Receiver<Progress>,
    work: impl Future<Output = T>,
) -> T {
    let spinner = it.output.spinner(String::new());
    let mut work = std::pin::pin!(work);
    let mut task = String::new();
    loop {
        tokio::select! {
            done = &mut work => return done,
            Ok(()) = progress.changed() => {}
        }
        let now = progress.borrow().clone();
        spinner.set_message(if now.total > 0 {
            format!("{}: {} of {}", now.task, now.done, now.total)
        } else {
            now.task.clone()
        });
        // A log has no spinner.
        if spinner.is_hidden() && std::mem::replace(&mut task, now.task) != task {
            it.output.note(&task);
        }
    }
}

/// By its own path, as another program may start it.
fn node_command() -> Result<Vec<String>> {
    let program = std::env::current_exe().map_err(|error| Code::Internal.because(error))?;
    Ok(vec![program.display().to_string(), "testnet".into(), "node".into()])
}
