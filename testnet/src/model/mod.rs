//! The one model behind all of a testnet's nodes. Here its calls are capped, counted and recorded.

mod tape;

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use keryx_node::{
    Code, Error, Hash, Result,
    model::{Completion, Endpoint, Model, Prompt},
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
pub(crate) use tape::Tape;
use tokio::sync::Semaphore;

use crate::{agora::clerk, dice::Dice};

/// The `[model]` table of a scenario.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Setting {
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
    pub(crate) share: f64,
    pub(crate) input: f64,
    pub(crate) output: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Spent {
    pub(crate) calls: u64,
    pub(crate) tokens: u64,
    /// In billionths, so that the order of the calls does not change the sum.
    pub(crate) dollars: u64,
}

pub(crate) struct Desk {
    setting: Setting,
    endpoint: Option<Endpoint>,
    tape: Arc<Tape>,
    /// Tells this run's prompts from those of the others on the tape.
    run: String,
    seed: u64,
    turns: Semaphore,
    asked: Mutex<HashMap<Hash, usize>>,
    spent: Mutex<Spent>,
    /// What makes the run's figures worthless.
    failure: Mutex<Option<Error>>,
}

/// A node's way to the model.
#[derive(Clone)]
pub(crate) struct Oracle(Arc<dyn Fn(Prompt) -> BoxFuture<'static, Result<Completion>> + Send + Sync>);

impl Default for Setting {
    fn default() -> Self {
        Self { url: None, name: None, errors: 0.0, concurrency: 8, prices: Vec::new() }
    }
}

impl Desk {
    pub(crate) fn new(setting: Setting, tape: Arc<Tape>, run: String, seed: u64) -> Result<Arc<Self>> {
        let url = setting.url.as_ref().filter(|_| !tape.is_replay());
        let endpoint = url
            .map(|url| Endpoint::new(url, setting.name.as_deref().unwrap_or_default(), None))
            .transpose()?;
        let (turns, (asked, spent, failure)) = (Semaphore::new(setting.concurrency), Default::default());
        Ok(Arc::new(Self { setting, endpoint, tape, run, seed, turns, asked, spent, failure }))
    }

    /// `service` is the one that the node has, which the scripted model is to know.
    pub(crate) fn oracle(desk: Option<Arc<Self>>, node: usize, service: Option<usize>) -> Oracle {
        Oracle::new(move |prompt| {
            let desk = desk.clone().ok_or_else(|| Code::NotUnderstood.because("the scenario has no [model]"));
            async move { desk?.complete(node, service, &prompt).await }
        })
    }

    /// What has been spent since this was last asked.
    pub(crate) fn settle(&self) -> Result<Spent> {
        self.failure.lock().clone().map_or_else(|| Ok(std::mem::take(&mut *self.spent.lock())), Err)
    }

    async fn complete(&self, node: usize, service: Option<usize>, prompt: &Prompt) -> Result<Completion> {
        let key = self.key(node, prompt);
        let fail = |error: Error| self.failure.lock().get_or_insert(error).clone();
        let said = match self.tape.take(key) {
            Some(said) => said,
            None if self.tape.is_replay() => Err(fail(Code::NotFound.because(
                "the recording lacks a prompt of this run; it is of another scenario, seed or release",
            ))),
            None => {
                let _turn = self.turns.acquire().await;
                let said = match &self.endpoint {
                    Some(endpoint) => endpoint.complete(prompt).await,
                    None => Ok(clerk::complete(
                        prompt,
                        service,
                        self.setting.errors,
                        &mut Dice::new(self.seed, &key.to_string(), 0),
                    )),
                };
                self.tape.keep(key, &said).map_err(fail).and(said)
            }
        }?;
        let (read, written) = said.tokens.unwrap_or((prompt.estimate(), said.bytes() as u64 / 3));
        let (cost, mut spent) = (
            self.price(node).map(|price| price.input * read as f64 + price.output * written as f64),
            self.spent.lock(),
        );
        spent.calls += 1;
        spent.tokens = spent.tokens.saturating_add(read.saturating_add(written));
        spent.dollars = spent.dollars.saturating_add((1000.0 * cost.unwrap_or(0.0)).round() as u64);
        Ok(said)
    }

    /// The same on any day, and different each time that a node asks the same.
    fn key(&self, node: usize, prompt: &Prompt) -> Hash {
        let undated: Vec<_> =
            prompt.instructions.split(". ").filter(|sentence| !sentence.starts_with("Today is")).collect();
        let content = Hash::of(
            json!([self.run, node, undated, prompt.turns, prompt.tools, prompt.schema])
                .to_string()
                .as_bytes(),
        );
        let times = *self.asked.lock().entry(content).and_modify(|times| *times += 1).or_default();
        Hash::of(format!("{content} {times}").as_bytes())
    }

    fn price(&self, node: usize) -> Option<&Price> {
        let prices = &self.setting.prices;
        let mut left =
            Dice::new(self.seed, "prices", node).unit() * prices.iter().map(|price| price.share).sum::<f64>();
        prices.iter().find(|price| {
            left -= price.share;
            left < 0.0
        })
    }
}

impl Oracle {
    pub(crate) fn new<F: Future<Output = Result<Completion>> + Send + 'static>(
        ask: impl Fn(Prompt) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |prompt| ask(prompt).boxed()))
    }
}

impl Model for Oracle {
    fn name(&self) -> &str {
        "testnet"
    }

    fn complete<'a>(&'a self, prompt: &'a Prompt) -> BoxFuture<'a, Result<Completion>> {
        self.0(prompt.clone())
    }
}
