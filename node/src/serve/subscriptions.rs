//! The calls that begin and end subscriptions. They have a line of their own, so no skill holds them up.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use keryx_identity::{Did, Presentation, cbor};
use keryx_messaging::{
    Callee, Code, Content, Error, MessageId, Result,
    inbox::{self, Pending},
    outbox,
    publishing::{self, Backlog, CALL_TTL, Publisher, Subscriber},
    store::{Read, Txn},
    subscriptions::{self, Subscription},
};
use keryx_policy::{Act, topic_right};
use keryx_text::check_name;
use serde_json::json;
use tokio::time::sleep;

use super::Server;
use crate::{
    admission::{Permit, Request, Source},
    agents::AgentState,
    mail::{ANSWER_TYPE, TopicNews},
    tasks::Backoff,
    trust::Claims,
};

/// How late a call that had to wait may notice that it can go on.
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How late a subscription may be renewed, or seen to have been refused.
const UPKEEP: Duration = Duration::from_hours(12);
/// A caller gets no answer while this many messages wait for it besides its events, so it cannot fill the outbox
/// by asking again and again. It leaves room for an answer about each of its topics, and for other mail.
const MOST_UNSETTLED: u64 = 1024;

/// What a call comes to.
enum Change {
    /// `keys` are the caller's, the present one first.
    Subscribe {
        subscriber: Box<Subscriber>,
        keys: Vec<Did>,
    },
    Refuse {
        topic: String,
        reason: Error,
    },
    Unsubscribe {
        topic: String,
    },
    /// The caller is the publisher, and has ended what this call of the agent's began.
    End {
        topic: String,
        call: MessageId,
        reason: Error,
    },
    Nothing,
}

impl Server {
    /// Serves those calls, and keeps the agent's own subscriptions current.
    pub(super) async fn serve_subscriptions(self: Arc<Self>, agent: Arc<AgentState>) {
        let mut profiles = agent.profile.subscribe();
        let mut retries = Backoff::new(LONGEST_RETRY);
        let mut start = 0;
        let mut is_current = false;
        loop {
            // Boxed, or each idle agent would hold the room for them.
            let mut outcome = Box::pin(self.serve_waiting(&agent, &mut start)).await;
            if !is_current {
                let renewed = Box::pin(self.mail.renew_subscriptions(&agent)).await;
                is_current = renewed.is_ok();
                outcome = outcome.and(renewed);
            }
            let pause = match outcome {
                Ok(()) => {
                    retries.reset();
                    UPKEEP
                }
                Err(error) => {
                    tracing::info!(agent = agent.name, %error, "a subscription has to wait");
                    retries.next()
                }
            };
            tokio::select! {
                () = agent.extension::<TopicNews>().calls.notified() => {}
                _ = profiles.changed() => is_current = false,
                () = sleep(pause) => is_current = false,
            }
        }
    }

    /// Serves the calls from the order `start` on, and moves that up to the first that has to wait.
    async fn serve_waiting(&self, agent: &Arc<AgentState>, start: &mut u64) -> Result<()> {
        let did = agent.did;
        let mut next = *start;
        let mut outcome = Ok(());
        // Each caller's calls keep their order.
        let mut held_up = Vec::new();
        while let Some((order, call)) = self.store.read(move |db| next_call(db, did, next)).await? {
            next = order + 1;
            if let Some(call) = call.filter(|call| !held_up.contains(&call.mail.from)) {
                let caller = call.mail.from;
                if let Err(error) = self.serve_one(agent, call).await {
                    held_up.push(caller);
                    outcome = Err(error);
                }
            }
            if outcome.is_ok() {
                *start = next;
            }
        }
        outcome
    }

    /// An error means that the call has to wait.
    async fn serve_one(&self, agent: &Arc<AgentState>, call: Pending) -> Result<()> {
        let content = &call.mail.message.content;
        let heir = self.agents.heir(agent);
        let change = match (content.call.clone(), content.topic.clone()) {
            (Some(Callee::Subscribe(topic)), _) => self.judge_subscriber(agent, &call, topic).await?,
            (Some(Callee::Unsubscribe(topic)), _) => Change::Unsubscribe { topic },
            (Some(Callee::Ended(call)), Some(topic)) => {
                let reason = cbor::from_slice::<Error>(&content.body);
                let reason = reason.unwrap_or_else(|_| Code::Refused.because("it gave no reason"));
                Change::End { topic, call, reason: reason.about("the publisher ended it") }
            }
            _ => Change::Nothing,
        };
        let caller = call.mail.from;
        let written = self.mail.change_topics(agent, move |desk| {
            heir.ensure_serving()?;
            inbox::finish_call(desk.txn, desk.agent, &call, desk.now)?;
            // The key that was asked answers, and its heir has the topics.
            let mut topics = Publisher { txn: &mut *desk.txn, agent: heir.did, queued: Vec::new(), ..*desk };
            let Some(answer) = change.apply(&mut topics, caller)? else { return Ok(()) };
            if takes_no_answers(desk.txn, (desk.agent, heir.did), caller)? {
                return Ok(());
            }
            let body = answer.map_or_else(|error| json!({"error": error}), |()| json!({"result": {}}));
            let content = Content {
                content_type: ANSWER_TYPE.into(),
                body: body.to_string().into_bytes().into(),
                reply_to: Some(call.mail.id(desk.agent)),
                ..Content::default()
            };
            let quota = desk.quota;
            desk.enqueue(caller, content, CALL_TTL, quota).map(drop)
        });
        written.await?;
        agent.acknowledged.fetch_add(1, Ordering::Relaxed);
        self.mail.wake(agent, caller);
        Ok(())
    }

    async fn judge_subscriber(
        &self,
        agent: &Arc<AgentState>,
        call: &Pending,
        topic: String,
    ) -> Result<Change> {
        self.store.clock.ensure_usable()?;
        let mail = &call.mail;
        let presentation = cbor::from_slice::<Presentation>(&mail.message.content.body).unwrap_or_default();
        let claims = Claims::new(mail.from, presentation);
        let keys: Vec<_> = [mail.from].into_iter().chain(claims.earlier_keys().iter().copied()).collect();
        let request = Request { agent: agent.clone(), claims, path: mail.path, source: Source::Durable };
        let admitted = async {
            check_name("a topic", &topic)?;
            let permit = self.admission.admit(request).await?;
            let is_stranger = !permit.agent.profile().access().knows(&permit.caller.aliases);
            self.let_subscribe(&permit, &topic, keys.clone(), is_stranger).await?;
            Ok::<_, Error>((permit.claims.presentation.clone(), is_stranger))
        };
        let (presentation, is_stranger) = match admitted.await {
            Ok(admitted) => admitted,
            // Who the caller is cannot be confirmed just now.
            Err(error)
                if error.code() == Code::Unreachable
                    && mail.message.expires > self.store.clock.earliest() =>
            {
                return Err(error);
            }
            Err(reason) => return Ok(Change::Refuse { topic, reason }),
        };
        let id = mail.id(agent.did);
        let subscriber = Subscriber {
            topic,
            did: mail.from,
            presentation,
            is_stranger,
            since: self.store.clock.latest(),
            call: id,
            unconfirmed_since: None,
            backlog: Backlog::new(id),
        };
        Ok(Change::Subscribe { subscriber: Box::new(subscriber), keys })
    }

    /// Counts and logs a new subscription as a call. A renewal needs only the right.
    async fn let_subscribe(
        &self,
        permit: &Permit,
        topic: &str,
        keys: Vec<Did>,
        is_stranger: bool,
    ) -> Result<()> {
        let right = topic_right(topic);
        let agent = permit.agent.did;
        let caller = permit.caller.did;
        let may = permit.may(Act::Skill(&right));
        if may.as_ref().is_err_and(Error::retry) {
            return may;
        }
        let name = topic.to_owned();
        let is_renewal =
            self.store.read(move |db| Ok(!subscribers_by(db, agent, &name, &keys)?.is_empty())).await?;
        if is_renewal && may.is_ok() {
            return Ok(());
        }
        permit.begin(Act::Skill(&right), None, b"").await?;
        let room = self.store.read(move |db| publishing::ensure_room(db, agent, caller, is_stranger)).await;
        permit.end(room.as_ref().map(|()| None)).await;
        room
    }
}

impl Change {
    /// Returns the answer, if the caller is owed one.
    fn apply(self, topics: &mut Publisher<'_, '_>, caller: Did) -> Result<Option<Result<()>>> {
        let agent = topics.agent;
        match self {
            Self::Subscribe { mut subscriber, keys } => {
                for earlier in subscribers_by(topics.txn, agent, &subscriber.topic, &keys)? {
                    let kept =
                        if earlier.did == caller { Some(earlier) } else { topics.follow(earlier, caller)? };
                    if let Some(kept) = kept {
                        subscriber.since = kept.since;
                        subscriber.backlog = kept.backlog;
                    }
                }
                topics.save(&subscriber);
                Ok(Some(Ok(())))
            }
            Self::Refuse { topic, reason } => remove(topics, &topic, caller).map(|()| Some(Err(reason))),
            Self::Unsubscribe { topic } => remove(topics, &topic, caller).map(|()| None),
            Self::End { topic, call, reason } => {
                end(topics.txn, agent, (&topic, caller), call, reason).map(|()| None)
            }
            Self::Nothing => Ok(None),
        }
    }
}

/// The next call's order, and that call if it is about a subscription and can be read.
fn next_call(db: &dyn Read, agent: Did, start: u64) -> Result<Option<(u64, Option<Pending>)>> {
    let Some(order) = inbox::next_call(db, agent, start)? else { return Ok(None) };
    // The line of the other durable calls reports one that cannot be read.
    let call = inbox::call(db, agent, order).ok().flatten();
    Ok(Some((order, call.filter(|call| call.mail.message.content.is_about_subscription()))))
}

fn takes_no_answers(db: &dyn Read, (asked, heir): (Did, Did), caller: Did) -> Result<bool> {
    let unsettled = outbox::unsettled(db, asked, caller)?;
    if unsettled < MOST_UNSETTLED {
        return Ok(false);
    }
    let own = publishing::subscribers(db, heir, None)?.into_iter().filter(|one| one.did == caller);
    let events: u64 = own.map(|one| one.backlog.waiting()).sum();
    Ok(unsettled.saturating_sub(events) >= MOST_UNSETTLED)
}

fn subscribers_by(db: &dyn Read, agent: Did, topic: &str, keys: &[Did]) -> Result<Vec<Subscriber>> {
    keys.iter().filter_map(|key| publishing::subscriber(db, agent, topic, *key).transpose()).collect()
}

fn remove(topics: &mut Publisher<'_, '_>, topic: &str, did: Did) -> Result<()> {
    if let Some(subscriber) = publishing::subscriber(topics.txn, topics.agent, topic, did)? {
        topics.remove(&subscriber);
    }
    Ok(())
}

fn end(
    txn: &mut Txn<'_>,
    agent: Did,
    (topic, publisher): (&str, Did),
    call: MessageId,
    reason: Error,
) -> Result<()> {
    // If the agent has been told to subscribe again since, the answer to that decides.
    if let Some(found) = subscriptions::find(txn, agent, topic, publisher)?
        && (found.call == call || found.renewed_calls.contains(&call))
    {
        tracing::warn!(%publisher, topic = found.topic, "a publisher has ended a subscription");
        subscriptions::save(txn, agent, &Subscription { ended: Some(reason), ..found });
    }
    Ok(())
}
