//! A running testnet.

mod faults;
mod launch;
mod open_files;

use std::{fmt, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use keryx_io::file::io_error;
use keryx_node::{Code, Did, Node, Result, unstable::Misbehaviour};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::sync::{OnceCell, RwLock, watch};

use crate::{
    Layout, Mode,
    fabric::{Condition, Fabric},
    member::{Member, Order, process::Process, rpc::decode},
    model::SharedModel,
    namespaces::{Internet, Machine},
    plan::Plan,
};

/// Nodes that are given an order at once.
const AT_ONCE: usize = 16;
/// For one node to have its agents published.
const PUBLISHING: Duration = Duration::from_mins(10);

/// A network of real nodes, with their folders in a temporary one. It is cheap to clone.
#[derive(Clone)]
pub struct Testnet(Arc<Inner>);

/// What a testnet is doing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Progress {
    /// In a few words.
    pub task: String,
    /// How much of it is done.
    pub done: usize,
    /// How much there is.
    pub total: usize,
}

struct Inner {
    layout: Layout,
    plan: Plan,
    nodes: Vec<Mutex<NodeState>>,
    fabric: Arc<Fabric>,
    shared_model: Option<Arc<SharedModel>>,
    internet: OnceCell<Internet>,
    /// Shared by the nodes that are starting or stopping. True once the network is closed.
    closed: RwLock<bool>,
    progress: watch::Sender<Progress>,
    folder: TempDir,
}

#[derive(Default)]
struct NodeState {
    running: Option<Arc<Running>>,
    socket: Option<SocketAddr>,
    address: Option<String>,
    condition: Condition,
    misbehaviour: Option<Misbehaviour>,
    machine: Option<Arc<Machine>>,
}

enum Running {
    Here(Member),
    Apart(Process),
}

impl Testnet {
    /// Checks a layout, and works out each node's key and hosts. Nothing runs yet.
    pub fn new(layout: Layout) -> Result<Self> {
        Self::with(layout, None, watch::Sender::default())
    }

    /// Starts every node, and returns once every agent is published. [Close](Self::close) it even if this fails.
    pub async fn start(&self) -> Result<()> {
        open_files::make_room(self.layout())?;
        self.start_nodes().await.map_err(open_files::explain)
    }

    async fn start_nodes(&self) -> Result<()> {
        let all: Vec<_> = (0..self.size()).collect();
        self.begin("starting nodes", all.len());
        for wave in &self.0.plan.waves {
            self.each(wave, async |node| self.launch(node).await.inspect(|()| self.advance())).await?;
            // The first node has nobody to hold its record yet.
            let joined: Vec<_> =
                wave.iter().copied().filter(|node| !self.plan().nodes[*node].joins.is_empty()).collect();
            self.each(&joined, async |node| self.patiently(node, Order::Published).await).await?;
        }
        self.begin("publishing agents", all.len());
        self.each(&all, async |node| self.populate(node).await.inspect(|()| self.advance())).await.map(drop)
    }

    /// How many nodes it has, up or down.
    pub fn size(&self) -> usize {
        self.0.nodes.len()
    }

    /// A node that is up, in a mode where it runs in this process.
    pub fn node(&self, node: usize) -> Result<Node> {
        match &*self.running(node)? {
            Running::Here(member) => Ok(member.node.clone()),
            Running::Apart(_) => Err(Code::InvalidInput.because("the node runs in another process")),
        }
    }

    /// A node's home folder. With [`Layout::api`], programs and the `keryx` command find the node there.
    pub fn home(&self, node: usize) -> PathBuf {
        self.0.folder.path().join(node.to_string())
    }

    /// The address to join a node by, if it has listened.
    pub fn address(&self, node: usize) -> Option<String> {
        self.0.nodes.get(node)?.lock().address.clone()
    }

    /// The DIDs of a node's agents, the default one first.
    pub fn agents(&self, node: usize) -> Vec<Did> {
        let of = |node: &crate::plan::Planned| {
            [node.did].into_iter().chain(node.agents.iter().map(|role| role.did)).collect()
        };
        self.plan().nodes.get(node).map(of).unwrap_or_default()
    }

    /// Changes as its work goes on.
    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.0.progress.subscribe()
    }

    /// Stops every node, and deletes what they stored.
    pub async fn close(&self) {
        *self.0.closed.write().await = true;
        stop(self.0.nodes.iter().filter_map(|state| state.lock().running.take()).collect()).await;
        self.0.nodes.iter().for_each(|state| state.lock().machine = None);
        let _ = tokio::fs::remove_dir_all(self.0.folder.path()).await;
    }

    pub(crate) fn with(
        layout: Layout,
        shared_model: Option<Arc<SharedModel>>,
        progress: watch::Sender<Progress>,
    ) -> Result<Self> {
        layout.check()?;
        let folder = tempfile::Builder::new().prefix("keryx-testnet-").tempdir();
        Ok(Self(Arc::new(Inner {
            plan: Plan::new(&layout)?,
            nodes: (0..layout.size()).map(|_| Mutex::default()).collect(),
            fabric: Fabric::new(layout.mode == Mode::Memory),
            shared_model,
            internet: OnceCell::new(),
            closed: RwLock::new(false),
            progress,
            folder: folder.map_err(|error| io_error(&std::env::temp_dir(), error))?,
            layout,
        })))
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.0.plan
    }

    pub(crate) fn is_up(&self, node: usize) -> bool {
        self.running(node).is_ok()
    }

    pub(crate) fn misbehaves(&self, node: usize) -> bool {
        self.0.nodes[node].lock().misbehaviour.is_some()
    }

    /// The ids of the processes that its nodes run in.
    pub(crate) fn processes(&self) -> Vec<u32> {
        let apart = (0..self.size()).filter_map(|node| match &*self.running(node).ok()? {
            Running::Here(_) => None,
            Running::Apart(process) => process.id,
        });
        apart.chain([std::process::id()]).collect()
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, node: usize, order: Order) -> Result<T> {
        decode(match &*self.running(node)? {
            Running::Here(member) => member.execute(order).await?,
            Running::Apart(process) => process.execute(order).await?,
        })
    }

    /// Gives an order to those of these nodes that are up.
    pub(crate) async fn tell(&self, nodes: &[usize], order: Order) -> Result<()> {
        let tell = async |node| {
            self.patiently(node, order.clone())
                .await
                .or_else(|error| if self.is_up(node) { Err(error) } else { Ok(()) })
        };
        self.each(nodes, tell).await.map(drop)
    }

    pub(crate) async fn each<T>(
        &self,
        nodes: &[usize],
        work: impl AsyncFn(usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        let work = &work;
        let one =
            |node| async move { work(node).await.map_err(|error| error.about(format_args!("node {node}"))) };
        stream::iter(nodes.iter().copied()).map(one).buffered(AT_ONCE).try_collect().await
    }

    pub(crate) fn begin(&self, task: &str, total: usize) {
        self.0.progress.send_replace(Progress { task: task.into(), done: 0, total });
    }

    pub(crate) fn advance(&self) {
        self.0.progress.send_modify(|progress| progress.done += 1);
    }

    fn running(&self, node: usize) -> Result<Arc<Running>> {
        let running = self.0.nodes.get(node).and_then(|state| state.lock().running.clone());
        running.ok_or_else(|| {
            Code::NodeNotRunning.because(format_args!("the testnet has no node {node} that is up"))
        })
    }

    async fn patiently(&self, node: usize, order: Order) -> Result<()> {
        let late = |_| Code::Timeout.because("its agents were not published within ten minutes");
        tokio::time::timeout(PUBLISHING, self.ask(node, order)).await.map_err(late)?
    }
}

impl fmt::Debug for Testnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Testnet").field("layout", self.layout()).finish_non_exhaustive()
    }
}

async fn stop(all: Vec<Arc<Running>>) {
    let stop = |running: Arc<Running>| async move {
        match &*running {
            Running::Here(member) => member.stop().await,
            Running::Apart(process) => process.kill().await,
        }
    };
    futures::future::join_all(all.into_iter().map(stop)).await;
}
