//! The way from a link to a session, which outlasts a restart of the node.
//!
//! A link ends up in a list of processes and in a browser's history, so it holds no lasting secret. While the
//! node is off, anyone on the machine can listen on its port, so a tab sends no lasting secret either. It
//! keeps a key in memory, and sends a token made of that key and a number that is new in each run.
//!
//! The key derives from the API's token and URL. The file therefore holds no secret, and a session is good
//! neither at another port nor after `api.token` has been replaced.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use data_encoding::HEXLOWER;
use hashlink::LruCache;
use hkdf::Hkdf;
use keryx_io::file::write_private;
use keryx_node::{Hash, Result, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::Sha256;
use tokio::sync::watch;

use super::port;
use crate::{
    api::ConsoleLink,
    endpoint::Endpoint,
    http::{is_secret, new_secret},
};

const FILE: &str = "console.sessions";
/// Long enough to copy it to another machine.
const LINK_LASTS: Duration = Duration::from_mins(5);
/// A tab that closes cannot say so, and its session must not stay open for good.
const SESSION_LASTS: Duration = Duration::from_hours(30 * 24);
/// Of links and of sessions, each: more than one person has tabs. The oldest makes room.
const KEPT: usize = 32;
/// The page derives tokens with the same label.
const TOKEN_LABEL: &[u8] = b"keryx console token";

/// Names a session. It is no secret.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SessionId(String);

/// When each session ends.
type Open = BTreeMap<SessionId, Timestamp>;

pub(crate) struct Sessions {
    endpoint: Endpoint,
    path: PathBuf,
    run: String,
    /// When each link was made, by the hash of its ticket.
    links: Mutex<LruCache<Hash, Instant>>,
    open: watch::Sender<Open>,
}

impl Sessions {
    /// The API's port must be bound already. A file that cannot be read costs only its sessions.
    pub(crate) fn load(home: &Path, endpoint: Endpoint) -> Self {
        let path = home.join(FILE);
        let mut open: Open =
            fs::read(&path).ok().and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default();
        if !open.is_empty() && port::is_shared_with_another_user(&endpoint.url) {
            tracing::warn!(
                "another user has a connection on the API's port, so the console's sessions have ended"
            );
            open.clear();
            let _ = fs::remove_file(&path);
        }
        Self {
            endpoint,
            path,
            run: new_secret(),
            links: Mutex::new(LruCache::new(KEPT)),
            open: watch::Sender::new(open),
        }
    }

    pub(crate) fn link(&self) -> ConsoleLink {
        let ticket = new_secret();
        self.links.lock().insert(Hash::of(ticket.as_bytes()), Instant::now());
        ConsoleLink { url: format!("{}/console/#ticket={ticket}", self.endpoint.url) }
    }

    /// The open session that `token` is of, in this run.
    pub(crate) fn find(&self, token: &str) -> Option<SessionId> {
        let id = SessionId(token.split_once('-')?.0.into());
        let ends = *self.open.borrow().get(&id)?;
        (Timestamp::now() < ends && is_secret(token, &self.token(&id))).then_some(id)
    }

    /// Waits until the session has been ended, or has run out.
    pub(crate) async fn ended(&self, id: &SessionId) {
        let mut open = self.open.subscribe();
        let left = open.borrow().get(id).map_or(Duration::ZERO, |ends| ends.since(Timestamp::now()));
        let _ = tokio::time::timeout(left, open.wait_for(|open| !open.contains_key(id))).await;
    }

    /// Anyone may know it, but nobody before the node has its port.
    pub(super) fn run(&self) -> &str {
        &self.run
    }

    pub(super) fn redeem(&self, ticket: &str) -> Option<SessionId> {
        let made = self.links.lock().remove(&Hash::of(ticket.as_bytes()));
        if made.is_none_or(|made| made.elapsed() >= LINK_LASTS) {
            return None;
        }
        let id = SessionId(format!("{:032x}", rand::random::<u128>()));
        let saved = self.change(|open| {
            if open.len() >= KEPT {
                let oldest = open.values().min().copied();
                open.retain(|_, ends| Some(*ends) != oldest);
            }
            open.insert(id.clone(), Timestamp::now() + SESSION_LASTS);
        });
        // A full disk is one of the things that a person opens the console to see.
        if let Err(error) = saved {
            tracing::warn!(%error, "the console's new session will not outlast a restart");
        }
        Some(id)
    }

    pub(super) fn key(&self, id: &SessionId) -> String {
        let parts = [self.endpoint.url.as_bytes(), id.0.as_bytes(), self.endpoint.token.as_bytes()];
        Hash::tagged("keryx console key", &parts).to_string()
    }

    pub(super) fn token(&self, id: &SessionId) -> String {
        let mut secret = [0; 32];
        let keys = Hkdf::<Sha256>::new(Some(self.run.as_bytes()), self.key(id).as_bytes());
        // It fails only for more than 8,160 bytes.
        let _ = keys.expand(TOKEN_LABEL, &mut secret);
        format!("{}-{}", id.0, HEXLOWER.encode(&secret))
    }

    pub(super) fn end(&self, id: &SessionId) -> Result<()> {
        self.change(|open| open.retain(|other, _| other != id))
    }

    pub(super) fn end_all(&self) -> Result<()> {
        self.links.lock().clear();
        self.change(Open::clear)
    }

    /// The change holds for this run even if it cannot be saved.
    fn change(&self, edit: impl FnOnce(&mut Open)) -> Result<()> {
        let mut saved = Ok(());
        self.open.send_modify(|open| {
            edit(open);
            saved = write_private(&self.path, json!(open).to_string().as_bytes());
        });
        if saved.is_err() {
            // The old file would bring an ended session back.
            let _ = fs::remove_file(&self.path);
        }
        saved
    }
}
