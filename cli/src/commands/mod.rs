//! One function for each command.

mod access;
mod agent;
mod apply;
mod call;
mod doctor;
mod evidence;
mod file;
mod find;
mod home;
mod identity;
mod inbox;
mod manual;
mod owner;
mod protocol;
mod routine;
mod run;
mod send;
mod status;
mod testnet;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use keryx_gateway::api::Archive;
use keryx_node::{Address, Card, Code, Result, support::Nicknames};
pub(crate) use run::stop_signal;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    args::{Cli, Command},
    client::{Client, Request},
    demo, input,
    output::{Outcome, Output, pretty},
    passphrase::{self, Passphrase},
};

const NODE_STARTS: Duration = Duration::from_millis(500);

/// What every command is given.
struct Invocation {
    home: PathBuf,
    agent: String,
    timeout: Option<f64>,
    passphrase_file: Option<PathBuf>,
    output: Output,
}

pub(crate) async fn run(cli: Cli, output: Output) -> Outcome {
    let Cli { global, command } = cli;
    let home = global.home.unwrap_or_else(|| dirs::data_dir().unwrap_or_default().join("keryx"));
    let it = Invocation {
        home,
        agent: global.agent,
        timeout: global.timeout,
        passphrase_file: global.passphrase_file,
        output,
    };
    match command {
        Command::Run(settings) => run::run(&it, *settings).await,
        Command::Status => output.item(&it.client()?.get(&["status"]).one().await?, status::describe),
        Command::Agent(command) => agent::run(&it, command).await,
        Command::Testnet(command) => testnet::run(&it, command).await,
        Command::Stop => run::stop(&it).await,
        Command::Apply { file, dry_run } => apply::run(&it, &file, dry_run).await,
        Command::Token(command) => access::token(&it, command).await,
        Command::Connect(args) => access::connect(&it, args).await,
        Command::Connections => access::connections(&it).await,
        Command::Disconnect { did } => access::disconnect(&it, &did).await,
        Command::Mcp { did, start } => access::serve_mcp(&it, did, start).await,
        Command::Resolve { did } => {
            let did = it.address(&did)?.to_string();
            output.item(&it.timed(it.client()?.get(&["dids", &did])).one::<Value>().await?, pretty)
        }
        Command::Describe { did } => {
            let did = it.address(&did)?.to_string();
            output.item(
                &it.timed(it.client()?.get(&["agents", &it.agent, "cards", &did])).one::<Card>().await?,
                agent::card,
            )
        }
        Command::Find { words, owner, at } => find::run(&it, words, owner, at).await,
        Command::Invite(args) => identity::invite(&it, args).await,
        Command::Accept { invitation } => identity::accept(&it, invitation).await,
        Command::Owner(command) => owner::run(&it, command).await,
        Command::Approval(command) => identity::approval(&it, command).await,
        Command::Audit(command) => evidence::audit(&it, command).await,
        Command::Verify(args) => evidence::reply(&it, args).await,
        Command::Send(args) => send::send(&it, args).await,
        Command::Outbox { id, command } => send::outbox(&it, id, command).await,
        Command::Inbox(args) => inbox::run(&it, args).await,
        Command::Call(args) => call::run(&it, args).await,
        Command::Ask { did, text, conversation, terms } => {
            call::ask(&it, &did, text, conversation, terms).await
        }
        Command::Negotiate { did, task } => protocol::negotiate(&it, &did, &task).await,
        Command::Routine(command) => routine::run(&it, command).await,
        Command::Protocol(command) => protocol::run(&it, command).await,
        Command::Backup { file } => {
            let (client, archive) = (it.client()?, Archive { file: input::absolute(&file)?, name: None });
            let spinner = output.spinner("writing the backup".into());
            let written: Archive = client.post(&["backup"], &archive).one().await?;
            drop(spinner);
            output.item(&written, |written| {
                format!("Wrote {}. It holds every secret key of this node.", written.file)
            })
        }
        Command::Restore { file } => home::restore(&it, &file).await,
        Command::Nickname(command) => home::nickname(&it, command),
        Command::Passphrase(command) => home::change_passphrase(&it, command),
        Command::Console { no_open } => access::console(&it, no_open).await,
        Command::Doctor { did } => doctor::run(&it, did).await,
        Command::Completions { shell } => manual::completions(output, shell),
        Command::Man { out } => manual::man(output, out.as_deref()),
        // `main` has run it, before there was a runtime.
        Command::RoutineWorker => Ok(()),
        Command::Demo { count_words: true } => demo::count_words(output).await,
        Command::Demo { count_words: false } => demo::run(output).await,
    }
}

impl Invocation {
    fn client(&self) -> Result<Client> {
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

    fn launcher(&self) -> crate::launch::Launcher {
        crate::launch::Launcher { home: self.home.clone(), passphrase_file: self.passphrase_file.clone() }
    }

    fn passphrase(&self, is_needed: bool) -> Result<Option<Passphrase>> {
        passphrase::existing(self.passphrase_file.as_deref(), is_needed)
    }

    /// Reads an address, with what a nickname stands for in its place.
    fn address(&self, text: &str) -> Result<Address> {
        Nicknames::spell_out(&self.home, text.parse()?)
    }

    /// Shows a DID to a person, with its nickname if it has one.
    fn namer(&self) -> impl Fn(String) -> String + use<> {
        let nicknames = Nicknames::read(&self.home).unwrap_or_default();
        move |did| {
            nicknames
                .iter()
                .find(|(_, known)| *known == did)
                .map_or(did.clone(), |(name, _)| format!("{name} ({did})"))
        }
    }

    fn timed(&self, request: Request) -> Request {
        request.with("timeout", self.timeout)
    }

    /// Prints each line of the answer as it comes, or tells a person that there is none.
    async fn print_all<T>(&self, request: Request, if_none: &str, human: impl Fn(&T) -> String) -> Outcome
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let (mut items, mut any) = (request.lines::<T>().await?, false);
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
