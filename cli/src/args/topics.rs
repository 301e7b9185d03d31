//! The arguments for topics.

use clap::Args;

#[derive(Args)]
pub(crate) struct PublishArgs {}

#[derive(Args)]
pub(crate) struct SubscriptionArgs {}

#[derive(Args)]
pub(crate) struct TopicsArgs {}
