//! The arguments of `keryx history`.

use clap::Args;

#[derive(Args)]
pub(crate) struct HistoryArgs {}
