//! The queries of Agora's experiment. They run one at a time, so that each token has its query and a
//! replay takes the same course.

use std::time::Instant;

use keryx_node::{Code, Result};
use serde_json::Value;

use super::timeline::Run;
use crate::{
    agora::{
        self,
        tasks::{self, JOBS},
    },
    dice::Dice,
    member::Order,
    report::Event,
    roles::Kind,
    scenario::Step,
    stats,
};

impl Run<'_> {
    pub(super) async fn queries(&self, step: &Step) -> Result<()> {
        let net = self.net;
        let name = step.name();
        let shared_model =
            self.shared_model.as_ref().ok_or_else(|| Code::InvalidInput.because("queries need a [model]"))?;
        let users = net.layout().members(&step.from);
        let services = net.plan().agents(&Kind::Service);
        let mut events = Vec::new();
        net.begin(&name, step.count());
        for (user, query) in
            agora::queries(step.skew, users.len(), step.count(), &mut Dice::new(net.layout().seed, &name, 0))
        {
            let user = users[user];
            let (node, service) = services[query.service];
            let at = self.now();
            let began = Instant::now();
            let order = Order::Query {
                to: service.did,
                task: query.task,
                request: query.request.clone(),
                patience: step.patience(),
            };
            let answer = net.ask::<(Value, bool)>(user, order).await;
            let took = began.elapsed();
            let nodes: Vec<_> = services.iter().map(|(node, _)| *node).chain([user]).collect();
            let notes = self.collect_notes(&nodes).await?;
            let spent = shared_model.take_spent()?;
            let all_by_routine = notes.iter().all(|note| note.is_negotiation || note.by_routine);
            events.push(Event {
                at,
                step: name.clone(),
                kind: step.action.word(),
                from: Some(user),
                to: Some(node),
                ok: answer.is_ok(),
                error: answer.as_ref().err().map(|error| error.code().to_string()),
                ms: Some(stats::millis(took)),
                model_calls: Some(spent.calls),
                tokens: Some(spent.tokens),
                dollars: Some(spent.dollars as f64 / 1e9),
                by_routine: Some(matches!(answer, Ok((_, true))) && all_by_routine),
                right: Some(
                    answer
                        .is_ok_and(|(reply, _)| tasks::agree(JOBS[query.task].reply, &reply, &query.truth())),
                ),
                ..Event::default()
            });
            net.advance();
        }
        let sum = |field: fn(&Event) -> Option<f64>| Some(events.iter().filter_map(field).sum());
        let model_free = |events: &[Event]| {
            stats::share(events.iter().map(|event| event.ok && event.model_calls == Some(0)))
        };
        let by_routine = events.iter().filter(|event| event.by_routine == Some(true));
        self.report(
            &name,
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
        Ok(())
    }
}
