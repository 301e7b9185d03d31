//! Stopping gracefully, logs, and the command line's own help.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{LOOPBACK, Node, json_lines, text, until};

/// Runs until a file says to end, and replies with its trace.
const HELD: &str = r#"
[[skill]]
name = "hold"
description = "Waits"
concurrency = 2
command = ["sh", "-c", 'echo run >> runs; until [ -e release ]; do sleep 0.02; done; echo "\"$TRACEPARENT\""']
"#;
const TRACE: &str = "00-0123456789abcdef0123456789abcdef-00000000000000a1-01";

fn runs(node: &Node) -> usize {
    node.read("runs").lines().count()
}

#[test]
fn sigterm_lets_running_calls_finish_and_takes_no_new_ones() {
    let host = Node::host();
    let alice = Node::joining(&host);
    let mut bob = Node::joining(&host);
    let shop = bob.add("shop", HELD, "anyone");
    let durable = ["call", &shop, "hold", "--durable", "--wait", "delivered"];
    std::thread::scope(|scope| {
        let live = scope.spawn(|| alice.ok(&["call", &shop, "hold"]));
        until("the live call runs", || (runs(&bob) == 1).then_some(()));
        alice.ok(&durable);
        alice.ok(&durable);
        until("the live call and the first durable one run", || (runs(&bob) == 2).then_some(()));
        bob.signal(Signal::TERM);
        until("it is stopping", || bob.read("log").contains("stopping").then_some(()));
        until("it refuses", || (!alice.run(&["describe", &shop], b"").status.success()).then_some(()));
        alice.fails(&["call", &shop, "hold"], "unreachable", "is stopping; nothing ran");
        bob.write("release", "");
        assert_eq!(live.join().unwrap()["result"], "");
    });
    assert!(bob.wait().success() && !bob.read("log").contains("broken off"));
    assert_eq!(runs(&bob), 2);

    bob.start_in_place(&["--join", &host.address()]);
    assert!(alice.await_inbox(2).iter().all(|mail| mail["reply"]["result"] == ""));
    assert_eq!(runs(&bob), 3);
}

#[test]
fn a_call_that_never_ends_does_not_keep_the_node_from_stopping() {
    let mut node = Node::stopped();
    node.write("home/keryx.toml", "[limits]\ndrain_secs = 1");
    node.start(&LOOPBACK);
    let shop = node.add_alone("shop", HELD);
    std::thread::scope(|scope| {
        let call = scope.spawn(|| node.run(&["call", &shop, "hold"], b""));
        until("the call runs", || (runs(&node) == 1).then_some(()));
        node.ok(&["stop"]);
        assert!(!call.join().unwrap().status.success());
    });
    assert!(node.wait().success() && node.read("log").contains("limits.drain_secs"));
}

#[test]
fn a_call_that_waits_for_a_person_is_told_that_nothing_ran() {
    let node = Node::new(&LOOPBACK);
    let shop = node.add_alone("shop", &format!("{HELD}approval = true"));
    std::thread::scope(|scope| {
        scope.spawn(|| node.fails(&["call", &shop, "hold"], "unreachable", "nothing ran"));
        until("it waits", || node.lines(&["approval", "list"]).pop());
        node.ok(&["stop"]);
    });
}

#[test]
fn a_trace_reaches_the_skill_and_the_json_log() {
    let node = Node::stopped();
    let log = std::fs::File::create(node.path("log")).unwrap();
    let mut command = node.command(&["run", "--listen", "none", "--log-format", "json", "--supervised"]);
    command.env("KERYX_LOG", "keryx=info,keryx::calls=debug").stdin(std::process::Stdio::piped());
    let mut running = command.stdout(std::process::Stdio::null()).stderr(log).spawn().unwrap();
    until("it runs", || node.run(&["status"], b"").status.success().then_some(()));
    node.write("release", "");
    let shop = node.add_alone("shop", HELD);
    let call = |trace: &str, more: &[&str]| -> Value {
        let mut command = node.command(&[&["call", &shop, "hold", "--json"], more].concat());
        json_lines(&command.env("TRACEPARENT", trace).output().unwrap().stdout).remove(0)
    };
    assert_eq!(call(TRACE, &[])["result"], TRACE);
    assert_eq!(call("junk", &[])["result"], "");
    let first = call(TRACE, &["--durable", "--id", "once"]);
    assert_eq!(call(&TRACE.replace("a1", "b2"), &["--durable", "--id", "once"])["id"], text(&first["id"]));
    assert_eq!(node.await_inbox(1)[0]["reply"]["result"], TRACE);

    drop(running.stdin.take());
    assert!(running.wait().unwrap().success());
    let mut served = json_lines(node.read("log").as_bytes());
    served.retain(|line| {
        line["message"] == "served a call" && line["skill"] == "hold" && line["outcome"] == "ok"
    });
    let ids: Vec<_> = served.iter().map(|line| line["trace_id"].as_str()).collect();
    assert_eq!(ids, [Some(&TRACE[3..35]), None, Some(&TRACE[3..35])]);
}

#[test]
fn an_unknown_key_is_named_with_the_one_that_was_meant() {
    let node = Node::stopped();
    let slips = [
        ("model_ulr = 'x'", "line 1: unknown key `model_ulr`; did you mean `model-url`?"),
        ("[limits]\nbody-bytes = 1", "did you mean `body_bytes`?"),
        (
            "[limits]\nhops = 2\njoin = 'x'",
            "line 3: unknown key `join` (every key below [limits] belongs to that table)",
        ),
        ("log-format = 'jsno'", "did you mean `json`?"),
    ];
    for (file, cause) in slips {
        node.write("home/keryx.toml", file);
        node.fails(&["run", "--listen", "none"], "invalid_input", cause);
    }
}

#[test]
fn bash_completes_commands_and_each_has_a_man_page() {
    let node = Node::stopped();
    node.write("completions", node.command(&["completions", "bash"]).output().unwrap().stdout);
    let script = "source completions; COMP_WORDS=(keryx agent ro); COMP_CWORD=2; _keryx keryx ro agent; echo ${COMPREPLY[@]}";
    let completed =
        std::process::Command::new("bash").args(["-c", script]).current_dir(node.path("")).output().unwrap();
    assert_eq!(completed.stdout, b"rotate\n");

    node.ok(&["man", "--out", "pages"]);
    assert!(node.read("pages/keryx-agent-add.1").contains("keryx agent add counter"));
    assert!(
        node.read("pages/keryx.1").contains("doctor") && !node.path("pages/keryx-routine-worker.1").exists()
    );
}

#[test]
fn a_new_agent_is_waited_for_while_its_node_joins_and_not_once_that_has_failed() {
    let add = |node: &Node| {
        let mut command = node.command(&["agent", "add", "early", "--json", "--timeout", "1h"]);
        command.stdout(std::process::Stdio::piped()).spawn().unwrap()
    };
    let is_published = |mut adding: std::process::Child| {
        until("the command ends", || adding.try_wait().unwrap());
        json_lines(&adding.wait_with_output().unwrap().stdout)[0]["published"].as_bool().unwrap()
    };
    let mut host = Node::new(&LOOPBACK);
    let arguments = ["--listen", "127.0.0.1:0", "--join", &host.address()];
    host.signal(Signal::STOP);
    let node = Node::new(&arguments);
    let adding = add(&node);
    until("the agent exists", || (node.lines(&["agent", "list"]).len() == 2).then_some(()));
    host.signal(Signal::CONT);
    assert!(is_published(adding));

    host.kill();
    let alone = Node::new(&arguments);
    assert!(!is_published(add(&alone)));
}
