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
    /// Each chunk's hash, end to end. It is empty if `blake3` has them, so that `keryx 1` refuses such a file at once.
    #[n(2)]
    sha256: Blob,
    #[n(3)]
    blake3: Option<Blob>,
}

/// What the chunks of a file are hashed with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChunkHash {
    /// Every node can check it.
    Sha256,
    /// It is faster on most processors, but `keryx 1` does not know it.
    Blake3,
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

impl ChunkHash {
    /// The hash of one chunk.
    pub fn of(self, chunk: &[u8]) -> [u8; 32] {
        match self {
            Self::Sha256 => *Hash::of(chunk).as_bytes(),
            Self::Blake3 => blake3::hash(chunk).into(),
        }
    }
}

impl Manifest {
    /// The longest name, in bytes.
    pub const MAX_NAME: usize = 255;

    /// `hashes` has that of each chunk, end to end.
    pub fn new(name: String, size: u64, hash: ChunkHash, hashes: Blob) -> Self {
        match hash {
            ChunkHash::Sha256 => Self { name, size, sha256: hashes, blake3: None },
            ChunkHash::Blake3 => Self { name, size, sha256: Blob::default(), blake3: Some(hashes) },
        }
    }

    /// For a file that has no chunks to check.
    pub fn without_hashes(name: String, size: u64) -> Self {
        Self::new(name, size, ChunkHash::Sha256, Blob::default())
    }

    /// The size of all its hashes.
    pub fn hash_bytes(&self) -> usize {
        self.sha256.len() + self.blake3.as_ref().map_or(0, |hashes| hashes.len())
    }

    /// Its chunks' hashes, and their kind.
    pub(crate) fn hashes(&self) -> (ChunkHash, &[u8]) {
        self.blake3.as_ref().map_or((ChunkHash::Sha256, &self.sha256), |hashes| (ChunkHash::Blake3, hashes))
    }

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
        let (hash, hashes) = self.hashes();
        let listed = usize::try_from(index).ok().and_then(|index| hashes.chunks_exact(32).nth(index));
        data.len() as u64 == self.chunk_len(index) && listed == Some(&hash.of(data))
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        let has_one_list = self.blake3.is_none() || self.sha256.is_empty();
        self.name.len() <= Self::MAX_NAME && has_one_list && self.hash_bytes() as u64 == 32 * self.chunks()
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

#[cfg(test)]
mod tests {
    use keryx_identity::cbor;

    use super::*;

    fn manifest(hash: ChunkHash) -> Manifest {
        Manifest::new("a".into(), 3, hash, hash.of(b"abc")[..].into())
    }

    #[test]
    fn a_chunk_is_checked_with_the_hash_that_its_manifest_has() {
        // The first bytes of each hash of "abc", as `sha256sum` and `b3sum` give them.
        for (hash, start) in
            [(ChunkHash::Sha256, [0xba, 0x78, 0x16]), (ChunkHash::Blake3, [0x64, 0x37, 0xb3])]
        {
            assert!(hash.of(b"abc").starts_with(&start));
            let manifest: Manifest = cbor::from_slice(&cbor::to_vec(&manifest(hash))).unwrap();
            assert!(manifest.is_well_formed() && manifest.verifies(0, b"abc"));
            assert!(!manifest.verifies(0, b"abd") && !manifest.verifies(1, b""));
        }
    }

    #[test]
    fn a_manifest_is_malformed_with_two_lists_or_to_a_node_that_reads_only_sha256() {
        let both = Manifest { blake3: Some(Blob::default()), ..manifest(ChunkHash::Sha256) };
        let as_keryx_1_reads_it = Manifest { blake3: None, ..manifest(ChunkHash::Blake3) };
        assert!(!both.is_well_formed() && !as_keryx_1_reads_it.is_well_formed());
    }
}
