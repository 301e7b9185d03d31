//! Files: a manifest that travels as a message, and chunks that are checked against it.

use keryx_identity::{Blob, Hash};
use minicbor::{Decode, Encode};

use crate::Position;

/// What a file is. It takes the file's place in the order of messages.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Manifest {
    /// What the sender calls it. It is only ever shown, never used as a path.
    #[n(0)]
    pub name: String,
    /// Its length in bytes.
    #[n(1)]
    pub size: u64,
    /// The SHA-256 of each chunk, end to end.
    #[n(2)]
    pub hashes: Blob,
}

/// One piece of a file.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Chunk {
    /// The position of the file's manifest.
    #[n(0)]
    pub position: Position,
    /// Counts from 0.
    #[n(1)]
    pub index: u64,
    /// [`Chunk::BYTES`] bytes, or what is left.
    #[n(2)]
    pub data: Blob,
}

/// Which chunks a recipient has synced: one bit each, lowest bit first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct HeldChunks(#[cbor(n(0), with = "minicbor::bytes")] Vec<u8>);

impl Chunk {
    /// Small enough that a message waits behind little, and large enough that the manifest of
    /// 4 GiB is half a MiB.
    pub const BYTES: u64 = 256 * 1024;
}

impl Manifest {
    /// The longest name, in bytes.
    pub const MAX_NAME: usize = 255;

    /// How many chunks it has. An empty file has one, so that it too ends with a chunk.
    pub fn chunks(&self) -> u64 {
        self.size.div_ceil(Chunk::BYTES).max(1)
    }

    /// The length of one chunk.
    pub fn chunk_len(&self, index: u64) -> u64 {
        self.size.saturating_sub(index.saturating_mul(Chunk::BYTES)).min(Chunk::BYTES)
    }

    /// Whether `data` is the chunk at `index`.
    pub(crate) fn verifies(&self, index: u64, data: &[u8]) -> bool {
        let listed = usize::try_from(index).ok().and_then(|index| self.hashes.chunks_exact(32).nth(index));
        data.len() as u64 == self.chunk_len(index) && listed == Some(Hash::of(data).as_bytes())
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        self.name.len() <= Self::MAX_NAME && self.hashes.len() as u64 == 32 * self.chunks()
    }
}

impl HeldChunks {
    /// Whether it has the chunk at `index`.
    pub fn contains(&self, index: u64) -> bool {
        self.0.get((index / 8) as usize).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
    }

    /// Adds a chunk of a manifest that has been checked, so that `index` is bounded.
    pub fn insert(&mut self, index: u64) {
        let byte = (index / 8) as usize;
        self.0.resize(self.0.len().max(byte + 1), 0);
        self.0[byte] |= 1 << (index % 8);
    }

    /// How many chunks it has.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|byte| u64::from(byte.count_ones())).sum()
    }
}
