//! Agents that stand for something outside the node: a server of another protocol, or a program.

mod storage;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use futures::future::BoxFuture;
pub use keryx_discovery::TUNNEL_PREFIX;
use keryx_identity::Did;
use keryx_io::proxy::Proxy;
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::Document;
pub(crate) use storage::RESTORED;
pub use storage::{Rows, Storage};

use crate::{
    config::Config,
    limits::Limits,
    skill::{Context, ServedSkill, Skill},
    store::Store,
};

/// One kind of outside server. See [`Builder::bridge`](crate::Builder::bridge).
pub trait Bridge: Send + Sync + 'static {
    /// Reads the settings that an agent was [given](crate::AgentOptions::bridge). It is called at each
    /// start of the node, and to check settings, so it must not wait for the server or start it.
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>>;
}

/// The agent that a [`Server`] is opened for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Site {
    /// Its address.
    pub agent: Did,
    /// Its storage.
    pub storage: Storage,
    /// Its node's limits.
    pub limits: Limits,
    /// Its node's proxy settings.
    #[doc(hidden)]
    pub proxy: Proxy,
    /// Its node's home folder, which no confined program may reach.
    #[doc(hidden)]
    pub home: PathBuf,
}

/// An outside server, as its agent sees it. It is dropped when the agent's settings name another.
pub trait Server: Send + Sync + 'static {
    /// The skills that it gives the agent.
    fn skills(self: Arc<Self>) -> Vec<Skill> {
        Vec::new()
    }

    /// What it is for, unless the operator says.
    fn description(&self) -> Option<String> {
        None
    }

    /// Whether natural language and documents go to [`Server::forward`] rather than to the model.
    fn understands(&self) -> bool {
        false
    }

    /// Whether a call of one of its skills may run another, so that a caller must be allowed all of them.
    fn chooses_skill(&self) -> bool {
        self.understands()
    }

    /// Passes on a request that the policy has let in: in natural language, or under `document`.
    fn forward<'a>(
        &'a self,
        _document: Option<&'a Document>,
        _request: Forwarded,
        _context: &'a Context,
    ) -> BoxFuture<'a, Result<Forwarded>> {
        Box::pin(async { Err(Code::NotUnderstood.because("the agent takes only calls of its skills")) })
    }

    /// Lets the outside server clean up, as the node stops. The node waits a few seconds for it.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// How many programs take its calls, if it is served by programs that attach themselves.
    fn programs(&self) -> Option<usize> {
        None
    }

    /// What the operator should know. It completes "the agent NAME …" in the node's status.
    fn warning(&self) -> Option<String> {
        None
    }
}

/// A request to a [`Server`], or its reply.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forwarded {
    /// Under a document with schemas, this is JSON.
    pub text: String,
    /// The server's own name for the conversation, if there is one.
    pub conversation: Option<String>,
}

/// An open server, with its skills ready to be served.
#[derive(Clone)]
pub(crate) struct Bridged {
    pub(crate) server: Arc<dyn Server>,
    pub(crate) skills: Vec<Arc<ServedSkill>>,
}

/// The kinds of outside server that a node's agents can stand for.
pub(crate) struct Bridges {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) home: PathBuf,
    pub(crate) kinds: BTreeMap<String, Box<dyn Bridge>>,
}

impl Bridges {
    pub(crate) fn open(&self, agent: Did, (kind, settings): &(String, String)) -> Result<Bridged> {
        let missing = || Code::InvalidInput.because(format_args!("this node has no {kind:?} bridge"));
        let limits = self.config.limits.clone();
        let proxy = self.config.proxy.clone();
        let site = Site {
            agent,
            storage: Storage::new(&self.store, &limits, agent),
            limits,
            proxy,
            home: self.home.clone(),
        };
        let server = self.kinds.get(kind).ok_or_else(missing)?.open(settings, site)?;
        let skills = server.clone().skills().into_iter().map(ServedSkill::new).collect::<Result<_>>()?;
        Ok(Bridged { server, skills })
    }
}
