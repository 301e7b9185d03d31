//! A group's packets, and what is sealed or signed inside them, as far as a live member. Also a vote's export.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use keryx_groups::{Arrived, Command, Edit, Local, NewVote, Outcome, Post, Role, Secrets};
use keryx_identity::{AgentKey, Blob, Hash, Timestamp, cbor};
use keryx_messaging::{Content, GroupId, Path, channel::Aead, store::Txn};
use minicbor::{Decode, bytes::ByteArray};

use crate::signer::{Kind, LATER, NOW, OWN, PEER, body, sign};

/// The numbers of the kinds of part, and of sealed part, that are made here.
const UPDATE: u8 = 4;
const SEALED: u8 = 5;
const ENTRIES: u8 = 0;
/// One step may leave another due at once, as when it fills the log.
const MOST_STEPS_AT_ONCE: usize = 3;

static GROUP: LazyLock<Group> = LazyLock::new(Group::new);

struct Run;
struct Change;

impl Kind for Run {
    const TAG: &'static str = "group-entries";
}

impl Kind for Change {
    const TAG: &'static str = "group-change";
}

#[derive(Clone)]
struct Member {
    key: &'static AgentKey,
    rows: BTreeMap<Vec<u8>, Vec<u8>>,
    secrets: Secrets,
    steps: u8,
}

/// A group of two, whose admin is the peer.
struct Group {
    id: GroupId,
    members: [Member; 2],
    epoch: (u64, Hash),
    key: Aead,
    seeds: Vec<Vec<u8>>,
}

#[derive(Decode)]
#[cbor(map)]
struct Keys(#[n(3)] Vec<EpochKey>);

#[derive(Decode)]
struct EpochKey(#[n(0)] (u64, Hash), #[n(1)] ByteArray<32>);

/// Nothing that the other sends makes a member's step fail, its timer spin or its group unreadable.
/// No change to an export gives another result.
pub fn check(input: &[u8]) -> bool {
    let group = &*GROUP;
    let id = Hash::tagged("keryx/group-entry", &[PEER.did().as_bytes(), input]).short();
    let run = sign::<Run>(&cbor::to_vec(&BTreeMap::from([(0, [ByteArray::from(id)])])));
    let entry = Blob::from(cbor::to_vec(&(run, Blob::from(input))));
    let change = BTreeMap::from([(0, sign::<Change>(input))]);
    let parts = vec![
        group.seal(&cbor::to_vec(&(ENTRIES, [&entry], [0u8; 0]))),
        group.seal(input),
        Blob::from(input),
        cbor::to_vec(&(UPDATE, change)).into(),
    ];
    let packets = vec![cbor::to_vec(&(1, parts)).into(), input.into()];
    let mut is_taken = false;
    for member in &group.members {
        is_taken |= member.takes(group.id, packets.clone());
    }
    let _ = keryx_groups::verify_vote(&entry);
    let result = keryx_groups::verify_vote(input).ok();
    result.iter().for_each(|tally| assert_eq!(tally.winner.as_deref(), Some("Friday")));
    is_taken || result.is_some()
}

/// A packet, its parts, what those seal, the bodies of their entries and of a change, and a vote's export.
pub fn seeds() -> Vec<Vec<u8>> {
    GROUP.seeds.clone()
}

impl Member {
    fn new(key: &'static AgentKey) -> Self {
        Self { key, rows: BTreeMap::new(), secrets: Secrets::default(), steps: 0 }
    }

    fn run<T>(
        &mut self,
        now: Timestamp,
        rule: impl FnOnce(&mut Txn<'_>, &Local<'_>, &mut Secrets) -> T,
    ) -> T {
        self.steps += 1;
        let seed = *Hash::tagged("fuzz", &[self.key.did().as_bytes(), &[self.steps]]).as_bytes();
        let local = Local {
            key: self.key,
            lineage: &[],
            now,
            started: NOW,
            log_bytes: 1 << 20,
            is_contact: &|_| true,
            unsettled: &|_| 0,
            random: &|| seed,
        };
        let mut txn = Txn::new(&self.rows);
        let output = rule(&mut txn, &local, &mut self.secrets);
        for (key, value) in txn.into_changes() {
            match value {
                Some(value) => self.rows.insert(key, value),
                None => self.rows.remove(&key),
            };
        }
        output
    }

    /// Whether a copy of it acts on these packets.
    fn takes(&self, group: GroupId, packets: Vec<Blob>) -> bool {
        let mut copy = self.clone();
        if copy.step(group, NOW, packets, None).packets.is_empty() && copy.rows == self.rows {
            return false;
        }
        for now in [LATER, NOW + Duration::from_hours(48)] {
            let mut rests = || copy.step(group, now, Vec::new(), None).wake.is_none_or(|wake| wake > now);
            assert!((0..MOST_STEPS_AT_ONCE).any(|_| rests()));
        }
        true
    }

    /// The packets are from the other member.
    fn step(
        &mut self,
        group: GroupId,
        now: Timestamp,
        packets: Vec<Blob>,
        command: Option<Command>,
    ) -> Outcome {
        let did = self.key.did();
        let from = if did == OWN.did() { PEER.did() } else { OWN.did() };
        let packets =
            packets.into_iter().map(|packet| Arrived { from, path: Path::Direct, packet }).collect();
        let commands = command.into_iter().collect();
        let outcome = self.run(now, |txn, local, secrets| {
            keryx_groups::step(txn, local, group, secrets, packets, commands).unwrap()
        });
        for piece in outcome.shown.iter().flat_map(|shown| &shown.pieces) {
            keryx_groups::file_piece(&self.rows, did, group, *piece).unwrap();
        }
        keryx_groups::groups(&self.rows, did).unwrap();
        keryx_groups::votes(&self.rows, did, group).unwrap();
        outcome
    }
}

impl Group {
    fn new() -> Self {
        let mut admin = Member::new(&PEER);
        let mut own = Member::new(&OWN);
        let (id, secrets) =
            admin.run(NOW, |txn, local, _| keryx_groups::create(txn, local, "dinner", true).unwrap());
        admin.secrets = secrets;
        let invitation =
            admin.step(id, NOW, Vec::new(), Some(Command::Edit(vec![Edit::Add(OWN.did(), Role::Member)])));
        let join = packets(own.step(id, NOW, packets(invitation), None));
        let welcome = admin.step(id, NOW, join.clone(), None);
        own.step(id, NOW, packets(welcome), None);
        let Keys(keys) = cbor::from_slice(&own.secrets.encode().unwrap()).unwrap();
        let EpochKey(epoch, key) = &keys[0];
        let members = [own, admin.clone()];
        let mut group = Self { id, members, epoch: *epoch, key: Aead::new(key), seeds: Vec::new() };

        let file = Some(("menu".into(), b"soup"[..].into()));
        let post = Post { content: Content::text("hello"), mentions: vec![OWN.did()], file, key: None };
        let mut vote = NewVote::new("When?", ["Friday", "Saturday"]);
        vote.weights.insert(OWN.did(), 0);
        let posted = admin.step(id, NOW, Vec::new(), Some(Command::Post(vec![post])));
        let mut opened = admin.step(id, NOW, Vec::new(), Some(Command::OpenVote(vote)));
        let vote = opened.answers.remove(0).unwrap()[0];
        let closed = admin.step(id, NOW, Vec::new(), Some(Command::Cast(vote, "Friday".into())));

        let edits = vec![Edit::Rename("supper".into()), Edit::HandOver(OWN.did())];
        let changed = admin.step(id, NOW, Vec::new(), Some(Command::Edit(edits)));
        let compared = admin.step(id, LATER, Vec::new(), None);
        for packet in [posted, opened, closed, changed, compared].into_iter().flat_map(packets).chain(join) {
            group.add_seeds(&packet);
        }
        group
            .seeds
            .push(keryx_groups::export_vote(&admin.rows, PEER.did(), id, vote).unwrap().unwrap().to_vec());
        group
    }

    fn add_seeds(&mut self, packet: &[u8]) {
        let (_, parts): (u32, Vec<Blob>) = cbor::from_slice(packet).unwrap();
        for part in parts {
            if let Ok((SEALED, _, frame)) = cbor::from_slice::<(u8, (u64, Hash), Blob)>(&part) {
                let text = self.key.open(self.id.as_bytes(), &mut frame.to_vec()).unwrap().to_vec();
                if let Ok((ENTRIES, entries, _)) = cbor::from_slice::<(u8, Vec<Blob>, [u8; 0])>(&text) {
                    let unwrap = |entry: &Blob| cbor::from_slice::<(Blob, Blob)>(entry).unwrap().1.to_vec();
                    self.seeds.extend(entries.iter().map(unwrap));
                }
                self.seeds.push(text);
            } else if let Ok((UPDATE, update)) = cbor::from_slice::<(u8, BTreeMap<u8, Blob>)>(&part) {
                self.seeds.extend([body::<Change>(&update[&0]), packet.to_vec()]);
            } else {
                self.seeds.push(part.to_vec());
            }
        }
    }

    fn seal(&self, text: &[u8]) -> Blob {
        let mut frame = [&[0; Aead::NONCE], text].concat();
        self.key.seal(self.id.as_bytes(), &mut frame).unwrap();
        cbor::to_vec(&(SEALED, self.epoch, Blob::from(frame))).into()
    }
}

fn packets(outcome: Outcome) -> Vec<Blob> {
    outcome.packets.into_iter().map(|outgoing| outgoing.packet).collect()
}
