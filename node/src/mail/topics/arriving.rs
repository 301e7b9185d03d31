//! What a parcel's events tell a subscriber about its subscriptions.

use std::{collections::BTreeMap, sync::Arc};

use keryx_identity::Did;
use keryx_messaging::{
    Parcel, Result,
    inbox::{Arrival, SenderStatus},
    store::{Read, Txn},
    subscriptions::{self, Subscription},
};

use super::subscribe::settle;
use crate::{admission::Permit, mail::Mail};

/// The events of one parcel.
pub(crate) struct Events {
    /// Whose subscriptions count: the recipient, or after a change of key its heir.
    subscriber: Did,
    /// Each of their topics, with how many of its events the publisher says were missed.
    topics: BTreeMap<String, u64>,
    /// The keys that the sender has replaced, if a subscription still names one of them.
    earlier_keys: Vec<Did>,
}

impl Events {
    pub(crate) async fn of(
        mail: &Arc<Mail>,
        to: Did,
        permit: &Permit,
        parcel: &Parcel,
    ) -> Result<Option<Self>> {
        let mut topics = BTreeMap::<String, u64>::new();
        for content in parcel.messages.iter().map(|message| &message.content) {
            if let Some(topic) = &content.topic {
                let missed = topics.entry(topic.clone()).or_default();
                *missed = content.missed.unwrap_or(0).max(*missed);
            }
        }
        let subscriber = permit.agent.did;
        // A former key may also get the answer to a call that it made.
        if topics.is_empty() && (subscriber == to || parcel.messages.is_empty()) {
            return Ok(None);
        }
        let mut earlier_keys = Vec::new();
        if !permit.claims.earlier_keys().is_empty() {
            let claims = permit.claims.clone();
            let names: Vec<_> = topics.keys().cloned().collect();
            let is_named = move |db: &dyn Read| names_any(db, subscriber, &names, claims.earlier_keys());
            // Only then, since confirming may fetch the sender's domain name.
            if mail.store.read(is_named).await?
                && let Ok(sender) = permit.claims.confirm(&mail.trust, false).await
            {
                earlier_keys.clone_from(&sender.ancestors);
            }
        }
        Ok(Some(Self { subscriber, topics, earlier_keys }))
    }

    /// Must run before the inbox judges them.
    pub(crate) fn note(&self, txn: &mut Txn<'_>, arrival: &Arrival) -> Result<()> {
        let agent = self.subscriber;
        if agent != arrival.to {
            subscriptions::set_heir(txn, arrival.to, agent);
        }
        for (topic, &missed) in &self.topics {
            for key in &self.earlier_keys {
                subscriptions::follow(txn, agent, topic, *key, arrival.from)?;
            }
            let Some(subscription) = subscriptions::find(txn, agent, topic, arrival.from)? else { continue };
            // One whose latest call was refused lets nothing in, and refusing the event tells the publisher.
            let subscription = settle(txn, agent, subscription)?;
            if subscription.ended.is_some() {
                continue;
            }
            // The refusal ends it at the publisher.
            if let SenderStatus::Denied(reason) = &arrival.admission {
                let ended = Some(reason.clone().about("the subscriber refused an event"));
                subscriptions::save(txn, agent, &Subscription { ended, ..subscription });
            } else if missed > subscription.missed {
                tracing::warn!(publisher = %arrival.from, topic, missed, "some events of a topic were missed");
                subscriptions::save(txn, agent, &Subscription { missed, ..subscription });
            }
        }
        Ok(())
    }
}

/// Whether a subscription to one of the topics has one of these keys as its publisher's newest.
fn names_any(db: &dyn Read, agent: Did, topics: &[String], keys: &[Did]) -> Result<bool> {
    for topic in topics {
        for key in keys {
            if subscriptions::find(db, agent, topic, *key)?.is_some_and(|found| found.publisher == *key) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
