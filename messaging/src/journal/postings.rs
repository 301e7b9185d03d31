//! The index: for each term, the places of its messages, in order and in chunks.
//!
//! A chunk's key is the greatest place that it may hold, and it names the key of the chunk before it. So one scan
//! finds the chunk for any place, and a list can be walked both ways. The last chunk's key is [`Place::LAST`].

use keryx_identity::{Did, Hash};
use minicbor::{Decode, Encode};

use super::{Chat, Head, Place, Toward};
use crate::{
    MessageId, Result,
    store::{Key, Read, Table, Txn},
};

/// About half a block of the database. A larger chunk is slower to rewrite, and a smaller one to walk.
const CHUNK_PLACES: usize = 128;

const CHUNKS: Table<(Did, u128, Place), Chunk> = Table::inherited(0x83);

/// Something that messages are found by.
#[derive(Debug, Clone, PartialEq, Eq, std::hash::Hash)]
pub(super) enum Term {
    Any,
    Id(MessageId),
    /// The replies in a thread, without its first message.
    Thread(MessageId),
    Chat(Chat),
    Unread(Chat),
    Word(String),
}

#[derive(Default, Encode, Decode)]
struct Chunk {
    #[n(0)]
    previous: Option<Place>,
    #[n(1)]
    places: Vec<Place>,
}

/// The places of one term.
pub(super) struct Postings {
    agent: Did,
    term: u128,
    /// The chunk that the last [seek](Self::seek) ended in, and its key.
    current: Option<(Place, Chunk)>,
}

impl Postings {
    pub(super) fn of(agent: Did, head: &Head, term: &Term) -> Self {
        let mut name = Vec::with_capacity(64);
        match term {
            Term::Any => 0u64.write(&mut name),
            Term::Id(id) => (1u64, *id).write(&mut name),
            Term::Thread(id) => (2u64, *id).write(&mut name),
            Term::Chat(chat) => (3u64, *chat).write(&mut name),
            Term::Unread(chat) => (4u64, *chat).write(&mut name),
            Term::Word(word) => {
                5u64.write(&mut name);
                name.extend(word.as_bytes());
            }
        }
        let hash = Hash::tagged("keryx/history", &[head.salt.as_bytes(), &name]);
        Self { agent, term: u128::from_be_bytes(hash.short()), current: None }
    }

    /// `from` itself if the term has it, and otherwise its nearest place on one side.
    pub(super) fn seek(&mut self, db: &dyn Read, mut from: Place, toward: Toward) -> Result<Option<Place>> {
        loop {
            let (key, chunk) = match self.current.take() {
                Some((key, chunk)) if from <= key && chunk.previous < Some(from) => (key, chunk),
                _ => self.chunk_for(db, from)?,
            };
            let (found, next) = match toward {
                Toward::Newer => {
                    let later = &chunk.places[chunk.places.partition_point(|place| *place < from)..];
                    (later.first().copied(), key.step(toward))
                }
                Toward::Older => {
                    let earlier = &chunk.places[..chunk.places.partition_point(|place| *place <= from)];
                    (earlier.last().copied(), chunk.previous.filter(|previous| *previous < from))
                }
            };
            self.current = Some((key, chunk));
            match next {
                Some(next) if found.is_none() => from = next,
                _ => return Ok(found),
            }
        }
    }

    /// Adds places, which must be in order.
    pub(super) fn insert(&self, txn: &mut Txn<'_>, mut places: &[Place]) -> Result<()> {
        while let Some(first) = places.first() {
            let (key, mut chunk) = self.chunk_for(txn, *first)?;
            let (here, rest) = places.split_at(places.partition_point(|place| *place <= key));
            places = rest;
            chunk.places.extend(here);
            chunk.places.sort();
            chunk.places.dedup();
            while chunk.places.len() > CHUNK_PLACES {
                let full: Vec<_> = chunk.places.drain(..CHUNK_PLACES).collect();
                let full_key = full[CHUNK_PLACES - 1];
                self.put(txn, full_key, &Chunk { previous: chunk.previous.replace(full_key), places: full });
            }
            self.put(txn, key, &chunk);
        }
        Ok(())
    }

    /// Takes out places, which must be in order. Returns how many of them it had.
    pub(super) fn remove(&self, txn: &mut Txn<'_>, mut places: &[Place]) -> Result<u64> {
        let mut removed = 0;
        while let Some(first) = places.first() {
            let (key, mut chunk) = self.chunk_for(txn, *first)?;
            let (here, rest) = places.split_at(places.partition_point(|place| *place <= key));
            places = rest;
            let before = chunk.places.len();
            chunk.places.retain(|place| here.binary_search(place).is_err());
            if chunk.places.len() == before {
                continue;
            }
            removed += (before - chunk.places.len()) as u64;
            if chunk.places.is_empty() {
                self.unlink(txn, key, chunk.previous)?;
            } else {
                self.put(txn, key, &chunk);
            }
        }
        Ok(removed)
    }

    fn unlink(&self, txn: &mut Txn<'_>, key: Place, previous: Option<Place>) -> Result<()> {
        CHUNKS.delete(txn, &(self.agent, self.term, key));
        if key != Place::LAST {
            let (next_key, next) = self.chunk_for(txn, key)?;
            self.put(txn, next_key, &Chunk { previous, ..next });
        } else if let Some(previous) = previous
            && let Some(last) = CHUNKS.get(txn, &(self.agent, self.term, previous))?
        {
            CHUNKS.delete(txn, &(self.agent, self.term, previous));
            self.put(txn, Place::LAST, &last);
        }
        Ok(())
    }

    /// Nearly all are for the last chunk, which takes no scan.
    fn chunk_for(&self, db: &dyn Read, place: Place) -> Result<(Place, Chunk)> {
        let last = CHUNKS.get(db, &(self.agent, self.term, Place::LAST))?.unwrap_or_default();
        if last.previous < Some(place) {
            return Ok((Place::LAST, last));
        }
        let found = CHUNKS.list(db, &(self.agent, self.term), &place, 1)?.pop();
        Ok(found.map_or((Place::LAST, last), |((.., key), chunk)| (key, chunk)))
    }

    fn put(&self, txn: &mut Txn<'_>, key: Place, chunk: &Chunk) {
        CHUNKS.put(txn, &(self.agent, self.term, key), chunk);
    }
}
