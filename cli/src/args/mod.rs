//! The command line. DIDs and hashes stay text here, so that their errors take the usual form.

mod agent;
mod calls;
mod examples;
pub(crate) mod groups;
pub(crate) mod history;
pub(crate) mod jobs;
mod messages;
mod operations;
pub(crate) mod receipts;
pub(crate) mod search;
pub(crate) mod service;
mod testnet;
pub(crate) mod topics;
mod trust;

use std::{ffi::OsString, path::PathBuf};

pub(crate) use agent::{
    AgentArgs, AgentCommand, ConfineArgs, ConnectArgs, LoginArgs, PreviewArgs, Start, TokenCommand,
};
pub(crate) use calls::{CallArgs, CardFormat, ProtocolCommand, RoutineCommand, Terms};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind, parser::ValueSource};
pub(crate) use messages::{Delivery, InboxArgs, InboxCommand, OutboxCommand, SendArgs};
pub(crate) use operations::{NicknameCommand, PassphraseCommand};
pub(crate) use testnet::{RunArgs, TestnetCommand, UpArgs};
pub(crate) use trust::{
    AcceptArgs, ApprovalCommand, AuditCommand, ContactCommand, DomainArgs, InviteArgs, OwnerCommand,
    VerifyArgs,
};

use crate::{environment, settings::Settings};

/// A peer-to-peer node for AI agents.
#[derive(Parser)]
#[command(
    name = "keryx",
    version,
    after_help = "Start with `keryx demo`, or `keryx run` and then `keryx status`."
)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(subcommand)]
    pub(crate) command: Command,
}

impl Cli {
    /// The whole command line, with its examples.
    pub(crate) fn described() -> clap::Command {
        examples::add(Self::command())
    }

    pub(crate) fn read() -> Result<Self, clap::Error> {
        let given = Self::described().try_get_matches()?;
        let added = environment::arguments_for(&given)
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("{}\n", error.message())))?;
        if added.is_empty() {
            return Self::of(&given);
        }
        // Nothing after `--` would be read as an option.
        let line =
            std::env::args_os().filter(|word| word != "--").chain(added.into_iter().map(OsString::from));
        Self::of(&Self::described().try_get_matches_from(line)?)
    }

    fn of(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let mut cli = Self::from_arg_matches(matches)?;
        cli.global.names_home = matches.value_source("home") == Some(ValueSource::CommandLine);
        Ok(cli)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The node's folder; as an option, it overrides KERYX_URL [default: keryx in your data folder]
    #[arg(long, global = true, env = "KERYX_HOME", value_name = "DIR")]
    pub(crate) home: Option<PathBuf>,
    /// Whether that is from the command line, and not from its variable.
    #[arg(skip)]
    pub(crate) names_home: bool,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// The local agent to act as [default: default, or in a skill's program its own]
    #[arg(long = "as", global = true, value_name = "NAME")]
    pub(crate) agent: Option<String>,
    /// Stop waiting after this long; no message is cancelled
    #[arg(long, global = true, value_name = "SECS", value_parser = seconds)]
    pub(crate) timeout: Option<f64>,
    /// Read the passphrase of encrypted keys from this file's first line [default: ask at a terminal]
    #[arg(long, global = true, env = "KERYX_PASSPHRASE_FILE", value_name = "FILE")]
    pub(crate) passphrase_file: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a node until it is stopped
    #[command(
        after_help = "Each option is also a variable, such as KERYX_LOG_FORMAT, and a key in keryx.toml in the node's folder. An option overrides its variable, and both override the file."
    )]
    Run(Box<Settings>),
    /// Show the running node's addresses, peers and agents
    Status,
    /// Succeed only if the running node is ready for calls; it needs `run --metrics`
    Health {
        /// Only check that it is alive, as /healthz does
        #[arg(long)]
        live: bool,
    },
    /// Stop the running node, once its calls have ended
    Stop,
    /// Keep this home folder's node running across reboots
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Open the running node's console in a browser
    Console {
        /// Only print the link, as for a browser on another machine
        #[arg(long)]
        no_open: bool,
    },
    /// Say why this node, or another agent, cannot be reached, and what to do
    Doctor {
        /// The other agent [default: this node is checked]
        did: Option<String>,
    },
    /// Name agents and owners, for use wherever a DID is
    #[command(subcommand)]
    Nickname(NicknameCommand),
    /// Encrypt a stopped node's keys, or decrypt them
    #[command(subcommand)]
    Passphrase(PassphraseCommand),
    /// Make, change and list this node's agents
    #[command(subcommand)]
    Agent(AgentCommand),
    /// Make and change agents so that they match a file
    Apply {
        /// TOML with an [[agent]] table for each
        file: PathBuf,
        /// Only say what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Print one string that lets another agent find the --as agent and be let in
    Invite(InviteArgs),
    /// Join an invitation's network, and become contacts with its agent
    Accept(AcceptArgs),
    /// List and remove those whom invitations have let in
    #[command(subcommand)]
    Contact(ContactCommand),
    /// Issue credentials to the agents of a person or an organization, and revoke them
    #[command(subcommand)]
    Owner(OwnerCommand),
    /// Decide on the calls that wait for a person
    #[command(subcommand)]
    Approval(ApprovalCommand),
    /// Export and check audit logs
    #[command(subcommand)]
    Audit(AuditCommand),
    /// List the receipts for priced calls, and waive unsigned ones
    #[command(subcommand)]
    Receipt(receipts::ReceiptCommand),
    /// Sum the receipts for each partner, in both directions
    Statement(receipts::StatementArgs),
    /// Check a signed reply, a vote's result, receipts or a statement, as --json printed it; needs no node
    Verify(VerifyArgs),
    /// Print the address by which another machine's commands reach this node, as KERYX_URL
    Remote,
    /// Make, list and revoke tokens for the API
    #[command(subcommand)]
    Token(TokenCommand),
    /// Get a local MCP or A2A endpoint that stands for another agent
    Connect(ConnectArgs),
    /// List the endpoints that `connect` has made
    Connections,
    /// Revoke an agent's endpoints, and forget its tools
    Disconnect { did: String },
    /// Be an MCP server on standard input and output: another agent's, or with the network's own tools
    Mcp {
        did: Option<String>,
        #[command(flatten)]
        start: Start,
    },
    /// Print an agent's W3C DID document
    Resolve { did: String },
    /// Print an agent's card: its skills and their schemas
    Describe {
        did: String,
        /// The form to print it in
        #[arg(long, value_enum, default_value_t)]
        format: CardFormat,
    },
    /// Search for agents by what they do
    Find(search::FindArgs),
    /// Say in public that an agent does good work, so that it ranks higher for your contacts
    Vouch(search::VouchArgs),
    /// Send a message, which is delivered once and in order even if the recipient is away
    Send(SendArgs),
    /// List sent messages and how far each has come
    #[command(args_conflicts_with_subcommands = false)]
    Outbox {
        /// Show only this message
        id: Option<String>,
        #[command(subcommand)]
        command: Option<OutboxCommand>,
    },
    /// List the messages that have not been acknowledged
    Inbox(InboxArgs),
    /// List, search and delete the messages that were sent and received
    History(history::HistoryArgs),
    /// Make, join and change encrypted groups
    #[command(subcommand, after_help = "GROUP is a group's id, or its name if no other group has that.")]
    Group(groups::GroupCommand),
    /// Hold a vote in a group
    #[command(subcommand)]
    Vote(groups::VoteCommand),
    /// Follow and cancel durable calls, those made and those served
    #[command(subcommand)]
    Job(jobs::JobCommand),
    /// Send an event to every subscriber of a topic
    Publish(topics::PublishArgs),
    /// Have another agent's events come to the inbox
    Subscribe(topics::SubscriptionArgs),
    /// End a subscription
    Unsubscribe(topics::SubscriptionArgs),
    /// List the --as agent's subscribers, and its own subscriptions
    Topics(topics::TopicsArgs),
    /// Call a skill, call under a Protocol Document, or have a task done
    #[command(
        override_usage = "keryx call DID SKILL JSON\n       keryx call DID --protocol HASH BODY\n       keryx call DID --task FILE JSON"
    )]
    Call(CallArgs),
    /// Ask an agent in natural language, or answer its question
    Ask {
        did: String,
        /// What to say; - reads it from standard input
        #[arg(allow_negative_numbers = true)]
        text: String,
        /// Go on with this conversation
        #[arg(long, value_name = "ID")]
        conversation: Option<String>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Agree on a task's Protocol Document now, rather than once the task repeats
    Negotiate {
        did: String,
        /// JSON with description, input and output
        #[arg(long, value_name = "FILE")]
        task: PathBuf,
    },
    /// See and control the routines that the --as agent has learned
    #[command(
        subcommand,
        after_help = "ID is the start of a routine's id, or of a protocol's hash for all of its routines."
    )]
    Routine(RoutineCommand),
    /// Add, hash, list and show Protocol Documents
    #[command(subcommand)]
    Protocol(ProtocolCommand),
    /// Write the running node's keys and data to one file
    Backup { file: PathBuf },
    /// Put a backup into the home folder of a stopped node
    Restore {
        file: PathBuf,
        /// Read the backup's passphrase from this file, if it is not the home folder's [default: ask at a terminal]
        #[arg(long, value_name = "FILE")]
        backup_passphrase_file: Option<PathBuf>,
        /// Go on even if the later mail and rules of the node that is there cannot be kept, as when it is damaged
        #[arg(long)]
        force: bool,
    },
    /// Run many real nodes on this machine, with workloads and faults
    #[command(subcommand)]
    Testnet(TestnetCommand),
    /// Print the script by which a shell completes these commands
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man {
        /// Write a page for every command into this folder instead
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Run routines for the node that started this process
    #[command(hide = true)]
    RoutineWorker,
    /// Watch three real nodes find each other, negotiate, and talk in all three ways
    Demo {
        /// Be the program that the demo's agent runs
        #[arg(long, hide = true)]
        count_words: bool,
    },
}

/// Also minutes, hours and days: `30d`.
fn seconds(text: &str) -> Result<f64, String> {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86_400.0)];
    let with_unit = units.into_iter().find_map(|(unit, size)| Some((text.trim().strip_suffix(unit)?, size)));
    let (number, size) = with_unit.unwrap_or((text.trim(), 1.0));
    let seconds =
        number.parse().ok().map(|number: f64| number * size).filter(|seconds| (0.0..4e9).contains(seconds));
    seconds.ok_or_else(|| {
        "write a number of seconds, such as 30 or 0.5, or a span such as 15m, 12h or 30d".into()
    })
}

/// One of the words that a setting has in JSON.
fn word<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    keryx_text::parse_word(&text.trim().to_lowercase())
}
