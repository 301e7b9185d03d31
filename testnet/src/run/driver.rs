//! A testnet that another program drives, with a line of JSON for each request and each answer.
//!
//! Only the Python package of the same release speaks this.

use std::path::{Path, PathBuf};

use futures::{StreamExt, stream::FuturesUnordered};
use keryx_node::{Code, Error, Hash, Result};
use keryx_text::{FileError, check_name, parse_json};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::mpsc,
};

use super::{Experiment, Options, timeline::Run};
use crate::{
    Scenario, Summary, Testnet,
    report::{self, Event},
    scenario::{Script, Step},
};

/// The first request.
#[derive(Deserialize)]
struct Start {
    scenario: PathBuf,
    /// In place of what that file has.
    text: Option<String>,
    settings: Vec<String>,
    out: PathBuf,
    seed: Option<u64>,
    model_url: Option<String>,
    model: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// As a scenario has it, but in JSON.
    Step(Value),
    Record {
        name: String,
        value: f64,
    },
    Figures,
    Report,
}

struct Driver<'a> {
    experiment: &'a Experiment,
    script: &'a Script,
    run: &'a Run<'a>,
    /// Of a step in the background. The next request gets it.
    failure: Mutex<Option<Error>>,
    /// The names of the steps so far.
    taken: Mutex<Vec<String>>,
}

/// Runs a testnet for the program that started this process, on standard input and output, until that
/// program closes its input or `stop` ends. For `command`, see [`Layout::command`](crate::Layout::command).
pub async fn serve_driver(command: Vec<String>, stop: impl Future<Output = ()>) {
    let (sender, mut requests) = mpsc::channel(1);
    let read = async move {
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            let _ = sender.send(line).await;
        }
    };
    let mut started = None;
    let outcome = tokio::select! {
        outcome = drive(command, &mut requests, &mut started) => outcome,
        () = read => Ok(()),
        () = stop => Ok(()),
    };
    if let Some(net) = started {
        net.close().await;
    }
    if let Err(error) = outcome {
        answer(Err(error)).await;
    }
}

async fn drive(
    command: Vec<String>,
    requests: &mut mpsc::Receiver<String>,
    started: &mut Option<Testnet>,
) -> Result<()> {
    let Start { scenario, text, settings, out, seed, model_url, model } =
        parse_json(&requests.recv().await.unwrap_or_default(), Path::new("")).map_err(invalid)?;
    let scenario = match text {
        Some(text) => Scenario::parse(&scenario, text, &settings)?,
        None => Scenario::read(&scenario, &settings)?,
    };
    let options = Options { out, seed, model_url, model, command, ..Options::default() };
    let experiment = Experiment::new(scenario, options);
    let Ok([mut script]) = <[Script; 1]>::try_from(experiment.scripts()?) else {
        return Err(
            Code::InvalidInput.because("one testnet cannot sweep; give the swept parameter one value")
        );
    };
    script.layout.api = true;
    let model = super::model_of(&script, experiment.tape(std::slice::from_ref(&script))?)?;
    let net = &*started.insert(Testnet::with(script.layout.clone(), model.clone(), Default::default())?);
    let run = Run::start(net, model).await?;
    let taken = Mutex::new(script.steps.iter().map(Step::name).collect());
    let driver =
        Driver { taken, experiment: &experiment, script: &script, run: &run, failure: Mutex::default() };
    run.watching_memory(async {
        run.steps(&script.steps).await?;
        answer(Ok(describe(net))).await;
        driver.serve(requests).await;
        Ok(())
    })
    .await
}

impl Driver<'_> {
    async fn serve(&self, requests: &mut mpsc::Receiver<String>) {
        let mut running = FuturesUnordered::new();

        loop {
            tokio::select! {
                Some(()) = running.next() => {}
                line = requests.recv() => {
                    let Some(line) = line else { return };
                    running.push(self.take(line));
                }
            }
        }
    }

    /// Answers one request.
    async fn take(&self, line: String) {
        let failure = self.failure.lock().take();
        let outcome = match failure.map_or_else(|| decode(&line), Err) {
            Ok(Request::Step(written)) => match self.read_step(&written) {
                Ok((number, step)) if step.background => {
                    answer(Ok(json!({}))).await;
                    if let Err(error) = self.run.step(number, &step).await {
                        *self.failure.lock() = Some(error.about(format_args!("the step {}", step.name())));
                    }
                    return;
                }
                Ok((number, step)) => {
                    self.run.step_figures(number, &step).await.map(|figures| json!(figures))
                }
                Err(error) => Err(error),
            },
            Ok(Request::Record { name, value }) => self.record(name, value),
            Ok(Request::Figures) => self.run.results().await.map(|(figures, _)| json!(figures)),
            Ok(Request::Report) => self.report().await,
            Err(error) => Err(error),
        };
        answer(outcome).await;
    }

    /// With its number among all steps, which with the seed fixes the nodes that a fault hits.
    fn read_step(&self, written: &Value) -> Result<(usize, Step)> {
        let mut step: Step = parse_json(&written.to_string(), Path::new("")).map_err(invalid)?;
        // With all the digits of its numbers.
        step.request = written.get("request").cloned();
        step.check_keys(written.as_object().into_iter().flat_map(|keys| keys.keys()))?;
        step.check(&self.script.layout, self.script.model.is_some())?;
        self.experiment.ensure_real_model(self.script, &step)?;
        let name = step.name();
        let mut taken = self.taken.lock();
        step.repeat = taken.iter().filter(|other| **other == name).count();
        taken.push(name);
        Ok((taken.len() - 1, step))
    }

    fn record(&self, name: String, value: f64) -> Result<Value> {
        check_name("a measurement", &name)?;
        self.run.report("own", [(name.as_str(), Some(value))]);
        self.run.record([Event {
            at: self.run.now(),
            step: name,
            kind: Event::MEASUREMENT.into(),
            ok: true,
            measured: Some(value),
            ..Event::default()
        }]);
        Ok(Value::Null)
    }

    async fn report(&self) -> Result<Value> {
        let Experiment { scenario, options, .. } = self.experiment;
        // No scenario has these settings, so none resumes from this run.
        let records = [self.run.record_of(self.script, Hash::of(b"driven")).await?];
        let summary = Summary::new(scenario, std::slice::from_ref(self.script), &records);
        report::write(&options.out, &summary, &records).map(|()| json!(summary))
    }
}

fn describe(net: &Testnet) -> Value {
    let node = |node: usize| {
        let group = &net.layout().groups[net.plan().nodes[node].group].name;
        let home = net.home(node);
        json!({"number": node, "group": group, "home": home.to_string_lossy(), "agents": net.agents(node)})
    };
    (0..net.size()).map(node).collect()
}

fn decode(line: &str) -> Result<Request> {
    let unknown = |_| {
        Code::InvalidInput.because(
            "the request is not one that this release knows; install the Python package of the same one",
        )
    };
    serde_json::from_str(line).map_err(unknown)
}

/// The mistake is in a method's arguments, so it has no file or line.
fn invalid(error: FileError) -> Error {
    Code::InvalidInput.because(error.cause)
}

async fn answer(outcome: Result<Value>) {
    let line = outcome.map_or_else(|error| json!({"error": error}), |result| json!({"result": result}));
    let mut output = tokio::io::stdout();
    // If the program has gone, its closed input ends the testnet.
    let _ = output.write_all(format!("{line}\n").as_bytes()).await.and(output.flush().await);
}
