//! The arguments for receipts and statements.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use keryx_node::{Period, Timestamp};

use super::history::{end_time, time};

#[derive(Args)]
pub(crate) struct PeriodArgs {
    /// Only from this time on: 2030-01-31 (UTC), 2030-01-31T18:00:00+01:00, or an age such as 12h or 7d
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only up to this time, or to the end of this date
    #[arg(long, value_name = "TIME", value_parser = end_time)]
    until: Option<Timestamp>,
}

#[derive(Subcommand)]
pub(crate) enum ReceiptCommand {
    /// List the receipts for the --as agent's priced calls, oldest first; --json exports them
    List(PeriodArgs),
    /// Let a partner call priced skills again, whatever it has left unsigned
    Waive {
        /// The partner as `statement` names it, or one of its agents
        who: String,
    },
}

#[derive(Args)]
pub(crate) struct StatementArgs {
    /// Sum what `receipt list --json` has printed, on any nodes, and no node's own receipts
    #[arg(value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) period: PeriodArgs,
    /// Sum the receipts of all of this node's agents
    #[arg(long, conflicts_with = "files")]
    pub(crate) all: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "with_receipts")]
    pub(crate) csv: bool,
    /// With --json, put each line's receipts in it, so that `verify` can check its sums
    #[arg(long)]
    pub(crate) with_receipts: bool,
}

impl From<PeriodArgs> for Period {
    fn from(PeriodArgs { since, until }: PeriodArgs) -> Self {
        Self { since, until }
    }
}
