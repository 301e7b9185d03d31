//! One run: the steps in turn, with those in the background beside them.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use keryx_node::{GroupId, Hash, Result, Timestamp};
use parking_lot::Mutex;

use super::mail::Letter;
use crate::{
    Testnet,
    dice::Dice,
    member::Order,
    model::SharedModel,
    notes::Note,
    report::{Event, Figures, Record},
    scenario::{Action, Script, Step},
    stats,
};

pub(super) struct Run<'a> {
    pub(super) net: &'a Testnet,
    pub(super) shared_model: Option<Arc<SharedModel>>,
    began: (Instant, Timestamp),
    pub(super) last_fault: Mutex<Instant>,
    pub(super) letters: Mutex<Vec<Letter>>,
    /// The encrypted groups, by their members. It stays locked while one forms.
    pub(super) groups: tokio::sync::Mutex<HashMap<Vec<usize>, GroupId>>,
    /// How many messages have been written to those.
    pub(super) posts: AtomicU64,
    /// Whether only steps in the background are left.
    pub(super) is_ending: AtomicBool,
    events: Mutex<Vec<Event>>,
    figures: Mutex<Figures>,
    peak_memory: Mutex<Option<f64>>,
}

impl<'a> Run<'a> {
    /// Starts the network.
    pub(super) async fn start(net: &'a Testnet, shared_model: Option<Arc<SharedModel>>) -> Result<Self> {
        let starting = Instant::now();
        net.start().await?;
        let run = Self {
            net,
            shared_model,
            began: (Instant::now(), Timestamp::now()),
            last_fault: Mutex::new(Instant::now()),
            letters: Mutex::default(),
            groups: tokio::sync::Mutex::default(),
            posts: AtomicU64::new(0),
            is_ending: AtomicBool::new(false),
            events: Mutex::default(),
            figures: Mutex::default(),
            peak_memory: Mutex::new(memory(net)),
        };
        let agents: usize = (0..net.size()).map(|node| net.agents(node).len()).sum();
        run.report(
            "start",
            [
                ("seconds", Some(starting.elapsed().as_secs_f64())),
                ("agents", Some(agents as f64)),
                ("memory_mb", memory(net)),
            ],
        );
        Ok(run)
    }

    pub(super) async fn watching_memory<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(done) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
                return done;
            }
            let mut peak = self.peak_memory.lock();
            *peak = peak.zip(memory(self.net)).map(|(peak, now)| peak.max(now));
        }
    }

    /// The figures and the events so far.
    pub(super) async fn results(&self) -> Result<(Figures, Vec<Event>)> {
        self.collect_notes(&self.net.layout().members(&[])).await?;
        let mut events = self.events.lock().clone();
        events.sort_by(|a, b| a.at.total_cmp(&b.at));
        let talks: Vec<_> = events.iter().filter(|event| event.kind == "negotiation").collect();
        let spent = self.shared_model.as_ref().map(|model| model.total_spent());
        let peak_memory = *self.peak_memory.lock();
        self.report(
            "run",
            [
                ("seconds", Some(self.now())),
                ("memory_mb", peak_memory),
                ("negotiations", Some(talks.len() as f64)),
                ("negotiation_success", stats::share(talks.iter().map(|talk| talk.ok))),
                ("negotiation_p50_ms", stats::quantile(talks.iter().filter_map(|talk| talk.ms), 0.5)),
                ("model_calls", spent.map(|spent| spent.calls as f64)),
                ("tokens", spent.map(|spent| spent.tokens as f64)),
                ("dollars", self.shared_model.as_ref().and_then(|model| model.dollars(model.total_spent()))),
            ],
        );
        Ok((self.figures.lock().clone(), events))
    }

    pub(super) async fn record_of(&self, script: &Script, settings: Hash) -> Result<Record> {
        let (figures, events) = self.results().await?;
        let nodes = script.layout.members(&[]);
        let ask =
            async |node| Ok(self.net.ask::<Option<String>>(node, Order::PolicyWarning).await.ok().flatten());
        Ok(Record {
            policy_failure: self.net.each(&nodes, ask).await?.into_iter().flatten().next(),
            model_failure: self.shared_model.as_ref().and_then(|model| model.warning()),
            settings,
            value: script.swept_value(),
            seed: script.layout.seed,
            simulated: self.shared_model.as_ref().is_some_and(|model| model.is_simulated()),
            groups: script.layout.groups.iter().map(|group| (group.name.clone(), group.nodes)).collect(),
            figures,
            events,
        })
    }

    /// Takes a step, and returns its own figures. They replace those of an earlier step of its name.
    pub(super) async fn step_figures(&self, index: usize, step: &Step) -> Result<Figures> {
        let prefix = format!("{}.", step.name());
        self.figures.lock().retain(|name, _| !name.starts_with(&prefix));
        self.step(index, step).await?;
        let all = self.figures.lock();
        Ok(all
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix(&prefix)?.into(), *value)))
            .collect())
    }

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

    pub(super) async fn steps(&self, steps: &[Step]) -> Result<()> {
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
        self.is_ending.store(true, Ordering::Relaxed);
        while running.next().await.transpose()?.is_some() {}
        Ok(())
    }

    pub(super) async fn step(&self, index: usize, step: &Step) -> Result<()> {
        match step.action {
            Action::Lookup => self.lookups(step).await,
            Action::Recover => self.recover(step).await,
            Action::Call => self.calls(step).await,
            Action::Search => self.searches(step).await,
            Action::Send => self.send(step).await,
            Action::Group => self.group(step).await,
            Action::Collect => self.collect(step).await,
            Action::Query => self.queries(step).await,
            Action::Workload => self.workload(step).await,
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
