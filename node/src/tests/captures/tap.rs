//! Copies what the nodes of one network read and write on their links.

use std::{
    io,
    path::PathBuf,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::config::Config;

pub(super) const NETWORK: &str = "captured";

pub(super) static TAPES: Mutex<Vec<Arc<Mutex<Tape>>>> = Mutex::new(Vec::new());

#[derive(Default, Clone)]
pub(super) struct Tape {
    pub(super) home: PathBuf,
    pub(super) read: Vec<u8>,
    pub(super) written: Vec<u8>,
}

pub(crate) struct Tap<T>(T, Option<Arc<Mutex<Tape>>>);

pub(crate) fn tap<T>(io: T, config: &Config) -> Tap<T> {
    let tape = (config.network == NETWORK).then(|| Tape { home: config.home.clone(), ..Tape::default() });
    Tap(io, tape.map(|tape| Arc::new(Mutex::new(tape))).inspect(|tape| TAPES.lock().push(tape.clone())))
}

impl<T: AsyncRead + Unpin> AsyncRead for Tap<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        self.1.iter().for_each(|tape| tape.lock().read.extend(&buffer.filled()[before..]));
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Tap<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.0).poll_write(cx, bytes))?;
        self.1.iter().for_each(|tape| tape.lock().written.extend(&bytes[..count]));
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
