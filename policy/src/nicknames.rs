//! The operator's own names for agents and owners.

use std::collections::BTreeMap;

use keryx_identity::{Address, pasted};
use keryx_messaging::{Code, Error, Result};
use keryx_text::nearest;
use minicbor::{Decode, Encode};

use crate::who::{Owner, Who};

/// Words that mean something else where a nickname may stand.
const RESERVED: [&str; 4] = ["anyone", "did", "none", "localhost"];

/// What each nickname stands for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct Nicknames(#[n(0)] BTreeMap<String, String>);

impl Nicknames {
    /// Each nickname with what it stands for, in the order of the alphabet.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, address)| (name.as_str(), address.as_str()))
    }

    /// Adds one, unless it stands for something else already. Returns what it stands for.
    pub fn insert(&mut self, name: &str, address: Address) -> Result<String> {
        let address = self.address(address)?;
        check(name, &address)?;
        let meaning = self.0.entry(name.into()).or_insert_with(|| address.to_string());
        // What the operator sends to a name must never go elsewhere unnoticed.
        if *meaning != address.to_string() {
            return Err(
                Code::InvalidInput.because(format_args!("{name} stands for {meaning}; remove it first"))
            );
        }
        Ok(meaning.clone())
    }

    /// Removes one, and returns what it stood for.
    pub fn remove(&mut self, name: &str) -> Result<String> {
        self.0.remove(name).ok_or_else(|| self.unknown(name))
    }

    /// Reads an owner, which may be a nickname.
    pub fn owner(&self, text: &str) -> Result<Owner> {
        self.replace(text).parse()
    }

    /// Reads whom a rule is about, with a nickname wherever a DID may be.
    pub fn who(&self, text: &str) -> Result<Who> {
        let text = pasted::bare(text);
        let start = match text.split_once(':') {
            Some(("owner", _)) => "owner:".len(),
            Some(("role", _)) => text.find('@').map_or(0, |at| at + 1),
            _ => 0,
        };
        format!("{}{}", &text[..start], self.replace(&text[start..])).parse()
    }

    /// Merges two sets. Where both have a nickname, `self` wins.
    pub(crate) fn or(self, mut others: Self) -> Self {
        others.0.extend(self.0);
        others
    }

    /// Only those that a text may use.
    pub(crate) fn used_in(mut self, text: &str) -> Self {
        self.0.retain(|name, _| text.contains(name));
        self
    }

    fn replace<'a>(&'a self, text: &'a str) -> &'a str {
        let Ok(Address::Nickname(name)) = text.parse() else { return text };
        self.0.get(&name).map_or(text, String::as_str)
    }

    /// The address itself, or for a nickname what that stands for.
    pub fn address(&self, address: Address) -> Result<Address> {
        let Address::Nickname(name) = address else { return Ok(address) };
        Ok(self.0.get(&name).ok_or_else(|| self.unknown(&name))?.parse()?)
    }

    fn unknown(&self, name: &str) -> Error {
        let near = nearest(name, self.0.keys().map(String::as_str));
        let hint = near
            .map_or_else(|| "`keryx nickname add` makes one".into(), |near| format!("did you mean {near}?"));
        Code::InvalidInput.because(format_args!(
            "{name:?} is not a DID, which starts with did:key:z6Mk, nor a nickname; {hint}"
        ))
    }
}

impl TryFrom<BTreeMap<String, Address>> for Nicknames {
    type Error = keryx_messaging::Error;

    fn try_from(all: BTreeMap<String, Address>) -> Result<Self> {
        let checked = all
            .into_iter()
            .map(|(name, address)| check(&name, &address).map(|()| (name, address.to_string())));
        checked.collect::<Result<_>>().map(Self)
    }
}

fn check(name: &str, address: &Address) -> Result<()> {
    let is_free = !RESERVED.contains(&name.to_lowercase().as_str());
    match (name.parse(), address) {
        (_, Address::Nickname(other)) => {
            Err(Code::InvalidInput
                .because(format_args!("{name} must stand for a DID, and {other:?} is none")))
        }
        (Ok(Address::Nickname(read)), _) if is_free && read == name => Ok(()),
        _ => Err(Code::InvalidInput.because(format_args!(
            "{name:?} cannot be a nickname: use up to 40 letters, digits, '-' and '_', and none of {}",
            RESERVED.join(", ")
        ))),
    }
}
