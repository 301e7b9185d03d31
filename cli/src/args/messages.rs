//! The arguments for sending and reading messages.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use keryx_node::State;

use super::seconds;

#[derive(Args)]
pub(crate) struct SendArgs {
    /// An agent, or a group
    #[arg(value_name = "DID|GROUP")]
    pub(crate) did: String,
    /// The message; without it, or as -, all of standard input
    #[arg(group = "source", allow_negative_numbers = true)]
    pub(crate) text: Option<String>,
    /// Send a file, in checked chunks that resume after any break
    #[arg(long, group = "source", value_name = "FILE")]
    pub(crate) file: Option<PathBuf>,
    /// Send each line of standard input as a message
    #[arg(long, group = "source")]
    pub(crate) lines: bool,
    /// The media type of the message
    #[arg(long, value_name = "TYPE")]
    pub(crate) content_type: Option<String>,
    /// The message that this one answers, in whose thread it then is
    #[arg(long, value_name = "ID")]
    pub(crate) reply_to: Option<String>,
    /// In a group, a member whom the message addresses
    #[arg(long, value_name = "WHO", conflicts_with = "file")]
    pub(crate) mention: Vec<String>,
    /// Make it a question whose answer should fit this JSON Schema; the console shows a form
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    pub(crate) schema: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) delivery: Delivery,
}

#[derive(Args)]
pub(crate) struct Delivery {
    /// Name the message, so that for 7 days sending it again is harmless
    #[arg(long, value_name = "KEY")]
    pub(crate) id: Option<String>,
    /// Keep trying for this long [default: 7 days]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    pub(crate) ttl: Option<f64>,
    /// Return at this state or a later one [default: queued]
    #[arg(long, value_enum, value_name = "STATE")]
    pub(crate) wait: Option<Goal>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Goal {
    /// Synced to this node's disk
    Queued,
    /// Synced at a mailbox
    Stored,
    /// Synced in the recipient's inbox
    Delivered,
    /// Acknowledged by the recipient
    Processed,
}

impl From<Goal> for State {
    fn from(goal: Goal) -> Self {
        match goal {
            Goal::Queued => Self::Queued,
            Goal::Stored => Self::Stored,
            Goal::Delivered => Self::Delivered,
            Goal::Processed => Self::Processed,
        }
    }
}

#[derive(Subcommand)]
pub(crate) enum OutboxCommand {
    /// Stop trying to deliver a message
    Cancel { id: String },
}

#[derive(Args)]
pub(crate) struct InboxArgs {
    /// Cover every local agent
    #[arg(long)]
    pub(crate) all: bool,
    /// Keep printing messages as they arrive
    #[arg(long, short)]
    pub(crate) follow: bool,
    /// Acknowledge each message after printing it
    #[arg(long)]
    pub(crate) ack: bool,
    #[command(subcommand)]
    pub(crate) command: Option<InboxCommand>,
}

#[derive(Subcommand)]
pub(crate) enum InboxCommand {
    /// Copy a received file to a new file on this machine; it acknowledges nothing
    Save { id: String, file: PathBuf },
    /// Take messages out of the inbox, and tell their senders that they were processed
    Ack {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}
