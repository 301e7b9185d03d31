//! One run: the steps in turn, with those in the background beside them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use keryx_node::{Result, Timestamp};
use parking_lot::Mutex;

use super::mail::Letter;
use crate::{
    Testnet,
    dice::Dice,
    member::Order,
    model::SharedModel,
    notes::Note,
    report::{Event, Figures},
    scenario::{Action, Step},
    stats,
};

pub(super) struct Run<'a> {
    pub(super) net: &'a Testnet,
    pub(super) shared_model: Option<Arc<SharedModel>>,
    began: (Instant, Timestamp),
    pub(super) last_fault: Mutex<Instant>,
    pub(super) letters: Mutex<Vec<Letter>>,
    events: Mutex<Vec<Event>>,
    figures: Mutex<Figures>,
}

pub(super) async fn play(
    net: &Testnet,
    shared_model: Option<Arc<SharedModel>>,
    steps: &[Step],
) -> Result<(Figures, Vec<Event>)> {
    let starting = Instant::now();
    net.start().await?;
    let (letters, events, figures) = Default::default();
    let began = (Instant::now(), Timestamp::now());
    let run = Run { net, shared_model, began, last_fault: Mutex::new(began.0), letters, events, figures };
    let agents: usize = (0..net.size()).map(|node| net.agents(node).len()).sum();
    run.report(
        "start",
        [
            ("seconds", Some(starting.elapsed().as_secs_f64())),
            ("agents", Some(agents as f64)),
            ("memory_mb", memory(net)),
        ],
    );

    let mut peak = memory(net);
    let watch_memory = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            peak = peak.zip(memory(net)).map(|(peak, now)| peak.max(now));
        }
    };
    tokio::select! {
        played = run.steps(steps) => played?,
        () = watch_memory => {}
    }
    run.collect_notes(&net.layout().members(&[])).await?;
    let mut events = std::mem::take(&mut *run.events.lock());
    events.sort_by(|a, b| a.at.total_cmp(&b.at));
    let talks: Vec<_> = events.iter().filter(|event| event.kind == "negotiation").collect();
    run.report(
        "run",
        [
            ("seconds", Some(run.now())),
            ("memory_mb", peak),
            ("negotiations", Some(talks.len() as f64)),
            ("negotiation_success", stats::share(talks.iter().map(|talk| talk.ok))),
            ("negotiation_p50_ms", stats::quantile(talks.iter().filter_map(|talk| talk.ms), 0.5)),
        ],
    );
    Ok((run.figures.into_inner(), events))
}

impl Run<'_> {
    /// Seconds since the network was ready.
    pub(super) fn now(&self) -> f64 {
        self.began.0.elapsed().as_secs_f64()
    }

    pub(super) fn record(&self, events: impl IntoIterator<Item = Event>) {
        self.events.lock().extend(events);
    }

    /// A figure that nothing was measured for is left out.
    pub(super) fn report<'n>(&self, step: &str, figures: impl IntoIterator<Item = (&'n str, Option<f64>)>) {
        let measured = figures.into_iter().filter_map(|(name, value)| {
            Some((format!("{step}.{name}"), value.filter(|value| value.is_finite())?))
        });
        self.figures.lock().extend(measured);
    }

    /// One of these nodes that is up. It is the seed's choice, unless that one is down.
    pub(super) fn pick_up(&self, nodes: &[usize], dice: &mut Dice) -> Option<usize> {
        let start = dice.below(nodes.len());
        nodes[start..].iter().chain(&nodes[..start]).copied().find(|node| self.net.is_up(*node))
    }

    /// The same, but never `target`: that would measure no network.
    pub(super) fn pick_other(&self, nodes: &[usize], target: usize, dice: &mut Dice) -> Option<usize> {
        self.pick_up(&nodes.iter().copied().filter(|node| *node != target).collect::<Vec<_>>(), dice)
    }

    /// Records what these nodes have noted, and returns it.
    pub(super) async fn collect_notes(&self, nodes: &[usize]) -> Result<Vec<Note>> {
        let ask = async |node| Ok(self.net.ask::<Vec<Note>>(node, Order::Notes).await.unwrap_or_default());
        let all = self.net.each(nodes, ask).await?;
        for (node, note) in
            nodes.iter().zip(&all).flat_map(|(node, notes)| notes.iter().map(move |note| (*node, note)))
        {
            self.record([Event {
                at: note.at.since(self.began.1).as_secs_f64(),
                kind: if note.is_negotiation { "negotiation" } else { "subquery" }.into(),
                from: Some(node),
                to: self.net.plan().home_of(note.to),
                ok: note.ok,
                ms: Some(stats::millis(note.took)),
                ..Event::default()
            }]);
        }
        Ok(all.concat())
    }

    async fn steps(&self, steps: &[Step]) -> Result<()> {
        let mut running = FuturesUnordered::new();
        for (index, step) in steps.iter().enumerate() {
            running.push(async move {
                self.step(index, step)
                    .await
                    .map(|()| index)
                    .map_err(|error| error.about(format_args!("step {}", index + 1)))
            });
            while !step.background && running.next().await.transpose()?.is_some_and(|ended| ended != index) {}
        }
        while running.next().await.transpose()?.is_some() {}
        Ok(())
    }

    async fn step(&self, index: usize, step: &Step) -> Result<()> {
        match step.action {
            Action::Lookup => self.lookups(step).await,
            Action::Recover => self.recover(step).await,
            Action::Call => self.calls(step).await,
            Action::Search => self.searches(step).await,
            Action::Send => self.send(step).await,
            Action::Collect => self.collect(step).await,
            Action::Query => self.queries(step).await,
            _ => self.fault(step, &mut Dice::new(self.net.layout().seed, "faults", index)).await,
        }
    }
}

/// What the testnet's processes have resident, in MB. Only Linux tells.
fn memory(net: &Testnet) -> Option<f64> {
    let resident = |id| {
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:"))?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    };
    net.processes()
        .into_iter()
        .filter_map(resident)
        .reduce(|sum, one| sum + one)
        .map(|kib| kib * 1024.0 / 1e6)
}
