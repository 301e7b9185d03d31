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
                ask(desk, &profile, (topic, publisher), earlier)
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

    /// Subscribes again wherever the publisher knows the agent by an earlier key, name or credential.
    pub(crate) async fn renew_subscriptions(self: &Arc<Self>, agent: &Arc<AgentState>) -> Result<()> {
        let profile = agent.profile();
        let shown = profile.presentation_hash;
        let is_stale = move |one: &Subscription| one.ended.is_none() && one.shown != shown;
        if !self.subscriptions(agent.did).await?.iter().any(is_stale) {
            return Ok(());
        }
        self.store.clock.ensure_usable()?;
        let renewed = self.change_topics(agent, move |desk| {
            for stale in subscriptions::all(desk.txn, desk.agent)?.into_iter().filter(is_stale) {
                ask(desk, &profile, (stale.topic.clone(), stale.publisher), Some(stale))?;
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
            if self.store.read(move |db| answer(db, &asked)).await?.is_some() {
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

/// Queues the call to subscribe. The topic's events are let in from now on, since one may come right behind the answer.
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
    let subscription = Subscription {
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
    };
    subscriptions::save(desk.txn, desk.agent, &subscription);
    Ok(subscription)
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
    inbox::expect_reply(desk.txn, desk.agent, to, id, desk.now + CALL_TTL)?;
    Ok(id)
}

/// Writes the publisher's answer into a subscription that waits for one, if it has come.
pub(super) fn settle(txn: &mut Txn<'_>, agent: Did, mut subscription: Subscription) -> Result<Subscription> {
    if subscription.is_pending()
        && let Some(answer) = answer(txn, &subscription)?
    {
        subscription.is_accepted = answer.is_ok();
        subscription.ended = answer.err();
        subscriptions::save(txn, agent, &subscription);
    }
    Ok(subscription)
}

/// What has come of a subscription's latest call, if anything has.
fn answer(db: &dyn Read, subscription: &Subscription) -> Result<Option<Result<()>>> {
    let &Subscription { caller, call, publisher, .. } = subscription;
    let entry = match outbox::entry(db, caller, call) {
        Err(error) if error.code() == Code::NotFound => None,
        entry => Some(entry?),
    };
    let asked = entry.as_ref().map_or(publisher, |entry| entry.to);
    if let Some(body) = inbox::kept_reply(db, caller, asked, call)? {
        return Ok(Some(match serde_json::from_slice(&body) {
            Ok(Answer { error: None }) => Ok(()),
            Ok(Answer { error: Some(error) }) if error.code() == Code::NotUnderstood => {
                Err(error.about("the publisher's node has no topics, and needs a later release of Keryx"))
            }
            Ok(Answer { error: Some(error) }) => Err(error),
            Err(_) => Err(Code::Internal.because("the publisher's answer cannot be read")),
        }));
    }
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
