//! A member whose rules run as usual, and which also signs and sends whatever it likes.

use std::time::Duration;

use keryx_groups::{Arrived, Role};
use keryx_identity::{AgentKey, Blob, Hash, Signed};
use keryx_messaging::{MessageId, Path, Position, StreamId};
use rand::{RngExt, seq::IndexedRandom};

use super::World;
use crate::wire::{self, Body, Change, Entry, Link, NewKeys, Part, Step};

impl World {
    pub(super) fn lie(&mut self, liar: usize) {
        let Some(head) = self.agents[liar].head() else { return };
        let kind = self.random.random_range(0..9);
        self.trace(format_args!("{liar} lies in way {kind}"));
        let mut entry = self.draft(liar, Body::text("a lie"));
        let victim = self.random.random_range(0..self.agents.len());
        match kind {
            0 => {
                let other = Entry { body: Body::text("another lie"), ..entry.clone() };
                self.tell_some(liar, entry);
                self.tell_some(liar, other);
            }
            1 => self.tell_some(liar, entry),
            2 => {
                let nothing =
                    (entry.time - Duration::from_secs(1), MessageId::from_bytes(self.random.random()));
                entry.seen.push((nothing, head.0));
                self.tell_some(liar, entry);
            }
            3 => {
                entry.time =
                    entry.time + Duration::from_hours(*[1, 17, 25, 9000].choose(&mut self.random).unwrap());
                self.tell_some(liar, entry);
            }
            4 => self.write_under_an_old_change(liar, victim, entry),
            5 => self.forge_signatures(liar, victim, entry),
            6 | 7 => self.fork_as_former_admin(liar, victim, entry),
            _ => self.send_junk(liar, victim, entry),
        }
    }

    /// An entry as an agent's rules would write it now, in a stream of its own.
    pub(crate) fn draft(&mut self, at: usize, body: Body) -> Entry {
        let agent = &self.agents[at];
        let now = agent.clock(self.now);
        let latest =
            agent.disk.entries.keys().map(|id| self.model.entries[id].time).max().unwrap_or_default();
        Entry {
            group: self.group,
            change: agent.head().unwrap(),
            time: now.max(latest + Duration::from_millis(1)),
            sent_at: now,
            slot: Position { stream: StreamId::from_bytes(self.random.random()), sequence: 0 },
            seen: Vec::new(),
            body,
            salt: self.random.random(),
        }
    }

    pub(crate) fn sign(&self, at: usize, entry: Entry) -> Blob {
        wire::sign(&self.agents[at].key, &entry)
    }

    /// Under the newest key that the agent has ever had, whether or not its rules have erased it.
    pub(crate) fn seal(&self, at: usize, entries: Vec<Blob>) -> Vec<Part> {
        let newest = self.model.keys.values().rfind(|(_, holders)| holders.contains(&self.did(at)));
        newest.map(|(key, _)| key.seal(self.group, entries)).into_iter().collect()
    }

    /// Hands a packet to its recipient at once.
    pub(crate) fn inject(&mut self, from: usize, to: usize, parts: &[Part]) {
        self.inject_bytes(from, to, wire::pack(parts));
    }

    fn inject_bytes(&mut self, from: usize, to: usize, packet: Blob) {
        if self.agents[to].is_on {
            self.step(to, vec![Arrived { from: self.did(from), path: Path::Direct, packet }], None);
        }
    }

    fn tell_some(&mut self, liar: usize, entry: Entry) {
        let packet = wire::pack(&self.seal(liar, vec![self.sign(liar, entry)]));
        for to in 0..self.agents.len() {
            if to != liar && self.random.random_bool(0.4) {
                self.network.send(self.did(liar), self.did(to), packet.clone(), self.now, &mut self.random);
            }
        }
    }

    /// As a reader or after its removal, it goes on under a change that let it write.
    fn write_under_an_old_change(&mut self, liar: usize, victim: usize, entry: Entry) {
        let did = self.did(liar);
        let Some(change) =
            self.model.lineage(entry.change).find(|link| self.model.rosters[link].may_write(did))
        else {
            return;
        };
        let is_barred = self.roster(victim).is_none_or(|roster| !roster.may_write(did));
        let bytes = self.sign(liar, Entry { change, ..entry });
        self.inject(liar, victim, &self.seal(liar, vec![bytes.clone()]));
        let is_taken = self.model.entries.contains_key(&wire::id_of(&bytes));
        assert!(!is_barred || !is_taken, "a backdated entry was taken by {victim}");
    }

    /// The model refuses whatever of this is stored.
    fn forge_signatures(&mut self, liar: usize, victim: usize, entry: Entry) {
        let head = entry.change;
        let roster = &self.model.rosters[&head];
        let own = *self.did(liar).as_bytes();
        let admin = *roster.admin().as_bytes();
        if own == admin {
            return;
        }
        let as_admin = |bytes: &Blob| {
            let mut bytes = bytes.to_vec();
            let at = bytes.windows(own.len()).position(|window| window == own).unwrap();
            bytes[at..at + own.len()].copy_from_slice(&admin);
            Blob::from(bytes)
        };
        let mut changes = vec![self.forge_change(liar, head, vec![Step::Name("taken".into())], None)];
        if roster.deputy != Some(self.did(liar)) {
            changes.push(self.forge_change(liar, head, vec![Step::TakeOver], None));
        }
        let mut parts: Vec<_> = changes.iter().map(Part::change).collect();
        parts.push(Part::Update(wire::Update {
            change: as_admin(changes[0].bytes()),
            commit: None,
            welcome: None,
        }));
        let by_stranger = wire::sign(&AgentKey::from_seed(&[9; 32]), &entry);
        let by_admin = wire::misattribute(&self.agents[liar].key, &entry, roster.admin());
        // Twice, since a signature that has just been checked is not checked again.
        let mut forged = vec![by_admin.clone(), by_admin, by_stranger];
        forged.extend(self.model.entries.values().map(|honest| wire::swap(honest.bytes(), &entry)).take(3));
        parts.extend(self.seal(liar, forged));
        self.inject(liar, victim, &parts);
    }

    /// It goes on from when it was the admin, adds an author of its own, and writes as that.
    fn fork_as_former_admin(&mut self, liar: usize, victim: usize, entry: Entry) {
        let did = self.did(liar);
        let Some(head) = self.agents[victim].head() else { return };
        let Some(mut tip) = self.model.lineage(head).find(|link| self.model.rosters[link].admin() == did)
        else {
            return;
        };
        if tip == head || victim == liar {
            return;
        }
        let puppet = AgentKey::from_seed(&self.random.random());
        let mut parts = Vec::new();
        for steps in
            [vec![Step::Add(puppet.did(), Role::Member)], vec![Step::Name("taken".into())], Vec::new()]
        {
            let keys =
                NewKeys { is_restart: true, commit: Hash::of(b""), welcome: None, welcomed: Vec::new() };
            let change = self.forge_change(liar, tip, steps, Some(keys));
            tip = wire::link_of(&change);
            parts.push(Part::change(&change));
        }
        let by_puppet = wire::sign(&puppet, &Entry { change: tip, ..entry });
        parts.extend(self.seal(liar, vec![by_puppet]));
        self.inject(liar, victim, &parts);
        assert_ne!(self.agents[victim].head(), Some(tip), "a former admin has taken the group back");
    }

    pub(crate) fn forge_change(
        &self,
        at: usize,
        parent: Link,
        steps: Vec<Step>,
        keys: Option<NewKeys>,
    ) -> Signed<Change> {
        let time = self.agents[at].clock(self.now);
        Signed::new(&self.agents[at].key, Change { parent: Some(parent), time, steps, keys })
    }

    fn send_junk(&mut self, liar: usize, victim: usize, entry: Entry) {
        let junk: Blob = self.random.random::<[u8; 32]>()[..].into();
        let mut damaged = self.sign(liar, entry.clone()).to_vec();
        let at = self.random.random_range(0..damaged.len());
        damaged[at] ^= 1;
        let mut parts = self.seal(liar, vec![junk.clone(), damaged.into()]);
        parts.push(Part::Sealed(entry.change, junk.clone()));
        parts.push(Part::Sealed((u64::MAX, Hash::of(&junk)), junk.clone()));
        parts.push(Part::Update(wire::Update { change: junk.clone(), commit: None, welcome: None }));
        parts.push(Part::Join(wire::Join {
            package: junk.clone(),
            lineage: vec![junk.clone()],
            tips: Vec::new(),
        }));
        self.inject(liar, victim, &parts);
        self.inject_bytes(liar, victim, junk);
    }
}
