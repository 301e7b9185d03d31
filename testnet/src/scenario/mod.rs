//! The scenario file. Every mistake in it is reported with its line.

mod check;
mod expected;
mod step;
pub(crate) mod workload;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::{Path, PathBuf},
};

use keryx_io::file::read_text;
use keryx_meta_protocol::json;
use keryx_node::{Code, Limits, Result};
use keryx_text::{FileError, parse_toml};
use serde::{Deserialize, de::IgnoredAny};
pub(crate) use step::{Action, Step};
use toml::{Value, de::DeTable};

use crate::{Group, Layout, Mode, layout::Flaw, model::ModelSettings};

const VERSION: u32 = 1;
const MOST_RUNS: usize = 1000;

/// A scenario file, with its parameters.
#[derive(Debug, Clone)]
pub struct Scenario {
    path: PathBuf,
    text: String,
    pub(crate) params: BTreeMap<String, Value>,
    pub(crate) sweep: Sweep,
    /// The file's own values of the sweep.
    declared: Vec<Value>,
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
    pub(crate) model: Option<ModelSettings>,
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

#[derive(Debug, Clone, PartialEq, Deserialize)]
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
    #[serde(rename = "version")]
    _version: IgnoredAny,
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
    #[serde(default, deserialize_with = "keryx_text::one_or_many")]
    join: Vec<String>,
    #[serde(default)]
    limits: Limits,
    model: Option<ModelSettings>,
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
    version: Option<u32>,
    #[serde(default)]
    params: BTreeMap<String, Value>,
}

impl Script {
    /// As a person would write it, and empty without a sweep.
    pub(crate) fn swept_value(&self) -> String {
        self.value.as_ref().map(plain).unwrap_or_default()
    }
}

impl Scenario {
    /// Reads and checks a file. Each of `settings` is `NAME=VALUE` for one of its parameters; for the
    /// swept one, the values are separated by commas.
    pub fn read(path: &Path, settings: &[String]) -> Result<Self> {
        Self::parse(path, read_text(path)?, settings)
    }

    pub(crate) fn parse(path: &Path, text: String, settings: &[String]) -> Result<Self> {
        let Head { version, params } = parse_toml(&text, path)?;
        let mut scenario =
            Self { path: path.into(), text, params, sweep: Sweep::default(), declared: Vec::new() };
        // Before all else, since a later version may have other keys.
        if version != Some(VERSION) {
            let cause = "a scenario starts with `version = 1`, the only one that this release reads";
            return Err(scenario.locate(Flaw::at_top("version", cause)));
        }
        let mut given = BTreeMap::new();
        for setting in settings {
            let known = setting.split_once('=').filter(|(name, _)| scenario.params.contains_key(name.trim()));
            let (name, values) = known.ok_or_else(|| {
                let names = scenario.params.keys().cloned().collect::<Vec<_>>().join(", ");
                Code::InvalidInput.because(format_args!(
                    "{setting:?} is not NAME=VALUE for one of the scenario's [params]: {names}"
                ))
            })?;
            if given.contains_key(name.trim()) {
                return Err(Code::InvalidInput.because(format_args!(
                    "{} is set twice; set it once, with commas between the values of a sweep",
                    name.trim()
                )));
            }
            let values: Vec<Value> = values
                .split(',')
                .map(str::trim)
                .map(|text| text.parse().unwrap_or_else(|_| text.into()))
                .collect();
            scenario.params.extend(values.first().map(|first| (name.trim().into(), first.clone())));
            given.insert(name.trim(), values);
        }
        scenario.sweep = parse_toml::<File>(&scenario.fill(None), path).map_err(unknown_param)?.sweep;
        scenario.declared.clone_from(&scenario.sweep.values);
        if let Some(values) = scenario.sweep.param.as_deref().and_then(|param| given.remove(param)) {
            scenario.sweep.values = values.iter().map(|value| scenario.as_declared(value)).collect();
        }
        if let Some(name) = given.keys().find(|name| !scenario.uses(name)) {
            return Err(Code::InvalidInput.because(format_args!(
                "setting {name} would change nothing: the scenario has no \"${name}\""
            )));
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
        let flaw = |cause| self.locate(Flaw::at_top("sweep", cause));
        let has_logarithm = |number: f64| number.is_finite() && number > 0.0;
        if param.as_ref().is_some_and(|param| !self.params.contains_key(param)) {
            return Err(flaw("`param` must name one of [params]"));
        }
        if param.is_some() == values.is_empty() {
            return Err(flaw("a sweep needs both `param` and `values`"));
        }
        if !(1..=MOST_RUNS).contains(&repeats.unwrap_or(1).saturating_mul(values.len().max(1))) {
            return Err(flaw("a sweep has 1 to 1,000 runs"));
        }
        if fit.is_some()
            && (values.is_empty() || !values.iter().all(|value| number(value).is_some_and(has_logarithm)))
        {
            return Err(flaw("`fit` needs values that are numbers above 0"));
        }
        if project.is_some_and(|value| fit.is_none() || !has_logarithm(value)) {
            return Err(flaw("`project` needs `fit`, and a number above 0"));
        }
        let values = values.iter().cloned().map(Some).chain(values.is_empty().then_some(None));
        let scripts = values.map(|value| self.script(value)).collect::<Result<Vec<_>>>()?;
        let differs = |pair: &[Script]| {
            pair[0].expectations.iter().zip(&pair[1].expectations).position(|(a, b)| a != b)
        };
        let Some(index) = scripts.windows(2).find_map(differs) else { return Ok(scripts) };
        let cause =
            "an expectation cannot use the swept parameter; write one with `at` for each value".into();
        Err(self.locate(Flaw { table: "expect", index, key: String::new(), cause }))
    }

    /// Whether a parameter stands anywhere but in a comment's line.
    fn uses(&self, name: &str) -> bool {
        let mut lines = self.text.lines().filter(|line| !line.trim_start().starts_with('#'));
        lines.any(|line| line.contains(&format!("\"${name}\"")) || line.contains(&format!("'${name}'")))
    }

    /// One spelling for each value of the sweep, so that `0` and `0.0` are the same point.
    fn as_declared(&self, value: &Value) -> Value {
        let mut known = self.declared.iter().chain(&self.sweep.values);
        known.find(|other| is_same(other, value)).unwrap_or(value).clone()
    }

    /// Each value stands in for its `"$name"` on that very line, so that lines keep their numbers.
    fn fill(&self, swept: Option<&Value>) -> String {
        self.params.iter().fold(self.text.clone(), |text, (name, value)| {
            let value = match swept {
                Some(swept) if Some(name) == self.sweep.param.as_ref() => swept.to_string(),
                _ => value.to_string(),
            };
            text.replace(&format!("\"${name}\""), &value).replace(&format!("'${name}'"), &value)
        })
    }

    fn script(&self, value: Option<Value>) -> Result<Script> {
        let text = self.fill(value.as_ref());
        let mut file: File = parse_toml(&text, &self.path)?;
        for value in file
            .expect
            .iter_mut()
            .flat_map(|expectation| [&mut expectation.at, &mut expectation.over])
            .flatten()
        {
            *value = self.as_declared(value);
        }
        restore_digits(&mut file.step, &text);
        let mut layout = Layout::new(file.group);
        layout.seed = file.seed;
        layout.mode = file.mode;
        layout.quic = file.quic;
        layout.join = file.join;
        layout.limits = file.limits;
        layout.network = file.network.unwrap_or(layout.network);
        layout.listen = file.listen.unwrap_or(layout.listen);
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
        self.check(&script).map_err(|flaw| self.locate(flaw)).map(|()| script)
    }
}

/// Every known parameter has been filled in, so a refused `"$name"` is a misspelt one.
fn unknown_param(mut error: FileError) -> FileError {
    if error.written.starts_with("\"$") || error.written.starts_with("'$") {
        error.cause = format!("{} looks like a parameter, but [params] has no such name", error.written);
    }
    error
}

/// Gives the steps' requests the numbers that the file has.
fn restore_digits(steps: &mut [Step], text: &str) {
    let Ok(file) = DeTable::parse(text) else { return };
    for (index, step) in steps.iter_mut().enumerate() {
        let written =
            file.get_ref().get("step").and_then(|steps| steps.get_ref().get(index)?.get_ref().get("request"));
        if let (Some(request), Some(written)) = (&mut step.request, written) {
            keryx_text::restore_digits(request, written.get_ref());
        }
    }
}

/// Whether two values of a parameter are one, however they are written.
fn is_same(left: &Value, right: &Value) -> bool {
    let as_json =
        |value| serde_json::from_str::<serde_json::Number>(&plain(value)).map(serde_json::Value::from).ok();
    plain(left) == plain(right) || as_json(left).zip(as_json(right)).is_some_and(|(a, b)| json::equal(&a, &b))
}

fn number(value: &Value) -> Option<f64> {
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
        let good = "version = 1\n[params]\nn = 30\n[[group]]\nname = 'a'\nnodes = '$n'\n[[step]]\ndo = 'lookup'\ncount = 5\n\
            [[expect]]\nfigure = 'lookup.success'\nat_least = 1\n";
        let folder = tempfile::tempdir().unwrap();
        let read = |text: &str, settings: &[String]| {
            std::fs::write(folder.path().join("s.toml"), text).unwrap();
            Scenario::read(&folder.path().join("s.toml"), settings)
        };
        assert_eq!(read(good, &["n=70".into()]).unwrap().scripts().unwrap()[0].layout.size(), 70);
        assert!(read(good, &["m=7".into()]).unwrap_err().message().ends_with("[params]: n"));
        for (right, wrong, line, cause) in [
            ("version = 1", "version = 2", 1, "version = 1"),
            ("version = 1", "version = 2\nnew = true", 1, "version = 1"),
            ("version = 1", "", 1, "version = 1"),
            ("version = 1", "version = 1\nnetwork = 'a b'", 2, "cannot name a network"),
            ("[params]", "[model]\nerrors = 2\n[params]", 2, "`errors` must be"),
            (
                "[params]",
                "[model]\nprices = [{ share = 1, input = -1, output = 1 }]\n[params]",
                2,
                "`prices`",
            ),
            (
                "[params]",
                "[sweep]\nparam = 'n'\nvalues = [30]\nfit = 'lookup.askd'\n[params]",
                2,
                "`fit` must name",
            ),
            (
                "[params]",
                "[sweep]\nparam = 'n'\nvalues = [30]\nfit = 'lookup.asked'\nproject = inf\n[params]",
                2,
                "`project`",
            ),
            ("'$n'", "'$m'", 6, "no such name"),
            ("n = 30", "n = 21", 8, "at least 22"),
            ("lookup.success", "lookup.sucess", 11, "did you mean `lookup.success`"),
            ("at_least = 1", "at_least = nan", 11, "not a number"),
            (
                "at_least = 1",
                "at_least = 1\nat = 31\n[sweep]\nparam = 'n'\nvalues = [30, 40]",
                13,
                "sweep's `values`",
            ),
            (
                "at_least = 1",
                "at_least = '$n'\n[sweep]\nparam = 'n'\nvalues = [30, 40]",
                10,
                "swept parameter",
            ),
            ("nodes = '$n'", "nodes = 3\nnat = 'random'", 4, "hidden nor behind"),
            ("nodes = '$n'", "nodes = 3\nagents = { ecko = 1 }", 7, "no skills file"),
            ("'lookup'\n", "'look'\n", 8, "`do` cannot be `look`; did you mean `lookup`?"),
            ("count = 5", "count = 0", 9, "from 1"),
            ("count = 5", "cuont = 5", 9, "unknown key `cuont`; did you mean `count`?"),
            ("count = 5", "share = 0.5", 9, "takes no `share`"),
            ("count = 5", "from = 'b'", 9, "no group \"b\""),
            ("count = 5", "from = '30'", 9, "numbered 0 to 29"),
            ("nodes = '$n'", "nodes = 30\nnegotiation = 'kerix'", 7, "or an executable file"),
            ("'lookup'\n", "'workload'\n", 7, "name a JSON Lines `file`"),
            ("'lookup'\n", "'group'\nof = '3'\n", 9, "at least two members"),
            ("'lookup'\n", "'group'\nof = ['3', '4']\nfrom = '5'\n", 10, "only a group's members"),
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
    fn a_setting_is_never_lost() {
        let text = "version = 1\n[params]\nloss = 0.0\nidle = 1\n[sweep]\nparam = 'loss'\nvalues = [0.0, 0.5]\n\
            [[group]]\nname = 'a'\nnodes = 2\nagents = { echo = 1 }\n[[step]]\ndo = 'shape'\nloss = '$loss'\n\
            [[step]]\ndo = 'call'\nrequest = { sum = 12345678901234567.89 }\n\
            [[expect]]\nfigure = 'call.success'\nat = 0\nover = 1.0\nat_least = 1\n";
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("s.toml");
        std::fs::write(&path, text).unwrap();
        let read = |settings: &[&str]| {
            Scenario::read(&path, &settings.iter().map(|setting| (*setting).into()).collect::<Vec<_>>())
        };
        for setting in ["loss=0,1", "loss=0.00,1.0", "loss=-0.0,1e0"] {
            let scripts = read(&[setting]).unwrap().scripts().unwrap();
            let expectation = &scripts[0].expectations[0];
            assert_eq!(
                [&expectation.at, &expectation.over],
                [&scripts[0].value, &scripts[1].value],
                "{setting}"
            );
            let request = scripts[0].steps[1].request.as_ref().unwrap();
            assert_eq!(request.to_string(), r#"{"sum":12345678901234567.89}"#);
        }
        assert!(read(&["loss=0", "loss=1"]).unwrap_err().message().contains("set twice"));
        assert!(read(&["idle=2"]).unwrap_err().message().contains("would change nothing"));
    }

    #[test]
    fn every_shipped_scenario_reads() {
        let files: Vec<_> =
            std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios")).unwrap().collect();
        assert!(files.len() >= 5);
        files.into_iter().for_each(|file| drop(Scenario::read(&file.unwrap().path(), &[]).unwrap()));
    }
}
