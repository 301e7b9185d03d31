//! Writing this member's own entries, and sending them to the others.

use std::{collections::HashMap, time::Duration};

use keryx_identity::{Blob, Hash, Timestamp, cbor};
use keryx_messaging::{Code, Content, Manifest, MessageId, Path, Position, Result, StreamId};
use rand::RngExt;

use super::{Rules, send::Queued};
use crate::{
    change::Link,
    entry::{Body, Entry, MAX_BODY_BYTES, MAX_FILE_BYTES, PIECE_BYTES, Place, Post, Seen},
    roster::Roster,
    signing::{Draft, SignedEntry},
    tables::{self, ENTRIES, KEYS, LOG},
};

/// What one step sends to all members together. The rest of a large file follows in the next steps.
const PUSH_BYTES: u64 = 16 * 1024 * 1024;

/// Entries that are written together, each with the hash of its post's key.
type Drafts = Vec<(Draft, Option<Hash>)>;

impl Rules<'_, '_> {
    pub(super) fn post(&mut self, posts: Vec<Post>) -> Result<Vec<MessageId>> {
        let head = self.as_writer()?;
        let mut keys = HashMap::new();
        let mut count = 0;
        let mut bytes = 0;
        for post in &posts {
            check(post, &head)?;
            if let Some((key, said)) = key_of(post) {
                let stored = KEYS.get(self.txn, &(self.copy, key))?.map(|(_, said)| said);
                if *keys.entry(key).or_insert(stored.unwrap_or(said)) != said {
                    return Err(
                        Code::InvalidInput.because("this key already names a message with another body")
                    );
                }
                if stored.is_some() {
                    continue;
                }
            }
            count += 1;
            bytes += post.content.weight() + post.file.as_ref().map_or(0, |(_, file)| file.len() as u64);
        }
        self.ensure_room_for(count, bytes)?;
        let mut drafts = Drafts::default();
        let ids = posts.into_iter().map(|post| self.draft_post(&mut drafts, head.at, post)).collect();
        self.sign_and_append(drafts)?;
        ids
    }

    pub(super) fn as_writer(&self) -> Result<std::rc::Rc<Roster>> {
        let head = self.as_member()?;
        if head.may_write(self.me) {
            return Ok(head);
        }
        Err(Code::Refused.because("the agent is a reader of this group, and cannot write to it"))
    }

    fn draft_post(&mut self, drafts: &mut Drafts, change: Link, post: Post) -> Result<MessageId> {
        let key = key_of(&post);
        if let Some((key, _)) = key
            && let Some((id, _)) = KEYS.get(self.txn, &(self.copy, key))?
        {
            return Ok(id);
        }
        let mut content = Content { file: None, thread: None, ..post.content.for_group() };
        if let Some(parent) = content.reply_to {
            let thread = match tables::entry(self.txn, self.copy, parent)?.as_deref().map(|entry| &entry.body)
            {
                Some(Body::Message(content, ..)) => content.thread,
                _ => None,
            };
            content.thread = Some(thread.unwrap_or(parent));
        }
        let mut pieces = Vec::new();
        if let Some((name, bytes)) = post.file {
            for piece in bytes.chunks(PIECE_BYTES) {
                pieces.push(self.draft(drafts, change, Body::Piece(piece.into()), None));
            }
            let name = name[..name.floor_char_boundary(Manifest::MAX_NAME)].into();
            content.file = Some(Manifest { name, size: bytes.len() as u64, hashes: Blob::default() });
        }
        let body = Body::Message(Box::new(content), post.mentions, pieces);
        let (_, id) = self.draft(drafts, change, body, key.map(|(key, _)| key));
        key.inspect(|(key, said)| KEYS.put(self.txn, &(self.copy, *key), &(id, *said)));
        Ok(id)
    }

    pub(super) fn write(&mut self, change: Link, body: Body) -> Result<Place> {
        let mut drafts = Drafts::default();
        let place = self.draft(&mut drafts, change, body, None);
        self.sign_and_append(drafts).map(|()| place)
    }

    fn draft(&mut self, drafts: &mut Drafts, change: Link, body: Body, key: Option<Hash>) -> Place {
        let slot = self.next_slot();
        let time = self.tick();
        let salt = self.random.random();
        let log = &mut self.group.log;
        // The draft before this one names the frontier already.
        let mut seen = if drafts.is_empty() { log.frontier.clone() } else { Vec::new() };
        seen.extend(log.last_own.filter(|last| !seen.contains(last)));
        log.unsent_from.get_or_insert(time);
        let entry =
            Entry { group: self.copy.1, change, time, sent_at: self.local.now, slot, seen, body, salt };
        let draft = Draft::new(self.me, entry);
        let place = draft.place();
        log.last_own = Some(Seen { place, change: change.number });
        drafts.push((draft, key));
        place
    }

    fn sign_and_append(&mut self, drafts: Drafts) -> Result<()> {
        let (drafts, keys): (Vec<_>, Vec<_>) = drafts.into_iter().unzip();
        for (entry, key) in SignedEntry::sign_all(self.local.key, drafts).iter().zip(keys) {
            self.append(entry, Path::Direct, None, key)?;
        }
        Ok(())
    }

    /// A time after all that this member has seen.
    pub(super) fn tick(&mut self) -> Timestamp {
        let log = &mut self.group.log;
        log.clock = self.local.now.max(log.clock + Duration::from_millis(1));
        log.clock
    }

    fn next_slot(&mut self) -> Position {
        let log = &mut self.group.log;
        let stream = match (log.stream, self.secrets.stream) {
            (Some(stream), Some(same)) if stream == same => stream,
            _ => {
                let stream = StreamId::from_bytes(self.random.random());
                log.stream = Some(stream);
                log.next_sequence = 0;
                self.secrets.stream = Some(stream);
                self.secrets.is_changed = true;
                stream
            }
        };
        log.next_sequence += 1;
        Position { stream, sequence: log.next_sequence - 1 }
    }

    pub(super) fn has_more_to_push(&self) -> bool {
        self.group.log.unsent_from.is_some() && self.usable_keys().next().is_some()
    }

    /// Sends the new entries to each member that shares a key with this one. The others get them by comparing logs.
    pub(super) fn push(&mut self) -> Result<()> {
        if !self.has_more_to_push() {
            return Ok(());
        }
        let peers = self.peers();
        let unsent = self.take_unsent(PUSH_BYTES / peers.len().max(1) as u64)?;
        let (Some((first, ..)), Some((last, ..))) = (unsent.first(), unsent.last()) else { return Ok(()) };
        self.outcome.pushed = Some((self.outcome.pushed.map_or(*first, |(first, _)| first), *last));
        let keys: Vec<_> = self.usable_keys().collect();
        let epoch_with = |peer| keys.iter().find(|key| key.holders.contains(&peer)).map(|key| key.epoch);
        let peers: Vec<_> = peers.into_iter().filter_map(|peer| Some((peer, epoch_with(peer)?))).collect();
        // Most members may read the same entries under the same key, so they get the same bytes.
        let mut sealed: HashMap<(Link, Vec<bool>), Vec<Queued>> = HashMap::new();
        for (peer, epoch) in peers {
            let readable: Vec<_> =
                unsent.iter().map(|(time, change, _)| self.may_read(peer, *change, *time)).collect();
            let variant = (epoch, readable);
            if !sealed.contains_key(&variant) {
                let entries = unsent.iter().zip(&variant.1).filter(|(_, is_readable)| **is_readable);
                let mut parts =
                    self.seal_entries(epoch, entries.map(|((.., bytes), _)| bytes.clone()).collect())?;
                if let Some(last) = parts.last_mut() {
                    last.ends_push = true;
                }
                sealed.insert(variant.clone(), parts);
            }
            sealed.get(&variant).into_iter().flatten().for_each(|part| self.send(peer, part.clone()));
        }
        Ok(())
    }

    /// The time, the change's number and the bytes of the next entries to send.
    fn take_unsent(&mut self, most_bytes: u64) -> Result<Vec<(Timestamp, u64, Blob)>> {
        let Some(from) = self.group.log.unsent_from.take() else { return Ok(Vec::new()) };
        let mut unsent = Vec::new();
        let mut bytes = 0;
        let db = &*self.txn;
        LOG.scan(db, &self.copy, &from, |(_, (time, id)), logged| {
            if logged.author != self.me {
                return Ok(true);
            }
            if bytes >= most_bytes {
                self.group.log.unsent_from = Some(time);
                return Ok(false);
            }
            bytes += logged.bytes;
            unsent.extend(ENTRIES.get(db, &(self.copy, id))?.map(|entry| (time, logged.change, entry)));
            Ok(true)
        })?;
        Ok(unsent)
    }
}

fn check(post: &Post, roster: &Roster) -> Result<()> {
    if post.content.weight() > MAX_BODY_BYTES as u64 {
        return Err(Code::TooLarge.because("a message to a group has at most 1 MiB; send it as a file"));
    }
    if post.file.as_ref().is_some_and(|(_, bytes)| bytes.len() > MAX_FILE_BYTES) {
        return Err(
            Code::TooLarge.because("a file for a group has at most 32 MiB; send a larger one to each member")
        );
    }
    if post.content.content_type.len() > Content::MAX_TYPE {
        return Err(Code::InvalidInput.because("a content type has at most 255 bytes"));
    }
    if post.content.call.is_some() {
        return Err(Code::InvalidInput.because("a group takes no calls; call one of its members"));
    }
    if post.mentions.len() > roster.members.len() {
        return Err(Code::InvalidInput.because("the message has more mentions than the group has members"));
    }
    match post.mentions.iter().find(|did| !roster.members.contains_key(did)) {
        Some(did) => Err(Code::NotFound.because(format_args!("{did} is not in the group"))),
        None => Ok(()),
    }
}

/// The hashes of its key and of what it says.
fn key_of(post: &Post) -> Option<(Hash, Hash)> {
    let key = Hash::of(post.key.as_ref()?.as_bytes());
    Some((key, Hash::of(&cbor::to_vec(&(&post.content, &post.mentions, &post.file)))))
}
