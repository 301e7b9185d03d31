//! `keryx send` and `keryx outbox`.

use std::{io::IsTerminal, time::Duration};

use futures::TryStreamExt;
use indicatif::HumanBytes;
use keryx_gateway::api::{Outgoing, SendRequest, WaitRequest, Waited};
use keryx_node::{Address, Code, MessageId, Result, Sent, State};
use tokio::{sync::mpsc, time::Instant};

use super::{Invocation, file};
use crate::{
    args::{Delivery, OutboxCommand, SendArgs},
    client::Client,
    input,
    output::{Exit, Outcome, inline},
};

/// Lines that are ready together are queued with one sync, up to this many.
const BATCH_LINES: usize = 1024;
/// Batches that may be queued ahead of the one being waited for.
const AHEAD: usize = 16;

/// Queued messages, and when waiting for them ends.
type Queued = (Vec<Sent>, Option<Instant>);

pub(super) async fn send(it: &Invocation, args: SendArgs) -> Outcome {
    let to = it.address(&args.did)?;
    let reply_to = args.reply_to.as_deref().map(str::parse).transpose()?;
    let template = Outgoing { content_type: args.content_type.clone(), reply_to, ..template(&args.delivery) };
    let queue = async |sender: Sender<'_>| match (&args.file, args.text.clone()) {
        _ if args.lines => sender.lines(template).await,
        (Some(path), _) => {
            sender.queued(vec![file::upload(it, sender.client, &sender.to, path, template).await?]).await
        }
        (None, None) if std::io::stdin().is_terminal() => Err(Code::InvalidInput
            .because("there is nothing to send: give TEXT, --file or --lines, or pipe the message in")),
        (None, text) => {
            sender
                .queue(vec![Outgoing {
                    body: input::bytes(text.unwrap_or_else(|| "-".into())).await?.into(),
                    ..template
                }])
                .await
        }
    };
    queue_and_report(it, to, &args.delivery, queue).await
}

pub(super) async fn one(it: &Invocation, to: Address, message: Outgoing, delivery: &Delivery) -> Outcome {
    queue_and_report(it, to, delivery, async |sender: Sender<'_>| sender.queue(vec![message]).await).await
}

pub(super) fn template(delivery: &Delivery) -> Outgoing {
    Outgoing { key: delivery.id.clone(), ttl: delivery.ttl, ..Outgoing::default() }
}

async fn queue_and_report(
    it: &Invocation,
    to: Address,
    delivery: &Delivery,
    queue: impl AsyncFnOnce(Sender<'_>) -> Result<()>,
) -> Outcome {
    let client = it.client()?;
    let goal = delivery.wait.map_or(State::Queued, State::from);
    let (queued, mut batches) = mpsc::channel::<Queued>(AHEAD);
    let queue = queue(Sender { it, client: &client, to, queued });
    let report = async {
        let mut all_reached = true;
        while let Some(batch) = batches.recv().await {
            all_reached &= report(it, &client, batch, goal).await?;
        }
        Ok::<_, Exit>(all_reached)
    };
    // What was queued before a failure is still reported.
    let (queued, all_reached) = tokio::try_join!(async { Ok(queue.await) }, report)?;
    queued?;
    all_reached.then_some(()).ok_or(Exit::Reported)
}

pub(super) async fn outbox(it: &Invocation, id: Option<String>, command: Option<OutboxCommand>) -> Outcome {
    let (id, cancels) = match (command, id) {
        (Some(OutboxCommand::Cancel { id }), _) => (id, true),
        (None, Some(id)) => (id, false),
        (None, None) => {
            let request = it.client()?.get(&["agents", &it.agent, "outbox"]);
            return it.print_all(request, "Nothing has been sent.", describe).await;
        }
    };
    let id = id.parse::<MessageId>()?.to_string();
    let client = it.client()?;
    let route = ["agents", &it.agent, "outbox", &id];
    let request = if cancels { client.delete(&route) } else { client.get(&route) };
    it.output.item(&request.one().await?, describe)
}

struct Sender<'a> {
    it: &'a Invocation,
    client: &'a Client,
    to: Address,
    queued: mpsc::Sender<Queued>,
}

impl Sender<'_> {
    async fn queue(&self, messages: Vec<Outgoing>) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let request = self.client.post(
            &["agents", &self.it.agent, "outbox"],
            &SendRequest { to: self.to.clone(), messages, wait: None, trace: input::trace() },
        );
        self.queued(request.all().await?).await
    }

    async fn queued(&self, sent: Vec<Sent>) -> Result<()> {
        let deadline = self.it.timeout.map(|timeout| Instant::now() + Duration::from_secs_f64(timeout));
        let _ = self.queued.send((sent, deadline)).await;
        Ok(())
    }

    async fn lines(&self, template: Outgoing) -> Result<()> {
        let mut stdin = input::lines(tokio::io::stdin(), "standard input").await?;
        let mut batch = Vec::new();
        let mut number = 0u64;
        while let Some(line) = input::line(&mut stdin).await? {
            number += 1;
            // Each line gets a key of its own, so that running the same input again is harmless.
            let key = template.key.as_ref().map(|key| format!("{key}/{number}"));
            batch.push(Outgoing { body: line.into(), key, ..template.clone() });
            // Nothing is held back while the next line is awaited.
            if batch.len() == BATCH_LINES || !stdin.buffer().contains(&b'\n') {
                self.queue(std::mem::take(&mut batch)).await?;
            }
        }
        self.queue(batch).await
    }
}

/// Prints each message once it has reached `goal` or failed to. Returns whether all reached it.
async fn report(
    it: &Invocation,
    client: &Client,
    (sent, deadline): Queued,
    goal: State,
) -> Result<bool, Exit> {
    if sent.iter().all(|message| message.state.reached(goal)) {
        return sent.iter().try_for_each(|message| it.output.item(message, describe)).map(|()| true);
    }
    let wait = WaitRequest { ids: sent.iter().map(|message| message.id).collect(), state: goal };
    let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).as_secs_f64());
    let spinner =
        it.output.spinner(format!("queued; waiting until it is {goal} (Ctrl-C stops only the wait)"));
    let mut all_reached = true;
    let mut reported = 0;
    let waiting = async {
        let mut results = client
            .post(&["agents", &it.agent, "outbox", "wait"], &wait)
            .with("timeout", timeout)
            .lines()
            .await?;
        while let Some(Waited { message, failure }) = results.try_next().await? {
            all_reached &= failure.is_none();
            reported += 1;
            spinner.suspend(|| match &failure {
                None => it.output.item(&message, describe),
                Some(error) => {
                    it.output.error(error, Some(&message));
                    Ok(())
                }
            })?;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = waiting => outcome,
        never = file::show_progress(it, client, sent.first(), &spinner) => match never {},
    };
    match outcome {
        // The messages are safe on the node's disk, so their ids must not be lost with the wait.
        Err(Exit::Error(error)) => {
            spinner.finish_and_clear();
            for message in sent.iter().skip(reported) {
                it.output.error(
                    &error
                        .clone()
                        .about(format_args!("message {} is queued, but the wait ended", message.id)),
                    Some(message),
                );
            }
            Ok(false)
        }
        outcome => outcome.map(|()| all_reached),
    }
}

fn describe(message: &Sent) -> String {
    let path = message.path.map_or_else(String::new, |path| format!("  path {path}"));
    let reason =
        message.reason.as_ref().map_or_else(String::new, |reason| format!("\n    {}", inline(reason)));
    let path = match message.progress {
        Some(file) if message.state == State::Queued => {
            format!("{path}  {} of {}", HumanBytes(file.done), HumanBytes(file.total))
        }
        _ => path,
    };
    let to = message.to_name.as_ref().map_or_else(|| message.to.to_string(), ToString::to_string);
    format!("{}  {:<9}  to {to}{path}{reason}", message.id, message.state)
}
