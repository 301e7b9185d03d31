//! Invitations, contacts and rules for some skills.

use serde_json::json;

use crate::support::{Node, text};

const SKILLS: &str = "[[skill]]\nname = 'calendar'\ncommand = ['cat']\n\
    [[skill]]\nname = 'diary'\ncommand = ['cat']\n[[skill]]\nname = 'weather'\ncommand = ['cat']\n";

#[test]
fn a_contact_gets_only_what_it_is_given_and_the_advice_of_a_refusal_gives_no_more() {
    let node = Node::host();
    node.write("skills.toml", SKILLS);
    let [bob, ann] =
        ["bob", "ann"].map(|name| text(&node.ok(&["agent", "add", name, "--skills", "skills.toml"])["did"]));
    node.fails(&["invite", "--as", "bob", "--skills", "wether"], "invalid_input", "weather");
    assert_eq!(node.ok(&["invite", "--as", "bob"])["skills"], "all");
    let invitation = text(&node.ok(&["invite", "--as", "bob", "--skills", "weather"])["invitation"]);
    node.fails(&["accept", &invitation, "--as", "ann", "--name", "anyone"], "invalid_input", "nickname");
    node.ok(&["accept", &invitation, "--as", "ann", "--name", "Bob"]);
    let listed = node.ok(&["contact", "list", "--as", "ann"]);
    assert_eq!(listed, json!({"did": bob, "nickname": "Bob", "skills": [], "all_skills": false}));
    node.fails(&["call", &ann, "diary", "{}", "--as", "bob"], "refused", "--skills diary");

    let refusal = node.fails(&["call", "Bob", "calendar", "{}", "--as", "ann"], "refused", "calendar");
    let message = text(&refusal["error"]["message"]);
    let advice: Vec<_> = message.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    node.ok(&advice);
    assert_eq!(node.ok(&["contact", "list", "--as", "bob"])["skills"], json!(["calendar", "weather"]));
    node.ok(&["call", "Bob", "calendar", "{}", "--as", "ann"]);
    node.fails(&["call", "Bob", "diary", "{}", "--as", "ann"], "refused", "diary");

    node.ok(&["contact", "remove", "Bob", "--as", "ann"]);
    assert!(node.lines(&["contact", "list", "--as", "ann"]).is_empty());
    node.fails(&["send", &ann, "hello", "--as", "bob", "--wait", "delivered"], "refused", "does not allow");
}
