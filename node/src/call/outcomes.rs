//! How this node's calls to each agent have ended, for ranking.

use std::collections::{HashMap, HashSet};

use hashlink::LruCache;
use keryx_discovery::Outcomes;
use keryx_identity::Did;
use keryx_messaging::{Code, Error, Result, store::Table};
use parking_lot::Mutex;

use crate::store::Store;

const MOST_AGENTS: usize = 4096;
const OUTCOMES: Table<Did, Outcomes> = Table::of_node(0x7b);

/// Of the agents that were called last.
pub(crate) struct Experience(Mutex<Counts>);

struct Counts {
    by_agent: LruCache<Did, Outcomes>,
    /// Changed or dropped since the last save.
    unsaved: HashSet<Did>,
}

impl Experience {
    pub(crate) async fn load(store: &Store) -> Result<Self> {
        let mut by_agent = LruCache::new(MOST_AGENTS);
        by_agent.extend(store.read(|db| OUTCOMES.list(db, &(), &(), MOST_AGENTS)).await?);
        Ok(Self(Mutex::new(Counts { by_agent, unsaved: HashSet::new() })))
    }

    /// A refusal, or a request that was not valid, says nothing of how well the agent works.
    pub(crate) fn note(&self, agent: Did, error: Option<&Error>) {
        let is_answered = match error.filter(|error| error.name().is_none()).map(Error::code) {
            None => true,
            Some(Code::SkillFailed | Code::Timeout | Code::Unreachable | Code::OutcomeUnknown) => false,
            Some(_) => return,
        };
        let counts = &mut *self.0.lock();
        counts.unsaved.insert(agent);
        if let Some(outcomes) = counts.by_agent.get_mut(&agent) {
            return outcomes.add(is_answered);
        }
        if counts.by_agent.len() == MOST_AGENTS {
            counts.unsaved.extend(counts.by_agent.remove_lru().map(|(oldest, _)| oldest));
        }
        let mut outcomes = Outcomes::default();
        outcomes.add(is_answered);
        counts.by_agent.insert(agent, outcomes);
    }

    pub(crate) fn all(&self) -> HashMap<Did, Outcomes> {
        self.0.lock().by_agent.iter().map(|(agent, outcomes)| (*agent, *outcomes)).collect()
    }

    pub(crate) async fn save(&self, store: &Store) -> Result<()> {
        let rows: Vec<_> = {
            let Counts { by_agent, unsaved } = &mut *self.0.lock();
            unsaved.drain().map(|agent| (agent, by_agent.peek(&agent).copied())).collect()
        };
        if rows.is_empty() {
            return Ok(());
        }
        let saved = store.write(move |txn| {
            for (agent, outcomes) in rows {
                match outcomes {
                    Some(outcomes) => OUTCOMES.put(txn, &agent, &outcomes),
                    None => OUTCOMES.delete(txn, &agent),
                }
            }
            Ok(())
        });
        saved.await
    }
}
