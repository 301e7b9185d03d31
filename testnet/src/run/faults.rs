//! The steps that change the network.

use std::{
    collections::VecDeque,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use keryx_node::Result;
use tokio::time::sleep;

use super::timeline::Run;
use crate::{
    Shape,
    dice::Dice,
    member::Order,
    report::Event,
    scenario::{Action, Step},
};

impl Run<'_> {
    pub(super) async fn fault(&self, step: &Step, dice: &mut Dice) -> Result<()> {
        let net = self.net;
        let mut nodes = self.net.layout().members(&step.of);
        net.begin(&step.name(), 0);
        if let Some(share) = step.share {
            nodes.retain(|node| step.action != Action::Crash || net.is_up(*node));
            nodes = dice.shuffled(nodes);
            nodes.truncate((share * nodes.len() as f64).round() as usize);
        }
        let touches = |node: &usize| match step.action {
            Action::Crash | Action::Churn | Action::Update => net.is_up(*node),
            Action::Restart => !net.is_up(*node),
            _ => true,
        };
        if ![Action::Wait, Action::Heal].contains(&step.action) && !nodes.iter().any(touches) {
            self.mark(step, Event::SKIPPED, None);
        }
        if step.action.is_fault() {
            self.mark(step, &step.action.word(), None);
        }
        match step.action {
            Action::Crash => {
                nodes.iter().for_each(|node| self.mark(step, "down", Some(*node)));
                net.crash(&nodes).await;
            }
            Action::Restart => {
                nodes
                    .iter()
                    .filter(|node| !net.is_up(**node))
                    .for_each(|node| self.mark(step, "up", Some(*node)));
                net.restart(&nodes).await?;
            }
            Action::Churn => self.churn(step, &nodes, dice).await?,
            Action::Partition => {
                nodes.iter().for_each(|node| self.mark(step, "apart", Some(*node)));
                net.partition(&nodes).await?;
            }
            Action::Heal => net.partition(&[]).await?,
            Action::Shape => {
                let [latency, jitter] = [step.latency_ms, step.jitter_ms]
                    .map(|ms| Duration::from_secs_f64(ms.unwrap_or(0.0) / 1000.0));
                net.shape(&nodes, Shape { latency, jitter, loss: step.loss.unwrap_or(0.0) }).await?;
            }
            Action::Misbehave => net.misbehave(&nodes, &step.by).await?,
            Action::Update => return net.tell(&nodes, Order::Update).await,
            _ => {
                sleep(step.length()).await;
                return Ok(());
            }
        }
        *self.last_fault.lock() = Instant::now();
        Ok(())
    }

    /// It counts in beats rather than by the clock, so that the seed fixes who is down when.
    async fn churn(&self, step: &Step, nodes: &[usize], dice: &mut Dice) -> Result<()> {
        let every = step.every.unwrap_or(1.0);
        let [beats, away] = [step.length().as_secs_f64(), step.down.unwrap_or(10.0)]
            .map(|secs| (secs / every).ceil() as usize);
        let mut ticks = tokio::time::interval(Duration::from_secs_f64(every));
        let mut down = VecDeque::new();
        for beat in 0..beats + away {
            ticks.tick().await;
            if step.until_end && self.is_ending.load(Ordering::Relaxed) {
                break;
            }
            if let Some(node) = self.pick_up(nodes, dice)
                && beat < beats
            {
                self.mark(step, "down", Some(node));
                self.net.crash(&[node]).await;
                down.push_back((beat + away, node));
            }
            if let Some((_, node)) = down.pop_front_if(|(back, _)| *back <= beat) {
                self.mark(step, "up", Some(node));
                self.net.restart(&[node]).await?;
            }
        }
        Ok(())
    }

    pub(super) fn mark(&self, step: &Step, kind: &str, node: Option<usize>) {
        self.record([Event {
            at: self.now(),
            step: step.name(),
            kind: kind.into(),
            from: node,
            ok: true,
            ..Event::default()
        }]);
    }
}
