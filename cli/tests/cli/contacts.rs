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
    assert_eq!(
        listed,
        json!({"did": bob, "nickname": "Bob", "may_write": true, "skills": [], "all_skills": false})
    );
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

#[test]
fn invite_accept_and_the_list_say_what_all_rules_come_to() {
    let node = Node::host();
    node.write("skills.toml", SKILLS);
    let [bob, ann] =
        ["bob", "ann"].map(|name| text(&node.ok(&["agent", "add", name, "--skills", "skills.toml"])["did"]));
    let said = |arguments: &[&str]| {
        let output = node.command(arguments).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let invite = ["invite", "--as", "bob", "--skills", "calendar"];
    assert!(said(&invite).ends_with("may write to bob and call calendar.\n"));
    node.ok(&["agent", "allow", "bob", "anyone", "--skills", "weather"]);
    assert!(
        said(&invite).ends_with("call calendar, weather. Anyone may call weather, with no invitation.\n")
    );
    node.ok(&["agent", "allow", "bob", &ann, "--skills", "diary"]);
    assert!(said(&invite).contains("A rule about the one who accepts can give more or less"));

    let invitation = text(&node.ok(&invite)["invitation"]);
    node.ok(&["agent", "allow", "ann", "anyone", "--skills", "weather"]);
    assert!(said(&["accept", &invitation, "--as", "ann"]).contains("It may write to you, and call weather."));
    assert!(said(&["contact", "list", "--as", "bob"]).contains("(diary, weather)"));
    node.write("policy.toml", format!("version = 1\n[[rule]]\ndeny = '{bob}'\n"));
    node.ok(&["agent", "update", "ann", "--policy", "policy.toml"]);
    assert!(said(&["contact", "list", "--as", "ann"]).contains("(denied)"));
}

#[test]
fn the_list_counts_a_rule_about_a_contacts_credential() {
    let node = Node::host();
    node.write("skills.toml", SKILLS);
    node.ok(&["agent", "add", "bob", "--skills", "skills.toml"]);
    let owner = text(&node.ok(&["owner", "new", "owner.key"])["did"]);
    let issued = node.command(&["owner", "issue", "owner.key", &node.did(), "--role", "nurse"]).output();
    node.write("nurse.jwt", issued.unwrap().stdout);
    node.ok(&["agent", "update", "default", "--credential", "nurse.jwt"]);
    let invitation = text(&node.ok(&["invite", "--as", "bob", "--skills", "weather"])["invitation"]);
    node.ok(&["accept", &invitation]);
    node.ok(&["agent", "allow", "bob", &format!("role:nurse@{owner}"), "--skills", "diary"]);
    assert_eq!(node.ok(&["contact", "list", "--as", "bob"])["skills"], json!(["diary", "weather"]));
}

#[test]
fn the_warning_for_a_misspelt_skill_says_which_way_the_agent_errs() {
    let node = Node::host();
    node.write("skills.toml", SKILLS);
    node.ok(&["agent", "add", "bob", "--skills", "skills.toml"]);
    let warnings = || node.ok(&["status"])["warnings"].to_string();
    node.ok(&["agent", "allow", "bob", "anyone", "--skills", "wether"]);
    assert!(warnings().contains("may refuse calls") && !warnings().contains("more open"), "{}", warnings());
    node.ok(&["agent", "allow", "bob", "anyone"]);
    node.write("policy.toml", "version = 1\n[[rule]]\ndeny = 'anyone'\nskills = 'dairy'\n");
    node.ok(&["agent", "update", "bob", "--policy", "policy.toml"]);
    assert!(warnings().contains("more open") && !warnings().contains("may refuse calls"), "{}", warnings());
}
