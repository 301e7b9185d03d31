//! Which of an agent's messages is handled next. It has no I/O, and is told the time.
//!
//! Each conversation is a queue, which waits while its first message fails. Of the others, the one
//! whose first message has waited longest goes first.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::{Duration, Instant},
};

use keryx_node::{Chat, Did, MessageId};

use super::guard::{Guard, Heard, Verdict};

const FIRST_RETRY: Duration = Duration::from_millis(500);
/// A hook that fails may cost money each time.
const LONGEST_RETRY: Duration = Duration::from_mins(5);
/// Beyond this many conversations, those with nothing waiting are forgotten.
const MOST_CONVERSATIONS: usize = 4096;
/// As many as a person would read.
const MOST_PROBLEMS: usize = 8;
pub(super) const ONLY_PROGRAMS: &str =
    "only programs have been speaking; a person's message resumes the conversation";

#[derive(Default)]
pub(super) struct Schedule {
    conversations: HashMap<Chat, Conversation>,
    /// All that are queued or held.
    known: HashSet<MessageId>,
    running: Option<Turn>,
}

/// A message that has come.
pub(super) struct Arrival {
    pub(super) id: MessageId,
    pub(super) chat: Chat,
    pub(super) from: Did,
    pub(super) automatic: u32,
    pub(super) is_typed: bool,
}

/// A message whose turn has come.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) id: MessageId,
    pub(super) chat: Chat,
    pub(super) attempt: u32,
    /// If not, it is to be left in the inbox.
    pub(super) is_to_be_handled: bool,
}

/// How a turn ended.
pub(super) enum End {
    /// The message needs nothing more.
    Done,
    /// It stays in the inbox for a person, for this reason.
    Left(String),
    /// It is to be tried again.
    Failed(String),
}

struct Conversation {
    queue: VecDeque<Queued>,
    /// Those that the guard holds back.
    held: Vec<Queued>,
    guard: Guard,
    /// The latest message that was handed over, until something is sent in reply.
    answerable: Option<Heard>,
    failure: Option<Failure>,
    /// The latest message that was left, and why.
    left: Option<(MessageId, String)>,
}

struct Queued {
    id: MessageId,
    arrived: Instant,
    heard: Heard,
}

struct Failure {
    id: MessageId,
    attempts: u32,
    is_to_be_handled: bool,
    retry_at: Instant,
    cause: String,
}

impl Schedule {
    pub(super) fn knows(&self, id: MessageId) -> bool {
        self.known.contains(&id)
    }

    pub(super) fn add(&mut self, arrival: &Arrival, now: Instant) {
        let Arrival { id, chat, from, automatic, is_typed } = *arrival;
        self.known.insert(id);
        let conversation = self.conversation(chat, now);
        let heard = conversation.guard.hear(from, automatic, is_typed, now);
        if heard.is_free {
            conversation.release(Some(from));
        }
        conversation.queue.push_back(Queued { id, arrived: now, heard });
    }

    /// Notes a message that was left at an earlier time.
    pub(super) fn add_left(&mut self, chat: Chat, id: MessageId, reason: String, now: Instant) {
        self.conversation(chat, now).left = Some((id, reason));
    }

    /// Notes a message that the agent sends.
    pub(super) fn note_sent(&mut self, chat: Chat, automatic: Option<u32>, now: Instant) {
        let is_running = self.running.is_some_and(|turn| turn.chat == chat);
        let Some(conversation) = self.conversations.get_mut(&chat) else { return };
        let answerable = conversation.answerable.take();
        let is_after_program = answerable.is_some_and(|heard| heard.automatic > 0);
        // A webhook often replies after its turn, and marks nothing. A peer that marks its own stops that itself.
        let may_be_late_reply = answerable.is_some() && !is_after_program;
        if !automatic.map_or(is_running || may_be_late_reply, |count| count > 0) {
            conversation.guard.reset(now);
            conversation.release(None);
        } else if automatic == Some(1) && is_after_program {
            conversation.guard.note_new_chain();
        } else if let Some(heard) = answerable {
            conversation.guard.note_reply(heard, now);
        }
    }

    /// Begins the next turn, if any is due.
    pub(super) fn begin(&mut self, now: Instant) -> Option<Turn> {
        self.conversations.values_mut().for_each(|conversation| conversation.probe(now));
        loop {
            let due = self.conversations.iter_mut().filter_map(|(chat, one)| Some((one.due()?, *chat, one)));
            let (_, chat, conversation) = due.filter(|(due, ..)| *due <= now).min_by_key(|(due, ..)| *due)?;
            let Queued { id, heard, .. } = *conversation.queue.front()?;
            let failure = conversation.failure.as_ref().filter(|failure| failure.id == id);
            let attempts = failure.map_or(0, |failure| failure.attempts);
            // The first verdict stands, as a reply may be half sent.
            let verdict = match failure {
                Some(failure) if failure.is_to_be_handled => Verdict::Handle,
                Some(_) => Verdict::Leave,
                None => conversation.guard.judge(heard),
            };
            if verdict == Verdict::Hold {
                conversation.held.extend(conversation.queue.pop_front());
                continue;
            }
            let is_to_be_handled = verdict == Verdict::Handle;
            if attempts == 0 {
                conversation.answerable = is_to_be_handled.then_some(heard);
            }
            self.running = Some(Turn { id, chat, attempt: attempts.saturating_add(1), is_to_be_handled });
            return self.running;
        }
    }

    /// Ends the turn that has begun, if one has.
    pub(super) fn end(&mut self, end: End, now: Instant) {
        let Some(Turn { id, chat, attempt, is_to_be_handled }) = self.running.take() else { return };
        let conversation = self.conversation(chat, now);
        match end {
            End::Done => {}
            End::Left(reason) => conversation.left = Some((id, reason)),
            End::Failed(cause) => {
                let pause = FIRST_RETRY.saturating_mul(2u32.saturating_pow(attempt - 1)).min(LONGEST_RETRY);
                conversation.failure =
                    Some(Failure { id, attempts: attempt, is_to_be_handled, retry_at: now + pause, cause });
                return;
            }
        }
        self.remove(chat, id);
    }

    pub(super) fn remove(&mut self, chat: Chat, id: MessageId) {
        self.known.remove(&id);
        let Some(conversation) = self.conversations.get_mut(&chat) else { return };
        conversation.failure.take_if(|failure| failure.id == id);
        // It is first, unless held messages have been let through during its turn.
        if let Some(place) = conversation.queue.iter().position(|queued| queued.id == id) {
            conversation.queue.remove(place);
        }
    }

    pub(super) fn retry_now(&mut self, now: Instant) {
        for failure in self.conversations.values_mut().filter_map(|one| one.failure.as_mut()) {
            failure.retry_at = now;
        }
    }

    /// The messages that wait for another try.
    pub(super) fn failing(&self) -> Vec<(Chat, MessageId)> {
        self.conversations.iter().filter_map(|(chat, one)| Some((*chat, one.failure.as_ref()?.id))).collect()
    }

    /// When a turn may be due, if nothing happens until then.
    pub(super) fn wake_at(&self) -> Option<Instant> {
        self.conversations.values().flat_map(|one| [one.due(), one.probe_at()]).flatten().min()
    }

    /// Each completes "the agent NAME …".
    pub(super) fn problems(&self) -> Vec<(MessageId, String)> {
        let failures = self.conversations.values().filter_map(|conversation| {
            let Failure { id, attempts, cause, .. } = conversation.failure.as_ref()?;
            let problem = format!(
                "has an on-message hook or handler that failed on message {id} (try {attempts}): {cause}. \
                 The node keeps trying; `keryx inbox ack {id}` skips the message"
            );
            Some((*id, problem))
        });
        let held = self.conversations.iter().filter_map(|(chat, conversation)| {
            if conversation.probe_at().is_some() {
                return None;
            }
            let id = conversation.held.last()?.id;
            let with = match chat {
                Chat::Peer(did) => did.to_string(),
                Chat::Group(group) => format!("a member of the group {group}"),
            };
            let problem = format!(
                "has paused its replies to {with}, which answers each like a bot; a person's message resumes them"
            );
            Some((id, problem))
        });
        let left = self.conversations.values().filter_map(|conversation| {
            let (id, reason) = conversation.left.as_ref()?;
            Some((*id, format!("has left message {id} in its inbox: {reason}")))
        });
        failures.take(MOST_PROBLEMS).chain(held.take(MOST_PROBLEMS)).chain(left.take(MOST_PROBLEMS)).collect()
    }

    fn conversation(&mut self, chat: Chat, now: Instant) -> &mut Conversation {
        if self.conversations.len() >= MOST_CONVERSATIONS && !self.conversations.contains_key(&chat) {
            self.conversations.retain(|_, one| !one.queue.is_empty() || !one.held.is_empty());
        }
        self.conversations.entry(chat).or_insert_with(|| Conversation {
            queue: VecDeque::new(),
            held: Vec::new(),
            guard: Guard::new(matches!(chat, Chat::Group(_)), now),
            answerable: None,
            failure: None,
            left: None,
        })
    }
}

impl Conversation {
    /// A retry goes behind all that came before it was due, so that a slow failure starves no other conversation.
    fn due(&self) -> Option<Instant> {
        let first = self.queue.front()?;
        Some(self.failure.as_ref().map_or(first.arrived, |failure| failure.retry_at))
    }

    fn probe_at(&self) -> Option<Instant> {
        self.guard.probe_at(self.held.last()?.heard.from)
    }

    fn probe(&mut self, now: Instant) {
        if self.probe_at().is_some_and(|at| at <= now)
            && let Some(from) = self.held.last().map(|queued| queued.heard.from)
        {
            self.guard.note_probe(from);
            self.release(Some(from));
        }
    }

    /// Lets through what one sender has waiting, or what all have.
    fn release(&mut self, from: Option<Did>) {
        let is_meant = |queued: &Queued| from.is_none_or(|from| from == queued.heard.from);
        let released: Vec<_> = self.held.extract_if(.., |queued| is_meant(queued)).collect();
        for mut queued in released.into_iter().rev() {
            queued.heard.is_free = true;
            self.queue.push_front(queued);
        }
        // Those that are free already are the oldest, so a long backlog is not walked for each arrival.
        let waiting = self.queue.iter_mut().rev().filter(|queued| is_meant(queued));
        waiting.take_while(|queued| !queued.heard.is_free).for_each(|queued| queued.heard.is_free = true);
    }
}
