//! The formats, written a second time. The model reads them with this, and the liar writes them.

use std::ops::Deref;

use keryx_groups::{Place, Role};
use keryx_identity::{AgentKey, Blob, Did, Hash, Signed, Statement, Timestamp, cbor};
use keryx_messaging::{Content, GroupId, MessageId, Position, channel::Aead};
use minicbor::{Decode, Encode};

/// A change's number and hash.
pub(crate) type Link = (u64, Hash);

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Change {
    #[n(0)]
    pub(crate) parent: Option<Link>,
    #[n(1)]
    pub(crate) time: Timestamp,
    #[n(2)]
    pub(crate) steps: Vec<Step>,
    #[n(3)]
    pub(crate) keys: Option<NewKeys>,
}

impl Statement for Change {
    const TAG: &'static str = "group-change";
    const FIELDS: u32 = 4;
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Step {
    #[n(0)]
    Name(#[n(0)] String),
    #[n(1)]
    ShareHistory(#[n(0)] bool),
    #[n(2)]
    Add(#[n(0)] Did, #[n(1)] Role),
    #[n(3)]
    Remove(#[n(0)] Did),
    #[n(4)]
    SetRole(#[n(0)] Did, #[n(1)] Role),
    #[n(5)]
    SetDeputy(#[n(0)] Option<Did>),
    #[n(6)]
    HandOver(#[n(0)] Did),
    #[n(7)]
    TakeOver,
    #[n(8)]
    Replace(#[n(0)] Did, #[n(1)] Vec<Blob>),
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct NewKeys {
    #[n(0)]
    pub(crate) is_restart: bool,
    #[n(1)]
    pub(crate) commit: Hash,
    #[n(2)]
    pub(crate) welcome: Option<Hash>,
    #[n(3)]
    pub(crate) welcomed: Vec<(Did, Hash)>,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Entry {
    #[n(0)]
    pub(crate) group: GroupId,
    #[n(1)]
    pub(crate) change: Link,
    #[n(2)]
    pub(crate) time: Timestamp,
    #[n(3)]
    pub(crate) sent_at: Timestamp,
    #[n(4)]
    pub(crate) slot: Position,
    /// Each with the number of its change.
    #[n(5)]
    pub(crate) seen: Vec<(Place, u64)>,
    #[n(6)]
    pub(crate) body: Body,
    #[cbor(n(7), with = "minicbor::bytes")]
    pub(crate) salt: [u8; 16],
}

/// The ids of entries that were signed together.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
struct Run(#[n(0)] Vec<MessageId>);

impl Statement for Run {
    const TAG: &'static str = "group-entries";
    const FIELDS: u32 = 1;
}

/// An entry whose signature holds.
#[derive(Debug, Clone)]
pub(crate) struct SignedEntry {
    bytes: Blob,
    signer: Did,
    entry: Entry,
}

impl SignedEntry {
    pub(crate) fn verify(bytes: Blob) -> Option<Self> {
        let (run, entry): (Blob, Blob) = cbor::from_slice(&bytes).ok()?;
        let run = Signed::<Run>::verify(run).ok().filter(|run| run.0.contains(&id_of(&bytes)))?;
        Some(Self { bytes, signer: run.signer(), entry: cbor::from_slice(&entry).ok()? })
    }

    pub(crate) fn signer(&self) -> Did {
        self.signer
    }

    pub(crate) fn bytes(&self) -> &Blob {
        &self.bytes
    }
}

impl Deref for SignedEntry {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Body {
    #[n(0)]
    Message(#[n(0)] Box<Content>, #[n(1)] Vec<Did>, #[n(2)] Vec<Place>),
    #[n(1)]
    Piece(#[n(0)] Blob),
    #[n(2)]
    Vote(#[n(0)] Question),
    #[n(3)]
    Ballot(#[n(0)] MessageId, #[n(1)] u32),
    #[n(4)]
    Close(#[n(0)] Blob, #[n(1)] Vec<Blob>),
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Question {
    #[n(0)]
    pub(crate) text: String,
    #[n(1)]
    pub(crate) options: Vec<String>,
    #[n(2)]
    pub(crate) voters: std::collections::BTreeMap<Did, u64>,
    #[n(3)]
    pub(crate) quorum: u64,
    #[n(4)]
    pub(crate) deadline: Timestamp,
    #[n(5)]
    pub(crate) closers: Vec<Did>,
}

/// The kinds of part that are read or forged here.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Part {
    #[n(1)]
    Join(#[n(0)] Join),
    #[n(4)]
    Update(#[n(0)] Update),
    #[n(5)]
    Sealed(#[n(0)] Link, #[n(1)] Blob),
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Join {
    #[n(0)]
    pub(crate) package: Blob,
    #[n(1)]
    pub(crate) lineage: Vec<Blob>,
    #[n(2)]
    pub(crate) tips: Vec<Link>,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Update {
    #[n(0)]
    pub(crate) change: Blob,
    #[n(1)]
    pub(crate) commit: Option<Blob>,
    #[n(2)]
    pub(crate) welcome: Option<Blob>,
}

#[derive(Encode, Decode)]
#[cbor(flat)]
enum Secret {
    #[n(0)]
    Entries(#[n(0)] Vec<Blob>, #[n(1)] Vec<Place>),
}

/// One epoch's key, as a member stores it.
#[derive(Clone, Decode)]
pub(crate) struct EpochKey {
    #[n(0)]
    pub(crate) epoch: Link,
    #[cbor(n(1), with = "minicbor::bytes")]
    key: [u8; 32],
}

impl EpochKey {
    /// Those in a member's secrets, oldest first.
    pub(crate) fn all_in(secrets: &[u8]) -> Vec<Self> {
        #[derive(Decode)]
        #[cbor(map)]
        struct Secrets(#[n(3)] Vec<EpochKey>);
        cbor::from_slice::<Secrets>(secrets).unwrap().0
    }

    pub(crate) fn seal(&self, group: GroupId, entries: Vec<Blob>) -> Part {
        let mut frame = vec![0; Aead::NONCE];
        cbor::append(&Secret::Entries(entries, Vec::new()), &mut frame);
        Aead::new(&self.key).seal(group.as_bytes(), &mut frame).unwrap();
        Part::Sealed(self.epoch, frame.into())
    }

    /// The entries in a sealed part, if it has any.
    pub(crate) fn open(&self, group: GroupId, frame: &[u8]) -> Vec<Blob> {
        let mut frame = frame.to_vec();
        let text = Aead::new(&self.key).open(group.as_bytes(), &mut frame).unwrap();
        cbor::from_slice(text).map(|Secret::Entries(entries, _)| entries).unwrap_or_default()
    }
}

impl Body {
    pub(crate) fn text(text: &str) -> Self {
        Self::Message(Box::new(Content::text(text)), Vec::new(), Vec::new())
    }
}

impl Part {
    pub(crate) fn change(change: &Signed<Change>) -> Self {
        Self::Update(Update { change: change.bytes().clone(), commit: None, welcome: None })
    }
}

pub(crate) fn pack(parts: &[Part]) -> Blob {
    let parts: Vec<Blob> = parts.iter().map(|part| cbor::to_vec(part).into()).collect();
    cbor::to_vec(&(1, parts)).into()
}

pub(crate) fn unpack(packet: &[u8]) -> Vec<Part> {
    let (_version, parts): (u32, Vec<Blob>) = cbor::from_slice(packet).unwrap();
    parts.iter().filter_map(|part| cbor::from_slice(part).ok()).collect()
}

pub(crate) fn link_of(change: &Signed<Change>) -> Link {
    (change.parent.map_or(0, |(number, _)| number + 1), change.hash())
}

pub(crate) fn sign(key: &AgentKey, entry: &Entry) -> Blob {
    let entry = Blob::from(cbor::to_vec(entry));
    let run = Signed::new(key, Run(vec![id_by(key.did(), &entry)]));
    cbor::to_vec(&(run.bytes(), entry)).into()
}

/// Another entry under the signature of `signed`.
pub(crate) fn swap(signed: &[u8], entry: &Entry) -> Blob {
    let (run, _): (Blob, Blob) = cbor::from_slice(signed).unwrap();
    cbor::to_vec(&(run, Blob::from(cbor::to_vec(entry)))).into()
}

/// The same entry in a run that lists it, and names as its signer one who did not sign it.
pub(crate) fn misattribute(key: &AgentKey, entry: &Entry, author: Did) -> Blob {
    let entry = Blob::from(cbor::to_vec(entry));
    let mut run = Signed::new(key, Run(vec![id_by(author, &entry)])).bytes().to_vec();
    let own = *key.did().as_bytes();
    let at = run.windows(own.len()).position(|window| window == own).unwrap();
    run[at..at + own.len()].copy_from_slice(author.as_bytes());
    cbor::to_vec(&(Blob::from(run), entry)).into()
}

pub(crate) fn id_of(signed: &[u8]) -> MessageId {
    let (run, entry): (Blob, Blob) = cbor::from_slice(signed).unwrap();
    id_by(Signed::<Run>::from_trusted(run).unwrap().signer(), &entry)
}

fn id_by(author: Did, entry: &[u8]) -> MessageId {
    MessageId::from_bytes(Hash::tagged("keryx/group-entry", &[author.as_bytes(), entry]).short())
}
