//! Subscribing: a durable call to the publisher, and following what comes of it.

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, join_all};
use keryx_identity::{Did, cbor};
use keryx_messaging::{
    Callee, Code, Content, Error, MessageId, Result, inbox, outbox,
    publishing::{CALL_TTL, Publisher},
    store::{Read, Txn},
    subscriptions::{self, Subscription},
};
use serde::Deserialize;

use super::TopicNews;
use crate::{
    agents::{AgentState, Profile},
    mail::{Mail, Waiters},
};

/// How long `subscribe` waits for a publisher that has not been found to be off.
const PATIENCE: Duration = Duration::from_secs(20);
/// A subscription is asked for again this often, since a publisher that was restored may have lost it.
const RENEWAL: Duration = Duration::from_hours(7 * 24);
/// A publisher's notice that it has ended one waits for 30 days, which is five renewals.
const RENEWALS_KEPT: usize = 8;

#[derive(Deserialize)]
struct Answer {
    error: Option<Error>,
}

impl Mail {
    /// Returns once the publisher has answered, or has been found to be off.
    pub(crate) fn subscribe<'a>(
        self: &'a Arc<Self>,
        agent: &'a Arc<AgentState>,
        named: Did,
        topic: &'a str,
    ) -> BoxFuture<'a, Result<Subscription>> {
        Box::pin(async move {
            self.store.clock.ensure_usable()?;
            let publisher = self.trust.current_key(named).await?;
            let profile = agent.profile();
            let topic = topic.to_owned();
            let asked = self.change_topics(agent, move |desk| {
                if publisher != named {
                    subscriptions::follow(desk.txn, desk.agent, &topic, named, publisher)?;
                }
                let earlier = subscriptions::find(desk.txn, desk.agent, &topic, publisher)?;
                if earlier.is_none() {
                    subscriptions::ensure_room(desk.txn, desk.agent)?;
                }
                let asked = ask(desk, &profile, (topic, publisher), earlier)?;
                subscriptions::save(desk.txn, desk.agent, &asked);
                Ok(asked)
            });
            let asked = asked.await?;
            let is_off = async {
                if self.sessions.connect(agent, asked.publisher).await.is_ok() {
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! {
                answered = agent.tasks.guard(self.await_answer(agent, &asked)) => answered?,
                _ = tokio::time::timeout(PATIENCE, is_off) => {}
            }
            let did = agent.did;
            self.store
                .write(move |txn| {
                    let found = subscriptions::find(txn, did, &asked.topic, asked.publisher)?;
                    settle(txn, did, found.ok_or_else(|| not_subscribed(&asked.topic, asked.publisher))?)
                })
                .await
        })
    }

    /// Refuses the topic's events from now on, and tells the publisher.
    pub(crate) fn unsubscribe<'a>(
        self: &'a Arc<Self>,
        agent: &'a Arc<AgentState>,
        named: Did,
        topic: &'a str,
    ) -> BoxFuture<'a, Result<Subscription>> {
        Box::pin(async move {
            let publisher = self.subscribed_key(agent.did, named, topic).await?;
            let topic = topic.to_owned();
            let removed = self.change_topics(agent, move |desk| {
                let found = subscriptions::find(desk.txn, desk.agent, &topic, publisher)?;
                let found =
                    settle(desk.txn, desk.agent, found.ok_or_else(|| not_subscribed(&topic, named))?)?;
                subscriptions::remove(desk.txn, desk.agent, &found);
                if found.ended.is_none() {
                    // A full outbox must not keep anyone subscribed.
                    call(desk, found.publisher, Callee::Unsubscribe(topic), Vec::new(), u64::MAX)?;
                }
                Ok(found)
            });
            removed.await
        })
    }

    /// The agent's subscriptions, with the answers that have come.
    pub(crate) async fn subscriptions(&self, agent: Did) -> Result<Vec<Subscription>> {
        let all = self.store.read(move |db| subscriptions::all(db, agent)).await?;
        if !all.iter().any(Subscription::is_pending) {
            return Ok(all);
        }
        let settle_all = move |txn: &mut Txn<'_>| -> Result<Vec<Subscription>> {
            subscriptions::all(txn, agent)?.into_iter().map(|one| settle(txn, agent, one)).collect()
        };
        self.store.write(settle_all).await
    }

    /// Subscribes again after a while, and wherever the publisher knows the agent by an earlier key, name or credential.
    pub(crate) async fn renew_subscriptions(self: &Arc<Self>, agent: &Arc<AgentState>) -> Result<()> {
        let profile = agent.profile();
        let shown = profile.presentation_hash;
        let now = self.store.clock.earliest();
        let is_stale = move |one: &Subscription| {
            one.ended.is_none()
                && (one.shown != shown || (one.is_accepted && now.since(one.asked_at) > RENEWAL))
        };
        if !self.subscriptions(agent.did).await?.iter().any(is_stale) {
            return Ok(());
        }
        self.store.clock.ensure_usable()?;
        let renewed = self.change_topics(agent, move |desk| {
            for stale in subscriptions::all(desk.txn, desk.agent)?.into_iter().filter(is_stale) {
                let calls = [stale.call].into_iter().chain(stale.renewed_calls.clone());
                let renewed_calls = calls.take(RENEWALS_KEPT).collect();
                let has_held = stale.has_held || stale.is_accepted;
                let asked = ask(desk, &profile, (stale.topic.clone(), stale.publisher), Some(stale))?;
                subscriptions::save(desk.txn, desk.agent, &Subscription { renewed_calls, has_held, ..asked });
            }
            Ok(())
        });
        renewed.await
    }

    async fn await_answer(&self, agent: &AgentState, asked: &Subscription) -> Result<()> {
        let mut replies = agent.extension::<TopicNews>().replies.subscribe();
        let mut receipts = agent.extension::<Waiters>().watch(asked.call);
        loop {
            let asked = asked.clone();
            let is_answered = move |db: &dyn Read| match subscriptions::find(
                db,
                asked.caller,
                &asked.topic,
                asked.publisher,
            )? {
                Some(found) if found.is_pending() => Ok(answer(db, &found)?.is_some()),
                _ => Ok(true),
            };
            if self.store.read(is_answered).await? {
                return Ok(());
            }
            tokio::select! {
                _ = replies.changed() => {}
                _ = receipts.next() => {}
            }
        }
    }

    /// The key under which the agent subscribes to this publisher, which may have replaced it since.
    async fn subscribed_key(self: &Arc<Self>, agent: Did, named: Did, topic: &str) -> Result<Did> {
        let mut all = self.store.read(move |db| subscriptions::all(db, agent)).await?;
        all.retain(|one| one.topic == topic);
        if all.iter().any(|one| one.publisher == named || one.earlier_keys.contains(&named)) {
            return Ok(named);
        }
        let current = self.trust.current_key(named).await.unwrap_or(named);
        let lookups: Vec<_> = all.iter().map(|one| self.trust.current_key(one.publisher)).collect();
        let position = join_all(lookups).await.into_iter().position(|key| key == Ok(current));
        Ok(position.and_then(|position| all.get(position)).map_or(named, |one| one.publisher))
    }
}

/// Queues the call to subscribe, and returns the subscription to save. That lets the topic's events in at once,
/// since one may come right behind the answer.
fn ask(
    desk: &mut Publisher<'_, '_>,
    profile: &Profile,
    (topic, publisher): (String, Did),
    earlier: Option<Subscription>,
) -> Result<Subscription> {
    let publisher = earlier.as_ref().map_or(publisher, |earlier| earlier.publisher);
    let body = cbor::to_vec(&profile.card.presentation);
    let quota = desk.quota;
    let call = call(desk, publisher, Callee::Subscribe(topic.clone()), body, quota)?;
    let running = earlier.as_ref().filter(|earlier| earlier.ended.is_none());
    Ok(Subscription {
        topic,
        publisher,
        since: running.map_or(desk.now, |running| running.since),
        missed: running.map_or(0, |running| running.missed),
        earlier_keys: earlier.map(|earlier| earlier.earlier_keys).unwrap_or_default(),
        call,
        caller: desk.agent,
        shown: profile.presentation_hash,
        is_accepted: false,
        ended: None,
        asked_at: desk.now,
        renewed_calls: Vec::new(),
        has_held: false,
        answer: None,
    })
}

/// Queues a call whose reply stays out of the inbox.
fn call(
    desk: &mut Publisher<'_, '_>,
    to: Did,
    callee: Callee,
    body: Vec<u8>,
    quota: u64,
) -> Result<MessageId> {
    let content = Content { body: body.into(), call: Some(callee), ..Content::default() };
    let id = desk.enqueue(to, content, CALL_TTL, quota)?;
    inbox::expect_reply(desk.txn, desk.agent, to, subscriptions::answer_id(id), desk.now + CALL_TTL)?;
    Ok(id)
}

/// Writes the publisher's answer into a subscription that waits for one, if it has come.
pub(super) fn settle(txn: &mut Txn<'_>, agent: Did, mut subscription: Subscription) -> Result<Subscription> {
    if subscription.is_pending()
        && let Some(answer) = answer(txn, &subscription)?
    {
        // A publisher that was off for all of a renewal's time still has the subscription.
        let has_held = subscription.has_held;
        subscription.ended = answer.err().filter(|error| !(has_held && error.code() == Code::Expired));
        subscription.is_accepted = subscription.ended.is_none();
        subscription.answer = None;
        subscriptions::save(txn, agent, &subscription);
    }
    Ok(subscription)
}

/// What has come of a subscription's latest call, if anything has.
fn answer(db: &dyn Read, subscription: &Subscription) -> Result<Option<Result<()>>> {
    if let Some(body) = &subscription.answer {
        return Ok(Some(match serde_json::from_slice(body) {
            Ok(Answer { error: None }) => Ok(()),
            Ok(Answer { error: Some(error) }) if error.code() == Code::NotUnderstood => {
                Err(error.about("the publisher's node has no topics, and needs a later release of Keryx"))
            }
            Ok(Answer { error: Some(error) }) => Err(error),
            Err(_) => Err(Code::Internal.because("the publisher's answer cannot be read")),
        }));
    }
    let entry = match outbox::entry(db, subscription.caller, subscription.call) {
        Err(error) if error.code() == Code::NotFound => None,
        entry => Some(entry?),
    };
    let unanswered = || Code::Expired.because("the publisher did not answer within 30 days; subscribe again");
    Ok(match entry {
        Some(entry) if !entry.state.failed() => None,
        Some(entry) if entry.state == outbox::State::Cancelled => {
            Some(Err(Code::Cancelled.because("the call to subscribe was cancelled")))
        }
        entry => Some(Err(entry.and_then(|entry| entry.reason).unwrap_or_else(unanswered))),
    })
}

fn not_subscribed(topic: &str, publisher: Did) -> Error {
    Code::NotFound.because(format_args!(
        "the agent has no subscription to the topic {topic} of {publisher}; `keryx topics` lists those that it has"
    ))
}
