//! The answering end of a link: it opens each request and hands it to a [`Handler`].

use std::{
    collections::HashMap,
    future::poll_fn,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
    time::Duration,
};

use hashlink::LruCache;
use keryx_identity::{Blob, cbor};
use keryx_messaging::{
    Code, Path, Result,
    channel::{Binding, Offer, Opener, Sealer},
};
use keryx_wire::{BYTES_IN_FLIGHT, Frame, IN_FLIGHT, Reply, Request, Response, SMALL_REQUEST, WINDOW};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::{
    io::DuplexStream,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
};
use tokio_util::{compat::FuturesAsyncReadCompatExt, task::task_tracker::TaskTrackerToken};
use weak_table::WeakValueHashMap;

use super::{
    effort::Effort,
    framing::{self, Greeted, Io, Reader, Sender, broken, closed},
    handler::Handler,
};
use crate::{
    config::Config,
    drain::Drain,
    extensions::Extensions,
    net::{AddressBudget, Inbound, Source},
    tasks::Tasks,
};

const CHANNELS: usize = 2048;
/// A peer needs one link, and a few more while it moves between connections.
const LINKS_PER_PEER: usize = 16;
/// All that a client which keeps the rules can have unanswered. Beyond it, the link is not read.
const REQUEST_BYTES: usize = BYTES_IN_FLIGHT + 2 * IN_FLIGHT * SMALL_REQUEST;
/// Requests to the node itself that one link may have at work, each with a page in memory.
const SERVICES_AT_ONCE: usize = 8;
/// What all links together may hold of frames that are still arriving, in largest frames: 250 MiB by default.
const UNFINISHED_FRAMES: usize = 40;
/// A client closes an unused link long before this.
const IDLE: Duration = Duration::from_mins(15);

/// Serves every link that is opened to this node.
pub(crate) struct Listener<H> {
    pub(crate) config: Arc<Config>,
    pub(crate) tasks: Tasks,
    pub(crate) drain: Arc<Drain>,
    /// This node.
    pub(crate) id: PeerId,
    pub(crate) handler: H,
}

/// The node at the other end of a link.
pub(crate) struct Client {
    pub(crate) peer: PeerId,
    pub(crate) path: Path,
    pub(crate) binding: Binding,
    pub(crate) max_frame: usize,
    /// What services keep for this link.
    pub(crate) extensions: Extensions,
    services: Semaphore,
    sender: Sender,
    running: Mutex<HashMap<u64, Running>>,
}

struct Running {
    /// Dropping it cancels the request.
    cancel: Option<oneshot::Sender<()>>,
    credits: Arc<Semaphore>,
}

/// Sends the replies to one sealed request.
pub(crate) struct Responder {
    client: Arc<Client>,
    id: u64,
    sealer: Arc<Mutex<Sealer>>,
    credits: Arc<Semaphore>,
    /// A drain waits while this is held.
    busy: Mutex<Option<TaskTrackerToken>>,
}

struct Accepted<H: Handler> {
    channel: H::Channel,
    opener: Opener,
    sealer: Arc<Mutex<Sealer>>,
    effort: Arc<Effort>,
}

impl<H: Handler> Listener<H> {
    pub(crate) fn start(self, inbound: mpsc::Receiver<Inbound>, from_itself: mpsc::Receiver<DuplexStream>) {
        let listener = Arc::new(self);
        listener.tasks.spawn(listener.clone().accept(inbound));
        listener.tasks.spawn(listener.clone().accept_own(from_itself));
    }

    async fn accept(self: Arc<Self>, mut inbound: mpsc::Receiver<Inbound>) {
        let mut open = WeakValueHashMap::<PeerId, Weak<()>>::new();
        let unfinished =
            AddressBudget::new(UNFINISHED_FRAMES.saturating_mul(self.config.limits.frame_bytes()));
        while let Some(Inbound { peer, connection, stream }) = inbound.recv().await {
            let count = open.entry(peer).or_insert_with(Arc::default);
            if Arc::strong_count(&count) <= LINKS_PER_PEER {
                let unfinished = Some((unfinished.clone(), Source::of(&connection.address)));
                let served = self.clone().serve(Box::new(stream.compat()), peer, connection.path, unfinished);
                self.tasks.spawn(async move {
                    served.await;
                    drop(count);
                });
            }
        }
    }

    async fn accept_own(self: Arc<Self>, mut from_itself: mpsc::Receiver<DuplexStream>) {
        while let Some(stream) = from_itself.recv().await {
            self.tasks.spawn(self.clone().serve(Box::new(stream), self.id, Path::Direct, None));
        }
    }

    async fn serve(
        self: Arc<Self>,
        io: Box<dyn Io>,
        peer: PeerId,
        path: Path,
        unfinished: Option<(Arc<AddressBudget>, Source)>,
    ) {
        let served = async {
            let Greeted { ours, theirs, mut reader, sender, writer } =
                framing::greet(io, &self.config, None).await?;
            reader.unfinished = unfinished;
            let client = Client {
                peer,
                path,
                binding: Binding::new(&peer.to_bytes(), &self.id.to_bytes(), &ours.nonce),
                max_frame: theirs.max_frame,
                extensions: Extensions::default(),
                services: Semaphore::new(SERVICES_AT_ONCE),
                sender,
                running: Mutex::default(),
            };
            let mut server = Server {
                listener: self.clone(),
                client: Arc::new(client),
                channels: LruCache::new(CHANNELS),
                next_id: 0,
                room: Arc::new(Semaphore::new(REQUEST_BYTES)),
            };
            tokio::select! {
                ended = server.read(reader) => ended,
                ended = writer.run() => ended,
            }
        };
        let ended = served.await;
        tracing::debug!(%peer, cause = ended.err().map(tracing::field::display), "an incoming link ended");
    }
}

/// Serves one link.
struct Server<H: Handler> {
    listener: Arc<Listener<H>>,
    client: Arc<Client>,
    channels: LruCache<u64, Accepted<H>>,
    next_id: u64,
    room: Arc<Semaphore>,
}

impl<H: Handler> Drop for Server<H> {
    /// Nobody is left to hear the answers.
    fn drop(&mut self) {
        self.client.running.lock().clear();
    }
}

impl<H: Handler> Server<H> {
    async fn read(&mut self, mut reader: Reader) -> Result<()> {
        loop {
            let (frame, size) = match tokio::time::timeout(IDLE, reader.next()).await {
                Ok(frame) => frame?,
                Err(_) if self.client.running.lock().is_empty() => return Ok(()),
                Err(_) => continue,
            };
            match frame {
                Frame::Request(id, request) => {
                    self.on_request(id, request, size).await?;
                    self.client.sender.let_full_batch_go().await;
                }
                Frame::Credit(id, items) => {
                    if let Some(Running { credits, .. }) = self.client.running.lock().get(&id) {
                        credits.add_permits(
                            (items as usize)
                                .min((WINDOW as usize).saturating_sub(credits.available_permits())),
                        );
                    }
                }
                Frame::Cancel(id) => {
                    drop(self.client.running.lock().get_mut(&id).map(|running| running.cancel.take()))
                }
                Frame::Response(..) | Frame::Item(..) => {
                    return Err(broken("it sent an answer on the asking side"));
                }
            }
        }
    }

    async fn on_request(&mut self, id: u64, request: Option<Request>, size: usize) -> Result<()> {
        if id < self.next_id || id == u64::MAX || self.client.running.lock().len() >= IN_FLIGHT {
            return Err(broken("it repeated a request id, or has too many requests in flight"));
        }
        self.next_id = id + 1;
        let room =
            self.room.clone().acquire_many_owned(size.min(BYTES_IN_FLIGHT) as u32).await.map_err(closed)?;
        let response = match request {
            Some(Request::Ping) => Response::Done,
            Some(Request::Open(offer)) => return self.on_open(id, &offer).await,
            Some(Request::Sealed(channel, sealed)) => match self.on_sealed(id, channel, sealed, room)? {
                true => return Ok(()),
                false => Response::Failed(
                    Code::NotFound.because("the channel is closed, or its agent is no longer here"),
                ),
            },
            Some(request) => {
                self.on_service(id, request, room);
                return Ok(());
            }
            None => {
                Response::Failed(Code::NotUnderstood.because("this node does not know that kind of request"))
            }
        };
        self.client.respond(id, response).await
    }

    async fn on_open(&mut self, id: u64, offer: &Offer) -> Result<()> {
        let (live, channel) = match self.listener.handler.open(&self.client, id, offer) {
            Ok(opened) => opened,
            Err(declined) => return self.client.respond(id, declined).await,
        };
        let sealer = Arc::new(Mutex::new(live.sealer));
        let effort = Arc::new(Effort::new());
        self.channels.insert(id, Accepted { channel, opener: live.opener, sealer: sealer.clone(), effort });
        let credits = Arc::new(Semaphore::new(0));
        Responder { client: self.client.clone(), id, sealer, credits, busy: Mutex::default() }
            .send(Reply::Done, true)
            .await
    }

    /// Returns whether the request reached its agent.
    fn on_sealed(&mut self, id: u64, channel: u64, sealed: Blob, room: OwnedSemaphorePermit) -> Result<bool> {
        let Some(accepted) = self.channels.get_mut(&channel) else { return Ok(false) };
        let plaintext =
            accepted.opener.open(id, sealed).map_err(|_| broken("it sent a frame that does not decrypt"))?;
        let Some(caller) = self.listener.handler.caller(&self.client, &accepted.channel) else {
            return Ok(false);
        };
        let (credits, cancelled) = self.client.begin(id);
        let busy = Mutex::new(Some(self.listener.drain.hold()));
        let responder =
            Responder { client: self.client.clone(), id, sealer: accepted.sealer.clone(), credits, busy };
        let listener = self.listener.clone();
        let is_small = plaintext.len() <= SMALL_REQUEST;
        let mut request = Box::pin(async move {
            let answer = async {
                let unknown = |_| Code::NotUnderstood.because("the agent does not know that kind of request");
                let ask = cbor::from_slice(&plaintext).map_err(unknown)?;
                drop(plaintext);
                // Boxed, as the runtime copies a task several times.
                Box::pin(listener.handler.ask(caller, ask, &responder)).await
            };
            let reply = cancellable(cancelled, answer).await.unwrap_or_else(Reply::Failed);
            if let Err(error) = responder.send(reply, true).await {
                let _ = responder.send(Reply::Failed(error), true).await;
            }
            if listener.drain.has_begun() {
                responder.client.sender.written().await;
            }
            drop(room);
        });
        let tasks = &self.listener.tasks;
        if is_small && accepted.effort.is_light() {
            // Most such requests end here. One that has to wait is polled again by its task.
            if accepted.effort.start(request.as_mut(), &mut Context::from_waker(Waker::noop())).is_pending() {
                tasks.spawn_unstoppable(request);
            }
            return Ok(true);
        }
        let effort = accepted.effort.clone();
        tasks.spawn_unstoppable(async move {
            if poll_fn(|cx| Poll::Ready(effort.start(request.as_mut(), cx))).await.is_pending() {
                request.await;
            }
        });
        Ok(true)
    }

    fn on_service(&self, id: u64, request: Request, room: OwnedSemaphorePermit) {
        let listener = self.listener.clone();
        let client = self.client.clone();
        let (_, cancelled) = self.client.begin(id);
        let callers = match request {
            Request::Document(_) => self
                .channels
                .iter()
                .filter_map(|(_, accepted)| listener.handler.caller(&client, &accepted.channel))
                .collect(),
            _ => Vec::new(),
        };
        self.listener.tasks.spawn_unstoppable(async move {
            // A watch only waits, and a deposit's bytes are counted already.
            let light = matches!(request, Request::Watch | Request::Deposit(..));
            let _turn = if light { None } else { client.services.acquire().await.ok() };
            let response = cancellable(cancelled, listener.handler.request(&client, callers, request)).await;
            if let Err(error) = client.respond(id, response.unwrap_or_else(Response::Failed)).await {
                let _ = client.respond(id, Response::Failed(error)).await;
            }
            drop(room);
        });
    }
}

async fn cancellable<T>(
    cancelled: oneshot::Receiver<()>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        _ = cancelled => Err(Code::Cancelled.because("the caller gave up")),
        result = work => result,
    }
}

impl Client {
    fn begin(&self, id: u64) -> (Arc<Semaphore>, oneshot::Receiver<()>) {
        let credits = Arc::new(Semaphore::new(WINDOW as usize));
        let (cancel, cancelled) = oneshot::channel();
        self.running.lock().insert(id, Running { cancel: Some(cancel), credits: credits.clone() });
        (credits, cancelled)
    }

    async fn respond(&self, id: u64, response: Response) -> Result<()> {
        let room = self.sender.reserve(cbor::size_of(&response)).await?;
        self.running.lock().remove(&id);
        self.sender.send(room, &Frame::Response(id, response));
        Ok(())
    }
}

impl Responder {
    /// For a request that has no end of its own: a stopping node does not wait for it.
    pub(crate) fn let_drain_end(&self) {
        self.busy.lock().take();
    }

    /// Sends a reply that more will follow, once the caller has room for it.
    pub(crate) async fn item(&self, reply: Reply) -> Result<()> {
        self.credits.acquire().await.map_err(closed)?.forget();
        self.send(reply, false).await
    }

    async fn send(&self, reply: Reply, last: bool) -> Result<()> {
        let room = self.client.sender.reserve(cbor::size_of(&reply)).await?;
        if last {
            self.client.running.lock().remove(&self.id);
        }
        let mut sealer = self.sealer.lock();
        let sealed = sealer.seal(self.id, &reply)?;
        let frame = if last {
            Frame::Response(self.id, Response::Sealed(sealed))
        } else {
            Frame::Item(self.id, sealed)
        };
        self.client.sender.send(room, &frame);
        Ok(())
    }
}
