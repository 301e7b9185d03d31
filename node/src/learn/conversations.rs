//! Conversations between their rounds. Each is found only by the agent and the caller that it is between.

use std::{collections::HashMap, sync::Arc, time::Duration};

use hashlink::LinkedHashMap;
use keryx_identity::Did;
use keryx_labels::Places;
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    Schema,
    model::{Completion, ToolResult, Turn},
    prompts::Toolbox,
};
use keryx_wire::ConversationId;
use libp2p::PeerId;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{
    available::AvailableSkills,
    dialogue::{outcome, shown},
    journal::Journal,
    scope::RequestScope,
    screen::Screen,
};
use crate::{model::Payer, protocol::Protocol, tasks::KeyedLocks};

/// Long enough for a person to answer a question.
const IDLE: Duration = Duration::from_mins(30);
/// About 80,000 tokens.
const LONGEST: usize = 256 * 1024;
const PER_CALLER: usize = 32;
/// For callers that a policy names, and as many again for strangers.
const IN_ALL: usize = 512;

#[derive(Clone)]
pub(crate) struct Conversation {
    pub(crate) protocol: Option<Arc<Protocol>>,
    pub(crate) turns: Vec<Turn>,
    /// The request under the protocol as the model sees it, until the caller says more.
    pub(super) request: Option<Value>,
    pub(super) toolbox: Toolbox,
    pub(super) journal: Journal,
    pub(super) screen: Screen,
    /// On the calling side, the other agent's skills.
    pub(crate) remote: Option<AvailableSkills>,
    /// What a bridge calls it.
    pub(crate) bridged: Option<String>,
}

/// By agent, caller and id.
type Key = (Did, Did, ConversationId);

#[derive(Default)]
pub(crate) struct Conversations {
    /// The one heard from longest ago first.
    kept: Mutex<LinkedHashMap<Key, Kept>>,
    rounds: KeyedLocks<Key>,
}

struct Kept {
    conversation: Conversation,
    heard: Instant,
    is_stranger: bool,
    /// The caller's. DIDs cost nothing, so a node's callers count together.
    node: Option<PeerId>,
    /// Whether a request is still waiting for the caller's answer.
    unfinished: bool,
}

/// A round under way. If that is given up, the skills that have run in it are still remembered.
pub(super) struct Round<'a> {
    pub(super) conversation: Conversation,
    scope: &'a RequestScope,
    id: Option<ConversationId>,
    turns_before: usize,
    entries_before: usize,
}

impl Conversations {
    /// Waits for the conversation's earlier rounds. Hold it from [`get`](Self::get) to [`keep`].
    pub(crate) async fn turn(&self, key: Key) -> OwnedMutexGuard<()> {
        self.rounds.of(key).lock_owned().await
    }

    pub(crate) fn get(&self, key: Key) -> Result<Conversation> {
        match self.kept.lock().get(&key) {
            Some(kept) if kept.heard.elapsed() < IDLE => Ok(kept.conversation.clone()),
            _ => Err(Code::NotFound.because(format_args!(
                "the agent has no conversation {}; it may have ended, so start a new one",
                key.2
            ))),
        }
    }

    pub(crate) fn end(&self, key: Key) {
        self.kept.lock().remove(&key);
    }

    pub(crate) fn sweep(&self) {
        self.kept.lock().retain(|_, kept| kept.heard.elapsed() < IDLE);
    }

    fn insert(&self, key: Key, kept: Kept) {
        let mut all = self.kept.lock();
        all.remove(&key);
        let own = all.iter().filter(|(other, _)| (other.0, other.1) == (key.0, key.1));
        let pool = all.iter().filter(|(_, other)| other.is_stranger == kept.is_stranger);
        let evicted = if own.clone().count() >= PER_CALLER {
            least_needed(&own.collect::<Vec<_>>())
        } else if pool.clone().count() >= IN_ALL {
            least_needed(&pool.collect::<Vec<_>>())
        } else {
            None
        };
        if let Some(evicted) = evicted {
            all.remove(&evicted);
        }
        all.insert(key, kept);
    }
}

/// Whoever has most gives one up: the node with most, and its caller with most. Of that caller's, it
/// is the oldest that waits for no answer, if there is one.
fn least_needed(oldest_first: &[(&Key, &Kept)]) -> Option<Key> {
    let mut by_node = HashMap::<_, usize>::new();
    let mut by_caller = HashMap::<_, usize>::new();
    for (key, kept) in oldest_first {
        *by_node.entry(kept.node).or_default() += 1;
        *by_caller.entry(key.1).or_default() += 1;
    }
    let excess =
        |(key, kept): &&(&Key, &Kept)| (by_node.get(&kept.node), by_caller.get(&key.1), !kept.unfinished);
    oldest_first.iter().rev().max_by_key(excess).map(|(key, _)| **key)
}

impl<'a> Round<'a> {
    pub(super) fn begin(
        scope: &'a RequestScope,
        id: Option<ConversationId>,
        conversation: Conversation,
    ) -> Self {
        let turns_before = conversation.turns.len();
        let entries_before = conversation.journal.entries.len();
        Self { conversation, scope, id, turns_before, entries_before }
    }

    pub(super) fn end(mut self) -> Conversation {
        std::mem::replace(&mut self.conversation, Conversation::new(None))
    }
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        if self.id.is_none() || self.conversation.journal.entries.len() <= self.entries_before {
            return;
        }
        let mut conversation = std::mem::replace(&mut self.conversation, Conversation::new(None));
        // The last turn may be a call without its result, which no endpoint would take.
        conversation.turns.truncate(self.turns_before);
        conversation.tell_of_entries(self.entries_before);
        keep(self.scope, self.id, Some(conversation), true);
    }
}

impl Conversation {
    pub(crate) fn new(protocol: Option<Arc<Protocol>>) -> Self {
        let toolbox = Toolbox::new(Vec::new());
        let journal = Journal::default();
        Self {
            protocol,
            turns: Vec::new(),
            request: None,
            toolbox,
            journal,
            screen: Screen::default(),
            remote: None,
            bridged: None,
        }
    }

    /// A request under a document, with what a routine has run for it.
    pub(super) fn under(
        scope: &RequestScope,
        protocol: &Arc<Protocol>,
        request: &Value,
        journal: Journal,
    ) -> Result<Self> {
        let mut conversation = Self::new(Some(protocol.clone()));
        let mut request = request.clone();
        if !journal.is_replay() {
            scope
                .ensure_model()
                .and_then(|()| scope.check_carried_to_model())
                .map_err(|error| journal.explain(scope, error))?;
            request = conversation.screen.show_request(scope, &protocol.labelled, &request);
        }
        conversation
            .add(scope, protocol.subject().request(&request))
            .map_err(|error| journal.explain(scope, error))?;
        conversation.request = Some(request);
        conversation.go_on_from(scope, journal)?;
        Ok(conversation)
    }

    /// That of a typed reply.
    pub(super) fn reply_schema(&self) -> Option<&Schema> {
        self.protocol.as_ref()?.schemas.as_ref().map(|(_, reply)| reply)
    }

    /// Takes over from a routine that has run these skills.
    pub(super) fn go_on_from(&mut self, scope: &RequestScope, mut journal: Journal) -> Result<()> {
        if !journal.is_replay() {
            self.screen.show_journal(scope, &mut journal).map_err(|error| journal.explain(scope, error))?;
        }
        self.journal = journal;
        self.tell_of_entries(0);
        Ok(())
    }

    /// Adds the journal's entries from `first` on, as calls that the model has made.
    fn tell_of_entries(&mut self, first: usize) {
        for (at, entry) in self.journal.entries.iter().enumerate().skip(first) {
            let id = format!("done{at:05}");
            let said = Completion::calling([self.toolbox.call_of(&id, &entry.skill, &entry.input)]);
            let result = shown(entry.output.clone().or_else(|error| outcome(&error)));
            self.turns.extend([Turn::Model(said), Turn::Results(vec![ToolResult::new(id, result)])]);
        }
    }

    /// Adds what the caller says, and returns it as the model sees it.
    pub(crate) fn hear(&mut self, scope: &RequestScope, text: String) -> Result<String> {
        scope.ensure_model()?;
        scope.check_carried_to_model()?;
        let shown = self.screen.show_request(scope, &Places::default(), &text.into());
        let shown = shown.as_str().unwrap_or_default();
        self.add(scope, shown.into()).map(|()| shown.into())
    }

    fn add(&mut self, scope: &RequestScope, text: String) -> Result<()> {
        self.turns.push(Turn::User(text));
        if self.turns.iter().map(Turn::bytes).sum::<usize>() > LONGEST {
            return Err(Code::TooLarge.because("a model is given at most 256 KiB in one conversation"));
        }
        let said = self
            .turns
            .iter()
            .filter_map(|turn| if let Turn::User(text) = turn { Some(text.as_str()) } else { None });
        self.toolbox =
            Toolbox::new(Toolbox::shortlist(&scope.offered_skills(), &said.collect::<Vec<_>>().join(" ")));
        self.toolbox
            .allow_stand_ins(|skill| scope.handling(skill).is_some_and(|it| !it.labels.takes().is_empty()));
        self.toolbox.allow_plans(|skill| scope.handling(skill).is_some_and(|it| it.is_untrusted));
        Ok(())
    }
}

/// Keeps a conversation for its next round, or without one ends it. While a request is `unfinished`,
/// what has run for it is remembered too.
pub(crate) fn keep(
    scope: &RequestScope,
    id: Option<ConversationId>,
    conversation: Option<Conversation>,
    unfinished: bool,
) -> Option<ConversationId> {
    let key = (
        scope.agent.did,
        scope.context.caller,
        id.unwrap_or_else(|| ConversationId::from_bytes(rand::random())),
    );
    let Some(mut conversation) = conversation else {
        scope.learner.conversations.end(key);
        return None;
    };
    if unfinished {
        // Results can be large. The turns hold what the model needs of them.
        let results = conversation.journal.entries.iter_mut().filter_map(|entry| entry.output.as_mut().ok());
        results.for_each(|result| *result = "It has run already; its result is above.".into());
    } else {
        conversation.journal = Journal::default();
    }
    conversation.request = None;
    conversation.remote = scope.available.peer().map(|_| scope.available.clone());
    let is_stranger = matches!(scope.payer(), Payer::Stranger(_));
    let node = scope.permit().and_then(|permit| permit.node);
    scope
        .learner
        .conversations
        .insert(key, Kept { conversation, heard: Instant::now(), is_stranger, node, unfinished });
    Some(key.2)
}

#[cfg(test)]
mod tests {
    use keryx_identity::{AgentKey, Hash};

    use super::*;

    fn key(caller: usize, number: usize) -> Key {
        let did = AgentKey::from_seed(Hash::of(&caller.to_be_bytes()).as_bytes()).did();
        (did, did, ConversationId::from_bytes((number as u64).to_be_bytes()))
    }

    fn kept(is_stranger: bool, node: PeerId) -> Kept {
        Kept {
            conversation: Conversation::new(None),
            heard: Instant::now(),
            is_stranger,
            node: Some(node),
            unfinished: true,
        }
    }

    #[test]
    fn a_crowd_of_strangers_pushes_out_only_its_own() {
        let all = Conversations::default();
        let crowded = PeerId::random();
        let [friend, neighbour, stranger] = [key(0, 0), key(1, 0), key(2, 0)];
        all.insert(friend, kept(false, crowded));
        all.insert(neighbour, kept(true, crowded));
        all.insert(stranger, kept(true, PeerId::random()));
        let survivors = || [friend, neighbour, stranger].map(|key| all.get(key).is_ok());

        for caller in 10..30 {
            (0..40).for_each(|number| all.insert(key(caller, number), kept(true, crowded)));
        }
        assert_eq!(survivors(), [true, true, true]);
        (1000..1600).for_each(|caller| all.insert(key(caller, 0), kept(true, crowded)));
        assert_eq!(survivors(), [true, false, true]);
        (2000..3100).for_each(|caller| all.insert(key(caller, 0), kept(true, PeerId::random())));
        assert!(all.get(friend).is_ok());
        assert_eq!(all.kept.lock().len(), IN_ALL + 1);
    }
}
