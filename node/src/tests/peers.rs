//! Peers that break the protocol get nothing, and the node goes on.

use keryx_discovery::{AgentRecord, record_key};
use keryx_identity::{AgentKey, Blob, Hash, Signed, Timestamp, cbor};
use keryx_messaging::{
    channel::{self, Binding},
    mailbox::Login,
};
use minicbor::Encode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use super::*;
use crate::{
    Code, State,
    link::wire::{Ask, Frame, Hello, Request, Response},
    net::Scope,
};

/// A link stream that the test writes by hand.
struct Raw {
    stream: Compat<libp2p::Stream>,
    binding: Binding,
}

impl Raw {
    async fn open(from: &Member, to: &Member) -> Self {
        let (net, peer) = (&from.core().net, to.peer().id);
        let stream = net.open_stream(peer, &net.connections.best(&peer).unwrap()).await.unwrap().compat();
        let mut raw = Self { stream, binding: Binding::new(b"", b"", b"") };
        let theirs: Hello = cbor::from_slice(&raw.read().await.unwrap()).unwrap();
        raw.binding = Binding::new(&net.id.to_bytes(), &peer.to_bytes(), &theirs.nonce);
        raw
    }

    async fn greeted(from: &Member, to: &Member) -> Self {
        let mut raw = Self::open(from, to).await;
        raw.send(&Hello {
            network: "keryx".into(),
            nonce: [0; 32],
            max_frame: 1 << 20,
            relay: false,
            mailbox: false,
        })
        .await;
        raw
    }

    async fn send(&mut self, value: &impl Encode<()>) {
        let bytes = cbor::to_vec(value);
        self.write(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()).await;
    }

    async fn write(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes).await;
        let _ = self.stream.flush().await;
    }

    /// `None` once the node has ended the link.
    async fn read(&mut self) -> Option<Vec<u8>> {
        let mut bytes = vec![0; soon(self.stream.read_u32()).await.ok()? as usize];
        self.stream.read_exact(&mut bytes).await.ok().map(|_| bytes)
    }

    async fn response(&mut self) -> Option<Response> {
        match cbor::from_slice(&self.read().await?).unwrap() {
            Frame::Response(_, response) => Some(response),
            other => panic!("{other:?}"),
        }
    }

    async fn request(&mut self, id: u64, request: Request) -> Option<Response> {
        self.send(&Frame::Request(id, Some(request))).await;
        self.response().await
    }
}

fn failure(response: Option<Response>) -> Code {
    match response {
        Some(Response::Failed(error)) => error.code(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn malformed_frames_end_only_their_own_link() {
    let bob = Member::alone().await;
    let (to, mallory) = (bob.open_with(echo()).await, Member::joining(&bob).await);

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
    assert!(matches!(raw.request(2, Request::Ping).await, Some(Response::Done)));
    assert!(raw.request(2, Request::Ping).await.is_none(), "a repeated id");
    assert_echoes(&mallory, to).await;
}

#[tokio::test]
async fn a_recorded_channel_cannot_be_played_again() {
    let bob = Member::alone().await;
    let (to, alice) = (bob.open_with(echo()).await, Member::joining(&bob).await);
    let (known, secrets) =
        (alice.core().resolver.resolve(alice.core(), to).await.unwrap(), alice.serving().unwrap().secrets());
    let mut raw = Raw::greeted(&alice, &bob).await;
    let (offer, mut live) =
        channel::open_live(alice.core().local(&secrets), known.remote(), raw.binding, 0, Timestamp::now())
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
    let (mallory, key) = (Member::joining(&host).await, AgentKey::generate());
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
    assert_eq!(
        *alice.core().resolver.refresh(alice.core(), key.did()).await.unwrap().record.bytes(),
        genuine
    );
}

#[tokio::test]
async fn only_its_agent_can_read_or_empty_a_mailbox() {
    let host = Member::host().await;
    let (alice, bob) = (Member::joining(&host).await, Member::joining(&host).await);
    let (did, state) = (bob.did(), bob.serving().unwrap().clone());
    let (key, record) = (state.secrets().key.clone(), state.record().unwrap().bytes().clone());
    let home = bob.stop().await;
    let sent = alice.send(did, "for Bob only").await.unwrap();
    soon(alice.wait(sent.id, State::Stored)).await.unwrap();

    let mut raw = Raw::greeted(&alice, &host).await;
    let login = |key: &AgentKey, binding| {
        Signed::new(key, Login { binding, token: None, papers: None }).bytes().clone()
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
