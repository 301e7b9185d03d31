//! The asking end of a link.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::OptionFuture;
use hashlink::LruCache;
use keryx_identity::{Did, cbor};
use keryx_io::scope::Scope;
use keryx_messaging::{
    Code, Error, Path, Result,
    channel::{Binding, Opener},
};
use keryx_wire::{
    BYTES_IN_FLIGHT, Frame, Hello, IN_FLIGHT, Reply, Request, Response, SMALL_REQUEST, WINDOW, unexpected,
};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::{
    channel::Channel,
    framing::{self, Greeted, Io, Reader, Sender, broken, closed},
};
use crate::{config::Config, tasks::Tasks};

/// Fewer than the answering end keeps, so that it never forgets one that is still in use here.
const CHANNELS: usize = 1024;
/// For a request that involves no skill: a peer that takes longer has stalled.
const PATIENCE: Duration = Duration::from_secs(30);
/// What the slowest link worth using carries in a second.
const SLOWEST_BYTES_PER_SECOND: usize = 16 * 1024;

pub(crate) type Channels = Mutex<LruCache<(Did, Did), Arc<OnceCell<Channel>>>>;

/// The stream closes when the last handle is dropped.
pub(crate) struct Link {
    pub(crate) peer: PeerId,
    pub(crate) path: Path,
    pub(crate) scope: Scope,
    pub(crate) hello: Hello,
    pub(crate) binding: Binding,
    pub(crate) channels: Channels,
    /// When a call was last sent, while the link is [kept warm](super::Links::keep_warm).
    pub(super) called: Mutex<Option<Instant>>,
    sender: Sender,
    slots: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    next_id: Mutex<u64>,
    shared: Arc<Shared>,
}

/// One of the requests that a link may have in flight.
pub(crate) struct RequestSlot(OwnedSemaphorePermit);

/// What the reading task needs; it must not keep the stream open.
struct Shared {
    /// `None` once the link has failed.
    pending: Mutex<Option<HashMap<u64, Pending>>>,
    heard: Mutex<Instant>,
    closed: CancellationToken,
}

/// Stays until the response even if the caller has gone, as the channel's count must advance.
struct Pending {
    /// Boxed, as a channel makes room for 32 at once.
    events: mpsc::Sender<Box<Event>>,
    opener: Option<Arc<Mutex<Opener>>>,
    _share: Share,
}

/// A request's slot, and if it is large its bytes.
type Share = (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>);

pub(crate) enum Event {
    Item(Reply),
    Reply(Reply),
    Plain(Response),
}

/// A request on its way. Dropping it cancels the request.
pub(crate) struct Exchange {
    link: Arc<Link>,
    pub(crate) id: u64,
    events: mpsc::Receiver<Box<Event>>,
    finished: bool,
    consumed: u32,
}

impl Link {
    /// `first` is sent together with the hello, and its exchange is returned.
    pub(super) async fn open(
        io: Box<dyn Io>,
        local: PeerId,
        (peer, path, scope): (PeerId, Path, Scope),
        config: &Config,
        tasks: &Tasks,
        first: Option<Request>,
    ) -> Result<(Arc<Self>, Option<Exchange>)> {
        let has_first = first.is_some();
        let first = first.map(|request| Frame::Request(0, Some(request)));
        let Greeted { theirs, reader, sender, writer, .. } = framing::greet(io, config, first).await?;
        let shared = Arc::new(Shared {
            pending: Mutex::new(Some(HashMap::new())),
            heard: Mutex::new(Instant::now()),
            closed: CancellationToken::new(),
        });
        let closing = Closing(shared.clone());
        let link = Arc::new(Self {
            peer,
            path,
            scope,
            binding: Binding::new(&local.to_bytes(), &peer.to_bytes(), &theirs.nonce),
            hello: theirs,
            channels: Mutex::new(LruCache::new(CHANNELS)),
            called: Mutex::default(),
            sender,
            slots: Arc::new(Semaphore::new(IN_FLIGHT)),
            bytes: Arc::new(Semaphore::new(BYTES_IN_FLIGHT)),
            next_id: Mutex::new(u64::from(has_first)),
            shared,
        });
        let exchange =
            if has_first { Some(link.expect(0, None, (link.place().await?.0, None))?) } else { None };
        tasks.spawn(async move {
            let ended = tokio::select! {
                ended = closing.0.read(reader) => ended,
                ended = writer.run() => ended,
                () = closing.0.closed.cancelled() => Ok(()),
            };
            tracing::debug!(%peer, cause = ended.err().map(tracing::field::display), "an outgoing link ended");
        });
        Ok((link, exchange))
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.shared.closed.is_cancelled()
    }

    pub(crate) async fn closed(&self) {
        self.shared.closed.cancelled().await;
    }

    /// Breaks the link, as a network would.
    #[cfg(test)]
    pub(crate) fn abort(&self) {
        self.shared.closed.cancel();
    }

    #[cfg(test)]
    pub(crate) fn is_kept_warm(&self) -> bool {
        self.called.lock().is_some()
    }

    /// How long ago the peer last sent a frame.
    pub(crate) fn silence(&self) -> Duration {
        self.shared.heard.lock().elapsed()
    }

    /// Asks the node itself, in the clear but for the transport's encryption.
    pub(crate) async fn request(self: &Arc<Self>, request: Request) -> Result<Response> {
        unless_failed(self.response_to(request).await?)
    }

    /// As [`Link::request`], but only the link's failure is an error, and not the peer's refusal.
    pub(super) async fn response_to(self: &Arc<Self>, request: Request) -> Result<Response> {
        let size = cbor::size_of(&request);
        // What a fetch brings back may be as large as anything that is sent.
        let moved = if matches!(request, Request::Fetch(..)) { self.hello.max_frame } else { size };
        patiently(moved, async {
            self.start(self.place().await?, size, |_| Ok((request, None))).await?.response().await
        })
        .await
    }

    /// Waits until another request may be in flight.
    pub(crate) async fn place(&self) -> Result<RequestSlot> {
        self.slots.clone().acquire_owned().await.map(RequestSlot).map_err(closed)
    }

    pub(crate) fn free_place(&self) -> Option<RequestSlot> {
        self.slots.clone().try_acquire_owned().ok().map(RequestSlot)
    }

    /// Sends what `make` builds from the request's id. An error means that nothing was sent.
    pub(crate) async fn start(
        self: &Arc<Self>,
        RequestSlot(slot): RequestSlot,
        size: usize,
        make: impl FnOnce(u64) -> Result<(Request, Option<Arc<Mutex<Opener>>>)>,
    ) -> Result<Exchange> {
        let large = (size > SMALL_REQUEST)
            .then(|| self.bytes.clone().acquire_many_owned(size.min(BYTES_IN_FLIGHT) as u32));
        let bytes = OptionFuture::from(large).await.transpose().map_err(closed)?;
        let room = self.sender.reserve(size).await?;
        // Held until the frame is queued: ids and each channel's frames must leave in order.
        let mut next_id = self.next_id.lock();
        let id = *next_id;
        *next_id += 1;
        let (request, opener) = make(id)?;
        let exchange = self.expect(id, opener, (slot, bytes))?;
        self.sender.send(room, &Frame::Request(id, Some(request)));
        Ok(exchange)
    }

    /// Makes ready for the answers to a request.
    fn expect(
        self: &Arc<Self>,
        id: u64,
        opener: Option<Arc<Mutex<Opener>>>,
        share: Share,
    ) -> Result<Exchange> {
        let (events, receiver) = mpsc::channel(WINDOW as usize + 1);
        let pending = Pending { events, opener, _share: share };
        self.shared.pending.lock().as_mut().ok_or_else(|| broken("it was closed"))?.insert(id, pending);
        Ok(Exchange { link: self.clone(), id, events: receiver, finished: false, consumed: 0 })
    }
}

pub(super) fn unless_failed(response: Response) -> Result<Response> {
    match response {
        Response::Failed(error) => Err(error),
        response => Ok(response),
    }
}

/// Bounds the wait for a request that moves `bytes` and runs no skill.
pub(crate) async fn patiently<T>(bytes: usize, request: impl Future<Output = Result<T>>) -> Result<T> {
    let patience = PATIENCE + Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64);
    match tokio::time::timeout(patience, request).await {
        // These requests are all safe to repeat.
        Ok(Err(error)) if error.code() == Code::OutcomeUnknown => {
            Err(broken("it closed before the answer came"))
        }
        Ok(result) => result,
        Err(_) => Err(broken("the peer did not answer in time")),
    }
}

impl Exchange {
    /// The next item, or the response. An error means that the request may or may not have run.
    pub(crate) async fn next(&mut self) -> Result<Event> {
        let event = *self.events.recv().await.ok_or_else(lost)?;
        if matches!(event, Event::Item(_)) {
            self.consumed += 1;
            if self.consumed == WINDOW / 2 {
                self.link.sender.signal(&Frame::Credit(self.id, std::mem::take(&mut self.consumed)));
            }
        } else {
            self.finished = true;
        }
        Ok(event)
    }

    /// The response to a request for the node itself.
    pub(super) async fn response(mut self) -> Result<Response> {
        match self.next().await? {
            Event::Plain(response) => Ok(response),
            _ => Err(unexpected()),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.finished {
            self.link.sender.signal(&Frame::Cancel(self.id));
        }
    }
}

fn lost() -> Error {
    Code::OutcomeUnknown
        .because("the connection broke after the request was sent, so it may or may not have run")
}

impl Shared {
    async fn read(&self, mut reader: Reader) -> Result<()> {
        loop {
            let (frame, _) = reader.next().await?;
            *self.heard.lock() = Instant::now();
            self.on_frame(frame).ok_or_else(|| broken("it sent a frame that answers no request"))?;
        }
    }

    fn on_frame(&self, frame: Frame) -> Option<()> {
        let open = |opener: &Option<Arc<Mutex<Opener>>>, id, sealed| {
            let plaintext = opener.as_ref()?.lock().open(id, sealed).ok()?;
            Some(cbor::from_slice(&plaintext).unwrap_or_else(|_| Reply::Failed(unexpected())))
        };
        let (events, event) = match frame {
            Frame::Item(id, sealed) => {
                let (events, opener) =
                    self.pending.lock().as_ref()?.get(&id).map(|p| (p.events.clone(), p.opener.clone()))?;
                (events, Event::Item(open(&opener, id, sealed)?))
            }
            Frame::Response(id, response) => {
                let Pending { events, opener, .. } = self.pending.lock().as_mut()?.remove(&id)?;
                match response {
                    Response::Sealed(sealed) => (events, Event::Reply(open(&opener, id, sealed)?)),
                    plain => (events, Event::Plain(plain)),
                }
            }
            _ => return None,
        };
        // A full queue means that the peer ignored the window.
        (!matches!(events.try_send(Box::new(event)), Err(mpsc::error::TrySendError::Full(_)))).then_some(())
    }
}

/// Fails every request when the link's task ends, however it ends.
struct Closing(Arc<Shared>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.closed.cancel();
        self.0.pending.lock().take();
    }
}
