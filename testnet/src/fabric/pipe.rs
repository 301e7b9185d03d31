//! A connection in memory, on which bytes arrive when the conditions say so.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep_until},
};

use super::{RETRY, Route};

/// Bytes on their way, as a TCP window would allow.
const WINDOW: usize = 1 << 20;

pub(super) struct End {
    incoming: Arc<Mutex<Queue>>,
    outgoing: Arc<Mutex<Queue>>,
    route: Route,
    timer: Option<Pin<Box<Sleep>>>,
}

#[derive(Default)]
struct Queue {
    /// Each with the time at which it arrives.
    chunks: VecDeque<(Instant, Bytes)>,
    bytes: usize,
    closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

pub(super) fn pair(route: Route) -> [End; 2] {
    let [there, back] = <[Arc<Mutex<Queue>>; 2]>::default();
    [(there.clone(), back.clone()), (back, there)].map(|(outgoing, incoming)| End {
        incoming,
        outgoing,
        route: route.clone(),
        timer: None,
    })
}

impl Queue {
    fn close(&mut self) {
        self.closed = true;
        self.reader.take().into_iter().chain(self.writer.take()).for_each(Waker::wake);
    }
}

impl AsyncRead for End {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let end = self.get_mut();
        loop {
            if let Some(timer) = &mut end.timer {
                ready!(timer.as_mut().poll(cx));
                end.timer = None;
            }
            let queue = &mut *end.incoming.lock();
            let now = Instant::now();
            let until = match queue.chunks.front_mut() {
                None if !queue.closed => {
                    queue.reader = Some(cx.waker().clone());
                    return Poll::Pending;
                }
                _ if end.route.is_cut() => now + RETRY,
                Some((due, _)) if *due > now => *due,
                None => return Poll::Ready(Ok(())),
                Some((_, chunk)) => {
                    let taken = chunk.split_to(chunk.len().min(buffer.remaining()));
                    buffer.put_slice(&taken);
                    queue.bytes -= taken.len();
                    queue.chunks.pop_front_if(|(_, chunk)| chunk.is_empty());
                    queue.writer.take().into_iter().for_each(Waker::wake);
                    return Poll::Ready(Ok(()));
                }
            };
            end.timer = Some(Box::pin(sleep_until(until)));
        }
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut queue = self.outgoing.lock();
        if queue.closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        } else if queue.bytes >= WINDOW {
            queue.writer = Some(cx.waker().clone());
            return Poll::Pending;
        } else if !bytes.is_empty() {
            queue
                .chunks
                .push_back((Instant::now() + self.route.delay(bytes.len()), Bytes::copy_from_slice(bytes)));
            queue.bytes += bytes.len();
            queue.reader.take().into_iter().for_each(Waker::wake);
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outgoing.lock().close();
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.outgoing.lock().close();
        self.incoming.lock().close();
    }
}
