//! The operator's own names for agents and owners. They are in a file, so they need no running node.

use std::{collections::BTreeMap, fs::File, path::Path};

use keryx_identity::{Address, Did};
use keryx_io::file::{io_error, read_text, write_private};
use keryx_messaging::{Code, Result};
pub use keryx_policy::Nicknames;
use keryx_policy::{Owner, Who};
use keryx_text::parse_versioned;
use serde::{Deserialize, Serialize};

use crate::home::{Home, NICKNAMES, format::check_format};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Saved {
    version: u32,
    #[serde(default)]
    nicknames: BTreeMap<String, Address>,
}

/// The nicknames of a home folder.
pub fn read(home: &Path) -> Result<Nicknames> {
    let path = home.join(NICKNAMES);
    if !path.exists() {
        return Ok(Nicknames::default());
    }
    let Saved { nicknames, .. } = parse_versioned(&read_text(&path)?, &path)?;
    Nicknames::try_from(nicknames).map_err(|error| error.about(path.display()))
}

/// Adds one, or with `None` removes it, and returns what it stands or stood for.
pub fn write(home: &Path, name: &str, address: Option<Address>) -> Result<String> {
    check_format(home)?;
    Home::create(home)?;
    let _lock = File::open(home)
        .and_then(|folder| folder.lock().map(|()| folder))
        .map_err(|error| io_error(home, error))?;
    let mut all = read(home)?;
    let meaning = match address {
        None => all.remove(name)?,
        Some(address) => all.insert(name, address)?,
    };
    let nicknames =
        all.iter().map(|(name, address)| Ok((name.into(), address.parse()?))).collect::<Result<_>>()?;
    let saved = toml::to_string(&Saved { version: VERSION, nicknames })
        .map_err(|error| Code::Internal.because(error))?;
    write_private(&home.join(NICKNAMES), saved.as_bytes()).map(|()| meaning)
}

/// Fails unless a text could be a nickname.
pub fn check(name: &str) -> Result<()> {
    Nicknames::default().insert(name, Did::from_bytes([0; 32]).into()).map(drop)
}

/// What an address stands for. The file is read only for a nickname.
pub fn spell_out(home: &Path, address: Address) -> Result<Address> {
    if matches!(address, Address::Nickname(_)) { read(home)?.address(address) } else { Ok(address) }
}

/// Reads whom a rule is about, with a nickname wherever a DID may be. The file is read only if it must
/// be, so that a mistake in it stops no denial.
pub fn who(home: &Path, text: &str) -> Result<Who> {
    text.parse().or_else(|_| read(home)?.who(text))
}

/// Likewise for an owner.
pub fn owner(home: &Path, text: &str) -> Result<Owner> {
    text.parse().or_else(|_| read(home)?.owner(text))
}

#[cfg(test)]
mod tests {
    use keryx_identity::AgentKey;

    use super::*;

    #[test]
    fn whom_a_rule_is_about_reads_the_same_however_it_is_pasted() {
        let home = tempfile::tempdir().unwrap();
        let did = AgentKey::generate().did();
        write(home.path(), "bob", Some(did.into())).unwrap();
        for form in ["anyone", "bob", "owner:bob", "role:buyer@bob", "domain:example.com"] {
            let spelled = form.replace("bob", &did.to_string());
            for (before, after) in [("", ""), (" \"", "\"\n"), ("“", "”"), ("`", "`"), ("<", "#key-1>")] {
                for text in [form, &spelled].map(|text| format!("{before}{text}{after}")) {
                    assert_eq!(who(home.path(), &text).unwrap().to_string(), spelled, "{text}");
                }
            }
        }
    }
}
