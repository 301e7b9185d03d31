//! The tokens with which a skill's program uses the local API as its own agent. Each ends with its run.

use std::{collections::HashMap, sync::Arc};

use keryx_identity::Hash;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::sync::CancellationToken;

use super::{Context, Holding};

#[derive(Default)]
pub(crate) struct RunTokens {
    /// The local API's URL and port, if the node has one.
    api: Mutex<Option<(String, u16)>>,
    /// By the token's hash.
    live: Mutex<HashMap<Hash, Holder>>,
}

/// The run that has a token.
#[derive(Clone)]
pub(crate) struct Holder {
    pub(crate) agent: String,
    pub(crate) holding: Option<Arc<Holding>>,
    pub(crate) ended: CancellationToken,
}

/// Dropping it revokes it.
pub(super) struct RunToken {
    pub(super) url: String,
    pub(super) port: u16,
    pub(super) token: String,
    all: Arc<RunTokens>,
}

impl RunTokens {
    pub(crate) fn serve_at(&self, url: &str, port: u16) {
        *self.api.lock() = Some((url.into(), port));
    }

    pub(crate) fn find(&self, token: &str) -> Option<Holder> {
        self.live.lock().get(&Hash::of(token.as_bytes())).cloned()
    }

    /// Like any agent's token, it starts with that agent's name.
    pub(super) fn issue(self: &Arc<Self>, context: &Context) -> Option<RunToken> {
        let agent = context.rights.as_ref()?.agent();
        let (url, port) = self.api.lock().clone()?;
        let token =
            format!("{}.run-{:032x}", utf8_percent_encode(agent, NON_ALPHANUMERIC), rand::random::<u128>());
        let holder =
            Holder { agent: agent.into(), holding: context.holding.clone(), ended: CancellationToken::new() };
        self.live.lock().insert(Hash::of(token.as_bytes()), holder);
        Some(RunToken { url, port, token, all: self.clone() })
    }
}

impl Drop for RunToken {
    fn drop(&mut self) {
        let ended = self.all.live.lock().remove(&Hash::of(self.token.as_bytes()));
        ended.inspect(|holder| holder.ended.cancel());
    }
}
