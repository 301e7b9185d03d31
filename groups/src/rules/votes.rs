//! Opening votes, casting ballots, and closing a vote when its time has come.

use std::time::Duration;

use keryx_identity::Timestamp;
use keryx_messaging::{Code, MessageId, Result};

use super::Rules;
use crate::{
    entry::Body,
    question::Question,
    signing::SignedEntry,
    vote::{Count, LONGEST, NewVote, STAND_IN_AFTER},
};

/// For ballots that were cast at the last moment.
const GRACE: Duration = Duration::from_secs(2);
/// For ballots that waited in a mailbox while the node was off.
const AFTER_START: Duration = Duration::from_secs(20);
/// The open votes that one member is to close.
const MAX_OPEN: usize = 256;
/// How many of those may be other members', so that they cannot keep the admin from opening one.
const MAX_OPEN_OF_OTHERS: usize = MAX_OPEN / 2;

impl Rules<'_, '_> {
    pub(super) fn open_vote(&mut self, vote: NewVote) -> Result<MessageId> {
        let head = self.as_writer()?;
        if vote.duration.is_zero() || vote.duration > LONGEST {
            return Err(
                Code::InvalidInput.because("a vote is open for more than 0 seconds and at most 30 days")
            );
        }
        if let Some(did) = vote.weights.keys().find(|did| !head.may_write(**did)) {
            return Err(Code::NotFound.because(format_args!("{did} is not a member that can vote")));
        }
        if self.group.closing.len() >= MAX_OPEN {
            return Err(Code::TooLarge.because(format_args!("the group has {MAX_OPEN} open votes already")));
        }
        let voters = head.members.keys().filter(|did| head.may_write(**did));
        let question = Question {
            text: vote.question,
            options: vote.options,
            voters: voters.map(|did| (*did, vote.weights.get(did).copied().unwrap_or(1))).collect(),
            quorum: vote.quorum,
            deadline: self.local.now + vote.duration,
            closers: head.closers(),
        };
        question.check()?;
        self.write(head.at, Body::Vote(question)).map(|(_, id)| id)
    }

    pub(super) fn cast(&mut self, vote: MessageId, option: &str) -> Result<()> {
        self.as_writer()?;
        let (count, closing) = Count::load(self.txn, self.copy, vote)?;
        let question = &count.question;
        if closing.is_some() || self.local.now > question.deadline {
            return Err(Code::Expired.because("the vote has closed"));
        }
        if !question.voters.contains_key(&self.me) {
            return Err(Code::Refused.because("the agent could not vote when this vote was opened"));
        }
        let exact = question.options.iter().position(|known| known == option);
        let in_any_case =
            || question.options.iter().position(|known| known.to_lowercase() == option.to_lowercase());
        let index = exact.or_else(in_any_case).ok_or_else(|| {
            Code::InvalidInput.because(format_args!("the vote's options are {:?}", question.options))
        })?;
        self.write(count.opening.change, Body::Ballot(vote, index as u32)).map(drop)
    }

    /// Notes when this member is to close a vote, if ever.
    pub(super) fn watch_vote(&mut self, opening: &SignedEntry, vote: MessageId, question: &Question) {
        let rank = question.closers.iter().position(|did| *did == self.me);
        let (delay, room) = match rank {
            _ if opening.signer() == self.me => (GRACE, MAX_OPEN),
            Some(rank) => (STAND_IN_AFTER * (rank as u32 + 1), MAX_OPEN_OF_OTHERS),
            None => return,
        };
        let at = question.deadline + delay;
        // Of a vote that comes late, the ballots and the result may be just behind.
        let at = if at <= self.local.now { self.local.now + AFTER_START } else { at };
        if self.group.closing.len() < room {
            self.group.closing.push((vote, at));
        }
    }

    /// A vote's author closes it as soon as everyone has voted.
    fn close_complete_votes(&mut self) -> Result<()> {
        for vote in std::mem::take(&mut self.voted_on) {
            if self.group.closing.iter().any(|(id, _)| *id == vote)
                && let Ok((count, _)) = Count::load(self.txn, self.copy, vote)
                && count.opening.signer() == self.me
                && count.is_complete()
            {
                self.close(vote)?;
            }
        }
        Ok(())
    }

    pub(super) fn close_votes(&mut self) -> Result<()> {
        self.close_complete_votes()?;
        let now = self.local.now;
        if self.next_closing().is_none_or(|at| at > now) {
            return Ok(());
        }
        let due: Vec<_> = self.group.closing.extract_if(.., |(_, at)| *at <= now).collect();
        due.into_iter().try_for_each(|(vote, _)| self.close(vote))
    }

    /// A member that lacks the current key may lack ballots too, so it waits.
    pub(super) fn next_closing(&self) -> Option<Timestamp> {
        let first = self.group.closing.iter().map(|(_, at)| *at).min()?;
        let was_off = first < self.local.started + GRACE;
        let at = if was_off { self.local.started + AFTER_START } else { first };
        self.has_current_key().then_some(at)
    }

    fn close(&mut self, vote: MessageId) -> Result<()> {
        if let Ok((count, None)) = Count::load(self.txn, self.copy, vote)
            && self.as_writer().is_ok()
            && self.local.now >= count.may_close_from(self.me)
            && count.question.voters.contains_key(&self.me)
        {
            self.write(count.opening.change, count.closing())?;
        }
        Ok(())
    }
}
