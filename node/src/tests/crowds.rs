//! Peers that go silent after the handshake, and floods of new identities. Others are still served.

use futures::future::{join_all, select_all};
use keryx_discovery::record_key;
use keryx_identity::{AgentKey, Signed};
use keryx_messaging::mailbox::Login;

use super::{raw::Raw, *};
use crate::{
    Limits,
    link::wire::{Request, Response},
    net::Scope,
};

#[tokio::test]
async fn a_link_that_never_says_hello_is_closed() {
    let bob = Member::alone().await;
    let (to, mallory) = (bob.open_with(echo()).await, Member::joining(&bob).await);
    let (mut silent, mut slow) = (Raw::open(&mallory, &bob).await, Raw::open(&mallory, &bob).await);
    slow.write(&[0, 0, 1, 0, 0xa5]).await;
    let alice = Member::joining(&bob).await;
    assert_echoes(&alice, to).await;
    assert!(silent.read().await.is_none() && slow.read().await.is_none());
}

/// With bodies of 1 KiB, so that 90 MiB fill the room and not 250.
#[tokio::test(flavor = "multi_thread")]
async fn frames_that_never_end_are_bounded_for_all_links_together() {
    let limits = Limits { body_bytes: 1024, ..Limits::default() };
    let size = limits.frame_bytes();
    let bob = Member::new(|node| node.listen("/ip4/127.0.0.1/tcp/0").limits(limits)).await;
    let (to, alice) = (bob.open_with(echo()).await, Member::joining(&bob).await);
    let unfinished = [&(size as u32).to_be_bytes()[..], &vec![0; size - 4]].concat();
    let (mut crowd, mut links) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let mallory = Member::joining(&bob).await;
        for _ in 0..14 {
            let mut raw = Raw::greeted(&mallory, &bob).await;
            raw.write(&unfinished).await;
            links.push(raw);
        }
        crowd.push(mallory);
    }
    assert_eq!(select_all(links.iter_mut().map(|raw| Box::pin(raw.read()))).await.0, None);
    assert_echoes(&alice, to).await;

    let mut raw = Raw::greeted(&alice, &bob).await;
    let large = Request::Notice(vec![0; size / 2].into());
    assert!(raw.request(0, large).await.is_some(), "a large frame still gets its answer");
}

/// With 4 places, as 2,048 nodes would take minutes to start. Only Linux has more than one address on loopback.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn one_address_that_takes_every_connection_keeps_no_other_out() {
    let quic = |host: u8| format!("/ip4/127.0.0.{host}/udp/0/quic-v1");
    let bob =
        Member::new(|node| node.listen(&quic(1)).limits(Limits { connections: 4, ..Limits::default() }))
            .await;
    let to = bob.open_with(echo()).await;
    let crowd =
        join_all((0..6).map(|_| Member::new(|node| node.listen(&quic(2)).join(&bob.address())))).await;
    until(async || bob.node.peers().len() >= 4).await;
    let alice = Member::new(|node| node.listen(&quic(1)).join(&bob.address())).await;
    let alice = alice.ready().await;
    assert_echoes(&alice, to).await;
    until(async || bob.core().net.connections.surplus(4).is_none()).await;
    drop(crowd);
}

/// With room for 20 of each, as signing and checking 20,000 takes a minute.
#[tokio::test]
async fn a_flood_of_new_identities_fills_a_host_only_to_its_limits_and_its_clients_keep_their_mail() {
    let limits = Limits { records: 20, mailbox_agents: 20, ..Limits::default() };
    let host = [Member::new(|node| node.listen("127.0.0.1:0").serve(Service::Mailbox).limits(limits)).await];
    let (alice, bob) = (Member::hidden(&host).await, Member::hidden(&host).await);
    let (mallory, [host]) = (Member::hidden(&host).await, host);
    let template = (*mallory.serving().unwrap().record().unwrap()).clone();
    let (mut raw, mut refused, mut keys) = (Raw::greeted(&mallory, &host).await, 0, Vec::new());
    for id in 0..300 {
        let key = AgentKey::generate();
        let record = Signed::new(&key, template.clone()).bytes().clone();
        keys.push(record_key("keryx", &key.did()));
        let net = &mallory.core().net;
        net.put(keys[id], record.clone(), Scope::Loopback, vec![host.peer()]).await.unwrap();
        let login = Signed::new(&key, Login { binding: raw.binding, token: None, papers: None });
        if let Some(Response::Failed(error)) =
            raw.request(id as u64, Request::Register(login.bytes().clone(), record)).await
        {
            assert!(error.message().contains("limits.mailbox_agents"), "{error}");
            refused += 1;
        }
    }
    let held = join_all(keys.iter().map(|key| host.core().net.holds(*key))).await;
    assert!(refused == 300 - 17 && held.iter().filter(|held| **held == Ok(true)).count() <= 20);
    mallory.stop().await;
    let limits = Limits { records: 20, ..Limits::default() };
    let host = host.restart(|node| node.serve(Service::Mailbox).limits(limits)).await;
    assert_eq!(join_all(keys.iter().map(|key| host.core().net.holds(*key))).await, held);

    // Alice has never looked Bob up, so the host must still have his record.
    alice.send(bob.did(), "hello").await.unwrap();
    assert_eq!(texts(&bob.receive(1).await), ["hello"]);
}
