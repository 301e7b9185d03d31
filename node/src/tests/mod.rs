//! Whole nodes in one process, on loopback. They live in the crate so that a test can also play a
//! peer that breaks the protocol.

mod access;
mod calls;
mod cancelling;
pub(crate) mod captures;
mod copies;
mod crowds;
mod durable;
mod files;
mod groups;
mod keeping;
mod mail;
mod meta;
mod peers;
mod policy;
mod private;
mod raw;
mod reports;
mod round_trips;
mod storage;
mod trust;

use std::{ops::Deref, time::Duration};

use futures::StreamExt;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    Agent, AgentOptions, Builder, Code, Did, Incoming, Node, OwnerKey, Service, Skill, State, Timestamp, Who,
    address::Peer,
};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// A node with its home folder. It stands for its default agent.
struct Member {
    node: Node,
    agent: Agent,
    home: TempDir,
}

impl Deref for Member {
    type Target = Agent;

    fn deref(&self) -> &Agent {
        &self.agent
    }
}

impl Member {
    async fn new(set: impl FnOnce(Builder) -> Builder) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), set).await
    }

    async fn start_in(home: TempDir, set: impl FnOnce(Builder) -> Builder) -> Self {
        let _ = tracing_subscriber::fmt()
            .with_env_filter(tracing_subscriber::EnvFilter::from_env("KERYX_LOG"))
            .with_test_writer()
            .try_init();
        let node = set(Node::builder(home.path())).start().await.unwrap();
        Self { agent: node.default_agent(), node, home }
    }

    async fn alone() -> Self {
        Self::new(|node| node.listen("127.0.0.1:0")).await
    }

    async fn host() -> Self {
        Self::new(|node| node.listen("127.0.0.1:0").serve(Service::Relay).serve(Service::Mailbox)).await
    }

    async fn joining(other: &Self) -> Self {
        Self::new(|node| node.listen("127.0.0.1:0").join(&other.address())).await.ready().await
    }

    /// A node that cannot be dialled and has no relay, so it gets mail only at these hosts.
    async fn hidden(hosts: &[Self]) -> Self {
        let addresses: Vec<_> = hosts.iter().map(Self::address).collect();
        Self::new(|node| with_mailboxes(node, &addresses)).await.ready().await
    }

    /// Starts it again on the ports that it had.
    async fn restart(self, set: impl FnOnce(Builder) -> Builder) -> Self {
        let addresses = self.node.addresses();
        Self::start_in(self.stop().await, |node| {
            set(addresses.iter().fold(node, |node, address| node.listen(address)))
        })
        .await
    }

    /// Sends texts, and waits until they are at a mailbox.
    async fn store(&self, to: Did, texts: Vec<String>) {
        let last = self.send_all(to, texts.into_iter().map(Into::into)).await.unwrap().pop().unwrap();
        soon(self.wait(last.id, State::Stored)).await.unwrap();
    }

    async fn has_mail_for(&self, agent: Did) -> bool {
        self.core().store.read(move |db| keryx_messaging::mailbox::has_mail(db, agent)).await.unwrap()
    }

    async fn ready(self) -> Self {
        soon(self.published()).await.unwrap();
        self
    }

    async fn stop(self) -> TempDir {
        self.node.close().await;
        self.home
    }

    fn address(&self) -> String {
        self.node.addresses().remove(0)
    }

    fn peer(&self) -> Peer {
        Peer { id: self.core().net.id, addresses: self.core().net.reach.borrow().direct.clone() }
    }

    async fn open_with(&self, skill: Skill) -> Did {
        self.serve(skill).await.unwrap();
        self.allow(Who::Anyone).await.unwrap();
        self.did()
    }

    async fn receive(&self, count: usize) -> Vec<Incoming> {
        soon(self.inbox().take(count).map(Result::unwrap).collect()).await
    }
}

fn with_mailboxes(node: Builder, hosts: &[String]) -> Builder {
    hosts.iter().fold(node.listen("none"), |node, host| node.mailbox(host))
}

fn numbered(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| number.to_string()).collect()
}

fn texts(mail: &[Incoming]) -> Vec<String> {
    mail.iter().map(|mail| mail.text().unwrap().to_owned()).collect()
}

fn echo() -> Skill {
    Skill::new("echo", "Returns its request", async |request, _| Ok(request))
}

/// Replies once, and then stays open.
fn endless() -> Skill {
    Skill::streaming("endless", "", |_, _| {
        futures::stream::iter([Ok(json!(1))]).chain(futures::stream::pending())
    })
}

fn issue(owner: &OwnerKey, subject: Did, role: &str, ttl: Duration) -> String {
    owner.issue(subject, &[role.into()], Timestamp::now(), Timestamp::now() + ttl).unwrap()
}

async fn employ(owner: &OwnerKey, agent: &Agent, role: &str) {
    let credential = issue(owner, agent.did(), role, Duration::from_hours(1));
    agent.update(AgentOptions::default().credential(Some(&credential))).await.unwrap();
}

async fn refusal(caller: &Agent, to: Did, skill: &str) -> Option<Code> {
    caller.call(to, skill, json!("hello")).timeout(PATIENCE).await.err().map(|error| error.code())
}

/// The reply to a durable call.
async fn replied(caller: &Agent, to: Did, call: crate::MessageId) -> crate::Result<crate::Answer> {
    until(async || caller.reply(to, call).await.unwrap().is_some()).await;
    caller.reply(to, call).await.unwrap().unwrap()
}

async fn assert_echoes(caller: &Agent, to: Did) -> crate::Answer {
    let answer = caller.call(to, "echo", json!("hello")).timeout(PATIENCE).await.unwrap();
    assert_eq!(answer.result, "hello");
    answer
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("gave up waiting")
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}
