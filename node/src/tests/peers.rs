//! Peers that break the protocol get nothing, and the node goes on.

use keryx_discovery::{AgentRecord, record_key};
use keryx_identity::{AgentKey, Blob, Hash, Signed, Timestamp};
use keryx_io::scope::Scope;
use keryx_messaging::{
    channel::{self, Binding},
    mailbox::Login,
};
use keryx_wire::{Ask, Request, Response};

use super::{
    raw::{Raw, failure},
    *,
};
use crate::{Code, State};

#[tokio::test]
async fn malformed_frames_end_only_their_own_link() {
    let bob = Member::alone().await;
    let to = bob.open_with(echo()).await;
    let mallory = Member::joining(&bob).await;

    let mut rude = Raw::open(&mallory, &bob).await;
    assert!(rude.request(0, Request::Ping).await.is_none(), "served before a hello");
    for junk in [
        &[0xff, 0xff, 0xff, 0xff][..],
        &[0, 0, 0, 3, 0xff, 0xff, 0xff],
        &[0, 0, 0, 0],
        &[0, 0, 0, 9, 0x9b, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    ] {
        let mut raw = Raw::greeted(&mallory, &bob).await;
        raw.write(junk).await;
        assert!(raw.read().await.is_none(), "{junk:?}");
    }
    let mut raw = Raw::greeted(&mallory, &bob).await;
    // `[0, 1, [99, "new"]]`: a kind of request from a later version.
    raw.send(&(0, 1, (99, "new"))).await;
    assert_eq!(failure(raw.response().await), Code::NotUnderstood);
    raw.send(&(0, 2, [99])).await;
    assert_eq!(failure(raw.response().await), Code::NotUnderstood);
    raw.send(&(0, 3, (99, "more", "fields"))).await;
    assert_eq!(failure(raw.response().await), Code::NotUnderstood);
    assert!(matches!(raw.request(4, Request::Ping).await, Some(Response::Done)));
    assert!(raw.request(4, Request::Ping).await.is_none(), "a repeated id");
    assert_echoes(&mallory, to).await;
}

#[test]
fn the_first_release_steps_over_each_later_request() {
    /// As `keryx 1` reads a frame.
    #[derive(minicbor::Decode)]
    #[cbor(flat)]
    enum FirstFrame {
        #[n(0)]
        Request(#[n(0)] u64, #[n(1)] Option<FirstRequest>),
    }
    #[derive(minicbor::Decode)]
    #[cbor(flat)]
    enum FirstRequest {
        #[n(0)]
        Ping,
    }
    let did = crate::Did::from_bytes([1; 32]);
    let hash = crate::Hash::of(b"");
    let blob = keryx_identity::Blob::default;
    let later = [
        Request::Replace((hash, blob(), Some(hash))),
        Request::Withdraw((did, vec![hash])),
        Request::Time(()),
        Request::Rival(blob()),
        Request::RemoteRecord(()),
        Request::Inquire((blob(), None)),
        Request::Enter((0, blob())),
        Request::Changes((0, 0)),
        Request::Entries((0, vec![0])),
        Request::Uncatalogued(()),
    ];
    for request in later {
        let bytes = keryx_identity::cbor::to_vec(&keryx_wire::Frame::Request(7, Some(request.clone())));
        let read = keryx_identity::cbor::from_slice(&bytes);
        assert!(matches!(read, Ok(FirstFrame::Request(7, None))), "{request:?}");
    }
}

#[tokio::test]
async fn a_recorded_channel_cannot_be_played_again() {
    let bob = Member::alone().await;
    let to = bob.open_with(echo()).await;
    let alice = Member::joining(&bob).await;
    let known = alice.core().resolver.resolve(to).await.unwrap();
    let secrets = alice.serving().unwrap().secrets();
    let mut raw = Raw::greeted(&alice, &bob).await;
    let (offer, mut live) = channel::open_live(
        secrets.local(&alice.core().config.network),
        known.remote(),
        raw.binding,
        0,
        Timestamp::now(),
    )
    .unwrap();
    let frame = live.sealer.seal(1, &Ask::Card).unwrap();
    assert!(matches!(raw.request(0, Request::Open(offer.clone())).await, Some(Response::Sealed(_))));
    assert!(matches!(raw.request(1, Request::Sealed(0, frame.clone())).await, Some(Response::Sealed(_))));
    assert_eq!(failure(raw.request(2, Request::Open(offer.clone())).await), Code::InvalidInput);
    assert!(raw.request(3, Request::Sealed(0, frame.clone())).await.is_none());

    let mut other = Raw::greeted(&alice, &bob).await;
    assert_eq!(failure(other.request(0, Request::Open(offer)).await), Code::InvalidInput);
    assert_eq!(failure(other.request(1, Request::Sealed(0, frame)).await), Code::NotFound);
}

#[tokio::test]
async fn the_dht_keeps_no_forged_expired_older_or_foreign_record_and_survives_a_restart() {
    let host = Member::alone().await;
    let mallory = Member::joining(&host).await;
    let key = AgentKey::generate();
    let template = (*mallory.serving().unwrap().record().unwrap()).clone();
    let sequence = template.sequence;
    let sign = |key: &AgentKey, record: AgentRecord| Signed::new(key, record).bytes().clone();
    let holders = async |bytes: Blob| {
        mallory
            .core()
            .net
            .put(record_key("keryx", &key.did()), bytes, Scope::Loopback, vec![host.peer()])
            .await
            .unwrap()
    };
    let genuine = sign(&key, template.clone());
    assert_eq!(holders(genuine.clone()).await, 1);

    let newer = AgentRecord { sequence: sequence + 1, ..template.clone() };
    let mut altered = sign(&key, newer.clone()).to_vec();
    altered[200] ^= 1;
    for bad in [
        altered.into(),
        sign(&AgentKey::generate(), newer.clone()),
        sign(&key, AgentRecord { expires: Timestamp::now(), ..newer.clone() }),
        sign(&key, AgentRecord { network: "test".into(), ..newer.clone() }),
        sign(&key, AgentRecord { sequence: sequence - 1, ..newer }),
    ] {
        // More refusals than Kademlia has streams on a connection.
        for _ in 0..8 {
            assert_eq!(holders(bad.clone()).await, 0);
        }
    }
    assert_eq!(holders(genuine.clone()).await, 1);

    mallory.stop().await;
    let host = Member::start_in(host.stop().await, |node| node.listen("127.0.0.1:0")).await;
    let alice = Member::joining(&host).await;
    assert_eq!(*alice.core().resolver.refresh(key.did()).await.unwrap().record.bytes(), genuine);
}

#[tokio::test]
async fn only_its_agent_can_read_or_empty_a_mailbox() {
    let host = Member::host().await;
    let alice = Member::joining(&host).await;
    let bob = Member::joining(&host).await;
    let did = bob.did();
    let state = bob.serving().unwrap().clone();
    let key = state.secrets().key.clone();
    let record = state.record().unwrap().bytes().clone();
    let home = bob.stop().await;
    let sent = alice.send(did, "for Bob only").await.unwrap();
    soon(alice.wait(sent.id, State::Stored)).await.unwrap();

    let mut raw = Raw::greeted(&alice, &host).await;
    let login = |key: &AgentKey, binding| {
        Signed::new(key, Login { binding, token: None, presentation: None }).bytes().clone()
    };
    let attempts = [
        Request::Register(login(&key, Binding::new(b"bob", b"host", b"another link")), record.clone()),
        Request::Register(login(&AgentKey::generate(), raw.binding), record),
        Request::Fetch(did, 0),
        Request::Acknowledge(did, vec![Hash::of(b"")]),
    ];
    for (id, request) in attempts.into_iter().enumerate() {
        assert_eq!(failure(raw.request(id as u64, request).await), Code::Refused);
    }
    alice.stop().await;
    let bob = Member::start_in(home, |node| node.listen("none").join(&host.address())).await;
    assert_eq!(bob.receive(1).await[0].text(), Some("for Bob only"));
    until(async || !host.has_mail_for(did).await).await;
}

#[tokio::test]
async fn a_record_has_8_kib() {
    let host = Member::host().await;
    let mallory = Member::joining(&host).await;
    let key = AgentKey::generate();
    let template = (*mallory.serving().unwrap().record().unwrap()).clone();
    let padded = |padding: usize| {
        let mut record = template.clone();
        record.home.addresses.push(vec![0; padding].into());
        Signed::new(&key, record).bytes().clone()
    };
    let fitting = 1000 + 8 * 1024 - padded(1000).len();
    let largest = padded(fitting);
    let over = padded(fitting + 1);
    assert_eq!((largest.len(), over.len()), (8 * 1024, 8 * 1024 + 1));

    let mut raw = Raw::greeted(&mallory, &host).await;
    let login =
        Signed::new(&key, Login { binding: raw.binding, token: None, presentation: None }).bytes().clone();
    let refusal = raw.request(0, Request::Register(login, over.clone())).await;
    assert!(
        matches!(&refusal, Some(Response::Failed(error)) if error.message().contains("8 KiB")),
        "{refusal:?}"
    );
    for (bytes, holders) in [(over, 0), (largest.clone(), 1)] {
        let put = mallory.core().net.put(
            record_key("keryx", &key.did()),
            bytes,
            Scope::Loopback,
            vec![host.peer()],
        );
        assert_eq!(put.await.unwrap(), holders);
    }
    mallory.stop().await;
    let alice = Member::joining(&host).await;
    assert_eq!(*alice.core().resolver.refresh(key.did()).await.unwrap().record.bytes(), largest);
}

#[tokio::test]
async fn waiting_for_the_hosts_while_one_connects_does_not_deadlock() {
    let node = Member::alone().await;
    let (done, ended) = std::sync::mpsc::channel();
    let host = libp2p::PeerId::random();
    for is_waiter in [true, false] {
        let (hosts, done) = (node.core().hosts.clone(), done.clone());
        std::thread::spawn(move || {
            for _ in 0..50_000 {
                if is_waiter {
                    futures::FutureExt::now_or_never(hosts.all_tried());
                } else {
                    hosts.set_connected(host, false);
                }
            }
            done.send(()).unwrap();
        });
    }
    for _ in 0..2 {
        ended.recv_timeout(PATIENCE).unwrap();
    }
}
