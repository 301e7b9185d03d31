//! The arguments for nicknames and passphrases.

use std::path::PathBuf;

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum NicknameCommand {
    /// Give a DID a nickname; needs no node
    Add {
        /// Letters, digits, - and _
        name: String,
        did: String,
    },
    /// List the nicknames
    List,
    /// Drop a nickname; rules that were made with it stay
    Remove { name: String },
}

#[derive(Subcommand)]
pub(crate) enum PassphraseCommand {
    /// Set the passphrase, or change it
    Set {
        /// Read the new one from this file's first line [default: ask at a terminal]
        #[arg(long, value_name = "FILE")]
        new_file: Option<PathBuf>,
    },
    /// Store the keys unencrypted again
    Remove,
}
