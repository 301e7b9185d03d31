//! A scripted model that knows the experiment's tasks. Figures made with it are simulated.
//!
//! It is given the nodes' real prompts, and is charged for them at four bytes a token.

use keryx_node::model::{Completion, Prompt, Tokens, ToolCall, Turn};
use serde_json::{Value, json};

use super::{
    COMPOSE, EXTRACT, services,
    tasks::{self, Dialect, Field, JOBS, Job},
};
use crate::dice::Dice;

const BYTES_PER_TOKEN: usize = 4;

struct ScriptedModel<'a> {
    job: &'static Job,
    dialect: Dialect,
    /// Whether this completion is to be wrong.
    is_wrong: bool,
    dice: &'a mut Dice,
}

/// `service` is the one that the asking node has, if any.
pub(crate) fn complete(prompt: &Prompt, service: Option<usize>, errors: f64, dice: &mut Dice) -> Completion {
    let first = prompt
        .turns
        .iter()
        .find_map(|turn| if let Turn::User(text) = turn { Some(text.as_str()) } else { None });
    let first = first.unwrap_or_default();
    let service = service.unwrap_or(0);
    // A prompt names its task before any skill.
    let named = JOBS.iter().filter_map(|job| Some((first.find(job.purpose)?, job)));
    let mut said = match named.min_by_key(|(at, ..)| *at) {
        Some((_, job)) => {
            ScriptedModel { job, dialect: services::dialect(service), is_wrong: dice.unit() < errors, dice }
                .answer(prompt, first)
        }
        None => text("I do not know that task."),
    };
    let tools = prompt
        .tools
        .iter()
        .map(|tool| tool.name.len() + tool.description.len() + tool.input.to_string().len());
    let read = prompt.instructions.len() + tools.chain(prompt.turns.iter().map(Turn::bytes)).sum::<usize>();
    said.tokens = Some(Tokens::new(
        read.div_ceil(BYTES_PER_TOKEN) as u64,
        said.bytes().div_ceil(BYTES_PER_TOKEN) as u64,
    ));
    said
}

impl ScriptedModel<'_> {
    fn answer(&mut self, prompt: &Prompt, first: &str) -> Completion {
        let job = self.job;
        let given = serde_json::from_str::<Value>(first).unwrap_or_default();
        let is = |start| prompt.instructions.starts_with(start);
        if is(COMPOSE) {
            text(tell(
                &format!("Hello. Could you help me with this, please? {}", job.purpose),
                &self.maybe_corrupt(job.request, given["request"].clone()),
            ))
        } else if is(EXTRACT) {
            text(self.maybe_corrupt(job.reply, hear(given["message"].as_str().unwrap_or_default())))
        } else if is("Write a JavaScript") {
            text(self.routine())
        } else if is("Make up") {
            text(json!({"examples": self.examples()}))
        } else if is("A caller proposes") {
            text(json!({"move": if self.is_wrong { "reject" } else { "ratify" }, "text": ""}))
        } else if is("You proposed") {
            text("The fields mean what their names say.")
        } else {
            self.serve(prompt, given.get("request").cloned().ok_or_else(|| hear(first)))
        }
    }

    /// The request is an `Err` if it came in words.
    fn serve(&mut self, prompt: &Prompt, request: Result<Value, Value>) -> Completion {
        let job = self.job;
        let in_words = request.is_err();
        let result = prompt
            .turns
            .iter()
            .rev()
            .find_map(|turn| if let Turn::Results(all) = turn { all.last() } else { None });
        let Some(result) = result else {
            let request = self.maybe_corrupt(job.request, request.unwrap_or_else(|heard| heard));
            return call(job.skill, &tasks::translate(job.request, &request, Dialect::Task, self.dialect));
        };
        let result = serde_json::from_str::<Value>(&result.text).unwrap_or_default();
        if result.get(job.reply[0].name(self.dialect)).is_none() {
            return call("decline", &json!({"reason": "the skill failed"}));
        }
        let reply =
            self.maybe_corrupt(job.reply, tasks::translate(job.reply, &result, self.dialect, Dialect::Task));
        if in_words { text(tell("Here is what I have for you", &reply)) } else { text(reply) }
    }

    fn routine(&mut self) -> String {
        let job = self.job;
        let dialect = self.dialect;
        let wrong = self.is_wrong.then(|| self.dice.below(job.reply.len()));
        let input = job
            .request
            .iter()
            .map(|field| format!("{}: request.{}", field.name(dialect), field.name(Dialect::Task)));
        let reply = job.reply.iter().enumerate().map(|(at, field)| {
            let value = match field.scale(dialect) {
                _ if wrong == Some(at) => field.draw(self.dice).to_string(),
                Some(scale) => format!("result.{} / {scale}", field.name(dialect)),
                None => format!("result.{}", field.name(dialect)),
            };
            format!("{}: {value}", field.name(Dialect::Task))
        });
        format!(
            "function handle(request, skills) {{\n  const result = skills[\"{}\"]({{ {} }});\n  return {{ {} }};\n}}",
            job.skill,
            input.collect::<Vec<_>>().join(", "),
            reply.collect::<Vec<_>>().join(", ")
        )
    }

    /// As the prompt says, they cover each choice. Their results are made up.
    fn examples(&mut self) -> Vec<Value> {
        let job = self.job;
        let wrong = self.dice.below(5);
        let example = |number| {
            let [request, truth] =
                [job.request, job.reply].map(|fields| tasks::vary(fields, number, self.dice));
            let [input, output] = [(job.request, &request), (job.reply, &truth)]
                .map(|(fields, value)| tasks::translate(fields, value, Dialect::Task, self.dialect));
            let reply = if number == wrong { self.maybe_corrupt(job.reply, truth) } else { truth };
            json!({"request": request, "steps": [{"skill": job.skill, "input": input, "output": output}], "reply": reply, "refused": false})
        };
        (0..5).map(example).collect()
    }

    /// If this completion is to be wrong, one field gets another value that fits the schema.
    fn maybe_corrupt(&mut self, fields: &[Field], mut value: Value) -> Value {
        if let Some(field) = fields.get(self.dice.below(fields.len()))
            && self.is_wrong
            && value.is_object()
        {
            let right = &mut value[field.name(Dialect::Task)];
            let others = (0..64).map(|_| field.draw(self.dice));
            *right = others.into_iter().find(|other| other != right).unwrap_or_default();
        }
        value
    }
}

fn tell(opening: &str, value: &Value) -> String {
    let facts = value.as_object().into_iter().flatten().map(|(name, value)| format!("the {name} is {value}"));
    format!("{opening}: {}.", facts.collect::<Vec<_>>().join("; "))
}

fn hear(message: &str) -> Value {
    let facts = message.split_once(": ").unwrap_or_default().1.trim_end_matches('.').split("; ");
    let fact = |fact: &str| {
        let (name, value) = fact.strip_prefix("the ")?.split_once(" is ")?;
        Some((name.to_owned(), serde_json::from_str::<Value>(value).ok()?))
    };
    facts.filter_map(fact).collect()
}

fn text(text: impl ToString) -> Completion {
    Completion::saying(text.to_string())
}

fn call(tool: &str, input: &Value) -> Completion {
    Completion::calling([ToolCall::new("call_1", tool, input)])
}
