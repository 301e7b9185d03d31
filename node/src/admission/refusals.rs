//! The callers that policies have lately turned away.

use std::time::Duration;

use hashlink::LruCache;
use keryx_identity::{Did, Timestamp};
use keryx_messaging::{Code, Error};
use keryx_text::cut;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Identities are free, so only the latest are kept. An audit log has the rest.
const KEPT: usize = 256;
/// A caller that is refused the card names the skill that it wanted one round trip later.
const SAME_ATTEMPT: Duration = Duration::from_secs(5);

/// A caller that was turned away, one or more times, from the same thing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Refusal {
    /// The name of the agent that it wanted.
    pub agent: String,
    /// The caller.
    pub caller: Did,
    /// The skill, unless it wanted something else: the card, a negotiation, or to send a message.
    pub skill: Option<String>,
    /// What it was last told.
    pub error: Error,
    /// When that was.
    pub at: Timestamp,
    /// How often it has been refused.
    pub count: u64,
}

/// The agent, the caller and the skill.
type Subject = (String, Did, Option<String>);

pub(crate) struct Refusals {
    latest: Mutex<LruCache<Subject, Refusal>>,
    pub(crate) total: Counter,
}

impl Default for Refusals {
    fn default() -> Self {
        Self { latest: Mutex::new(LruCache::new(KEPT)), total: Counter::default() }
    }
}

impl Refusals {
    /// Errors that are no word of a policy are passed over.
    pub(crate) fn note(&self, agent: &str, caller: Did, skill: Option<&str>, error: &Error) {
        if !matches!(error.code(), Code::Refused | Code::Revoked | Code::RateLimited | Code::BudgetExhausted)
        {
            return;
        }
        let agent = agent.to_owned();
        let skill = skill.map(cut);
        let mut latest = self.latest.lock();
        let is_counted = skill.is_some() && take_unnamed(&mut latest, &(agent.clone(), caller, None));
        if !is_counted {
            self.total.inc();
        }
        let key = (agent.clone(), caller, skill.clone());
        let count = latest.remove(&key).map_or(1, |earlier| earlier.count + 1);
        latest
            .insert(key, Refusal { agent, caller, skill, error: error.clone(), at: Timestamp::now(), count });
    }

    pub(crate) fn newest_first(&self) -> Vec<Refusal> {
        self.latest.lock().iter().rev().map(|(_, refusal)| refusal.clone()).collect()
    }
}

/// Takes back a refusal that has just been noted with no skill. Returns whether there was one.
fn take_unnamed(latest: &mut LruCache<Subject, Refusal>, subject: &Subject) -> bool {
    let Some(unnamed) = latest.peek_mut(subject) else { return false };
    if Timestamp::now().since(unnamed.at) > SAME_ATTEMPT {
        return false;
    }
    unnamed.count -= 1;
    if unnamed.count == 0 {
        latest.remove(subject);
    }
    true
}
