//! Guards: JSON Schemas made from the exchanges that a routine reproduced.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::derive::MAJORITY;
use crate::{
    Interface, Schema,
    decimal::Decimal,
    exchange::{Exchange, Outcome, distinct, same, view},
    mapping::{Mapping, Place},
};

/// A guard is held in memory for each caller.
const LARGEST: usize = 8 * 1024;
/// A text with fewer different values than this may be a choice, such as a unit.
const FREE_TEXT: usize = 3;
/// A number in a request may be this many times the largest one seen.
pub(super) const REACH: f64 = 10.0;
/// Longer texts are not dates, times or codes.
const LONGEST_FORMAT: usize = 40;

/// What a routine may be given. For anything else, the model answers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Guard {
    request: Value,
    /// By skill.
    results: BTreeMap<String, Value>,
    /// By skill, the declared errors that the routine was seen to handle.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    errors: BTreeMap<String, BTreeSet<String>>,
    /// For a skill that one request has called several times, how many.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    repeats: BTreeMap<String, usize>,
    /// Requests for which the model did something else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    except: Vec<Value>,
    #[serde(skip)]
    compiled: Arc<OnceLock<Option<Compiled>>>,
}

type Compiled = (Schema, BTreeMap<String, Schema>);

/// What a [`Guard`] is made from.
#[derive(Debug, Clone, Copy)]
pub struct Fit<'a> {
    /// The exchanges that the routine reproduced.
    pub verified: &'a [&'a Exchange],
    /// Those that it did not. The guard lets none of them in.
    pub contrary: &'a [&'a Exchange],
    /// The routine, if it is a mapping, so that it is known which fields it uses.
    pub mapping: Option<&'a Mapping>,
    /// The schema of a request.
    pub request: &'a Value,
    /// The skills.
    pub skills: &'a [Interface],
    /// Holds numbers to the very range seen.
    pub tight: bool,
}

struct Builder {
    copied: Option<Vec<Place>>,
    result: bool,
    tight: bool,
}

impl Guard {
    /// The widest guard that the evidence supports, if it supports one.
    pub fn fit(fit: Fit<'_>) -> Option<Self> {
        let mut guard = Self::around(fit)?;
        let admitted: Vec<_> = fit.contrary.iter().filter(|exchange| guard.admits_all_of(exchange)).collect();
        // A question says that one request was unclear. Anything else says that the routine may be wrong.
        let disputes = admitted.iter().filter(|exchange| exchange.outcome != Outcome::Asked).count();
        if disputes > 0 && !fit.tight {
            return Self::fit(Fit { tight: true, ..fit });
        }
        guard.except =
            distinct(admitted.iter().map(|exchange| &exchange.request)).into_iter().cloned().collect();
        (fit.verified.len() >= MAJORITY * disputes && json!(guard).to_string().len() <= LARGEST)
            .then_some(guard)
    }

    /// Whether the routine may answer this request.
    pub fn admits(&self, request: &Value) -> bool {
        self.admits_or_masked(request, || request)
    }

    /// The same for a request that would be recorded in a `masked` form. A guard may have been fitted to either.
    pub fn admits_or_masked<'a>(&self, request: &'a Value, masked: impl Fn() -> &'a Value) -> bool {
        let forms = || std::iter::once(request).chain(std::iter::once_with(&masked));
        self.compiled().is_some_and(|(schema, _)| forms().any(|form| schema.accepts(&view(form))))
            && !self.except.iter().any(|other| forms().any(|form| same(other, form)))
    }

    /// Whether only the size of a number could keep this request out. Such a bound is no sign that
    /// all within it is right: `a` may be within its range, and still be more than `b`.
    pub fn has_the_shape(&self, request: &Value) -> bool {
        Schema::compile(&without_ranges(&self.request)).is_ok_and(|schema| schema.accepts(&view(request)))
    }

    /// The most calls of a skill that one request was seen to need.
    pub fn calls_of(&self, skill: &str) -> usize {
        self.repeats.get(skill).copied().unwrap_or(1)
    }

    /// Whether the routine may go on with this result of a skill.
    pub fn admits_result(&self, skill: &str, result: &Value) -> bool {
        self.compiled()
            .and_then(|(_, results)| results.get(skill))
            .is_some_and(|schema| schema.accepts(&view(result)))
    }

    /// Whether the routine may go on after this declared error of a skill.
    pub fn admits_error(&self, skill: &str, name: &str) -> bool {
        self.errors.get(skill).is_some_and(|names| names.contains(name))
    }

    /// Whether the routine was seen to call this skill. It may call no other.
    pub fn admits_skill(&self, skill: &str) -> bool {
        self.results.contains_key(skill) || self.errors.contains_key(skill)
    }

    /// Whether the routine would have answered this exchange.
    pub fn admits_all_of(&self, exchange: &Exchange) -> bool {
        // A skill that the routine does not call says nothing about what it would have done.
        let steps = exchange.steps.iter().filter(|step| self.admits_skill(&step.skill));
        self.admits(&exchange.request)
            && steps.into_iter().all(|step| match &step.error {
                Some(name) => self.admits_error(&step.skill, name),
                None => self.admits_result(&step.skill, &step.output),
            })
    }

    fn compiled(&self) -> Option<&Compiled> {
        let compile = || {
            let results =
                self.results.iter().map(|(skill, of)| Some((skill.clone(), Schema::compile(of).ok()?)));
            Some((Schema::compile(&self.request).ok()?, results.collect::<Option<_>>()?))
        };
        self.compiled.get_or_init(compile).as_ref()
    }

    fn around(fit: Fit<'_>) -> Option<Self> {
        let schema = |values: Vec<&Value>, declared, result| {
            let views: Vec<_> = values.into_iter().map(view).collect();
            let builder = Builder { copied: fit.mapping.map(Mapping::copied), result, tight: fit.tight };
            (!views.is_empty())
                .then(|| builder.schema(&views.iter().map(|view| &**view).collect::<Vec<_>>(), declared, &[]))
        };
        let results = fit.skills.iter().filter_map(|skill| {
            let steps = fit
                .verified
                .iter()
                .flat_map(|exchange| &exchange.steps)
                .filter(|step| step.skill == skill.name && step.error.is_none());
            Some((skill.name.clone(), schema(steps.map(|step| &step.output).collect(), &skill.output, true)?))
        });
        let repeats = fit.skills.iter().filter_map(|skill| {
            let calls =
                |exchange: &&Exchange| exchange.steps.iter().filter(|step| step.skill == skill.name).count();
            Some((skill.name.clone(), fit.verified.iter().map(calls).max().filter(|most| *most > 1)?))
        });
        let mut errors = BTreeMap::<_, BTreeSet<_>>::new();
        for step in fit.verified.iter().flat_map(|exchange| &exchange.steps) {
            if let Some(name) = &step.error {
                errors.entry(step.skill.clone()).or_default().insert(name.clone());
            }
        }
        Some(Self {
            errors,
            repeats: repeats.collect(),
            request: schema(
                fit.verified.iter().map(|exchange| &exchange.request).collect(),
                fit.request,
                false,
            )?,
            results: results.collect(),
            except: Vec::new(),
            compiled: Arc::default(),
        })
    }
}

impl Builder {
    /// The schema of values like these, which were all found at `path`.
    fn schema(&self, values: &[&Value], declared: &Value, path: &[String]) -> Value {
        let of = |kind: fn(&Value) -> bool| distinct(values.iter().copied().filter(|value| kind(value)));
        let numbers = of(Value::is_number);
        let texts = of(Value::is_string);
        let copied = self.copied.as_ref().map(|places| {
            places.iter().any(|place| place.in_result == self.result && path.starts_with(&place.path))
        });
        // Nothing shows that a field of the request which a mapping drops does not matter.
        let held = copied == Some(false) && !self.result;
        let choice = declared.get("enum").is_some();
        let free_text = match copied {
            Some(true) => !choice || texts.len() > 1,
            _ => !held && !choice && texts.len() >= FREE_TEXT,
        };
        let mut exact = of(|value| value.is_null() || value.is_boolean());
        let mut kinds = Vec::new();
        if numbers.len() > 1 && !held && !choice {
            kinds.push(self.numbers(&numbers));
        } else {
            exact.extend(numbers);
        }
        if free_text && !texts.is_empty() {
            kinds.push(self.texts(&texts));
        } else {
            exact.extend(texts);
        }
        if !exact.is_empty() {
            kinds.push(json!({"enum": exact}));
        }
        kinds.extend(
            self.arrays(values, declared, path).into_iter().chain(self.objects(values, declared, path)),
        );
        if kinds.len() == 1 { kinds.remove(0) } else { json!({"anyOf": kinds}) }
    }

    fn numbers(&self, numbers: &[&Value]) -> Value {
        let exact = |number: &Value| number.as_number().map(Decimal::of).unwrap_or_default();
        let least = numbers.iter().copied().min_by_key(|number| exact(number));
        let most = numbers.iter().copied().max_by_key(|number| exact(number));
        let kind = if numbers.iter().all(|number| exact(number).is_integer()) { "integer" } else { "number" };
        match (self.tight, self.result) {
            (true, _) => json!({"type": kind, "minimum": least, "maximum": most}),
            (false, true) => json!({"type": "number"}),
            (false, false) => {
                let [least, most] = [least, most].map(|end| end.and_then(Value::as_f64).unwrap_or(0.0));
                let reach = (REACH * least.abs().max(most.abs())).min(f64::MAX);
                let least = if least < 0.0 { -reach } else { 0.0 };
                let most = if most > 0.0 { reach } else { 0.0 };
                json!({"type": kind, "minimum": least, "maximum": most})
            }
        }
    }

    /// Dates, times and codes keep their format, so that "next Friday" goes to the model.
    fn texts(&self, texts: &[&Value]) -> Value {
        let shared = |exact: bool| {
            let mut formats: BTreeSet<_> =
                texts.iter().map(|text| format_of(text.as_str()?, exact)).collect();
            if formats.len() == 1 { formats.pop_first().flatten() } else { None }
        };
        match shared(true).or_else(|| shared(false)) {
            _ if self.result => json!({"type": "string"}),
            Some(format) => json!({"type": "string", "pattern": format}),
            None => json!({"type": "string", "minLength": usize::from(texts.iter().all(|text| *text != ""))}),
        }
    }

    fn arrays(&self, values: &[&Value], declared: &Value, path: &[String]) -> Option<Value> {
        let arrays: Vec<_> = values.iter().filter_map(|value| value.as_array()).collect();
        let shortest = arrays.iter().map(|items| items.len()).min()?;
        let longest = arrays.iter().map(|items| items.len()).max()?;
        let mut schema = json!({"type": "array", "minItems": shortest.min(1)});
        if longest < 2 {
            schema["maxItems"] = longest.into();
        }
        if longest > 0 {
            let items: Vec<_> = arrays.into_iter().flatten().collect();
            schema["items"] = self.schema(&items, &declared["items"], &[path, &["*".into()]].concat());
        }
        Some(schema)
    }

    fn objects(&self, values: &[&Value], declared: &Value, path: &[String]) -> Option<Value> {
        let objects: Vec<_> = values.iter().filter_map(|value| value.as_object()).collect();
        let keys: BTreeSet<&String> = objects.iter().flat_map(|fields| fields.keys()).collect();
        let required: Vec<_> =
            keys.iter().filter(|key| objects.iter().all(|fields| fields.contains_key(**key))).collect();
        let properties = keys.iter().map(|key| {
            let seen: Vec<_> = objects.iter().filter_map(|fields| fields.get(*key)).collect();
            (
                (*key).clone(),
                self.schema(&seen, &declared["properties"][key], &[path, &[(*key).clone()]].concat()),
            )
        });
        (!objects.is_empty()).then(|| {
            json!({"type": "object", "properties": properties.collect::<Value>(), "required": required, "additionalProperties": false})
        })
    }
}

fn without_ranges(schema: &Value) -> Value {
    match schema {
        Value::Array(schemas) => schemas.iter().map(without_ranges).collect(),
        Value::Object(keywords) => keywords
            .iter()
            .filter(|(key, value)| !(value.is_number() && ["minimum", "maximum"].contains(&key.as_str())))
            .map(|(key, value)| (key, without_ranges(value)))
            .collect(),
        other => other.clone(),
    }
}

/// A pattern for a short text of capitals, digits and punctuation. An `exact` one counts them.
fn format_of(text: &str, exact: bool) -> Option<String> {
    let wordy =
        text.as_bytes().windows(2).any(|pair| pair[0].is_ascii_alphabetic() && pair[1].is_ascii_lowercase());
    let is_code = text.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    if wordy || !is_code || !text.is_ascii() || text.len() > LONGEST_FORMAT {
        return None;
    }
    let class = |c: u8| match c {
        b'0'..=b'9' => "[0-9]".into(),
        b'A'..=b'Z' => "[A-Z]".into(),
        b'a'..=b'z' => "[a-z]".into(),
        _ => format!("\\x{c:02x}"),
    };
    let runs = text.as_bytes().chunk_by(|a, b| class(*a) == class(*b));
    let runs = runs.map(|run| class(run[0]) + &if exact { format!("{{{}}}", run.len()) } else { "+".into() });
    Some(format!("^{}$", runs.collect::<String>()))
}
