//! The experiment of Marro et al. 2024 (arXiv 2410.11905), with services of our own.

pub(crate) mod scripted;
mod services;
pub(crate) mod tasks;
mod workload;

use std::time::Instant;

use keryx_node::{
    Agent, AnsweredBy, Call, Code, Did, Result, Skill, Task, Timestamp,
    model::{Model, Prompt},
};
use serde_json::{Value, json};
pub(crate) use services::{Query, SERVICES};
use tasks::{Dialect, JOBS};
pub(crate) use workload::{Skew, queries};

use crate::{
    model_handle::ModelHandle,
    notes::{Note, Notebook},
};

const COMPOSE: &str =
    "Put this request to another agent into a short message in natural language. Write only the message.";
const EXTRACT: &str = "Read another agent's message, and give what it says as JSON that fits reply_schema. Write only the JSON.";

/// Makes a node's queries.
#[derive(Clone)]
pub(crate) struct Querier {
    pub(crate) model: ModelHandle,
    pub(crate) notes: Notebook,
    /// Whether it speaks natural language alone.
    pub(crate) in_words: bool,
}

impl Querier {
    /// The reply in the task's shape, and whether a routine gave it.
    pub(crate) async fn query(
        &self,
        agent: &Agent,
        to: Did,
        task: usize,
        request: Value,
        terms: impl FnOnce(Call) -> Call,
    ) -> Result<(Value, bool)> {
        let job = JOBS.get(task).ok_or_else(|| Code::InvalidInput.because("there is no such task"))?;
        let [input, output] = [job.request, job.reply].map(|fields| tasks::schema(fields, Dialect::Task));
        if !self.in_words {
            let answer = terms(agent.call_task(to, &Task::new(job.purpose, input, output)?, request)).await?;
            return Ok((answer.result, answer.answered_by == AnsweredBy::Routine));
        }
        let ask = async |instructions: &str, input: Value| {
            self.model.complete(&Prompt::new(instructions.into(), input.to_string())).await
        };
        let message = ask(COMPOSE, json!({"purpose": job.purpose, "request": request})).await?;
        let said = terms(agent.ask(to, message.answer())).await?.result;
        let read =
            ask(EXTRACT, json!({"purpose": job.purpose, "message": said, "reply_schema": output})).await?;
        Ok((read.json().map_err(|error| Code::NotUnderstood.because(error))?, false))
    }
}

/// The skills of an agent, if it is one of `all` the services.
pub(crate) fn skills(agent: &Agent, all: &[Did], querier: &Querier) -> Vec<Skill> {
    let Some(service) = all.iter().take(SERVICES.len()).position(|did| *did == agent.did()) else {
        return Vec::new();
    };
    let dialect = services::dialect(service);
    let skill = |&task: &usize| {
        let job = &JOBS[task];
        let agent = agent.clone();
        let all = all.to_vec();
        let querier = querier.clone();
        let run = move |input: Value, context| {
            let query = Query {
                service,
                task,
                request: tasks::translate(job.request, &input, dialect, Dialect::Task),
            };
            let agent = agent.clone();
            let querier = querier.clone();
            let needed = query.needs().and_then(|needed| Some((*all.get(needed.service)?, needed)));
            async move {
                let mut heard = Value::Null;
                if let Some((to, Query { task, request, .. })) = needed {
                    let started = Instant::now();
                    let answer = querier.query(&agent, to, task, request, |call| call.within(&context)).await;
                    let ok = answer.is_ok();
                    let by_routine = matches!(answer, Ok((_, true)));
                    querier.notes.add(Note {
                        is_negotiation: false,
                        to,
                        ok,
                        by_routine,
                        took: started.elapsed(),
                        at: Timestamp::now(),
                    });
                    heard = answer?.0;
                }
                Ok(tasks::translate(job.reply, &query.reply(&heard), Dialect::Task, dialect))
            }
        };
        let books = job.reply.iter().any(|field| field.name(Dialect::Task) == "confirmed");
        Skill::new(job.skill, job.purpose, run)
            .input(tasks::schema(job.request, dialect))
            .output(tasks::schema(job.reply, dialect))
            .idempotent(!books)
    };
    SERVICES[service].1.iter().map(skill).collect()
}
