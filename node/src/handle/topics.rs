//! Publishing events, and subscribing to them.

use std::time::Duration;

use keryx_identity::{Did, Timestamp};
use keryx_messaging::{
    Code, Content, MessageId, Result,
    publishing::{self, CALL_TTL, Event, Receipt},
    subscriptions,
};
use keryx_text::check_name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::agent::Agent;
use crate::{
    mail::{Couriers, DEFAULT_TTL},
    tasks::stopping,
};

/// An event to [publish](Agent::publish). A JSON value converts into one.
#[derive(Debug, Clone)]
#[must_use]
pub struct TopicEvent {
    data: Value,
    ttl: Duration,
    key: Option<String>,
}

/// An event that has been published.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Published {
    /// Its topic.
    pub topic: String,
    /// When it was queued.
    pub sent_at: Timestamp,
    /// Its message to each subscriber, which the outbox follows like any other.
    pub messages: Vec<EventCopy>,
    /// The subscribers that will not get it: they are too far behind, or who they are has not been confirmed for an hour.
    pub missed: Vec<Did>,
}

/// The message that takes an event to one subscriber.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct EventCopy {
    /// The subscriber.
    pub to: Did,
    /// The message's id.
    pub id: MessageId,
}

/// Another agent's subscription to one of this agent's topics.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Subscriber {
    /// The topic.
    pub topic: String,
    /// The other agent.
    pub subscriber: Did,
    /// When it subscribed.
    pub since: Timestamp,
    /// How many events have yet to be delivered to it.
    pub waiting: u64,
    /// How many events it has missed: they were not queued for it, expired, or were too large for it.
    pub missed: u64,
}

/// This agent's subscription to a topic of another agent's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Subscription {
    /// The topic.
    pub topic: String,
    /// The other agent.
    pub publisher: Did,
    /// Whether it holds.
    pub state: SubscriptionState,
    /// When it was asked for.
    pub since: Timestamp,
    /// How many events were missed, as the publisher said with its latest one.
    pub missed: u64,
    /// Why it has ended, or what it is waiting for.
    pub reason: Option<String>,
}

/// Whether a [`Subscription`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SubscriptionState {
    /// The publisher has not answered yet.
    Pending,
    /// Every event that is published is sent to this agent.
    Active,
    /// It was refused or ended, and its events are refused.
    Ended,
}

impl TopicEvent {
    /// An event with this JSON.
    pub fn new(data: Value) -> Self {
        Self { data, ttl: DEFAULT_TTL, key: None }
    }

    /// Sets how long the node keeps trying for each subscriber: 7 days by default, 30 at most.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// Names it, so that for 7 days publishing it again returns the first outcome and sends nothing.
    pub fn key(mut self, key: &str) -> Self {
        self.key = Some(key.into());
        self
    }
}

impl From<Value> for TopicEvent {
    fn from(data: Value) -> Self {
        Self::new(data)
    }
}

impl Agent {
    /// Queues an event for each subscriber of a topic that the policy still allows, and returns once that
    /// is synced. Each then gets it as it would a [message](Self::send): once, in order, and across restarts.
    pub async fn publish(&self, topic: &str, event: impl Into<TopicEvent>) -> Result<Published> {
        self.publish_all(topic, [event.into()]).await?.pop().ok_or_else(stopping)
    }

    /// Publishes several events in order. If it fails, the first of them may have been published.
    pub async fn publish_all(
        &self,
        topic: &str,
        events: impl IntoIterator<Item = TopicEvent>,
    ) -> Result<Vec<Published>> {
        check_name("a topic", topic)?;
        let events =
            events.into_iter().map(|event| self.checked_event(topic, event)).collect::<Result<Vec<_>>>()?;
        // As for a message, a time below the default is a deadline that the publisher relies on.
        if let Some(ttl) = events.iter().map(|event| event.ttl).min()
            && ttl < DEFAULT_TTL
        {
            Box::pin(self.core().timekeeper.ensure_can_time(ttl)).await?;
        }
        let receipts = self.core().mail.publish(self.at_home("has no topics")?, topic, events).await?;
        Ok(receipts.into_iter().map(|receipt| published(topic, receipt)).collect())
    }

    /// Has the events of another agent's topic come to the inbox. It lets in nothing else from that agent.
    ///
    /// If the publisher is on, this returns once the subscription holds, or fails with its refusal. If it is
    /// off, the subscription is [pending](SubscriptionState::Pending), and the node keeps asking for 30 days.
    pub async fn subscribe(&self, publisher: Did, topic: &str) -> Result<Subscription> {
        check_name("a topic", topic)?;
        let subscription =
            self.core().mail.subscribe(self.at_home("takes no mail")?, publisher, topic).await?;
        match subscription.ended {
            Some(refusal) => Err(refusal),
            None => Ok(self.shown_subscription(subscription)),
        }
    }

    /// Ends a subscription at once, even if the publisher is off. Events that are in the inbox stay.
    pub async fn unsubscribe(&self, publisher: Did, topic: &str) -> Result<Subscription> {
        check_name("a topic", topic)?;
        let subscription = self.core().mail.unsubscribe(self.serving()?, publisher, topic).await?;
        Ok(Subscription {
            state: SubscriptionState::Ended,
            reason: None,
            ..self.shown_subscription(subscription)
        })
    }

    /// Its subscriptions, by topic. One that has ended stays until it is [removed](Self::unsubscribe).
    pub async fn subscriptions(&self) -> Result<Vec<Subscription>> {
        let mut all = self.core().mail.subscriptions(self.serving()?.did).await?;
        all.sort_by(|one, other| one.topic.cmp(&other.topic));
        Ok(all.into_iter().map(|one| self.shown_subscription(one)).collect())
    }

    /// Those who subscribe to its topics, by topic.
    pub async fn subscribers(&self) -> Result<Vec<Subscriber>> {
        let mut all = self.core().mail.subscribers(self.serving()?, None).await?;
        all.sort_by(|one, other| one.topic.cmp(&other.topic));
        Ok(all.into_iter().map(shown_subscriber).collect())
    }

    /// Ends another agent's subscription, and tells it so. It may subscribe again while the policy allows it.
    pub async fn drop_subscriber(&self, subscriber: Did, topic: &str) -> Result<Subscriber> {
        check_name("a topic", topic)?;
        let mail = &self.core().mail;
        // This moves each subscription to its subscriber's newest key.
        mail.subscribers(self.serving()?, Some(topic.into())).await?;
        let newest = self.core().trust.current_key(subscriber).await.unwrap_or(subscriber);
        let topic = topic.to_owned();
        let dropped = mail.change_topics(self.serving()?, move |publisher| {
            let find = |did| publishing::subscriber(publisher.txn, publisher.agent, &topic, did);
            let found = find(subscriber)?.or(find(newest)?).ok_or_else(|| {
                Code::NotFound.because(format_args!("{subscriber} does not subscribe to the topic {topic}"))
            })?;
            publisher.end(&found, &Code::Cancelled.because("its operator dropped the subscriber"))?;
            Ok(found)
        });
        dropped.await.map(shown_subscriber)
    }

    fn checked_event(&self, topic: &str, TopicEvent { data, ttl, key }: TopicEvent) -> Result<Event> {
        if ttl.is_zero() || ttl > CALL_TTL {
            return Err(Code::InvalidInput
                .because("an event's time to live must be more than 0 seconds and at most 30 days"));
        }
        let content = Content {
            content_type: "application/json".into(),
            body: self.core().config.limits.write_json("the event", &data)?,
            topic: Some(topic.into()),
            ..Content::default()
        };
        Ok(Event { content, ttl, key })
    }

    fn shown_subscription(&self, stored: subscriptions::Subscription) -> Subscription {
        let (state, reason) = match &stored.ended {
            Some(reason) => (SubscriptionState::Ended, Some(reason.message().to_owned())),
            None if stored.is_accepted || stored.has_held => (SubscriptionState::Active, None),
            None => {
                (SubscriptionState::Pending, self.state.extension::<Couriers>().problem(&stored.publisher))
            }
        };
        let subscriptions::Subscription { topic, publisher, since, missed, .. } = stored;
        Subscription { topic, publisher, state, since, missed, reason }
    }
}

fn published(topic: &str, Receipt { sent_at, messages, missed }: Receipt) -> Published {
    let messages = messages.into_iter().map(|(to, id)| EventCopy { to, id }).collect();
    Published { topic: topic.into(), sent_at, messages, missed }
}

fn shown_subscriber(stored: publishing::Subscriber) -> Subscriber {
    let publishing::Subscriber { topic, did, since, backlog, .. } = stored;
    Subscriber { topic, subscriber: did, since, waiting: backlog.waiting(), missed: backlog.missed }
}
