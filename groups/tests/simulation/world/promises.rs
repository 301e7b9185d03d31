//! What must hold after every step.

use std::time::Duration;

use keryx_groups::{Edit, Outgoing, Shown};
use keryx_identity::{Blob, Signed, cbor};
use keryx_messaging::{MessageId, store::Changes};
use minicbor::Decode;

use super::World;
use crate::{
    agent::{CHANGES, Disk, ENTRIES},
    model::Said,
    wire::{self, Change, Link, Part},
};

/// How long an entry may wait for one that it names.
const PATIENCE: Duration = Duration::from_hours(1);

#[derive(Decode)]
#[cbor(map)]
struct StoredChange(#[n(0)] Blob);

impl World {
    /// Syncs a transaction, and tells the model what it holds. Returns the changes that are new to the agent.
    pub(super) fn commit(&mut self, at: usize, changes: Changes) -> Vec<Link> {
        let now = self.agents[at].clock(self.now);
        let mut links = Vec::new();
        let mut ids = Vec::new();
        // In the order of their keys, changes come before entries, and each after its parent.
        for (key, row) in changes.iter().filter_map(|(key, row)| Some((key, row.as_ref()?))) {
            if key[0] == CHANGES {
                let StoredChange(bytes) = cbor::from_slice(row).unwrap();
                let change = Signed::<Change>::from_trusted(bytes.clone()).unwrap();
                let link = wire::link_of(&change);
                if !self.model.rosters.contains_key(&link) {
                    self.trace(format_args!(
                        "    {link:?} after {:?}: {:?} {:?}",
                        change.parent, change.steps, change.keys
                    ));
                    self.model.add_change(bytes);
                }
                links.push(link);
            } else if key[0] == ENTRIES {
                let bytes: Blob = cbor::from_slice(row).unwrap();
                let id = wire::id_of(&bytes);
                if !self.model.entries.contains_key(&id) {
                    self.model.add_entry(id, bytes);
                }
                ids.push(id);
            }
        }
        let agent = &mut self.agents[at];
        agent.disk.changes.extend(&links);
        agent.disk.entries.extend(ids.into_iter().map(|id| (id, now)));
        agent.commit(changes);
        if agent.disk.rows.is_empty() {
            agent.disk = Disk::default();
        }
        links
    }

    /// `heads` are the changes that the agent may have followed in the step.
    pub(super) fn show(&mut self, at: usize, heads: &[Link], shown: &Shown) {
        let id = shown.place.1;
        let entry = &self.model.entries[&id];
        let agent = &self.agents[at];
        assert!(!agent.disk.shown.contains(&id), "a message is repeated: {id} at {at}");
        assert_eq!((shown.place.0, shown.author), (entry.time, entry.signer()), "the order differs");
        if shown.vote.is_none() && self.liar.is_none_or(|liar| self.did(liar) != shown.author) {
            let piece =
                |piece| keryx_groups::file_piece(&agent.disk.rows, agent.did(), self.group, piece).unwrap();
            let file = shown.pieces.iter().flat_map(|place| piece(*place).to_vec()).collect();
            let said = Said { author: shown.author, text: shown.content.body.clone(), file };
            assert!(self.model.said.get(&id) == Some(&said), "a message was never written: {id} at {at}");
        }
        let rosters = || {
            heads
                .iter()
                .map(|head| &self.model.rosters[head])
                .filter(|roster| roster.members.contains_key(&agent.did()))
        };
        let has_waited =
            |id| agent.disk.entries.get(id).is_some_and(|since| *since + PATIENCE <= agent.clock(self.now));
        for ((_, earlier), _) in entry.seen.iter().filter(|_| !has_waited(&id) && shown.author != agent.did())
        {
            let is_due = self.model.said.contains_key(earlier)
                && rosters().all(|roster| roster.may_read(agent.did(), &self.model.entries[earlier]))
                && self.is_kept_by_all(*earlier)
                && !has_waited(earlier);
            assert!(
                !is_due || agent.disk.shown.contains(earlier),
                "an answer came first: {id} before {earlier} at {at}"
            );
        }
        self.agents[at].disk.shown.insert(id);
    }

    fn is_kept_by_all(&self, id: MessageId) -> bool {
        self.agents
            .iter()
            .filter(|agent| agent.disk.entries.contains_key(&id))
            .all(|agent| keryx_groups::group_of(&agent.disk.rows, agent.did(), id).unwrap().is_some())
    }

    /// A new message comes after all that its author has been shown, and leads back to the last of that.
    pub(super) fn check_place(&self, at: usize, id: MessageId) {
        let place = |id: &MessageId| (self.model.entries[id].time, *id);
        let shown = self.agents[at].disk.shown.iter().filter(|id| self.model.entries.contains_key(id));
        let Some(last) = shown.map(place).max() else { return };
        assert!(last.0 < place(&id).0, "a message is ordered before one that its author had seen");
        let mut named = std::collections::BTreeSet::from([place(&id)]);
        while let Some(next) = named.pop_last().filter(|next| *next >= last) {
            if next == last {
                return;
            }
            named.extend(
                self.model.entries.get(&next.1).iter().flat_map(|entry| &entry.seen).map(|seen| seen.0),
            );
        }
        panic!("a message does not name what its author had seen");
    }

    /// Each member that an author takes to have its message has it, unless that was restored since.
    pub(super) fn check_confirmations(&self, at: usize) {
        let Some(roster) = self.roster(at) else { return };
        let info = self.info(at);
        let own = self
            .model
            .said
            .iter()
            .filter(|(id, said)| said.author == self.did(at) && self.has_shown(at, **id));
        for (id, _) in own {
            let entry = &self.model.entries[id];
            let written =
                keryx_groups::OwnMessages::new(&self.agents[at].disk.rows, self.did(at), self.group)
                    .and_then(|own| own.get(*id))
                    .unwrap();
            for agent in self.agents.iter().filter(|agent| !agent.was_restored) {
                let did = agent.did();
                let is_for_it = info.members.contains(&did)
                    && roster.may_read(did, entry)
                    && roster.members[&did].since <= entry.change.0;
                let is_confirmed = is_for_it && !written.unconfirmed.contains(&did);
                assert!(
                    !is_confirmed || agent.disk.entries.contains_key(id),
                    "{id} is wrongly confirmed to {at}"
                );
            }
        }
    }

    /// An edit that was accepted has taken effect, unless the admin says that it waits.
    pub(super) fn check_edits(&self, at: usize, edits: &[Edit]) {
        let roster = self.roster(at).unwrap();
        let is_waiting = !self.info(at).waiting.is_empty();
        for edit in edits {
            let is_done = match edit {
                Edit::Add(did, role) => roster.members.get(did).is_some_and(|member| member.role == *role),
                Edit::Remove(did) => !roster.members.contains_key(did),
                Edit::HandOver(did) => roster.admin() == *did,
                Edit::Deputy(deputy) => roster.deputy == *deputy,
                Edit::Rename(name) => roster.name == *name,
                Edit::ShareHistory(is_shared) => roster.shares_history == *is_shared,
                _ => false,
            };
            assert!(is_done || is_waiting, "an edit was lost: {edit:?}");
        }
    }

    /// Opens a packet with every key there is. `heads` are the changes that its sender may have followed in the step.
    pub(super) fn check_packet(&self, at: usize, heads: &[Link], packet: &Outgoing) {
        let rosters = || heads.iter().map(|head| &self.model.rosters[head]);
        let is_former = |did| !rosters().any(|roster| roster.members.contains_key(did));
        for part in wire::unpack(&packet.packet) {
            let Part::Sealed(epoch, frame) = part else { continue };
            let (key, holders) = &self.model.keys[&epoch];
            assert!(!is_former(&packet.to), "a former member is sent something new by {at}");
            assert!(!holders.iter().any(is_former), "a former member has the key that {at} seals with");
            for bytes in key.open(self.group, &frame) {
                let entry = &self.model.entries[&wire::id_of(&bytes)];
                let may_read = rosters().any(|roster| roster.may_read(packet.to, entry));
                assert!(may_read, "a newcomer is sent something old by {at}");
            }
        }
    }
}
