//! Length-prefixed CBOR frames, written in batches and bounded in both directions.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::{Buf, BytesMut};
use keryx_identity::cbor;
use keryx_messaging::{Code, Error, Result};
use keryx_wire::{Frame, Hello};
use minicbor::{Decode, Encode};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf},
    sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};

use crate::{
    config::{Config, Service},
    net::{AddressBudget, Share, Source},
};

/// A stranger gets little room and time before it has said hello.
const HELLO_BYTES: usize = 4096;
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// Small frames are joined up to this size, and large ones are written in pieces of it.
const CHUNK: usize = 64 * 1024;
/// So many frames are written though more are coming, so that the peer works on them meanwhile.
const BATCH: usize = 6;
/// A peer that takes longer than this over one chunk is not reading.
const STALL: Duration = Duration::from_secs(60);
/// Bytes that may wait to be written before senders do.
const QUEUE_BYTES: usize = 8 * 1024 * 1024;

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A stream on which both sides have said hello.
pub(super) struct Greeted {
    pub(super) ours: Hello,
    pub(super) theirs: Hello,
    pub(super) reader: Reader,
    pub(super) sender: Sender,
    /// Must be run for anything to be sent.
    pub(super) writer: Writer,
}

/// `first` is a small frame that need not wait for the other side's hello.
pub(super) async fn greet(io: Box<dyn Io>, config: &Config, first: Option<Frame>) -> Result<Greeted> {
    let ours = Hello {
        network: config.network.clone(),
        nonce: rand::random(),
        max_frame: config.limits.frame_bytes(),
        relay: config.serves(Service::Relay),
        mailbox: config.serves(Service::Mailbox),
    };
    #[cfg(test)]
    let io = Box::new(crate::tests::captures::tap(io, config)) as Box<dyn Io>;
    let (input, mut output) = tokio::io::split(io);
    let mut reader = Reader::new(input, HELLO_BYTES);
    let mut opening = encode(&ours, 128);
    opening.extend(first.iter().flat_map(|frame| encode(frame, 128)));
    let exchange = async {
        write(&mut output, &opening).await?;
        reader.next::<Hello>().await
    };
    let (theirs, _) =
        timeout(HELLO_TIMEOUT, exchange).await.map_err(|_| broken("it did not say hello"))??;
    if theirs.network != ours.network {
        let cause = format!(
            "the peer is in the network {:?}, and this node in {:?}; see --network",
            theirs.network, ours.network
        );
        return Err(Code::Refused.because(cause));
    }
    reader.limit = ours.max_frame;
    let (frames, queue) = mpsc::unbounded_channel();
    let (room, batch) = (Arc::new(Semaphore::new(QUEUE_BYTES)), Arc::<Batch>::default());
    let sender = Sender { frames, room, batch: batch.clone(), max_frame: theirs.max_frame };
    Ok(Greeted { ours, theirs, reader, sender, writer: Writer { output, queue, batch } })
}

pub(super) struct Reader {
    input: ReadHalf<Box<dyn Io>>,
    buffer: BytesMut,
    limit: usize,
    /// Where its large frames count until they are whole.
    pub(super) unfinished: Option<(Arc<AddressBudget>, Source)>,
    share: Option<Share>,
}

impl Reader {
    pub(super) fn new(input: ReadHalf<Box<dyn Io>>, limit: usize) -> Self {
        Self { input, buffer: BytesMut::new(), limit, unfinished: None, share: None }
    }

    /// The next frame and its size. The buffer grows only as bytes arrive, whatever length is claimed.
    pub(super) async fn next<T: for<'a> Decode<'a, ()>>(&mut self) -> Result<(T, usize)> {
        loop {
            if let Some((length, rest)) = self.buffer.split_first_chunk() {
                let length = u32::from_be_bytes(*length) as usize;
                if length > self.limit {
                    return Err(broken(format_args!(
                        "it sent a frame of {length} bytes, over the limit of {}",
                        self.limit
                    )));
                }
                if let Some(bytes) = rest.get(..length) {
                    let frame =
                        cbor::from_slice(bytes).map_err(|_| broken("it sent a frame that cannot be read"))?;
                    self.buffer.advance(4 + length);
                    self.share = None;
                    if length > 8 * CHUNK {
                        self.buffer = BytesMut::from(&self.buffer[..]);
                    }
                    return Ok((frame, length));
                }
            }
            if self.read_more().await? == 0 {
                return Err(broken("it was closed"));
            }
        }
    }

    async fn read_more(&mut self) -> Result<usize> {
        let held = self.buffer.len();
        self.buffer.reserve(held.clamp(CHUNK / 4, 4 * CHUNK));
        let read = self.input.read_buf(&mut self.buffer);
        let (budget, source) = match &self.unfinished {
            Some(unfinished) if held > CHUNK => unfinished,
            _ => return read.await.map_err(closed),
        };
        let share = self.share.get_or_insert_with(|| budget.join(*source));
        share.weigh(held);
        share.keep_for(read).await.ok_or_else(|| broken("too many frames are unfinished"))?.map_err(closed)
    }
}

type Queued = (Vec<u8>, Option<OwnedSemaphorePermit>);

/// Queues frames for the [`Writer`], which ends when every sender is dropped.
#[derive(Clone)]
pub(super) struct Sender {
    frames: mpsc::UnboundedSender<Queued>,
    room: Arc<Semaphore>,
    batch: Arc<Batch>,
    max_frame: usize,
}

/// The frames that have been queued since the last write.
#[derive(Default)]
struct Batch {
    frames: AtomicUsize,
    full: Notify,
}

/// Room in the queue for one frame.
pub(super) struct Room(OwnedSemaphorePermit);

impl Sender {
    /// Waits for room for a frame that carries about `payload` bytes.
    pub(super) async fn reserve(&self, payload: usize) -> Result<Room> {
        // More than any frame adds to its payload: ids, a nonce, a tag and CBOR's own marks.
        let bytes = payload + 256;
        if bytes > self.max_frame {
            let cause = format!(
                "the peer takes at most {} bytes at once, and this is {payload} (its limits.body_bytes)",
                self.max_frame
            );
            return Err(Code::TooLarge.because(cause));
        }
        self.room.clone().acquire_many_owned(bytes.min(QUEUE_BYTES) as u32).await.map(Room).map_err(closed)
    }

    /// Waits until all that is queued has gone to the transport, or the link has ended.
    pub(super) async fn written(&self) {
        drop(self.room.acquire_many(QUEUE_BYTES as u32).await);
    }

    /// Never waits, so that a frame can be sealed and queued under one lock, in its order.
    pub(super) fn send(&self, room: Room, frame: &Frame) {
        let _ = self.frames.send((encode(frame, room.0.num_permits()), Some(room.0)));
        if self.batch.frames.fetch_add(1, Ordering::Relaxed) + 1 == BATCH {
            self.batch.full.notify_one();
        }
    }

    /// For a sender in the writer's own task, which would otherwise hold every frame back until it waits.
    pub(super) async fn let_full_batch_go(&self) {
        if self.batch.frames.load(Ordering::Relaxed) >= BATCH {
            tokio::task::yield_now().await;
        }
    }

    /// For credits and cancellations, of which each request in flight causes a bounded number.
    pub(super) fn signal(&self, frame: &Frame) {
        let _ = self.frames.send((encode(frame, 32), None));
    }
}

pub(super) struct Writer {
    output: WriteHalf<Box<dyn Io>>,
    queue: mpsc::UnboundedReceiver<Queued>,
    batch: Arc<Batch>,
}

impl Writer {
    /// Writes whatever is waiting with one flush: under load, that is where the speed comes from.
    pub(super) async fn run(mut self) -> Result<()> {
        while let Some((mut batch, _room)) = self.queue.recv().await {
            // The first frame wakes this task ahead of those that are about to queue theirs.
            tokio::select! {
                biased;
                () = self.batch.full.notified() => {}
                () = tokio::task::yield_now() => {}
            }
            self.batch.frames.store(0, Ordering::Relaxed);
            while batch.len() < CHUNK
                && let Ok((frame, _)) = self.queue.try_recv()
            {
                batch.extend_from_slice(&frame);
            }
            write(&mut self.output, &batch).await?;
        }
        timeout(STALL, self.output.shutdown()).await.map_err(closed)?.map_err(closed)
    }
}

async fn write(output: &mut WriteHalf<Box<dyn Io>>, bytes: &[u8]) -> Result<()> {
    for chunk in bytes.chunks(4 * CHUNK) {
        let written = async {
            output.write_all(chunk).await?;
            output.flush().await
        };
        timeout(STALL, written).await.map_err(|_| broken("the peer stopped reading"))?.map_err(closed)?;
    }
    Ok(())
}

pub(super) fn encode(value: &impl Encode<()>, size_hint: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(size_hint);
    bytes.extend([0; 4]);
    cbor::append(value, &mut bytes);
    let length = (bytes.len() - 4) as u32;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    bytes
}

/// For an error of the transport or of a queue, whose own words would not help a user.
pub(super) fn closed(cause: impl std::fmt::Display) -> Error {
    tracing::debug!(%cause, "a link was closed");
    broken("it was closed")
}

pub(super) fn broken(cause: impl std::fmt::Display) -> Error {
    Code::Unreachable.because(format_args!("the link to the peer failed: {cause}"))
}
