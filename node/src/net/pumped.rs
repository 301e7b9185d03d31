//! A multiplexer whose bytes are moved by a task of its own.
//!
//! libp2p moves them in the connection's task, which also polls the handler of every protocol and lists their names
//! each time that it wakes. That would be twice for each call, at each end.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

use libp2p::core::muxing::{StreamMuxer, StreamMuxerBox, StreamMuxerEvent, StreamMuxerExt, SubstreamBox};
use parking_lot::Mutex;

/// Streams that the connection has not taken yet. Further ones are reset, as libp2p does at this number.
const BACKLOG: usize = 256;

/// For Yamux, which makes all of its progress while it is asked for an inbound stream.
pub(super) struct Pumped(Arc<Mutex<State>>);

struct State {
    muxer: StreamMuxerBox,
    inbound: VecDeque<SubstreamBox>,
    failure: Option<io::Error>,
    /// From then on, the connection's task polls the multiplexer itself.
    is_closing: bool,
    connection: Waker,
    pump: Waker,
}

impl Pumped {
    pub(super) fn new(muxer: StreamMuxerBox) -> Self {
        let state = Arc::new(Mutex::new(State {
            muxer,
            inbound: VecDeque::new(),
            failure: None,
            is_closing: false,
            connection: Waker::noop().clone(),
            pump: Waker::noop().clone(),
        }));
        let weak = Arc::downgrade(&state);
        tokio::spawn(poll_fn(move |cx| pump(&weak, cx)));
        Self(state)
    }
}

fn pump(state: &Weak<Mutex<State>>, cx: &mut Context<'_>) -> Poll<()> {
    let Some(state) = state.upgrade() else { return Poll::Ready(()) };
    let state = &mut *state.lock();
    if state.is_closing {
        return Poll::Ready(());
    }
    state.pump.clone_from(cx.waker());
    let arrived = std::task::ready!(state.muxer.poll_inbound_unpin(cx));
    state.connection.wake_by_ref();
    match arrived {
        Ok(stream) => {
            if state.inbound.len() < BACKLOG {
                state.inbound.push_back(stream);
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        }
        Err(error) => {
            state.failure = Some(error);
            Poll::Ready(())
        }
    }
}

impl State {
    /// Has the connection woken by the next stream or failure.
    fn watch(&mut self, cx: &Context<'_>) -> io::Result<()> {
        self.connection.clone_from(cx.waker());
        self.failure.take().map_or(Ok(()), Err)
    }
}

impl StreamMuxer for Pumped {
    type Substream = SubstreamBox;
    type Error = io::Error;

    fn poll_inbound(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<SubstreamBox>> {
        let mut state = self.0.lock();
        match state.inbound.pop_front() {
            Some(stream) => Poll::Ready(Ok(stream)),
            None => state.watch(cx).map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending),
        }
    }

    fn poll_outbound(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<SubstreamBox>> {
        let mut state = self.0.lock();
        state.watch(cx)?;
        let stream = std::task::ready!(state.muxer.poll_outbound_unpin(cx));
        // It has yet to listen to the new stream.
        state.pump.wake_by_ref();
        Poll::Ready(stream)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.0.lock();
        state.is_closing = true;
        Pin::new(&mut state.muxer).poll_close(cx)
    }

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<StreamMuxerEvent>> {
        self.0.lock().watch(cx)?;
        Poll::Pending
    }
}

impl Drop for Pumped {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.is_closing = true;
        state.pump.wake_by_ref();
    }
}
