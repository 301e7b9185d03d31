//! Finding a scenario's mistakes, and their lines.

use std::collections::BTreeMap;

use keryx_node::{Code, Error, Result};
use keryx_text::{line_of, nearest};
use serde::{Deserialize, de::IgnoredAny};
use toml::{Spanned, Value};

use super::{Action, Scenario, Script, Step, is_same};
use crate::{layout::Flaw, model::ModelSettings};

const FIGURES: &str = "absent agents asked count disagreeing dollars down forged forgeries_refused forming_seconds hops \
    hostile_places lost memory_mb model_calls model_free model_free_last_fifth negotiation_p50_ms negotiation_success \
    negotiations outranked overtaken owed owed_by_mailbox \
    p50_ms p99_ms per_second recall relayed repeated retries right routines_right seconds sent stuffed_found success tokens";

type Keys = BTreeMap<Spanned<String>, IgnoredAny>;

/// Where each key of the numbered tables is.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Places {
    group: Vec<Spanned<Keys>>,
    step: Vec<Spanned<Keys>>,
    expect: Vec<Spanned<Keys>>,
}

impl Places {
    fn of(text: &str) -> Self {
        toml::from_str(text).unwrap_or_default()
    }
}

impl Scenario {
    pub(super) fn check(&self, script: &Script) -> Result<(), Flaw> {
        let flaw = |table, index, key: &str, cause: String| Flaw { table, index, key: key.into(), cause };
        script.layout.check()?;
        script
            .model
            .iter()
            .try_for_each(ModelSettings::check)
            .map_err(|cause| Flaw::at_top("model", cause))?;
        for (index, (step, keys)) in script.steps.iter().zip(Places::of(&script.text).step).enumerate() {
            step.check_keys(keys.get_ref().keys().map(Spanned::get_ref))
                .map_err(|flaw| flaw.in_table("step", index))?;
            step.check(&script.layout, script.model.is_some())
                .map_err(|flaw| flaw.in_table("step", index))?;
            let has_figures = |step: &Step| {
                !step.action.is_fault() && ![Action::Wait, Action::Update].contains(&step.action)
            };
            if has_figures(step)
                && script.steps[..index].iter().any(|other| has_figures(other) && other.name() == step.name())
            {
                return Err(flaw(
                    "step",
                    index,
                    "name",
                    format!("an earlier step is called {}; give this one another `name`", step.name()),
                ));
            }
        }
        let is_named = |figure: &str| {
            let (step, name) = figure.rsplit_once('.').unwrap_or_default();
            (["start", "run"].contains(&step) || script.steps.iter().any(|other| other.name() == step))
                && (FIGURES.split(' ').any(|known| known == name) || name.starts_with("per_second_at_"))
        };
        if self.sweep.fit.as_deref().is_some_and(|figure| !is_named(figure)) {
            return Err(Flaw::at_top("sweep", "`fit` must name a step, a dot, and one of its figures"));
        }
        // One that `--set` has taken out of the sweep is reported as skipped.
        let is_swept =
            |value: &Value| self.declared.iter().chain(&self.sweep.values).any(|other| is_same(other, value));
        for (index, expectation) in script.expectations.iter().enumerate() {
            if !is_named(&expectation.figure) {
                return Err(flaw(
                    "expect",
                    index,
                    "figure",
                    format!(
                        "a figure is a step's name, a dot, and one of its figures{}",
                        suggestion(&expectation.figure)
                    ),
                ));
            }
            if expectation.at_least.or(expectation.at_most).is_none() {
                return Err(flaw("expect", index, "figure", "give `at_least` or `at_most`".into()));
            }
            if expectation.at.is_some() && self.sweep.param.is_none() {
                return Err(flaw("expect", index, "at", "`at` needs a [sweep]".into()));
            }
            if expectation.over.is_some() && expectation.at.is_none() {
                return Err(flaw("expect", index, "over", "`over` needs `at`".into()));
            }
            if !expectation.at.iter().all(is_swept) {
                return Err(flaw("expect", index, "at", "write one of the sweep's `values`".into()));
            }
            if !expectation.over.iter().all(is_swept) {
                return Err(flaw("expect", index, "over", "write one of the sweep's `values`".into()));
            }
            if [expectation.at_least, expectation.at_most].into_iter().flatten().any(f64::is_nan) {
                return Err(flaw("expect", index, "figure", "its bound is not a number".into()));
            }
        }
        Ok(())
    }

    pub(super) fn locate(&self, Flaw { table, index, key, cause }: Flaw) -> Error {
        let of_key =
            |keys: &Keys| keys.keys().find(|other| *other.get_ref() == key).map(|key| key.span().start);
        let Places { group, step, expect } = Places::of(&self.text);
        let tables = [("group", group), ("step", step), ("expect", expect)]
            .into_iter()
            .find(|(name, _)| *name == table);
        let offset = match tables.as_ref().and_then(|(_, tables)| tables.get(index)) {
            Some(keys) => of_key(keys.get_ref()).or(Some(keys.span().start)),
            None => toml::from_str(&self.text).ok().and_then(|keys| of_key(&keys)),
        };
        let line = line_of(&self.text, offset.unwrap_or(0));
        Code::InvalidInput.because(format_args!("{}, line {line}: {cause}", self.path.display()))
    }
}

fn suggestion(figure: &str) -> String {
    let (step, name) = figure.rsplit_once('.').unwrap_or_default();
    match nearest(name, FIGURES.split(' ')) {
        Some(meant) if meant != name => format!("; did you mean `{step}.{meant}`?"),
        _ => String::new(),
    }
}
