//! A process or an HTTP session of an MCP server for each caller, so that none sees another's state.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use keryx_node::{Code, Context, Did, Limits, Result};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    backend::Backend,
    mcp::{
        catalog::{Catalog, Eras, Pinned},
        client::{Audience, Connection, Greeting, Source, Upstream},
        host::Host,
    },
};

/// When all places are taken, a session gives way after this part of its idle time: a minute by
/// default, which outlasts the pauses within one task.
const GIVES_WAY: u32 = 30;
/// How often idle sessions are looked for, at least.
const SWEEP: Duration = Duration::from_secs(10);
/// Of a host's capabilities and its id, as text. Real ones have a few hundred bytes.
const LARGEST_KIND: usize = 8192;

pub(super) struct Sessions {
    source: Arc<Source>,
    eras: OnceLock<Eras>,
    accepted: Arc<Catalog>,
    pub(super) is_shared: bool,
    most: usize,
    /// The limit that `most` comes from.
    limit: &'static str,
    idle: Duration,
    table: Mutex<Table>,
    sweeper: OnceLock<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct Table {
    owned: HashMap<Owner, Place>,
    /// It has carried no caller's request. It lists the tools and shows whether the server is up,
    /// until a caller takes it. If the server is shared, it is the only session and nobody takes it.
    spare: Option<Arc<Session>>,
}

/// What sets one of a caller's sessions apart. A legacy server learns what its client can do only once.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    /// Whether it is in the older of the server's two eras.
    is_legacy: bool,
    /// Those of the host, if it has any.
    capabilities: Option<serde_json::Value>,
    /// A host that can be asked has a session to itself, so that it gets no other host's questions.
    host: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Owner {
    Caller(Did, Kind),
    /// Outsiders behind one address have one DID, so each of their calls is on its own.
    OneCall(u128),
}

struct Place {
    session: Arc<Session>,
    is_stranger: bool,
}

pub(super) struct Session {
    pub(super) upstream: Upstream,
    /// Whether it is of the default kind.
    pub(super) is_plain: bool,
    /// Each session has its own, since a caller's requests may change the tools that it is offered.
    pub(super) pinned: Mutex<Pinned>,
    /// When the tools were last compared. It is held meanwhile, so that no call slips by.
    pub(super) compared: tokio::sync::Mutex<Option<Instant>>,
    used: Mutex<Instant>,
    /// Each subscription has a reference.
    listeners: Arc<()>,
}

/// A session that is in use, and so is not ended.
pub(super) struct Lease {
    session: Arc<Session>,
    owner: Option<Owner>,
    sessions: Weak<Sessions>,
}

impl Sessions {
    pub(super) fn new(
        source: Arc<Source>,
        backend: &Backend,
        limits: &Limits,
        accepted: Arc<Catalog>,
    ) -> Arc<Self> {
        Arc::new(Self {
            source,
            eras: accepted.eras.map_or_else(OnceLock::new, OnceLock::from),
            accepted,
            is_shared: backend.share_session,
            most: if backend.is_url() { limits.mcp_sessions } else { limits.mcp_processes },
            limit: if backend.is_url() { "mcp_sessions" } else { "mcp_processes" },
            idle: Duration::from_secs(limits.mcp_idle_secs),
            table: Mutex::default(),
            sweeper: OnceLock::new(),
        })
    }

    pub(super) fn eras(&self) -> Option<Eras> {
        self.eras.get().copied()
    }

    pub(super) fn learn_eras(&self, eras: Eras) -> Eras {
        *self.eras.get_or_init(|| eras)
    }

    /// A server gets a host in the host's own era if it can, as it would without Keryx.
    pub(super) fn kind(&self, eras: Eras, host: &Host) -> Result<Kind> {
        let is_legacy = eras == Eras::Both && host.is_legacy;
        if self.is_shared || !(is_legacy || eras == Eras::Legacy) {
            return Ok(Kind::default());
        }
        if !host.has_capabilities() {
            return Ok(Kind { is_legacy, ..Kind::default() });
        }
        if json!([host.capabilities, host.id]).to_string().len() > LARGEST_KIND {
            return Err(
                Code::TooLarge.because(format_args!("the host's capabilities are over {LARGEST_KIND} bytes"))
            );
        }
        Ok(Kind { is_legacy, capabilities: Some(host.capabilities.clone()), host: host.id.clone() })
    }

    /// The caller's own session. It gets one if it has none.
    pub(super) async fn own(self: &Arc<Self>, context: &Context, kind: Kind) -> Result<Lease> {
        self.take_place(context, kind, true).await
    }

    /// The same, but no other caller's gives way: that one's host would come back, and push out the next.
    pub(super) async fn for_listening(self: &Arc<Self>, context: &Context, kind: Kind) -> Result<Lease> {
        self.take_place(context, kind, false).await
    }

    /// For what leaves no state behind: the caller's own session if it has one, and else the spare if that will do.
    pub(super) async fn for_listing(self: &Arc<Self>, context: &Context, kind: Kind) -> Result<Lease> {
        let has_own = self.table.lock().owned.contains_key(&Owner::Caller(context.caller(), kind.clone()));
        if has_own || kind != Kind::default() { self.own(context, kind).await } else { Ok(self.spare()) }
    }

    pub(super) fn spare(self: &Arc<Self>) -> Lease {
        let session = self.table.lock().spare.get_or_insert_with(|| self.session(&Kind::default())).clone();
        self.lease(session, None)
    }

    pub(super) fn open_connection(&self, context: &Context, kind: Kind) -> Option<Arc<Connection>> {
        self.table.lock().owned.get(&Owner::Caller(context.caller(), kind))?.session.upstream.open()
    }

    /// Ends a session that was for one host alone.
    pub(super) fn close(&self, context: &Context, kind: Kind) {
        if kind.host.is_some() {
            let place = self.table.lock().owned.remove(&Owner::Caller(context.caller(), kind));
            if let Some(place) = place {
                tokio::spawn(async move { place.session.upstream.end().await });
            }
        }
    }

    async fn take_place(
        self: &Arc<Self>,
        context: &Context,
        kind: Kind,
        displaces_others: bool,
    ) -> Result<Lease> {
        if self.is_shared {
            return Ok(self.spare());
        }
        let owner = if context.is_anonymous() {
            Owner::OneCall(rand::random())
        } else {
            Owner::Caller(context.caller(), kind.clone())
        };
        let is_stranger = context.is_stranger();
        let (lease, displaced) = {
            let mut table = self.table.lock();
            let is_new = !table.owned.contains_key(&owner);
            let displaced =
                if is_new { self.make_room(&mut table, context, displaces_others)? } else { None };
            let is_plain = kind == Kind::default();
            let session = match table.owned.remove(&owner) {
                Some(place) if !place.session.upstream.has_failed() => place.session,
                Some(place) => table.spare.take_if(|_| is_plain).unwrap_or(place.session),
                None => table.spare.take_if(|_| is_plain).unwrap_or_else(|| self.session(&kind)),
            };
            table.owned.insert(owner.clone(), Place { session: session.clone(), is_stranger });
            (self.lease(session, Some(owner)), displaced)
        };
        if let Some(session) = displaced {
            session.upstream.end().await;
        }
        Ok(lease)
    }

    /// Ends every session as MCP asks. The work holds nothing else.
    pub(super) fn end_all(&self) -> impl Future<Output = ()> + use<> {
        let Table { owned, spare } = std::mem::take(&mut *self.table.lock());
        let all: Vec<_> = owned.into_values().map(|place| place.session).chain(spare).collect();
        async move {
            futures::future::join_all(all.iter().map(|session| session.upstream.end())).await;
        }
    }

    /// Whether some caller's session is connected.
    pub(super) fn any_is_up(&self) -> bool {
        self.table.lock().owned.values().any(|place| place.session.upstream.open().is_some())
    }

    /// After a failure to connect, a spare that connected earlier says nothing about the server.
    pub(super) fn doubt_spare(&self) {
        if !self.is_shared {
            self.table.lock().spare.take_if(|spare| spare.upstream.open().is_some());
        }
    }

    /// What differs from the accepted tools, in any session.
    pub(super) fn report(&self) -> Option<String> {
        let table = self.table.lock();
        let mut all = table.spare.iter().chain(table.owned.values().map(|place| &place.session));
        all.find_map(|session| session.pinned.lock().report())
    }

    /// Returns the session that has given way, if one had to. One caller gets a quarter of the places.
    /// Strangers get three quarters, and never that of a caller whom a rule names.
    fn make_room(
        &self,
        table: &mut Table,
        context: &Context,
        displaces_others: bool,
    ) -> Result<Option<Arc<Session>>> {
        let for_stranger = context.is_stranger();
        let is_own = |owner: &Owner| matches!(owner, Owner::Caller(caller, _) if *caller == context.caller());
        let has_its_share = table.owned.keys().filter(|owner| is_own(owner)).count() >= self.most.div_ceil(4);
        let strangers = table.owned.values().filter(|place| place.is_stranger).count();
        let is_over_share = for_stranger && strangers >= (self.most * 3 / 4).max(1);
        if table.owned.len() < self.most && !is_over_share && !has_its_share {
            return Ok(None);
        }
        let may_give_way = |owner: &Owner, place: &Place| {
            if is_own(owner) && !has_listener(&place.session) {
                return is_unused(&place.session, Duration::ZERO);
            }
            let is_allowed = is_own(owner) || !has_its_share && (place.is_stranger || !for_stranger);
            displaces_others && is_allowed && is_unused(&place.session, self.idle / GIVES_WAY)
        };
        let candidates = table.owned.iter().filter(|(owner, place)| may_give_way(owner, place));
        let first = candidates.min_by_key(|(_, place)| (!place.is_stranger, *place.session.used.lock()));
        let Some(owner) = first.map(|(owner, _)| owner.clone()) else {
            let full =
                if has_its_share { "this caller has as many sessions" } else { "it has as many callers" };
            return Err(Code::Overloaded.because(format_args!(
                "the MCP server is busy: {full} as it may (limits.{}); try again later",
                self.limit
            )));
        };
        Ok(table.owned.remove(&owner).map(|place| place.session))
    }

    fn session(&self, kind: &Kind) -> Arc<Session> {
        let audience = match &kind.capabilities {
            _ if self.is_shared => Audience::Everyone,
            Some(_) => Audience::OneHost,
            None => Audience::OneCaller,
        };
        let greeting = Greeting {
            prefers_legacy: kind.is_legacy || self.eras() == Some(Eras::Legacy),
            capabilities: kind.capabilities.clone().unwrap_or_else(|| json!({})),
            audience,
        };
        Arc::new(Session {
            upstream: Upstream::new(self.source.clone(), greeting),
            is_plain: *kind == Kind::default(),
            pinned: Mutex::new(Pinned::new(self.accepted.clone())),
            compared: tokio::sync::Mutex::default(),
            used: Mutex::new(Instant::now()),
            listeners: Arc::default(),
        })
    }

    fn lease(self: &Arc<Self>, session: Arc<Session>, owner: Option<Owner>) -> Lease {
        let sessions = Arc::downgrade(self);
        if !self.is_shared {
            let pause = SWEEP.min(self.idle / 2);
            self.sweeper.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(sweep(sessions.clone(), pause))));
        }
        Lease { session, owner, sessions }
    }

    fn take_idle(&self) -> Vec<Arc<Session>> {
        let mut table = self.table.lock();
        let spare = table.spare.take_if(|session| is_unused(session, self.idle));
        let owned = table
            .owned
            .extract_if(|_, place| is_unused(&place.session, self.idle) && !has_listener(&place.session));
        owned.map(|(_, place)| place.session).chain(spare).collect()
    }
}

async fn sweep(sessions: Weak<Sessions>, pause: Duration) {
    loop {
        tokio::time::sleep(pause).await;
        let Some(idle) = sessions.upgrade().map(|sessions| sessions.take_idle()) else { return };
        futures::future::join_all(idle.iter().map(|session| session.upstream.end())).await;
    }
}

/// The table has one reference, and each lease another.
fn is_unused(session: &Arc<Session>, time: Duration) -> bool {
    Arc::strong_count(session) == 1 && session.used.lock().elapsed() >= time
}

fn has_listener(session: &Session) -> bool {
    Arc::strong_count(&session.listeners) > 1
}

impl Lease {
    /// While this is held the session is not ended for being idle, but it may give way.
    pub(super) fn into_listener(self) -> Arc<()> {
        self.session.listeners.clone()
    }
}

impl Deref for Lease {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.session.used.lock() = Instant::now();
        if let Some(owner @ Owner::OneCall(_)) = self.owner.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let session = self.session.clone();
            let sessions = self.sessions.clone();
            // It keeps its place until it has ended.
            runtime.spawn(async move {
                session.upstream.end().await;
                if let Some(sessions) = sessions.upgrade() {
                    sessions.table.lock().owned.remove(&owner);
                }
            });
        }
    }
}
