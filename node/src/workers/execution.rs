//! A JavaScript routine running on a worker.

use std::time::Duration;

use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    RoutineError, Script, Watched,
    worker::{Job, Report},
};
use serde::Serialize;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{Worker, Workers};

/// On top of the routine's own time: for starting a process, and for its own clock to stop it first.
const ALLOWANCE: Duration = Duration::from_secs(2);

/// Dropping it drops the worker, which ends the routine.
pub(crate) struct Execution {
    worker: Option<Worker>,
    time_left: Duration,
    /// The numbers of the watched parts that the routine has read, until they are taken.
    pub(crate) read: Vec<usize>,
}

impl Execution {
    /// Without a request, the routine is only loaded. An error is the worker's fault, not the routine's.
    pub(crate) async fn start(
        workers: &Workers,
        script: &Script,
        request: Option<&Value>,
        watched: Watched,
        skills: Vec<String>,
    ) -> Result<(Self, Report)> {
        let job = Job {
            script: script.clone(),
            request: request.map(Value::to_string),
            watched,
            skills,
            limits: workers.config.limits.sandbox(),
        };
        let mut execution = Self {
            worker: Some(workers.take().await?),
            time_left: job.limits.time + ALLOWANCE,
            read: Vec::new(),
        };
        execution.resume(&job).await.map(|report| (execution, report))
    }

    /// Hands over a skill's result.
    pub(crate) async fn resume(&mut self, message: &(impl Serialize + Sync)) -> Result<Report> {
        let started = Instant::now();
        let crashed = || Code::SkillFailed.because("the routine's worker crashed");
        let worker = self.worker.as_mut().ok_or_else(crashed)?;
        // The engine checks its limits only between steps, and one step can be very slow.
        let Ok(report) = timeout(self.time_left, worker.exchange(message)).await else {
            self.worker = None;
            return Ok(Report::Done(Err(RoutineError::Steps)));
        };
        self.time_left = self.time_left.saturating_sub(started.elapsed());
        let (report, read) = report.ok_or_else(crashed)?;
        self.read.extend(read);
        Ok(report)
    }

    /// Frees the worker of a routine that is done.
    pub(crate) fn finish(self, workers: &Workers) {
        self.worker.into_iter().for_each(|worker| workers.put_back(worker));
    }
}

impl Workers {
    /// Loads a routine without calling it.
    pub(crate) async fn check_routine(&self, script: &Script) -> Result<()> {
        let (execution, Report::Done(outcome)) =
            Execution::start(self, script, None, Vec::new(), Vec::new()).await?
        else {
            return Err(Code::Internal.because("the routine's worker answered out of turn"));
        };
        execution.finish(self);
        outcome.map(drop).map_err(|cause| Code::InvalidInput.because(cause))
    }
}
