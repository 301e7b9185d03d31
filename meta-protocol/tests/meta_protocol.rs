//! Documents and the sandbox, through the crate's public API.
#![allow(clippy::unwrap_used)]

use std::{cell::RefCell, time::Duration};

use data_encoding::{BASE64, HEXLOWER};
use keryx_meta_protocol::{
    Document, DocumentError, Interface, RoutineError, Sandbox, SandboxLimits, Script, worker,
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

const LIMITS: SandboxLimits = SandboxLimits {
    memory: 16 << 20,
    steps: 5_000_000,
    time: Duration::from_secs(60),
    skill_calls: 32,
    json_depth: 100,
};

thread_local! {
    /// Shared by a test's runs, so that they reuse engines as a worker does.
    static SANDBOX: RefCell<Sandbox> = RefCell::default();
}

fn run(body: &str) -> Result<Value, RoutineError> {
    run_source(&format!("function handle(request, skills) {{ {body} }}"))
}

fn run_source(source: &str) -> Result<Value, RoutineError> {
    let skill = |name: &str, input: Value| match name {
        "double" => Ok(json!({"n": input["n"].as_i64().unwrap() * 2})),
        _ => Err("the skill is down".into()),
    };
    let skills = vec!["double".into(), "broken".into()];
    SANDBOX
        .with_borrow_mut(|sandbox| sandbox.run(&Script::new(source), r#"{"n": 21}"#, skills, LIMITS, skill))
}

fn check(source: &str) -> Result<(), RoutineError> {
    Sandbox::default().check(&Script::new(source), LIMITS)
}

fn thrown(body: &str) -> String {
    let error = run(body).unwrap_err();
    assert!(matches!(error, RoutineError::Threw(_)), "{body}: {error}");
    error.to_string()
}

fn counter() -> Interface {
    let input = json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
    Interface {
        name: "count-words".into(),
        description: "Counts words".into(),
        input,
        output: json!({"type": "integer"}),
    }
}

#[test]
fn agoras_documents_keep_their_hashes_and_names() {
    let folder = format!("{}/../../shared/vectors/agora", env!("CARGO_MANIFEST_DIR"));
    let Ok(text) = std::fs::read_to_string(format!("{folder}/hashes.json")) else {
        return eprintln!("skipped: {folder} is absent");
    };
    let vectors: Vec<Value> = serde_json::from_str(&text).unwrap();
    assert!(!vectors.is_empty());
    for vector in vectors {
        let id = vector["id"].as_str().unwrap();
        let document = Document::parse(&std::fs::read(format!("{folder}/pd/{id}.txt")).unwrap()).unwrap();
        assert_eq!(BASE64.encode(&document.sha1()), vector["sha1_base64"], "{id}");
        assert_eq!(HEXLOWER.encode(&document.sha1()), vector["sha1_hex"], "{id}");
        // Agora's library cuts the first of these short, and fails on the others.
        let name = match id {
            "dashes_in_front_matter" => "A --- B",
            "standard_layout" | "standard_layout_with_rule" => "TideHeight",
            "colon_in_description" => "Colon",
            _ => vector["python_metadata"]["ok"]["name"].as_str().unwrap_or(""),
        };
        assert_eq!((document.name(), document.schemas()), (name, None), "{id}");
    }
}

#[test]
fn front_matter_is_read_in_every_layout_and_the_bytes_are_kept() {
    let layouts = [
        "---\nname: Tides\nmultiround: true\n---\nProse",
        "name: Tides\nmultiround: true\n---\nProse",
        "\u{feff}---\r\nname: Tides\r\nmultiround: true\r\n---\r\nProse\r\n",
        "---\nname: Tides\ndescription: not: YAML\nmultiround: true\n---\nProse",
    ];
    for text in layouts {
        let document = Document::parse(text.as_bytes()).unwrap();
        assert_eq!((document.name(), document.is_multiround(), document.text()), ("Tides", true, text));
    }
    // The example of FIPS 180.
    let bare = Document::parse(b"abc").unwrap();
    assert_eq!(HEXLOWER.encode(&bare.sha1()), "a9993e364706816aba3e25717850c26c9cd0d89d");
    assert_eq!(bare.name(), "");
}

#[test]
fn a_skill_renders_to_fixed_bytes_whatever_its_key_order() {
    let expected = r#"---
name: "count-words"
description: "Counts words"
multiround: false
renderer: "keryx/1"
---

The sender asks the receiver to perform "count-words" once. Its purpose: "Counts words"

The request is one JSON value that satisfies this JSON Schema:

```json request-schema
{"properties":{"text":{"type":"string"}},"required":["text"],"type":"object"}
```

The reply is one JSON value that satisfies this JSON Schema:

```json reply-schema
{"type":"integer"}
```
"#;
    assert_eq!(counter().render().unwrap().text(), expected);
    let edited = Document::parse(expected.replace("once.", "twice.").as_bytes()).unwrap();
    assert_eq!(Interface::of(&edited), None);
}

#[test]
fn what_is_not_a_document_says_why() {
    assert_eq!(Document::parse(&[b'a'; Document::MAX_BYTES + 1]), Err(DocumentError::TooLarge));
    assert_eq!(Document::parse(b" \n"), Err(DocumentError::Empty));
    assert_eq!(Document::parse(b"\xff\xfeh\0i\0"), Err(DocumentError::NotUtf8));
    let request = "```json request-schema\n{}\n```\n";
    let cases = [
        (request.to_owned(), "reply-schema` block is missing"),
        (request.repeat(2), "appears twice"),
        (request.replace("{}", "{"), "not valid JSON"),
        (request.replace("}\n```", "}"), "not closed"),
    ];
    for (text, cause) in cases {
        assert!(Document::parse(text.as_bytes()).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_description_can_break_out_of_its_place(description in "(---|\n|```json reply-schema|\"|\\\\| #|: |\\PC|\\pC){0,20}") {
        let interface = Interface { description, ..counter() };
        let document = interface.render().unwrap();
        prop_assert_eq!(document.text().matches("---").count(), 2);
        prop_assert_eq!(Interface::of(&document), Some(interface));
    }
}

#[test]
fn a_routine_calls_skills_and_uses_ordinary_javascript() {
    assert_eq!(run("return skills.double(request).n"), Ok(json!(42)));
    assert_eq!(run_source("const handle = async (r, s) => (await s.double(r)).n"), Ok(json!(42)));
    let ordinary = "total = 0; for (const n of new Set([1, 2, 2])) total += n;
        return [total, 'a1b22'.match(/\\d+/g), new Date('2027-01-31T12:00').toISOString(), new Date(2027, 0, 31).getDay()]";
    assert_eq!(run(ordinary), Ok(json!([3, ["1", "22"], "2027-01-31T12:00:00.000Z", 0])));
}

#[test]
fn a_runaway_routine_is_stopped_even_if_it_catches() {
    for body in [
        "for (;;) {}",
        "for (;;) try { for (;;) {} } catch (e) {}",
        "try { for (;;) {} } finally { return 1 }",
        "return /(a+)+$/.test('a'.repeat(60) + 'b')",
        "return (async () => { for (;;) await 1 })()",
        "throw { toString() { for (;;) {} } }",
    ] {
        assert_eq!(run(body), Err(RoutineError::Steps), "{body}");
    }
    assert_eq!(check("for (;;) {}"), Err(RoutineError::Steps));
    assert_eq!(
        run("for (;;) try { skills.double(request) } catch (e) { return 1 }"),
        Err(RoutineError::SkillCalls)
    );
    assert!(thrown("return handle()").contains("stack"));
}

#[test]
fn a_greedy_routine_runs_out_of_memory() {
    for body in [
        "const all = []; for (;;) all.push(new Array(10000).fill(1))",
        "let list = null; for (;;) list = { list }",
        "let text = 'x'; for (;;) text += text",
        "return new ArrayBuffer(1 << 30)",
    ] {
        assert_eq!(run(body), Err(RoutineError::Memory), "{body}");
    }
}

#[test]
fn a_routine_has_no_clock_randomness_outside_world_or_memory_of_other_runs() {
    for body in
        ["return Date.now()", "return new Date()", "return Date()", "return new (new Date(0).constructor)()"]
    {
        assert!(thrown(body).contains("no clock"), "{body}");
    }
    assert!(thrown("return Math.random()").contains("no randomness"));
    let globals =
        "return ['require', 'fetch', 'std', 'os', 'process', 'performance', 'setTimeout', 'WeakRef']
        .filter((name) => name in globalThis)";
    assert_eq!(run(globals), Ok(json!([])));
}

#[test]
fn no_run_leaves_a_trace_for_the_next() {
    let holders = [
        "globalThis",
        "Object.prototype",
        "Math",
        "JSON.parse",
        "handle",
        "skills",
        "defer",
        "Error.prototype.toString",
        "Object.getPrototypeOf([].values())",
        "Object.getPrototypeOf(async () => {})",
        "Object.getPrototypeOf(Int8Array)",
        "Object.getPrototypeOf(function* () {}).prototype",
        "Object.getPrototypeOf([].values().take(1))",
        "Iterator.prototype.constructor",
        "Object.getOwnPropertyDescriptor(Object.prototype, 'valueOf').set",
        "Object.getPrototypeOf(/./[Symbol.matchAll](''))",
        "Object.getPrototypeOf(Object.getPrototypeOf(async function* () {}).prototype)",
        "(strings => strings)`x`",
    ];
    let marks = holders.map(|holder| format!("const h = {holder}, seen = h.mark; h.mark = 1; return !!seen"));
    let others = [
        "const seen = !!globalThis.mark; Object.defineProperty(globalThis, 'mark', {value: 1}); return seen",
        "const seen = !!globalThis.mark; Object.setPrototypeOf(globalThis, {mark: 1}); return seen",
        "const seen = Object.isFrozen(globalThis); Object.freeze(globalThis); return seen",
        "Promise.resolve().then(() => { globalThis.mark = 1 }); return (async () => !!globalThis.mark)()",
        "const seen = Error.stackTraceLimit === 7; Error.stackTraceLimit = 7; return seen",
        "const seen = Math === 1; Math = 1; return seen",
    ];
    for body in marks.iter().map(String::as_str).chain(others) {
        assert_eq!([run(body), run(body)], [Ok(json!(false)), Ok(json!(false))], "{body}");
    }
    let counter = "let calls = 0; var more = 0; function handle() { return ++calls + ++more }";
    assert_eq!([run_source(counter), run_source(counter)], [Ok(json!(2)), Ok(json!(2))]);
    assert!(check("}; let kept = 0; () => { function handle() { return ++kept }").is_err());
    let overrides = "const e = new Error(), o = {}; e.name = 'Own'; o.constructor = 1; return [e.name, o]";
    assert_eq!(run(overrides), Ok(json!(["Own", {"constructor": 1}])));
    assert_eq!(run("try { defer() } catch (e) {} return 1"), Err(RoutineError::Deferred));
}

#[test]
fn failures_name_their_cause() {
    assert_eq!(run("return skills.broken({})"), Err(RoutineError::Skill("the skill is down".into())));
    assert_eq!(
        run("try { skills.broken({}) } catch (e) { return e.message }"),
        Ok(json!("the skill is down"))
    );
    assert!(thrown("\n\nthrow new Error('no tide table')").ends_with("no tide table (line 3)"));
    assert!(thrown("").contains("returned nothing"));
    assert!(thrown("return new Promise(() => {})").contains("never settles"));
    assert!(thrown("let v = 1; for (let i = 0; i < 101; i++) v = [v]; return v").contains("deeper than 100"));
    assert!(check("let x = 1").unwrap_err().to_string().contains("function handle"));
    assert!(check("\nfunction handle( {").unwrap_err().to_string().contains("line 2"));
}

#[test]
fn a_worker_ends_well_with_its_input_and_badly_within_a_job() {
    let script = Script::new("function handle() {}");
    let job =
        json!(worker::Job { script, request: None, watched: Vec::new(), skills: Vec::new(), limits: LIMITS });
    let serve = |input: String| worker::serve(std::io::Cursor::new(input), std::io::sink());
    assert!(serve(format!("{job}\n")).is_ok() && serve(format!("{job}\n{{")).is_err());
}
