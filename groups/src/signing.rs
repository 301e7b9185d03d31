//! An entry with its author's signature.
//!
//! One signature covers the ids of a short run of entries, and each entry carries it. So an entry can be checked alone,
//! and those that were written together cost each member one verification, which is otherwise most of its work.

use std::ops::Deref;

use keryx_identity::{AgentKey, Blob, Did, Hash, Signed, Statement, cbor};
use keryx_messaging::MessageId;
use minicbor::{Decode, Encode, bytes::ByteSlice};

use crate::entry::{Entry, Place};

/// Each further id adds 17 bytes to every entry of the run, and from here that costs as much as it saves.
const RUN: usize = 8;
/// All but the entry's own bytes. A signed run of eight has under 300, so this only rules padding out.
const MAX_WRAPPING_BYTES: usize = 512;

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
struct Run {
    #[n(0)]
    ids: Vec<MessageId>,
}

impl Statement for Run {
    const TAG: &'static str = "group-entries";
    const FIELDS: u32 = 1;
}

#[derive(Encode, Decode)]
struct Wrapping<'a> {
    #[b(0)]
    run: &'a ByteSlice,
    #[b(1)]
    entry: &'a ByteSlice,
}

/// An entry that has its id, so that the next can name it, and no signature yet.
pub(crate) struct Draft {
    id: MessageId,
    bytes: Vec<u8>,
    entry: Entry,
}

/// An entry, and the run that has its id. A liar could put one entry in two runs, so no rule may depend on the run.
#[derive(Debug, Clone)]
pub(crate) struct SignedEntry {
    id: MessageId,
    bytes: Blob,
    size: usize,
    run: Signed<Run>,
    entry: Entry,
}

/// Checks signatures, and remembers the last that held.
#[derive(Default)]
pub(crate) struct Verifier {
    last: Option<Blob>,
}

impl Draft {
    pub(crate) fn new(author: Did, entry: Entry) -> Self {
        let bytes = cbor::to_vec(&entry);
        Self { id: id_of(author, &bytes), bytes, entry }
    }

    pub(crate) fn place(&self) -> Place {
        (self.entry.time, self.id)
    }
}

impl SignedEntry {
    /// Signs drafts by the owner of `key`.
    pub(crate) fn sign_all(key: &AgentKey, drafts: Vec<Draft>) -> Vec<Self> {
        let sign = |run: &[Draft]| Signed::new(key, Run { ids: run.iter().map(|draft| draft.id).collect() });
        let runs: Vec<_> = drafts.chunks(RUN).map(sign).collect();
        let run_of_each = runs.iter().flat_map(|run| std::iter::repeat_n(run, RUN));
        let wrap = |(Draft { id, bytes, entry }, run): (Draft, &Signed<Run>)| {
            let wrapping = Wrapping { run: run.bytes()[..].into(), entry: bytes[..].into() };
            Self { id, bytes: cbor::to_vec(&wrapping).into(), size: bytes.len(), run: run.clone(), entry }
        };
        drafts.into_iter().zip(run_of_each).map(wrap).collect()
    }

    /// Decodes one, and checks all but the signature.
    pub(crate) fn unverified(bytes: Blob) -> Option<Self> {
        let wrapping: Wrapping<'_> = cbor::from_slice(&bytes).ok()?;
        let size = wrapping.entry.len();
        if bytes.len() > size + MAX_WRAPPING_BYTES {
            return None;
        }
        let run = Signed::<Run>::from_trusted(wrapping.run[..].into()).ok()?;
        let id = id_of(run.signer(), wrapping.entry);
        let entry = cbor::from_slice(wrapping.entry).ok()?;
        run.ids.contains(&id).then_some(Self { id, bytes, size, run, entry })
    }

    pub(crate) fn verify(bytes: Blob) -> Option<Self> {
        Self::unverified(bytes).filter(|entry| Verifier::default().holds(entry))
    }

    pub(crate) fn id(&self) -> MessageId {
        self.id
    }

    pub(crate) fn place(&self) -> Place {
        (self.entry.time, self.id)
    }

    pub(crate) fn signer(&self) -> Did {
        self.run.signer()
    }

    /// The bytes to store or send.
    pub(crate) fn bytes(&self) -> &Blob {
        &self.bytes
    }

    /// That of the entry alone, which is the same for every member.
    pub(crate) fn size(&self) -> usize {
        self.size
    }
}

impl Deref for SignedEntry {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

impl Verifier {
    pub(crate) fn holds(&mut self, entry: &SignedEntry) -> bool {
        let run = entry.run.bytes();
        let holds = self.last.as_ref() == Some(run) || Signed::<Run>::verify(run.clone()).is_ok();
        if holds {
            self.last = Some(run.clone());
        }
        holds
    }
}

/// It covers the author, so that no other member can sign the same entry as its own.
fn id_of(author: Did, entry: &[u8]) -> MessageId {
    MessageId::from_bytes(Hash::tagged("keryx/group-entry", &[author.as_bytes(), entry]).short())
}
