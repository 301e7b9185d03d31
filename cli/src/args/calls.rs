//! The arguments for calls, Protocol Documents and routines.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use super::Delivery;

#[derive(Args)]
pub(crate) struct CallArgs {
    /// The agent; with --any, the request
    #[arg(allow_negative_numbers = true)]
    pub(crate) did: String,
    /// The skill's name; with --protocol or --task, the request
    #[arg(
        value_name = "SKILL",
        allow_negative_numbers = true,
        required_unless_present = "any",
        conflicts_with = "any"
    )]
    pub(crate) first: Option<String>,
    /// The request [default: {}]; - reads it from standard input
    #[arg(value_name = "JSON", conflicts_with_all = ["protocol", "task"], allow_negative_numbers = true)]
    pub(crate) request: Option<String>,
    /// The SHA-256 of a Protocol Document, which is fetched if this node lacks it
    #[arg(long, value_name = "HASH")]
    pub(crate) protocol: Option<String>,
    /// Call any agent that serves --protocol, among this one's contacts and its owner's agents
    #[arg(long, requires = "protocol", conflicts_with_all = ["conversation", "durable"])]
    pub(crate) any: bool,
    /// Among these instead: a DID, a domain, owner:DID, role:NAME@DID, or anyone, which lets a stranger have the request
    #[arg(long, value_name = "WHO", requires = "any")]
    pub(crate) among: Vec<String>,
    /// What you want in your own shape: JSON with description, input and output
    #[arg(long, value_name = "FILE", conflicts_with_all = ["protocol", "durable"])]
    pub(crate) task: Option<PathBuf>,
    /// Go on with this conversation, under a multiround protocol
    #[arg(long, value_name = "ID", requires = "protocol", conflicts_with = "durable")]
    pub(crate) conversation: Option<String>,
    /// Send it like a message: an absent agent runs it on its return, and the reply comes to the inbox
    #[arg(long, conflicts_with_all = ["signed", "budget"])]
    pub(crate) durable: bool,
    #[command(flatten)]
    pub(crate) terms: Terms,
    #[command(flatten, next_help_heading = "With --durable")]
    pub(crate) delivery: Delivery,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum CardFormat {
    /// Keryx's own
    #[default]
    Card,
    /// A W3C Thing Description 1.1
    Thing,
}

/// What a live call may ask for besides its reply.
#[derive(Args)]
pub(crate) struct Terms {
    /// The most model tokens for this call and all that are made for it
    #[arg(long, value_name = "TOKENS")]
    pub(crate) budget: Option<u64>,
    /// Ask for a reply signed together with the request; `keryx verify` checks the --json output
    #[arg(long)]
    pub(crate) signed: bool,
    /// The most that the call may cost, such as '0.25 EUR' [default: what the agent's policy pays, or nothing]
    #[arg(long, value_name = "PRICE")]
    pub(crate) max_price: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum ProtocolCommand {
    /// Have the --as agent serve a document, and offer it to the network
    Add {
        file: PathBuf,
        /// JavaScript that defines function handle(request, skills)
        #[arg(long, value_name = "FILE")]
        routine: Option<PathBuf>,
    },
    /// Have the --as agent stop serving a document
    Remove { hash: String },
    /// Print a document's hashes; needs no node
    Hash { file: PathBuf },
    /// List the documents that this node has
    List,
    /// Print a document, fetching it from the network if need be
    Show {
        hash: String,
        /// An agent to ask first; a closed one gives it only to the callers that it allows
        #[arg(long, value_name = "DID")]
        from: Option<String>,
    },
}

#[derive(Subcommand)]
pub(crate) enum RoutineCommand {
    /// List each protocol's routines, and the model calls and tokens that they have saved
    List,
    /// Print a routine's source and guards
    Show { id: String },
    /// Let a pending or disabled routine answer
    #[command(visible_alias = "enable")]
    Approve { id: String },
    /// Have the model answer again, and learn no other routine
    Disable { id: String },
    /// Keep a routine through failures, spot checks and changes of skills
    Pin { id: String },
    /// Let a routine be retired again
    Unpin { id: String },
    /// Put your own JavaScript in the place of a protocol's routines
    Replace { id: String, file: PathBuf },
    /// Ask the next callers of a protocol's task to negotiate
    Invite { id: String },
    /// Delete a protocol's routines and recorded exchanges
    Forget { id: String },
}
