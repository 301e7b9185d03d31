//! Messages, and the account of which of them came.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use keryx_node::{Code, Result, Service, State};

use super::{load::nobody, timeline::Run};
use crate::{dice::Dice, member::Order, report::Event, scenario::Step};

const LOOK: Duration = Duration::from_millis(250);

/// A message that its sender's node has accepted.
#[derive(Clone)]
pub(super) struct Letter {
    from: usize,
    to: usize,
    text: String,
    /// Whether it was seen to leave its sender.
    left: bool,
}

impl Run<'_> {
    pub(super) async fn send(&self, step: &Step) -> Result<()> {
        let from = self.net.layout().members(&step.from);
        let to = self.net.layout().members(&step.to);
        let wait = step.wait.unwrap_or(State::Delivered);
        let patience = step.patience();
        let send = async |dice: &mut Dice, event: &mut Event| {
            let to = dice.pick(&to).ok_or_else(nobody)?;
            let from = self.pick_other(&from, to, dice).ok_or_else(nobody)?;
            event.from = Some(from);
            event.to = Some(to);
            // A retry is a message of its own, and must not be taken for a repeat of the first.
            let text = format!("{} {}", dice.hash(), event.retries);
            event.ok = self
                .net
                .ask(
                    from,
                    Order::Send { to: self.net.plan().nodes[to].did, text: text.clone(), wait, patience },
                )
                .await?;
            self.letters.lock().push(Letter { from, to, text, left: event.ok && wait != State::Queued });
            event.ok.then_some(()).ok_or_else(|| Code::Timeout.because(""))
        };
        self.drive(step, 0, send).await;
        Ok(())
    }

    /// Waits for every message that is owed: its recipient is up, and its sender or one mailbox that it went to.
    pub(super) async fn collect(&self, step: &Step) -> Result<()> {
        let net = self.net;
        let letters = self.letters.lock().clone();
        let started = Instant::now();
        let keeps_mail = |host: &usize| {
            net.is_up(*host)
                && net.layout().groups[net.plan().nodes[*host].group].serve.contains(&Service::Mailbox)
        };
        let is_owed = |letter: &&Letter| {
            net.is_up(letter.to)
                && (net.is_up(letter.from)
                    || (letter.left && net.plan().nodes[letter.to].joins.iter().any(keeps_mail)))
        };
        let owed: Vec<_> = letters.iter().filter(is_owed).collect();
        net.begin(&step.name(), 0);
        if owed.is_empty() {
            self.mark(step, Event::SKIPPED, None);
        }
        let mut waiting = owed.clone();
        let mut copies = HashMap::new();
        loop {
            let nodes = Vec::from_iter(waiting.iter().map(|letter| letter.to).collect::<BTreeSet<_>>());
            for inbox in net
                .each(&nodes, async |node| {
                    Ok(net.ask::<Vec<Option<String>>>(node, Order::Inbox).await.unwrap_or_default())
                })
                .await?
            {
                let mut counted = HashMap::new();
                inbox.into_iter().flatten().for_each(|text| *counted.entry(text).or_insert(0) += 1);
                copies.extend(counted);
            }
            let is_over = started.elapsed() > step.length();
            let settled =
                waiting.extract_if(.., |letter| is_over || copies.contains_key(&letter.text)).map(|letter| {
                    Event {
                        at: self.now(),
                        step: step.name(),
                        kind: "arrival".into(),
                        from: Some(letter.from),
                        to: Some(letter.to),
                        ok: copies.contains_key(&letter.text),
                        ..Event::default()
                    }
                });
            self.record(settled);
            if waiting.is_empty() {
                break;
            }
            tokio::time::sleep(LOOK).await;
        }
        let count =
            |is: &dyn Fn(&Letter) -> bool| Some(owed.iter().filter(|letter| is(letter)).count() as f64);
        self.report(
            &step.name(),
            [
                ("sent", Some(letters.len() as f64)),
                ("owed", Some(owed.len() as f64)),
                ("owed_by_mailbox", count(&|letter| !net.is_up(letter.from))),
                ("lost", count(&|letter| !copies.contains_key(&letter.text))),
                ("repeated", count(&|letter| copies.get(&letter.text) > Some(&1))),
                ("seconds", Some(started.elapsed().as_secs_f64())),
            ],
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::{Experiment, Options, Scenario};

    #[tokio::test(flavor = "multi_thread")]
    async fn a_send_that_is_tried_again_is_not_counted_as_a_repeat() {
        let scenario = "version = 1\n[[group]]\nname = 'a'\nnodes = 1\n[[group]]\nname = 'b'\nnodes = 1\n\
            [[step]]\ndo = 'partition'\nof = 'b'\n\
            [[step]]\ndo = 'send'\nfrom = 'a'\nto = 'b'\ncount = 1\ntimeout = 0.5\nretries = 1\n\
            [[step]]\ndo = 'heal'\n[[step]]\ndo = 'collect'\n";
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("s.toml");
        let options = Options { out: folder.path().into(), ..Options::default() };
        std::fs::write(&path, scenario).unwrap();
        let experiment = Experiment::new(Scenario::read(&path, &[]).unwrap(), options);
        let figures = experiment.run(std::future::pending()).await.unwrap().points.remove(0).figures;
        let measured = ["send.retries", "collect.lost", "collect.repeated"].map(|name| figures[name].mean);
        assert_eq!(measured, [1.0, 0.0, 0.0]);
    }
}
