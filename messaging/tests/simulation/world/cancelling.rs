//! Alice takes messages back.

use keryx_identity::{Blob, Hash};
use keryx_messaging::{
    Parcel,
    mailbox::{self, Swap},
    outbox::{self, Sealed},
};
use rand::RngExt;

use super::{ALICE, BOB, DIDS, Effect, Fault, Packet, World, lane};

impl World {
    pub(super) fn cancel_one(&mut self) {
        let open = outbox::entries(&self.machines[ALICE].synced, DIDS[ALICE], 0, 1000).unwrap();
        let open: Vec<_> = open.into_iter().filter(|entry| entry.state.is_unsettled()).collect();
        if let Some(entry) = open.get(self.rng.random_range(0..=open.len())) {
            self.model.excuse(entry.id);
            let shown =
                self.machines[ALICE].write(|txn| outbox::cancel(txn, DIDS[ALICE], entry.id, self.now));
            self.machines[ALICE].after_sync(Effect::Shown(shown.into_iter().collect()));
        }
    }

    pub(super) fn close_live(&mut self) {
        let offered = if self.fault == Some(Fault::LiveOffersAreForgotten) { 0 } else { self.offered };
        let shown =
            self.machines[ALICE].write(|txn| outbox::close_live(txn, DIDS[ALICE], DIDS[BOB], offered));
        self.machines[ALICE].after_sync(Effect::Shown(shown.unwrap()));
    }

    pub(super) fn replace(&mut self, host: usize) {
        let lane = lane(host);
        let Some(replacement) = outbox::next_replacement(&self.machines[ALICE].synced, &lane).unwrap() else {
            return;
        };
        let envelope = self.seal(Parcel { messages: replacement.messages(), ..Parcel::default() });
        let digest = Hash::of(&envelope);
        let new =
            self.machines[ALICE].write(|txn| outbox::sealed_replacement(txn, &lane, &replacement, digest));
        if let Some(new) = new.unwrap() {
            let packet = Packet::Replace { envelope, old: replacement.old, new };
            self.machines[ALICE].after_sync(Effect::Send(host, Box::new(packet)));
        }
    }

    pub(super) fn on_replace(
        &mut self,
        host: usize,
        envelope: &Blob,
        old: Sealed,
        new: Sealed,
    ) -> Option<Packet> {
        let quota = self.quota;
        let swap =
            self.machines[host].write(|txn| mailbox::replace(txn, DIDS[BOB], old.digest, envelope, quota));
        let swap = if self.fault == Some(Fault::HostDeniesAFetch) { Swap::Unseen } else { swap.ok()? };
        Some(Packet::Replaced { old, new, swap })
    }
}
