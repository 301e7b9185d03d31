//! A page of history at a million messages, against the same page at 100,000.

use std::{path::Path, time::Instant};

use futures::{StreamExt, TryStreamExt};
use keryx_node::{Agent, AgentOptions, Chat, HistoryEntry, HistoryQuery, Message, Node};

use crate::{
    error::Result,
    report::{Aim, heading, median, row},
};

const SMALL: usize = 100_000;
const LARGE: usize = 1_000_000;
const CONTACTS: usize = 10;
/// Messages that one contact sends at a time.
const BURST: usize = 500;
const PAGE: usize = 50;
const ROUNDS: usize = 51;
/// The two have the same work to do, so this is room for noise and for one more level of the database.
const AIM: f64 = 1.5;

/// A node whose default agent has a history.
struct Filled {
    node: Node,
    /// A message from the middle of it, whose thread has a page of replies.
    middle: HistoryEntry,
}

pub(crate) async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let small = fill(&folder.path().join("small"), SMALL).await?;
    let large = fill(&folder.path().join("large"), LARGE).await?;
    heading(
        &format!("A page of {PAGE} from a history of a million messages (medians of {ROUNDS}, in turn)"),
        "the same from 100,000",
    );
    for ((name, of_large), (_, of_small)) in queries(&large).into_iter().zip(queries(&small)) {
        let mut at_large = Vec::new();
        let mut at_small = Vec::new();
        for _ in 0..ROUNDS {
            at_large.push(microseconds(&large, &of_large).await?);
            at_small.push(microseconds(&small, &of_small).await?);
        }
        row(&format!("history: {name}"), (median(at_large), median(at_small)), "µs", Aim::RatioUnder(AIM));
    }
    large.node.close().await;
    small.node.close().await;
    Ok(())
}

fn queries(filled: &Filled) -> [(&'static str, HistoryQuery); 8] {
    let middle = &filled.middle;
    let page = || HistoryQuery::default().limit(PAGE);
    let contact = Chat::Peer(middle.from);
    [
        ("the latest", page()),
        ("by contact", page().with(contact)),
        ("by thread", page().thread(middle.id)),
        ("by time, in the middle", page().until(middle.at)),
        ("by a word in every message", page().search("dinner")),
        ("by a word in one of 1,000", page().search("table7")),
        ("by three words", page().search("dinner day3 hour5")),
        ("by contact and a word, in the middle", page().with(contact).search("day3").before(middle.cursor)),
    ]
}

async fn microseconds(filled: &Filled, query: &HistoryQuery) -> Result<f64> {
    let started = Instant::now();
    let page: Vec<_> = filled.node.default_agent().history(query.clone()).try_collect().await?;
    if page.len() != PAGE {
        return Err(format!("{query:?} found {} messages", page.len()).into());
    }
    Ok(started.elapsed().as_secs_f64() * 1e6)
}

/// The messages are really sent, delivered and acknowledged.
async fn fill(home: &Path, count: usize) -> Result<Filled> {
    let node = Node::builder(home).listen("none").start().await?;
    let agent = node.default_agent();
    let mut contacts = Vec::new();
    for number in 0..CONTACTS {
        let contact = node.add_agent(&format!("contact-{number}"), AgentOptions::default()).await?;
        contact.set_history(false).await?;
        agent.allow(contact.did()).await?;
        contacts.push(contact);
    }
    let mut middle = None;
    for (start, contact) in (0..count).step_by(BURST).zip(contacts.iter().cycle()) {
        let text = |n| format!("Dinner {n} on day{} at hour{}, table{}", n % 7, n % 11, n % 1000);
        deliver(contact, &agent, (start..start + BURST).map(|n| text(n).into()).collect()).await?;
        if start == count / 2 {
            let first = agent.history(HistoryQuery::default().limit(1)).try_next().await?;
            let first = first.ok_or("the history is empty")?;
            deliver(contact, &agent, vec![Message::from("Yes").reply_to(first.id); PAGE]).await?;
            middle = Some(first);
        }
    }
    let kept = agent.history_status().await?.messages;
    if kept != (count + PAGE) as u64 {
        return Err(format!("the history has {kept} messages").into());
    }
    // Or the figures would depend on how much of each is still in the database's write buffer.
    node.close().await;
    let node = Node::builder(home).listen("none").start().await?;
    Ok(Filled { node, middle: middle.ok_or("there is no middle")? })
}

async fn deliver(from: &Agent, to: &Agent, messages: Vec<Message>) -> Result<()> {
    let count = from.send_all(to.did(), messages).await?.len();
    let ids: Vec<_> = to.inbox().take(count).map_ok(|message| message.id).try_collect().await?;
    Ok(to.acknowledge(ids).await?)
}
