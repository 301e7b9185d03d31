//! Workloads of many like operations: lookups, calls and searches.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use keryx_node::{
    Answer, Code, Did, Error, Result, Timestamp,
    unstable::{self, Probe},
};
use parking_lot::Mutex;
use serde_json::json;

use super::timeline::Run;
use crate::{dice::Dice, layout::REPLICAS, member::Order, report::Event, roles::Kind, scenario::Step, stats};

/// Pairs that are tried for an asker that does not hold the record itself.
const DRAWS: usize = 512;
const RETRY: Duration = Duration::from_millis(250);

impl Run<'_> {
    /// Runs the step's count of an operation at each of its concurrencies, and reports what all have in
    /// common. The operation fills its event in; its dice are the same for each retry. `round` varies them.
    pub(super) async fn drive(
        &self,
        step: &Step,
        round: usize,
        operation: impl AsyncFn(&mut Dice, &mut Event) -> Result<()>,
    ) -> Vec<Event> {
        let name = step.name();
        let levels = step.concurrency();
        let mut all = Vec::new();
        self.net.begin(&name, levels.len() * step.count());
        for level in &levels {
            let started = tokio::time::Instant::now();
            let first = round * step.count() + all.len();
            let operation = &operation;
            let name = &name;
            let one = |number: usize| async move {
                if let Some(rate) = step.rate {
                    tokio::time::sleep_until(started + Duration::from_secs_f64(number as f64 / rate)).await;
                }
                let mut event = Event {
                    at: self.now(),
                    step: name.clone(),
                    kind: step.action.word(),
                    concurrency: Some(*level),
                    ..Event::default()
                };
                let began = Instant::now();
                loop {
                    let mut dice = step.dice(self.net.layout().seed, first + number);
                    let late = |_| Code::Timeout.because("");
                    let outcome =
                        tokio::time::timeout(step.patience() + RETRY, operation(&mut dice, &mut event))
                            .await
                            .map_err(late)
                            .flatten();
                    event.error = outcome.as_ref().err().map(|error| error.code().to_string());
                    if !outcome.is_err_and(|error| error.retry() || error.code() == Code::Timeout)
                        || event.retries == step.retries
                    {
                        break;
                    }
                    event.retries += 1;
                    tokio::time::sleep(RETRY * event.retries).await;
                }
                event.ms = event.ms.or(Some(stats::millis(began.elapsed())));
                self.net.advance();
                event
            };
            let events: Vec<_> =
                stream::iter(0..step.count()).map(one).buffer_unordered(*level).collect().await;
            let rate =
                events.iter().filter(|event| event.ok).count() as f64 / started.elapsed().as_secs_f64();
            let figure =
                if levels.len() == 1 { "per_second".into() } else { format!("per_second_at_{level}") };
            self.report(name, [(figure.as_str(), Some(rate))]);
            all.extend(events);
        }
        let latency =
            |share| stats::quantile(all.iter().filter(|event| event.ok).filter_map(|event| event.ms), share);
        self.report(
            &name,
            [
                ("count", Some(all.len() as f64)),
                ("success", stats::share(all.iter().map(|event| event.ok))),
                ("retries", Some(all.iter().map(|event| f64::from(event.retries)).sum())),
                ("p50_ms", latency(0.5)),
                ("p99_ms", latency(0.99)),
            ],
        );
        self.record(all.clone());
        all
    }

    pub(super) async fn lookups(&self, step: &Step) -> Result<()> {
        self.look_up(step, 0).await?;
        if let [target] = self.net.layout().members(&step.to)[..] {
            let plan = self.net.plan();
            let network = &self.net.layout().network;
            let mut closest: Vec<_> = (0..self.net.size()).filter(|node| self.net.is_up(*node)).collect();
            closest.sort_by_cached_key(|node| {
                unstable::distance(plan.nodes[*node].seed, network, plan.nodes[target].did).ok()
            });
            let hostile = closest.iter().take(REPLICAS).filter(|node| self.net.misbehaves(**node)).count();
            self.report(&step.name(), [("hostile_places", Some(hostile as f64))]);
        }
        Ok(())
    }

    /// Rounds of lookups, until one has enough success.
    pub(super) async fn recover(&self, step: &Step) -> Result<()> {
        let started = Instant::now();
        let fault = *self.last_fault.lock();
        for round in 0.. {
            if self.look_up(step, round).await? >= Some(step.success.unwrap_or(0.99)) {
                self.report(&step.name(), [("seconds", Some(fault.elapsed().as_secs_f64()))]);
                break;
            } else if started.elapsed() > step.length() {
                break;
            }
            tokio::time::sleep(RETRY).await;
        }
        Ok(())
    }

    pub(super) async fn calls(&self, step: &Step) -> Result<()> {
        let layout = self.net.layout();
        let kind = step.kind(self.net.layout())?;
        let from = layout.members(&step.from);
        let to = layout.members(&step.to);
        let mut agents = self.net.plan().agents(&kind);
        agents.retain(|(node, _)| to.contains(node));
        let skill = step.skill.as_deref().unwrap_or("echo");
        let call = async |dice: &mut Dice, event: &mut Event| {
            let (node, role) = dice.pick(&agents).ok_or_else(nobody)?;
            let caller = self.pick_other(&from, node, dice).ok_or_else(nobody)?;
            event.from = Some(caller);
            event.to = Some(node);
            let request =
                step.request.clone().unwrap_or_else(|| json!({"text": dice.hash().to_string().repeat(16)}));
            let order = Order::Call {
                to: role.did,
                skill: skill.into(),
                request: request.clone(),
                patience: step.patience(),
            };
            let answer: Answer = self.net.ask(caller, order).await?;
            event.ok = kind != Kind::Echo || answer.result == request;
            event.path = Some(answer.path.to_string());
            Ok(())
        };
        let events = self.drive(step, 0, call).await;
        let relayed = events.iter().filter_map(|event| Some(event.path.as_ref()? == "relay"));
        self.report(&step.name(), [("relayed", stats::share(relayed))]);
        Ok(())
    }

    /// A search succeeds if it finds every agent that has the skill.
    pub(super) async fn searches(&self, step: &Step) -> Result<()> {
        let layout = self.net.layout();
        let plan = self.net.plan();
        let from = layout.members(&step.from);
        let to = layout.members(&step.to);
        let mut agents = plan.agents(&step.kind(layout)?);
        agents.retain(|(node, _)| to.contains(node));
        let stuffed: HashSet<_> = plan.agents(&Kind::Stuffed).iter().map(|(_, role)| role.did).collect();
        let recalls = Mutex::new(Vec::new());
        let outranked = AtomicUsize::new(0);
        let seen = AtomicUsize::new(0);
        let search = async |dice: &mut Dice, event: &mut Event| {
            let ((_, role), searcher) =
                dice.pick(&agents).zip(self.pick_up(&from, dice)).ok_or_else(nobody)?;
            event.from = Some(searcher);
            let found: Vec<Did> = self.net.ask(searcher, Order::Find(role.words().into())).await?;
            let wanted: HashSet<_> = agents
                .iter()
                .filter(|(_, other)| other.words() == role.words())
                .map(|(_, other)| other.did)
                .collect();
            let hits = found.iter().filter(|did| wanted.contains(did)).count();
            let cheat = found.iter().position(|did| stuffed.contains(did));
            let last = found.iter().rposition(|did| wanted.contains(did));
            seen.fetch_add(cheat.is_some().into(), Ordering::Relaxed);
            outranked.fetch_add(
                cheat.is_some_and(|cheat| last.is_none_or(|last| cheat < last)).into(),
                Ordering::Relaxed,
            );
            recalls.lock().push(hits as f64 / wanted.len() as f64);
            event.ok = hits == wanted.len();
            Ok(())
        };
        self.drive(step, 0, search).await;
        let [outranked, seen] =
            [outranked, seen].map(|count| (!stuffed.is_empty()).then(|| count.into_inner() as f64));
        self.report(
            &step.name(),
            [
                ("recall", stats::mean(recalls.into_inner())),
                ("outranked", outranked),
                ("stuffed_found", seen),
            ],
        );
        Ok(())
    }

    /// Returns the share that found the newest record.
    async fn look_up(&self, step: &Step, round: usize) -> Result<Option<f64>> {
        let net = self.net;
        let from = self.net.layout().members(&step.from);
        let to = self.net.layout().members(&step.to);
        // Any record will do of a node that is down.
        let newest = net
            .each(&to, async |node| {
                Ok((node, net.ask::<Option<u64>>(node, Order::Sequence).await.ok().flatten()))
            })
            .await?;
        let forged = AtomicUsize::new(0);
        let refused = AtomicUsize::new(0);
        let look = async |dice: &mut Dice, event: &mut Event| {
            for _ in 0..DRAWS {
                let ((target, newest), asker) =
                    dice.pick(&newest).zip(self.pick_up(&from, dice)).ok_or_else(nobody)?;
                event.from = Some(asker);
                event.to = Some(target);
                let probe: Probe = net.ask(asker, Order::Probe(net.plan().nodes[target].did)).await?;
                if probe.held {
                    continue;
                }
                // A true sequence is the time of signing, and a forged one an hour later.
                let is_forged =
                    probe.sequence > Some((Timestamp::now() + Duration::from_mins(1)).as_millis());
                forged.fetch_add(is_forged.into(), Ordering::Relaxed);
                refused.fetch_add(probe.refused as usize, Ordering::Relaxed);
                event.asked = Some(probe.asked);
                event.hops = probe.first.map(|(hops, _)| hops);
                event.ms = probe.first.map(|(_, took)| stats::millis(took));
                event.ok = probe.sequence.is_some() && probe.sequence >= newest && !is_forged;
                return probe.sequence.map(drop).ok_or_else(|| Code::NotFound.because(""));
            }
            Err(Code::InvalidInput.because("every node holds the record"))
        };
        let events = self.drive(step, round, look).await;
        let mean =
            |field: fn(&Event) -> Option<u32>| stats::mean(events.iter().filter_map(field).map(f64::from));
        self.report(
            &step.name(),
            [
                ("asked", mean(|event| event.asked)),
                ("hops", mean(|event| event.hops)),
                ("forged", Some(forged.into_inner() as f64)),
                ("forgeries_refused", Some(refused.into_inner() as f64)),
            ],
        );
        Ok(stats::share(events.iter().map(|event| event.ok)))
    }
}

pub(super) fn nobody() -> Error {
    Code::NodeNotRunning.because("every node of the group is down")
}
