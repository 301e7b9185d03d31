//! The steps that put queries to a model: those of Agora's experiment, and a researcher's own.

use std::collections::HashMap;

use keryx_node::Result;

use super::{load::nobody, metered::Metered, timeline::Run};
use crate::{
    agora::{
        self,
        tasks::{self, JOBS},
    },
    member::Order,
    report::Event,
    roles::Kind,
    scenario::Step,
};

/// Enough of a reply to see why it is wrong, in characters.
const LONGEST_REPLY: usize = 2000;

impl Run<'_> {
    pub(super) async fn queries(&self, step: &Step) -> Result<()> {
        let net = self.net;
        let name = step.name();
        let model = self.meter()?;
        let users = net.layout().members(&step.from);
        let services = net.plan().agents(&Kind::Service);
        let others: Vec<_> = services.iter().map(|(node, _)| *node).collect();
        let mut dice = step.dice(net.layout().seed, 0);
        let mut events = Vec::new();
        net.begin(&name, step.count());
        for (user, query) in agora::queries(step.skew, users.len(), step.count(), &mut dice) {
            let (to, service) = services[query.service];
            let order = Order::Query {
                to: service.did,
                task: query.task,
                request: query.request.clone(),
                patience: step.patience(),
            };
            let metered = Metered { from: users[user], to, others: &others, order };
            let (event, reply) = self.measure(step, model, metered).await?;
            let right =
                reply.is_ok_and(|reply| tasks::agree(JOBS[query.task].reply, &reply.result, &query.truth()));
            events.push(Event { right: Some(right), ..event });
        }
        self.report_costs(step, events);
        Ok(())
    }

    pub(super) async fn workload(&self, step: &Step) -> Result<()> {
        let net = self.net;
        let layout = net.layout();
        let name = step.name();
        let model = self.meter()?;
        let cases = step.cases(layout)?;
        let count = step.count.unwrap_or(cases.len());
        let from = layout.members(&step.from);
        let to = layout.members(&step.to);
        let labelled = step.labelled_callers(layout, &cases);
        let mut callers = HashMap::new();
        let mut events = Vec::new();
        net.begin(&name, count);
        for (number, case) in cases.iter().cycle().take(count).enumerate() {
            let mut dice = step.dice(layout.seed, number);
            let mut agents = net.plan().agents(&case.agents);
            agents.retain(|(node, _)| to.contains(node));
            let (node, role) = dice.pick(&agents).ok_or_else(nobody)?;
            let caller = match &case.caller {
                Some(label) => {
                    let known = callers.len();
                    let turn = *callers.entry(label).or_insert(known);
                    labelled.iter().copied().cycle().nth(turn % labelled.len().max(1))
                }
                None => self.pick_other(&from, node, &mut dice),
            };
            let order =
                Order::Put { to: role.did, question: case.question.clone(), patience: step.patience() };
            // If every caller is down, the line fails at one of them.
            let caller = caller.or_else(|| from.iter().copied().find(|caller| *caller != node));
            let metered = Metered { from: caller.ok_or_else(nobody)?, to: node, others: &[], order };
            let (event, reply) = self.measure(step, model, metered).await?;
            let outcome = reply.as_ref().map(|reply| &reply.result);
            let said = match outcome {
                Ok(result) => result.as_str().map_or_else(|| result.to_string(), str::to_owned),
                Err(error) => error.message().to_owned(),
            };
            let reply = Some(said.chars().take(LONGEST_REPLY).collect());
            let right = case.is_right(outcome);
            // An error can be the right outcome, such as a skill's declared one.
            let ok = event.ok || right == Some(true);
            events.push(Event { ok, right, line: Some(case.line), reply, ..event });
        }
        self.report_costs(step, events);
        Ok(())
    }
}
