//! What a model gets in the place of labelled values, and putting those back into what it writes.
//!
//! A stand-in does not keep its value's format. One that looked like a number or an id would be computed with,
//! or altered, and nobody could tell.

use std::{
    collections::HashMap,
    fmt::Write,
    ops::Range,
    sync::{Arc, LazyLock},
};

use hmac::{Hmac, KeyInit, Mac};
use keryx_messaging::{Code, Result};
use regex::Regex;
use serde_json::Value;
use sha2::Sha256;

use crate::{
    flow::Source,
    marks::{Marks, Reader, withheld},
    places::{ANY, Places},
    set::{Clearance, Labels},
    words::{SHORTEST, Words, json_in, text_of},
};

const START: &str = "[masked:";
/// Short enough for a small model to copy. Two values with one id are told apart anyway.
const ID_BYTES: usize = 6;
/// Of the values of one conversation. Further ones are withheld for good.
const MOST_BYTES: usize = 1 << 20;
/// What a value costs besides its text.
const OVERHEAD: usize = 128;
/// Of what comes of one text of the model's. It may repeat a stand-in for a long value many times.
const MOST_RESTORED_BYTES: usize = 16 << 20;

/// A stand-in, or what is left of one.
static TRACE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?i)\[\s*(?:masked|withheld)\s*:|masked:[\w.+-]+:|[0-9a-f]{12,}").ok());

/// The values that one conversation's stand-ins are for.
#[derive(Clone, Default)]
pub struct StandIns {
    by_id: HashMap<String, Arc<Secret>>,
    bytes: usize,
}

/// A value that a model has not been shown.
pub struct Secret {
    /// Its labels.
    pub labels: Labels,
    /// Where it first came from.
    pub source: Source,
    /// Whether the caller was cleared for it.
    pub is_callers: bool,
    value: Value,
    stand_in: String,
    bytes: usize,
}

/// Who is to see a value.
pub struct View<'a> {
    /// It differs for each caller, so that no stand-in links two.
    pub key: [u8; 32],
    /// Where the value comes from.
    pub source: &'a Source,
    /// Those that it was marked by.
    pub places: &'a Places,
    /// What the model is cleared for.
    pub model: &'a Labels,
    /// The model is shown nothing that it could not tell the caller.
    pub caller: &'a Clearance,
}

/// What a model wrote, with the real values.
pub struct Restored {
    /// The value.
    pub value: Value,
    /// The stand-ins that it had.
    pub uses: Vec<Use>,
}

/// A stand-in in what a model wrote.
pub struct Use {
    /// The field that it was all of, if it was.
    pub path: Option<Vec<String>>,
    /// What it stood for.
    pub secret: Arc<Secret>,
}

struct Masker<'a> {
    stand_ins: &'a mut StandIns,
    view: &'a View<'a>,
    read: Labels,
}

struct Restorer<'a> {
    stand_ins: &'a StandIns,
    as_text: bool,
    path: Vec<String>,
    uses: Vec<Use>,
    bytes: usize,
}

/// Whether a text has a stand-in.
pub fn has_stand_in(text: &str) -> bool {
    text.contains(START)
}

/// Each stand-in in a text, known or not.
pub fn stand_ins_in(text: &str) -> impl Iterator<Item = &str> {
    spans(text).map(|span| &text[span])
}

fn spans(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(START).filter_map(|(start, _)| {
        let inner = start + START.len();
        let length = text[inner..].find(['[', ']'])?;
        text[inner + length..].starts_with(']').then_some(start..inner + length + 1)
    })
}

impl StandIns {
    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// The value for the model, and the labels of the real values that are still in it.
    pub fn mask(&mut self, value: &Value, marks: &Marks, view: &View<'_>) -> (Value, Labels) {
        let mut masker = Masker { stand_ins: self, view, read: Labels::NONE };
        let shown = marks.show(value, &Labels::NONE, &mut masker);
        (shown, masker.read)
    }

    /// The stand-in for all of a value.
    pub fn stand_in(&mut self, value: &Value, labels: &Labels, view: &View<'_>) -> String {
        let text = value.to_string();
        // What the caller may not have must not look like its guess at it.
        let is_callers = view.caller.covers(labels);
        // With so few possible values, two equal stand-ins would give both away.
        let is_choice = value.is_boolean() || value.is_null() || view.places.public.choices.contains(&text);
        let bytes = text.len() + OVERHEAD;
        for attempt in 0u64.. {
            let subject = if is_choice { format!("#{}", self.by_id.len()) } else { text.clone() };
            let id = id_of(&view.key, &format!("{attempt} {is_callers} {labels} {subject}"));
            match self.by_id.get(&id) {
                Some(known)
                    if known.value == *value && known.labels == *labels && known.is_callers == is_callers =>
                {
                    return known.stand_in.clone();
                }
                Some(_) => {}
                None if self.bytes + bytes > MOST_BYTES => break,
                None => {
                    let stand_in = format!("{START}{labels}:{id}]");
                    let secret = Secret {
                        labels: labels.clone(),
                        source: view.source.clone(),
                        is_callers,
                        value: value.clone(),
                        stand_in: stand_in.clone(),
                        bytes,
                    };
                    self.bytes += bytes;
                    self.by_id.insert(id, secret.into());
                    return stand_in;
                }
            }
        }
        withheld(labels)
    }

    /// Puts the stand-ins of the `chosen` values wherever those turn up again.
    pub fn conceal(&self, value: &mut Value, chosen: impl Fn(&Secret) -> bool) {
        self.conceal_from(value, SHORTEST, chosen);
    }

    /// The same, however short they are.
    pub fn conceal_all(&self, value: &mut Value) {
        self.conceal_from(value, 1, |_| true);
    }

    /// Puts the real values back. `as_text` writes a number or a boolean as a string where its stand-in was one.
    ///
    /// It fails for a stand-in that the model has made up or changed.
    pub fn restore(&self, value: &Value, as_text: bool) -> Result<Restored> {
        let mut restorer =
            Restorer { stand_ins: self, as_text, path: Vec::new(), uses: Vec::new(), bytes: 0 };
        let value = restorer.value(value)?;
        Ok(Restored { value, uses: restorer.uses })
    }

    fn conceal_from(&self, value: &mut Value, shortest: usize, chosen: impl Fn(&Secret) -> bool) {
        let mut secrets: Vec<_> = self.by_id.values().filter(|secret| chosen(secret)).collect();
        secrets.sort_by_key(|secret| &secret.stand_in);
        let mut words = Vec::new();
        for secret in secrets {
            match text_of(&secret.value) {
                Some(text) => words.push((text, secret.stand_in.clone())),
                // A skill that was given a whole record may repeat a part of it.
                None => {
                    collect_texts(&secret.value, &mut |text| words.push((text, withheld(&secret.labels))))
                }
            }
        }
        if let Some(words) = Words::new(words, shortest) {
            replace(value, &words);
        }
    }

    fn known(&self, stand_in: &str) -> Option<&Arc<Secret>> {
        let (_, id) = stand_in.strip_suffix(']')?.rsplit_once(':')?;
        self.by_id.get(id).filter(|secret| secret.stand_in == stand_in)
    }

    fn check_plain(&self, text: &str) -> Result<()> {
        let is_trace = |found: &str| {
            let digits = found.to_ascii_lowercase();
            let mut ids = (0..digits.len()).filter_map(|start| digits.get(start..start + 2 * ID_BYTES));
            !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) || ids.any(|id| self.by_id.contains_key(id))
        };
        if TRACE.iter().flat_map(|trace| trace.find_iter(text)).any(|found| is_trace(found.as_str())) {
            return Err(Code::InvalidInput.because(
                "a stand-in was made up or changed, or its value is withheld; copy a stand-in exactly, with its brackets",
            ));
        }
        Ok(())
    }
}

impl Restored {
    /// Whether a stand-in was for an object or an array, whose keys a complaint about the value may quote.
    pub fn has_structures(&self) -> bool {
        self.uses.iter().any(|used| used.secret.value.is_object() || used.secret.value.is_array())
    }
}

impl Reader for Masker<'_> {
    fn sees(&mut self, labels: &Labels) -> bool {
        let is_shown = labels.are_within(self.view.model) && self.view.caller.covers(labels);
        if is_shown {
            self.read.add(labels);
        }
        is_shown
    }

    /// A key that the schema does not name may itself be data.
    fn sees_shape(&self, value: &Value, labels: &Labels) -> bool {
        let has_plain_shape = match value {
            Value::Array(_) => true,
            Value::Object(fields) => fields.keys().all(|key| self.view.places.public.fields.contains(key)),
            _ => false,
        };
        has_plain_shape && self.view.caller.covers(labels)
    }

    fn substitute(&mut self, value: &Value, labels: &Labels) -> String {
        self.stand_ins.stand_in(value, labels, self.view)
    }
}

impl Restorer<'_> {
    fn value(&mut self, value: &Value) -> Result<Value> {
        match value {
            Value::Array(items) => items.iter().map(|item| self.below(ANY, item)).collect(),
            Value::Object(fields) => {
                // A value in a key would be quoted by the schema's complaints.
                fields.keys().try_for_each(|key| self.stand_ins.check_plain(key))?;
                fields.iter().map(|(key, field)| Ok((key, self.below(key, field)?))).collect()
            }
            Value::String(text) => self.string(text),
            other => Ok(other.clone()),
        }
    }

    fn below(&mut self, key: &str, value: &Value) -> Result<Value> {
        self.path.push(key.into());
        let restored = self.value(value);
        self.path.pop();
        restored
    }

    fn string(&mut self, text: &str) -> Result<Value> {
        if let Some(secret) = self.stand_ins.known(text) {
            self.note(secret, Some(self.path.clone()))?;
            let needs_quotes = self.as_text && !secret.value.is_string();
            return Ok(if needs_quotes { secret.value.to_string().into() } else { secret.value.clone() });
        }
        // Put in as text, a value with a quotation mark would break the JSON around it.
        let Some(parsed) = (if has_stand_in(text) { json_in(text) } else { None }) else {
            return self.text(text).map(Into::into);
        };
        let mut inner = Restorer { as_text: false, path: Vec::new(), uses: Vec::new(), ..*self };
        let restored = inner.value(&parsed)?;
        self.bytes = inner.bytes;
        self.uses.extend(inner.uses.into_iter().map(|used| Use { path: None, ..used }));
        Ok(restored.to_string().into())
    }

    fn text(&mut self, text: &str) -> Result<String> {
        let mut restored = String::new();
        let mut done = 0;
        for span in spans(text) {
            let Some(secret) = self.stand_ins.known(&text[span.clone()]) else { continue };
            self.stand_ins.check_plain(&text[done..span.start])?;
            self.note(secret, None)?;
            restored += &text[done..span.start];
            restored += &text_of(&secret.value).unwrap_or_else(|| secret.value.to_string().into());
            done = span.end;
        }
        self.stand_ins.check_plain(&text[done..])?;
        Ok(restored + &text[done..])
    }

    fn note(&mut self, secret: &Arc<Secret>, path: Option<Vec<String>>) -> Result<()> {
        self.bytes += secret.bytes;
        if self.bytes > MOST_RESTORED_BYTES {
            return Err(Code::InvalidInput.because("its stand-ins are for more than 16 MiB"));
        }
        self.uses.push(Use { path, secret: secret.clone() });
        Ok(())
    }
}

fn id_of(key: &[u8; 32], subject: &str) -> String {
    let mut block = hmac::digest::Key::<Hmac<Sha256>>::default();
    block[..key.len()].copy_from_slice(key);
    let digest = Hmac::<Sha256>::new(&block).chain_update(subject).finalize().into_bytes();
    digest[..ID_BYTES].iter().fold(String::new(), |mut id, byte| {
        let _ = write!(id, "{byte:02x}");
        id
    })
}

fn collect_texts<'a>(value: &'a Value, found: &mut impl FnMut(std::borrow::Cow<'a, str>)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_texts(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| collect_texts(field, found)),
        leaf => text_of(leaf).into_iter().for_each(found),
    }
}

fn replace(value: &mut Value, words: &Words<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| replace(item, words)),
        Value::Object(fields) => {
            let entries = std::mem::take(fields).into_iter().map(|(key, mut field)| {
                replace(&mut field, words);
                (replace_in_text(&key, words), field)
            });
            *fields = entries.collect();
        }
        Value::String(text) => *text = replace_in_text(text, words),
        Value::Number(number) => {
            let text = number.as_str();
            let found =
                words.find(text).find(|(span, _)| span.len() == text.len()).map(|(_, shown)| shown.clone());
            if let Some(shown) = found {
                *value = shown.into();
            }
        }
        Value::Bool(_) | Value::Null => {}
    }
}

/// It leaves alone the stand-ins that are there already.
fn replace_in_text(text: &str, words: &Words<String>) -> String {
    let mut replaced = String::new();
    let mut done = 0;
    for kept in spans(text).chain(std::iter::once(text.len()..text.len())) {
        let part = &text[done..kept.start];
        let mut copied = 0;
        for (span, shown) in words.find(part) {
            replaced += &part[copied..span.start];
            replaced += shown;
            copied = span.end;
        }
        replaced += &part[copied..];
        replaced += &text[kept.clone()];
        done = kept.end;
    }
    replaced
}
