//! Getting a passphrase from a file or a person. It is never an argument, which other users can read.
//! Spaces at its ends are no part of it: nobody sees them, and `echo` on Windows adds one.

use std::{io::IsTerminal, path::Path};

use keryx_io::file::read_text;
use keryx_node::{Code, Result};
use zeroize::Zeroizing;

pub(crate) type Passphrase = Zeroizing<String>;

/// The one in `file`. Without that it asks if it `is_needed` and there is a terminal.
pub(crate) fn existing(file: Option<&Path>, is_needed: bool) -> Result<Option<Passphrase>> {
    match file {
        Some(file) => read(file).map(Some),
        None if is_needed && std::io::stdin().is_terminal() => ask("Passphrase: ").map(Some),
        None => Ok(None),
    }
}

/// That of a backup which the home folder's does not open.
pub(crate) fn of_backup(file: Option<&Path>) -> Result<Option<Passphrase>> {
    match file {
        None if std::io::stdin().is_terminal() => ask("The backup's passphrase: ").map(Some),
        file => existing(file, false),
    }
}

/// `flag` is the one that names `file`.
pub(crate) fn new(file: Option<&Path>, flag: &str) -> Result<Passphrase> {
    match file {
        Some(file) => read(file),
        None if std::io::stdin().is_terminal() => {
            let first = ask("New passphrase: ")?;
            let second = ask("The same again: ")?;
            (first == second)
                .then_some(first)
                .ok_or_else(|| Code::InvalidInput.because("the two differ; nothing was changed"))
        }
        None => Err(Code::InvalidInput
            .because(format_args!("there is no terminal to ask at; name a file with {flag}"))),
    }
}

pub(crate) fn text(passphrase: &Option<Passphrase>) -> Option<&str> {
    passphrase.as_deref().map(String::as_str)
}

fn read(file: &Path) -> Result<Passphrase> {
    let text = Zeroizing::new(read_text(file)?);
    let line = text.lines().next().map(str::trim).filter(|line| !line.is_empty());
    let empty = || {
        Code::InvalidInput.because(format_args!("{}: its first line must be the passphrase", file.display()))
    };
    line.map(|line| line.to_owned().into()).ok_or_else(empty)
}

fn ask(prompt: &str) -> Result<Passphrase> {
    let typed = rpassword::prompt_password(prompt).map(Zeroizing::new);
    typed
        .map(|typed| typed.trim().to_owned().into())
        .map_err(|error| Code::InvalidInput.because(format_args!("cannot read the passphrase: {error}")))
}
