//! The arguments for topics.

use clap::{Args, Subcommand};

use super::Delivery;

#[derive(Args)]
pub(crate) struct PublishArgs {
    /// The topic: letters, digits, '-', '_' and '.'
    pub(crate) topic: String,
    /// The event; without it, or as -, all of standard input
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    pub(crate) event: Option<String>,
    /// Publish each line of standard input as an event
    #[arg(long, conflicts_with = "event")]
    pub(crate) lines: bool,
    #[command(flatten)]
    pub(crate) delivery: Delivery,
}

#[derive(Args)]
pub(crate) struct SubscriptionArgs {
    /// The publisher
    pub(crate) did: String,
    /// Its topic
    pub(crate) topic: String,
}

#[derive(Args)]
pub(crate) struct TopicsArgs {
    #[command(subcommand)]
    pub(crate) command: Option<TopicsCommand>,
}

#[derive(Subcommand)]
pub(crate) enum TopicsCommand {
    /// End another agent's subscription; it may subscribe again unless the policy keeps it out
    Drop {
        /// The subscriber
        did: String,
        /// The topic
        topic: String,
    },
}
