//! What the machines send each other, and what each does with it.

use keryx_identity::{Blob, Hash, cbor};
use keryx_messaging::{
    Chunk, Code, HeldChunks, Outcome, Parcel, Path, Receipt,
    courier::{Answer, Load, next_load},
    inbox::{self, Arrival, SenderStatus, Wanted},
    mailbox,
    outbox::{self, File},
    store::Txn,
};
use rand::{RngExt, seq::SliceRandom};

use super::{ALICE, BOB, DIDS, Effect, Fault, Note, Packet, WEEK, World, lane};

struct Taken {
    receipts: Vec<Receipt>,
    must_wait: bool,
}

impl World {
    pub(super) fn offer_live(&mut self, agent: usize) {
        let from = DIDS[agent];
        let to = DIDS[1 - agent];
        if agent == ALICE {
            self.machines[ALICE].write(|txn| outbox::open_live(txn, from, to)).unwrap();
            self.sync(ALICE);
        }
        let db = &self.machines[agent].synced;
        let (messages, end) = outbox::batch(db, from, to, 0).unwrap();
        self.offered = self.offered.max(end);
        let mut parcel =
            Parcel { messages, receipts: inbox::owed(db, from, to, None).unwrap(), ..Parcel::default() };
        parcel.messages.truncate(self.rng.random_range(1..8));
        if let Some(file) = outbox::next_file(db, from, to, 0).unwrap().filter(|file| file.accepted) {
            parcel.chunks.push(chunk(&file));
            parcel.messages.push(file.message);
        }
        self.network.push((agent, 1 - agent, Packet::Live(parcel)));
    }

    pub(super) fn deposit(&mut self, agent: usize, host: usize) {
        let db = &self.machines[agent].synced;
        let lane = &mut self.lanes[host - 2];
        let (parcel, expires, note) = if agent == BOB {
            let parcel = Parcel {
                receipts: inbox::owed(db, DIDS[BOB], DIDS[ALICE], None).unwrap(),
                ..Parcel::default()
            };
            (parcel.clone(), self.now + WEEK, Note::Receipts(parcel))
        } else {
            match next_load(db, lane, |_| HeldChunks::default()).unwrap() {
                Some(Load::Messages(messages)) => {
                    let until = messages.last().unwrap().link().until;
                    (Parcel { messages, ..Parcel::default() }, until, Note::Messages(lane.clone()))
                }
                Some(Load::Chunk { file, .. }) => (
                    Parcel { chunks: vec![chunk(&file)], ..Parcel::default() },
                    file.message.expires,
                    Note::Chunk(lane.clone(), file),
                ),
                None => return,
            }
        };
        if !parcel.is_empty() {
            let envelope = self.seal(parcel);
            let packet =
                |note| Packet::Deposit { envelope: envelope.clone(), expires, note, run: self.runs[agent] };
            let Note::Messages(lane) = &note else { return self.network.push((agent, host, packet(note))) };
            if self.machines[ALICE]
                .write(|txn| outbox::sealed(txn, lane, Hash::of(&envelope)))
                .unwrap()
                .is_some()
            {
                self.machines[ALICE].after_sync(Effect::Send(host, Box::new(packet(note))));
            }
        }
    }

    /// Sealing gives every envelope a digest of its own.
    pub(super) fn seal(&mut self, parcel: Parcel) -> Blob {
        cbor::to_vec(&(self.rng.random::<u64>(), parcel)).into()
    }

    pub(super) fn check_deposits(&mut self, host: usize) {
        let lane = self.lanes[host - 2].clone();
        let alice = &self.machines[ALICE].synced;
        let at_host = &self.machines[host].synced;
        let missing = |digest| !mailbox::holds(at_host, DIDS[BOB], digest).unwrap();
        let envelopes: Vec<_> = outbox::deposits(alice, &lane, 0, 1000)
            .unwrap()
            .into_iter()
            .filter(|deposit| missing(deposit.digest))
            .collect();
        let chunks: Vec<_> = outbox::chunk_deposits(alice, &lane)
            .unwrap()
            .into_iter()
            .filter(|(_, digest)| missing(*digest))
            .collect();
        let forget = |txn: &mut Txn<'_>| {
            envelopes.iter().try_for_each(|deposit| outbox::forget_deposit(txn, &lane, deposit))?;
            chunks.iter().for_each(|(chunk, _)| outbox::forget_chunk(txn, &lane, *chunk));
            Ok(())
        };
        self.machines[ALICE].write(forget).unwrap();
        self.sync(ALICE);
        self.lanes[host - 2] = self::lane(host);
    }

    pub(super) fn fetch(&mut self, agent: usize, host: usize) {
        let envelopes = self.hand_out(agent, host);
        self.network.push((host, agent, Packet::Mail(envelopes)));
    }

    /// A host need not hand over all that it has, or in order.
    pub(super) fn fetch_some(&mut self, agent: usize, host: usize) {
        let mut envelopes = self.hand_out(agent, host);
        envelopes.shuffle(&mut self.rng);
        envelopes.truncate(self.rng.random_range(1..4));
        self.network.push((host, agent, Packet::Mail(envelopes)));
    }

    /// What was shown by the host's last sync.
    fn hand_out(&mut self, agent: usize, host: usize) -> Vec<Blob> {
        self.machines[host].write(|txn| mailbox::show(txn, DIDS[agent])).unwrap();
        if self.rng.random_bool(0.8) || self.network.is_empty() {
            self.sync(host);
        }
        mailbox::fetch(&self.machines[host].synced, DIDS[agent], 0).unwrap().0
    }

    pub(super) fn carry_one(&mut self) {
        if self.network.is_empty() {
            return;
        }
        let index = self.rng.random_range(0..self.network.len());
        let (from, to, packet) = if self.rng.random_bool(0.15) {
            self.network[index].clone()
        } else {
            self.network.swap_remove(index)
        };
        if !self.rng.random_bool(0.15) {
            self.receive(from, to, packet);
        }
    }

    pub(super) fn receive(&mut self, from: usize, to: usize, packet: Packet) {
        if self.cut_off[from] || self.cut_off[to] {
            return;
        }
        let now = self.machines[to].clock(self.now);
        let quota = self.quota;
        let reply = match packet {
            Packet::Offer { parcel, attempt } => {
                let Taken { receipts, must_wait } = self.take(to, parcel, Path::Direct);
                let deferred = must_wait.then(|| Code::StorageFull.because("no room"));
                Some(Packet::Answer { answer: Answer { receipts, deferred }, attempt })
            }
            Packet::Answer { answer, attempt } => return self.on_answer(to, answer, attempt),
            Packet::Live(parcel) => {
                let paid = Parcel { receipts: parcel.receipts.clone(), ..Parcel::default() };
                let receipts = self.take(to, parcel, Path::Direct).receipts;
                Some(if to == BOB {
                    Packet::Live(Parcel { receipts, ..Parcel::default() })
                } else {
                    Packet::Paid(paid)
                })
            }
            Packet::Paid(parcel) | Packet::Deposited { note: Note::Receipts(parcel), .. } => self.machines
                [BOB]
                .write(|txn| inbox::paid(txn, DIDS[BOB], DIDS[ALICE], &parcel.receipts))
                .map(|()| None)
                .unwrap(),
            Packet::Deposit { envelope, expires, note, run } => {
                let digest = self.machines[to]
                    .write(|txn| mailbox::deposit(txn, DIDS[1 - from], &envelope, expires, quota, now));
                digest.ok().map(|digest| Packet::Deposited { digest, note, run })
            }
            Packet::Deposited { digest, note, run } => {
                let note = |txn: &mut Txn<'_>| match &note {
                    _ if run != self.runs[ALICE] => Ok(Vec::new()),
                    Note::Chunk(lane, file) => {
                        outbox::chunk_deposited(txn, lane, (file, 0), &HeldChunks::default(), digest)
                    }
                    Note::Messages(lane) => outbox::deposited(txn, lane, digest),
                    Note::Receipts(_) => Ok(Vec::new()),
                };
                let changed = self.machines[ALICE].write(note).unwrap();
                self.machines[ALICE].after_sync(Effect::Shown(changed));
                None
            }
            Packet::Replace { envelope, old, new } => self.on_replace(to, &envelope, old, new),
            Packet::Replaced { old, new, swap } => {
                let changed =
                    self.machines[ALICE].write(|txn| outbox::replaced(txn, &lane(from), &old, &new, swap));
                self.machines[ALICE].after_sync(Effect::Shown(changed.unwrap()));
                None
            }
            Packet::Mail(envelopes) => {
                let taken = envelopes.iter().filter(|envelope| {
                    !self
                        .take(to, cbor::from_slice::<(u64, Parcel)>(envelope).unwrap().1, Path::Mailbox)
                        .must_wait
                });
                Some(Packet::Acknowledge(taken.map(|envelope| Hash::of(envelope)).collect()))
            }
            Packet::Acknowledge(digests) => self.machines[to]
                .write(|txn| mailbox::acknowledge(txn, DIDS[from], &digests))
                .map(|()| None)
                .unwrap(),
        };
        let early = self.fault
            == Some(if to == BOB { Fault::RecipientAnswersBeforeSync } else { Fault::HostAnswersBeforeSync });
        match reply {
            Some(reply) if early && to != ALICE => self.network.push((to, from, reply)),
            Some(reply) => self.machines[to].after_sync(Effect::Send(from, Box::new(reply))),
            None => {}
        }
    }

    /// What the node's intake does with a parcel.
    fn take(&mut self, agent: usize, mut parcel: Parcel, path: Path) -> Taken {
        if self.fault == Some(Fault::OrderIsIgnored) {
            parcel.messages.iter_mut().for_each(|message| message.after = None);
        }
        let to = DIDS[agent];
        let from = DIDS[1 - agent];
        let now = self.machines[agent].clock(self.now);
        let arrival = Arrival {
            from,
            to,
            path,
            admission: SenderStatus::Allowed,
            room: self.room,
            was_sent: outbox::was_sent,
        };
        let rule = |txn: &mut Txn<'_>| {
            let changed = outbox::apply(txn, to, from, &parcel.receipts, path)?;
            for notice in parcel.receipts.iter().filter(|receipt| receipt.outcome == Outcome::Withdrawn) {
                inbox::abandon(txn, to, from, notice.position)?;
            }
            let intake = inbox::receive(txn, &arrival, parcel.messages, now)?;
            let mut receipts = intake.receipts;
            let mut deferred = intake.deferred.is_some();
            for chunks in parcel.chunks.chunk_by(|one, next| one.position == next.position) {
                match inbox::wants(txn, to, from, chunks)? {
                    Wanted::Yes(id, new) => receipts.extend(inbox::chunks_synced(txn, to, id, &new)?),
                    wanted => deferred |= wanted == Wanted::Later,
                }
            }
            if path == Path::Mailbox {
                inbox::owe(txn, to, from, &receipts, now)?;
            }
            Ok((changed, receipts, deferred))
        };
        let (changed, receipts, deferred) = self.machines[agent].write(rule).unwrap();
        self.machines[agent].after_sync(Effect::Shown(changed));
        Taken { receipts, must_wait: deferred }
    }
}

pub(super) fn chunk(file: &File) -> Chunk {
    Chunk { position: file.message.position, index: 0, data: b"f"[..].into() }
}
