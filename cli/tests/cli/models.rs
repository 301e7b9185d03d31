//! Models, routines and their workers, through the commands.

use std::{fs, path::Path, process::Command};

use keryx_scripted::{Asked, Purpose, Says, ScriptedModel, object};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

/// Serves natural language, and a task of `sentence` and `count`, with the skill `count-words`.
pub(crate) fn counting(asked: &Asked) -> Says {
    let request = asked.request();
    match (asked.said().last(), asked.results().last().and_then(|result| result.get("words"))) {
        _ if asked.purpose() != Purpose::Answer => Says::Text("Gladly.".into()),
        (Some(&"Count it"), _) => {
            Says::Call("ask_caller", json!({"question": "Count \u{1b}[2Jwhat?", "options": ["this", "that"]}))
        }
        (said, None) => {
            Says::Call("count-words", json!({"text": request["sentence"].as_str().or(said.copied())}))
        }
        (_, Some(words)) if request.is_null() => Says::Text(format!("{words} words.")),
        (_, Some(words)) => Says::Text(json!({"count": words}).to_string()),
    }
}

pub(crate) fn with_model(model: &ScriptedModel, more: &[&str]) -> Node {
    Node::new(&[&LOOPBACK[..], &["--model-url", model.url(), "--model", "scripted"], more].concat())
}

fn task(node: &Node) {
    let task = json!({"description": "Count words", "input": object(&[("sentence", "string")]), "output": object(&[("count", "integer")])});
    node.write("task.json", task.to_string());
}

/// What answered each of these calls.
fn count(node: &Node, did: &str, words: std::ops::Range<usize>) -> String {
    let call = |words| {
        let answer = node.ok(&[
            "call",
            did,
            "--task",
            "task.json",
            &json!({"sentence": vec!["w"; words].join(" ")}).to_string(),
        ]);
        assert_eq!(answer["result"], json!({"count": words}));
        text(&answer["answered_by"]).remove(0)
    };
    words.map(call).collect()
}

#[test]
fn a_question_is_answered_in_its_conversation_and_the_key_goes_only_to_the_model() {
    let model = ScriptedModel::start(counting).unwrap();
    let bob = with_model(&model, &[]);
    let alice = Node::joining(&bob);
    let did = bob.add("counter", COUNTER, "anyone");
    let question = alice.ok(&["ask", &did, "Count it"]);
    assert_eq!(
        (&question["question"]["options"], &question["protocol"]),
        (&json!(["this", "that"]), &Value::Null)
    );
    let answer = alice.ok(&["ask", &did, "one two", "--conversation", &text(&question["conversation"])]);
    assert_eq!(
        (&answer["text"], &answer["answered_by"], &answer["model_calls"]),
        (&json!("2 words."), &json!("model"), &json!(2))
    );
    assert_eq!(
        alice.ok(&["call", &did, "--protocol", &text(&answer["suggested_protocol"]), r#"{"text": "a"}"#])["model_calls"],
        0
    );
    let shown = alice.command(&["ask", &did, "Count it"]).output().unwrap();
    assert!(
        contains(&shown.stdout, "- that")
            && !shown.stdout.contains(&0x1b)
            && contains(&shown.stderr, "--conversation")
    );
    alice.fails(&["ask", &alice.did(), "Hi", "--conversation", "zz"], "invalid_input", "conversation id");
    bob.ok(&["agent", "allow", "default", "anyone"]);
    alice.fails(&["ask", &bob.did(), " "], "invalid_input", "no text");

    assert!(
        model.asked()[0].head.contains("Bearer sk-model-key")
            && !contains(&all_bytes(&bob.path("")), "sk-model-key")
    );
    bob.write("leak.toml", format!("{COUNTER}env = [\"KERYX_MODEL_KEY\"]"));
    bob.fails(&["agent", "add", "leak", "--skills", "leak.toml"], "invalid_input", "key of the node's model");
    assert_eq!(bob.ok(&["status"])["model"]["tokens_today"], 4 * 450);
}

#[test]
fn a_program_decides_the_policy_and_the_operator_approves_what_was_learned() {
    let model = ScriptedModel::start(counting).unwrap();
    let policy = format!("{EXAMPLES}/policy/thrifty.py");
    let bob = with_model(&model, &["--negotiation", &policy, "--approve-routines"]);
    let alice = Node::joining(&bob);
    let did = bob.add("counter", COUNTER, "anyone");
    task(&alice);
    assert_eq!(count(&alice, &did, 1..5), "mmmm");
    let routine = bob.ok(&["routine", "list", "--as", "counter"])["routines"][0].clone();
    assert!(routine["state"] == "pending" && text(&routine["source"]).contains("sentence"));
    bob.ok(&["routine", "approve", &text(&routine["id"])[..12], "--as", "counter"]);
    assert_eq!(count(&alice, &did, 5..8), "rrr");
    let shown =
        bob.command(&["routine", "show", &text(&routine["id"]), "--as", "counter"]).output().unwrap().stdout;
    assert!(contains(&shown, "3 by routine, 4 by the model") && contains(&shown, "Guard for did:key"));
    assert_eq!(
        alice.ok(&["negotiate", &did, "--task", "task.json"])["sha256"],
        bob.ok(&["routine", "list", "--as", "counter"])["protocol"]
    );

    // A policy that fails says no, and the calls go on.
    let carol = with_model(&model, &["--negotiation", "false"]);
    task(&carol);
    assert_eq!(count(&carol, &carol.add_alone("counter", COUNTER), 1..6), "mmmmm");
}

#[test]
fn bad_tasks_and_model_settings_are_named() {
    let mut node = Node::new(&LOOPBACK);
    let cases = [
        ("{", "line 1"),
        (r#"{"description": "d", "input": {}}"#, "`output`"),
        (r#"{"description": "d", "input": {}, "output": {}, "ouptut": {}}"#, "ouptut"),
        (r#"{"description": "", "input": {}, "output": {}}"#, "needs a description"),
        (r#"{"description": "d", "input": {"type": "strnig"}, "output": {}}"#, "input schema"),
    ];
    for (task, cause) in cases {
        node.write("task.json", task);
        node.fails(&["call", &node.did(), "--task", "task.json", "{}"], "invalid_input", cause);
    }
    task(&node);
    node.fails(&["call", &node.did(), "--task", "task.json", "{}"], "schema_violation", "sentence");
    node.stop();
    let flags = [
        (&["--model", "m"][..], "both"),
        (&["--model", "m", "--model-url", "127.0.0.1:1"], "http://"),
        (&["--learning-model", "m"], "`model-url`"),
        (&["--negotiation", "nevr"], "keryx, paper, never"),
        (&["--public", "80"], "127.0.0.1:PORT"),
    ];
    for (flags, cause) in flags {
        node.fails(&[&["run"], &LOOPBACK[..], flags].concat(), "invalid_input", cause);
    }
}

#[test]
fn a_worker_is_confined_holds_no_secret_and_its_crash_costs_one_call() {
    let node = Node::new(&LOOPBACK);
    let wait = "[[skill]]\nname = \"wait\"\ncommand = [\"sh\", \"-c\", \"touch started; until [ -e go ]; do sleep 0.02; done; echo 1\"]\n";
    let did = node.add_alone("waiter", wait);
    node.write("pd.md", "Wait.");
    node.write("routine.js", "function handle(request, skills) { return 'got ' + skills.wait() }");
    let hash =
        text(&node.ok(&["protocol", "add", "pd.md", "--routine", "routine.js", "--as", "waiter"])["sha256"]);
    let call = ["call", &did, "--protocol", &hash, "now"];
    std::thread::scope(|scope| {
        scope.spawn(|| node.fails(&call, "skill_failed", "worker crashed"));
        until("the skill runs", || node.path("started").exists().then_some(()));
        let read = |pid: i32, name: &str| {
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into_owned()
        };
        let pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let is_ours = |pid: &i32| {
            read(*pid, "status").contains(&format!("PPid:\t{}\n", node.pid()))
                && read(*pid, "cmdline").contains("routine-worker")
        };
        let worker = pids.into_iter().find(is_ours).unwrap();
        // One more than the node, which may be in a container's.
        let filters = |pid| {
            read(pid, "status")
                .lines()
                .find_map(|line| line.strip_prefix("Seccomp_filters:\t")?.parse::<u32>().ok())
        };
        assert_eq!(filters(worker), filters(node.pid()).map(|count| count + 1));
        let open = fs::read_dir(format!("/proc/{worker}/fd"))
            .unwrap()
            .map(|fd| fs::read_link(fd.unwrap().path()).unwrap());
        assert!(
            read(worker, "environ").is_empty()
                && open.into_iter().all(|file| !file.starts_with(node.path("")))
        );
        kill_process(Pid::from_raw(worker).unwrap(), Signal::KILL).unwrap();
        node.write("go", "");
    });
    assert_eq!(node.ok(&call)["result"], "got 1");
}

#[test]
fn the_trip_planner_ends_with_no_model_call() {
    let model = ScriptedModel::start(|asked| {
        let request = asked.request();
        let result = asked.results().pop();
        let routine = "function handle({city, nights}, skills) {
            const found = skills['find-hotel']({town: city});
            return {hotel: found.name, total: found.cents_per_night * nights / 100};
        }";
        match (asked.body["tools"][0]["function"]["name"].as_str(), result) {
            (Some("find-flight"), None) => Says::Call(
                "find-flight",
                json!({"from": request["origin"], "to": request["destination"], "day": request["date"]}),
            ),
            (Some("find-hotel"), None) => Says::Call("find-hotel", json!({"town": request["city"]})),
            (Some("forecast"), None) => {
                Says::Call("forecast", json!({"location": request["place"], "day": request["date"]}))
            }
            (Some("find-flight"), Some(found)) => {
                Says::Text(json!({"airline": found["carrier"], "price": found["fare"]}).to_string())
            }
            (Some("forecast"), Some(found)) => {
                Says::Text(json!({"outlook": found["sky"], "celsius": found["temp_c"]}).to_string())
            }
            (_, Some(found)) => {
                let total =
                    found["cents_per_night"].as_f64().unwrap() * request["nights"].as_f64().unwrap() / 100.0;
                Says::Text(json!({"hotel": found["name"], "total": total}).to_string())
            }
            (_, None) => Says::Text(routine.into()),
        }
    })
    .unwrap();
    let path = format!(
        "{}:{}",
        Path::new(env!("CARGO_BIN_EXE_keryx")).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut planner = Command::new("python3");
    let output = planner
        .arg(format!("{EXAMPLES}/trip/plan.py"))
        .args(["--model-url", model.url(), "--model", "m"])
        .env("PATH", path)
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = printed.lines().filter(|line| line.starts_with("  ")).collect();
    assert!(output.status.success() && lines.len() == 24, "{printed}");
    assert!(
        lines[..9].iter().all(|line| line.contains(" model, "))
            && lines[15..].iter().all(|line| line.ends_with("routine, 0 model calls")),
        "{printed}"
    );
}

#[test]
fn a_program_fails_by_name_only_with_an_error_that_it_declares() {
    let node = Node::new(&LOOPBACK);
    let skills = "[[skill]]\nname = 'fail'\ncommand = ['sh', '-c', 'cat; exit 1']\nerrors = ['sold_out']";
    let did = node.add_alone("shop", skills);
    for (name, is_declared) in [("sold_out", true), ("secret", false)] {
        let printed = json!({"error": {"name": name, "message": "No seats"}}).to_string();
        let cause = if is_declared { "sold_out: No seats" } else { "exit status: 1" };
        node.fails(&["call", &did, "fail", &printed], "skill_failed", cause);
    }
}
