//! Lessons on disk and in memory, and the counts of what each has cost and saved.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use hashlink::LruCache;
use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{
    Result,
    store::{Read, Table, Txn},
};
use keryx_meta_protocol::{
    Document,
    learn::{Evidence, Exchange, Frame, Lesson},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Learner, available::AvailableSkills, scope::RequestScope};
use crate::{agents::AgentState, limits::Limits, protocol::Protocol, store::Json, tasks::KeyedLocks};

const CACHED: usize = 64;
/// Spot checks thin out until they are this many times as far apart as the first.
const SPARSEST: u64 = 64;
const NOT_RECORDED: &str = "the latest exchange could not be recorded: a skill failed, it is over 32 KiB, it takes several rounds, \
                            it needed approval, or it has labelled data that cannot be masked (`clearance.exchanges`)";
/// By local agent and the hash of a document, or on the calling side of a task and a peer.
pub(crate) const LESSONS: Table<(Did, Hash), Json<Lesson>> = Table::inherited(0x45);
pub(crate) const SUMMARIES: Table<(Did, Hash), Json<Summary>> = Table::inherited(0x46);
/// Keyed like a lesson, and then by caller.
pub(super) const EVIDENCE: Table<(Did, Hash, Did), Json<Evidence>> = Table::inherited(0x47);

/// A lesson as it is on disk now.
pub(crate) struct CachedLesson {
    pub(crate) lesson: Lesson,
    /// Answers by its routines since it last changed or was loaded.
    uses: AtomicU64,
}

/// One agent's.
pub(crate) struct Lessons {
    cache: Mutex<LruCache<Hash, Arc<CachedLesson>>>,
    /// The hash of the rules and the labels by which its records were last purged.
    purged: Mutex<Option<Hash>>,
    /// One routine is learned at a time for each lesson and caller.
    pub(super) turns: KeyedLocks<(Hash, Did)>,
}

/// Counts that are not on disk yet, by agent and lesson.
#[derive(Default)]
pub(crate) struct Tallies(Mutex<HashMap<(Did, Hash), Tally>>);

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tally {
    pub(crate) routine_answers: u64,
    pub(crate) model_answers: u64,
    pub(crate) answering_calls: u64,
    pub(crate) answering_tokens: u64,
    /// For writing routines, making examples and spot checks.
    pub(crate) learning_calls: u64,
    pub(crate) learning_tokens: u64,
}

/// What is needed of a lesson without reading it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Summary {
    pub(crate) tally: Tally,
    /// The hash of its schemas, if a routine serves it to every caller.
    shape: Option<Hash>,
    frame: Option<Frame>,
    /// Whether the operator has decided on it, whether it has a routine, and its last use in
    /// milliseconds. The least goes first.
    worth: (bool, bool, u64),
}

impl Default for Lessons {
    fn default() -> Self {
        Self {
            cache: Mutex::new(LruCache::new(CACHED)),
            purged: Mutex::default(),
            turns: KeyedLocks::default(),
        }
    }
}

impl CachedLesson {
    /// Counts a use.
    pub(super) fn is_due_for_a_check(&self, limits: &Limits) -> bool {
        let uses = self.uses.fetch_add(1, Ordering::Relaxed) + 1;
        let first = limits.routine_check_calls;
        uses.is_multiple_of(first)
            && ([1, 4, 16].contains(&(uses / first)) || (uses / first).is_multiple_of(SPARSEST))
    }
}

impl Tally {
    pub(super) fn answering((calls, tokens): (u32, u64)) -> Self {
        Self { answering_calls: calls.into(), answering_tokens: tokens, ..Self::default() }
    }

    pub(super) fn learning((calls, tokens): (u32, u64)) -> Self {
        Self { learning_calls: calls.into(), learning_tokens: tokens, ..Self::default() }
    }

    fn add(&mut self, more: Self) {
        let sums = [
            (&mut self.routine_answers, more.routine_answers),
            (&mut self.model_answers, more.model_answers),
            (&mut self.answering_calls, more.answering_calls),
            (&mut self.answering_tokens, more.answering_tokens),
            (&mut self.learning_calls, more.learning_calls),
            (&mut self.learning_tokens, more.learning_tokens),
        ];
        sums.into_iter().for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }
}

impl Learner {
    pub(crate) async fn lesson(
        &self,
        agent: &AgentState,
        subject: Hash,
    ) -> Result<Option<Arc<CachedLesson>>> {
        if let Some(known) = agent.extension::<Lessons>().cache.lock().get(&subject) {
            return Ok(Some(known.clone()));
        }
        let key = (agent.did, subject);
        let Some(Json(lesson)) = Box::pin(self.store.read(move |db| LESSONS.get(db, &key))).await? else {
            return Ok(None);
        };
        // A change in the meantime has put a newer one there.
        let mut cache = agent.extension::<Lessons>().cache.lock();
        let known = cache
            .get(&subject)
            .cloned()
            .unwrap_or_else(|| Arc::new(CachedLesson { lesson, uses: AtomicU64::new(0) }));
        cache.insert(subject, known.clone());
        Ok(Some(known))
    }

    pub(crate) async fn evidence(&self, agent: &AgentState, subject: Hash, caller: Did) -> Result<Evidence> {
        let epoch = self.lesson(agent, subject).await?.map(|known| known.lesson.epoch);
        let key = (agent.did, subject, caller);
        let stored = self.store.read(move |db| EVIDENCE.get(db, &key)).await?;
        Ok(stored
            .map(|Json(evidence)| evidence)
            .filter(|evidence| Some(evidence.epoch) == epoch)
            .unwrap_or_default())
    }

    /// The frames of the sentences that an agent is learning, each with its lesson's subject.
    pub(super) async fn frames(&self, agent: &AgentState) -> Result<Vec<(Hash, Frame)>> {
        let did = agent.did;
        let summaries = self.store.read(move |db| SUMMARIES.list(db, &did, &(), usize::MAX)).await?;
        Ok(summaries
            .into_iter()
            .filter_map(|((_, subject), Json(summary))| Some((subject, summary.frame?)))
            .collect())
    }

    /// Lessons with a shared routine for the same schemas as `document`.
    pub(crate) async fn shaped_like(
        &self,
        agent: &AgentState,
        document: &Document,
        most: usize,
    ) -> Result<Vec<Arc<CachedLesson>>> {
        let did = agent.did;
        let wanted = document.shape();
        let mut found = Vec::new();
        let mut summaries = self.store.read(move |db| SUMMARIES.list(db, &did, &(), usize::MAX)).await?;
        summaries.retain(|(_, Json(summary))| wanted.is_some() && summary.shape == wanted);
        summaries.truncate(most);
        for ((_, subject), _) in summaries {
            found.extend(self.lesson(agent, subject).await?);
        }
        Ok(found)
    }

    /// A lesson that the rule leaves without documents is deleted.
    pub(crate) async fn edit_lesson<T: Send + 'static>(
        &self,
        agent: &Arc<AgentState>,
        subject: Hash,
        rule: impl FnOnce(&mut Txn<'_>, &mut Lesson) -> Result<T> + Send + 'static,
    ) -> Result<(Arc<CachedLesson>, T)> {
        let key = (agent.did, subject);
        let most = self.config.limits.learned_protocols;
        let owner = agent.clone();
        let serving = agent.clone();
        let write = move |txn: &mut Txn<'_>| {
            serving.ensure_serving()?;
            let stored = LESSONS.get(txn, &key)?;
            let mut gone = Vec::new();
            if stored.is_none() {
                let mut others = SUMMARIES.list(txn, &key.0, &(), usize::MAX)?;
                others.sort_by_key(|(_, Json(summary))| summary.worth);
                let excess = others.iter().take((others.len() + 1).saturating_sub(most));
                gone.extend(
                    excess.filter(|(_, Json(summary))| !summary.worth.0).map(|((_, other), _)| *other),
                );
            }
            let Json(mut lesson) = stored.unwrap_or_default();
            let output = rule(txn, &mut lesson)?;
            let Json(mut summary) = SUMMARIES.get(txn, &key)?.unwrap_or_default();
            let is_shared =
                lesson.peer.is_none() && lesson.routines.iter().any(|learned| learned.shared.is_some());
            let shared = if is_shared { lesson.documents.first() } else { None };
            summary.shape = shared.and_then(|text| Document::parse(text.as_bytes()).ok()?.shape());
            summary.frame = lesson.frame.clone();
            summary.worth = (lesson.is_held(), !lesson.routines.is_empty(), Timestamp::now().as_millis());
            gone.extend(lesson.documents.is_empty().then_some(subject));
            let lesson = Json(lesson);
            LESSONS.put(txn, &key, &lesson);
            SUMMARIES.put(txn, &key, &Json(summary));
            gone.iter().try_for_each(|other| forget(txn, (key.0, *other)))?;
            Ok((Arc::new(CachedLesson { lesson: lesson.0, uses: AtomicU64::new(0) }), output, gone))
        };
        let cache = move |(known, _, gone): &(Arc<CachedLesson>, T, Vec<Hash>)| {
            let mut cache = owner.extension::<Lessons>().cache.lock();
            // A routine that often defers must still come due for its checks.
            if let Some(before) = cache
                .insert(subject, known.clone())
                .filter(|before| before.lesson.epoch == known.lesson.epoch)
            {
                known.uses.store(before.uses.load(Ordering::Relaxed), Ordering::Relaxed);
            }
            gone.iter().for_each(|other| drop(cache.remove(other)));
        };
        self.store.write_then(write, cache).await.map(|(known, output, _)| (known, output))
    }

    /// Deletes the exchanges that an agent recorded before its labels changed, as they may have real values.
    pub(crate) async fn purge(&self, agent: &Arc<AgentState>) -> Result<()> {
        let profile = agent.profile();
        let rules = Some(profile.rules_hash);
        let purged = &agent.extension::<Lessons>().purged;
        if !profile.labels.is_in_use || *purged.lock() == rules || agent.ensure_serving().is_err() {
            return Ok(());
        }
        let did = agent.did;
        for ((_, subject), _) in self.store.read(move |db| SUMMARIES.list(db, &did, &(), usize::MAX)).await? {
            let available = AvailableSkills::Own(profile.clone());
            let purge = move |txn: &mut Txn<'_>, lesson: &mut Lesson| {
                if lesson.peer.is_some() {
                    return Ok(());
                }
                if lesson.basis.get("").is_some_and(|recorded| Some(*recorded) != rules) {
                    refresh(lesson, &available);
                    // A routine's constants come from those exchanges.
                    lesson.retired.clear();
                }
                for (key, Json(evidence)) in EVIDENCE.list(txn, &(did, subject), &(), usize::MAX)? {
                    if evidence.epoch != lesson.epoch {
                        EVIDENCE.delete(txn, &key);
                    }
                }
                Ok(())
            };
            self.edit_lesson(agent, subject, purge).await?;
        }
        *purged.lock() = rules;
        Ok(())
    }

    pub(super) fn count(&self, agent: Did, subject: Hash, tally: Tally) {
        self.tallies.0.lock().entry((agent, subject)).or_default().add(tally);
    }

    /// Writes the counts. A routine's answer waits for no disk, so a crash loses its last second of them.
    pub(crate) async fn flush_counts(&self) -> Result<()> {
        let pending = std::mem::take(&mut *self.tallies.0.lock());
        let write = move |txn: &mut Txn<'_>| {
            for (key, tally) in pending {
                let Some(Json(mut summary)) = SUMMARIES.get(txn, &key)? else { continue };
                summary.tally.add(tally);
                summary.worth.2 = Timestamp::now().as_millis();
                SUMMARIES.put(txn, &key, &Json(summary));
            }
            Ok(())
        };
        self.store.write(write).await
    }
}

/// Changes the lesson about a protocol, which is made if need be.
pub(super) async fn change<T: Send + 'static>(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    rule: impl FnOnce(&mut Txn<'_>, &mut Lesson) -> Result<T> + Send + 'static,
) -> Result<(Arc<CachedLesson>, T)> {
    let available = scope.available.clone();
    let protocol = protocol.clone();
    scope
        .learner
        .edit_lesson(&scope.agent, scope.subject(&protocol.document), move |txn, lesson| {
            if lesson.documents.is_empty() {
                lesson.documents = [&protocol.document]
                    .into_iter()
                    .chain(&protocol.imports)
                    .map(|document| document.text().into())
                    .collect();
                lesson.peer = available.peer();
            }
            rule(txn, lesson)
        })
        .await
}

/// Notes a model's answer. Returns the caller's evidence, the lesson's counts, and whether a peer's
/// document has just become agreed.
pub(super) async fn record(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    exchange: Option<Exchange>,
    tally: Tally,
    chosen: bool,
) -> Result<(Arc<CachedLesson>, (Evidence, Tally, bool))> {
    let available = scope.available.clone();
    let agent = scope.agent.did;
    let subject = scope.subject(&protocol.document);
    let caller = scope.context.caller;
    change(scope, protocol, move |txn, lesson| {
        refresh(lesson, &available);
        let newly_agreed = chosen && !std::mem::replace(&mut lesson.agreed, true) && lesson.peer.is_none();
        let Json(mut evidence) = EVIDENCE.get(txn, &(agent, subject, caller))?.unwrap_or_default();
        if let Some(exchange) = exchange {
            lesson.hear(caller).inspect(|forgotten| EVIDENCE.delete(txn, &(agent, subject, *forgotten)));
            let used = exchange.steps.iter().map(|step| step.skill.as_str()).chain([""]);
            lesson.basis.extend(used.filter_map(|skill| Some((skill.into(), available.hash_of(skill)?))));
            evidence.record(lesson.epoch, exchange);
            EVIDENCE.put(txn, &(agent, subject, caller), &Json(evidence.clone()));
        } else {
            lesson.obstacle.get_or_insert_with(|| NOT_RECORDED.into());
        }
        let Json(mut summary) = SUMMARIES.get(txn, &(agent, subject))?.unwrap_or_default();
        summary.tally.add(tally);
        let total = summary.tally;
        SUMMARIES.put(txn, &(agent, subject), &Json(summary));
        Ok((evidence, total, newly_agreed))
    })
    .await
}

/// Changes a caller's evidence, if it has any.
pub(super) fn edit_evidence(txn: &mut Txn<'_>, key: &(Did, Hash, Did), edit: impl FnOnce(&mut Evidence)) {
    if let Ok(Some(Json(mut evidence))) = EVIDENCE.get(txn, key) {
        edit(&mut evidence);
        EVIDENCE.put(txn, key, &Json(evidence));
    }
}

/// Retires what was verified against skills or rules that have changed since.
pub(crate) fn refresh(lesson: &mut Lesson, available: &AvailableSkills) {
    if let Some((name, _)) =
        lesson.basis.iter().find(|(skill, hash)| available.hash_of(skill) != Some(**hash))
    {
        let reason = if name.is_empty() {
            "the rules or the labels changed".into()
        } else {
            format!("the skill {name} changed")
        };
        lesson.retire(&reason, |_| true);
        lesson.basis.clear();
        lesson.counterexamples.clear();
        lesson.tolerance = Default::default();
    }
}

/// Whether both sides have settled on a document.
pub(crate) fn is_agreed(db: &dyn Read, agent: Did, document: Hash) -> Result<bool> {
    Ok(LESSONS.get(db, &(agent, document))?.is_some_and(|Json(lesson)| lesson.agreed))
}

fn forget(txn: &mut Txn<'_>, key: (Did, Hash)) -> Result<()> {
    EVIDENCE.list(txn, &key, &(), usize::MAX)?.iter().for_each(|(row, _)| EVIDENCE.delete(txn, row));
    LESSONS.delete(txn, &key);
    SUMMARIES.delete(txn, &key);
    Ok(())
}
