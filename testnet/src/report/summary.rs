//! The figures of all runs, and whether the scenario's expectations held.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use serde::Serialize;

use super::{
    Event, Record,
    remarks::{setup, warnings},
};
use crate::{
    Scenario,
    scenario::{Expectation, Script, plain},
    stats,
};

const VERSION: u32 = 1;

/// What `summary.json` holds.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Of this format.
    pub version: u32,
    /// The scenario's name.
    pub scenario: String,
    /// What it says of itself.
    pub description: String,
    /// Whether a scripted model stood in for a real one.
    pub simulated: bool,
    /// Whether no expectation and no policy program failed.
    pub held: bool,
    /// Each expectation.
    pub expectations: Vec<Verdict>,
    /// Each expectation that was not checked, step that had nothing to act on, or fit that was not made.
    pub skipped: Vec<String>,
    /// What else went wrong, and may have changed the figures.
    pub warnings: Vec<String>,
    /// The swept parameter.
    pub param: Option<String>,
    /// The value of every other parameter.
    pub params: BTreeMap<String, String>,
    /// One for each value of the swept one, or just one. Numbers are in rising order.
    pub points: Vec<Point>,
    /// How a figure grows with it.
    pub fit: Option<Fit>,
}

/// The runs at one value of the swept parameter.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// That value.
    pub value: String,
    /// The mode, the groups and the model that they ran with.
    pub setup: BTreeMap<String, String>,
    /// The seed of each run.
    pub seeds: Vec<u64>,
    /// By a step's name, a dot, and the figure's.
    pub figures: BTreeMap<String, Estimate>,
}

/// A figure over the repeats.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// Its mean.
    pub mean: f64,
    /// Half the width of the mean's 95% confidence interval, if there were several runs.
    pub margin: Option<f64>,
    /// Its value in each run that has one.
    pub values: Vec<f64>,
}

/// A figure as `intercept + slope × log2(parameter)`.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Fit {
    /// Its name.
    pub figure: String,
    /// Its value where the parameter is 1.
    pub intercept: f64,
    /// What each doubling adds.
    pub slope: f64,
    /// The share of the variance that this explains.
    pub r_squared: f64,
    /// Where the scenario asks to extend the line to.
    pub projection: Option<Projection>,
}

/// A point on a fitted line. It is no measurement.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Projection {
    /// The parameter's value.
    pub at: f64,
    /// The line's value there.
    pub value: f64,
}

/// An expectation, and what came of it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The figure that it is about.
    pub figure: String,
    /// In words.
    pub expected: String,
    /// The value that came closest to failing, or went furthest past. None if a run lacks the figure.
    pub measured: Option<f64>,
    /// None if it is about a value that the sweep did not have.
    pub held: Option<bool>,
    /// The bounds that a chart of the figure can show: those that are no ratio.
    #[serde(skip)]
    pub(super) bounds: Vec<Bound>,
}

#[derive(Debug, Clone)]
pub(super) struct Bound {
    pub(super) label: String,
    pub(super) value: f64,
    /// The one value of the sweep at which it applies, if not at all.
    pub(super) at: Option<String>,
}

impl Summary {
    pub(crate) fn new(scenario: &Scenario, scripts: &[Script], records: &[Record]) -> Self {
        let mut points: Vec<_> = records
            .chunks(scenario.sweep.repeats.unwrap_or(1))
            .zip(scripts)
            .map(|(runs, script)| Point::new(runs, script))
            .collect();
        let number = |point: &Point| point.value.parse::<f64>().ok();
        if points.iter().all(|point| number(point).is_some()) {
            points.sort_by(|a, b| number(a).partial_cmp(&number(b)).unwrap_or(Ordering::Equal));
        }
        let fixed = scenario.params.iter().filter(|(name, _)| Some(*name) != scenario.sweep.param.as_ref());
        let expected = scripts.first().into_iter().flat_map(|script| &script.expectations);
        let expectations: Vec<_> = expected.map(|expectation| Verdict::new(expectation, &points)).collect();
        let sweep = &scenario.sweep;
        let fit = sweep.fit.as_ref().and_then(|figure| Fit::new(figure, sweep.project, records));
        let unchecked = expectations.iter().filter(|verdict| verdict.held.is_none());
        let mut skipped: Vec<_> = unchecked
            .map(|verdict| {
                format!("the expectation `{}`: --set has taken its value out of the sweep", verdict.expected)
            })
            .collect();
        skipped.extend(idle_steps(records));
        if let (Some(figure), None) = (&sweep.fit, &fit) {
            skipped.push(format!("the fit of {figure}: it needs that figure at two values or more"));
        }
        Self {
            version: VERSION,
            scenario: scenario.name(),
            description: scripts.first().map(|script| script.description.clone()).unwrap_or_default(),
            simulated: records.iter().any(|record| record.simulated),
            held: expectations.iter().all(|verdict| verdict.held != Some(false))
                && records.iter().all(|record| record.policy_failure.is_none()),
            warnings: records.iter().flat_map(warnings).collect(),
            expectations,
            param: scenario.sweep.param.clone(),
            params: fixed.map(|(name, value)| (name.clone(), plain(value))).collect(),
            fit,
            skipped,
            points,
        }
    }
}

fn idle_steps(records: &[Record]) -> BTreeSet<String> {
    let mut idle = BTreeSet::new();
    for record in records {
        let at = if record.value.is_empty() { String::new() } else { format!(" at {}", record.value) };
        for event in record.events.iter().filter(|event| event.kind == Event::SKIPPED) {
            idle.insert(format!("the step {}{at}: it found no node or message to act on", event.step));
        }
    }
    idle
}

impl Point {
    fn new(runs: &[Record], script: &Script) -> Self {
        let estimate = |name: &String| {
            let values: Vec<_> = runs.iter().filter_map(|run| run.figures.get(name).copied()).collect();
            Some((
                name.clone(),
                Estimate { mean: stats::mean(values.clone())?, margin: stats::margin(&values), values },
            ))
        };
        let names: BTreeSet<_> = runs.iter().flat_map(|run| run.figures.keys()).collect();
        Self {
            value: runs.first().map(|run| run.value.clone()).unwrap_or_default(),
            setup: setup(script),
            seeds: runs.iter().map(|run| run.seed).collect(),
            figures: names.into_iter().filter_map(estimate).collect(),
        }
    }

    /// None unless every run has it.
    fn whole(&self, figure: &str) -> Option<&Estimate> {
        self.figures.get(figure).filter(|estimate| estimate.values.len() == self.seeds.len())
    }
}

impl Fit {
    fn new(figure: &str, project: Option<f64>, records: &[Record]) -> Option<Self> {
        let point = |run: &Record| Some((run.value.parse::<f64>().ok()?.log2(), *run.figures.get(figure)?));
        let (intercept, slope, r_squared) =
            stats::line(&records.iter().filter_map(point).collect::<Vec<_>>())?;
        let projection = project.map(|at| Projection { at, value: intercept + slope * at.log2() });
        Some(Self { figure: figure.into(), intercept, slope, r_squared, projection })
    }
}

impl Verdict {
    /// A bound is for every run. A ratio is of the means.
    fn new(Expectation { figure, at_least, at_most, at, over }: &Expectation, points: &[Point]) -> Self {
        let at = at.as_ref().map(plain);
        let over = over.as_ref().map(plain);
        let words = [
            at.as_ref().map(|at| format!(" at {at}")),
            over.as_ref().map(|over| format!(", over that at {over},")),
            at_least.map(|least| format!(" at least {least}")),
            at_most.map(|most| format!(" at most {most}")),
        ];
        let expected = [figure.clone()].into_iter().chain(words.into_iter().flatten()).collect();
        let ends =
            if over.is_none() { vec![("at least", *at_least), ("at most", *at_most)] } else { Vec::new() };
        let bound = |(word, value): (&str, Option<f64>)| {
            Some(Bound { label: format!("expected: {word} {}", value?), value: value?, at: at.clone() })
        };
        let bounds = ends.into_iter().filter_map(bound).collect();
        let find = |value: &Option<String>| -> Vec<_> {
            points.iter().filter(|point| value.as_ref().is_none_or(|value| *value == point.value)).collect()
        };
        let values: Option<Vec<f64>> = match (&find(&at)[..], &find(&over)[..]) {
            ([], _) | (_, []) => {
                return Self { figure: figure.clone(), expected, measured: None, held: None, bounds };
            }
            ([above, ..], [below, ..]) if over.is_some() => above
                .whole(figure)
                .zip(below.whole(figure))
                .map(|(above, below)| vec![above.mean / below.mean]),
            (all, _) => all
                .iter()
                .map(|point| Some(point.whole(figure)?.values.clone()))
                .collect::<Option<Vec<_>>>()
                .map(|all| all.concat()),
        };
        let room = |value: &f64| {
            (value - at_least.unwrap_or(f64::NEG_INFINITY)).min(at_most.unwrap_or(f64::INFINITY) - value)
        };
        let measured = values
            .into_iter()
            .flatten()
            .min_by(|a, b| room(a).total_cmp(&room(b)))
            .filter(|value| value.is_finite());
        Self {
            figure: figure.clone(),
            expected,
            bounds,
            measured,
            held: Some(measured.is_some_and(|value| room(&value) >= 0.0)),
        }
    }
}
