//! Mappings: fields to one skill call and back, as data that needs no interpreter.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    decimal::Decimal,
    exchange::{Exchange, same, view},
};

/// Keys from the root of a value. In a [`Place`], `*` stands for any item of an array.
pub(crate) type Path = Vec<String>;

/// A routine that only moves fields, and the decimal points of numbers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    pub(crate) skill: String,
    pub(crate) input: Part,
    pub(crate) reply: Part,
}

/// Where a value comes from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    Request(Path),
    Result(Path),
    /// Within the item that the nearest `Each` is at.
    Item(Path),
    Constant(Value),
    /// A field whose source is absent is left out.
    Object(BTreeMap<String, Part>),
    Each {
        of: Box<Part>,
        make: Box<Part>,
    },
    /// A number times ten to the `power`, as from cents to euros.
    Scaled {
        of: Box<Part>,
        power: i8,
    },
    /// An optional object: it is left out unless there is an object at `of`.
    Optional {
        of: Box<Part>,
        make: Box<Part>,
    },
    /// As JSON text.
    Text(Box<Part>),
}

/// A field of the request that goes into the skill's input.
#[derive(Debug, PartialEq)]
pub struct Transfer {
    /// In the request. `*` stands for any item of an array.
    pub from: Vec<String>,
    /// In the input, unless the field becomes part of a text.
    pub to: Option<Vec<String>>,
}

/// A field that a mapping copies from.
pub(crate) struct Place {
    /// Whether it is in the skill's result rather than the request.
    pub(crate) in_result: bool,
    pub(crate) path: Path,
}

#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub(crate) request: &'a Value,
    pub(crate) result: Option<&'a Value>,
    pub(crate) item: Option<&'a Value>,
}

impl Mapping {
    /// The one skill that it calls.
    pub fn skill(&self) -> &str {
        &self.skill
    }

    /// The skill's input for a request.
    pub fn input(&self, request: &Value) -> Option<Value> {
        self.input.build(Sources { request: &view(request), result: None, item: None })
    }

    /// The reply, once the skill has answered.
    pub fn reply(&self, request: &Value, result: &Value) -> Option<Value> {
        self.reply.build(Sources { request: &view(request), result: Some(&view(result)), item: None })
    }

    /// Whether it does exactly what was recorded.
    pub fn reproduces(&self, exchange: &Exchange) -> bool {
        let ([step], Some(reply)) = (&exchange.steps[..], exchange.reply()) else { return false };
        step.skill == self.skill
            && step.error.is_none()
            && self.input(&exchange.request).is_some_and(|input| same(&input, &step.input))
            && self.reply(&exchange.request, &step.output).is_some_and(|ours| same(&ours, reply))
    }

    /// What it gives the skill.
    pub fn transfers(&self) -> Vec<Transfer> {
        let mut all = Vec::new();
        self.input.transfers(None, Some(Vec::new()), &mut all);
        all
    }

    /// The paths that its reply is made of: those in the result, or else those in the request.
    pub fn reply_paths(&self, in_result: bool) -> Vec<Vec<String>> {
        let mut places = Vec::new();
        self.reply.places(None, &mut places);
        places.into_iter().filter(|place| place.in_result == in_result).map(|place| place.path).collect()
    }

    /// Every place that it copies from.
    pub(crate) fn copied(&self) -> Vec<Place> {
        let mut places = Vec::new();
        self.input.places(None, &mut places);
        self.reply.places(None, &mut places);
        places
    }
}

impl Place {
    fn join(&self, keys: &[String]) -> Self {
        Self { in_result: self.in_result, path: [&self.path, keys].concat() }
    }
}

impl Part {
    pub(crate) fn find<'a>(&self, from: Sources<'a>) -> Option<&'a Value> {
        let (root, path) = match self {
            Self::Request(path) => (from.request, path),
            Self::Result(path) => (from.result?, path),
            Self::Item(path) => (from.item?, path),
            _ => return None,
        };
        path.iter().try_fold(root, |value, key| value.as_object()?.get(key))
    }

    pub(crate) fn has_a_constant(&self) -> bool {
        match self {
            Self::Constant(_) => true,
            Self::Object(fields) => fields.values().any(Self::has_a_constant),
            Self::Each { make, .. } | Self::Optional { make, .. } | Self::Text(make) => make.has_a_constant(),
            Self::Request(_) | Self::Result(_) | Self::Item(_) | Self::Scaled { .. } => false,
        }
    }

    fn build(&self, from: Sources<'_>) -> Option<Value> {
        match self {
            Self::Constant(value) => Some(value.clone()),
            Self::Object(fields) => {
                Some(fields.iter().filter_map(|(key, part)| Some((key.clone(), part.build(from)?))).collect())
            }
            Self::Each { of, make } => of
                .find(from)?
                .as_array()?
                .iter()
                .map(|item| make.build(Sources { item: Some(item), ..from }))
                .collect(),
            Self::Scaled { of, power } => scaled(of.find(from)?, *power),
            Self::Optional { of, make } => of.find(from)?.as_object().and_then(|_| make.build(from)),
            Self::Text(part) => Some(part.build(from)?.to_string().into()),
            copy => copy.find(from).cloned(),
        }
    }

    fn places(&self, item: Option<&Place>, all: &mut Vec<Place>) {
        match self {
            Self::Object(fields) => fields.values().for_each(|part| part.places(item, all)),
            Self::Each { of, make } => {
                let items = of.place(item).map(|array| array.join(&["*".into()]));
                make.places(items.as_ref(), all);
            }
            Self::Text(part) | Self::Scaled { of: part, .. } | Self::Optional { make: part, .. } => {
                part.places(item, all)
            }
            other => all.extend(other.place(item)),
        }
    }

    fn transfers(&self, item: Option<&Place>, to: Option<Path>, all: &mut Vec<Transfer>) {
        let below = |key: &str| to.as_ref().map(|path| [path, &[key.to_owned()][..]].concat());
        match self {
            Self::Object(fields) => {
                fields.iter().for_each(|(key, part)| part.transfers(item, below(key), all))
            }
            Self::Each { of, make } => {
                let items = of.place(item).map(|array| array.join(&["*".into()]));
                make.transfers(items.as_ref(), below("*"), all);
            }
            Self::Text(part) => part.transfers(item, None, all),
            Self::Scaled { of: part, .. } | Self::Optional { make: part, .. } => {
                part.transfers(item, to, all)
            }
            other => all.extend(other.place(item).map(|place| Transfer { from: place.path, to })),
        }
    }

    fn place(&self, item: Option<&Place>) -> Option<Place> {
        match self {
            Self::Request(path) => Some(Place { in_result: false, path: path.clone() }),
            Self::Result(path) => Some(Place { in_result: true, path: path.clone() }),
            Self::Item(path) => item.map(|item| item.join(path)),
            _ => None,
        }
    }
}

/// A null stays one.
pub(crate) fn scaled(value: &Value, power: i8) -> Option<Value> {
    if value.is_null() {
        return Some(Value::Null);
    }
    Decimal::of(value.as_number()?).shifted(power).map(Value::Number)
}
