//! A process or an HTTP session of an MCP server for each caller, so that none sees another's state.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use keryx_node::{Code, Context, Did, Limits, Result};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    catalog::{Catalog, Pinned},
    upstream::Upstream,
};
use crate::backend::Backend;

/// When all places are taken, a session gives way after this part of its idle time: a minute by
/// default, which outlasts the pauses within one task.
const GIVES_WAY: u32 = 30;
/// How often idle sessions are looked for, at least.
const SWEEP: Duration = Duration::from_secs(10);

pub(super) struct Sessions {
    /// Never connected. Each session has a copy.
    upstream: Arc<Upstream>,
    accepted: Arc<Catalog>,
    is_shared: bool,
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Caller(Did),
    /// Outsiders behind one address have one DID, so each of their calls is on its own.
    OneCall(u128),
}

struct Place {
    session: Arc<Session>,
    is_stranger: bool,
}

pub(super) struct Session {
    pub(super) upstream: Arc<Upstream>,
    /// Each session has its own, since a caller's requests may change the tools that it is offered.
    pub(super) pinned: Mutex<Pinned>,
    /// When the tools were last compared. It is held meanwhile, so that no call slips by.
    pub(super) compared: tokio::sync::Mutex<Option<Instant>>,
    used: Mutex<Instant>,
}

/// A session that is in use, and so is not ended.
pub(super) struct Lease {
    session: Arc<Session>,
    owner: Option<Owner>,
    sessions: Weak<Sessions>,
}

impl Sessions {
    pub(super) fn new(backend: &Backend, limits: &Limits, accepted: Arc<Catalog>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            upstream: Upstream::new(backend, limits)?,
            accepted,
            is_shared: backend.share_session,
            most: if backend.is_url() { limits.mcp_sessions } else { limits.mcp_processes },
            limit: if backend.is_url() { "mcp_sessions" } else { "mcp_processes" },
            idle: Duration::from_secs(limits.mcp_idle_secs),
            table: Mutex::default(),
            sweeper: OnceLock::new(),
        }))
    }

    /// The caller's own session. It gets one if it has none.
    pub(super) async fn own(self: &Arc<Self>, context: &Context) -> Result<Lease> {
        if self.is_shared {
            return Ok(self.spare());
        }
        let owner = if context.is_anonymous() {
            Owner::OneCall(rand::random())
        } else {
            Owner::Caller(context.caller())
        };
        let is_stranger = context.is_stranger();
        let (lease, displaced) = {
            let mut table = self.table.lock();
            let is_new = !table.owned.contains_key(&owner);
            let displaced = if is_new { self.make_room(&mut table, is_stranger)? } else { None };
            let session = match table.owned.remove(&owner) {
                Some(place) if !place.session.upstream.has_failed() => place.session,
                Some(place) => table.spare.take().unwrap_or(place.session),
                None => table.spare.take().unwrap_or_else(|| self.session()),
            };
            table.owned.insert(owner, Place { session: session.clone(), is_stranger });
            (self.lease(session, Some(owner)), displaced)
        };
        if let Some(session) = displaced {
            session.upstream.end().await;
        }
        Ok(lease)
    }

    /// For what leaves no state behind: the caller's own session if it has one, and else the spare.
    pub(super) fn for_listing(self: &Arc<Self>, context: &Context) -> Lease {
        let owner = Owner::Caller(context.caller());
        let own = self.table.lock().owned.get(&owner).map(|place| place.session.clone());
        own.map_or_else(|| self.spare(), |session| self.lease(session, Some(owner)))
    }

    pub(super) fn spare(self: &Arc<Self>) -> Lease {
        let session = self.table.lock().spare.get_or_insert_with(|| self.session()).clone();
        self.lease(session, None)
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
        self.table.lock().owned.values().any(|place| place.session.upstream.is_up())
    }

    /// After a failure to connect, a spare that connected earlier says nothing about the server.
    pub(super) fn doubt_spare(&self) {
        if !self.is_shared {
            self.table.lock().spare.take_if(|spare| spare.upstream.is_up());
        }
    }

    /// What differs from the accepted tools, in any session.
    pub(super) fn report(&self) -> Option<String> {
        let table = self.table.lock();
        let mut all = table.spare.iter().chain(table.owned.values().map(|place| &place.session));
        all.find_map(|session| session.pinned.lock().report())
    }

    /// Returns the session that has given way, if one had to. Strangers get three quarters of the
    /// places, and never that of a caller whom a rule names.
    fn make_room(&self, table: &mut Table, for_stranger: bool) -> Result<Option<Arc<Session>>> {
        let strangers = table.owned.values().filter(|place| place.is_stranger).count();
        let is_over_share = for_stranger && strangers >= (self.most * 3 / 4).max(1);
        if table.owned.len() < self.most && !is_over_share {
            return Ok(None);
        }
        let may_give_way = |place: &Place| {
            (place.is_stranger || !for_stranger) && is_unused(&place.session, self.idle / GIVES_WAY)
        };
        let candidates = table.owned.iter().filter(|(_, place)| may_give_way(place));
        let first = candidates.min_by_key(|(_, place)| (!place.is_stranger, *place.session.used.lock()));
        let Some(owner) = first.map(|(owner, _)| *owner) else {
            return Err(Code::Overloaded.because(format_args!(
                "the MCP server has as many callers as it may (limits.{}); try again later",
                self.limit
            )));
        };
        Ok(table.owned.remove(&owner).map(|place| place.session))
    }

    fn session(&self) -> Arc<Session> {
        Arc::new(Session {
            upstream: self.upstream.another(),
            pinned: Mutex::new(Pinned::new(self.accepted.clone())),
            compared: tokio::sync::Mutex::default(),
            used: Mutex::new(Instant::now()),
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
        let owned = table.owned.extract_if(|_, place| is_unused(&place.session, self.idle));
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

/// As when its agent is removed, or given other settings. Without a runtime, the processes are killed at once.
impl Drop for Sessions {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(self.end_all());
        }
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
        if let Some(owner @ Owner::OneCall(_)) = self.owner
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
