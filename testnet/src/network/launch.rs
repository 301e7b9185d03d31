//! Starting one node, for the first time or again.

use std::{net::IpAddr, sync::Arc};

use keryx_node::{Code, Result};

use super::{Running, Testnet};
use crate::{
    Mode,
    member::{Member, Order, Spec, process::Process},
    model::SharedModel,
    namespaces::Internet,
    roles::Kind,
};

impl Testnet {
    pub(super) async fn populate(&self, node: usize) -> Result<()> {
        let roles = self.plan().nodes[node].agents.clone();
        let services = self.plan().agents(&Kind::Service);
        self.patiently(node, Order::Populate(roles, services.iter().map(|(_, role)| role.did).collect()))
            .await?;
        // With no other node that can be dialled, nobody else can hold its records.
        let holds = |other: usize| {
            other != node && self.layout().groups[self.plan().nodes[other].group].can_be_dialled()
        };
        if (0..self.size()).any(holds) || !self.layout().join.is_empty() {
            self.patiently(node, Order::Published).await?;
        }
        Ok(())
    }

    /// In a task, so that closing waits for it even if the caller does not.
    pub(super) async fn launch(&self, node: usize) -> Result<()> {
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
        let inner = &*self.0;
        let state = &self.0.nodes[node];
        let layout = &inner.layout;
        let planned = &inner.plan.nodes[node];
        let group = &layout.groups[planned.group];
        if layout.mode == Mode::Namespaces && state.lock().machine.is_none() {
            let machine =
                inner.internet.get_or_try_init(Internet::new).await?.machine(node, group.nat).await?;
            state.lock().machine = Some(Arc::new(machine));
        }
        let machine = state.lock().machine.clone();
        let socket = state.lock().socket;
        let ip: IpAddr = machine.as_ref().map_or(layout.listen, |machine| machine.address);
        let hosts = planned.joins.iter().filter_map(|host| self.address(*host));
        let spec = Spec {
            home: self.home(node),
            seed: planned.seed,
            network: layout.network.clone(),
            socket: socket.unwrap_or((ip, 0).into()),
            hidden: group.hidden,
            quic: layout.quic,
            join: if planned.joins.is_empty() { layout.join.clone() } else { hosts.collect() },
            serve: group.serve.iter().map(ToString::to_string).collect(),
            limits: layout.limits.clone(),
            negotiation: group.negotiation,
            policy: group.policy.clone(),
            folder: layout.folder.clone(),
            api: layout.api,
            has_model: inner.shared_model.is_some(),
        };
        let command =
            machine.map_or_else(|| layout.command.clone(), |machine| machine.command(&layout.command));
        let services = inner.plan.agents(&Kind::Service);
        let model = SharedModel::handle(
            inner.shared_model.clone(),
            node,
            services.iter().position(|(home, _)| *home == node),
        );
        let start = async |spec| match layout.mode {
            Mode::Memory | Mode::Loopback => {
                Member::start(spec, inner.fabric.clone(), model.clone()).await.map(Running::Here)
            }
            _ => Process::start(&command, spec, model.clone()).await.map(Running::Apart),
        };
        let running = match start(spec.clone()).await {
            // Something else has taken its port meanwhile.
            Err(_) if socket.is_some() => start(Spec { socket: (ip, 0).into(), ..spec }).await?,
            running => running?,
        };
        state.lock().running = Some(Arc::new(running));
        let (socket, address) = self.ask(node, Order::Address).await?;
        let state = &mut *state.lock();
        state.socket = Some(socket);
        state.address = address;
        Ok(())
    }
}
