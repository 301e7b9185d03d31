//! A WebSocket's binary messages as one stream of bytes.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{self, Message, protocol::WebSocketConfig},
};

use crate::hooks::Duplex;

/// Writes are gathered into one message until a flush, or up to this size, which is about that of Noise's largest.
const SENT_BYTES: usize = 64 * 1024;
/// Other implementations of libp2p may put several of Noise's messages in one.
const RECEIVED_BYTES: usize = 1024 * 1024;
/// Every connection holds this much, and tungstenite clears it before each read.
const READ_BYTES: usize = 32 * 1024;

pub(super) struct Framed {
    socket: WebSocketStream<Box<dyn Duplex>>,
    unread: Bytes,
    unsent: BytesMut,
}

pub(super) fn settings() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(READ_BYTES)
        .write_buffer_size(0)
        // Otherwise a peer that pings and never reads would pile up the answers.
        .max_write_buffer_size(4 * SENT_BYTES)
        .max_frame_size(Some(RECEIVED_BYTES))
        .max_message_size(Some(RECEIVED_BYTES))
}

impl Framed {
    pub(super) fn boxed(socket: WebSocketStream<Box<dyn Duplex>>) -> Box<dyn Duplex> {
        Box::new(Self { socket, unread: Bytes::new(), unsent: BytesMut::new() })
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.unsent.is_empty() {
            ready!(self.socket.poll_ready_unpin(cx)).map_err(broken)?;
            self.socket.start_send_unpin(Message::Binary(self.unsent.split().freeze())).map_err(broken)?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Framed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(cx)).transpose().map_err(broken)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Ping(_) | Message::Pong(_)) => {}
                Some(Message::Close(_)) | None => return Poll::Ready(Ok(())),
                Some(_) => return Poll::Ready(Err(io::Error::other("a WebSocket message is not binary"))),
            }
        }
        let length = self.unread.len().min(into.remaining());
        into.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Framed {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.unsent.len() == SENT_BYTES {
            ready!(self.poll_send(cx))?;
        }
        let length = bytes.len().min(SENT_BYTES - self.unsent.len());
        self.unsent.extend_from_slice(&bytes[..length]);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        self.socket.poll_flush_unpin(cx).map_err(broken)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        self.socket.poll_close_unpin(cx).map_err(broken)
    }
}

fn broken(error: tungstenite::Error) -> io::Error {
    match error {
        tungstenite::Error::Io(error) => error,
        other => io::Error::other(other),
    }
}
