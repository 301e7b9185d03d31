//! Finding the one mapping that explains recorded exchanges. Where two would, there is none yet.

use std::{borrow::Cow, collections::BTreeSet};

use serde_json::Value;

use crate::{
    Interface,
    exchange::{Exchange, distinct, same, view},
    mapping::{Mapping, Part, Path, Sources, scaled},
};

/// Exchanges that must agree with a mapping for each one that does not.
pub const MAJORITY: usize = 3;
/// A mapping is sought among subsets of this many of the latest exchanges: at most 93 of them.
const SEEDS: usize = 8;
/// Units differ by these powers of ten: tenths, cents and per cent, metres and milliseconds.
const POWERS: [i8; 6] = [-3, -2, -1, 1, 2, 3];

/// What one part must come to in one exchange; `None` where it is absent.
#[derive(Clone, Copy)]
struct Sample<'a> {
    from: Sources<'a>,
    input: &'a Value,
    target: Option<&'a Value>,
}

/// The part being explained.
#[derive(Clone, Copy)]
struct Target<'a> {
    key: &'a str,
    /// For a part of the reply: its schema, and all that the skill says of itself in lower case.
    reply: Option<(&'a Value, &'a str)>,
}

/// The mapping that reproduces every one of these exchanges. `reply` is the schema of a reply.
pub fn derive(exchanges: &[&Exchange], skills: &[Interface], reply: &Value) -> Option<Mapping> {
    let name = &exchanges.first()?.steps.first()?.skill;
    let skill = skills.iter().find(|skill| skill.name == *name)?;
    let views = exchanges.iter().map(|exchange| match &exchange.steps[..] {
        [step] if step.error.is_none() => {
            Some([&exchange.request, &step.input, &step.output, exchange.reply()?].map(view))
        }
        _ => None,
    });
    let views: Vec<[Cow<'_, Value>; 4]> = views.collect::<Option<_>>()?;
    let explain = |index: usize, target: Target<'_>| {
        let samples = views.iter().map(|[request, input, result, reply]| Sample {
            from: Sources { request, result: target.reply.map(|_| &**result), item: None },
            input,
            target: Some(if target.reply.is_some() { reply } else { input }),
        });
        let part = infer(&samples.collect::<Vec<_>>(), target)?;
        Some(if matches!(views[0][index], Cow::Owned(_)) { Part::Text(part.into()) } else { part })
    };
    let said = format!("{} {} {}", skill.description, skill.input, skill.output).to_lowercase();
    let mapping = Mapping {
        skill: name.clone(),
        input: explain(1, Target { key: "", reply: None })?,
        reply: explain(3, Target { key: "", reply: Some((reply, &said)) })?,
    };
    let requests: Vec<&Value> = views.iter().map(|[request, ..]| &**request).collect();
    (exchanges.iter().all(|exchange| mapping.reproduces(exchange)) && !drops_a_variable(&mapping, &requests))
        .then_some(mapping)
}

/// The mapping that reproduces a clear majority of these exchanges, for a model that makes slips.
pub fn derive_despite_mistakes(
    exchanges: &[&Exchange],
    skills: &[Interface],
    reply: &Value,
) -> Option<Mapping> {
    let latest = &exchanges[exchanges.len().saturating_sub(SEEDS)..];
    let subsets_of = |size: usize| {
        let masks = (0..1_u32 << latest.len()).filter(move |mask| mask.count_ones() as usize == size);
        masks.map(|mask| {
            (0..latest.len()).filter(|at| mask >> at & 1 == 1).map(|at| latest[at]).collect::<Vec<_>>()
        })
    };
    let supporters = |seeds: Vec<&Exchange>| {
        let mapping = derive(&seeds, skills, reply)?;
        Some(exchanges.iter().copied().filter(|exchange| mapping.reproduces(exchange)).collect::<Vec<_>>())
    };
    // Nearly all of them show each optional field. Triples are tried last, for when many of the latest are mistakes.
    let fewest = (latest.len() - latest.len() / (MAJORITY + 1)).max(MAJORITY + 1);
    let mut sizes = (fewest..=latest.len()).rev().chain([MAJORITY]);
    let best = sizes.find_map(|size| subsets_of(size).filter_map(supporters).max_by_key(Vec::len))?;
    (best.len() >= MAJORITY * (exchanges.len() - best.len())).then(|| derive(&best, skills, reply))?
}

fn infer(samples: &[Sample<'_>], target: Target<'_>) -> Option<Part> {
    let present: Vec<&Value> = samples.iter().filter_map(|sample| sample.target).collect();
    let first = *present.first()?;
    let always = present.len() == samples.len();
    let fixed = always && distinct(present.iter().copied()).len() == 1;
    let mut copies = sources(samples, same);
    match choose(&mut copies, samples, target.key) {
        Some(copy) => return Some(copy),
        // The guard holds all of its possible sources to this one value.
        None if fixed && !copies.is_empty() => return Some(Part::Constant(first.clone())),
        None => {}
    }
    if always && present.iter().all(|value| value.is_object()) {
        let keys: BTreeSet<&String> =
            present.iter().filter_map(|value| value.as_object()).flat_map(|fields| fields.keys()).collect();
        let fields = keys.into_iter().map(|key| {
            let inner = samples
                .iter()
                .map(|sample| Sample { target: sample.target.and_then(|value| value.get(key)), ..*sample });
            let reply = target.reply.map(|(schema, said)| (&schema["properties"][key], said));
            Some((key.clone(), infer(&inner.collect::<Vec<_>>(), Target { key, reply })?))
        });
        return fields.collect::<Option<_>>().map(Part::Object);
    }
    if present.iter().all(|value| value.is_object()) {
        return optional(samples, target);
    }
    if copies.is_empty()
        && let Some(part) = rescaled(samples)
    {
        return Some(part);
    }
    if let Some(each) = first.is_array().then(|| each(samples, target)).flatten() {
        return Some(each);
    }
    (fixed && target.reply.is_none_or(|(schema, said)| is_given(first, schema, said)))
        .then(|| Part::Constant(first.clone()))
}

/// The one number among the sources that is the target in another unit.
fn rescaled(samples: &[Sample<'_>]) -> Option<Part> {
    let numbers = samples.iter().filter_map(|sample| sample.target).filter(|target| target.is_number());
    // Fewer could be multiples of something by chance.
    if distinct(numbers).len() < MAJORITY {
        return None;
    }
    let mut found = POWERS.into_iter().flat_map(|power| {
        let is_scaled =
            |source: &Value, target: &Value| scaled(source, power).is_some_and(|ours| same(&ours, target));
        sources(samples, is_scaled).into_iter().map(move |of| (of, power))
    });
    let (of, power) = found.next()?;
    // A field that has always been the factor, such as a pack of 10, may be the real cause.
    let factors = [power, -power].map(|power| scaled(&1.into(), power));
    let is_factor = |source: &Value, _: &Value| factors.iter().flatten().any(|factor| same(factor, source));
    let present: Vec<_> = samples.iter().copied().filter(|sample| sample.target.is_some()).collect();
    (found.next().is_none() && sources(&present, is_factor).is_empty())
        .then(|| Part::Scaled { of: of.into(), power })
}

/// An object that is there whenever one object among the sources is, such as a renamed `address`.
fn optional(samples: &[Sample<'_>], target: Target<'_>) -> Option<Part> {
    let present: Vec<_> = samples.iter().copied().filter(|sample| sample.target.is_some()).collect();
    // Of objects within each other, the first is the outermost.
    let mut found = sources(samples, |source, _| source.is_object()).into_iter();
    let of = found.next()?;
    let is_inside = |other: Part| match (&of, other) {
        (Part::Request(outer), Part::Request(inner))
        | (Part::Result(outer), Part::Result(inner))
        | (Part::Item(outer), Part::Item(inner)) => inner.starts_with(outer),
        _ => false,
    };
    if !found.all(is_inside) {
        return None;
    }
    let make = infer(&present, target)?;
    // In an object that was seldom there, a computed value would pass for a constant.
    let is_varied = distinct(present.iter().filter_map(|sample| sample.target)).len() >= MAJORITY;
    (is_varied || !make.has_a_constant()).then(|| Part::Optional { make: make.into(), of: of.into() })
}

fn each(samples: &[Sample<'_>], target: Target<'_>) -> Option<Part> {
    let as_long =
        |a: &Value, b: &Value| a.as_array().zip(b.as_array()).is_some_and(|(a, b)| a.len() == b.len());
    let mut found = sources(samples, as_long).into_iter().filter_map(|of| {
        let items = samples.iter().filter_map(|sample| {
            let pairs = of.find(sample.from)?.as_array()?.iter().zip(sample.target?.as_array()?);
            Some(pairs.map(|(item, made)| Sample {
                from: Sources { item: Some(item), ..sample.from },
                target: Some(made),
                ..*sample
            }))
        });
        let reply = target.reply.map(|(schema, said)| (&schema["items"], said));
        let make = infer(&items.flatten().collect::<Vec<_>>(), Target { reply, ..target })?;
        Some(Part::Each { of: of.into(), make: make.into() })
    });
    let first = found.next()?;
    found.next().is_none().then_some(first)
}

/// Every field that stands in `relation` to the target in all samples, and is absent where that is.
fn sources(samples: &[Sample<'_>], relation: impl Fn(&Value, &Value) -> bool) -> Vec<Part> {
    let Some(Sample { from, .. }) = samples.iter().find(|sample| sample.target.is_some()) else {
        return Vec::new();
    };
    type Root = fn(Path) -> Part;
    let roots: [(_, Root); 3] =
        [(from.item, Part::Item), (from.result, Part::Result), (Some(from.request), Part::Request)];
    let all = roots.into_iter().flat_map(|(root, part)| root.map(paths).into_iter().flatten().map(part));
    all.filter(|part| {
        samples.iter().all(|sample| match (part.find(sample.from), sample.target) {
            (Some(source), Some(target)) => relation(source, target),
            (source, target) => source.is_none() && target.is_none(),
        })
    })
    .collect()
}

/// The one source among equal ones, if something besides their values tells them apart.
fn choose(copies: &mut Vec<Part>, samples: &[Sample<'_>], key: &str) -> Option<Part> {
    let plain = |key: &str| key.replace(['_', '-'], "").to_lowercase();
    let last = |part: &Part| match part {
        Part::Request(path) | Part::Result(path) | Part::Item(path) => {
            path.last().cloned().unwrap_or_default()
        }
        _ => String::new(),
    };
    // A skill that repeats its input in its result has given the same thing a second place.
    let echoes = |part: &Part| {
        samples.iter().all(|sample| {
            sample.target.is_some_and(Value::is_string) || sample.input.get(last(part)) == sample.target
        })
    };
    if copies.iter().any(|part| !matches!(part, Part::Request(_)) && echoes(part)) {
        copies.retain(|part| !matches!(part, Part::Request(_)));
    }
    let named: Vec<&Part> = copies.iter().filter(|part| plain(&last(part)) == plain(key)).collect();
    match (&copies[..], &named[..]) {
        ([only], _) | (_, &[only]) => Some(only.clone()),
        _ => None,
    }
}

/// A value of the reply that never changed may still depend on something, as `too_hot: false` does.
/// It counts as a constant only if the schema allows no other, or it is a word of the skill's own.
fn is_given(value: &Value, schema: &Value, said: &str) -> bool {
    let options = schema["enum"].as_array().map(Vec::len);
    let word = value.as_str().map(str::to_lowercase).filter(|word| word.len() > 1 && options.is_none());
    schema.get("const").is_some()
        || options == Some(1)
        || word.is_some_and(|word| said.split(|c: char| !c.is_alphanumeric()).any(|other| other == word))
}

/// A guard holds an unused field to the values seen, so one that keeps changing leaves no use.
fn drops_a_variable(mapping: &Mapping, requests: &[&Value]) -> bool {
    let copied = mapping.copied();
    let used = |path: &Path| {
        copied
            .iter()
            .any(|place| !place.in_result && (path.starts_with(&place.path) || place.path.starts_with(path)))
    };
    requests.iter().flat_map(|request| paths(request)).filter(|path| !used(path)).any(|path| {
        let part = Part::Request(path);
        let values =
            requests.iter().filter_map(|request| part.find(Sources { request, result: None, item: None }));
        distinct(values).len() >= MAJORITY
    })
}

/// The root and every field below it. Items of arrays have none: the first is so often first by chance.
fn paths(value: &Value) -> Vec<Path> {
    let fields = value.as_object().into_iter().flatten();
    let below = fields
        .flat_map(|(key, inner)| paths(inner).into_iter().map(|path| [vec![key.clone()], path].concat()));
    [Vec::new()].into_iter().chain(below).collect()
}
