//! The operator's own names for agents and owners. They are in a file, so they need no running node.

use std::{collections::BTreeMap, fs::File, path::Path};

use keryx_identity::{Address, pasted};
use keryx_messaging::{Code, Result};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::{
    Owner, Who,
    home::{Home, check_format, io_error, write_private},
    text,
};

pub(crate) const FILE: &str = "nicknames.toml";
const VERSION: u32 = 1;
/// Words that mean something else where a nickname may stand.
const RESERVED: [&str; 4] = ["anyone", "did", "none", "localhost"];

/// What each nickname stands for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct Nicknames(#[n(0)] BTreeMap<String, String>);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Saved {
    version: u32,
    #[serde(default)]
    nicknames: BTreeMap<String, Address>,
}

impl Nicknames {
    /// Those of a home folder.
    pub fn read(home: &Path) -> Result<Self> {
        let path = home.join(FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        let Saved { nicknames, .. } = text::parse_versioned(&text::read(&path)?, &path)?;
        let checked = nicknames.into_iter().map(|(name, address)| {
            check(&name, &address).map_err(|error| error.about(path.display()))?;
            Ok((name, address.to_string()))
        });
        checked.collect::<Result<_>>().map(Self)
    }

    /// Adds one, or with `None` removes it, and returns what it stands or stood for.
    pub fn write(home: &Path, name: &str, address: Option<Address>) -> Result<String> {
        check_format(home)?;
        Home::create(home)?;
        let _turn = File::open(home)
            .and_then(|folder| folder.lock().map(|()| folder))
            .map_err(|error| io_error(home, error))?;
        let mut all = Self::read(home)?;
        let meaning = match address.map(|address| all.address(address)).transpose()? {
            None => all.0.remove(name).ok_or_else(|| all.unknown(name))?,
            Some(address) => {
                check(name, &address)?;
                let meaning = all.0.entry(name.into()).or_insert_with(|| address.to_string());
                // What the operator sends to a name must never go elsewhere unnoticed.
                if *meaning != address.to_string() {
                    return Err(Code::InvalidInput
                        .because(format_args!("{name} stands for {meaning}; remove it first")));
                }
                meaning.clone()
            }
        };
        let nicknames =
            all.iter().map(|(name, address)| Ok((name.into(), address.parse()?))).collect::<Result<_>>()?;
        let saved = toml::to_string(&Saved { version: VERSION, nicknames })
            .map_err(|error| Code::Internal.because(error))?;
        write_private(&home.join(FILE), saved.as_bytes()).map(|()| meaning)
    }

    /// What an address stands for. The file is read only for a nickname.
    pub fn spell_out(home: &Path, address: Address) -> Result<Address> {
        if matches!(address, Address::Nickname(_)) { Self::read(home)?.address(address) } else { Ok(address) }
    }

    /// Each nickname with what it stands for, in the order of the alphabet.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, address)| (name.as_str(), address.as_str()))
    }

    /// Reads whom a rule is about, with a nickname wherever a DID may be. The file is read only if it must
    /// be, so that a mistake in it stops no denial.
    pub fn who_in(home: &Path, text: &str) -> Result<Who> {
        text.parse().or_else(|_| Self::read(home)?.who(text))
    }

    /// Likewise for an owner.
    pub fn owner_in(home: &Path, text: &str) -> Result<Owner> {
        text.parse().or_else(|_| Self::read(home)?.replace(text).parse())
    }

    pub(crate) fn who(&self, text: &str) -> Result<Who> {
        let text = pasted::bare(text);
        let start = match text.split_once(':') {
            Some(("owner", _)) => "owner:".len(),
            Some(("role", _)) => text.find('@').map_or(0, |at| at + 1),
            _ => 0,
        };
        format!("{}{}", &text[..start], self.replace(&text[start..])).parse()
    }

    /// These, and those of the others that have no meaning here.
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

    fn address(&self, address: Address) -> Result<Address> {
        let Address::Nickname(name) = address else { return Ok(address) };
        Ok(self.0.get(&name).ok_or_else(|| self.unknown(&name))?.parse()?)
    }

    fn unknown(&self, name: &str) -> crate::Error {
        let near = text::nearest(name, self.0.keys().map(String::as_str));
        let hint = near
            .map_or_else(|| "`keryx nickname add` makes one".into(), |near| format!("did you mean {near}?"));
        Code::InvalidInput.because(format_args!(
            "{name:?} is not a DID, which starts with did:key:z6Mk, nor a nickname; {hint}"
        ))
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

#[cfg(test)]
mod tests {
    use keryx_identity::AgentKey;

    use super::*;

    #[test]
    fn whom_a_rule_is_about_reads_the_same_however_it_is_pasted() {
        let (home, did) = (tempfile::tempdir().unwrap(), AgentKey::generate().did());
        Nicknames::write(home.path(), "bob", Some(did.into())).unwrap();
        for form in ["anyone", "bob", "owner:bob", "role:buyer@bob", "domain:example.com"] {
            let spelled = form.replace("bob", &did.to_string());
            for (before, after) in [("", ""), (" \"", "\"\n"), ("“", "”"), ("`", "`"), ("<", "#key-1>")] {
                for text in [form, &spelled].map(|text| format!("{before}{text}{after}")) {
                    assert_eq!(Nicknames::who_in(home.path(), &text).unwrap().to_string(), spelled, "{text}");
                }
            }
        }
    }
}
