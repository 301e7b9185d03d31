//! A link's decoders without a connection, for fuzzers and for reading captures.
#![cfg_attr(not(feature = "unstable"), allow(dead_code, unreachable_pub))]

use keryx_identity::cbor;
use keryx_wire::{Ask, Frame, Hello, Reply};
use tokio::io::AsyncWriteExt;

use super::framing::{Io, Reader, encode};
use crate::limits::Limits;

/// What one side of a link said, up to its first malformed frame. The bytes arrive `piece` at a time.
pub(crate) fn read(bytes: &[u8], piece: usize) -> Option<(Hello, Vec<Frame>)> {
    let (mut near, far) = tokio::io::duplex(piece.max(1));
    let writing = async move { near.write_all(bytes).await };
    let reading = async move {
        let (input, _output) = tokio::io::split(Box::new(far) as Box<dyn Io>);
        let mut reader = Reader::new(input, Limits::default().frame_bytes());
        let (hello, _) = reader.next().await.ok()?;
        let mut frames = Vec::new();
        while let Ok((frame, _)) = reader.next().await {
            frames.push(frame);
        }
        Some((hello, frames))
    };
    futures::executor::block_on(tokio::task::unconstrained(futures::future::join(writing, reading))).1
}

/// Reads one side of a link, `piece` bytes at a time, and writes what it understood.
pub fn rewrite_link(bytes: &[u8], piece: usize) -> Vec<u8> {
    let Some((hello, frames)) = read(bytes, piece) else { return Vec::new() };
    std::iter::once(encode(&hello, 0)).chain(frames.iter().map(|frame| encode(frame, 0))).flatten().collect()
}

/// The same for the plain text of a channel's frame, in the forward direction or the reverse.
pub fn rewrite_sealed(bytes: &[u8], forward: bool) -> Option<Vec<u8>> {
    if forward {
        cbor::from_slice::<Ask>(bytes).ok().map(|ask| cbor::to_vec(&ask))
    } else {
        cbor::from_slice::<Reply>(bytes).ok().map(|reply| cbor::to_vec(&reply))
    }
}
