//! Letting a restored agent read its mailboxes first.
//!
//! It must doubt a job from before the restore that is offered live. The copy in a mailbox shows that the job has not run.

use std::{collections::BTreeSet, time::Duration};

use keryx_messaging::{Code, Parcel, Result, jobs, store::Read};
use libp2p::PeerId;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::Mail;
use crate::agents::AgentState;

/// How long an offer waits, before its sender is told to try again.
const WAIT: Duration = Duration::from_secs(5);
/// After this, a mailbox that is down holds up no mail.
const PATIENCE: Duration = Duration::from_mins(10);

pub(super) struct Backlog {
    since: Instant,
    /// The mailboxes that have been read in this run, or need not be.
    pub(super) read: watch::Sender<BTreeSet<PeerId>>,
}

impl Default for Backlog {
    fn default() -> Self {
        Self { since: Instant::now(), read: watch::Sender::default() }
    }
}

impl Mail {
    /// Fails if the parcel has a job that would be doubted, and a mailbox has yet to be read.
    pub(super) async fn await_backlog(&self, agent: &AgentState, parcel: &Parcel) -> Result<()> {
        let backlog = agent.extension::<Backlog>();
        let Some(oldest) = parcel.messages.iter().find(|message| message.content.is_job()) else {
            return Ok(());
        };
        if backlog.since.elapsed() > PATIENCE {
            return Ok(());
        }
        let did = agent.did;
        let now = self.store.clock.latest();
        let oldest = oldest.clone();
        if !self.store.peek(move |db: &dyn Read| jobs::may_have_run(db, did, &oldest, now)).await? {
            return Ok(());
        }
        let all_read = async {
            self.hosts.all_tried().await;
            let _ =
                backlog.read.subscribe().wait_for(|read| self.hosts.mailboxes.borrow().is_subset(read)).await;
        };
        let late =
            |_| Code::Overloaded.because("the agent was restored, and has yet to read one of its mailboxes");
        timeout(WAIT, all_read).await.map_err(late)
    }
}
