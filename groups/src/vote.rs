//! Counting a vote. A closing entry holds the question and the ballots, so it can be checked with no group at hand.

use std::{collections::BTreeMap, time::Duration};

use keryx_identity::{Blob, Did, Timestamp};
use keryx_messaging::{Code, GroupId, MessageId, Result, store::Read};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    entry::{Body, Entry},
    question::Question,
    roster::{MAX_MEMBERS, Roster},
    signing::SignedEntry,
    tables::{self, OwnCopy, VOTES},
};

/// A ballot has about 500 bytes. One that is padded must not make the closing entry too large.
const MAX_BALLOT_BYTES: usize = 2048;
/// The same for a vote's own entry, which is about half of this with the most voters and options.
const MAX_OPENING_BYTES: usize = 64 * 1024;
/// A third of the log's life, which leaves time to export the result.
pub(crate) const LONGEST: Duration = Duration::from_hours(30 * 24);
/// How long after the deadline the admin closes a vote whose author has not. The deputy waits twice that.
pub(crate) const STAND_IN_AFTER: Duration = Duration::from_hours(1);

/// A vote to open.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NewVote {
    /// What is asked.
    pub question: String,
    /// What a ballot can be for.
    pub options: Vec<String>,
    /// The weights that are not 1.
    pub weights: BTreeMap<Did, u64>,
    /// The weight that must be cast for there to be a winner. The default is 0.
    pub quorum: u64,
    /// How long it is open, unless all vote sooner: 7 days by default, 30 at most.
    pub duration: Duration,
}

impl NewVote {
    /// A vote in which each member that may write has one voice.
    pub fn new(question: &str, options: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            question: question.into(),
            options: options.into_iter().map(Into::into).collect(),
            weights: BTreeMap::new(),
            quorum: 0,
            duration: Duration::from_hours(7 * 24),
        }
    }
}

/// One voter's choice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ballot {
    /// Who signed it.
    pub voter: Did,
    /// What it is for.
    pub option: String,
    /// What it counts for.
    pub weight: u64,
}

/// A vote, and how it stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Tally {
    /// Its id, which is also that of its message.
    pub vote: MessageId,
    /// Its group.
    pub group: GroupId,
    /// Who opened it.
    pub from: Did,
    /// What is asked.
    pub question: String,
    /// What a ballot can be for.
    pub options: Vec<String>,
    /// Those who may vote, and their weights.
    pub voters: BTreeMap<Did, u64>,
    /// The weight that must be cast for there to be a winner.
    pub quorum: u64,
    /// When it closes, unless all vote sooner.
    pub deadline: Timestamp,
    /// The last ballot of each voter that has cast one.
    pub ballots: Vec<Ballot>,
    /// The weight that each option has.
    pub tally: BTreeMap<String, u64>,
    /// Whether enough weight has been cast.
    pub quorum_met: bool,
    /// Whether the result is final.
    pub closed: bool,
    /// Who signed the result, and so says that these were all the ballots.
    pub closed_by: Option<Did>,
    /// Once it is closed, the option with the most weight. There is none after a tie, or without the quorum.
    pub winner: Option<String>,
    /// Ballots that this member has and the result lacks: they came too late, or were left out.
    pub uncounted: Vec<Ballot>,
}

/// A vote's entry, with the last valid ballot of each voter.
pub(crate) struct Count {
    pub(crate) opening: SignedEntry,
    pub(crate) question: Question,
    ballots: BTreeMap<Did, (SignedEntry, usize)>,
}

impl Count {
    pub(crate) fn new(opening: SignedEntry) -> Option<Self> {
        let Body::Vote(question) = &opening.body else { return None };
        question.check().ok()?;
        if opening.size() > MAX_OPENING_BYTES || question.deadline > opening.time + LONGEST {
            return None;
        }
        Some(Self { question: question.clone(), opening, ballots: BTreeMap::new() })
    }

    /// What a closing entry says, if every signature in it holds and it was not made too soon.
    pub(crate) fn closed_by(closing: &SignedEntry) -> Option<Self> {
        let Body::Close(opening, ballots) = &closing.body else { return None };
        let mut count = Self::new(SignedEntry::verify(opening.clone())?)?;
        for ballot in ballots.get(..ballots.len().min(MAX_MEMBERS + 1))? {
            count.add(SignedEntry::verify(ballot.clone())?);
        }
        let closer = closing.signer();
        let is_valid = count.ballots.len() == ballots.len()
            && count.is_about(closing)
            && (closer == count.opening.signer() || count.question.closers.contains(&closer))
            && closing.sent_at >= count.may_close_from(closer);
        is_valid.then_some(count)
    }

    /// The ballots that this member has, and the closing entry that was written first.
    pub(crate) fn load(db: &dyn Read, copy: OwnCopy, vote: MessageId) -> Result<(Self, Option<SignedEntry>)> {
        let missing = || Code::NotFound.because(format_args!("the agent has no vote {vote}"));
        let mut count = tables::entry(db, copy, vote)?.and_then(Self::new).ok_or_else(missing)?;
        let mut closings = Vec::new();
        for ((.., (_, id)), ()) in VOTES.list(db, &(copy, vote), &(), usize::MAX)? {
            match tables::entry(db, copy, id)? {
                Some(entry) if matches!(entry.body, Body::Close(..)) => closings.push(entry),
                Some(entry) => count.add(entry),
                None => {}
            }
        }
        Ok((count, closings.into_iter().min_by_key(|closing| closing.sent_at)))
    }

    pub(crate) fn id(&self) -> MessageId {
        self.opening.id()
    }

    /// Whether its author, its voters and those who may close it are the ones that the roster gives.
    pub(crate) fn fits(&self, roster: &Roster) -> bool {
        let writers = roster.members.keys().filter(|did| roster.may_write(**did));
        roster.may_write(self.opening.signer())
            && self.question.voters.keys().eq(writers)
            && self.question.closers == roster.closers()
    }

    /// The author's turn comes first, so no other member can displace a result that it gave in time.
    pub(crate) fn may_close_from(&self, closer: Did) -> Timestamp {
        if closer != self.opening.signer() {
            self.question.deadline + STAND_IN_AFTER
        } else if self.is_complete() {
            Timestamp::default()
        } else {
            self.question.deadline
        }
    }

    /// Whether everyone whose ballot has any weight has cast one.
    pub(crate) fn is_complete(&self) -> bool {
        self.question.voters.iter().all(|(voter, weight)| *weight == 0 || self.ballots.contains_key(voter))
    }

    pub(crate) fn closing(&self) -> Body {
        let ballots = self.ballots.values().map(|(ballot, _)| ballot.bytes().clone());
        Body::Close(self.opening.bytes().clone(), ballots.collect())
    }

    pub(crate) fn tally(&self, closed_by: Option<Did>) -> Tally {
        let question = &self.question;
        let ballots: Vec<_> = self
            .ballots
            .iter()
            .filter_map(|(voter, (_, option))| {
                let option = question.options.get(*option)?.clone();
                Some(Ballot { voter: *voter, option, weight: *question.voters.get(voter)? })
            })
            .collect();
        let weight_of = |option: &String| -> u64 {
            ballots.iter().filter(|ballot| ballot.option == *option).map(|ballot| ballot.weight).sum()
        };
        let tally: BTreeMap<_, _> =
            question.options.iter().map(|option| (option.clone(), weight_of(option))).collect();
        let quorum_met = tally.values().sum::<u64>() >= question.quorum;
        let most = tally.values().max();
        let leaders: Vec<_> = tally.iter().filter(|(_, weight)| Some(*weight) == most).collect();
        let winner = match leaders[..] {
            [(option, _)] if quorum_met && closed_by.is_some() => Some(option.clone()),
            _ => None,
        };
        Tally {
            vote: self.id(),
            group: self.opening.group,
            from: self.opening.signer(),
            question: question.text.clone(),
            options: question.options.clone(),
            voters: question.voters.clone(),
            quorum: question.quorum,
            deadline: question.deadline,
            ballots,
            tally,
            quorum_met,
            closed: closed_by.is_some(),
            closed_by,
            winner,
            uncounted: Vec::new(),
        }
    }

    /// Counts a ballot, in place of any that its voter cast before. One that is not valid is left out.
    fn add(&mut self, ballot: SignedEntry) {
        let Body::Ballot(vote, option) = ballot.body else { return };
        let option = option as usize;
        let is_valid = vote == self.id()
            && self.is_about(&ballot)
            && option < self.question.options.len()
            && ballot.sent_at <= self.question.deadline
            && ballot.size() <= MAX_BALLOT_BYTES
            && self.question.voters.contains_key(&ballot.signer());
        if is_valid {
            self.ballots.insert(ballot.signer(), (ballot, option));
        }
    }

    /// All entries of a vote are under one change, so a newcomer sees all of them or none.
    fn is_about(&self, entry: &Entry) -> bool {
        entry.group == self.opening.group && entry.change == self.opening.change
    }
}

/// How a vote stands.
pub fn vote(db: &dyn Read, agent: Did, group: GroupId, vote: MessageId) -> Result<Tally> {
    let (own, closing) = Count::load(db, (agent, group), vote)?;
    let running = own.tally(None);
    let Some((count, closing)) = closing.and_then(|closing| Some((Count::closed_by(&closing)?, closing)))
    else {
        return Ok(running);
    };
    let mut tally = count.tally(Some(closing.signer()));
    tally.uncounted = running.ballots.into_iter().filter(|ballot| !tally.ballots.contains(ballot)).collect();
    Ok(tally)
}

/// The signed result of a vote, for [`verify_vote`].
pub fn export_vote(db: &dyn Read, agent: Did, group: GroupId, vote: MessageId) -> Result<Option<Blob>> {
    Ok(Count::load(db, (agent, group), vote)?.1.map(|closing| closing.bytes().clone()))
}

/// Checks every signature of an exported result, and counts its ballots again.
pub fn verify_vote(bytes: &[u8]) -> Result<Tally> {
    SignedEntry::verify(bytes.into())
        .and_then(|closing| Some(Count::closed_by(&closing)?.tally(Some(closing.signer()))))
        .ok_or_else(|| Code::InvalidInput.because("the result's signatures do not hold, or it is not whole"))
}
