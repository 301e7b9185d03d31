//! `keryx send` and `keryx outbox`.

use std::{io::IsTerminal, mem::take, path::PathBuf, time::Duration};

use futures::StreamExt;
use keryx_gateway::api::{Outgoing, WaitRequest};
use keryx_io::file::read_text;
use keryx_node::{Address, Code, Error, Group, GroupInfo, GroupSent, Limits, MessageId, Result, Sent, State};
use serde::Deserialize;
use tokio::{sync::mpsc, time::Instant};

use super::{
    Invocation, file,
    target::{Target, Tracked},
};
use crate::{
    args::{Delivery, OutboxCommand, SendArgs},
    client::Client,
    input,
    output::{Exit, Outcome},
};

/// Lines that are ready together are queued with one sync, up to this many.
const BATCH_LINES: usize = 1024;
/// Batches that may be queued ahead of the one being waited for.
const AHEAD: usize = 16;

/// Queued messages, and when waiting for them ends.
type Queued<T> = (Vec<T>, Option<Instant>);

/// A message at the end of a wait.
#[derive(Deserialize)]
struct Waited<T> {
    #[serde(flatten)]
    message: T,
    failure: Option<Error>,
}

pub(super) async fn send(it: &Invocation, args: SendArgs) -> Outcome {
    let to = Target::find(it, &args.did).await?;
    match to {
        Target::Agent(_) => send_to::<Sent>(it, to, args).await,
        Target::Group(_) if args.delivery.ttl.is_some() => {
            Err(Code::InvalidInput.because("a message to a group has no --ttl; members pass it on").into())
        }
        Target::Group(_) => {
            args.delivery.wait.map(State::from).map_or(Ok(()), Group::check_goal)?;
            send_to::<GroupSent>(it, to, args).await
        }
    }
}

async fn send_to<T: Tracked>(it: &Invocation, to: Target, args: SendArgs) -> Outcome {
    let read_schema =
        |path: &PathBuf| Limits::default().parse_json(&path.to_string_lossy(), read_text(path)?.as_bytes());
    let template = Outgoing {
        content_type: args.content_type.clone(),
        reply_to: args.reply_to.as_deref().map(str::parse).transpose()?,
        mentions: args.mention.iter().map(|who| it.address(who)).collect::<Result<_>>()?,
        schema: args.schema.as_ref().map(read_schema).transpose()?,
        // A hook's program is given this, so that what it sends by itself is marked too.
        automatic: std::env::var("KERYX_AUTOMATIC").ok().and_then(|count| count.parse().ok()),
        ..template(&args.delivery)
    };
    let queue = async |sender: Sender<'_, T>| match (&args.file, args.text.clone()) {
        _ if args.lines => sender.lines(template).await,
        (Some(path), _) => {
            sender.queued(vec![file::upload(it, sender.client, sender.to, path, template).await?]).await
        }
        (None, None) if std::io::stdin().is_terminal() => Err(Code::InvalidInput
            .because("there is nothing to send: give TEXT, --file or --lines, or pipe the message in")),
        (None, text) => {
            let body = input::bytes(text.unwrap_or_else(|| "-".into())).await?.into();
            sender.queue(vec![Outgoing { body, ..template }]).await
        }
    };
    queue_and_report(it, &to, &args.delivery, queue).await
}

pub(super) async fn one(it: &Invocation, to: Address, message: Outgoing, delivery: &Delivery) -> Outcome {
    let queue = async |sender: Sender<'_, Sent>| sender.queue(vec![message]).await;
    queue_and_report(it, &Target::Agent(to), delivery, queue).await
}

pub(super) fn template(delivery: &Delivery) -> Outgoing {
    Outgoing { key: delivery.id.clone(), ttl: delivery.ttl, ..Outgoing::default() }
}

async fn queue_and_report<T: Tracked>(
    it: &Invocation,
    to: &Target,
    delivery: &Delivery,
    queue: impl AsyncFnOnce(Sender<'_, T>) -> Result<()>,
) -> Outcome {
    let client = it.client()?;
    let goal = delivery.wait.map_or(State::Queued, State::from);
    let (queued, mut batches) = mpsc::channel::<Queued<T>>(AHEAD);
    let queue = queue(Sender { it, client: &client, to, queued });
    let report = async {
        let mut all_reached = true;
        while let Some(batch) = batches.recv().await {
            all_reached &= report(it, &client, to, batch, goal).await?;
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
            let name = it.namer();
            let describe = |sent: &Sent| {
                let to = sent.to.to_string();
                sent.describe().replacen(&to, &name(to.clone()), 1)
            };
            it.print_all(
                request,
                "Nothing has been sent to an agent. `keryx history GROUP` shows what was sent to a group.",
                describe,
            )
            .await?;
            return Ok(super::undelivered::note_groups(it).await?);
        }
    };
    let id = id.parse::<MessageId>()?.to_string();
    let client = it.client()?;
    let route = ["agents", &it.agent, "outbox", &id];
    let request = if cancels { client.delete(&route) } else { client.get(&route) };
    let sent = request.one().await;
    if sent.as_ref().is_err_and(|error| error.code() == Code::NotFound)
        && let Some(sent) = sent_to_a_group(it, &client, &id).await?
    {
        if cancels {
            return Err(Code::InvalidInput.because("a message to a group cannot be taken back").into());
        }
        return it.output.item(&sent, GroupSent::describe);
    }
    it.output.item(&sent?, Sent::describe)
}

async fn sent_to_a_group(it: &Invocation, client: &Client, id: &str) -> Result<Option<GroupSent>> {
    for info in client.get(&["agents", &it.agent, "groups"]).all::<GroupInfo>().await? {
        let group = info.group.to_string();
        if let Ok(sent) = client.get(&["agents", &it.agent, "groups", &group, "messages", id]).one().await {
            return Ok(Some(sent));
        }
    }
    Ok(None)
}

struct Sender<'a, T> {
    it: &'a Invocation,
    client: &'a Client,
    to: &'a Target,
    queued: mpsc::Sender<Queued<T>>,
}

impl<T: Tracked> Sender<'_, T> {
    async fn queue(&self, messages: Vec<Outgoing>) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        self.queued(self.to.send(self.it, self.client, messages).all().await?).await
    }

    async fn queued(&self, sent: Vec<T>) -> Result<()> {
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
                self.queue(take(&mut batch)).await?;
            }
        }
        self.queue(batch).await
    }
}

/// Prints each message once it has reached `goal` or failed to. Returns whether all reached it.
async fn report<T: Tracked>(
    it: &Invocation,
    client: &Client,
    to: &Target,
    (sent, deadline): Queued<T>,
    goal: State,
) -> Result<bool, Exit> {
    if sent.iter().all(|message| message.state().reached(goal)) {
        return it.output.items(&sent, T::describe).map(|()| true);
    }
    let wait = WaitRequest { ids: sent.iter().map(T::id).collect(), state: goal };
    let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).as_secs_f64());
    let spinner =
        it.output.spinner(format!("queued; waiting until it is {goal} (Ctrl-C stops only the wait)"));
    let mut all_reached = true;
    let mut reported = 0;
    let waiting = async {
        let request = client.post(&to.route(it, "wait"), &wait).with("timeout", timeout);
        let mut results = request.lines::<Waited<T>>().await?.ready_chunks(BATCH_LINES);
        while let Some(results) = results.next().await {
            // Those that have reached the goal are printed together, as each write wakes the program that reads them.
            let mut reached = Vec::new();
            let print =
                |reached: &mut Vec<T>| spinner.suspend(|| it.output.items(&take(reached), T::describe));
            for result in results {
                match result {
                    Ok(Waited { message, failure: None }) => reached.push(message),
                    Ok(Waited { message, failure: Some(error) }) => {
                        all_reached = false;
                        print(&mut reached)?;
                        spinner.suspend(|| it.output.error_about(&error, &message));
                    }
                    Err(error) => return print(&mut reached).and(Err(error.into())),
                }
                reported += 1;
            }
            print(&mut reached)?;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = waiting => outcome,
        never = file::show_progress(it, client, sent.first().and_then(T::direct), &spinner) => match never {},
    };
    match outcome {
        // The messages are safe on the node's disk, so their ids must not be lost with the wait.
        Err(Exit::Error(error)) => {
            spinner.finish_and_clear();
            for message in sent.iter().skip(reported) {
                it.output.error_about(
                    &error
                        .clone()
                        .about(format_args!("message {} is queued, but the wait ended", message.id())),
                    message,
                );
            }
            Ok(false)
        }
        outcome => outcome.map(|()| all_reached),
    }
}
