//! Why a node or an agent cannot be reached, and what to do about it.

mod model;
mod other;
mod own;
mod proxy;
mod transports;

use keryx_messaging::{Code, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// For one step that asks the network. A dial gives up sooner.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(15);
const NEEDS_HOST: &str = "Nodes behind NATs cannot find or reach each other without a third. On a machine with an \
    open port, run `keryx run --serve relay,mailbox`, and start both nodes with --join and one of the addresses that \
    it prints. Or have one side forward UDP and TCP port 5379 (--upnp asks the router) and name it with --announce. \
    Within one LAN, --mdns is enough.";

/// How one check came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing is wrong.
    Ok,
    /// Something may not work, or not always.
    Warning,
    /// This is why something does not work.
    Failed,
}

/// One check of a diagnosis.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked, in one word.
    pub check: String,
    /// How it came out.
    pub verdict: Verdict,
    /// What was found. It may quote a peer.
    pub detail: String,
    /// What to do.
    pub advice: Option<String>,
}

impl Finding {
    /// A finding with no advice.
    pub fn new(check: &str, verdict: Verdict, detail: impl ToString) -> Self {
        Self { check: check.into(), verdict, detail: detail.to_string(), advice: None }
    }

    /// Says what to do about it.
    #[must_use]
    pub fn advise(self, advice: impl ToString) -> Self {
        Self { advice: Some(advice.to_string()), ..self }
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Code::Timeout.because(format_args!("no answer came within {PATIENCE:?}"));
    tokio::time::timeout(PATIENCE, work).await.map_err(late)?
}
