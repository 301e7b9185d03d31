//! Why a well-formed file does not fit its type.
//!
//! Serde tells an error type the facts, such as the unknown key and the known ones. The errors of `toml` and
//! `serde_json` keep only a sentence in Rust's terms. This one keeps the facts.

use std::{fmt, ops::Range};

use serde::de::{self, Expected, Unexpected};

use crate::names::nearest;

#[derive(Debug)]
pub(super) struct Mistake {
    kind: Kind,
    /// The innermost key whose value has the mistake.
    key: Option<String>,
    /// The bytes of the innermost key or value that has it.
    span: Option<Range<usize>>,
}

#[derive(Debug)]
pub(super) enum Kind {
    UnknownKey {
        key: String,
        known: &'static [&'static str],
    },
    MissingKey(&'static str),
    RepeatedKey(&'static str),
    UnknownWord {
        word: String,
        known: &'static [&'static str],
    },
    WrongType {
        wanted: String,
        found: String,
    },
    Negative,
    Zero,
    TooLarge,
    /// In the words of the type that refused the value.
    Other(String),
}

impl Mistake {
    pub(super) fn span(&self) -> Option<Range<usize>> {
        self.span.clone()
    }

    pub(super) fn unknown_key(&self) -> Option<&str> {
        match &self.kind {
            Kind::UnknownKey { key, .. } => Some(key),
            _ => None,
        }
    }

    /// Places it, unless a value further in has done so.
    pub(super) fn at(mut self, span: Range<usize>) -> Self {
        self.span.get_or_insert(span);
        self
    }

    /// Names its key, unless a table further in has done so.
    pub(super) fn under(mut self, key: &str) -> Self {
        self.key.get_or_insert_with(|| key.into());
        self
    }

    /// Rewords a wrong type. A mistake that has a place is about a value further in, and stays as it is.
    pub(super) fn with_types(mut self, wanted: Option<&str>, found: &str) -> Self {
        if let (Kind::WrongType { wanted: by_serde, .. }, None) = (&self.kind, &self.span) {
            self.kind = Kind::WrongType { wanted: wanted.unwrap_or(by_serde).into(), found: found.into() };
        }
        self
    }

    /// `header` is the line that starts the TOML table above the mistake.
    pub(super) fn explain(&self, header: Option<&str>) -> String {
        let subject = self.key.as_ref().map_or_else(|| "it".into(), |key| format!("`{key}`"));
        match &self.kind {
            Kind::UnknownKey { key, known } => {
                let hint = header
                    .map(|header| format!(" (every key below {header} belongs to that table)"))
                    .unwrap_or_default();
                match nearest(key, known.iter().copied()) {
                    Some(near) => format!("unknown key `{key}`; did you mean `{near}`?{hint}"),
                    None => format!("unknown key `{key}`{hint}; the keys are {}", list(known)),
                }
            }
            Kind::MissingKey(key) if self.key.is_some() => format!("{subject} needs the key `{key}`"),
            Kind::MissingKey(key) => format!("the key `{key}` is missing"),
            Kind::RepeatedKey(key) => format!("the key `{key}` is given twice"),
            Kind::UnknownWord { word, known } => match nearest(word, known.iter().copied()) {
                Some(near) => format!("{subject} cannot be `{word}`; did you mean `{near}`?"),
                None => format!("{subject} cannot be `{word}`; write one of {}", list(known)),
            },
            Kind::WrongType { wanted, found } => format!("{subject} takes {wanted}, not {found}"),
            Kind::Negative => format!("{subject} cannot be negative"),
            Kind::Zero => format!("{subject} must be at least 1"),
            Kind::TooLarge => format!("the number in {subject} is too large"),
            Kind::Other(cause) if self.key.is_some() => format!("{subject}: {cause}"),
            Kind::Other(cause) => cause.clone(),
        }
    }
}

/// Each name in backticks, with commas between them.
pub(super) fn list(names: &[&str]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

impl From<Kind> for Mistake {
    fn from(kind: Kind) -> Self {
        Self { kind, key: None, span: None }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.explain(None))
    }
}

impl std::error::Error for Mistake {}

impl de::Error for Mistake {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Kind::Other(cause.to_string()).into()
    }

    fn invalid_type(found: Unexpected<'_>, wanted: &dyn Expected) -> Self {
        Kind::WrongType { wanted: wanted.to_string(), found: found.to_string() }.into()
    }

    /// A number is refused only for being outside the range of its integer type.
    fn invalid_value(found: Unexpected<'_>, wanted: &dyn Expected) -> Self {
        match found {
            Unexpected::Signed(..0) => Kind::Negative.into(),
            Unexpected::Signed(0) | Unexpected::Unsigned(0) => Kind::Zero.into(),
            Unexpected::Signed(_) | Unexpected::Unsigned(_) => Kind::TooLarge.into(),
            _ => Self::invalid_type(found, wanted),
        }
    }

    fn invalid_length(length: usize, _: &dyn Expected) -> Self {
        Self::custom(format_args!("the list cannot have {length} items"))
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Kind::UnknownWord { word: word.into(), known }.into()
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Kind::UnknownKey { key: key.into(), known }.into()
    }

    fn missing_field(key: &'static str) -> Self {
        Kind::MissingKey(key).into()
    }

    fn duplicate_field(key: &'static str) -> Self {
        Kind::RepeatedKey(key).into()
    }
}
