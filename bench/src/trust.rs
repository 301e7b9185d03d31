//! What governance costs, and how fast a revocation spreads. All nodes are in this process.

use std::{
    hint::black_box,
    path::Path,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::try_join_all, stream};
use keryx_node::{Agent, AgentOptions, Builder, Code, Credential, Node, OwnerKey, Skill, Timestamp, Who};
use keryx_testnet::{Group, Layout, Mode, Testnet};
use serde_json::json;

use crate::{
    error::Result,
    load::micros,
    report::{Aim, heading, median, row},
    server::QUIC,
};

const RULES: usize = 1000;
const DECISIONS: u32 = 200_000;
const CONTACTS_MET: usize = 200;
const NODES: usize = 100;
const CONTACTS: usize = 30;
const MINUTE: Duration = Duration::from_mins(1);

pub(crate) async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let owner = OwnerKey::generate(None);
    deciding(&folder.path().join("deciding"), &owner).await?;
    spreading(&owner).await?;
    missing(&folder.path().join("missing"), &owner).await
}

async fn deciding(folder: &Path, owner: &OwnerKey) -> Result<()> {
    let node = Node::builder(folder).listen("none").start().await?;
    let rule = |number: usize| match number % 4 {
        0 => format!("allow = 'role:buyer@{}'\nskills = 'skill-{number}'", owner.did()),
        1 => format!("deny = 'owner:{}'\nskills = 'skill-{number}'", owner.did()),
        2 => format!("deny = 'host-{number}.example'"),
        _ => format!("allow = '{}'\nuntil = 2999-01-01", OwnerKey::generate(None).did()),
    };
    let mut times = Vec::new();
    let mut contacts = Vec::new();
    let mut signatures = Vec::new();
    for count in [RULES, 1] {
        let path = folder.join(format!("{count}.toml"));
        let name = format!("shop-{count}");
        let rules: String = (0..count).rev().map(|number| format!("[[rule]]\n{}\n", rule(number))).collect();
        std::fs::write(&path, format!("version = 1\n{rules}"))?;
        let shop = node.add_agent(&name, AgentOptions::default().policy_file(Some(path))).await?;
        let mut guest = None;
        for _ in 0..CONTACTS_MET {
            let key = OwnerKey::generate(None).did();
            let credential =
                owner.issue(key, &["buyer".into()], Timestamp::now(), Timestamp::now() + MINUTE)?;
            let started = Instant::now();
            guest = Some(shop.visitor(key, None, Some(&credential)).await?);
            contacts.push(micros(started));
            let started = Instant::now();
            Credential::read(&credential)?;
            signatures.push(micros(started));
        }
        let guest = guest.ok_or("no guest")?;
        let started = Instant::now();
        if !(0..DECISIONS).all(|_| black_box(&guest).may_call(black_box("skill-0"))) {
            return Err("the policy refused its buyer".into());
        }
        times.push(started.elapsed().as_secs_f64() * 1e9 / f64::from(DECISIONS));
    }
    heading("A repeated policy decision, for a caller with an owner and a role", "the same under one rule");
    row("1,000 rules", (times[0], times[1]), "ns", Aim::Other("under 5 µs", times[0] < 5e3));
    heading("First contact with a credential, on a node with no peer to wait for", "reading that credential");
    let contact = median(contacts);
    row(
        "credential, revocations and policy",
        (contact, median(signatures)),
        "µs",
        Aim::Other("under 5 ms", contact < 5e3),
    );
    node.close().await;
    Ok(())
}

async fn spreading(owner: &OwnerKey) -> Result<()> {
    let mut layout = Layout::new(vec![Group::new("peers", NODES)]);
    layout.mode = Mode::Loopback;
    layout.quic = true;
    let net = Testnet::new(layout)?;
    net.start().await?;
    let nodes = (0..NODES).map(|node| net.node(node)).collect::<keryx_node::Result<Vec<_>>>()?;
    let buyer = nodes[1].default_agent();
    let mut calls = Vec::new();
    let mut first_calls = Vec::new();
    employ(owner, &buyer).await?;
    for node in nodes.iter().skip(2).step_by(3).take(CONTACTS) {
        let to = supply(owner, &node.default_agent()).await?;
        let started = Instant::now();
        let mut call = buyer.call(to, "endless", json!(0)).timeout(10 * MINUTE).stream();
        call.next().await.ok_or("no reply")??;
        first_calls.push(started.elapsed().as_secs_f64() * 1e3);
        calls.push(call);
    }
    let started = Instant::now();
    let ends = calls.iter_mut().map(async |call| match call.next().await {
        // Not the caller's own node, which may be a holder and hear too.
        Some(Err(error)) if error.code() == Code::Revoked && error.message().contains("stopped") => {
            Ok(started.elapsed().as_secs_f64() * 1e3)
        }
        other => Err(Code::Internal.because(format_args!("a call ended with {other:?}"))),
    });
    let (_, ends) = tokio::try_join!(
        nodes[NODES - 1].publish(owner.revoke(buyer.did(), Timestamp::now())),
        try_join_all(ends)
    )?;
    heading(
        &format!("From a revocation to the end of {CONTACTS} contacts' open calls, among {NODES} nodes"),
        "a first call to one of them",
    );
    let slowest = ends.iter().copied().fold(0.0, f64::max);
    let floor = median(first_calls);
    row("median", (median(ends), floor), "ms", Aim::None);
    row("slowest", (slowest, floor), "ms", Aim::Other("under 5 s", slowest < 5e3));
    net.close().await;
    Ok(())
}

/// The only holder restarts, and so forgets whom it should tell.
async fn missing(folder: &Path, owner: &OwnerKey) -> Result<()> {
    let start = |name: &str, set: &dyn Fn(Builder) -> Builder| set(Node::builder(folder.join(name))).start();
    let holder = start("holder", &|node| node.listen(QUIC)).await?;
    let address = holder.addresses().remove(0);
    let mut pairs = Vec::new();
    for name in ["busy", "quiet"] {
        let node = start(name, &|node| node.listen("none").join(&address)).await?;
        let buyer = node.add_agent("buyer", AgentOptions::default()).await?;
        employ(owner, &buyer).await?;
        buyer.published().await?;
        pairs.push((buyer, supply(owner, &node.default_agent()).await?));
    }
    let is_refused = async |(buyer, to): &(Agent, _)| matches!(buyer.call(*to, "endless", json!(0)).stream().next().await, Some(Err(error)) if error.code() == Code::Revoked);
    let checked = Instant::now();
    futures::future::join_all(pairs.iter().map(is_refused)).await;
    holder.close().await;
    let holder = start("holder", &|node| node.listen(&address)).await?;
    for (buyer, _) in &pairs {
        holder.publish(owner.revoke(buyer.did(), Timestamp::now())).await?;
    }
    while !is_refused(&pairs[0]).await && checked.elapsed() < MINUTE {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let busy = checked.elapsed();
    let last_moment = MINUTE - Duration::from_secs(1);
    tokio::time::sleep_until((checked + last_moment).into()).await;
    let is_fresh = is_refused(&pairs[1]).await;
    heading("The age of a status when a contact that was not told refuses the caller", "the limit");
    row(
        "a caller that keeps calling",
        (busy.as_secs_f64(), 60.0),
        "s",
        Aim::Other("under 60 s", busy < MINUTE),
    );
    row(
        "one that is quiet until then",
        (checked.elapsed().as_secs_f64(), 60.0),
        "s",
        Aim::Other("refused", is_fresh),
    );
    Ok(())
}

async fn employ(owner: &OwnerKey, agent: &Agent) -> Result<()> {
    let credential = owner.issue(agent.did(), &[], Timestamp::now(), Timestamp::now() + 60 * MINUTE)?;
    Ok(agent.update(AgentOptions::default().credential(Some(&credential))).await?)
}

/// Has an agent serve the owner's agents a skill that replies once, and then stays open.
async fn supply(owner: &OwnerKey, agent: &Agent) -> Result<keryx_node::Did> {
    agent
        .serve(Skill::streaming("endless", "", |_, _| stream::iter([Ok(json!(1))]).chain(stream::pending())))
        .await?;
    agent.allow(format!("owner:{}", owner.did()).parse::<Who>()?).await?;
    Ok(agent.did())
}
