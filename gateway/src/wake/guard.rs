//! Stopping programs that answer each other. It has no I/O, and is told the time.
//!
//! A message that is marked `automatic` is a program's, and gets only so many replies until a person speaks.
//! One that is not marked may be a person's or a plain bot's. A bot shows by writing only when it is answered,
//! so after a long run of replies the agent falls silent, and goes on if the sender writes all the same.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use keryx_node::Did;

/// Replies to marked messages until a person speaks. Two agents then stop at about 22 messages.
const TO_PROGRAMS: u32 = 10;
/// The same in a group, where every member has as many. Five stop at 36 messages.
const TO_PROGRAMS_IN_GROUP: u32 = 6;
/// The count in a marked message at which it is left. It travels with the message, and so outlasts a restart.
const LONGEST_CHAIN: u32 = 20;
/// Replies in one run to a sender that marks nothing. A plain bot is then stopped at about 45 messages.
const TO_UNMARKED: u32 = 20;
/// Early in its run a sender is taken for a person, whose message lets programs talk again.
const EARLY: u32 = 3;
/// More messages than a bot adds to its answers in one run. A sender with this many writes of its own accord.
const FEED: u32 = 200;
/// A burst of messages is over after this long.
const QUIET: Duration = Duration::from_secs(2);
/// A run ends at a silence of this many times the sender's slowest answer, within the next two bounds.
const SLOWER: u32 = 4;
/// More than a busy machine stalls a quick bot for.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
/// More than a model takes to answer.
const MOST_PATIENCE: Duration = Duration::from_mins(10);

/// A message, as the guard sees it.
#[derive(Clone, Copy)]
pub(super) struct Heard {
    pub(super) from: Did,
    pub(super) automatic: u32,
    /// It came before the run's first reply, or was let through since. A reply to it does not count.
    pub(super) is_free: bool,
    follows_silence: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Handle,
    /// Not until its sender's run has ended.
    Hold,
    /// It stays in the inbox, for a person.
    Leave,
}

/// For one conversation.
pub(super) struct Guard {
    is_group: bool,
    to_programs: u32,
    has_programs: bool,
    last_activity: Instant,
    runs: HashMap<Did, Run>,
}

/// The replies to one sender's unmarked messages, since it last showed that it is no bot.
#[derive(Default)]
struct Run {
    replies: u32,
    /// The replies that no message has followed yet. That many more messages could be a bot's answers.
    unanswered: u32,
    /// The messages that came beyond those.
    surplus: u32,
    last_reply: Option<Instant>,
    slowest_answer: Duration,
    /// What was held has been let through once, in case it was the end of a burst.
    is_probed: bool,
}

impl Run {
    fn is_spent(&self) -> bool {
        self.replies >= TO_UNMARKED
    }
}

impl Guard {
    pub(super) fn new(is_group: bool, now: Instant) -> Self {
        Self { is_group, to_programs: 0, has_programs: false, last_activity: now, runs: HashMap::new() }
    }

    /// Notes an arrival. If it is free, then so is all that its sender has waiting.
    pub(super) fn hear(&mut self, from: Did, automatic: u32, is_typed: bool, now: Instant) -> Heard {
        let since_activity = now.saturating_duration_since(std::mem::replace(&mut self.last_activity, now));
        // The first link of a chain answers a message from elsewhere, or a person's. Many chains are no loop.
        let is_first_link = automatic == 1;
        if since_activity >= MOST_PATIENCE && (is_first_link || !self.is_group) {
            self.to_programs = 0;
        }
        let automatic = if is_first_link && !self.is_group { 0 } else { automatic };
        self.has_programs |= automatic > 0;
        let is_crowded = self.is_crowded();
        let follows_silence = since_activity >= QUIET;
        let mut heard = Heard { from, automatic, is_free: automatic == 0, follows_silence };
        let Some(run) = self.runs.get_mut(&from) else { return heard };
        let could_be_answer = run.unanswered > 0;
        run.unanswered = run.unanswered.saturating_sub(1);
        let (0, Some(last_reply)) = (automatic, run.last_reply) else { return heard };
        let patience = (SLOWER * run.slowest_answer).clamp(LEAST_PATIENCE, MOST_PATIENCE);
        // A sender that has written once for each reply, and now writes without one.
        let breaks_habit = !could_be_answer && run.surplus == 0 && follows_silence && !is_crowded;
        let is_feed = run.surplus >= FEED && !is_crowded;
        let is_over = run.is_spent() && (since_activity >= patience || breaks_habit || is_feed);
        if is_typed || is_over || now.saturating_duration_since(last_reply) >= MOST_PATIENCE {
            self.runs.remove(&from);
            return heard;
        }
        heard.is_free = false;
        run.surplus += u32::from(!could_be_answer);
        if !run.is_spent() {
            run.slowest_answer = run.slowest_answer.max(since_activity);
        }
        heard
    }

    /// Asked when a message's turn has come.
    pub(super) fn judge(&mut self, heard: Heard) -> Verdict {
        if heard.automatic > 0 {
            let most = if self.is_group { TO_PROGRAMS_IN_GROUP } else { TO_PROGRAMS };
            let is_over = self.to_programs >= most || heard.automatic >= LONGEST_CHAIN;
            return if is_over { Verdict::Leave } else { Verdict::Handle };
        }
        let replies = self.runs.get(&heard.from).map_or(0, |run| run.replies);
        if replies >= TO_UNMARKED && !heard.is_free {
            return Verdict::Hold;
        }
        if replies <= EARLY || heard.follows_silence {
            self.to_programs = 0;
        }
        Verdict::Handle
    }

    pub(super) fn note_reply(&mut self, to: Heard, now: Instant) {
        self.last_activity = now;
        if to.automatic > 0 {
            self.to_programs += 1;
            return;
        }
        let run = self.runs.entry(to.from).or_default();
        run.replies += u32::from(!to.is_free);
        run.unanswered = run.unanswered.saturating_add(1);
        run.last_reply = Some(now);
    }

    /// The agent has sent the first link of a new chain.
    pub(super) fn note_new_chain(&mut self) {
        self.to_programs = 0;
    }

    /// A person has spoken on this side.
    pub(super) fn reset(&mut self, now: Instant) {
        // A bot will answer that too.
        let unanswered = |run: &Run| Run { unanswered: run.unanswered.saturating_add(1), ..Run::default() };
        let runs = self.runs.iter().map(|(did, run)| (*did, unanswered(run))).collect();
        *self = Self { runs, ..Self::new(self.is_group, now) };
    }

    /// When what is held of this sender's is to be let through, if that is still to happen.
    pub(super) fn probe_at(&self, from: Did) -> Option<Instant> {
        let is_probed = self.runs.get(&from).is_some_and(|run| run.is_probed);
        (!is_probed && !self.is_crowded()).then(|| self.last_activity + QUIET)
    }

    pub(super) fn note_probe(&mut self, from: Did) {
        self.runs.entry(from).or_default().is_probed = true;
    }

    /// Whether a message may be an answer to another program in the group, and not to this agent.
    fn is_crowded(&self) -> bool {
        self.is_group && (self.has_programs || self.runs.values().filter(|run| run.is_spent()).count() > 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One sender that marks nothing, and an agent that answers at once.
    struct Exchange {
        guard: Guard,
        now: Instant,
    }

    impl Exchange {
        fn new() -> Self {
            let now = Instant::now();
            Self { guard: Guard::new(false, now), now }
        }

        fn is_answered(&mut self, after_secs: u64, is_typed: bool) -> bool {
            self.now += Duration::from_secs(after_secs);
            let heard = self.guard.hear(Did::from_bytes([7; 32]), 0, is_typed, self.now);
            let is_handled = self.guard.judge(heard) == Verdict::Handle;
            if is_handled {
                self.guard.note_reply(heard, self.now);
            }
            is_handled
        }

        fn answers(&mut self, every_secs: u64, is_typed: bool) -> usize {
            (0..100).take_while(|_| self.is_answered(every_secs, is_typed)).count()
        }
    }

    #[test]
    fn a_bot_is_stopped_however_long_it_thinks_and_a_message_that_answers_nothing_resumes() {
        for secs in [0, 30, 500] {
            let mut exchange = Exchange::new();
            assert_eq!(exchange.answers(secs, false), 21);
            assert!(exchange.is_answered(3, false));
        }
    }

    #[test]
    fn a_bot_that_answers_in_two_messages_is_stopped() {
        let mut exchange = Exchange::new();
        let gaps = [0, 3].into_iter().cycle().take(100);
        assert_eq!(gaps.filter(|secs| exchange.is_answered(*secs, false)).count(), 21);
    }

    #[test]
    fn a_person_who_types_or_writes_now_and_then_is_never_stopped() {
        assert_eq!(Exchange::new().answers(1, true), 100);
        assert_eq!(Exchange::new().answers(3600, false), 100);
    }
}
