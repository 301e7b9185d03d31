//! Sets of labels.

use std::{collections::BTreeSet, fmt};

use keryx_messaging::{Code, Result};
use keryx_text::{check_name, one_or_many};
use minicbor::{Decode, Decoder, Encode, decode};
use serde::{Deserialize, Deserializer, de};

/// Peers send them, and each stand-in spells them out.
const MOST_LABELS: usize = 64;

/// Names for kinds of data, such as `personal`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Encode)]
#[cbor(transparent)]
pub struct Labels(#[n(0)] BTreeSet<String>);

/// What a sink may be given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Clearance {
    /// Everything, as the data's own sender may.
    All,
    /// Data with no other labels than these.
    Only(Labels),
}

impl Labels {
    /// No label.
    pub const NONE: Self = Self(BTreeSet::new());

    /// Checks the names.
    pub fn new<S: Into<String>>(names: impl IntoIterator<Item = S>) -> Result<Self> {
        let names: BTreeSet<String> = names.into_iter().map(Into::into).collect();
        names.iter().try_for_each(|name| check_name("a label", name))?;
        if names.len() > MOST_LABELS {
            return Err(Code::InvalidInput.because(format_args!("a list has at most {MOST_LABELS} labels")));
        }
        Ok(Self(names))
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Their names, in order.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().cloned().collect()
    }

    /// Adds others.
    pub fn add(&mut self, more: &Self) {
        for name in &more.0 {
            if !self.0.contains(name) {
                self.0.insert(name.clone());
            }
        }
    }

    /// These and others.
    #[must_use]
    pub fn and(&self, more: &Self) -> Self {
        let mut all = self.clone();
        all.add(more);
        all
    }

    /// Those that are not among `others`.
    #[must_use]
    pub fn without(&self, others: &Self) -> Self {
        Self(&self.0 - &others.0)
    }

    /// Those that are also among `others`.
    #[must_use]
    pub fn shared_with(&self, others: &Self) -> Self {
        Self(&self.0 & &others.0)
    }

    /// Whether all are among `others`.
    pub fn are_within(&self, others: &Self) -> bool {
        self.0.is_subset(&others.0)
    }
}

impl Clearance {
    /// Whether data with these labels may go there.
    pub fn covers(&self, labels: &Labels) -> bool {
        match self {
            Self::All => true,
            Self::Only(cleared) => labels.are_within(cleared),
        }
    }

    /// Those of the labels that it does not cover.
    pub fn lacks(&self, labels: &Labels) -> Labels {
        match self {
            Self::All => Labels::NONE,
            Self::Only(cleared) => labels.without(cleared),
        }
    }
}

impl<'a> FromIterator<&'a Labels> for Labels {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(sets: I) -> Self {
        let mut all = Self::NONE;
        sets.into_iter().for_each(|set| all.add(set));
        all
    }
}

/// As `financial+personal`.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().join("+"))
    }
}

/// From one name or a list.
impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(one_or_many(deserializer)?).map_err(|error| de::Error::custom(error.message()))
    }
}

impl<'b, C> Decode<'b, C> for Labels {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        let names: Vec<String> = decoder.decode_with(context)?;
        Self::new(names).map_err(|error| decode::Error::message(error.message()))
    }
}
