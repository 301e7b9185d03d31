//! Conversations between their rounds. Each is found only by the agent and the caller that it is between.

use std::{sync::Arc, time::Duration};

use hashlink::LruCache;
use keryx_identity::{Did, hex_id};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::prompts::Toolbox;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{Case, Journal, Kit, dialogue::shown};
use crate::{
    agent::Protocol,
    model::{Completion, ToolResult, Turn},
};

/// Long enough for a person to answer a question.
const IDLE: Duration = Duration::from_mins(30);
/// About 80,000 tokens.
const LONGEST: usize = 256 * 1024;
const PER_CALLER: usize = 32;
const IN_ALL: usize = 512;

hex_id! {
    /// Names a conversation to the caller that it is with.
    pub struct ConversationId([u8; 8]), "a conversation id"
}

#[derive(Clone)]
pub(crate) struct Conversation {
    pub(crate) protocol: Option<Arc<Protocol>>,
    pub(crate) turns: Vec<Turn>,
    pub(super) toolbox: Toolbox,
    pub(super) journal: Journal,
    /// On the calling side, the other agent's skills.
    pub(crate) remote: Option<Kit>,
    /// What a bridge calls it.
    pub(crate) bridged: Option<String>,
}

/// By agent, caller and id.
type Key = (Did, Did, ConversationId);

pub(crate) struct Conversations(Mutex<LruCache<Key, (Conversation, Instant)>>);

impl Default for Conversations {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(IN_ALL)))
    }
}

impl Conversations {
    pub(crate) fn get(&self, key: Key) -> Result<Conversation> {
        let found = self.0.lock().get(&key).filter(|(_, heard)| heard.elapsed() < IDLE).cloned();
        found.map(|(conversation, _)| conversation).ok_or_else(|| {
            Code::NotFound.because(format_args!(
                "the agent has no conversation {}; it may have ended, so start a new one",
                key.2
            ))
        })
    }

    pub(crate) fn end(&self, key: Key) {
        self.0.lock().remove(&key);
    }

    pub(crate) fn sweep(&self) {
        self.0.lock().retain(|_, (_, heard)| heard.elapsed() < IDLE);
    }
}

impl Conversation {
    pub(crate) fn new(protocol: Option<Arc<Protocol>>) -> Self {
        let (toolbox, journal) = (Toolbox::new(Vec::new()), Journal::default());
        Self { protocol, turns: Vec::new(), toolbox, journal, remote: None, bridged: None }
    }

    /// A request under a document, with what a routine has run for it.
    pub(super) fn under(
        case: &Case,
        protocol: &Arc<Protocol>,
        request: &Value,
        journal: Journal,
    ) -> Result<Self> {
        let mut conversation = Self::new(Some(protocol.clone()));
        conversation
            .hear(case, protocol.subject().request(request))
            .map_err(|error| journal.explain(case, error))?;
        for (at, entry) in journal.entries.iter().enumerate() {
            let id = format!("done{at:05}");
            let said = Completion::calling([conversation.toolbox.call_of(&id, &entry.skill, &entry.input)]);
            let result = shown(entry.output.clone().map_err(|error| error.message().into()));
            conversation.turns.extend([Turn::Model(said), Turn::Results(vec![ToolResult::new(id, result)])]);
        }
        Ok(Self { journal, ..conversation })
    }

    /// Adds what the caller says.
    pub(crate) fn hear(&mut self, case: &Case, text: String) -> Result<()> {
        case.ensure_model()?;
        self.turns.push(Turn::User(text));
        if self.turns.iter().map(Turn::bytes).sum::<usize>() > LONGEST {
            return Err(Code::TooLarge.because("a model is given at most 256 KiB in one conversation"));
        }
        let said = self
            .turns
            .iter()
            .filter_map(|turn| if let Turn::User(text) = turn { Some(text.as_str()) } else { None });
        self.toolbox =
            Toolbox::new(Toolbox::shortlist(&case.offered_skills(), &said.collect::<Vec<_>>().join(" ")));
        Ok(())
    }
}

/// Keeps a conversation for its next round, or without one ends it. While a request is `unfinished`,
/// what has run for it is remembered too.
pub(crate) fn keep(
    case: &Case,
    id: Option<ConversationId>,
    conversation: Option<Conversation>,
    unfinished: bool,
) -> Option<ConversationId> {
    let key = (
        case.agent.did,
        case.context.caller,
        id.unwrap_or_else(|| ConversationId::from_bytes(rand::random())),
    );
    let mut all = case.core.conversations.0.lock();
    all.remove(&key);
    let mut conversation = conversation?;
    if unfinished {
        // Results can be large. The turns hold what the model needs of them.
        let results = conversation.journal.entries.iter_mut().filter_map(|entry| entry.output.as_mut().ok());
        results.for_each(|result| *result = "It has run already; its result is above.".into());
    } else {
        conversation.journal = Journal::default();
    }
    conversation.remote = case.kit.peer().map(|_| case.kit.clone());
    let same_caller: Vec<Key> =
        all.iter().map(|(other, _)| *other).filter(|other| (other.0, other.1) == (key.0, key.1)).collect();
    same_caller.iter().rev().skip(PER_CALLER - 1).for_each(|oldest| drop(all.remove(oldest)));
    all.insert(key, (conversation, Instant::now()));
    Some(key.2)
}
