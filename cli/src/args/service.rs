//! The arguments of `keryx service`.

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum ServiceCommand {}
