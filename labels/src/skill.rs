//! What one skill may be given, and what it gives.

use keryx_messaging::Result;
use serde_json::Value;

use crate::{
    flow::{Sink, Source, Taint},
    places::{ANY, Places},
    set::Labels,
};

/// A skill's labels and its clearance.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SkillLabels {
    /// A labelled field of its request also takes data with those labels.
    pub request: Places,
    /// As a model or a routine gets the result, so for a stream in each item of an array.
    pub result: Places,
    /// What it takes in any field.
    pub clearance: Labels,
}

impl SkillLabels {
    /// Whether it neither has nor takes a label.
    pub fn is_empty(&self) -> bool {
        self.request.is_empty() && self.result.is_empty() && self.clearance.is_empty()
    }

    /// What it takes in some field.
    pub fn takes(&self) -> Labels {
        let exact = self.request.places.iter().filter(|place| !place.is_wider);
        exact.map(|place| &place.labels).chain([&self.clearance]).collect()
    }

    /// Checks a value on its way into the skill `name`. With a `path` it is all of that field, and otherwise anywhere.
    pub fn check_value(
        &self,
        name: &str,
        path: Option<&[String]>,
        source: &Source,
        labels: &Labels,
    ) -> Result<()> {
        let mut lacking = labels.without(&self.clearance);
        if let Some(path) = path {
            lacking = lacking.without(&self.request.at(path));
        }
        if lacking.is_empty() { Ok(()) } else { Err(source.refusal(&lacking, Sink::Skill(name))) }
    }

    /// Checks a request whose writer has read labelled data, which may thus be in any of its fields.
    pub fn check_written(&self, name: &str, request: &Value, taint: &Taint) -> Result<()> {
        for (source, labels) in taint.iter().filter(|(_, labels)| !labels.are_within(&self.clearance)) {
            self.check_leaves(name, request, &mut Vec::new(), (source, labels))?;
        }
        Ok(())
    }

    fn check_leaves(
        &self,
        name: &str,
        value: &Value,
        path: &mut Vec<String>,
        data: (&Source, &Labels),
    ) -> Result<()> {
        let items = value.as_array().into_iter().flatten().map(|item| (ANY, item));
        let fields = value.as_object().into_iter().flatten().map(|(key, field)| (key.as_str(), field));
        let mut children = items.chain(fields).peekable();
        if children.peek().is_none() {
            return self.check_value(name, Some(path), data.0, data.1);
        }
        children.try_for_each(|(key, child)| {
            path.push(key.into());
            self.check_leaves(name, child, path, data)?;
            path.pop();
            Ok(())
        })
    }
}
