//! Counting and logging the calls that a node serves.

use std::time::Instant;

use keryx_identity::{Did, Trace};
use keryx_messaging::Code;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Admission;

pub(crate) struct CallMetrics {
    pub(crate) ended: Family<[(&'static str, &'static str); 1], Counter>,
    pub(crate) seconds: Histogram,
    pub(crate) running: Gauge,
}

/// A call that the policy has let in.
pub(crate) struct Serving {
    started: Instant,
    skill: Option<String>,
    _busy: TaskTrackerToken,
}

impl Default for CallMetrics {
    fn default() -> Self {
        // From a routine's fraction of a millisecond to a model's minutes.
        let seconds = Histogram::new(exponential_buckets(0.000_25, 4.0, 11));
        Self { ended: Family::default(), seconds, running: Gauge::default() }
    }
}

impl CallMetrics {
    pub(crate) fn count(&self, outcome: &'static str) {
        self.ended.get_or_create(&[("outcome", outcome)]).inc();
    }
}

impl Serving {
    pub(crate) fn begin(admission: &Admission, skill: Option<&str>) -> Self {
        admission.metrics.running.inc();
        let skill =
            if tracing::enabled!(target: "keryx::calls", tracing::Level::DEBUG) { skill } else { None };
        Self { started: Instant::now(), skill: skill.map(Into::into), _busy: admission.drain.hold() }
    }

    pub(crate) fn end(
        self,
        admission: &Admission,
        (agent, caller): (&str, Did),
        trace: Option<Trace>,
        failure: Option<Code>,
    ) {
        let seconds = self.started.elapsed().as_secs_f64();
        let outcome = failure.map_or("ok", Code::as_str);
        admission.metrics.running.dec();
        admission.metrics.seconds.observe(seconds);
        admission.metrics.count(outcome);
        tracing::debug!(
            target: "keryx::calls",
            agent, %caller, skill = self.skill, outcome, seconds, trace_id = trace.map(|trace| trace.id()),
            "served a call"
        );
    }
}
