//! Networks of real Keryx nodes on one machine, with faults, workloads and reports.
//!
//! ```
//! use keryx_testnet::{Layout, Testnet};
//!
//! # #[tokio::main] async fn main() -> keryx_node::Result<()> {
//! let net = Testnet::new(Layout::hosted(5))?;
//! net.start().await?;
//! let alice = net.node(3)?.default_agent();
//! let bob = net.node(4)?.default_agent().did();
//! net.crash(&[4]).await;
//! let sent = alice.send(bob, "hello").await?;
//! alice.wait(sent.id, keryx_node::State::Stored).await?;
//! net.restart(&[4]).await?;
//! alice.wait(sent.id, keryx_node::State::Delivered).await?;
//! net.close().await;
//! # Ok(()) }
//! ```

mod agora;
mod dice;
mod fabric;
mod layout;
mod member;
mod model;
mod model_handle;
mod namespaces;
mod network;
mod notes;
mod plan;
mod report;
mod roles;
mod run;
mod scenario;
mod stats;

pub use fabric::Shape;
pub use layout::{Group, Layout, MisbehaviourKind, Mode, Nat, Negotiation};
pub use member::process::serve_node;
pub use network::{Progress, Testnet};
pub use report::{Estimate, Fit, Point, Projection, Summary, Verdict};
pub use run::{Experiment, Options, serve_driver};
pub use scenario::Scenario;
