//! The one model behind all of a testnet's nodes. Here its calls are capped, counted and recorded.

mod recorded;
mod tape;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use keryx_node::{
    Code, Error, Hash, Result,
    model::{Completion, Endpoint, Model, Prompt},
};
use parking_lot::Mutex;
use serde::Deserialize;
use tape::Source;
pub(crate) use tape::Tape;
use tokio::sync::Semaphore;

use crate::{agora::scripted, dice::Dice, model_handle::ModelHandle};

/// A model that fails so often before its first answer is taken to be set up wrongly.
const FAILED_STARTS: u64 = 3;

/// The `[model]` table of a scenario.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ModelSettings {
    /// Without one, the model is scripted.
    pub(crate) url: Option<String>,
    pub(crate) name: Option<String>,
    /// The share of the scripted model's completions that are wrong.
    pub(crate) errors: f64,
    pub(crate) concurrency: usize,
    pub(crate) prices: Vec<Price>,
}

/// Dollars for a million tokens, for a share of the nodes.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Price {
    #[serde(default = "whole")]
    pub(crate) share: f64,
    pub(crate) input: f64,
    pub(crate) output: f64,
}

fn whole() -> f64 {
    1.0
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Spent {
    pub(crate) calls: u64,
    pub(crate) tokens: u64,
    /// In billionths, so that the order of the calls does not change the sum.
    dollars: u64,
}

/// The model that all nodes of one run ask.
pub(crate) struct SharedModel {
    settings: ModelSettings,
    source: Source,
    endpoint: Option<Endpoint>,
    tape: Arc<Tape>,
    /// Tells this run's prompts from those of the others on the tape.
    run: String,
    seed: u64,
    turns: Semaphore,
    asked: Mutex<HashMap<Hash, usize>>,
    /// Since it was last taken.
    spent: Mutex<Spent>,
    total: Mutex<Spent>,
    simulated: AtomicBool,
    /// The first failure to record, to replay or to reach the model at all, after which the run's figures cannot be trusted.
    failure: Mutex<Option<Error>>,
    failures: Mutex<Failures>,
}

/// Of the model itself.
#[derive(Default)]
struct Failures {
    count: u64,
    last: Option<Error>,
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self { url: None, name: None, errors: 0.0, concurrency: 8, prices: Vec::new() }
    }
}

impl ModelSettings {
    /// For a report. The URL is given without its query or password.
    pub(crate) fn describe(&self) -> String {
        let price = |price: &Price| {
            format!(
                "; ${} in and ${} out for a million tokens, with a share of {}",
                price.input, price.output, price.share
            )
        };
        let model = match self.name.as_ref().zip(self.url.as_ref()) {
            Some((name, url)) => {
                let place = url.split(['?', '#']).next().and_then(|url| url.rsplit('@').next());
                format!("{name} at {}", place.unwrap_or_default())
            }
            None => format!("scripted, and wrong in {} of its completions", self.errors),
        };
        model + &self.prices.iter().map(price).collect::<String>()
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let is_amount = |number: &f64| number.is_finite() && *number >= 0.0;
        let is_price = |price: &Price| [price.share, price.input, price.output].iter().all(is_amount);
        let has_shares = self.prices.is_empty() || self.prices.iter().any(|price| price.share > 0.0);
        if !(0.0..=1.0).contains(&self.errors) {
            return Err("`errors` must be from 0 to 1");
        }
        if !(1..=1024).contains(&self.concurrency) {
            return Err("`concurrency` must be from 1 to 1024");
        }
        if self.url.is_some() != self.name.is_some() {
            return Err("`url` and `name` go together");
        }
        if !self.prices.iter().all(is_price) || !has_shares {
            return Err("`prices` are numbers from 0 up, and some `share` is above 0");
        }
        Ok(())
    }
}

impl SharedModel {
    pub(crate) fn new(settings: ModelSettings, tape: Arc<Tape>, run: String, seed: u64) -> Result<Arc<Self>> {
        let endpoint = match &settings.url {
            Some(url) if !tape.is_replay() => {
                Some(Endpoint::new(url, settings.name.as_deref().unwrap_or_default(), None)?)
            }
            _ => None,
        };
        let turns = Semaphore::new(settings.concurrency);
        let source = match settings.name.clone() {
            Some(name) => Source::Model { name },
            None => Source::Scripted { errors: settings.errors },
        };
        let simulated = AtomicBool::new(settings.url.is_none() && !tape.is_replay());
        Ok(Arc::new(Self {
            settings,
            source,
            endpoint,
            tape,
            run,
            seed,
            turns,
            asked: Mutex::default(),
            spent: Mutex::default(),
            total: Mutex::default(),
            simulated,
            failure: Mutex::default(),
            failures: Mutex::default(),
        }))
    }

    /// `service` is the one that the node has, which the scripted model is to know.
    pub(crate) fn handle(
        shared_model: Option<Arc<Self>>,
        node: usize,
        service: Option<usize>,
    ) -> ModelHandle {
        ModelHandle::new(move |prompt| {
            let shared_model = shared_model
                .clone()
                .ok_or_else(|| Code::NotUnderstood.because("the scenario has no [model]"));
            async move { shared_model?.complete(node, service, &prompt).await }
        })
    }

    /// What has been spent since this was last asked.
    pub(crate) fn take_spent(&self) -> Result<Spent> {
        self.failure.lock().clone().map_or_else(|| Ok(std::mem::take(&mut *self.spent.lock())), Err)
    }

    /// `None` without prices.
    pub(crate) fn dollars(&self, spent: Spent) -> Option<f64> {
        (!self.settings.prices.is_empty()).then(|| spent.dollars as f64 / 1e9)
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let Failures { count, last } = &*self.failures.lock();
        Some(format!("{count} calls of the model failed, the last with: {}", last.as_ref()?.message()))
    }

    pub(crate) fn total_spent(&self) -> Spent {
        *self.total.lock()
    }

    /// Whether its model is scripted, or in a replay, whether any reply so far was.
    pub(crate) fn is_simulated(&self) -> bool {
        self.simulated.load(Ordering::Relaxed)
    }

    async fn complete(&self, node: usize, service: Option<usize>, prompt: &Prompt) -> Result<Completion> {
        let key = self.key(node, prompt);
        let fail = |error: Error| self.failure.lock().get_or_insert(error).clone();
        let said = match self.tape.take(key, &self.source) {
            Some((source, said)) => {
                self.simulated.fetch_or(matches!(source, Source::Scripted { .. }), Ordering::Relaxed);
                said
            }
            None if self.tape.is_replay() => Err(fail(Code::NotFound.because(
                "the recording lacks a prompt of this run; it is of another scenario, seed or release",
            ))),
            None => {
                let _turn = self.turns.acquire().await;
                let said = match &self.endpoint {
                    Some(endpoint) => endpoint.complete(prompt).await,
                    None => Ok(scripted::complete(
                        prompt,
                        service,
                        self.settings.errors,
                        &mut Dice::new(self.seed, &key.to_string(), 0),
                    )),
                };
                self.tape.keep(key, &self.source, &said).map_err(fail).and(said)
            }
        };
        let said = said.inspect_err(|error| {
            let mut failures = self.failures.lock();
            failures.count += 1;
            failures.last = Some(error.clone());
            if failures.count >= FAILED_STARTS && self.total_spent().calls == 0 {
                fail(error.clone().about("the model has answered no call"));
            }
        })?;
        let tokens = said.cost(prompt);
        let cost = self
            .price(node)
            .map(|price| price.input * tokens.read as f64 + price.output * tokens.written as f64);
        for meter in [&self.spent, &self.total] {
            let mut spent = meter.lock();
            spent.calls += 1;
            spent.tokens = spent.tokens.saturating_add(tokens.total());
            spent.dollars = spent.dollars.saturating_add((1000.0 * cost.unwrap_or(0.0)).round() as u64);
        }
        Ok(said)
    }

    /// It is different each time that a node asks the same.
    fn key(&self, node: usize, prompt: &Prompt) -> Hash {
        let content = recorded::hash(&self.run, node, prompt);
        let times = *self.asked.lock().entry(content).and_modify(|times| *times += 1).or_default();
        Hash::of(format!("{content} {times}").as_bytes())
    }

    fn price(&self, node: usize) -> Option<&Price> {
        let prices = &self.settings.prices;
        let mut left =
            Dice::new(self.seed, "prices", node).unit() * prices.iter().map(|price| price.share).sum::<f64>();
        prices.iter().find(|price| {
            left -= price.share;
            left < 0.0
        })
    }
}

#[cfg(test)]
mod tests {
    use keryx_scripted::{Says, ScriptedModel};

    use super::*;

    #[tokio::test]
    async fn a_scripted_reply_never_passes_for_a_real_models() {
        let folder = tempfile::tempdir().unwrap();
        let model = ScriptedModel::start(|_| Says::Text("Real.".into())).unwrap();
        let path = folder.path().join("model.jsonl");
        let real = ModelSettings {
            url: Some(model.url().into()),
            name: Some("m".into()),
            ..ModelSettings::default()
        };
        let resume = || Tape::record(path.clone(), true);
        let replay = || Tape::replay(&path);
        let ask = async |settings: &ModelSettings, tape: Result<Tape>| {
            let shared_model =
                SharedModel::new(settings.clone(), Arc::new(tape.unwrap()), String::new(), 0).unwrap();
            let said =
                shared_model.complete(0, None, &Prompt::new(String::new(), "Hi".into())).await.unwrap();
            (said.text == "Real.", shared_model.is_simulated(), model.asked().len())
        };
        assert_eq!(ask(&ModelSettings::default(), resume()).await, (false, true, 0));
        assert_eq!(ask(&real, replay()).await, (false, true, 0));
        assert_eq!(ask(&real, resume()).await, (true, false, 1));
        assert_eq!(ask(&real, resume()).await, (true, false, 1));
        assert_eq!(ask(&ModelSettings::default(), replay()).await, (true, false, 1));
    }
}
