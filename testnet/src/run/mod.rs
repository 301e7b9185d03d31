//! Running a scenario: each value of its sweep, each repeat, and what is written of them.

mod faults;
mod load;
mod mail;
mod queries;
mod timeline;

use std::{path::PathBuf, sync::Arc};

use keryx_io::file::io_error;
use keryx_node::{Code, Hash, Result};
use serde_json::json;
use tokio::sync::watch;

use crate::{
    Progress, Scenario, Summary, Testnet,
    model::{SharedModel, Tape},
    report::{self, Record},
    scenario::{Script, plain},
};

/// How a scenario is run.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The folder for the results; by default the current one.
    pub out: PathBuf,
    /// In place of the scenario's.
    pub seed: Option<u64>,
    /// The URL of a model, in place of the scenario's. It needs `model`.
    pub model_url: Option<String>,
    /// The model's name there.
    pub model: Option<String>,
    /// The `model.jsonl` of an earlier run, to answer from in place of any model.
    pub replay: Option<PathBuf>,
    /// Keeps the runs that `out` has finished, and answers from the replies that it has recorded.
    pub resume: bool,
    /// See [`Layout::command`](crate::Layout::command).
    pub command: Vec<String>,
}

/// All the runs of a scenario.
#[derive(Debug)]
pub struct Experiment {
    scenario: Scenario,
    options: Options,
    progress: watch::Sender<Progress>,
}

impl Experiment {
    /// Nothing runs yet.
    pub fn new(scenario: Scenario, options: Options) -> Self {
        Self { scenario, options, progress: watch::Sender::default() }
    }

    /// Changes as its work goes on.
    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Runs it, and writes `summary.json`, `events.csv` and `report.html`. If `stop` ends first, the
    /// nodes are stopped and deleted, and the error is `cancelled`.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<Summary> {
        let options = &self.options;
        let mut scripts = self.scenario.scripts()?;
        let mut stop = std::pin::pin!(stop);
        if options.model_url.is_some() != options.model.is_some() {
            return Err(Code::InvalidInput.because("give both a model's URL and its name, or neither"));
        }
        if (options.model.is_some() || options.replay.is_some())
            && scripts.iter().all(|script| script.model.is_none())
        {
            return Err(Code::InvalidInput.because("the scenario has no [model] to replace or to replay"));
        }
        let folder = options.out.join("runs");
        std::fs::create_dir_all(&folder).map_err(|error| io_error(&folder, error))?;
        for script in &mut scripts {
            script.layout.seed = options.seed.unwrap_or(script.layout.seed);
            script.layout.command = options.command.clone();
            if options.model.is_some()
                && let Some(model) = &mut script.model
            {
                model.url = options.model_url.clone();
                model.name = options.model.clone();
            }
        }
        let tape = match &options.replay {
            _ if scripts.iter().all(|script| script.model.is_none()) => None,
            Some(path) => Some(Arc::new(Tape::replay(path)?)),
            None => Some(Arc::new(Tape::record(options.out.join("model.jsonl"), options.resume)?)),
        };
        let repeats = self.scenario.sweep.repeats.unwrap_or(1);
        let mut records = Vec::new();
        for (script, repeat) in
            scripts.iter().flat_map(|script| (0..repeats).map(move |repeat| (script, repeat)))
        {
            let mut script = script.clone();
            script.layout.seed = script.layout.seed.wrapping_add(repeat as u64);
            let model = script.model.as_ref().map(|model| (&model.url, &model.name));
            let settings = Hash::of(json!([script.text, script.layout.seed, model]).to_string().as_bytes());
            let file = folder.join(format!("{}.json", records.len() + 1));
            let done = if options.resume { Record::load(&file)? } else { None };
            records.push(match done.filter(|done| done.settings == settings) {
                Some(done) => done,
                None => {
                    let record = self.run_once(script, settings, tape.clone(), &mut stop).await?;
                    record.save(&file).map(|()| record)?
                }
            });
        }
        let summary = Summary::new(&self.scenario, &scripts, &records);
        report::write(&options.out, &summary, &records).map(|()| summary)
    }

    async fn run_once(
        &self,
        script: Script,
        settings: Hash,
        tape: Option<Arc<Tape>>,
        stop: impl Future<Output = ()>,
    ) -> Result<Record> {
        let seed = script.layout.seed;
        let value = script.value.as_ref().map(plain).unwrap_or_default();
        let shared_model = script
            .model
            .clone()
            .zip(tape)
            .map(|(model, tape)| SharedModel::new(model, tape, format!("{value} {seed}"), seed));
        let shared_model = shared_model.transpose()?;
        let net = Testnet::with(script.layout.clone(), shared_model.clone(), self.progress.clone())?;
        let outcome = tokio::select! {
            outcome = timeline::play(&net, shared_model.clone(), &script.steps) => outcome,
            () = stop => Err(Code::Cancelled.because("the run was stopped; it can be resumed")),
        };
        net.begin("stopping nodes", 0);
        net.close().await;
        let (figures, events) = outcome?;
        let groups = script.layout.groups.into_iter().map(|group| (group.name, group.nodes)).collect();
        let simulated = shared_model.is_some_and(|shared_model| shared_model.is_simulated());
        Ok(Record { settings, value, seed, simulated, groups, figures, events })
    }
}
