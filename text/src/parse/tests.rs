use std::{collections::BTreeMap, num::NonZeroUsize};

use serde_json::value::RawValue;

use super::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    count: u32,
    share: f64,
    open: bool,
    #[serde(alias = "most_runs")]
    runs: Option<NonZeroUsize>,
    format: Option<Format>,
    #[serde(deserialize_with = "crate::one_or_many")]
    join: Vec<String>,
    env: BTreeMap<String, String>,
    any: Option<toml::Value>,
    schema: Option<serde_json::Value>,
    skill: Vec<Spanned<Skill>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Skill {
    name: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Text,
    Json,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Task {
    name: Option<String>,
    input: Box<RawValue>,
}

fn message<T: std::fmt::Debug>(parsed: Result<T, FileError>) -> String {
    Error::from(parsed.unwrap_err()).message().into()
}

#[test]
fn a_good_file_reads_as_it_does_with_the_toml_crate() {
    let text = "count = 0xf_f\nshare = 1\nopen = true\nmost_runs = +2\nformat = 'json'\njoin = 'a'\nenv.A = 'b'\n\
        any = [2030-01-31, 09:00:00, -inf, 1_0.5e1, { a = -1 }]\n\
        schema = { enum = [18446744073709551615, 18446744073709551617, 0.5] }\n\
        [[skill]]\nname = 'a'\n[[skill]]\nname = \"\\u00e9\"";
    let ours: File = parse_toml(text, Path::new("it")).unwrap();
    let theirs: File = toml::from_str(text).unwrap();
    assert_eq!(ours, theirs);
    assert_eq!(ours.skill[1].span(), theirs.skill[1].span());
}

#[test]
fn a_mistake_in_toml_names_its_line_its_key_and_what_to_write() {
    for (text, cause) in [
        ("\ncuont = 1", "line 2: unknown key `cuont`; did you mean `count`?"),
        (
            "[[skill]]\nname = 'a'\nopen = true",
            "line 3: unknown key `open` (every key below [[skill]] belongs to that table); the keys are `name`",
        ),
        ("[[skill]]\nname = 'a'\n[[skill]]", "line 3: `skill` needs the key `name`"),
        ("[[skill]]\nname = 1", "line 2: `name` takes a string, not a number"),
        ("[[skill]]\nname = 2030-01-31", "line 2: `name` takes a string, not a date or time"),
        ("[skill]\nname = 'a'", "line 1: `skill` takes a list, not a table"),
        ("skill = [\n['a']]", "line 2: `skill` takes a table, not a list"),
        ("count = '1'", "line 1: `count` takes a whole number, not a string"),
        ("count = 1.5", "line 1: `count` takes a whole number, not a decimal number"),
        ("count = -1", "line 1: `count` cannot be negative"),
        ("count = 4294967296", "line 1: the number in `count` is too large"),
        ("count = 99999999999999999999", "line 1: the number in `count` is too large"),
        ("share = 1e999", "line 1: the number in `share` is too large"),
        ("runs = 0", "line 1: `runs` must be at least 1"),
        ("open = 'yes'", "line 1: `open` takes true or false, not a string"),
        ("format = 'jsno'", "line 1: `format` cannot be `jsno`; did you mean `json`?"),
        ("format = 'x'", "line 1: `format` cannot be `x`; write one of `text`, `json`"),
        ("format = 1", "line 1: `format` takes one of `text`, `json`, not a number"),
        ("\njoin = 3", "line 2: `join`: expected a string or a list of strings"),
        ("[env]\nPORT = 80", "line 2: `PORT` takes a string, not a number"),
    ] {
        assert_eq!(message(parse_toml::<File>(text, Path::new("it"))), format!("it, {cause}"));
    }
    let twice = message(parse_toml::<File>("runs = 1\nmost_runs = 1", Path::new("it")));
    assert!(twice.ends_with("the key `runs` is given twice"), "{twice}");
}

#[test]
fn json_keeps_its_raw_values_and_its_mistakes_read_like_those_in_toml() {
    let read = |text| parse_json::<Task>(text, Path::new("it"));
    let task = read(" {\"n\\u0061me\": null, \"input\": {\"a\": 1.10}} ").unwrap();
    assert_eq!(task.name, None);
    assert_eq!(task.input.get(), "{\"a\": 1.10}");
    for (text, cause) in [
        ("{\n\"inptu\": {}}", "line 2: unknown key `inptu`; did you mean `input`?"),
        ("{}", "line 1: the key `input` is missing"),
        ("{\"input\": 1, \"input\": 2}", "line 1: the key `input` is given twice"),
        ("{\n\n\"name\": {}}", "line 3: `name` takes a string, not an object"),
        ("{\"name\": 1.5}", "line 1: `name` takes a string, not a decimal number"),
        ("[\"a\", {}]", "line 1: it takes an object, not a list"),
    ] {
        assert_eq!(message(read(text)), format!("it, {cause}"));
    }
}

#[test]
fn an_unknown_word_is_answered_with_the_known_ones() {
    assert_eq!(parse_word("json"), Ok(Format::Json));
    assert_eq!(parse_word::<Format>("x").unwrap_err(), "it cannot be `x`; write one of `text`, `json`");
}

#[test]
fn a_later_version_is_named_before_its_keys() {
    let error = parse_versioned::<File>("new = 1\nversion = 2", Path::new("it")).unwrap_err();
    assert_eq!(error.message(), "it: this keryx reads only `version = 1`");
}
