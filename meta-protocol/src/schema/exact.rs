//! The two keywords for which `jsonschema` looks at a number's nearest float. With `multipleOf` that
//! lets wrong numbers in, and with `uniqueItems` many numbers near one float take quadratic time.

use std::collections::{BTreeMap, HashSet};

use jsonschema::{Keyword, ValidationError, paths::Location};
use serde_json::{Map, Value};

use crate::decimal::Decimal;

type Compiled<'a> = Result<Box<dyn for<'i> Keyword<'i>>, ValidationError<'a>>;

pub(super) fn multiple_of<'a>(_: &'a Map<String, Value>, value: &'a Value, _: Location) -> Compiled<'a> {
    match value.as_number().map(Decimal::of).filter(Decimal::is_divisor) {
        Some(divisor) => Ok(Box::new(MultipleOf { divisor, text: value.to_string() })),
        None => Err(ValidationError::custom("multipleOf takes a number above 0, of at most 37 digits")),
    }
}

pub(super) fn unique_items<'a>(_: &'a Map<String, Value>, value: &'a Value, _: Location) -> Compiled<'a> {
    Ok(Box::new(UniqueItems { required: *value == true }))
}

struct MultipleOf {
    divisor: Decimal,
    text: String,
}

impl<'i> Keyword<'i> for MultipleOf {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) {
            return Ok(());
        }
        Err(ValidationError::custom(format!("the value is not a multiple of {}", self.text)))
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        instance.as_number().is_none_or(|number| Decimal::of(number).is_multiple_of(&self.divisor))
    }
}

struct UniqueItems {
    required: bool,
}

impl<'i> Keyword<'i> for UniqueItems {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) {
            return Ok(());
        }
        Err(ValidationError::custom("the value has non-unique elements"))
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        let mut seen = HashSet::new();
        !self.required || instance.as_array().into_iter().flatten().all(|item| seen.insert(Key::of(item)))
    }
}

/// A value without its spelling and its order of fields.
#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Null,
    Bool(bool),
    Number(Decimal),
    Text(&'a str),
    Array(Vec<Self>),
    Object(BTreeMap<&'a str, Self>),
}

impl<'a> Key<'a> {
    fn of(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(number) => Self::Number(Decimal::of(number)),
            Value::String(text) => Self::Text(text),
            Value::Array(items) => Self::Array(items.iter().map(Self::of).collect()),
            Value::Object(fields) => {
                Self::Object(fields.iter().map(|(name, field)| (name.as_str(), Self::of(field))).collect())
            }
        }
    }
}
