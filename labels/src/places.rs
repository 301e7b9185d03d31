//! Where in a request or a result the labelled values are.

use std::{collections::BTreeSet, sync::Arc};

use keryx_messaging::{Code, Result};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::set::Labels;

/// In a path, any item of an array or any field of an object.
pub(crate) const ANY: &str = "*";

/// The labels of all that is at one path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(map)]
pub struct Place {
    /// The keys from the root. An array on the way needs no [`ANY`].
    #[n(0)]
    pub(crate) path: Vec<String>,
    #[n(1)]
    pub(crate) labels: Labels,
    /// Whether it may cover more than its author meant. That hides more, so it must not clear a skill for more.
    #[n(2)]
    pub(crate) is_wider: bool,
}

/// The labelled places of one schema's values.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Places {
    pub(crate) places: Vec<Place>,
    pub(crate) public: Arc<Public>,
}

/// What the schema itself shows of a value, which therefore is no data.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Public {
    pub(crate) fields: BTreeSet<String>,
    /// The values of its `enum` lists, as JSON.
    pub(crate) choices: BTreeSet<String>,
}

impl Place {
    /// All of a value.
    pub fn whole(labels: Labels) -> Self {
        Self { path: Vec::new(), labels, is_wider: false }
    }

    /// Its labels.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// Whether `path`, in which [`ANY`] stands for an array's item, is at or below it.
    fn holds(&self, path: &[String]) -> bool {
        let mut rest = &self.path[..];
        for key in path {
            match rest {
                [] => break,
                [next, after @ ..] if next == key || next == ANY => rest = after,
                _ if key == ANY => {}
                _ => return false,
            }
        }
        rest.is_empty()
    }
}

impl Places {
    /// Whether nothing is labelled.
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Whether each label is for all of a value.
    pub fn is_whole(&self) -> bool {
        self.places.iter().all(|place| place.path.is_empty())
    }

    /// Each place.
    pub fn list(&self) -> &[Place] {
        &self.places
    }

    /// The labels of all places.
    pub fn labels(&self) -> Labels {
        self.places.iter().map(Place::labels).collect()
    }

    /// Adds places.
    pub fn add(&mut self, more: &[Place]) {
        self.places.extend(more.iter().filter(|place| !place.labels.is_empty()).cloned());
        self.places.sort();
        self.places.dedup();
    }

    /// The same places in each item of an array.
    #[must_use]
    pub fn in_each_item(mut self) -> Self {
        for place in self.places.iter_mut().filter(|place| !place.path.is_empty()) {
            place.path.insert(0, ANY.into());
        }
        self
    }

    /// The paths with a field that the schema does not have, unless it names no field at all.
    pub fn unknown_paths(&self) -> Vec<String> {
        let unknown =
            self.places.iter().filter(|place| !self.public.fields.is_empty() && !self.is_declared(place));
        unknown.map(|place| place.path.join(".")).collect()
    }

    pub(crate) fn is_declared(&self, place: &Place) -> bool {
        place.path.iter().all(|key| key == ANY || self.public.fields.contains(key))
    }

    /// The labels that the author has given to what is at a path.
    pub(crate) fn at(&self, path: &[String]) -> Labels {
        self.places.iter().filter(|place| !place.is_wider && place.holds(path)).map(Place::labels).collect()
    }

    fn read(&mut self, path: &[String], written: &Value) -> Result<()> {
        let Value::Object(fields) = written else {
            let labels = Labels::deserialize(written).map_err(|error| Code::InvalidInput.because(error))?;
            if labels.is_empty() {
                return Err(Code::InvalidInput.because("an empty list labels nothing; name a label"));
            }
            self.add(&[Place { path: path.into(), labels, is_wider: false }]);
            return Ok(());
        };
        for (keys, field) in fields {
            if keys.split('.').any(|key| key.is_empty() || key == "$" || key.contains(['[', '/'])) {
                return Err(Code::InvalidInput.because(format_args!(
                    "{keys:?} is not a path; write fields with dots between them, as in customers.*.ssn"
                )));
            }
            let below: Vec<String> = path.iter().cloned().chain(keys.split('.').map(Into::into)).collect();
            self.read(&below, field)?;
        }
        Ok(())
    }
}

/// As a policy file has them: the labels of the whole, or a table of paths.
impl<'de> Deserialize<'de> for Places {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut places = Self::default();
        let written = Value::deserialize(deserializer)?;
        places.read(&[], &written).map_err(|error| de::Error::custom(error.message()))?;
        Ok(places)
    }
}
