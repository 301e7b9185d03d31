//! The answering end of a link: it opens each request and hands it to whatever serves it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use hashlink::LruCache;
use keryx_identity::{Blob, Did, Timestamp, cbor};
use keryx_messaging::{
    Code, Path, Result,
    channel::{self, Binding, ChannelError, Offer, Opener, Sealer},
};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::{
    framing::{self, Greeted, Io, Reader, Sender, broken, size_of},
    wire::{BYTES_IN_FLIGHT, Frame, IN_FLIGHT, Reply, Request, Response, SMALL_REQUEST, WINDOW},
};
use crate::{
    agent::AgentState,
    core::Core,
    dispatch,
    mail::Logins,
    net::{
        Inbound,
        crowd::{Crowd, Source},
    },
    trust::Claims,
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

/// The node at the other end of a link.
pub(crate) struct Client {
    pub(crate) peer: PeerId,
    pub(crate) path: Path,
    pub(crate) binding: Binding,
    pub(crate) max_frame: usize,
    pub(crate) logins: Arc<Logins>,
    pub(crate) services: Semaphore,
    sender: Sender,
    running: Mutex<HashMap<u64, Running>>,
}

struct Running {
    /// Dropping it cancels the request.
    cancel: Option<oneshot::Sender<()>>,
    credits: Arc<Semaphore>,
}

/// Who asks whom, and how.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) did: Did,
    /// What it has shown on this channel.
    pub(crate) claims: Arc<Mutex<Arc<Claims>>>,
    pub(crate) agent: Arc<AgentState>,
    pub(crate) node: PeerId,
    pub(crate) path: Path,
}

/// Sends the replies to one sealed request.
pub(crate) struct Responder {
    client: Arc<Client>,
    id: u64,
    sealer: Arc<Mutex<Sealer>>,
    credits: Arc<Semaphore>,
}

struct Accepted {
    caller: Did,
    claims: Arc<Mutex<Arc<Claims>>>,
    agent: Weak<AgentState>,
    opener: Opener,
    sealer: Arc<Mutex<Sealer>>,
}

impl Accepted {
    /// None once its agent is no longer served.
    fn caller(&self, client: &Client) -> Option<Caller> {
        let agent = self.agent.upgrade().filter(|agent| agent.is_serving())?;
        Some(Caller {
            did: self.caller,
            claims: self.claims.clone(),
            agent,
            node: client.peer,
            path: client.path,
        })
    }
}

/// Serves every link that peers open.
pub(crate) async fn accept(core: Arc<Core>, mut inbound: mpsc::Receiver<Inbound>) {
    let mut open: HashMap<PeerId, Weak<()>> = HashMap::new();
    let unfinished = Crowd::new(UNFINISHED_FRAMES.saturating_mul(core.config.limits.frame_bytes()));
    while let Some(Inbound { peer, connection, stream }) = inbound.recv().await {
        if open.len() == open.capacity() {
            open.retain(|_, links| links.strong_count() > 0);
        }
        let count = open.get(&peer).and_then(Weak::upgrade).unwrap_or_default();
        open.insert(peer, Arc::downgrade(&count));
        if Arc::strong_count(&count) <= LINKS_PER_PEER {
            let unfinished = Some((unfinished.clone(), Source::of(&connection.address)));
            let served = serve(core.clone(), Box::new(stream.compat()), peer, connection.path, unfinished);
            core.tasks.spawn(async move {
                served.await;
                drop(count);
            });
        }
    }
}

pub(super) async fn serve(
    core: Arc<Core>,
    io: Box<dyn Io>,
    peer: PeerId,
    path: Path,
    unfinished: Option<(Arc<Crowd>, Source)>,
) {
    let served = async {
        let Greeted { ours, theirs, mut reader, sender, writer } = framing::greet(io, &core.config).await?;
        reader.unfinished = unfinished;
        let binding = Binding::new(&peer.to_bytes(), &core.net.id.to_bytes(), &ours.nonce);
        let (logins, services, running) =
            (Arc::default(), Semaphore::new(SERVICES_AT_ONCE), Mutex::default());
        let client = Arc::new(Client {
            peer,
            path,
            binding,
            max_frame: theirs.max_frame,
            logins,
            services,
            sender,
            running,
        });
        let room = Arc::new(Semaphore::new(REQUEST_BYTES));
        let mut server =
            Server { core: core.clone(), client, channels: LruCache::new(CHANNELS), next_id: 0, room };
        tokio::select! {
            ended = server.read(reader) => ended,
            ended = writer.run() => ended,
        }
    };
    let ended = served.await;
    tracing::debug!(%peer, cause = ended.err().map(tracing::field::display), "an incoming link ended");
}

struct Server {
    core: Arc<Core>,
    client: Arc<Client>,
    channels: LruCache<u64, Accepted>,
    next_id: u64,
    room: Arc<Semaphore>,
}

impl Drop for Server {
    /// Nobody is left to hear the answers.
    fn drop(&mut self) {
        self.client.running.lock().clear();
    }
}

impl Server {
    async fn read(&mut self, mut reader: Reader) -> Result<()> {
        loop {
            let (frame, size) = match tokio::time::timeout(IDLE, reader.next()).await {
                Ok(frame) => frame?,
                Err(_) if self.client.running.lock().is_empty() => return Ok(()),
                Err(_) => continue,
            };
            match frame {
                Frame::Request(id, request) => self.on_request(id, request, size).await?,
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
            self.room.clone().acquire_many_owned(size.min(BYTES_IN_FLIGHT) as u32).await.map_err(broken)?;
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
        let Some(agent) = self.core.agents.serving(&offer.header.to) else {
            let gone = Code::NotFound.because("its node no longer serves it");
            return self.client.respond(id, Response::Failed(gone)).await;
        };
        let secrets = agent.secrets();
        let live = match channel::accept_live(
            self.core.local(&secrets),
            offer,
            self.client.binding,
            id,
            Timestamp::now(),
        ) {
            Ok(live) => live,
            Err(error) => {
                let current = agent.record().filter(|_| error == ChannelError::UnknownPrekey);
                let response = current.map_or_else(
                    || Response::Failed(error.into()),
                    |record| Response::Outdated(record.bytes().clone()),
                );
                return self.client.respond(id, response).await;
            }
        };
        agent.couriers.nudge(&live.peer);
        let sealer = Arc::new(Mutex::new(live.sealer));
        self.channels.insert(
            id,
            Accepted {
                caller: live.peer,
                claims: Arc::new(Mutex::new(Claims::none(live.peer))),
                agent: Arc::downgrade(&agent),
                opener: live.opener,
                sealer: sealer.clone(),
            },
        );
        Responder { client: self.client.clone(), id, sealer, credits: Arc::new(Semaphore::new(0)) }
            .send(Reply::Done, true)
            .await
    }

    /// Returns whether the request reached its agent.
    fn on_sealed(&mut self, id: u64, channel: u64, sealed: Blob, room: OwnedSemaphorePermit) -> Result<bool> {
        let Some(accepted) = self.channels.get_mut(&channel) else { return Ok(false) };
        let plaintext = accepted.opener.open(id, sealed).map_err(broken)?;
        let Some(caller) = accepted.caller(&self.client) else { return Ok(false) };
        let (credits, cancelled) = self.client.begin(id);
        let responder =
            Responder { client: self.client.clone(), id, sealer: accepted.sealer.clone(), credits };
        let (core, busy) = (self.core.clone(), self.core.drain.hold());
        self.core.tasks.spawn_unstoppable(async move {
            let answer = async {
                let unknown = |_| Code::NotUnderstood.because("the agent does not know that kind of request");
                let ask = cbor::from_slice(&plaintext).map_err(unknown)?;
                drop(plaintext);
                // Boxed, as the runtime copies a task several times.
                Box::pin(dispatch::ask(&core, caller, ask, &responder)).await
            };
            let reply = cancellable(cancelled, answer).await.unwrap_or_else(Reply::Failed);
            if let Err(error) = responder.send(reply, true).await {
                let _ = responder.send(Reply::Failed(error), true).await;
            }
            if core.drain.has_begun() {
                responder.client.sender.written().await;
            }
            drop((room, busy));
        });
        Ok(true)
    }

    fn on_service(&self, id: u64, request: Request, room: OwnedSemaphorePermit) {
        let (core, client, (_, cancelled)) = (self.core.clone(), self.client.clone(), self.client.begin(id));
        let callers = match request {
            Request::Document(_) => {
                self.channels.iter().filter_map(|(_, accepted)| accepted.caller(&client)).collect()
            }
            _ => Vec::new(),
        };
        self.core.tasks.spawn_unstoppable(async move {
            // A watch only waits, and a deposit's bytes are counted already.
            let light = matches!(request, Request::Watch | Request::Deposit(..));
            let _turn = if light { None } else { client.services.acquire().await.ok() };
            let response = cancellable(cancelled, dispatch::request(&core, &client, callers, request)).await;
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
        let (credits, (cancel, cancelled)) = (Arc::new(Semaphore::new(WINDOW as usize)), oneshot::channel());
        self.running.lock().insert(id, Running { cancel: Some(cancel), credits: credits.clone() });
        (credits, cancelled)
    }

    async fn respond(&self, id: u64, response: Response) -> Result<()> {
        let room = self.sender.reserve(size_of(&response)).await?;
        self.running.lock().remove(&id);
        self.sender.send(room, &Frame::Response(id, response));
        Ok(())
    }
}

impl Responder {
    /// Sends a reply that more will follow, once the caller has room for it.
    pub(crate) async fn item(&self, reply: Reply) -> Result<()> {
        self.credits.acquire().await.map_err(broken)?.forget();
        self.send(reply, false).await
    }

    async fn send(&self, reply: Reply, last: bool) -> Result<()> {
        let room = self.client.sender.reserve(size_of(&reply)).await?;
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
