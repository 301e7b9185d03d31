//! Speaking the link protocol by hand.

use keryx_identity::cbor;
use keryx_messaging::channel::Binding;
use keryx_wire::{Frame, Hello, Request, Response};
use minicbor::Encode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use super::*;

/// A link stream that the test writes by hand.
pub(super) struct Raw {
    stream: Compat<libp2p::Stream>,
    pub(super) binding: Binding,
}

impl Raw {
    pub(super) async fn open(from: &Member, to: &Member) -> Self {
        let net = &from.core().net;
        let peer = to.peer().id;
        let stream = net.open_stream(peer, &net.connections.best(&peer).unwrap()).await.unwrap().compat();
        let mut raw = Self { stream, binding: Binding::new(b"", b"", b"") };
        let theirs: Hello = cbor::from_slice(&raw.read().await.unwrap()).unwrap();
        raw.binding = Binding::new(&net.id.to_bytes(), &peer.to_bytes(), &theirs.nonce);
        raw
    }

    pub(super) async fn greeted(from: &Member, to: &Member) -> Self {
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

    pub(super) async fn send(&mut self, value: &impl Encode<()>) {
        let bytes = cbor::to_vec(value);
        self.write(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()).await;
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes).await;
        let _ = self.stream.flush().await;
    }

    /// `None` once the node has ended the link.
    pub(super) async fn read(&mut self) -> Option<Vec<u8>> {
        let mut bytes = vec![0; soon(self.stream.read_u32()).await.ok()? as usize];
        self.stream.read_exact(&mut bytes).await.ok().map(|_| bytes)
    }

    pub(super) async fn response(&mut self) -> Option<Response> {
        match cbor::from_slice(&self.read().await?).unwrap() {
            Frame::Response(_, response) => Some(response),
            other => panic!("{other:?}"),
        }
    }

    pub(super) async fn request(&mut self, id: u64, request: Request) -> Option<Response> {
        self.send(&Frame::Request(id, Some(request))).await;
        self.response().await
    }
}

pub(super) fn failure(response: Option<Response>) -> Code {
    match response {
        Some(Response::Failed(error)) => error.code(),
        other => panic!("{other:?}"),
    }
}
