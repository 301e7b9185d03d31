//! What every command is given.

use std::{
    path::PathBuf,
    sync::OnceLock,
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use keryx_gateway::api::Nickname;
use keryx_node::{Address, AgentInfo, Code, Result, nicknames};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    args::{Command, Global},
    client::{Client, Request, remote},
    launch::Launcher,
    output::{Outcome, Output, inline},
    passphrase::{self, Passphrase},
};

const NODE_STARTS: Duration = Duration::from_millis(500);
/// The home folder while the node is elsewhere. Nothing can exist below it, so no command can act on a
/// folder of this machine by mistake.
const NO_HOME: &str = "/dev/null/(no home folder, as KERYX_URL is set)";

pub(super) struct Invocation {
    pub(super) home: PathBuf,
    pub(super) agent: String,
    pub(super) timeout: Option<f64>,
    pub(super) passphrase_file: Option<PathBuf>,
    pub(super) output: Output,
    remote_nicknames: OnceLock<Vec<(String, String)>>,
}

impl Invocation {
    pub(super) fn new(global: Global, command: &Command, output: Output) -> Self {
        let Global { home, names_home, agent, timeout, passphrase_file, .. } = global;
        let mut home = home.map_or_else(|| dirs::data_dir().unwrap_or_default().join("keryx"), without_tilde);
        if !names_home && !matches!(command, Command::Run(_)) {
            remote::choose_if_named(&home);
        }
        if remote::is_chosen() {
            home = NO_HOME.into();
        }
        let agent = agent.or_else(remote::agent).unwrap_or_else(|| "default".into());
        Self { home, agent, timeout, passphrase_file, output, remote_nicknames: OnceLock::new() }
    }

    /// Whether the node is the one of `KERYX_URL`.
    pub(super) fn is_remote(&self) -> bool {
        remote::is_chosen()
    }

    /// Fails if the node is elsewhere. `reason` follows "as".
    pub(super) fn ensure_local(&self, command: &str, reason: &str) -> Result<()> {
        if !self.is_remote() {
            return Ok(());
        }
        Err(Code::InvalidInput.because(format_args!(
            "`keryx {command}` must run on the node's machine, as {reason}. For a node of this machine, unset KERYX_URL and KERYX_TOKEN, or give --home"
        )))
    }

    pub(super) fn client(&self) -> Result<Client> {
        // In a script, this command may directly follow `keryx run &`.
        let started = Instant::now();
        loop {
            match Client::of_command(&self.home) {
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
        match text.parse::<Address>()? {
            Address::Nickname(name) if self.is_remote() => {
                let known: Nickname = wait_for(self.client()?.get(&["nicknames", &name]).one())?;
                Ok(known.did.parse()?)
            }
            address => nicknames::spell_out(&self.home, address),
        }
    }

    /// Shows a DID to a person, with its nickname if it has one.
    pub(super) fn namer(&self) -> impl Fn(String) -> String + use<> {
        let nicknames = self.nicknames();
        move |did| {
            nicknames
                .iter()
                .find(|(_, known)| *known == did)
                .map_or(did.clone(), |(name, _)| format!("{name} ({did})"))
        }
    }

    /// Each name with its DID. They only adorn output, so a failure to read them gives none.
    fn nicknames(&self) -> Vec<(String, String)> {
        if self.output.json {
            return Vec::new();
        }
        if !self.is_remote() {
            let all = nicknames::read(&self.home).unwrap_or_default();
            return all.iter().map(|(name, did)| (name.into(), did.into())).collect();
        }
        let fetch = || {
            let all = wait_for(async { self.client()?.get(&["nicknames"]).all::<Nickname>().await });
            all.unwrap_or_default().into_iter().map(|one| (inline(&one.name), one.did)).collect()
        };
        self.remote_nicknames.get_or_init(fetch).clone()
    }

    pub(super) fn timed(&self, request: Request) -> Request {
        request.with("timeout", self.timeout)
    }

    /// Tells a person that an empty list of mail or jobs says nothing of the agent.
    pub(super) async fn note_if_replica(&self) -> Outcome {
        if !self.output.json {
            let agent: AgentInfo = self.client()?.get(&["agents", &self.agent]).one().await?;
            if agent.replica.is_some() {
                self.output.note("This node has a replica. The agent's mail and jobs are at its home.");
            }
        }
        Ok(())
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

/// Lets nicknames be read as plainly from a node elsewhere as from a file. `main` gives such a command threads.
fn wait_for<T>(request: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(request))
}

/// No shell reads an MCP host's settings, and a folder named `~` would hold a second node with other keys.
fn without_tilde(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(user)) => user.join(rest),
        _ => path,
    }
}
