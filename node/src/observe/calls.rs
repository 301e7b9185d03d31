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

use crate::core::Core;

pub(crate) struct Calls {
    pub(super) ended: Family<[(&'static str, &'static str); 1], Counter>,
    pub(super) seconds: Histogram,
    pub(super) running: Gauge,
}

/// A call that the policy has let in.
pub(crate) struct Serving {
    started: Instant,
    skill: Option<String>,
    _busy: TaskTrackerToken,
}

impl Default for Calls {
    fn default() -> Self {
        // From a routine's fraction of a millisecond to a model's minutes.
        let seconds = Histogram::new(exponential_buckets(0.000_25, 4.0, 11));
        Self { ended: Family::default(), seconds, running: Gauge::default() }
    }
}

impl Calls {
    pub(crate) fn count(&self, outcome: &'static str) {
        self.ended.get_or_create(&[("outcome", outcome)]).inc();
    }
}

impl Serving {
    pub(crate) fn begin(core: &Core, skill: Option<&str>) -> Self {
        core.calls.running.inc();
        let skill = skill.filter(|_| tracing::enabled!(target: "keryx::calls", tracing::Level::DEBUG));
        Self { started: Instant::now(), skill: skill.map(Into::into), _busy: core.drain.hold() }
    }

    pub(crate) fn end(
        self,
        core: &Core,
        (agent, caller): (&str, Did),
        trace: Option<Trace>,
        failure: Option<Code>,
    ) {
        let (seconds, outcome) = (self.started.elapsed().as_secs_f64(), failure.map_or("ok", Code::as_str));
        core.calls.running.dec();
        core.calls.seconds.observe(seconds);
        core.calls.count(outcome);
        tracing::debug!(
            target: "keryx::calls",
            agent, %caller, skill = self.skill, outcome, seconds, trace_id = trace.map(|trace| trace.id()),
            "served a call"
        );
    }
}
