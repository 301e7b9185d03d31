//! Which charts a report has. Those of events show the first run at each value of the sweep.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Event, Projection, Record, Summary,
    plot::{self, Chart, Series},
};
use crate::stats;

const FAULTS: [&str; 7] = ["crash", "restart", "churn", "partition", "heal", "shape", "misbehave"];
const TALK: [&str; 5] = ["call", "send", "query", "workload", "subquery"];
/// The stretches that a timeline is cut into.
const BINS: usize = 60;
/// Measurements that differ by more than this factor are drawn as their logarithms.
const LOG_SPAN: f64 = 1e4;
const MOST_PAIRS: usize = 2000;

type Points = Vec<(f64, f64, f64)>;

/// For each figure that something is expected of, or that is fitted.
pub(super) fn of_sweep(summary: &Summary) -> String {
    let param = match &summary.param {
        Some(param) if summary.points.len() > 1 => param,
        _ => return String::new(),
    };
    let numbers: Option<Vec<f64>> = summary.points.iter().map(|point| point.value.parse().ok()).collect();
    let expected = summary.expectations.iter().map(|verdict| verdict.figure.as_str());
    let names: BTreeSet<_> = expected.chain(summary.fit.iter().map(|fit| fit.figure.as_str())).collect();
    let chart = |name: &str| {
        let measured = summary.points.iter().enumerate().filter_map(|(at, point)| {
            let estimate = point.figures.get(name)?;
            Some((
                numbers.as_ref().map_or(at as f64, |numbers| numbers[at]),
                estimate.mean,
                estimate.margin.unwrap_or(0.0),
            ))
        });
        let mut series = vec![Series("measured".into(), measured.collect())];
        let fit = summary.fit.as_ref().filter(|fit| fit.figure == name);
        if let Some((fit, Projection { at: end, value })) = fit.and_then(|fit| Some((fit, fit.projection?))) {
            let start = numbers.iter().flatten().copied().fold(end, f64::min);
            series.push(Series(
                "projected, not measured".into(),
                vec![(start, fit.intercept + fit.slope * start.log2(), 0.0), (end, value, 0.0)],
            ));
        }
        let mut bounds = Vec::new();
        let place = |at: usize| numbers.as_ref().map_or(at as f64, |numbers| numbers[at]);
        for bound in summary
            .expectations
            .iter()
            .filter(|verdict| verdict.figure == name)
            .flat_map(|verdict| &verdict.bounds)
        {
            let applies =
                |at: &usize| bound.at.as_ref().is_none_or(|value| *value == summary.points[*at].value);
            let points = (0..summary.points.len()).filter(applies).map(|at| (place(at), bound.value, 0.0));
            bounds.push(Series(bound.label.clone(), points.collect()));
        }
        let categories = match numbers {
            Some(_) => Vec::new(),
            None => summary.points.iter().map(|point| point.value.clone()).collect(),
        };
        Chart {
            title: name.into(),
            axes: (param.clone(), ""),
            log_x: summary.fit.is_some(),
            series,
            bounds,
            categories,
            ..Chart::default()
        }
        .figure()
    };
    names.into_iter().map(chart).collect()
}

/// `param` is the swept parameter.
pub(super) fn of_events(param: Option<&str>, runs: &[&Record]) -> String {
    let label = |run: &Record| param.map_or_else(String::new, |param| format!("{param} = {}", run.value));
    let kinds: BTreeSet<&str> = runs
        .iter()
        .flat_map(|run| &run.events)
        .filter(|event| is_timed(event))
        .map(|event| event.kind.as_str())
        .collect();
    let mut steps: Vec<&str> = Vec::new();
    for event in
        runs.iter().flat_map(|run| &run.events).filter(|event| event.ms.is_some() && !event.step.is_empty())
    {
        steps.extend((!steps.contains(&event.step.as_str())).then_some(event.step.as_str()));
    }
    let chart = |title: String,
                 axes: (&str, &'static str),
                 log_x,
                 is_its: &dyn Fn(&Event) -> bool,
                 points: &dyn Fn(&Record, &[&Event]) -> Points| {
        let series = |run: &&Record| {
            Series(
                label(run),
                points(run, &run.events.iter().filter(|event| is_its(event)).collect::<Vec<_>>()),
            )
        };
        Chart {
            title,
            axes: (axes.0.into(), axes.1),
            log_x,
            series: runs.iter().map(series).collect(),
            ..Chart::default()
        }
    };
    let mut charts: Vec<_> = runs.iter().flat_map(|run| measurements(run)).collect();
    for step in &steps {
        let is_its = |event: &Event| event.step == *step;
        let mut add = |title, axes, log_x, points: &dyn Fn(&Record, &[&Event]) -> Points| {
            charts.push(chart(format!("{step}: {title}"), axes, log_x, &is_its, points))
        };
        add("latency", ("milliseconds", "share at most this"), true, &|_, events| latencies(events));
        add("throughput", ("operations at once", "successes a second"), false, &|run, _| {
            throughput(run, step)
        });
        add("hops to the record", ("hops", "share of lookups"), false, &|_, events| hops(events));
        add("tokens so far, on all nodes", ("query", "tokens"), false, &|_, events| {
            running(events, |event| Some(event.tokens? as f64))
        });
        add("cost so far", ("query", "dollars"), false, &|_, events| running(events, |event| event.dollars));
        add("queries that needed a model", ("query", "share of a twentieth"), false, &|_, events| {
            needing_a_model(events)
        });
    }
    let is_negotiation = |event: &Event| event.kind == "negotiation";
    charts.push(chart(
        "Negotiations: time".into(),
        ("milliseconds", "share at most this"),
        true,
        &is_negotiation,
        &|_, events| latencies(events),
    ));
    let mut page: String = charts.into_iter().map(Chart::figure).collect();
    for run in runs {
        let title = |what: &str| {
            if run.value.is_empty() { what.into() } else { format!("{what}, at {}", label(run)) }
        };
        // A driving program's own calls are no events, and negotiations alone would show no failure of theirs.
        if run.events.iter().any(|event| is_timed(event) && !event.step.is_empty()) {
            page += &timeline(run, &kinds, title("Success over time"), "share", |event| f64::from(event.ok))
                .figure();
        }
        if run.events.iter().any(|event| event.retries > 0) {
            page += &timeline(run, &kinds, title("Retries over time"), "for each operation", |event| {
                event.retries.into()
            })
            .figure();
        }
        page += &talk(run, &title("Who talks to whom"));
    }
    page
}

/// A chart for each value that a driving program has recorded, with the faults between the measurements.
fn measurements(run: &Record) -> Vec<Chart> {
    let recorded = || run.events.iter().filter(|event| event.kind == Event::MEASUREMENT);
    let names: BTreeSet<_> = recorded().map(|event| &event.step).collect();
    let chart = |name: &String| {
        let own: Vec<_> = recorded().filter(|event| event.step == *name).collect();
        let values = || own.iter().filter_map(|event| event.measured);
        let least = values().fold(f64::INFINITY, f64::min);
        let is_log = least > 0.0 && values().any(|value| value > LOG_SPAN * least);
        let points = values()
            .zip(0..)
            .map(|(value, number)| (f64::from(number), if is_log { value.log10() } else { value }, 0.0));
        let faults = run.events.iter().filter(|event| FAULTS.contains(&event.kind.as_str()));
        let place = |fault: &Event| own.partition_point(|event| event.at < fault.at).saturating_sub(1) as f64;
        Chart {
            title: name.clone(),
            axes: ("measurement".into(), if is_log { "log₁₀ of the value" } else { "" }),
            series: vec![Series(String::new(), points.step_by(own.len().div_ceil(2000)).collect())],
            marks: faults.map(|fault| (place(fault), fault.step.clone())).collect(),
            ..Chart::default()
        }
    };
    names.into_iter().map(chart).collect()
}

fn latencies(events: &[&Event]) -> Points {
    let mut times: Vec<_> = events.iter().filter(|event| event.ok).filter_map(|event| event.ms).collect();
    times.sort_by(f64::total_cmp);
    let step = times.len().div_ceil(200).max(1);
    times
        .iter()
        .zip(1..times.len() as u32 + 1)
        .rev()
        .step_by(step)
        .map(|(ms, rank)| (*ms, f64::from(rank) / times.len() as f64, 0.0))
        .collect::<Vec<_>>()
}

fn throughput(run: &Record, step: &str) -> Points {
    let prefix = format!("{step}.per_second_at_");
    let mut points: Points = run
        .figures
        .iter()
        .filter_map(|(name, rate)| Some((name.strip_prefix(&prefix)?.parse().ok()?, *rate, 0.0)))
        .collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    points
}

fn hops(events: &[&Event]) -> Points {
    let all: Vec<_> = events.iter().filter_map(|event| event.hops).collect();
    let share = |hops| Some((f64::from(hops), stats::share(all.iter().map(|other| *other == hops))?, 0.0));
    (1..=all.iter().max().map_or(0, |most| most + 1)).filter_map(share).collect()
}

fn running(events: &[&Event], field: fn(&Event) -> Option<f64>) -> Points {
    let sums = events.iter().filter_map(|event| field(event)).scan(0.0, |sum, value| {
        *sum += value;
        Some(*sum)
    });
    sums.zip(1..)
        .map(|(sum, count)| (f64::from(count), sum, 0.0))
        .step_by(events.len().div_ceil(500).max(1))
        .collect()
}

fn needing_a_model(events: &[&Event]) -> Points {
    let size = events.len().div_ceil(20).max(1);
    let point = |(chunk, number): (&[&Event], usize)| {
        Some((
            (number * size + chunk.len()) as f64,
            stats::share(chunk.iter().filter_map(|event| Some(event.model_calls? > 0)))?,
            0.0,
        ))
    };
    events.chunks(size).zip(0..).filter_map(point).collect()
}

fn is_timed(event: &Event) -> bool {
    event.ms.is_some() || event.kind == "arrival"
}

/// A line for each kind of operation, and a mark for each fault. `kinds` are those of all runs, so that each keeps its colour.
fn timeline(
    run: &Record,
    kinds: &BTreeSet<&str>,
    title: String,
    unit: &'static str,
    field: fn(&Event) -> f64,
) -> Chart {
    let width = run.events.last().map_or(1.0, |event| event.at.max(0.001)) / BINS as f64;
    let mut bins: BTreeMap<&str, BTreeMap<usize, Vec<f64>>> =
        kinds.iter().map(|kind| (*kind, BTreeMap::new())).collect();
    for event in run.events.iter().filter(|event| is_timed(event)) {
        bins.entry(&event.kind)
            .or_default()
            .entry((event.at / width) as usize)
            .or_default()
            .push(field(event));
    }
    let series = bins.into_iter().map(|(kind, bins)| {
        Series(
            kind.into(),
            bins.into_iter()
                .filter_map(|(bin, values)| Some(((bin as f64 + 0.5) * width, stats::mean(values)?, 0.0)))
                .collect(),
        )
    });
    let marks = run
        .events
        .iter()
        .filter(|event| FAULTS.contains(&event.kind.as_str()))
        .map(|event| (event.at, event.step.clone()));
    Chart {
        title,
        axes: ("seconds".into(), unit),
        series: series.collect(),
        marks: marks.collect(),
        ..Chart::default()
    }
}

fn talk(run: &Record, title: &str) -> String {
    let mut counts = BTreeMap::new();
    for (from, to) in run
        .events
        .iter()
        .filter(|event| TALK.contains(&event.kind.as_str()))
        .filter_map(|event| event.from.zip(event.to))
    {
        *counts.entry((from.min(to), from.max(to))).or_insert(0) += 1;
    }
    let mut pairs = Vec::from_iter(counts);
    pairs.sort_by_key(|(_, times)| std::cmp::Reverse(*times));
    let title = if pairs.len() > MOST_PAIRS {
        format!("{title}: the busiest {MOST_PAIRS} pairs")
    } else {
        title.into()
    };
    pairs.truncate(MOST_PAIRS);
    if pairs.is_empty() { String::new() } else { plot::graph(&title, &run.groups, &pairs) }
}
