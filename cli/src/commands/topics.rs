//! `keryx publish`, `subscribe`, `unsubscribe` and `topics`.

use std::io::IsTerminal;

use futures::TryStreamExt;
use keryx_gateway::api::{EventSent, OutgoingEvent, PublishRequest, SubscribeRequest};
use keryx_node::{Code, Limits, Result, State, Subscriber, Subscription, SubscriptionState};

use super::Invocation;
use crate::{
    args::topics::{PublishArgs, SubscriptionArgs, TopicsArgs, TopicsCommand},
    client::Client,
    input,
    output::{Exit, Outcome, inline},
};

/// Lines that are ready together go in one request, up to this many.
const BATCH_LINES: usize = 1024;

pub(super) async fn publish(it: &Invocation, args: PublishArgs) -> Outcome {
    if !args.lines && args.event.is_none() && std::io::stdin().is_terminal() {
        let cause = "there is nothing to publish: give JSON or --lines, or pipe the event in";
        return Err(Code::InvalidInput.because(cause).into());
    }
    let client = it.client()?;
    let limits = client.get(&["limits"]).one().await?;
    let mut publisher = Publisher { it, client, limits, args: &args, has_failed: false };
    if args.lines {
        publisher.lines().await?;
    } else {
        let text = input::text(args.event.clone().unwrap_or_else(|| "-".into())).await?;
        let event = publisher.event("the event", text.as_bytes(), args.delivery.id.clone())?;
        publisher.publish(vec![event]).await?;
    }
    if publisher.has_failed { Err(Exit::Reported) } else { Ok(()) }
}

pub(super) async fn subscribe(it: &Invocation, args: SubscriptionArgs) -> Outcome {
    let body = SubscribeRequest { publisher: it.address(&args.did)?, topic: args.topic };
    let request = it.timed(it.client()?.post(&["agents", &it.agent, "subscriptions"], &body));
    let spinner = it.output.spinner("asking the publisher".into());
    let subscription: Subscription = request.one().await?;
    spinner.finish_and_clear();
    it.output.item(&subscription, |one| describe_subscription(one, &it.namer()))?;
    if subscription.state == SubscriptionState::Pending {
        it.output.note(
            "The publisher has not answered. The node keeps asking, and `keryx topics` shows the outcome.",
        );
    }
    Ok(())
}

pub(super) async fn unsubscribe(it: &Invocation, args: SubscriptionArgs) -> Outcome {
    let publisher = it.address(&args.did)?.to_string();
    let request = it.client()?.delete(&["agents", &it.agent, "subscriptions", &publisher]);
    let ended = request.with("topic", Some(args.topic)).one().await?;
    it.output.item(&ended, |one| describe_subscription(one, &it.namer()))
}

pub(super) async fn list(it: &Invocation, args: TopicsArgs) -> Outcome {
    let client = it.client()?;
    let name = it.namer();
    if let Some(TopicsCommand::Drop { did, topic }) = args.command {
        let request = client.delete(&["agents", &it.agent, "subscribers", &it.address(&did)?.to_string()]);
        let dropped: Subscriber = request.with("topic", Some(topic)).one().await?;
        return it.output.item(&dropped, |one| {
            format!("Dropped {} from {}.", name(one.subscriber.to_string()), inline(&one.topic))
        });
    }
    let subscribers: Vec<Subscriber> = client.get(&["agents", &it.agent, "subscribers"]).all().await?;
    let subscriptions: Vec<Subscription> = client.get(&["agents", &it.agent, "subscriptions"]).all().await?;
    if subscribers.is_empty() && subscriptions.is_empty() {
        it.output.note("The agent has no subscribers and no subscriptions.");
    }
    for subscriber in &subscribers {
        it.output.item(subscriber, |one| describe_subscriber(one, &name))?;
    }
    for subscription in &subscriptions {
        it.output.item(subscription, |one| describe_subscription(one, &name))?;
    }
    Ok(())
}

struct Publisher<'a> {
    it: &'a Invocation,
    client: Client,
    limits: Limits,
    args: &'a PublishArgs,
    /// Whether a wait has failed, and been reported.
    has_failed: bool,
}

impl Publisher<'_> {
    fn event(&self, what: &str, text: &[u8], key: Option<String>) -> Result<OutgoingEvent> {
        Ok(OutgoingEvent { data: self.limits.parse_json(what, text)?, key, ttl: self.args.delivery.ttl })
    }

    async fn lines(&mut self) -> Outcome {
        let mut stdin = input::lines(tokio::io::stdin(), "standard input").await?;
        let mut batch = Vec::new();
        let mut number = 0u64;
        while let Some(line) = input::line(&mut stdin).await? {
            number += 1;
            // Each line gets a key of its own, so that running the same input again is harmless.
            let key = self.args.delivery.id.as_ref().map(|key| format!("{key}/{number}"));
            if !line.trim_ascii().is_empty() {
                match self.event(&format!("line {number}"), &line, key) {
                    Ok(event) => batch.push(event),
                    Err(error) => return self.publish(batch).await.and(Err(error.into())),
                }
            }
            // Nothing is held back while the next line is awaited.
            if batch.len() == BATCH_LINES || !stdin.buffer().contains(&b'\n') {
                self.publish(std::mem::take(&mut batch)).await?;
            }
        }
        self.publish(batch).await
    }

    async fn publish(&mut self, events: Vec<OutgoingEvent>) -> Outcome {
        if events.is_empty() {
            return Ok(());
        }
        let it = self.it;
        let wait = self.args.delivery.wait.map(State::from);
        let body = PublishRequest { topic: self.args.topic.clone(), events, wait };
        let request = it.timed(self.client.post(&["agents", &it.agent, "events"], &body));
        let mut outcomes = request.lines::<EventSent>().await?;
        while let Some(mut sent) = outcomes.try_next().await? {
            match sent.failure.take() {
                None => it.output.item(&sent, describe_event)?,
                Some(error) => {
                    self.has_failed = true;
                    it.output.note(&describe_event(&sent));
                    it.output.error_about(&error, &sent);
                }
            }
        }
        Ok(())
    }
}

fn describe_event(sent: &EventSent) -> String {
    let topic = inline(&sent.event.topic);
    let mut text = match sent.subscribers {
        0 => format!("{topic}  sent to no subscriber"),
        1 => format!("{topic}  {} for 1 subscriber", sent.state),
        count => format!("{topic}  {} for {count} subscribers", sent.state),
    };
    for did in &sent.event.missed {
        text += &format!("\n    missed by {did}, which is too far behind or unconfirmed");
    }
    text
}

fn describe_subscriber(one: &Subscriber, name: &impl Fn(String) -> String) -> String {
    let counts = count("waiting", one.waiting) + &count("missed", one.missed);
    format!("{}  to {}{counts}", inline(&one.topic), name(one.subscriber.to_string()))
}

fn describe_subscription(one: &Subscription, name: &impl Fn(String) -> String) -> String {
    let state = format!("{:?}", one.state).to_lowercase();
    let missed = count("missed", one.missed);
    let reason = one.reason.as_ref().map_or_else(String::new, |reason| format!("\n    {}", inline(reason)));
    format!("{}  from {}  {state}{missed}{reason}", inline(&one.topic), name(one.publisher.to_string()))
}

fn count(label: &str, count: u64) -> String {
    if count == 0 { String::new() } else { format!("  {count} {label}") }
}
