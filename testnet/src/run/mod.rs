//! Running a scenario: each value of its sweep, each repeat, and what is written of them.

mod driver;
mod faults;
mod group;
mod group_account;
mod load;
mod mail;
mod metered;
mod queries;
mod timeline;

use std::{path::PathBuf, sync::Arc};

pub use driver::serve_driver;
use keryx_io::file::io_error;
use keryx_node::{Code, Hash, Result};
use serde_json::json;
use tokio::sync::watch;

use crate::{
    Progress, Scenario, Summary, Testnet,
    model::{SharedModel, Tape},
    report::{self, Record},
    scenario::{Action, Script, Step},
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
        let scripts = self.scripts()?;
        let mut stop = std::pin::pin!(stop);
        let folder = options.out.join("runs");
        std::fs::create_dir_all(&folder).map_err(|error| io_error(&folder, error))?;
        let tape = self.tape(&scripts)?;
        let repeats = self.scenario.sweep.repeats.unwrap_or(1);
        let mut records = Vec::new();
        for (script, repeat) in
            scripts.iter().flat_map(|script| (0..repeats).map(move |repeat| (script, repeat)))
        {
            let mut script = script.clone();
            script.layout.seed = script.layout.seed.wrapping_add(repeat as u64);
            let settings = settings_of(&script)?;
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

    /// The scenario's, with the options in place of its own settings.
    fn scripts(&self) -> Result<Vec<Script>> {
        let options = &self.options;
        if options.model_url.is_some() != options.model.is_some() {
            return Err(Code::InvalidInput.because("give both a model's URL and its name, or neither"));
        }
        let mut scripts = self.scenario.scripts()?;
        for script in &mut scripts {
            script.layout.seed = options.seed.unwrap_or(script.layout.seed);
            script.layout.command = options.command.clone();
            if options.model.is_some() || options.replay.is_some() {
                script.model.get_or_insert_default();
            }
            if options.model.is_some()
                && let Some(model) = &mut script.model
            {
                model.url = options.model_url.clone();
                model.name = options.model.clone();
            }
            script.steps.iter().try_for_each(|step| self.ensure_real_model(script, step))?;
        }
        Ok(scripts)
    }

    fn ensure_real_model(&self, script: &Script, step: &Step) -> Result<()> {
        let has_one =
            self.options.replay.is_some() || script.model.as_ref().is_some_and(|model| model.url.is_some());
        if step.action == Action::Workload && !has_one {
            return Err(Code::InvalidInput.because(
                "a workload needs a real model, as the scripted one knows only Agora's tasks; give --model-url and --model, or a [model] with `url` and `name`",
            ));
        }
        Ok(())
    }

    /// Where the model's replies are recorded or replayed from, if there is a model.
    fn tape(&self, scripts: &[Script]) -> Result<Option<Arc<Tape>>> {
        let Options { out, replay, resume, .. } = &self.options;
        if scripts.iter().all(|script| script.model.is_none()) {
            return Ok(None);
        }
        std::fs::create_dir_all(out).map_err(|error| io_error(out, error))?;
        let tape = match replay {
            Some(path) => Tape::replay(path)?,
            None => Tape::record(out.join("model.jsonl"), *resume)?,
        };
        Ok(Some(Arc::new(tape)))
    }

    async fn run_once(
        &self,
        script: Script,
        settings: Hash,
        tape: Option<Arc<Tape>>,
        stop: impl Future<Output = ()>,
    ) -> Result<Record> {
        let model = model_of(&script, tape)?;
        let net = Testnet::with(script.layout.clone(), model.clone(), self.progress.clone())?;
        let play = async {
            let run = timeline::Run::start(&net, model).await?;
            run.watching_memory(run.steps(&script.steps)).await?;
            run.record_of(&script, settings).await
        };
        let outcome = tokio::select! {
            outcome = play => outcome,
            () = stop => Err(Code::Cancelled.because("the run was stopped; it can be resumed")),
        };
        net.begin("stopping nodes", 0);
        net.close().await;
        outcome
    }
}

fn model_of(script: &Script, tape: Option<Arc<Tape>>) -> Result<Option<Arc<SharedModel>>> {
    let seed = script.layout.seed;
    let run = format!("{} {seed}", script.swept_value());
    script.model.clone().zip(tape).map(|(model, tape)| SharedModel::new(model, tape, run, seed)).transpose()
}

/// Of all that a run depends on, so that `resume` keeps only one that would come out the same.
fn settings_of(script: &Script) -> Result<Hash> {
    let model = script.model.as_ref().map(|model| (&model.url, &model.name));
    let mut settings = json!([script.text, script.layout.seed, model]).to_string();
    for step in script.steps.iter().filter(|step| step.action == Action::Workload) {
        settings += &format!("{:?}", step.cases(&script.layout)?);
    }
    Ok(Hash::of(settings.as_bytes()))
}
