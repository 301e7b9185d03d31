//! The arguments of `keryx testnet`.

use std::{net::IpAddr, path::PathBuf};

use clap::{Args, Subcommand};
use keryx_testnet::Mode;

use super::word;

#[derive(Subcommand)]
pub(crate) enum TestnetCommand {
    /// Start a network for your own nodes and agents to join; Ctrl-C deletes it
    Up(UpArgs),
    /// Run a scenario, and write summary.json, events.csv and report.html; fails if an expectation does
    Run(RunArgs),
    #[command(hide = true)]
    Node,
    #[command(hide = true)]
    Drive,
}

#[derive(Args)]
pub(crate) struct UpArgs {
    /// How many; one in fifty serves a relay and a mailbox
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub(crate) nodes: usize,
    /// Where they run: memory, loopback or processes [default: loopback, or memory above 100 nodes]
    #[arg(long, value_parser = word::<Mode>)]
    pub(crate) mode: Option<Mode>,
    /// This machine's address, for a testnet on several machines
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub(crate) listen: IpAddr,
    /// A node of a testnet elsewhere, to be one network with
    #[arg(long, value_name = "ADDR")]
    pub(crate) join: Vec<String>,
    /// The network's name
    #[arg(long, value_name = "NAME", default_value = "keryx")]
    pub(crate) network: String,
    /// Fixes the keys [default: random]
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    /// A TOML file
    pub(crate) scenario: PathBuf,
    /// The folder for the results [default: results/NAME]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Set one of the scenario's [params]; the swept one takes a list, as in nodes=50,100
    #[arg(long, value_name = "NAME=VALUE")]
    pub(crate) set: Vec<String>,
    /// In place of the scenario's
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    /// A real model in place of the scenario's; its key is read from KERYX_MODEL_KEY
    #[arg(long, value_name = "URL", requires = "model")]
    pub(crate) model_url: Option<String>,
    /// The model's name there
    #[arg(long, value_name = "NAME", requires = "model_url")]
    pub(crate) model: Option<String>,
    /// Answer from the model.jsonl of an earlier run, and call no model
    #[arg(long, value_name = "FILE")]
    pub(crate) replay: Option<PathBuf>,
    /// Keep the runs that were finished, and the model's replies
    #[arg(long)]
    pub(crate) resume: bool,
}
