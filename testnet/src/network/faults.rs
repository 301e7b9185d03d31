//! What can be done to a running testnet.

use keryx_node::{Code, Result, unstable::Misbehaviour};

use super::{Testnet, stop};
use crate::{
    MisbehaviourKind, Mode, Shape,
    fabric::{Condition, LONGEST_DELAY},
    member::Order,
};

impl Testnet {
    /// Stops nodes without warning. One in a process of its own gets SIGKILL. A number that
    /// names no node that is up is passed over.
    pub async fn crash(&self, nodes: &[usize]) {
        let taken = nodes.iter().filter_map(|node| self.0.nodes.get(*node)?.lock().running.take());
        let net = self.clone();
        let taken = taken.collect::<Vec<_>>();
        // In a task, so that closing waits for it even if the caller does not.
        let _ = tokio::spawn(async move {
            let _busy = net.0.closed.read().await;
            stop(taken).await;
        })
        .await;
    }

    /// Starts those of these nodes that are down, with what they had stored.
    pub async fn restart(&self, nodes: &[usize]) -> Result<()> {
        self.check_nodes(nodes)?;
        let down: Vec<_> =
            (0..self.size()).filter(|node| nodes.contains(node) && !self.is_up(*node)).collect();
        self.each(&down, async |node| self.launch(node).await).await?;
        self.apply_conditions().await?;
        for node in down {
            let net = self.clone();
            let misbehaviour = self.0.nodes[node].lock().misbehaviour.clone();
            if let Some(misbehaviour) = misbehaviour {
                self.ask::<()>(node, Order::Misbehave(misbehaviour)).await?;
            }
            // It may be cut off, and then publishes its agents later.
            tokio::spawn(async move { net.populate(node).await });
        }
        Ok(())
    }

    /// Cuts these nodes off from all others, in place of any earlier partition. With none, it heals.
    pub async fn partition(&self, nodes: &[usize]) -> Result<()> {
        self.check_nodes(nodes)?;
        self.set_conditions(|node, condition| condition.apart = nodes.contains(&node)).await
    }

    /// Gives the connections of these nodes latency and loss.
    pub async fn shape(&self, nodes: &[usize], shape: Shape) -> Result<()> {
        self.check_nodes(nodes)?;
        if shape.latency.max(shape.jitter) > LONGEST_DELAY || !(0.0..=1.0).contains(&shape.loss) {
            return Err(Code::InvalidInput
                .because("latency and jitter are at most a minute, and loss is from 0 to 1"));
        }
        self.set_conditions(|node, condition| {
            condition.shape = if nodes.contains(&node) { shape } else { condition.shape }
        })
        .await
    }

    /// Has these nodes misbehave together in these ways, or with none behave again.
    pub async fn misbehave(&self, nodes: &[usize], ways: &[MisbehaviourKind]) -> Result<()> {
        self.check_nodes(nodes)?;
        let mut named = if ways.contains(&MisbehaviourKind::Misroute) { nodes.to_vec() } else { Vec::new() };
        // An answer has room for twenty, and those that crowd a key do most harm.
        named.sort_by_key(|node| self.layout().groups[self.plan().nodes[*node].group].crowd.is_none());
        let misbehaviour = Misbehaviour {
            drops_mail: ways.contains(&MisbehaviourKind::DropMail),
            serves_stale: ways.contains(&MisbehaviourKind::StaleRecords),
            forges: ways.contains(&MisbehaviourKind::ForgeRecords),
            accomplices: named.into_iter().filter_map(|node| self.address(node)).collect(),
        };
        for state in nodes.iter().filter_map(|node| self.0.nodes.get(*node)) {
            state.lock().misbehaviour = (!ways.is_empty()).then(|| misbehaviour.clone());
        }
        self.tell(nodes, Order::Misbehave(misbehaviour)).await
    }

    fn check_nodes(&self, nodes: &[usize]) -> Result<()> {
        let Some(node) = nodes.iter().find(|node| **node >= self.size()) else { return Ok(()) };
        let last = self.size() - 1;
        Err(Code::InvalidInput
            .because(format_args!("the testnet has no node {node}; they are numbered 0 to {last}")))
    }

    async fn set_conditions(&self, change: impl Fn(usize, &mut Condition)) -> Result<()> {
        if self.layout().quic {
            return Err(Code::InvalidInput.because("with `quic`, connections cannot be cut or slowed"));
        }
        self.0.nodes.iter().enumerate().for_each(|(node, state)| change(node, &mut state.lock().condition));
        self.apply_conditions().await
    }

    async fn apply_conditions(&self) -> Result<()> {
        let all: Vec<_> = self
            .0
            .nodes
            .iter()
            .map(|state| state.lock())
            .filter_map(|state| Some((state.socket?, state.condition)))
            .collect();
        self.0.fabric.set(&all);
        match self.layout().mode {
            Mode::Memory | Mode::Loopback => Ok(()),
            _ => self.tell(&self.layout().members(&[]), Order::Conditions(all)).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Layout;

    #[tokio::test]
    async fn a_fault_that_could_not_be_applied_is_refused() {
        let net = Testnet::new(Layout::hosted(2)).unwrap();
        let refusals = [
            (net.restart(&[2]).await, "no node 2"),
            (net.partition(&[0, 2]).await, "no node 2"),
            (net.shape(&[2], Shape::default()).await, "no node 2"),
            (net.misbehave(&[2], &[MisbehaviourKind::DropMail]).await, "no node 2"),
            (net.shape(&[0], Shape { latency: Duration::MAX, ..Shape::default() }).await, "a minute"),
            (net.shape(&[0], Shape { loss: f64::NAN, ..Shape::default() }).await, "from 0 to 1"),
        ];
        for (outcome, cause) in refusals {
            assert!(outcome.unwrap_err().message().contains(cause), "{cause}");
        }
    }
}
