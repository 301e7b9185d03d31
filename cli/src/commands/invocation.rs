//! What every command is given.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use keryx_node::{Address, Code, Result, nicknames};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    args::Global,
    client::{Client, Request},
    launch::Launcher,
    output::{Outcome, Output},
    passphrase::{self, Passphrase},
};

const NODE_STARTS: Duration = Duration::from_millis(500);

pub(super) struct Invocation {
    pub(super) home: PathBuf,
    pub(super) agent: String,
    pub(super) timeout: Option<f64>,
    pub(super) passphrase_file: Option<PathBuf>,
    pub(super) output: Output,
}

impl Invocation {
    pub(super) fn new(Global { home, agent, timeout, passphrase_file, .. }: Global, output: Output) -> Self {
        let home = home.map_or_else(|| dirs::data_dir().unwrap_or_default().join("keryx"), without_tilde);
        Self { home, agent, timeout, passphrase_file, output }
    }

    pub(super) fn client(&self) -> Result<Client> {
        // In a script, this command may directly follow `keryx run &`.
        let started = Instant::now();
        loop {
            match Client::connect(&self.home) {
                Err(error) if error.code() == Code::NodeNotRunning && started.elapsed() < NODE_STARTS => {
                    std::thread::sleep(NODE_STARTS / 50)
                }
                result => return result,
            }
        }
    }

    pub(super) fn launcher(&self) -> Launcher {
        Launcher { home: self.home.clone(), passphrase_file: self.passphrase_file.clone() }
    }

    pub(super) fn passphrase(&self, is_needed: bool) -> Result<Option<Passphrase>> {
        passphrase::existing(self.passphrase_file.as_deref(), is_needed)
    }

    /// Reads an address, with what a nickname stands for in its place.
    pub(super) fn address(&self, text: &str) -> Result<Address> {
        nicknames::spell_out(&self.home, text.parse()?)
    }

    /// Shows a DID to a person, with its nickname if it has one.
    pub(super) fn namer(&self) -> impl Fn(String) -> String + use<> {
        let nicknames = nicknames::read(&self.home).unwrap_or_default();
        move |did| {
            nicknames
                .iter()
                .find(|(_, known)| *known == did)
                .map_or(did.clone(), |(name, _)| format!("{name} ({did})"))
        }
    }

    pub(super) fn timed(&self, request: Request) -> Request {
        request.with("timeout", self.timeout)
    }

    /// Prints each line of the answer as it comes, or tells a person that there is none.
    pub(super) async fn print_all<T>(
        &self,
        request: Request,
        if_none: &str,
        human: impl Fn(&T) -> String,
    ) -> Outcome
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let mut items = request.lines::<T>().await?;
        let mut any = false;
        while let Some(item) = items.try_next().await? {
            self.output.item(&item, &human)?;
            any = true;
        }
        if !any {
            self.output.note(if_none);
        }
        Ok(())
    }
}

/// No shell reads an MCP host's settings, and a folder named `~` would hold a second node with other keys.
fn without_tilde(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(user)) => user.join(rest),
        _ => path,
    }
}
