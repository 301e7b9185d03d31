//! No routine rounds a number, and no comparison overlooks a digit.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use keryx_meta_protocol::{
    RoutineError, Sandbox, SandboxLimits, Script, json,
    learn::{close, same},
};
use serde_json::Value;

const LIMITS: SandboxLimits = SandboxLimits {
    memory: 16 << 20,
    steps: 5_000_000,
    time: Duration::from_secs(60),
    skill_calls: 32,
    json_depth: 100,
};

fn read(text: &str) -> Value {
    json::parse(text.as_bytes(), 8).unwrap()
}

/// The skill `pay` gives a long id, and is never to be given a long sum.
fn run(body: &str, request: &str) -> Result<String, RoutineError> {
    let script = Script::new(&format!("function handle(r, skills) {{ {body} }}"));
    let pay = |_: &str, input: Value| {
        assert!(input.to_string().len() < 15, "{input}");
        Ok(read(r#"{"id": 9007199254740993, "cents": 250}"#))
    };
    Sandbox::default().run(&script, request, vec!["pay".into()], LIMITS, pay).map(|reply| reply.to_string())
}

#[test]
fn a_script_stops_at_a_number_that_it_would_round() {
    for (body, request) in [
        ("return typeof r === 'number'", "9007199254740993"),
        ("return Number.isInteger(r)", "9007199254740993"),
        ("return r === 9007199254740992", "9007199254740993"),
        ("return parseInt(r) % 10", "9007199254740993"),
        ("return r.toFixed(0)", "9007199254740993"),
        ("return r[0] < r[1]", "[9007199254740993, 9007199254740995]"),
        ("return r + 1", "9007199254740992"),
        ("return r", r#"{"sum": [12345678901234567.89]}"#),
        ("return r.sum > 0.1", r#"{"sum": 0.10000000000000000001}"#),
        ("return typeof r[0]", "[-1e-400]"),
        ("try { return r.id + 0 } catch { return 0 }", r#"{"id": 9007199254740993}"#),
        ("return skills.pay().id % 10", "1"),
        ("return r * r", "94906267"),
        ("return r / 100", "9007199254740991"),
        ("return r * 0.7", "9007199254740991"),
        ("return [r ** 400]", "10"),
        ("skills.pay(r * r); return 1", "94906267"),
        ("return `total ${r * r}`", "94906267"),
        ("return (r * r * 1001).toFixed(2)", "94906267"),
        ("return 9007199254740993", "1"),
        ("return JSON.parse(r).id % 10", r#""{\"id\": 9007199254740993}""#),
        ("return JSON.stringify(r / 100)", "9007199254740991"),
        ("return Number(r) % 10", r#""9007199254740993""#),
        ("return parseInt(r, 16) % 10", r#""20000000000001""#),
        ("return parseFloat(r)", r#""1.000000000000000001 ETH""#),
        ("return +r", r#""9007199254740993""#),
    ] {
        assert_eq!(run(body, request), Err(RoutineError::Inexact), "{body}");
    }
}

#[test]
fn a_script_goes_on_where_nothing_is_rounded() {
    for (body, request, reply) in [
        ("return r", "[9007199254740991, -1234567890123.456, 0.30000000000000004, null]", None),
        ("return r", r#"["9007199254740992", "1e+30", "\"9007199254740993"]"#, None),
        ("return r", "9007199254740993", None),
        (
            "return r",
            r#"{"2": [-1234567890123456789], "1": 1234567890123456800}"#,
            Some(r#"{"1":1234567890123456800,"2":[-1234567890123456789]}"#),
        ),
        (
            "return [r.id === skills.pay().id, `#${r.id}`]",
            r#"{"id": 9007199254740993}"#,
            Some(r##"[true,"#9007199254740993"]"##),
        ),
        (
            "return convertTime(r, 'Asia/Tokyo')",
            r#""2027-01-01T20:00Z""#,
            Some(r#""2027-01-02T05:00:00+09:00""#),
        ),
        ("return skills.pay().cents / 100", "1", Some("2.5")),
        ("r.id = 1; return r", r#"{"id": 9007199254740993}"#, Some(r#"{"id":1}"#)),
        ("return r + 1000", "1767225600000", Some("1767225601000")),
        ("return `${BigInt(r) + 2n}`", r#""9007199254740993""#, Some(r#""9007199254740995""#)),
        ("return '1000000000000000000'", "1", Some(r#""1000000000000000000""#)),
        ("return r.map(Number).filter(Number.isFinite)", r#"["1.5", "x", "-2e3"]"#, Some("[1.5,-2000]")),
        ("return JSON.parse(r, (_, n) => n + 1)", r#""1""#, Some("2")),
    ] {
        assert_eq!(run(body, request), Ok(read(reply.unwrap_or(request)).to_string()), "{body}");
    }
}

#[test]
fn exchanges_differ_by_any_digit_but_for_the_error_of_floating_point() {
    for (left, right, is_same, is_close) in [
        ("1.50", "15e-1", true, true),
        ("0.3", "0.30000000000000004", false, true),
        ("0", "5.551115123125783e-17", false, true),
        ("1e-13", "5e-13", false, false),
        ("1000000000000.5", "1000000000001", false, false),
        ("9007199254740993", "9007199254740992.0", false, false),
        ("12345678901234567.89", "12345678901234567.88", false, false),
        ("1.000000000000000001", "1", false, false),
    ] {
        let [left, right] = [left, right].map(read);
        assert_eq!((same(&left, &right), close(&left, &right)), (is_same, is_close), "{left} {right}");
    }
}
