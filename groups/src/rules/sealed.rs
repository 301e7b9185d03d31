//! Sealing and opening under the group's keys, and keeping what cannot be opened yet.

use std::time::Duration;

use keryx_identity::{Blob, Did, cbor};
use keryx_messaging::{Path, Result, channel::Aead};

use super::{
    Rules,
    send::{Queued, batches},
};
use crate::{
    change::Link,
    packet::{Part, Secret},
    secrets::EpochKey,
    tables::{CHANGES, PARKED, Parked},
};

/// What waits for a key or a change. Whatever is dropped comes again when logs are compared.
const MAX_PARKED_BYTES: u64 = 32 * 1024 * 1024;
/// The part of that for senders whom the roster does not have yet.
const MAX_PARKED_FROM_STRANGERS: u64 = MAX_PARKED_BYTES / 8;
/// What a parked part counts for besides its bytes.
const ROW_BYTES: u64 = 1024;
const PARKED_FOR: Duration = Duration::from_hours(24);

impl Rules<'_, '_> {
    /// The keys that no former member has, newest first.
    pub(super) fn usable_keys(&self) -> impl Iterator<Item = &EpochKey> {
        self.secrets.keys.iter().rev().filter(|key| key.holders.iter().all(|did| self.is_on_roster(*did)))
    }

    /// The newest of them that a member has too.
    pub(super) fn epoch_with(&self, peer: Did) -> Option<Link> {
        self.usable_keys().find(|key| key.holders.contains(&peer)).map(|key| key.epoch)
    }

    pub(super) fn seal(&self, epoch: Link, secret: &Secret) -> Option<Queued> {
        let mut frame = vec![0; Aead::NONCE];
        cbor::append(secret, &mut frame);
        self.secrets.key(epoch)?.aead().seal(self.copy.1.as_bytes(), &mut frame).ok()?;
        Some(Queued::from(&Part::Sealed(epoch, frame.into())))
    }

    pub(super) fn seal_entries(&self, epoch: Link, entries: Vec<Blob>) -> Result<Vec<Queued>> {
        let mut parts = Vec::new();
        for entries in batches(entries, |entry| entry.len()) {
            let gone = self.gone_before(&entries)?;
            parts.extend(self.seal(epoch, &Secret::Entries(entries, gone)));
        }
        Ok(parts)
    }

    pub(super) fn send_secret(&mut self, to: Did, secret: &Secret) {
        if let Some(part) = self.epoch_with(to).and_then(|epoch| self.seal(epoch, secret)) {
            self.send(to, part);
        }
    }

    pub(super) fn take_sealed(&mut self, from: Did, path: Path, epoch: Link, frame: Blob) -> Result<()> {
        if !self.group.state.is_active() {
            return Ok(());
        }
        let parked = Parked { from, path, epoch, frame, until: self.local.now + PARKED_FOR };
        if !self.open(&parked)? {
            self.park(&parked);
            self.ask_soon(from);
        }
        Ok(())
    }

    /// Tries again what was parked.
    pub(super) fn unpark(&mut self) -> Result<()> {
        let (first, end) = self.group.log.parked;
        if first == end {
            return Ok(());
        }
        self.group.log.parked = (end, end);
        self.group.log.parked_bytes = 0;
        for (key, parked) in PARKED.list(self.txn, &self.copy, &first, usize::MAX)? {
            PARKED.delete(self.txn, &key);
            if self.group.state.is_active() && parked.until > self.local.now && !self.open(&parked)? {
                self.park(&parked);
            }
        }
        Ok(())
    }

    /// Returns whether it has been dealt with, which may be by dropping it.
    fn open(&mut self, sealed: &Parked) -> Result<bool> {
        let from = sealed.from;
        let Some(key) = self.secrets.key(sealed.epoch) else {
            // The key of an epoch that this member has passed over will never come.
            let is_past = self.has_current_key() && CHANGES.contains(self.txn, &(self.copy, sealed.epoch))?;
            if is_past {
                self.ask_soon(from);
            }
            return Ok(is_past);
        };
        let mut frame = sealed.frame.to_vec();
        let text = key.aead().open(self.copy.1.as_bytes(), &mut frame);
        let Some(secret) = text.ok().and_then(|text| cbor::from_slice(text).ok()) else { return Ok(true) };
        if matches!(secret, Secret::Summary(_)) {
            // One that had left has been restored from a backup before the admin heard of that.
            self.group.leaving.retain(|leaver| leaver.did != from);
        }
        match secret {
            Secret::Entries(entries, gone) if self.is_on_roster(from) => {
                return self.take_entries(from, sealed.path, entries, &gone.into_iter().collect());
            }
            _ if !self.is_peer(from) => {}
            Secret::Summary(summary) => self.take_summary(from, &summary)?,
            Secret::Listing(listing) => self.take_listing(from, &listing)?,
            Secret::Same(mark) => self.confirm(from, mark)?,
            Secret::Entries(..) => {}
        }
        Ok(true)
    }

    fn park(&mut self, parked: &Parked) {
        let room = if self.is_on_roster(parked.from) { MAX_PARKED_BYTES } else { MAX_PARKED_FROM_STRANGERS };
        let log = &mut self.group.log;
        let bytes = log.parked_bytes + parked.frame.len() as u64 + ROW_BYTES;
        if bytes <= room {
            PARKED.put(self.txn, &(self.copy, log.parked.1), parked);
            log.parked.1 += 1;
            log.parked_bytes = bytes;
        }
    }
}
