//! The labelled parts of one value.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

use serde_json::Value;

use crate::{
    patterns::Patterns,
    places::{ANY, Places},
    set::Labels,
    words::{SHORTEST, Words, json_in, text_of},
};

/// It has the shape of its value, as far as anything in that is labelled.
#[derive(Debug, Clone, Default)]
pub struct Marks {
    /// Of all of the value.
    labels: Labels,
    /// Parts of a string, in order and apart.
    spans: Spans,
    /// By key, or by index.
    inside: BTreeMap<String, Self>,
    /// The JSON in a string, if `inside` is about that.
    parsed: Option<Value>,
}

/// Decides what a reader gets of a marked value.
pub(crate) trait Reader {
    /// Whether it is shown data with these labels.
    fn sees(&mut self, labels: &Labels) -> bool;
    /// Whether it is shown the fields or the items of a value that it may not see.
    fn sees_shape(&self, value: &Value, labels: &Labels) -> bool;
    /// What it gets in place of a value.
    fn substitute(&mut self, value: &Value, labels: &Labels) -> String;
}

type Spans = Vec<(Range<usize>, Labels)>;

/// A place that is being looked for: its index, and what is left of its path.
type Sought<'a> = (usize, &'a [String]);

/// What is written in the place of data that nobody will ask for again.
pub fn withheld(labels: &Labels) -> String {
    format!("[withheld:{labels}]")
}

impl Places {
    /// Finds the labelled parts of a value. A path that neither the schema nor the value has may be
    /// misspelt, or the back end may have changed, so all of the value then gets its labels.
    pub fn mark(&self, value: &Value) -> Marks {
        let sought: Vec<Sought<'_>> = self.places.iter().map(|place| &place.path[..]).enumerate().collect();
        let mut found = vec![false; sought.len()];
        let mut marks = self.seek(value, &sought, &mut found);
        for (place, is_found) in self.places.iter().zip(found) {
            if !is_found && !self.is_declared(place) {
                marks.labels.add(&place.labels);
            }
        }
        marks
    }

    fn seek(&self, value: &Value, sought: &[Sought<'_>], found: &mut [bool]) -> Marks {
        let mut marks = Marks::default();
        let parsed = match value {
            Value::String(text) if sought.iter().any(|(_, rest)| !rest.is_empty()) => json_in(text),
            _ => None,
        };
        let value = parsed.as_ref().unwrap_or(value);
        let mut onward = Vec::new();
        for &(index, rest) in sought {
            // A text in the place of an object may hold any of its fields.
            if rest.is_empty() || value.is_string() {
                marks.labels.add(&self.places[index].labels);
                found[index] = true;
            } else if value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
                found[index] = true;
            } else {
                onward.push((index, rest));
            }
        }
        if onward.is_empty() {
            return marks;
        }
        let lacks =
            |key: &String| key != ANY && value.as_object().is_some_and(|fields| !fields.contains_key(key));
        let absent =
            onward.iter().filter(|(index, rest)| lacks(&rest[0]) && self.is_declared(&self.places[*index]));
        let absent: Labels = absent.map(|(index, _)| &self.places[*index].labels).collect();
        for (key, child) in children(value) {
            let next = onward.iter().filter_map(|&(index, rest)| match rest.split_first() {
                Some((first, after)) if first == ANY || *first == key => Some((index, after)),
                _ => value.is_array().then_some((index, rest)),
            });
            let next: Vec<_> = next.collect();
            let mut inner = if next.is_empty() { Marks::default() } else { self.seek(child, &next, found) };
            // It may be the absent field under another spelling.
            if !absent.is_empty() && !self.public.fields.contains(&*key) {
                inner.labels.add(&absent);
            }
            marks.insert(key, inner);
        }
        if !marks.inside.is_empty() {
            marks.parsed = parsed;
        }
        marks
    }
}

impl Marks {
    /// Whether nothing is labelled.
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.spans.is_empty() && self.inside.is_empty()
    }

    /// The labels of all parts.
    pub fn labels(&self) -> Labels {
        let mut all = self.labels.clone();
        self.spans.iter().for_each(|(_, labels)| all.add(labels));
        self.inside.values().for_each(|marks| all.add(&marks.labels()));
        all
    }

    /// The labels that whoever copies the part at `path` has read. `*` stands for any item.
    pub fn labels_at(&self, path: &[String]) -> Labels {
        let Some((first, rest)) = path.split_first() else { return self.labels() };
        let mut all = self.labels.clone();
        self.spans.iter().for_each(|(_, labels)| all.add(labels));
        for (_, marks) in self.inside.iter().filter(|(key, _)| first == ANY || *key == first) {
            all.add(&marks.labels_at(rest));
        }
        all
    }

    /// The path and the labels of each labelled part, those inside another first.
    pub fn paths(&self) -> Vec<(Vec<String>, Labels)> {
        if self.parsed.is_some() || !self.spans.is_empty() {
            return vec![(Vec::new(), self.labels())];
        }
        let mut all = Vec::new();
        for (key, marks) in &self.inside {
            for (mut path, labels) in marks.paths() {
                path.insert(0, key.clone());
                all.push((path, labels));
            }
        }
        all.extend((!self.labels.is_empty()).then(|| (Vec::new(), self.labels.clone())));
        all
    }

    /// Each labelled string, number and boolean of the value.
    pub fn leaves<'a>(&'a self, value: &'a Value) -> Vec<(&'a Value, Labels)> {
        let mut all = Vec::new();
        self.collect_leaves(value, &Labels::NONE, &mut all);
        all
    }

    /// Also marks what matches a pattern.
    pub fn add_matches(&mut self, value: &Value, patterns: &Patterns) {
        if !patterns.is_empty() {
            let find =
                |text: &str| patterns.find(text).map(|(span, labels)| (span, labels.clone())).collect();
            self.search(value, &Labels::NONE, &find);
        }
    }

    /// Also marks where the value repeats one of its labelled parts, as a summary may.
    ///
    /// What the skill was `given` in plain sight does not count. Otherwise a guess that came back would show
    /// whether it was right.
    pub fn add_repeats(&mut self, value: &Value, given: &Value) {
        if self.is_empty() {
            return;
        }
        let mut own = self.leaves(value);
        let mut texts = Vec::new();
        self.collect_other_texts(value, &self.labels(), &Labels::NONE, &mut texts);
        // Nearly always nothing is repeated, and with few texts that is known sooner than a search is built.
        if own.len() * texts.len() <= FEW_PAIRS {
            own.retain(|(leaf, _)| {
                text_of(leaf).is_some_and(|word| texts.iter().any(|text| has(text, &word)))
            });
        }
        if own.is_empty() {
            return;
        }
        let given = given.to_string();
        let words = own.into_iter().filter_map(|(leaf, labels)| Some((text_of(leaf)?.into_owned(), labels)));
        let words: Vec<_> = words.collect();
        let mut is_given = vec![false; words.len()];
        let numbered = words.iter().enumerate().map(|(index, (word, _))| (Cow::from(word.as_str()), index));
        let Some(search) = Words::new(numbered, SHORTEST) else { return };
        search.find(&given).for_each(|(_, index)| is_given[*index] = true);
        let find = |text: &str| {
            let found = search.find(text).filter(|(_, index)| !is_given[**index]);
            found.map(|(span, index)| (span, words[*index].1.clone())).collect()
        };
        self.search(value, &Labels::NONE, &find);
    }

    /// Also marks where the value repeats these leaves of another.
    pub fn add_copies(&mut self, value: &Value, leaves: &[(Value, Labels)]) {
        let words = leaves.iter().filter_map(|(leaf, labels)| Some((text_of(leaf)?, labels)));
        if let Some(search) = Words::new(words, SHORTEST) {
            let find =
                |text: &str| search.find(text).map(|(span, labels)| (span, (*labels).clone())).collect();
            self.search(value, &Labels::NONE, &find);
        }
    }

    /// The value, with all that has other labels than `cleared` [withheld].
    pub fn redact(&self, value: &Value, cleared: &Labels) -> Value {
        self.show(value, &Labels::NONE, &mut Redactor(cleared))
    }

    /// The value as a reader gets it.
    pub(crate) fn show(&self, value: &Value, outer: &Labels, reader: &mut impl Reader) -> Value {
        let labels = outer.and(&self.labels);
        if labels.is_empty() && self.is_empty() {
            return value.clone();
        }
        if !reader.sees(&labels) && !reader.sees_shape(value, &labels) {
            return reader.substitute(value, &labels.and(&self.labels())).into();
        }
        let mut child = |key: &str, child: &Value| match self.inside.get(key) {
            Some(marks) => marks.show(child, &labels, reader),
            None => Self::default().show(child, &labels, reader),
        };
        let shown = match self.parsed.as_ref().unwrap_or(value) {
            Value::Array(items) => {
                items.iter().enumerate().map(|(at, item)| child(&at.to_string(), item)).collect()
            }
            Value::Object(fields) => fields.iter().map(|(key, field)| (key, child(key, field))).collect(),
            Value::String(text) => self.show_text(text, &labels, reader).into(),
            other => other.clone(),
        };
        if self.parsed.is_some() { shown.to_string().into() } else { shown }
    }

    fn show_text(&self, text: &str, outer: &Labels, reader: &mut impl Reader) -> String {
        let mut shown = String::new();
        let mut done = 0;
        for (span, labels) in &self.spans {
            let labels = outer.and(labels);
            if !reader.sees(&labels) {
                shown += &text[done..span.start];
                shown += &reader.substitute(&text[span.clone()].into(), &labels);
                done = span.end;
            }
        }
        shown + &text[done..]
    }

    fn insert(&mut self, key: Cow<'_, str>, marks: Self) {
        if !marks.is_empty() {
            self.inside.insert(key.into_owned(), marks);
        }
    }

    fn collect_leaves<'a>(&'a self, value: &'a Value, outer: &Labels, all: &mut Vec<(&'a Value, Labels)>) {
        let labels = outer.and(&self.labels);
        let value = self.parsed.as_ref().unwrap_or(value);
        if !labels.is_empty() && !matches!(value, Value::Array(_) | Value::Object(_) | Value::Null) {
            return all.push((value, labels));
        }
        for (key, child) in children(value) {
            match self.inside.get(&*key) {
                Some(marks) => marks.collect_leaves(child, &labels, all),
                None if labels.is_empty() => {}
                None => UNMARKED.collect_leaves(child, &labels, all),
            }
        }
    }

    /// The keys, strings and numbers that lack one of `sought`.
    fn collect_other_texts<'a>(
        &'a self,
        value: &'a Value,
        sought: &Labels,
        outer: &Labels,
        all: &mut Vec<Cow<'a, str>>,
    ) {
        let labels = outer.and(&self.labels);
        if sought.are_within(&labels) {
            return;
        }
        let value = self.parsed.as_ref().unwrap_or(value);
        all.extend(text_of(value));
        for (key, child) in children(value) {
            self.inside.get(&*key).unwrap_or(&UNMARKED).collect_other_texts(child, sought, &labels, all);
            all.extend(value.is_object().then_some(key));
        }
    }

    fn search(&mut self, value: &Value, outer: &Labels, find: &dyn Fn(&str) -> Spans) {
        let labels = outer.and(&self.labels);
        let news = |text: &str| find(text).into_iter().filter(|(_, found)| !found.are_within(&labels));
        let parsed = self.parsed.take();
        match parsed.as_ref().unwrap_or(value) {
            Value::String(text) => self.add_spans(news(text)),
            Value::Number(number) => news(number.as_str()).for_each(|(_, found)| self.labels.add(&found)),
            value => {
                for (key, child) in children(value) {
                    if value.is_object() {
                        news(&key).for_each(|(_, found)| self.labels.add(&found));
                    }
                    let mut marks = self.inside.remove(&*key).unwrap_or_default();
                    marks.search(child, &labels, find);
                    self.insert(key, marks);
                }
            }
        }
        self.parsed = parsed;
    }

    fn add_spans(&mut self, more: impl Iterator<Item = (Range<usize>, Labels)>) {
        let mut all = std::mem::take(&mut self.spans);
        all.extend(more);
        all.sort_by_key(|(span, _)| span.start);
        for (span, labels) in all {
            match self.spans.last_mut() {
                Some((last, known)) if span.start < last.end => {
                    last.end = last.end.max(span.end);
                    known.add(&labels);
                }
                _ => self.spans.push((span, labels)),
            }
        }
    }
}

/// Up to so many pairs of a labelled value and another text are compared one by one.
const FEW_PAIRS: usize = 64;

static UNMARKED: Marks =
    Marks { labels: Labels::NONE, spans: Vec::new(), inside: BTreeMap::new(), parsed: None };

struct Redactor<'a>(&'a Labels);

impl Reader for Redactor<'_> {
    fn sees(&mut self, labels: &Labels) -> bool {
        labels.are_within(self.0)
    }

    fn sees_shape(&self, _: &Value, _: &Labels) -> bool {
        false
    }

    fn substitute(&mut self, _: &Value, labels: &Labels) -> String {
        withheld(labels)
    }
}

fn has(text: &str, word: &str) -> bool {
    word.len() >= SHORTEST
        && text.len() >= word.len()
        && text.to_ascii_lowercase().contains(&word.to_ascii_lowercase())
}

/// The items of an array or the fields of an object.
fn children(value: &Value) -> impl Iterator<Item = (Cow<'_, str>, &Value)> {
    let items = value.as_array().into_iter().flatten().enumerate();
    let fields = value.as_object().into_iter().flatten();
    items
        .map(|(at, item)| (at.to_string().into(), item))
        .chain(fields.map(|(key, field)| (key.into(), field)))
}
