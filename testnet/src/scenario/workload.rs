//! A researcher's own workload: a JSON Lines file of tasks and questions, with their expected replies.

use std::{collections::HashMap, path::Path, sync::Arc};

use keryx_gateway::api::TaskSpec;
use keryx_io::file::read_text;
use keryx_meta_protocol::{Schema, json};
use keryx_node::{Code, Error, Result, Task};
use keryx_text::{parse_json, parse_toml};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use super::expected::{self, Expected};
use crate::roles::Kind;

/// As deep as any node can be set to take.
const DEEPEST: usize = 128;

/// One line of the file.
#[derive(Debug)]
pub(crate) struct Case {
    pub(crate) line: usize,
    /// The kind of agent that is asked.
    pub(crate) agents: Kind,
    /// Lines with the same one are asked by the same node.
    pub(crate) caller: Option<String>,
    pub(crate) question: Question,
    expected: Option<Expected>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Question {
    Task { task: Arc<TaskSpec>, request: Value },
    Ask(String),
}

/// What a step gives to the lines that do not say.
pub(super) struct Defaults<'a> {
    /// Of the scenario. The step's paths are relative to it, and a line's paths to the line's file.
    pub(super) folder: &'a Path,
    pub(super) agents: Option<&'a str>,
    pub(super) task: Option<&'a str>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    #[serde(rename = "id")]
    _id: Option<IgnoredAny>,
    task: Option<Box<RawValue>>,
    request: Option<Box<RawValue>>,
    ask: Option<String>,
    reply: Option<Box<RawValue>>,
    error: Option<String>,
    agents: Option<String>,
    caller: Option<Box<RawValue>>,
}

struct CheckedTask {
    spec: Arc<TaskSpec>,
    request: Schema,
    /// The schema of its replies.
    reply: Value,
}

struct Reader<'a> {
    /// Of the file.
    folder: &'a Path,
    defaults: Defaults<'a>,
    /// By what a line has as its `task`, so that each is read and compiled once.
    tasks: HashMap<Option<String>, CheckedTask>,
}

pub(super) fn read(path: &Path, defaults: Defaults<'_>) -> Result<Vec<Case>> {
    let text = read_text(path)?;
    let mut reader =
        Reader { folder: path.parent().unwrap_or(Path::new("")), defaults, tasks: HashMap::new() };
    let mut cases = Vec::new();
    for (written, number) in text.lines().zip(1..) {
        if written.trim().is_empty() {
            continue;
        }
        if !written.trim_start().starts_with('{') || written.trim() == "{" {
            return Err(invalid(format_args!(
                "{}, line {number}: write each object on a line of its own, with no comment, Markdown fence or list around them; `jq -c '.[]'` converts a list",
                path.display()
            )));
        }
        // With the empty lines before it, a mistake gets its number in the file.
        let line =
            parse_json(written, path).or_else(|_| parse_json(&("\n".repeat(number - 1) + written), path))?;
        let case = reader.case(line, number);
        cases.push(case.map_err(|error| error.about(format_args!("{}, line {number}", path.display())))?);
    }
    if cases.is_empty() {
        return Err(invalid(format_args!("{} has no line", path.display())));
    }
    Ok(cases)
}

/// The task that a file or a line describes.
pub(crate) fn task_of(spec: &TaskSpec) -> Result<Task> {
    let name = spec.name.as_deref().unwrap_or("task");
    Task::named(name, &spec.description, value_of(&spec.input)?, value_of(&spec.output)?)
}

impl Case {
    /// `None` if the line expects nothing.
    pub(crate) fn is_right(&self, outcome: Result<&Value, &Error>) -> Option<bool> {
        Some(self.expected.as_ref()?.is_met_by(outcome))
    }
}

impl Reader<'_> {
    fn case(&mut self, line: Line, number: usize) -> Result<Case> {
        let agents = match (&line.agents, self.defaults.agents) {
            (Some(own), _) => Kind::parse(own, self.folder)?,
            (None, Some(default)) => Kind::parse(default, self.defaults.folder)?,
            (None, None) => return Err(invalid("name a skills file as `agents`, here or in the step")),
        };
        let reply = line.reply.as_deref().map(value_of).transpose()?;
        let mut expected = match (reply, line.error) {
            (Some(_), Some(_)) => {
                return Err(invalid("a line expects a `reply` or an `error`, and not both"));
            }
            (Some(reply), None) if line.ask.is_some() => Some(Expected::mentioning(reply)?),
            (Some(reply), None) => Some(Expected::Reply(reply)),
            (None, Some(name)) => Some(Expected::error(name, &declared_errors(&agents)?)?),
            (None, None) => None,
        };
        let question = match (line.ask, line.request) {
            (Some(text), None) if line.task.is_none() => Question::Ask(text),
            (None, Some(request)) => {
                let request = value_of(&request)?;
                let task = self.task(line.task.as_deref())?;
                if !matches!(expected, Some(Expected::Error(_))) {
                    let unfit =
                        |violation| invalid(format_args!("the request does not fit its task: {violation}"));
                    task.request.check(&request).map_err(unfit)?;
                }
                if let Some(Expected::Reply(reply)) = &mut expected {
                    expected::fit_to(reply, &task.reply, "reply")?;
                }
                Question::Task { task: task.spec.clone(), request }
            }
            _ => return Err(invalid("a line has either a task's `request`, or a question to `ask`")),
        };
        let caller = line.caller.map(|caller| caller.get().to_owned());
        Ok(Case { line: number, agents, caller, question, expected })
    }

    fn task(&mut self, written: Option<&RawValue>) -> Result<&CheckedTask> {
        let key = written.map(|written| written.get().to_owned());
        if !self.tasks.contains_key(&key) {
            let spec = self.read_task(written)?;
            task_of(&spec)?;
            let request = Schema::compile(&value_of(&spec.input)?).map_err(invalid)?;
            let reply = value_of(&spec.output)?;
            self.tasks.insert(key.clone(), CheckedTask { spec: Arc::new(spec), request, reply });
        }
        Ok(&self.tasks[&key])
    }

    fn read_task(&self, written: Option<&RawValue>) -> Result<TaskSpec> {
        let path = match (written, self.defaults.task) {
            (Some(written), _) => match String::deserialize(written) {
                Ok(path) => self.folder.join(path),
                Err(_) => {
                    let spec = parse_json(written.get(), Path::new(""));
                    return spec.map_err(|error| invalid(format_args!("in its `task`, {}", error.cause)));
                }
            },
            (None, Some(path)) => self.defaults.folder.join(path),
            (None, None) => return Err(invalid("a `request` needs a `task`, here or in the step")),
        };
        Ok(parse_json(&read_text(&path)?, &path)?)
    }
}

fn declared_errors(agents: &Kind) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default)]
        skill: Vec<Skill>,
    }
    #[derive(Deserialize)]
    struct Skill {
        #[serde(default, deserialize_with = "keryx_text::one_or_many")]
        errors: Vec<String>,
    }
    let Kind::File(path) = agents else { return Ok(Vec::new()) };
    let file: File = parse_toml(&read_text(path)?, path)?;
    Ok(file.skill.into_iter().flat_map(|skill| skill.errors).collect())
}

fn value_of(written: &RawValue) -> Result<Value> {
    json::parse(written.get().as_bytes(), DEEPEST).map_err(invalid)
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Code::InvalidInput.because(cause)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TASK: &str = concat!(
        r#"{"description": "Add", "input": {"required": ["a"]}, "output": {"type": "object", "properties": "#,
        r#"{"id": {"type": "integer"}, "in": {}, "note": {"x-keryx-prose": true}}}}"#
    );

    fn cases(text: &str) -> Result<Vec<Case>> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("add.json"), TASK).unwrap();
        std::fs::write(folder.path().join("shop.toml"), "[[skill]]\nerrors = ['sold_out']").unwrap();
        std::fs::write(folder.path().join("w.jsonl"), text).unwrap();
        let defaults = Defaults { folder: folder.path(), agents: Some("shop.toml"), task: Some("add.json") };
        read(&folder.path().join("w.jsonl"), defaults)
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (line, cause) in [
            (r#"{"request": {"a": 1}, "repyl": 1}"#, "did you mean `reply`"),
            (r#"{"request": {"b": 1}}"#, "does not fit its task"),
            (r#"{"request": {"a": 1}, "ask": "Hi"}"#, "either"),
            (r#"{"reply": 1}"#, "either"),
            (r#"{"ask": "Hi", "reply": {"a": 1}}"#, "a phrase or a number"),
            (r#"{"ask": "Hi", "reply": []}"#, "a phrase or a number"),
            (r#"{"ask": "Hi", "reply": "a", "error": "refused"}"#, "not both"),
            (r#"{"request": {"a": 1}, "task": "none.json"}"#, "none.json"),
            (r#"{"request": {"a": 1}, "task": {"description": "Add"}}"#, "in its `task`"),
            (r#"{"ask": "Hi", "agents": "none.toml"}"#, "no skills file"),
            (r#"{"ask": “Hi”}"#, "curly quotes"),
            ("{", "a line of its own"),
            ("```", "Markdown fence"),
            (r#"{"request": {"a": 1}, "reply": {"idd": 1}}"#, "no field `reply.idd`; it has: id, in, note"),
            (r#"{"request": {"a": 1}, "reply": {"id": "1"}}"#, "`reply.id` does not fit"),
            (r#"{"request": {"a": 1}, "reply": "1"}"#, "`reply` does not fit"),
            (r#"{"request": {"a": 1}, "reply": {"note": "Hi"}}"#, "no field to compare"),
            (r#"{"ask": "Hi", "error": "soldout"}"#, "declares: sold_out"),
        ] {
            let error = cases(&format!("{{\"ask\": \"Hi\"}}\r\n\r\n{line}\r\n")).unwrap_err();
            assert!(error.message().contains("line 3") && error.message().contains(cause), "{error}");
        }
        assert!(cases(" \n").unwrap_err().message().contains("has no line"));
    }

    #[test]
    fn a_reply_is_right_if_it_has_the_expected_fields_with_all_their_digits() {
        let line = format!(
            r#"{{"task": {TASK}, "request": {{"a": 1}}, "reply": {{"id": 9007199254740993, "in": [{{"x": 1.0}}], "note": "Hi"}}}}"#
        );
        let case = cases(&line).unwrap().remove(0);
        let right = |reply: Value| case.is_right(Ok(&reply)).unwrap();
        assert!(right(json!({"id": 9007199254740993_u64, "in": [{"x": 1, "y": 2}], "note": "Enjoy"})));
        assert!(!right(json!({"id": 9007199254740992_u64, "in": [{"x": 1}]})));
        assert!(!right(json!({"id": 9007199254740993_u64, "in": []})));
        assert_eq!(case.is_right(Err(&Code::Timeout.because(""))), Some(false));
    }

    #[test]
    fn an_error_is_expected_by_its_code_or_its_name_and_a_line_may_expect_nothing() {
        let all = cases(
            "{\"ask\": \"a\", \"error\": \"sold_out\"}\n{\"request\": {}, \"error\": \"skill_failed\"}\n{\"ask\": \"a\"}",
        );
        let sold_out = Error::declared("sold_out", "");
        let verdicts =
            |outcome| all.as_ref().unwrap().iter().map(|case| case.is_right(outcome)).collect::<Vec<_>>();
        assert_eq!(verdicts(Err(&sold_out)), [Some(true), Some(true), None]);
        assert_eq!(verdicts(Ok(&Value::Null)), [Some(false), Some(false), None]);
    }
}
