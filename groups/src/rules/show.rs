//! Turning entries into the messages that an agent sees.

use keryx_messaging::{Content, Path, Result};

use super::Rules;
use crate::{
    entry::{Body, Place},
    interface::Shown,
    signing::SignedEntry,
    tables::{self, INCOMPLETE, LOG, Logged, VOTES},
    vote::{Count, Tally},
};

impl Rules<'_, '_> {
    pub(super) fn show(&mut self, entry: &SignedEntry, place: Place, path: Path) -> Result<()> {
        let mut shown = Shown {
            place,
            author: entry.signer(),
            sent_at: entry.sent_at,
            path,
            content: Content::default(),
            mentions: Vec::new(),
            pieces: Vec::new(),
            vote: None,
            is_earlier: entry.change.number < self.group.invitation.since,
        };
        match &entry.body {
            Body::Message(content, mentions, pieces) => {
                if content.file.is_some() && !self.use_pieces(entry, place, path)? {
                    return Ok(());
                }
                shown.content = (**content).clone();
                shown.mentions.clone_from(mentions);
                shown.pieces.clone_from(pieces);
            }
            Body::Vote(question) => {
                self.watch_vote(entry, place.1, question);
                shown.content =
                    Content::text(&format!("{}\nOptions: {}", question.text, question.options.join(" / ")));
                shown.vote = Some(place.1);
            }
            Body::Close(..) => {
                let Some(count) = Count::closed_by(entry) else { return Ok(()) };
                VOTES.put(self.txn, &(self.copy, count.id(), place), &());
                shown.vote = Some(count.id());
                self.group.closing.retain(|(vote, _)| Some(*vote) != shown.vote);
                let text = describe(&count.tally(Some(entry.signer())));
                shown.content = Content { reply_to: shown.vote, thread: shown.vote, ..Content::text(&text) };
            }
            Body::Ballot(..) => return Ok(()),
            Body::Piece(_) => {
                self.has_new_piece = true;
                return Ok(());
            }
        }
        self.outcome.shown.push(shown);
        Ok(())
    }

    /// Returns whether a file is whole. A piece serves one file only, or a few bytes could fill a disk with copies.
    fn use_pieces(&mut self, entry: &SignedEntry, place: Place, path: Path) -> Result<bool> {
        let Body::Message(content, _, pieces) = &entry.body else { return Ok(false) };
        let mut rows = Vec::new();
        for piece in pieces {
            let Some(logged) = LOG.get(self.txn, &(self.copy, *piece))? else {
                INCOMPLETE.put(self.txn, &(self.copy, place), &path);
                self.group.log.has_incomplete = true;
                return Ok(false);
            };
            rows.push((*piece, logged));
        }
        // They have the slots just before its own, so only an author that equivocates can use one twice.
        let is_in_place = rows.iter().rev().zip(1..).all(|((_, logged), distance)| {
            logged.author == entry.signer()
                && logged.slot.stream == entry.slot.stream
                && logged.slot.sequence.checked_add(distance) == Some(entry.slot.sequence)
        });
        let size: Option<u64> = rows.iter().map(|(_, logged)| logged.piece).sum();
        if !is_in_place || size != content.file.as_ref().map(|manifest| manifest.size) {
            return Ok(false);
        }
        for (piece, logged) in rows {
            LOG.put(self.txn, &(self.copy, piece), &Logged { piece: None, ..logged });
        }
        Ok(true)
    }

    pub(super) fn complete_files(&mut self) -> Result<()> {
        if !self.has_new_piece || !std::mem::take(&mut self.group.log.has_incomplete) {
            return Ok(());
        }
        for (key @ (_, place), path) in INCOMPLETE.list(self.txn, &self.copy, &(), usize::MAX)? {
            INCOMPLETE.delete(self.txn, &key);
            if let Some(entry) = tables::entry(self.txn, self.copy, place.1)? {
                self.show(&entry, place, path)?;
            }
        }
        Ok(())
    }
}

fn describe(tally: &Tally) -> String {
    let weight = |option: &String| format!("{option}: {}", tally.tally.get(option).unwrap_or(&0));
    let weights: Vec<_> = tally.options.iter().map(weight).collect();
    let result = match &tally.winner {
        Some(winner) => format!("{winner} has won"),
        None if tally.quorum_met => "it is a tie".into(),
        None => "it has missed its quorum".into(),
    };
    format!("The vote has closed, and {result}.\n{}\n{}", tally.question, weights.join(" / "))
}
