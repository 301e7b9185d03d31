//! Publishing: the policy judges each subscriber anew, and those that it still allows get the event.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream};
use keryx_identity::{Did, Presentation, Timestamp};
use keryx_messaging::{
    Code, Error, MessageId, Path, Result, history,
    publishing::{self, Event, Publisher, Receipt, Subscriber},
};
use keryx_policy::{Act, topic_right};

use crate::{
    admission::{Request, Source},
    agents::AgentState,
    mail::Mail,
    trust::Claims,
};

/// Most checks are answered from memory, and the rest wait for the network.
const CHECKED_AT_ONCE: usize = 256;
/// A subscriber whose name or credential cannot be confirmed gets events for this long. So a short outage
/// loses none, and a long one does not keep someone in who was put out meanwhile.
const GRACE: Duration = Duration::from_hours(1);
/// A write takes no further event beyond this weight, so that it holds up other writes for little.
const WRITE_BYTES: u64 = 4 * 1024 * 1024;
/// All copies of one event are in memory together.
const EVENT_BYTES: u64 = 256 * 1024 * 1024;

/// What the policy says of a subscriber.
struct Review {
    /// Its new key and what that would show, if the key has been replaced.
    heir: Option<(Did, Presentation)>,
    refusal: Option<Error>,
}

/// By the subscriber's call and key. One that has subscribed or moved since has just been judged.
type Reviews = HashMap<(MessageId, Did), Review>;

impl Mail {
    /// Queues events of one topic, in order.
    pub(crate) fn publish<'a>(
        self: &'a Arc<Self>,
        agent: &'a Arc<AgentState>,
        topic: &'a str,
        events: Vec<Event>,
    ) -> BoxFuture<'a, Result<Vec<Receipt>>> {
        Box::pin(async move {
            let reviews = Arc::new(self.review(agent, Some(topic.into())).await?);
            let copies = reviews.len().max(1) as u64;
            let heaviest = events.iter().map(|event| event.content.weight()).max().unwrap_or(1) * copies;
            if heaviest > EVENT_BYTES && copies > 1 {
                return Err(Code::TooLarge.because(format_args!(
                    "the event's copies for {copies} subscribers would be over 256 MiB; publish a smaller one"
                )));
            }
            self.store.ensure_room(events.iter().map(|event| event.content.weight() * copies).sum())?;
            let mut receipts = Vec::new();
            for some in events.chunks((WRITE_BYTES / heaviest).max(1) as usize) {
                let some = some.to_vec();
                let topic = topic.to_owned();
                let reviews = reviews.clone();
                let written = self.change_topics(agent, move |publisher| {
                    let mut subscribers = remaining(publisher, Some(&topic), &reviews)?;
                    some.iter()
                        .map(|event| publish_once(publisher, event, &mut subscribers))
                        .collect::<Result<Vec<_>>>()
                });
                receipts.extend(written.await?);
            }
            if let Some(receipt) = receipts.iter().find(|receipt| !receipt.missed.is_empty()) {
                let subscribers = receipt.missed.len();
                tracing::warn!(
                    agent = agent.name,
                    topic,
                    subscribers,
                    "an event was not queued for every subscriber"
                );
            }
            Ok(receipts)
        })
    }

    /// Those who would get an event now.
    pub(crate) fn subscribers<'a>(
        self: &'a Arc<Self>,
        agent: &'a Arc<AgentState>,
        topic: Option<String>,
    ) -> BoxFuture<'a, Result<Vec<Subscriber>>> {
        Box::pin(async move {
            let reviews = self.review(agent, topic.clone()).await?;
            self.change_topics(agent, move |publisher| remaining(publisher, topic.as_deref(), &reviews)).await
        })
    }

    async fn review(self: &Arc<Self>, agent: &Arc<AgentState>, topic: Option<String>) -> Result<Reviews> {
        // By a wrong clock, someone could be put out whose rule or credential still holds.
        self.store.clock.ensure_usable()?;
        let did = agent.did;
        let subscribers =
            self.store.read(move |db| publishing::subscribers(db, did, topic.as_deref())).await?;
        let reviews: Vec<_> = subscribers.into_iter().map(|one| self.review_one(agent, one)).collect();
        Ok(stream::iter(reviews).buffer_unordered(CHECKED_AT_ONCE).collect().await)
    }

    async fn review_one(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        subscriber: Subscriber,
    ) -> ((MessageId, Did), Review) {
        let right = topic_right(&subscriber.topic);
        let mut did = subscriber.did;
        let mut presentation = subscriber.presentation;
        let mut refusal = None;
        for _ in 0..=Presentation::MAX_LINEAGE {
            let claims = self.claims_of(did, &presentation);
            let request =
                Request { agent: agent.clone(), claims, path: Path::Direct, source: Source::Durable };
            let permit = self.admission.admit(request).await;
            refusal = permit.and_then(|permit| permit.may(Act::Skill(&right))).err();
            let Ok(Some(successor)) = self.trust.statuses.known(did) else { break };
            let Ok(Some(notice)) = self.trust.stored_notice(did).await else {
                // The notice is still being written. Without it, the credential would seem to be lost.
                refusal = refusal.map(|error| Code::Unreachable.because(error.message()));
                break;
            };
            did = successor;
            presentation.name = presentation.name.map(|name| name.for_key(did));
            presentation.lineage.insert(0, notice.bytes);
            presentation.lineage.truncate(Presentation::MAX_LINEAGE);
        }
        let heir = (did != subscriber.did).then_some((did, presentation));
        ((subscriber.call, subscriber.did), Review { heir, refusal })
    }

    fn claims_of(&self, did: Did, presentation: &Presentation) -> Arc<Claims> {
        if *presentation == Presentation::default() {
            return Claims::none(did);
        }
        self.trust.seen.claims(did, presentation.clone())
    }
}

/// Acts on the reviews and on the outcomes of earlier events, and returns the subscribers that are left.
fn remaining(
    publisher: &mut Publisher<'_, '_>,
    topic: Option<&str>,
    reviews: &Reviews,
) -> Result<Vec<Subscriber>> {
    let mut left = Vec::new();
    for subscriber in publishing::subscribers(publisher.txn, publisher.agent, topic)? {
        let Some(subscriber) = publisher.settle(subscriber)? else { continue };
        match reviews.get(&(subscriber.call, subscriber.did)) {
            Some(review) => left.extend(apply(publisher, subscriber, review)?),
            None => left.push(subscriber),
        }
    }
    Ok(left)
}

fn apply(
    publisher: &mut Publisher<'_, '_>,
    mut subscriber: Subscriber,
    review: &Review,
) -> Result<Option<Subscriber>> {
    if let Some((did, presentation)) = review.heir.clone() {
        let Some(moved) = publisher.follow(Subscriber { presentation, ..subscriber }, did)? else {
            return Ok(None);
        };
        subscriber = moved;
    }
    let unconfirmed_since = match &review.refusal {
        None => None,
        Some(error) if error.retry() => subscriber.unconfirmed_since.or(Some(publisher.now)),
        Some(error) if error.code() == Code::Revoked => {
            publisher.remove(&subscriber);
            return Ok(None);
        }
        Some(error) => return publisher.end(&subscriber, error).map(|()| None),
    };
    if unconfirmed_since != subscriber.unconfirmed_since {
        subscriber.unconfirmed_since = unconfirmed_since;
        publisher.save(&subscriber);
    }
    Ok(Some(subscriber))
}

fn publish_once(
    publisher: &mut Publisher<'_, '_>,
    event: &Event,
    subscribers: &mut [Subscriber],
) -> Result<Receipt> {
    if let Some(earlier) = publisher.earlier(event)? {
        return Ok(earlier);
    }
    let now = publisher.now;
    // Once, under an id of its own: each subscriber's copy has another.
    let id = MessageId::from_bytes(rand::random());
    history::record_event(publisher.txn, publisher.agent, id, &event.content, now)?;
    let is_in_grace = move |since: Timestamp| now.since(since) < GRACE;
    publisher.publish(event, subscribers, |subscriber| subscriber.unconfirmed_since.is_none_or(is_in_grace))
}
