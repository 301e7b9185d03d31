//! Skills that have more calls than they can run.

use crate::support::{LOOPBACK, Node, text, until};

const SKILLS: &str = r#"
[[skill]]
name = "hold"
description = "Waits"
command = ["sh", "-c", 'echo run >> runs; until [ -e release ]; do sleep 0.02; done; echo 1']
concurrency = 1

[[skill]]
name = "quick"
description = "Returns its request"
command = ["cat"]
"#;

/// Runs `meanwhile` while a call holds the skill.
fn holding(node: &Node, did: &str, meanwhile: impl FnOnce()) {
    let mut call = node.command(&["call", did, "hold", "--timeout", "600"]).spawn().unwrap();
    until("the first call runs", || node.read("runs").contains("run").then_some(()));
    meanwhile();
    node.write("release", "");
    call.wait().unwrap();
}

#[test]
fn a_call_that_gets_no_turn_is_refused_by_name_and_costs_no_quota() {
    for (programs, skill) in [(32, "hold"), (1, "quick")] {
        let mut node = Node::stopped();
        node.write("home/keryx.toml", format!("limits.concurrent_runs = {programs}"));
        node.start(&LOOPBACK);
        node.write("skills.toml", SKILLS);
        node.write("policy.toml", format!("version = 1\n[[rule]]\nallow = '{}'\nquota = 2", node.did()));
        let did = text(
            &node.ok(&["agent", "add", "shop", "--skills", "skills.toml", "--policy", "policy.toml"])["did"],
        );
        holding(&node, &did, || {
            node.ok(&["agent", "update", "shop", "--description", "The same skills"]);
            node.fails(&["call", &did, skill, "--timeout", "6"], "overloaded", skill);
        });
        node.ok(&["call", &did, skill]);
        node.fails(&["call", &did, skill], "budget_exhausted", "quota");
    }
}

#[test]
fn a_durable_call_that_only_waited_for_its_turn_runs_after_a_crash() {
    let mut node = Node::new(&LOOPBACK);
    let did = node.add_alone("shop", SKILLS);
    let pid = rustix::process::Pid::from_raw(node.pid()).unwrap();
    holding(&node, &did, || {
        node.ok(&["call", &did, "hold", "--durable", "--wait", "delivered"]);
        // Its sync comes after any that says that the call has started.
        node.ok(&["send", &did, "later", "--wait", "delivered"]);
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
    });
    node.wait();
    node.start(&LOOPBACK);
    assert_eq!(until("the reply comes", || node.lines(&["inbox"]).pop())["reply"]["result"], 1);
}
