//! Peers that go silent after the handshake, sleep or crash; crowds of callers; and floods of new identities. Others are still served.

use futures::future::{join_all, select_all};
use keryx_discovery::record_key;
use keryx_identity::{AgentKey, Signed};
use keryx_io::scope::Scope;
use keryx_messaging::mailbox::Login;
use keryx_wire::{Request, Response};

use super::{raw::Raw, *};
use crate::{Limits, Path};

/// Nodes on a runtime of their own, which can stand still as a sleeping or a killed process does.
struct Machine {
    freeze: tokio::sync::oneshot::Sender<()>,
    thread: std::thread::JoinHandle<(tokio::runtime::Runtime, Vec<Member>)>,
}

impl Machine {
    async fn start<T: Send + 'static>(
        start: impl AsyncFnOnce() -> (Vec<Member>, T) + Send + 'static,
    ) -> (Self, T) {
        let (report, started) = tokio::sync::oneshot::channel();
        let (freeze, frozen) = tokio::sync::oneshot::channel();
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let members = runtime.block_on(async {
                let (members, facts) = start().await;
                let _ = report.send(facts);
                let _ = frozen.await;
                members
            });
            (runtime, members)
        });
        (Self { freeze, thread }, started.await.unwrap())
    }

    /// Its sockets stay open for as long as the runtime is kept.
    fn freeze(self) -> (Frozen, Vec<Member>) {
        drop(self.freeze);
        let (runtime, members) = self.thread.join().unwrap();
        (Frozen(Some(runtime)), members)
    }
}

struct Frozen(Option<tokio::runtime::Runtime>);

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

async fn relayed(host: &str) -> Member {
    Member::new(|node| node.listen("none").join(host)).await.ready().await
}

fn tcp_address(host: &Member) -> String {
    host.node.addresses().into_iter().find(|address| address.contains("/tcp/")).unwrap()
}

/// libp2p's relay sets up ten circuits at once, and drops the rest.
#[tokio::test(flavor = "multi_thread")]
async fn many_first_calls_at_once_all_get_through_a_relay() {
    let host = Member::host().await;
    let address = tcp_address(&host);
    // On QUIC, where one circuit's traffic does not wake the connection for the next.
    let bob = relayed(&host.address()).await;
    let to = bob.open_with(echo()).await;
    let callers = join_all((0..24).map(|_| relayed(&address))).await;
    let answers = join_all(callers.iter().map(|caller| assert_echoes(caller, to))).await;
    assert!(answers.iter().all(|answer| answer.path == Path::Relay));
}

#[tokio::test]
async fn sleeping_peers_block_no_call_to_another_behind_their_relay() {
    let host = Member::host().await;
    let address = tcp_address(&host);
    let (alice, bob) = tokio::join!(relayed(&address), relayed(&address));
    let to = bob.open_with(echo()).await;
    let (machine, sleepers) = Machine::start(async move || {
        let members = join_all((0..12).map(|_| relayed(&address))).await;
        let homes: Vec<_> = members
            .iter()
            .map(|member| Peer { addresses: member.core().net.reach.borrow().addresses(), ..member.peer() })
            .collect();
        (members, homes)
    })
    .await;
    let _asleep = machine.freeze();
    let dials = sleepers.iter().map(|sleeper| Box::pin(alice.core().net.dial(sleeper)));
    tokio::select! {
        biased;
        (ended, ..) = select_all(dials) => panic!("a dial to a sleeper ended first: {ended:?}"),
        _ = assert_echoes(&alice, to) => {}
    }
}

#[tokio::test]
async fn a_client_on_quic_reaches_its_restarted_host_before_the_old_connection_times_out() {
    let (machine, address) = Machine::start(async || {
        let host = Member::host().await;
        let address = host.address();
        (vec![host], address)
    })
    .await;
    assert!(address.contains("/quic-v1/"));
    let (alice, bob) = tokio::join!(relayed(&address), relayed(&address));
    let to = bob.open_with(echo()).await;
    assert_echoes(&alice, to).await;

    let (process, mut members) = machine.freeze();
    drop(process);
    let Member { node, agent, home } = members.remove(0);
    let id = node.core().net.id;
    let connection = || bob.core().net.connections.best(&id).expect("the old connection timed out").id;
    let old = connection();
    node.core().store.close();
    node.core().home.unlock();
    drop((node, agent));
    let _host =
        Member::start_in(home, |node| node.listen(&address).serve(Service::Relay).serve(Service::Mailbox))
            .await;
    until(async || connection() != old).await;
    until(async || refusal(&alice, to, "echo").await.is_none()).await;
}

/// With a message so large that the live channel's grace outlasts the dial, which QUIC gives five seconds.
#[tokio::test]
async fn mail_for_a_stopped_node_is_stored_before_the_dial_has_failed() {
    let host = Member::host().await;
    let bob = Member::joining(&host).await;
    let to = bob.did();
    bob.stop().await;
    let alice = relayed(&host.address()).await;
    alice.store(to, vec!["x".repeat(1024 * 1024)]).await;
    assert_eq!(alice.serving().unwrap().extension::<crate::mail::Couriers>().problem(&to), None);
}

#[tokio::test]
async fn a_link_that_never_says_hello_is_closed() {
    let bob = Member::alone().await;
    let to = bob.open_with(echo()).await;
    let mallory = Member::joining(&bob).await;
    let mut silent = Raw::open(&mallory, &bob).await;
    let mut slow = Raw::open(&mallory, &bob).await;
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
    let to = bob.open_with(echo()).await;
    let alice = Member::joining(&bob).await;
    let unfinished = [&(size as u32).to_be_bytes()[..], &vec![0; size - 4]].concat();
    let mut crowd = Vec::new();
    let mut links = Vec::new();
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
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let mallory = Member::hidden(&host).await;
    let [host] = host;
    let template = (*mallory.serving().unwrap().record().unwrap()).clone();
    let mut raw = Raw::greeted(&mallory, &host).await;
    let mut refused = 0;
    let mut keys = Vec::new();
    for id in 0..300 {
        let key = AgentKey::generate();
        let record = Signed::new(&key, template.clone()).bytes().clone();
        keys.push(record_key("keryx", &key.did()));
        let net = &mallory.core().net;
        net.put(keys[id], record.clone(), Scope::Loopback, vec![host.peer()]).await.unwrap();
        let login = Signed::new(&key, Login { binding: raw.binding, token: None, presentation: None });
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
