//! An agent that stands for an A2A server.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_io::http;
use keryx_node::{
    Context, Document, Result, Skill, SkillError,
    bridge::{Bridge, Forwarded, Server, Site},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpStream, sync::OnceCell, time::Instant};

use super::{Events, Method, Request, TUNNEL, caller::Caller, card, client::Client, sending::Sends, text};
use crate::{
    backend::{Backend, CallerInfo, Web, late},
    tunnel::{self, Event, Fault, NO_METHOD},
};

/// A send is followed this long after its caller was told that it is late, so that its task is not lost.
const FOLLOWED: Duration = Duration::from_hours(1);
const KNOCK: Duration = Duration::from_secs(3);

pub(crate) struct A2aBridge;

/// For a dry run, which reads no card.
struct Unread;

pub(super) struct A2a {
    pub(super) client: Arc<Client>,
    pub(super) site: Site,
    pub(super) sends: Sends,
    pub(super) timeout: Duration,
    pub(super) context_secret: OnceCell<String>,
    /// When the server last took a connection, unless it has refused one since.
    up: Mutex<Result<Option<Instant>, String>>,
}

struct Tunnel(Arc<A2a>);

impl Bridge for A2aBridge {
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>> {
        let backend = Backend::open(settings, &site)?;
        let mut web = Web::new(&backend)?;
        let timeout = backend.timeout();
        web.timeout = timeout + FOLLOWED;
        let Ok(pinned) = crate::json::read(&backend.pinned) else { return Ok(Arc::new(Unread)) };
        let client = Client::new(web, pinned, site.limits.clone(), backend.file_bytes);
        let sends = Sends::new(backend.rerun_repeats);
        let bridge =
            A2a { client, site, sends, timeout, context_secret: OnceCell::new(), up: Mutex::new(Ok(None)) };
        Ok(Arc::new(Opened(Arc::new(bridge))))
    }
}

impl Server for Unread {}

struct Opened(Arc<A2a>);

impl Server for Opened {
    fn skills(self: Arc<Self>) -> Vec<Skill> {
        let tunnel = Skill::tunnel(TUNNEL, "A2A", Tunnel(self.0.clone())).input(tunnel::request_schema());
        text::skills(&self.0).into_iter().chain([tunnel]).collect()
    }

    fn description(&self) -> Option<String> {
        let card = &self.0.client.pinned.card;
        Some(
            ["name", "description"]
                .iter()
                .filter_map(|field| card[field].as_str())
                .collect::<Vec<_>>()
                .join(": "),
        )
    }

    fn understands(&self) -> bool {
        true
    }

    fn forward<'a>(
        &'a self,
        document: Option<&'a Document>,
        request: Forwarded,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Forwarded>> {
        text::forward(&self.0, context.into(), document, request).boxed()
    }

    fn warning(&self) -> Option<String> {
        self.0.up.lock().as_ref().err().map(|cause| format!("cannot reach its A2A server: {cause}"))
    }
}

impl keryx_node::Backend for Tunnel {
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        let events = match crate::json::read::<Request>(&request) {
            Ok(request) => {
                let bridge = self.0.clone();
                tunnel::later(async move {
                    match request.method {
                        // The server chooses the skill.
                        Method::SendMessage | Method::SendStreamingMessage => {
                            context.clear_any(TUNNEL, &request.params).await?
                        }
                        Method::GetAgentCard => {}
                        _ => context.clear(TUNNEL, &request.params).await?,
                    }
                    let is_card =
                        matches!(request.method, Method::GetAgentCard | Method::GetExtendedAgentCard);
                    let events = bridge.answer(CallerInfo::from(&context), request).map(move |mut event| {
                        if matches!(&event, Event::Result(result) if !super::task::has_failed(result)) {
                            context.charge();
                        }
                        if is_card && let Event::Result(card) = &mut event {
                            card::retain_skills(card, |_| context.may_call_all());
                        }
                        event
                    });
                    Ok(events.boxed())
                })
            }
            Err(_) => tunnel::once(Err(Fault::new(NO_METHOD, "Method not found"))),
        };
        events.map(|event| Ok(json!(event))).boxed()
    }

    fn ready(&self) -> Option<BoxFuture<'_, Result<(), SkillError>>> {
        Some(self.0.ready().boxed())
    }
}

impl A2a {
    /// After a reboot the node may be up before the server, and mail must wait for both.
    pub(super) async fn ready(&self) -> Result<(), SkillError> {
        if matches!(*self.up.lock(), Ok(Some(seen)) if seen.elapsed() < KNOCK) {
            return Ok(());
        }
        let url = http::parse_url("its URL", &self.client.pinned.url)?;
        let address =
            (url.host_str().unwrap_or("").trim_matches(['[', ']']), url.port_or_known_default().unwrap_or(0));
        let knocked = tokio::time::timeout(KNOCK, TcpStream::connect(address))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        *self.up.lock() = knocked.as_ref().map(|_| Some(Instant::now())).map_err(ToString::to_string);
        knocked.map(drop).map_err(|_| "the A2A server is down".into())
    }

    /// Only the first event is timed: a task may work in silence.
    pub(super) fn answer(self: &Arc<Self>, caller: CallerInfo, request: Request) -> Events {
        let desk = Caller::new(self, caller);
        let timeout = self.timeout;
        let begin = async move {
            let mut events = desk.answer(request.checked()?).await?;
            Ok(stream::iter(events.next().await).chain(events).boxed())
        };
        tunnel::later(async move {
            tokio::time::timeout(timeout, begin).await.map_err(|_| late(timeout).about("the A2A server"))?
        })
    }

    /// So that the next request knocks first.
    pub(super) fn doubt(&self) {
        *self.up.lock() = Ok(None);
    }
}
