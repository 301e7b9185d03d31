//! Taking in a parcel, from a live channel or out of an envelope.

use std::sync::Arc;

use keryx_identity::{Did, Timestamp};
use keryx_messaging::{
    Code, Error, Parcel, Path, Receipt, Result,
    inbox::{self, Admission, Arrival, Intake},
    outbox::{self, Entry},
    store::Txn,
};

use crate::{
    agent::AgentState,
    core::Core,
    discovery::Known,
    link::{Caller, wire::Reply},
    store::tables::CONTACTS,
};

/// A parcel that has passed the policy, ready for the writer thread.
pub(super) struct Incoming {
    arrival: Arrival,
    parcel: Parcel,
    /// The sender's record, if the parcel came by mailbox.
    sender: Option<Arc<Known>>,
    no_room: Option<Error>,
}

/// What came of an [`Incoming`].
pub(super) struct Taken {
    pub(super) from: Did,
    pub(super) sender: Option<Arc<Known>>,
    pub(super) admission: Admission,
    pub(super) intake: Intake,
    settled: Vec<Entry>,
}

impl Incoming {
    pub(super) fn new(
        core: &Core,
        agent: &AgentState,
        from: Did,
        path: Path,
        parcel: Parcel,
        sender: Option<Arc<Known>>,
    ) -> Result<Self> {
        if parcel.messages.len().max(parcel.receipts.len()) > Parcel::MAX_ITEMS {
            return Err(Code::TooLarge.because("a parcel holds at most 1024 messages and 1024 receipts"));
        }
        let limits = &core.config.limits;
        let admission = agent.profile().settings.policy.admit(&from, limits);
        let weight: u64 = parcel.messages.iter().map(|message| message.content.weight()).sum();
        let no_room = (weight > 0).then(|| core.store.ensure_room(weight).err()).flatten();
        let arrival = Arrival { from, to: agent.did, path, admission, max_body: limits.body_bytes };
        Ok(Self { arrival, parcel, sender, no_room })
    }

    pub(super) fn take(self, txn: &mut Txn<'_>, now: Timestamp) -> Result<Taken> {
        let Self { arrival, parcel, sender, no_room } = self;
        let Arrival { from, to, path, .. } = arrival;
        let settled = outbox::apply(txn, to, from, &parcel.receipts, path)?;
        let intake = match no_room {
            None => inbox::receive(txn, &arrival, parcel.messages, now)?,
            deferred => Intake { deferred, ..Intake::default() },
        };
        let refused = matches!(arrival.admission, Admission::Refused(_));
        if path == Path::Mailbox && !refused && !intake.receipts.is_empty() {
            inbox::owe(txn, to, from, &intake.receipts, now)?;
            // The receipts may have to outlive this run, and the sender's record in the DHT.
            if let Some(sender) = sender.as_ref().filter(|_| intake.delivered)
                && CONTACTS.get(txn, &from)?.is_none()
            {
                CONTACTS.put(txn, &from, &sender.row());
            }
        }
        Ok(Taken { from, sender, admission: arrival.admission, intake, settled })
    }
}

impl Taken {
    /// Tells whoever waits, once the transaction is synced.
    pub(super) fn announce(&self, core: &Arc<Core>, agent: &Arc<AgentState>, path: Path) {
        agent.outbox.changed(self.settled.iter().cloned());
        if self.intake.delivered {
            agent.inbox.send_replace(());
        }
        let refused = matches!(self.admission, Admission::Refused(_));
        if self.intake.released || (path == Path::Mailbox && !refused && !self.intake.receipts.is_empty()) {
            super::wake(core, agent, self.from);
        }
    }

    /// The receipts that were not written down, because their sender is not let in.
    pub(super) fn refusals(&self) -> Option<&[Receipt]> {
        (matches!(self.admission, Admission::Refused(_)) && !self.intake.receipts.is_empty())
            .then_some(&self.intake.receipts)
    }
}

pub(crate) async fn receive_live(core: &Arc<Core>, caller: Caller, parcel: Parcel) -> Result<Reply> {
    let Caller { did, agent, path } = caller;
    let (incoming, shared) = (Incoming::new(core, &agent, did, path, parcel, None)?, core.clone());
    let announce = move |taken: &Taken| taken.announce(&shared, &agent, path);
    let Taken { intake, .. } =
        core.store.write_then(|txn| incoming.take(txn, Timestamp::now()), announce).await?;
    Ok(Reply::Receipts(intake.receipts, intake.deferred))
}
