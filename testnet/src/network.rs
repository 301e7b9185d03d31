//! A running testnet.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use keryx_node::{Code, Did, Node, Result, support::io_error, unstable::Vices};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::sync::{OnceCell, RwLock, watch};

use crate::{
    Layout, Mode, Shape, Vice,
    fabric::{Condition, Fabric},
    member::{Kind, Member, Order, Spec, process::Process, rpc::decode},
    model::Desk,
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
    seats: Vec<Mutex<Seat>>,
    fabric: Arc<Fabric>,
    desk: Option<Arc<Desk>>,
    internet: OnceCell<Internet>,
    /// Shared by the nodes that are starting or stopping. True once the network is closed.
    closed: RwLock<bool>,
    progress: watch::Sender<Progress>,
    folder: TempDir,
}

#[derive(Default)]
struct Seat {
    running: Option<Arc<Running>>,
    socket: Option<SocketAddr>,
    address: Option<String>,
    condition: Condition,
    vices: Option<Vices>,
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
        self.0.seats.len()
    }

    /// A node that is up, in a mode where it runs in this process.
    pub fn node(&self, node: usize) -> Result<Node> {
        match &*self.running(node)? {
            Running::Here(member) => Ok(member.node.clone()),
            Running::Apart(_) => Err(Code::InvalidInput.because("the node runs in another process")),
        }
    }

    /// The address to join a node by, if it has listened.
    pub fn address(&self, node: usize) -> Option<String> {
        self.0.seats.get(node)?.lock().address.clone()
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

    /// Stops nodes without warning. One in a process of its own gets SIGKILL.
    pub async fn crash(&self, nodes: &[usize]) {
        let taken = nodes.iter().filter_map(|node| self.0.seats.get(*node)?.lock().running.take());
        let (net, taken) = (self.clone(), taken.collect::<Vec<_>>());
        // In a task, so that closing waits for it even if the caller does not.
        let _ = tokio::spawn(async move {
            let _busy = net.0.closed.read().await;
            stop(taken).await;
        })
        .await;
    }

    /// Starts those of these nodes that are down, with what they had stored.
    pub async fn restart(&self, nodes: &[usize]) -> Result<()> {
        let down: Vec<_> =
            nodes.iter().copied().filter(|node| *node < self.size() && !self.is_up(*node)).collect();
        self.each(&down, async |node| self.launch(node).await).await?;
        self.apply_conditions().await?;
        for node in down {
            let (net, vices) = (self.clone(), self.0.seats[node].lock().vices.clone());
            if let Some(vices) = vices {
                self.ask::<()>(node, Order::Misbehave(vices)).await?;
            }
            // It may be cut off, and then publishes its agents later.
            tokio::spawn(async move { net.populate(node).await });
        }
        Ok(())
    }

    /// Cuts these nodes off from all others, in place of any earlier partition. With none, it heals.
    pub async fn partition(&self, nodes: &[usize]) -> Result<()> {
        self.set_conditions(|node, condition| condition.apart = nodes.contains(&node)).await
    }

    /// Gives the connections of these nodes latency and loss.
    pub async fn shape(&self, nodes: &[usize], shape: Shape) -> Result<()> {
        self.set_conditions(|node, condition| {
            condition.shape = if nodes.contains(&node) { shape } else { condition.shape }
        })
        .await
    }

    /// Has these nodes misbehave together in these ways, or with none behave again.
    pub async fn misbehave(&self, nodes: &[usize], ways: &[Vice]) -> Result<()> {
        let mut named: Vec<_> = nodes
            .iter()
            .copied()
            .filter(|node| *node < self.size() && ways.contains(&Vice::Misroute))
            .collect();
        // An answer has room for twenty, and those that crowd a key do most harm.
        named.sort_by_key(|node| self.layout().groups[self.plan().nodes[*node].group].crowd.is_none());
        let vices = Vices {
            drops_mail: ways.contains(&Vice::DropMail),
            serves_stale: ways.contains(&Vice::StaleRecords),
            forges: ways.contains(&Vice::ForgeRecords),
            accomplices: named.into_iter().filter_map(|node| self.address(node)).collect(),
        };
        for seat in nodes.iter().filter_map(|node| self.0.seats.get(*node)) {
            seat.lock().vices = (!ways.is_empty()).then(|| vices.clone());
        }
        self.tell(nodes, Order::Misbehave(vices)).await
    }

    /// Stops every node, and deletes what they stored.
    pub async fn close(&self) {
        *self.0.closed.write().await = true;
        stop(self.0.seats.iter().filter_map(|seat| seat.lock().running.take()).collect()).await;
        self.0.seats.iter().for_each(|seat| seat.lock().machine = None);
        let _ = tokio::fs::remove_dir_all(self.0.folder.path()).await;
    }

    pub(crate) fn with(
        layout: Layout,
        desk: Option<Arc<Desk>>,
        progress: watch::Sender<Progress>,
    ) -> Result<Self> {
        layout.check()?;
        let folder = tempfile::Builder::new().prefix("keryx-testnet-").tempdir();
        Ok(Self(Arc::new(Inner {
            plan: Plan::new(&layout)?,
            seats: (0..layout.size()).map(|_| Mutex::default()).collect(),
            fabric: Fabric::new(layout.mode == Mode::Memory),
            desk,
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
        self.0.seats[node].lock().vices.is_some()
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
            Running::Here(member) => member.obey(order).await?,
            Running::Apart(process) => process.obey(order).await?,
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
        let running = self.0.seats.get(node).and_then(|seat| seat.lock().running.clone());
        running.ok_or_else(|| {
            Code::NodeNotRunning.because(format_args!("the testnet has no node {node} that is up"))
        })
    }

    async fn patiently(&self, node: usize, order: Order) -> Result<()> {
        let late = |_| Code::Timeout.because("its agents were not published within ten minutes");
        tokio::time::timeout(PUBLISHING, self.ask(node, order)).await.map_err(late)?
    }

    async fn populate(&self, node: usize) -> Result<()> {
        let (roles, services) = (self.plan().nodes[node].agents.clone(), self.plan().agents(&Kind::Service));
        self.patiently(node, Order::Populate(roles, services.iter().map(|(_, role)| role.did).collect()))
            .await?;
        self.patiently(node, Order::Published).await
    }

    /// In a task, so that closing waits for it even if the caller does not.
    async fn launch(&self, node: usize) -> Result<()> {
        let net = self.clone();
        let launch = tokio::spawn(async move {
            match *net.0.closed.read().await {
                true => Err(Code::Cancelled.because("the testnet is closed")),
                false => net.launch_now(node).await,
            }
        });
        launch.await.map_err(|error| Code::Internal.because(error))?
    }

    async fn launch_now(&self, node: usize) -> Result<()> {
        let (inner, seat) = (&*self.0, &self.0.seats[node]);
        let (layout, planned) = (&inner.layout, &inner.plan.nodes[node]);
        let group = &layout.groups[planned.group];
        if layout.mode == Mode::Namespaces && seat.lock().machine.is_none() {
            let machine =
                inner.internet.get_or_try_init(Internet::new).await?.machine(node, group.nat).await?;
            seat.lock().machine = Some(Arc::new(machine));
        }
        let machine = seat.lock().machine.clone();
        let socket = seat.lock().socket;
        let ip: IpAddr = machine.as_ref().map_or(layout.listen, |machine| machine.address);
        let hosts = planned.joins.iter().filter_map(|host| self.address(*host));
        let spec = Spec {
            home: inner.folder.path().join(node.to_string()),
            seed: planned.seed,
            network: layout.network.clone(),
            socket: socket.unwrap_or((ip, 0).into()),
            hidden: group.hidden,
            quic: layout.quic,
            join: if planned.joins.is_empty() { layout.join.clone() } else { hosts.collect() },
            serve: group.serve.clone(),
            limits: layout.limits.clone(),
            negotiation: group.negotiation,
            has_model: inner.desk.is_some(),
        };
        let command =
            machine.map_or_else(|| layout.command.clone(), |machine| machine.command(&layout.command));
        let services = inner.plan.agents(&Kind::Service);
        let oracle =
            Desk::oracle(inner.desk.clone(), node, services.iter().position(|(home, _)| *home == node));
        let start = async |spec| match layout.mode {
            Mode::Memory | Mode::Loopback => {
                Member::start(spec, inner.fabric.clone(), oracle.clone()).await.map(Running::Here)
            }
            _ => Process::start(&command, spec, oracle.clone()).await.map(Running::Apart),
        };
        let running = match start(spec.clone()).await {
            // Something else has taken its port meanwhile.
            Err(_) if socket.is_some() => start(Spec { socket: (ip, 0).into(), ..spec }).await?,
            running => running?,
        };
        seat.lock().running = Some(Arc::new(running));
        let (socket, address) = self.ask(node, Order::Whereabouts).await?;
        let seat = &mut *seat.lock();
        (seat.socket, seat.address) = (Some(socket), address);
        Ok(())
    }

    async fn set_conditions(&self, change: impl Fn(usize, &mut Condition)) -> Result<()> {
        if self.layout().quic {
            return Err(Code::InvalidInput.because("with `quic`, connections cannot be cut or slowed"));
        }
        self.0.seats.iter().enumerate().for_each(|(node, seat)| change(node, &mut seat.lock().condition));
        self.apply_conditions().await
    }

    async fn apply_conditions(&self) -> Result<()> {
        let all: Vec<_> = self
            .0
            .seats
            .iter()
            .map(Mutex::lock)
            .filter_map(|seat| Some((seat.socket?, seat.condition)))
            .collect();
        self.0.fabric.set(&all);
        match self.layout().mode {
            Mode::Memory | Mode::Loopback => Ok(()),
            _ => self.tell(&self.layout().members(&[]), Order::Conditions(all)).await,
        }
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
