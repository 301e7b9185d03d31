//! The scenario file. Every mistake in it is reported with its line.

mod step;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::{Path, PathBuf},
};

use keryx_node::{Code, Error, Limits, Result, support};
use serde::{Deserialize, de::IgnoredAny};
pub(crate) use step::{Action, Step};
use toml::{Spanned, Value};

use crate::{Group, Layout, Mode, layout::Flaw, model::Setting};

const VERSION: u32 = 1;
const MOST_RUNS: usize = 1000;

/// A scenario file, with its parameters.
#[derive(Debug, Clone)]
pub struct Scenario {
    path: PathBuf,
    text: String,
    params: BTreeMap<String, Value>,
    pub(crate) sweep: Sweep,
}

/// A scenario with a value for each parameter.
#[derive(Debug, Clone)]
pub(crate) struct Script {
    /// The swept parameter's.
    pub(crate) value: Option<Value>,
    /// All that the file says.
    pub(crate) text: String,
    pub(crate) description: String,
    pub(crate) layout: Layout,
    pub(crate) model: Option<Setting>,
    pub(crate) steps: Vec<Step>,
    pub(crate) expectations: Vec<Expectation>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Sweep {
    pub(crate) param: Option<String>,
    values: Vec<Value>,
    pub(crate) repeats: Option<usize>,
    /// A figure to fit against the parameter's logarithm, and the value to project it to.
    pub(crate) fit: Option<String>,
    pub(crate) project: Option<f64>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expectation {
    pub(crate) figure: String,
    pub(crate) at_least: Option<f64>,
    pub(crate) at_most: Option<f64>,
    /// Only at this value of the swept parameter.
    pub(crate) at: Option<Value>,
    /// As a ratio to the figure at this one.
    pub(crate) over: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<u32>,
    #[serde(default)]
    description: String,
    #[serde(default)]
    seed: u64,
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    quic: bool,
    network: Option<String>,
    listen: Option<IpAddr>,
    #[serde(default, deserialize_with = "support::one_or_many")]
    join: Vec<String>,
    #[serde(default)]
    limits: Limits,
    model: Option<Setting>,
    #[serde(rename = "params")]
    _params: Option<IgnoredAny>,
    #[serde(default)]
    sweep: Sweep,
    #[serde(default)]
    group: Vec<Group>,
    #[serde(default)]
    step: Vec<Step>,
    #[serde(default)]
    expect: Vec<Expectation>,
}

/// What can be read before the parameters are filled in.
#[derive(Deserialize)]
struct Head {
    #[serde(default)]
    params: BTreeMap<String, Value>,
}

type Keys = BTreeMap<Spanned<String>, IgnoredAny>;

/// Where each key of the numbered tables is.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Places {
    group: Vec<Spanned<Keys>>,
    step: Vec<Spanned<Keys>>,
    expect: Vec<Spanned<Keys>>,
}

impl Scenario {
    /// Reads and checks a file. Each of `settings` is `NAME=VALUE` for one of its parameters; for the
    /// swept one, the values are separated by commas.
    pub fn read(path: &Path, settings: &[String]) -> Result<Self> {
        let text = support::read(path)?;
        let Head { params } = support::parse_toml(&text, path)?;
        let mut scenario = Self { path: path.into(), text, params, sweep: Sweep::default() };
        let mut given = BTreeMap::new();
        for setting in settings {
            let known = setting.split_once('=').filter(|(name, _)| scenario.params.contains_key(name.trim()));
            let (name, values) = known.ok_or_else(|| {
                let names = scenario.params.keys().cloned().collect::<Vec<_>>().join(", ");
                Code::InvalidInput.because(format_args!(
                    "{setting:?} is not NAME=VALUE for one of the scenario's [params]: {names}"
                ))
            })?;
            let values: Vec<Value> = values
                .split(',')
                .map(str::trim)
                .map(|text| text.parse().unwrap_or_else(|_| text.into()))
                .collect();
            scenario.params.extend(values.first().map(|first| (name.trim().into(), first.clone())));
            given.insert(name.trim(), values);
        }
        scenario.sweep = support::parse_toml::<File>(&scenario.fill(None), path)?.sweep;
        if let Some(values) = scenario.sweep.param.as_deref().and_then(|param| given.remove(param)) {
            scenario.sweep.values = values;
        }
        if let Some((name, _)) = given.iter().find(|(_, values)| values.len() > 1) {
            return Err(Code::InvalidInput
                .because(format_args!("{name} is not the swept parameter, so it takes one value")));
        }
        scenario.scripts().map(|_| scenario)
    }

    /// Its file's name, without the ending.
    pub fn name(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into()
    }

    /// One for each value of the sweep.
    pub(crate) fn scripts(&self) -> Result<Vec<Script>> {
        let Sweep { param, values, repeats, fit, project } = &self.sweep;
        let is_positive = |value: &Value| number(value).is_some_and(|number| number > 0.0);
        let flaws = [
            (
                param.as_ref().is_some_and(|param| !self.params.contains_key(param)),
                "`param` must name one of [params]",
            ),
            (param.is_some() == values.is_empty(), "a sweep needs both `param` and `values`"),
            (
                !(1..=MOST_RUNS).contains(&repeats.unwrap_or(1).saturating_mul(values.len().max(1))),
                "a sweep has 1 to 1,000 runs",
            ),
            (fit.is_some() && !values.iter().all(is_positive), "`fit` needs values that are numbers above 0"),
            (
                project.is_some_and(|value| fit.is_none() || value <= 0.0),
                "`project` needs `fit`, and a number above 0",
            ),
        ];
        if let Some((_, cause)) = flaws.into_iter().find(|flaw| flaw.0) {
            return Err(self.locate(Flaw { table: "", index: 0, key: "sweep".into(), cause: cause.into() }));
        }
        let values = values.iter().cloned().map(Some).chain(values.is_empty().then_some(None));
        values.map(|value| self.script(value)).collect()
    }

    /// Each value stands in for its `"$name"` on that very line, so that lines keep their numbers.
    fn fill(&self, swept: Option<&Value>) -> String {
        self.params.iter().fold(self.text.clone(), |text, (name, value)| {
            let value =
                swept.filter(|_| Some(name) == self.sweep.param.as_ref()).unwrap_or(value).to_string();
            text.replace(&format!("\"${name}\""), &value).replace(&format!("'${name}'"), &value)
        })
    }

    fn script(&self, value: Option<Value>) -> Result<Script> {
        let text = self.fill(value.as_ref());
        let file: File = support::parse_toml(&text, &self.path)?;
        let mut layout = Layout::new(file.group);
        (layout.seed, layout.mode, layout.quic, layout.join, layout.limits) =
            (file.seed, file.mode, file.quic, file.join, file.limits);
        (layout.network, layout.listen) =
            (file.network.unwrap_or(layout.network), file.listen.unwrap_or(layout.listen));
        layout.folder = self.path.parent().unwrap_or(Path::new("")).into();
        let script = Script {
            value,
            text,
            description: file.description,
            layout,
            model: file.model,
            steps: file.step,
            expectations: file.expect,
        };
        if file.version != Some(VERSION) {
            return Err(self.locate(Flaw {
                table: "",
                index: 0,
                key: "version".into(),
                cause: "a scenario starts with `version = 1`".into(),
            }));
        }
        self.check(&script).map_err(|flaw| self.locate(flaw)).map(|()| script)
    }

    fn check(&self, script: &Script) -> Result<(), Flaw> {
        let flaw = |table, index, key: &str, cause: String| Flaw { table, index, key: key.into(), cause };
        script.layout.check()?;
        if let Some(model) = &script.model
            && !((0.0..=1.0).contains(&model.errors)
                && (1..=1024).contains(&model.concurrency)
                && model.url.is_some() == model.name.is_some())
        {
            return Err(flaw(
                "",
                0,
                "model",
                "`errors` is from 0 to 1, `concurrency` from 1 to 1,024, and `url` goes with `name`".into(),
            ));
        }
        for (index, (step, keys)) in script.steps.iter().zip(self.places().step).enumerate() {
            let known = step.action.keys();
            let is_known = |key: &str| known.contains(&key) || ["do", "name", "background"].contains(&key);
            if let Some(key) = keys.get_ref().keys().map(Spanned::get_ref).find(|key| !is_known(key)) {
                return Err(flaw(
                    "step",
                    index,
                    key,
                    format!("`{}` takes no `{key}`; it takes: {}", step.action.word(), known.join(", ")),
                ));
            }
            step.check(&script.layout, script.model.is_some())
                .map_err(|(key, cause)| flaw("step", index, key, cause))?;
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
            let step = figure.rsplit_once('.').map_or("", |(step, _)| step);
            ["start", "run"].contains(&step) || script.steps.iter().any(|other| other.name() == step)
        };
        for (index, expectation) in script.expectations.iter().enumerate() {
            let flaws = [
                (
                    !is_named(&expectation.figure),
                    "figure",
                    "a figure is a step's name, a dot, and one of its figures",
                ),
                (
                    expectation.at_least.or(expectation.at_most).is_none(),
                    "figure",
                    "give `at_least` or `at_most`",
                ),
                (expectation.at.is_some() && self.sweep.param.is_none(), "at", "`at` needs a [sweep]"),
                (expectation.over.is_some() && expectation.at.is_none(), "over", "`over` needs `at`"),
            ];
            if let Some((_, key, cause)) = flaws.into_iter().find(|flaw| flaw.0) {
                return Err(flaw("expect", index, key, cause.into()));
            }
        }
        Ok(())
    }

    fn places(&self) -> Places {
        toml::from_str(&self.text).unwrap_or_default()
    }

    fn locate(&self, Flaw { table, index, key, cause }: Flaw) -> Error {
        let of_key =
            |keys: &Keys| keys.keys().find(|other| *other.get_ref() == key).map(|key| key.span().start);
        let Places { group, step, expect } = self.places();
        let tables = [("group", group), ("step", step), ("expect", expect)]
            .into_iter()
            .find(|(name, _)| *name == table);
        let offset = match tables.as_ref().and_then(|(_, tables)| tables.get(index)) {
            Some(keys) => of_key(keys.get_ref()).or(Some(keys.span().start)),
            None => toml::from_str(&self.text).ok().and_then(|keys| of_key(&keys)),
        };
        let line = support::line_of(&self.text, offset.unwrap_or(0));
        Code::InvalidInput.because(format_args!("{}, line {line}: {cause}", self.path.display()))
    }
}

pub(crate) fn number(value: &Value) -> Option<f64> {
    value.as_float().or(value.as_integer().map(|whole| whole as f64))
}

/// A value as a person would write it.
pub(crate) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        let good = "version = 1\n[params]\nn = 3\n[[group]]\nname = 'a'\nnodes = '$n'\n[[step]]\ndo = 'lookup'\ncount = 5\n\
            [[expect]]\nfigure = 'lookup.success'\nat_least = 1\n";
        let folder = tempfile::tempdir().unwrap();
        let read = |text: &str, settings: &[String]| {
            std::fs::write(folder.path().join("s.toml"), text).unwrap();
            Scenario::read(&folder.path().join("s.toml"), settings)
        };
        assert_eq!(read(good, &["n=7".into()]).unwrap().scripts().unwrap()[0].layout.size(), 7);
        assert!(read(good, &["m=7".into()]).unwrap_err().message().ends_with("[params]: n"));
        for (right, wrong, line, cause) in [
            ("version = 1", "version = 2", 1, "version = 1"),
            ("'$n'", "'$m'", 6, "expected usize"),
            ("nodes = '$n'", "nodes = 3\nnat = 'random'", 4, "hidden nor behind"),
            ("nodes = '$n'", "nodes = 3\nagents = { ecko = 1 }", 7, "no skills file"),
            ("'lookup'\n", "'look'\n", 8, "unknown variant"),
            ("count = 5", "count = 0", 9, "from 1"),
            ("count = 5", "cuont = 5", 9, "unknown field"),
            ("count = 5", "share = 0.5", 9, "takes no `share`"),
            ("count = 5", "from = 'b'", 9, "no group \"b\""),
            ("count = 5", "timeout = nan", 9, "`timeout` must be"),
            ("count = 5", "[[step]]\ndo = 'lookup'", 9, "another `name`"),
            ("lookup.success", "lookups.success", 11, "a step's name"),
            ("at_least = 1", "at_least = 1\n[sweep]\nparam = 'n'", 13, "both `param` and `values`"),
        ] {
            let error = read(&good.replace(right, wrong), &[]).unwrap_err();
            assert!(
                error.message().contains(&format!("line {line}: ")) && error.message().contains(cause),
                "{error}"
            );
        }
    }

    #[test]
    fn every_shipped_scenario_reads() {
        let files: Vec<_> =
            std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios")).unwrap().collect();
        assert!(files.len() >= 5);
        files.into_iter().for_each(|file| drop(Scenario::read(&file.unwrap().path(), &[]).unwrap()));
    }
}
