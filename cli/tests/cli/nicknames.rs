//! A nickname works wherever a DID does.

use serde_json::json;

use crate::support::{COUNTER, Node, text, until};

#[test]
fn it_names_an_agent_in_commands_rules_and_policy_files() {
    let host = Node::host();
    let alice = Node::joining(&host);
    let bob = Node::joining(&host);
    bob.ok(&["nickname", "add", "Zoë", &format!(" \"{}#key\" ", alice.did())]);
    let shop = bob.add("shop", COUNTER, "Zoë");
    assert_eq!(bob.ok(&["agent", "show", "shop"])["allow"], json!([alice.did()]));
    alice.ok(&["nickname", "add", "shop", &shop]);

    let count = ["call", "shop", "count-words", r#"{"text": "one two"}"#, "--signed"];
    let answer = alice.ok(&count);
    alice.write("reply.json", answer.to_string());
    alice.ok(&["verify", "reply.json", "--signer", "shop"]);
    assert_eq!(alice.ok(&["describe", "shop"])["did"], shop);
    assert_eq!(alice.ok(&["resolve", "shop"])["id"], shop);
    alice.ok(&["send", "shop", "hello", "--wait", "delivered"]);
    let inbox = bob.command(&["inbox", "--all"]).output().unwrap().stdout;
    assert!(String::from_utf8(inbox).unwrap().contains(&format!("from Zoë ({})", alice.did())));

    bob.write("policy.toml", "version = 1\n[[rule]]\ndeny = 'Zoë'\n");
    bob.ok(&["agent", "update", "shop", "--policy", "policy.toml"]);
    alice.fails(&count, "refused", "does not allow");

    // A rule stays about the key that it was made for.
    bob.ok(&["nickname", "remove", "Zoë"]);
    bob.ok(&["nickname", "add", "Zoë", &host.did()]);
    let mut bob = bob;
    bob.stop();
    bob.start_in_place(&["--join", &host.address()]);
    bob.published();
    alice.fails(&count, "refused", "does not allow");

    let is_warned = || bob.ok(&["status"])["warnings"].to_string().contains("last valid policy");
    bob.write("policy.toml", "version = 1\n[[rule]]\ndeny = 'eve'\n");
    until("the unknown name is noticed", || is_warned().then_some(()));
    bob.ok(&["nickname", "add", "eve", &host.did()]);
    until("the policy is read again", || (!is_warned()).then_some(()));
    alice.ok(&count);
    bob.write("home/nicknames.toml", "not TOML");
    bob.ok(&["agent", "deny", "shop", &alice.did()]);
}

#[test]
fn it_needs_no_node_and_is_never_changed_by_accident() {
    let node = Node::stopped();
    let [boss, other] = ["boss.key", "other.key"].map(|key| text(&node.ok(&["owner", "new", key])["did"]));
    node.ok(&["nickname", "add", "boss", &boss]);
    node.fails(&["nickname", "add", "boss", &other], "invalid_input", "remove it first");
    for name in ["anyone", "a.b", "a b", "z6MkShort", ""] {
        node.fails(&["nickname", "add", name, &other], "invalid_input", "cannot be a nickname");
    }
    node.fails(&["owner", "issue", "other.key", "bos"], "invalid_input", "did you mean boss?");
    assert_eq!(node.ok(&["owner", "issue", "other.key", "boss"])["subject"], boss);

    let mut node = node;
    node.start(&["--listen", "none"]);
    let added = node.ok(&["agent", "add", "shop", "--allow", "role:buyer@boss", "--allow", "owner:boss"]);
    assert_eq!(added["allow"], json!([format!("owner:{boss}"), format!("role:buyer@{boss}")]));
    node.ok(&["backup", "backup"]);
    let restored = Node::stopped();
    restored.ok(&["restore", node.path("backup").to_str().unwrap()]);
    assert_eq!(restored.ok(&["nickname", "list"]), json!({"name": "boss", "did": boss}));
}
