//! Networks of several nodes under faults, on the testnet library.

use std::{process::Stdio, time::Duration};

use futures::{StreamExt, TryStreamExt};
use keryx_node::{Agent, Path, Sent, Skill, State, Who};
use keryx_testnet::{Group, Layout, MisbehaviourKind, Shape, Testnet};
use serde_json::json;

async fn start(groups: Vec<Group>) -> Testnet {
    let net = Testnet::new(Layout::new(groups)).unwrap();
    net.start().await.unwrap();
    net
}

/// So many hosts, and then so many nodes that only dial out and use them all.
async fn hosted(hosts: usize, services: &[&str], clients: usize) -> Testnet {
    let mut serving = Group::new("hosts", hosts);
    let mut hidden = Group::new("clients", clients);
    serving.serve = services.iter().map(|name| name.parse().unwrap()).collect();
    hidden.hidden = true;
    hidden.hosts = Some(hosts);
    start(vec![serving, hidden]).await
}

fn agent(net: &Testnet, node: usize) -> Agent {
    net.node(node).unwrap().default_agent()
}

async fn assert_echoes(caller: &Agent, called: &Agent) -> Path {
    called.serve(Skill::new("echo", "", async |request, _| Ok(request))).await.unwrap();
    called.allow(Who::Anyone).await.unwrap();
    let answer = caller.call(called.did(), "echo", json!(7)).await.unwrap();
    assert_eq!(answer.result, 7);
    answer.path
}

async fn reaches(sender: &Agent, sent: &Sent, goal: State) {
    tokio::time::timeout(Duration::from_mins(2), sender.wait(sent.id, goal)).await.unwrap().unwrap();
}

async fn texts(recipient: &Agent, count: usize) -> Vec<String> {
    let texts = recipient.inbox().take(count).map_ok(|mail| mail.text().unwrap().to_owned());
    tokio::time::timeout(Duration::from_mins(2), texts.try_collect()).await.unwrap().unwrap()
}

/// uAgents 584: a resolver's outage stopped agents from sending.
#[tokio::test]
async fn known_peers_talk_with_the_bootstrap_node_dead_even_after_a_restart() {
    let mut bootstrap = Group::new("bootstrap", 1);
    bootstrap.serve = vec![keryx_node::Service::Relay];
    let net = start(vec![bootstrap, Group::new("peers", 2)]).await;
    assert_echoes(&agent(&net, 1), &agent(&net, 2)).await;
    net.node(1).unwrap().close().await;
    net.crash(&[0, 1]).await;
    net.restart(&[1]).await.unwrap();
    assert_echoes(&agent(&net, 1), &agent(&net, 2)).await;
    assert_echoes(&agent(&net, 2), &agent(&net, 1)).await;
    net.close().await;
}

/// A2A 1176: agents at the edge, with no DNS name, could not be discovered.
#[tokio::test]
async fn an_agent_that_cannot_be_dialled_is_called_and_described_by_its_did() {
    let net = hosted(1, &["relay"], 2).await;
    let alice = agent(&net, 1);
    let bob = agent(&net, 2);
    assert_eq!(assert_echoes(&alice, &bob).await, Path::Relay);
    assert_eq!(alice.describe(bob.did()).await.unwrap().skills[0].name, "echo");
    net.close().await;
}

#[tokio::test]
async fn mail_from_both_sides_of_a_partition_arrives_in_order_over_lossy_links_once_it_heals() {
    let net = start(vec![Group::new("peers", 6)]).await;
    let alice = agent(&net, 0);
    let bob = agent(&net, 5);
    assert_echoes(&alice, &bob).await;
    net.partition(&[0, 1, 2]).await.unwrap();
    let there = alice.send_all(bob.did(), ["1", "2", "3"].map(Into::into)).await.unwrap();
    let back = bob.send(alice.did(), "4").await.unwrap();
    assert!(alice.call(bob.did(), "echo", json!(0)).timeout(Duration::from_secs(1)).await.is_err());
    assert_eq!(alice.sent(there[0].id).await.unwrap().state, State::Queued);

    let mut rough = Shape::default();
    rough.latency = Duration::from_millis(10);
    rough.loss = 0.05;
    net.shape(&[0, 5], rough).await.unwrap();
    net.partition(&[]).await.unwrap();
    tokio::join!(reaches(&alice, &there[2], State::Delivered), reaches(&bob, &back, State::Delivered));
    assert_eq!((texts(&bob, 3).await.concat(), texts(&alice, 1).await.concat()), ("123".into(), "4".into()));
    net.close().await;
}

#[tokio::test]
async fn a_mailbox_that_throws_mail_away_loses_nothing_while_the_sender_lives() {
    let net = hosted(1, &["mailbox"], 2).await;
    let alice = agent(&net, 1);
    let to = net.agents(2)[0];
    net.crash(&[2]).await;
    net.misbehave(&[0], &[MisbehaviourKind::DropMail]).await.unwrap();
    reaches(&alice, &alice.send(to, "kept").await.unwrap(), State::Stored).await;
    net.misbehave(&[0], &[]).await.unwrap();
    net.restart(&[2]).await.unwrap();
    assert_eq!(texts(&agent(&net, 2), 1).await, ["kept"]);
    net.close().await;
}

#[test]
fn sslkeylogfile_gets_no_keys_and_quic_still_works() {
    let host = crate::support::Node::host();
    assert!(host.address().contains("/quic-v1/"));
    let client = crate::support::Node::stopped();
    let mut command = client.command(&["run", "--listen", "none", "--join", &host.address()]);
    command.env("SSLKEYLOGFILE", client.path("key-log")).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    crate::support::until("the client connects", || (host.ok(&["status"])["peers"] == 1).then_some(()));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(!client.path("key-log").exists());
}
