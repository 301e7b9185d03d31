//! Failures that users of other peer-to-peer and messaging projects have reported. Each test names
//! the report. Those that need killed or frozen processes are in `cli/tests/cli/reports.rs`.

use futures::future::{join_all, try_join_all};
use keryx_discovery::{AgentRecord, record_key};
use keryx_identity::{AgentKey, Signed, Timestamp};
use keryx_io::scope::Scope;
use keryx_wire::{Request, Response};
use libp2p::PeerId;

use super::{files::*, *};
use crate::{AgentOptions, Code, Message, Path, State, net::Lookup};

async fn record_at(member: &Member, did: Did) -> Signed<AgentRecord> {
    member.core().resolver.refresh(did).await.unwrap().record.clone()
}

async fn relayed(host: &Member) -> Member {
    Member::new(|node| node.listen("none").relay(&host.address())).await
}

/// rust-libp2p 4223: two LAN nodes got `QuorumFailed`.
#[tokio::test]
async fn networks_of_one_two_and_three_nodes_publish_and_resolve() {
    let mut members = vec![Member::alone().await];
    while members.len() <= 3 {
        for (asker, asked) in members.iter().flat_map(|asker| members.iter().map(move |asked| (asker, asked)))
        {
            assert_eq!(asker.node.resolve(asked.did()).await.unwrap()["id"], json!(asked.did()));
        }
        members.push(Member::joining(&members[0]).await);
        soon(members[0].published()).await.unwrap();
    }
}

/// rust-libp2p 3048: announcements exhausted Kademlia's 32 streams.
#[tokio::test]
async fn five_hundred_skills_registered_at_once_are_all_found() {
    let alice = Member::alone().await;
    let bob = Member::joining(&alice).await;
    let skills: String =
        (0..500).map(|n| format!("[[skill]]\nname = \"k{n}\"\ncommand = [\"cat\"]\n")).collect();
    let file = bob.home.path().join("skills.toml");
    std::fs::write(&file, skills).unwrap();
    let agent = bob
        .node
        .add_agent("many", AgentOptions::default().skills_file(file).allow(Who::Anyone))
        .await
        .unwrap();
    soon(agent.published()).await.unwrap();
    let found = try_join_all((0..500).map(async |n| alice.node.find(&format!("k{n}")).await)).await.unwrap();
    assert!(found.iter().enumerate().all(|(n, found)| found[0].skills[0] == format!("k{n}")));
}

/// rust-libp2p 6157: a dropped dial left `open_stream` hanging.
#[tokio::test]
async fn two_hundred_dials_at_once_all_end() {
    let alice = Member::alone().await;
    let bob = Member::alone().await;
    // Bob's port answers for none of these ids, so each dial is a real handshake that fails.
    let absent = |_| Peer { id: PeerId::random(), addresses: bob.peer().addresses[1..].to_vec() };
    let peers: Vec<_> = (0..200).map(absent).chain([bob.peer()]).collect();
    let links = soon(join_all(peers.iter().map(|peer| alice.core().links.get(peer)))).await;
    let errors: Vec<_> = links.into_iter().map(Result::err).collect();
    for error in &errors[..200] {
        assert_eq!(error.as_ref().map(crate::Error::code), Some(Code::Unreachable), "{error:?}");
    }
    assert_eq!(errors[200], None);
}

/// rust-libp2p 6165: a relay's address was advertised after its listener closed.
#[tokio::test]
async fn a_lost_relay_leaves_the_record() {
    let first = Member::host().await;
    let alice = Member::alone().await;
    let bob = Member::new(|node| node.listen("none").relay(&first.address()).join(&alice.address()))
        .await
        .ready()
        .await;
    assert!(!record_at(&alice, bob.did()).await.home.addresses.is_empty());
    first.stop().await;
    until(async || record_at(&alice, bob.did()).await.home.addresses.is_empty()).await;
}

/// js-libp2p 3601: no new reservation after a relay restarted, and no error.
#[tokio::test]
async fn a_relay_is_reserved_when_it_comes_up_and_again_after_it_restarts() {
    let host = Member::host().await;
    let addresses = host.node.addresses();
    let mut home = host.stop().await;
    let bob = Member::new(|node| node.listen("none").relay(&addresses[1])).await;
    let to = bob.open_with(echo()).await;
    for _ in 0..2 {
        until(async || bob.node.status().await.unwrap().hosts[0].problem.is_some()).await;
        let host = Member::start_in(home, |node| {
            addresses.iter().fold(node, |node, address| node.listen(address)).serve(Service::Relay)
        })
        .await;
        soon(bob.published()).await.unwrap();
        assert_eq!(assert_echoes(&relayed(&host).await.ready().await.agent, to).await.path, Path::Relay);
        home = host.stop().await;
    }
}

/// KwaaiNet 138: transfers died at the 128 KiB cap of a circuit.
#[tokio::test]
async fn ten_mebibytes_cross_a_relay_whose_circuits_are_cut() {
    let mut host = Member::new(|node| node.listen("127.0.0.1:0").serve(Service::Relay)).await;
    let alice = relayed(&host).await.ready().await;
    let bob = relayed(&host).await;
    let data = bytes(10 << 20);
    bob.allow(alice.did()).await.unwrap();
    let sent = alice.send_bytes(bob.did(), "ten", &data).await;
    for cut in 1..=2 {
        until(async || alice.sent(sent.id).await.unwrap().progress.unwrap().done >= cut << 20).await;
        host = host.restart(|node| node.serve(Service::Relay)).await;
    }
    let mail = bob.receive(1).await.remove(0);
    assert!(mail.path == Path::Relay && contents(&mail) == data);
}

/// The same report: by default a circuit is also cut after two minutes.
#[tokio::test]
#[ignore = "outlasts a two-minute timer; `make test-all` runs it"]
async fn one_call_outlasts_the_default_life_of_a_circuit() {
    let host = Member::host().await;
    let alice = relayed(&host).await;
    let bob = relayed(&host).await;
    let drip = |_, _| {
        futures::stream::iter(0..130).then(async |_| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(json!("x".repeat(81_000)))
        })
    };
    let to = bob.open_with(Skill::streaming("drip", "Ten MiB, slowly", drip)).await;
    let _bob = bob.ready().await;
    let replies = alice.call(to, "drip", json!({})).timeout(3 * PATIENCE).stream();
    assert_eq!(
        replies.filter(|reply| std::future::ready(reply.as_ref().unwrap().path == Path::Relay)).count().await,
        130
    );
}

/// aquadoggo 616: repeated restarts ended in `ResourceLimitExceeded`.
#[tokio::test(flavor = "multi_thread")]
async fn a_relay_takes_a_hundred_restarts_and_two_hundred_clients_from_one_address() {
    let host = Member::new(|node| node.listen("/ip4/127.0.0.1/tcp/0").serve(Service::Relay)).await;
    let reserved = async |member: Member| {
        soon(member.core().net.reach.clone().wait_for(|reach| !reach.relays.is_empty())).await.unwrap();
        member
    };
    let mut client = relayed(&host).await;
    for _ in 0..100 {
        client = Member::start_in(reserved(client).await.stop().await, |node| {
            node.listen("none").relay(&host.address())
        })
        .await;
    }
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    );
    let clients: Vec<_> = futures::stream::iter(0..200)
        .map(async |_| reserved(relayed(&host).await).await)
        .buffer_unordered(4)
        .collect()
        .await;
    assert!(clients.iter().all(|client| !client.core().net.reach.borrow().relays.is_empty()));
}

/// pyrsia 1084: dead addresses in the table slowed lookups to time-outs.
#[tokio::test]
async fn lookups_succeed_with_a_third_of_the_peers_dead_and_stop_asking_them() {
    let mut members = vec![Member::alone().await];
    for _ in 1..10 {
        members.push(Member::joining(&members[0]).await);
    }
    join_all(members.drain(7..).map(Member::stop)).await;
    let newcomer = Member::new(|node| node.listen("none").join(&members[0].address())).await;
    for member in &members {
        soon(newcomer.core().resolver.resolve(member.did())).await.unwrap();
    }
    // The host goes on naming the dead, and yet a lookup comes to involve only the living.
    until(async || {
        let mut asked = 0;
        let count = |report| asked += if let Lookup::Done { asked, .. } = report { asked } else { 0 };
        newcomer
            .core()
            .net
            .lookup(record_key("keryx", &members[0].did()), crate::net::LookupKind::Newest, count)
            .await
            .unwrap();
        asked == 7
    })
    .await;
}

/// subspace 3251: requests were dropped at 100 streams.
#[tokio::test]
async fn ten_thousand_sends_at_once_all_arrive() {
    let bob = Member::alone().await;
    let alice = Member::joining(&bob).await;
    let sends = numbered(0..10_000).into_iter().map(|text| {
        let alice = alice.agent.clone();
        let to = bob.did();
        tokio::spawn(async move { alice.send(to, text).await.unwrap() })
    });
    try_join_all(sends).await.unwrap();
    let queued: Vec<_> = alice.outbox().map(|sent| sent.unwrap().id).collect().await;
    assert_eq!(bob.receive(10_000).await.iter().map(|mail| mail.id).collect::<Vec<_>>(), queued);
}

/// rust-ceramic 440: port reuse broke dials after a restart.
#[tokio::test]
async fn a_tcp_node_restarts_quickly_on_its_port() {
    let alice = Member::new(|node| node.listen("/ip4/127.0.0.1/tcp/0")).await;
    let to = alice.open_with(echo()).await;
    let mut bob = Member::new(|node| node.listen("/ip4/127.0.0.1/tcp/0").join(&alice.address())).await;
    for _ in 0..5 {
        assert_echoes(&bob, to).await;
        bob = bob.restart(|node| node.join(&alice.address())).await;
    }
}

/// bee 868: two nodes shared a port, and neither worked.
#[tokio::test]
async fn a_second_node_on_a_tcp_port_is_refused() {
    let first = Member::new(|node| node.listen("/ip4/127.0.0.1/tcp/0")).await;
    let home = tempfile::tempdir().unwrap();
    let error = Node::builder(home.path()).listen(&first.address()).start().await.unwrap_err();
    assert!(error.message().contains("already in use"), "{error}");
}

/// uAgents 452: the log said registered, and lookups said not found.
#[tokio::test]
async fn published_means_that_another_node_can_resolve_it() {
    let bob = Member::alone().await;
    let client = Member::new(|node| node.listen("none").join(&bob.address())).await.ready().await;
    assert!(!bob.info().await.unwrap().published, "no other node holds its record");
    let did = client.did();
    client.stop().await;
    assert_eq!(record_at(&Member::joining(&bob).await, did).await.signer(), did);
}

/// uAgents 587: records of a test network looked like those of the main one.
#[tokio::test]
async fn a_record_of_another_network_is_refused() {
    let main = Member::alone().await;
    let test = Member::new(|node| node.listen("127.0.0.1:0").network("test")).await;
    let courier = Member::joining(&main).await;
    let record = record_at(&test, test.did()).await;
    for network in ["keryx", "test"] {
        let put = courier.core().net.put(
            record_key(network, &test.did()),
            record.bytes().clone(),
            Scope::Loopback,
            vec![main.peer()],
        );
        assert_eq!(put.await.unwrap(), 0);
    }
}

/// agents-aea 1748: lookups returned the record of an agent's old home.
#[tokio::test]
async fn a_moved_agent_is_found_at_its_new_home_with_its_mail() {
    let alice = Member::alone().await;
    let old = Member::joining(&alice).await;
    let new = Member::joining(&alice).await;
    let to = old.open_with(echo()).await;
    let file = old.home.path().join("agent");
    let backup = old.home.path().join("backup");
    assert_echoes(&alice, to).await;
    soon(alice.wait(alice.send_bytes(to, "before", b"bytes").await.id, State::Delivered)).await.unwrap();
    old.node.backup(&backup).await.unwrap();
    old.node.export_agent("default", &file).await.unwrap();
    alice.send(to, "meanwhile").await.unwrap();

    let own = new.did();
    let moved = new.node.import_agent(&file, None).await.unwrap();
    moved.serve(echo()).await.unwrap();
    assert_eq!((new.node.default_agent().did(), new.node.agent("former-default").unwrap().did()), (to, own));
    soon(moved.published()).await.unwrap();
    assert_echoes(&alice, to).await;
    let mail: Vec<_> = soon(moved.inbox().take(2).map(Result::unwrap).collect()).await;
    assert!(
        contents(&mail[0]) == b"bytes"
            && mail[1].text() == Some("meanwhile")
            && old.unread().count().await == 0
    );

    // Even a copy of the old home that knows nothing of the move gives way.
    let _stopped = old.stop().await;
    let copy = tempfile::tempdir().unwrap();
    Node::restore(copy.path(), &backup, None).await.unwrap();
    let old = Member::start_in(copy, |node| node.listen("127.0.0.1:0").join(&alice.address())).await;
    until(async || old.node.status().await.unwrap().warnings.concat().contains("a newer record names")).await;
    assert_eq!(*record_at(&alice, to).await.home.peer, new.peer().id.to_bytes());
}

/// A2A 2095: store-and-forward could not be declared, or told from delivery.
#[tokio::test]
async fn an_agent_whose_record_the_dht_has_lost_gets_mail_through_its_host() {
    let host = [Member::host().await];
    let bob = Member::hidden(&host).await;
    let [host] = host;
    let to = bob.did();
    let bob = bob.stop().await;
    let key = record_key("keryx", &to);
    let forget = host.core().store.write(move |txn| {
        crate::net::DHT.delete(txn, &key);
        Ok(())
    });
    forget.await.unwrap();
    let host = [host.restart(|node| node.serve(Service::Mailbox)).await];

    let alice = Member::hidden(&host).await;
    let sent = alice.send(to, "still there?").await.unwrap();
    assert_eq!(soon(alice.wait(sent.id, State::Stored)).await.unwrap().state, State::Stored);
    let _bob = Member::start_in(bob, |node| with_mailboxes(node, &[host[0].address()])).await;
    assert_eq!(soon(alice.wait(sent.id, State::Delivered)).await.unwrap().path, Some(Path::Mailbox));
}

/// acapy 2111: mail stuck in the mediator until it was asked for.
#[tokio::test]
async fn a_deposit_that_races_a_reconnect_arrives_unprompted() {
    let host = [Member::new(|node| node.listen("127.0.0.1:0").serve(Service::Mailbox)).await];
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    for round in 0..10 {
        bob.core().links.current(&host[0].peer().id).inspect(|link| link.abort());
        alice.send(bob.did(), numbered(round..round + 1).remove(0)).await.unwrap();
        assert_eq!(texts(&bob.receive(round + 1).await), numbered(0..round + 1));
    }
}

/// element-web 3822: restoring a backup rolled a ratchet back and broke it.
#[tokio::test]
async fn restored_backups_of_both_sides_talk_on_across_key_rotations() {
    let host = [Member::host().await];
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let addresses = [host[0].address()];
    let to = bob.did();
    let backup = |member: &Member| member.home.path().join("backup");
    let restore = async |home: TempDir| {
        Node::restore(home.path(), home.path().join("backup"), None).await.unwrap();
        Member::start_in(home, |node| with_mailboxes(node, &addresses)).await
    };
    let exchange = async |alice: &Member, bob: &Member, text: &str| {
        let sent = alice.send(to, text).await.unwrap();
        soon(alice.wait(sent.id, State::Delivered)).await.unwrap();
        assert_eq!(texts(&bob.receive(1).await), [text]);
        bob.acknowledge([sent.id]).await.unwrap();
    };
    exchange(&alice, &bob, "before the backups").await;
    tokio::try_join!(alice.node.backup(backup(&alice)), bob.node.backup(backup(&bob))).unwrap();
    exchange(&alice, &bob, "after them").await;
    tokio::join!(alice.live_days(1..=10), bob.live_days(1..=10));

    let alice = restore(alice.stop().await).await.ready().await;
    exchange(&alice, &bob, "from a restored sender").await;
    let bob = bob.stop().await;
    alice.store(to, vec!["sealed to a key that the backup never saw".into()]).await;
    let alice = alice.stop().await;
    let bob = restore(bob).await;
    let mail = bob.receive(1).await.remove(0);
    assert_eq!(mail.text(), Some("sealed to a key that the backup never saw"));
    bob.acknowledge([mail.id]).await.unwrap();
    exchange(&Member::start_in(alice, |node| with_mailboxes(node, &addresses)).await, &bob, "and on").await;
}

/// element-ios 3818: a one-time key that two senders used broke a session for good.
#[tokio::test]
async fn a_hundred_first_time_senders_share_one_cached_record() {
    let host = [Member::host().await];
    let node = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let to = bob.did();
    let bob = bob.stop().await;
    let send = async |name: String| {
        let sender = node.node.add_agent(&name, AgentOptions::default()).await?;
        sender.wait(sender.send(to, name).await?.id, State::Stored).await
    };
    soon(try_join_all(numbered(0..100).into_iter().map(send))).await.unwrap();
    node.stop().await;
    let mut got = texts(
        &Member::start_in(bob, |node| with_mailboxes(node, &[host[0].address()])).await.receive(100).await,
    );
    got.sort_by_key(|text| text.parse::<u32>().unwrap());
    assert_eq!(got, numbered(0..100));
}

/// logos-delivery 1371: a store skipped a message between two pages.
#[tokio::test]
async fn pages_of_a_mailbox_skip_nothing_at_their_edges_or_under_new_deposits() {
    let host = Member::host().await;
    let client = Member::joining(&host).await;
    let link = client.core().links.get(&host.peer()).await.unwrap();
    for waiting in [255, 256, 257] {
        let key = AgentKey::generate();
        let record = Signed::new(&key, (*record_at(&client, client.did()).await).clone());
        let login = Signed::new(
            &key,
            keryx_messaging::mailbox::Login { binding: link.binding, token: None, presentation: None },
        );
        link.request(Request::Register(login.bytes().clone(), record.bytes().clone())).await.unwrap();
        let deposit = |numbers: std::ops::Range<u32>| {
            let agent = key.did();
            let quota = host.node.limits().mailbox();
            let now = Timestamp::now();
            let one = move |txn: &mut keryx_messaging::store::Txn<'_>, n: u32| {
                keryx_messaging::mailbox::deposit(
                    txn,
                    agent,
                    &n.to_be_bytes()[..].into(),
                    now + PATIENCE,
                    quota,
                    now,
                )
            };
            host.core().store.write(move |txn| numbers.into_iter().try_for_each(|n| one(txn, n).map(drop)))
        };
        deposit(0..waiting).await.unwrap();
        let mut got = Vec::new();
        let mut cursor = 0;
        for late in waiting..waiting + 4 {
            let Response::Envelopes(page, next) =
                link.request(Request::Fetch(key.did(), cursor)).await.unwrap()
            else {
                panic!()
            };
            link.request(Request::Acknowledge(
                key.did(),
                page.iter().map(|bytes| crate::Hash::of(bytes)).collect(),
            ))
            .await
            .unwrap();
            got.extend(page.iter().map(|bytes| u32::from_be_bytes(bytes[..].try_into().unwrap())));
            cursor = next;
            deposit(late..late + 1).await.unwrap();
        }
        assert_eq!(got, Vec::from_iter(0..waiting + 3));
    }
}

/// vac rfc 219: a cursor meant nothing on another store node. Clock skew is in the simulation.
#[tokio::test]
async fn a_drain_goes_on_at_another_mailbox() {
    let hosts = [Member::host().await, Member::host().await];
    let alice = Member::hidden(&hosts).await;
    let bob = Member::hidden(&hosts).await;
    bob.allow(alice.did()).await.unwrap();
    let from = alice.did();
    let to = bob.did();
    let bob = bob.stop().await;
    for batch in 0..6 {
        alice.store(to, numbered(5 * batch..5 * batch + 5)).await;
    }
    let lane = keryx_messaging::outbox::Lane::new(from, to, crate::Hash::of(&hosts[1].peer().id.to_bytes()));
    until(async || {
        let mut lane = lane.clone();
        alice
            .core()
            .store
            .read(move |db| keryx_messaging::outbox::next_deposit(db, &mut lane))
            .await
            .unwrap()
            .is_empty()
    })
    .await;
    alice.stop().await;

    // An inbox with room for a third stops the first drain part of the way.
    let tight = crate::Limits { inbox_bytes: 3000, ..crate::Limits::default() };
    let bob = Member::start_in(bob, |node| with_mailboxes(node, &[hosts[0].address()]).limits(tight)).await;
    bob.receive(5).await;
    let bob = Member::start_in(bob.stop().await, |node| with_mailboxes(node, &[hosts[1].address()])).await;
    assert_eq!(texts(&bob.receive(30).await), numbered(0..30));
    until(async || !hosts[1].has_mail_for(to).await).await;
    assert_eq!(bob.unread().count().await, 30);
}

#[tokio::test]
async fn a_message_with_a_key_is_sent_once_across_a_restart() {
    let bob = Member::alone().await;
    let alice = Member::joining(&bob).await;
    let first = alice.send(bob.did(), Message::from("pay").key("invoice 7")).await.unwrap();
    let alice = alice.restart(|node| node).await;
    assert_eq!(alice.send(bob.did(), Message::from("pay").key("invoice 7")).await.unwrap().id, first.id);
    alice.send(bob.did(), "done").await.unwrap();
    assert_eq!(texts(&bob.receive(2).await), ["pay", "done"]);
}
