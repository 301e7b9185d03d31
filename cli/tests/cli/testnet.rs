//! Testnets: the shipped scenarios in small forms, and what surrounds a run.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use keryx_scripted::{Purpose, Says, ScriptedModel};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Node, json_lines, keryx, text, until};

fn shipped(name: &str) -> String {
    format!("{}/../testnet/scenarios/{name}.toml", env!("CARGO_MANIFEST_DIR"))
}

/// Runs in `folder`, with the nodes' folders in `nodes` there and the results in `out`.
fn testnet(folder: &Path, arguments: &str) -> Command {
    std::fs::create_dir_all(folder.join("nodes")).unwrap();
    let mut command = keryx();
    command
        .current_dir(folder)
        .env("TMPDIR", folder.join("nodes"))
        .args(["--json", "testnet"])
        .args(arguments.split(' '));
    command
}

fn run(folder: &TempDir, scenario: &str, arguments: &str) -> Value {
    let output = testnet(folder.path(), &format!("run {arguments}")).arg(scenario).output().unwrap();
    let summary = json_lines(&output.stdout).pop().unwrap();
    assert_eq!(output.status.success(), summary["held"] == true, "{summary}");
    assert!(is_clean(folder));
    summary
}

fn is_clean(folder: &TempDir) -> bool {
    folder.path().join("nodes").read_dir().unwrap().next().is_none()
}

fn holds(name: &str, settings: &str) -> (Value, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let settings = settings.replace(' ', " --set ");
    let summary = run(&folder, &shipped(name), &format!("--out out --set {settings}"));
    assert!(summary["held"] == true, "{summary:#}");
    (summary, folder)
}

fn figure(summary: &Value, point: usize, name: &str) -> f64 {
    summary["points"][point]["figures"][name]["mean"]
        .as_f64()
        .unwrap_or_else(|| panic!("no {name} in {summary}"))
}

#[test]
fn scale_in_small() {
    let (summary, folder) = holds("scale", "nodes=24,28 lookups=10");
    assert!(summary["fit"]["projection"]["at"] == 1e6 && figure(&summary, 1, "lookup.asked") >= 20.0);
    let read = |name| std::fs::read_to_string(folder.path().join("out").join(name)).unwrap();
    assert_eq!(read("events.csv").lines().filter(|line| line.contains(",lookup,lookup,")).count(), 20);
    assert!(read("report.html").contains("lookup: hops to the record"));
    assert_eq!(serde_json::from_str::<Value>(&read("summary.json")).unwrap(), summary);
}

#[test]
fn churn_in_small() {
    let (summary, _) =
        holds("churn", "hosts=4 peers=20 senders=3 sleepers=1 readers=2 count=12 round=5 partition_secs=1");
    assert!(figure(&summary, 0, "collect.owed") > 12.0);
}

#[test]
fn group_in_small() {
    // How many are down as each message is sent depends on the machine's speed.
    let settings = "members=4 count=10 burst=2 messages=20 rate=10 every=0.5 down=0.5 least_down=0";
    let (summary, _) = holds("group-100", settings);
    assert_eq!(["group.owed", "group.success"].map(|name| figure(&summary, 0, name)), [60.0, 1.0]);
}

#[test]
fn hostile_in_small() {
    holds("hostile", "honest=14 scattered=0 count=10 searches=2");
}

#[test]
fn search_in_small() {
    // More providers than Kademlia would keep.
    holds("search", "nodes=6 rare=2 common=4 count=10 common_count=2");
}

#[test]
fn calls_between_processes_outlast_latency_loss_and_kills() {
    let folder = tempfile::tempdir().unwrap();
    let settings = "--out out --set mode=processes --set count=100";
    let summary = run(&folder, &shipped("calls"), settings);
    assert!(figure(&summary, 0, "clear.success") == 1.0 && figure(&summary, 0, "rough.success") > 0.5);
    // A round trip, unless a node calls itself.
    assert!(figure(&summary, 0, "rough.p50_ms") >= 40.0);
}

#[test]
fn agora_in_small_is_cheaper_than_words_and_replays_to_the_same_figures() {
    let folder = tempfile::tempdir().unwrap();
    let small = "--set arm=natural,keryx --set users=2 --set queries=120 --set repeats=1";
    let first = run(&folder, &shipped("agora-100"), &format!("{small} --out first"));
    assert!(first["simulated"] == true && figure(&first, 1, "query.routines_right") > 0.95);
    assert!(figure(&first, 0, "query.dollars") > 2.0 * figure(&first, 1, "query.dollars"), "{first:#}");
    assert!(figure(&first, 0, "query.right") < 0.9 && figure(&first, 0, "query.model_free") == 0.0);

    let small = small.replace("natural,", "");
    let again =
        run(&folder, &shipped("agora-100"), &format!("{small} --out again --replay first/model.jsonl"));
    for name in ["query.dollars", "query.tokens", "query.right", "query.model_free", "run.negotiations"] {
        assert_eq!(figure(&first, 1, name), figure(&again, 0, name), "{name}");
    }
    let other = run(
        &folder,
        &shipped("agora-100"),
        &format!("{small} --out other --replay first/model.jsonl --seed 9"),
    );
    assert!(text(&other["error"]["message"]).contains("the recording lacks a prompt"));
}

#[test]
fn a_run_with_a_real_endpoint_is_interrupted_and_resumed_without_asking_twice() {
    let folder = tempfile::tempdir().unwrap();
    let (pause, paused) = std::sync::mpsc::channel();
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let model =
        ScriptedModel::start(move |_| match calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            3 => pause.send(()).map(|()| Says::Nothing).unwrap(),
            _ => Says::Call("decline", json!({"reason": "no"})),
        })
        .unwrap();
    let small = "--set arm=never --set users=1 --set queries=6 --set repeats=1";
    let arguments = format!("{small} --out out --model-url {} --model m", model.url());
    let child = testnet(folder.path(), &format!("run {arguments}"))
        .arg(shipped("agora-100"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    paused.recv_timeout(std::time::Duration::from_secs(120)).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(json_lines(&child.wait_with_output().unwrap().stdout)[0]["error"]["code"], "cancelled");
    assert!(is_clean(&folder));

    for _ in 0..2 {
        let summary = run(&folder, &shipped("agora-100"), &format!("{arguments} --resume"));
        assert!(summary["simulated"] == false && figure(&summary, 0, "query.model_calls") == 6.0);
        assert_eq!(model.count(Purpose::Answer), 7);
    }
}

#[test]
fn an_expectation_that_fails_or_was_not_measured_fails_the_run() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = "version = 1\ndescription = '<script>'\n[[group]]\nname = 'a'\nnodes = 2\n[[group]]\nname = 'b'\nnodes = 1\n\
        [[step]]\ndo = 'partition'\nof = 'b'\n[[step]]\ndo = 'send'\nfrom = 'a'\nto = 'b'\ncount = 3\ntimeout = 1\n\
        [[step]]\ndo = 'collect'\nsecs = 0\n[[expect]]\nfigure = 'collect.lost'\nat_most = 0\n\
        [[expect]]\nfigure = 'send.hops'\nat_most = 1\n";
    std::fs::write(folder.path().join("cut.toml"), scenario).unwrap();
    let summary = run(&folder, "cut.toml", "--seed 3");
    let verdicts: Vec<_> =
        (0..2).map(|at| ["measured", "held"].map(|key| summary["expectations"][at][key].clone())).collect();
    assert_eq!(json!(verdicts), json!([[3.0, false], [null, false]]));
    assert!(
        !std::fs::read_to_string(folder.path().join("results/cut/report.html")).unwrap().contains("<script>")
    );
}

#[test]
fn ones_own_node_joins_a_testnet_which_leaves_nothing_behind() {
    for (mode, signal) in [("memory", Signal::INT), ("loopback", Signal::HUP), ("processes", Signal::INT)] {
        let folder = tempfile::tempdir().unwrap();
        let mut child = testnet(folder.path(), &format!("up --nodes 4 --mode {mode}"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let ready: Value = serde_json::from_str(&line).unwrap();
        let own = Node::new(&["--listen", "127.0.0.1:0", "--join", &text(&ready["join"])]);
        own.published();
        assert_eq!((&ready["nodes"], &own.ok(&["find", "echo"])["did"]), (&json!(4), &ready["echo"]));
        assert_eq!(own.ok(&["call", &text(&ready["echo"]), "echo", "7"])["result"], 7);

        // Under `nohup` it rightly outlives a hang-up.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let heeds = status
            .lines()
            .any(|line| line.starts_with("SigIgn:") && line.ends_with(|last| "02468ace".contains(last)));
        kill_process(Pid::from_child(&child), if heeds { signal } else { Signal::INT }).unwrap();
        assert!(child.wait().unwrap().success() && is_clean(&folder));
        until("its nodes to be gone", || (own.ok(&["status"])["peers"] == 0).then_some(()));
    }
}

#[test]
fn nothing_is_skipped_for_a_values_spelling_or_in_silence() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = "version = 1\n[params]\nloss = 0.0\n[sweep]\nparam = 'loss'\nvalues = [0.0, 0.5]\n\
        [[group]]\nname = 'a'\nnodes = 2\n[[step]]\ndo = 'shape'\nloss = '$loss'\n\
        [[step]]\ndo = 'crash'\nshare = 0.1\n[[expect]]\nfigure = 'start.agents'\nat = 0.0\nat_least = 99\n\
        [[expect]]\nfigure = 'start.agents'\nat = 0.5\nat_least = 0\n";
    std::fs::write(folder.path().join("s.toml"), scenario).unwrap();
    let summary = run(&folder, "s.toml", "--set loss=0");
    assert!(summary["held"] == false && summary["expectations"][0]["held"] == false, "{summary}");
    assert_eq!(
        summary["skipped"],
        json!([
            "the expectation `start.agents at 0.5 at least 0`: --set has taken its value out of the sweep",
            "the step crash at 0.0: it found no node or message to act on"
        ])
    );
}

#[test]
fn a_report_has_every_parameter_a_sorted_sweep_and_the_expected_bound() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = "version = 1\n[params]\nn = 2\ncount = 1\n[sweep]\nparam = 'n'\nvalues = [3, 2]\n\
        [[group]]\nname = 'a'\nnodes = '$n'\n[[step]]\ndo = 'send'\ncount = '$count'\n\
        [[expect]]\nfigure = 'start.agents'\nat_least = 0\n";
    std::fs::write(folder.path().join("s.toml"), scenario).unwrap();
    let summary = run(&folder, "s.toml", "--set count=2 --out out");
    assert_eq!((&summary["params"], &summary["points"][0]["value"]), (&json!({"count": "2"}), &json!("2")));
    let page = std::fs::read_to_string(folder.path().join("out/report.html")).unwrap();
    for part in [
        "count = 2.",
        "</b> n = 3</li>",
        ">expected: at least 0</text>",
        "<td>3 nodes, with the negotiation keryx</td>",
    ] {
        assert!(page.contains(part), "{part}");
    }
}

#[test]
fn a_workload_of_ones_own_is_scored_under_a_policy_program_and_replays() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("shop.toml", "[[skill]]\nname = 'same'\ncommand = ['cat']\nidempotent = true\n");
    write("no.sh", "while read -r question; do echo \"$question\" >> asked; echo false; done");
    let task = json!({"description": "Say it again", "input": {}, "output": {}});
    let line =
        |n: u32| json!({"task": task, "request": {"n": n}, "reply": {"n": if n == 1 { 0 } else { n }}});
    write("lines.jsonl", &(1..=8).map(|n| format!("{}\n", line(n))).collect::<String>());
    write(
        "own.toml",
        "version = 1\n[params]\npolicy = 'keryx'\n[sweep]\nparam = 'policy'\nvalues = ['keryx', ['sh', 'no.sh']]\n\
         [[group]]\nname = 'a'\nnodes = 1\nagents = { 'shop.toml' = 1 }\nnegotiation = '$policy'\n\
         [[group]]\nname = 'b'\nnodes = 1\nnegotiation = '$policy'\n\
         [[step]]\ndo = 'workload'\nfile = 'lines.jsonl'\nagents = 'shop.toml'\nfrom = 'b'\n",
    );
    let refused = run(&folder, "own.toml", "--out out");
    assert!(text(&refused["error"]["message"]).contains("needs a real model"), "{refused}");

    let model = ScriptedModel::start(|asked| match (asked.purpose(), asked.results().last()) {
        (Purpose::Answer, None) => Says::Call("same", asked.request()),
        (Purpose::Answer, Some(result)) => Says::Text(result.to_string()),
        _ => Says::Text(json!({"examples": []}).to_string()),
    })
    .unwrap();
    let first = run(&folder, "own.toml", &format!("--out out --model-url {} --model m", model.url()));
    let figures = |summary: &Value, point| {
        ["right", "model_free", "model_calls"].map(|name| figure(summary, point, &format!("workload.{name}")))
    };
    assert_eq!([figures(&first, 0), figures(&first, 1)], [[0.875, 0.625, 8.0], [0.875, 0.0, 16.0]]);
    assert_eq!(figure(&first, 0, "workload.routines_right"), 1.0);
    assert!(std::fs::read_to_string(folder.path().join("asked")).unwrap().contains("negotiate"));
    let events = std::fs::read_to_string(folder.path().join("out/events.csv")).unwrap();
    assert!(events.contains(r#",false,false,1,"{""n"":1}","#), "{events}");

    let again = run(&folder, "own.toml", "--out again --replay out/model.jsonl");
    assert_eq!((figures(&again, 0), model.asked().len()), (figures(&first, 0), 24));
    assert!(first["points"][0]["figures"].get("workload.dollars").is_none());

    write("no.sh", "while read -r question; do echo False; done");
    let broken = run(&folder, "own.toml", &format!("--out out --model-url {} --model m", model.url()));
    assert!(
        broken["held"] == false && text(&broken["warnings"][0]).contains("printed \"False\""),
        "{broken}"
    );
    let wrong = ScriptedModel::start(|_| Says::Http(404, "", String::new())).unwrap();
    let failed = run(&folder, "own.toml", &format!("--out out --model-url {} --model m", wrong.url()));
    assert!(text(&failed["error"]["message"]).contains("the model has answered no call"), "{failed}");
}

#[test]
fn a_testnet_that_needs_more_open_files_than_the_system_allows_says_so_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let limited = |files: usize| {
        let testnet = testnet(folder.path(), "run --out out --set nodes=40 --set lookups=5");
        let mut command = Command::new("sh");
        command.current_dir(folder.path()).env("TMPDIR", folder.path().join("nodes"));
        command.args(["-c", &format!("ulimit -n {files} && exec \"$@\""), "sh"]).arg(testnet.get_program());
        let output = command.args(testnet.get_args()).arg(shipped("scale")).output().unwrap();
        json_lines(&output.stdout).pop().unwrap()
    };
    let needed = 40 * 6 + 128;
    let refusal = limited(needed - 1);
    assert!(text(&refusal["error"]["message"]).contains("ulimit -Hn"), "{refusal}");
    let summary = limited(needed);
    assert!(summary["held"] == true, "{summary}");
}
