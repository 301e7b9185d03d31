//! Queries whose cost is measured. They run one at a time, so that each token has its query and a
//! replay takes the same course.

use std::time::Instant;

use keryx_node::{Code, Result};

use super::timeline::Run;
use crate::{
    member::{Order, Reply},
    model::SharedModel,
    report::Event,
    scenario::Step,
    stats,
};

/// One query, and the nodes that it goes between.
pub(super) struct Metered<'a> {
    pub(super) from: usize,
    pub(super) to: usize,
    /// Other nodes whose model it may set to work.
    pub(super) others: &'a [usize],
    pub(super) order: Order,
}

impl Run<'_> {
    /// The model, with its meter at zero.
    pub(super) fn meter(&self) -> Result<&SharedModel> {
        let model =
            self.shared_model.as_deref().ok_or_else(|| Code::InvalidInput.because("it needs a [model]"))?;
        model.take_spent().map(|_| model)
    }

    /// Makes the query, and waits until its nodes have finished learning from it.
    pub(super) async fn measure(
        &self,
        step: &Step,
        model: &SharedModel,
        Metered { from, to, others, order }: Metered<'_>,
    ) -> Result<(Event, Result<Reply>)> {
        let at = self.now();
        let began = Instant::now();
        let reply = self.net.ask::<Reply>(from, order).await;
        let took = began.elapsed();
        let notes = self.collect_notes(&[&[from, to], others].concat()).await?;
        let spent = model.take_spent()?;
        let all_by_routine = notes.iter().all(|note| note.is_negotiation || note.by_routine);
        self.net.advance();
        let event = Event {
            at,
            step: step.name(),
            kind: step.action.word(),
            from: Some(from),
            to: Some(to),
            ok: reply.is_ok(),
            error: reply.as_ref().err().map(|error| error.code().to_string()),
            ms: Some(stats::millis(took)),
            model_calls: Some(spent.calls),
            tokens: Some(spent.tokens),
            dollars: model.dollars(spent),
            by_routine: Some(all_by_routine && reply.as_ref().is_ok_and(|reply| reply.by_routine)),
            ..Event::default()
        };
        Ok((event, reply))
    }

    pub(super) fn report_costs(&self, step: &Step, events: Vec<Event>) {
        let sum =
            |field: fn(&Event) -> Option<f64>| events.iter().filter_map(field).reduce(|sum, one| sum + one);
        let is_model_free = |event: &Event| event.ok && event.model_calls == Some(0);
        let model_free = |events: &[Event]| stats::share(events.iter().map(is_model_free));
        let by_routine = events.iter().filter(|event| event.by_routine == Some(true));
        self.report(
            &step.name(),
            [
                ("count", Some(events.len() as f64)),
                ("success", stats::share(events.iter().map(|event| event.ok))),
                ("right", stats::share(events.iter().filter_map(|event| event.right))),
                ("routines_right", stats::share(by_routine.filter_map(|event| event.right))),
                ("model_free", model_free(&events)),
                ("model_free_last_fifth", model_free(&events[events.len() * 4 / 5..])),
                ("model_calls", sum(|event| Some(event.model_calls? as f64))),
                ("tokens", sum(|event| Some(event.tokens? as f64))),
                ("dollars", sum(|event| event.dollars)),
                ("p50_ms", stats::quantile(events.iter().filter_map(|event| event.ms), 0.5)),
            ],
        );
        self.record(events);
    }
}
