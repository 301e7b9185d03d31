//! Serves a skill on one node, and calls it from another.
use keryx_node::{AgentOptions, Node, Skill, SkillError, Who};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), SkillError> {
    let folder = tempfile::tempdir()?;
    let node = Node::builder(folder.path().join("bob")).listen("127.0.0.1:0").start().await?;
    let bob = node.default_agent();
    let shout = Skill::new("shout", "Puts a text in capitals", async |text, _context| {
        Ok(json!(text.as_str().unwrap_or_default().to_uppercase()))
    });
    bob.serve(shout.input(json!({"type": "string"}))).await?;
    bob.update(AgentOptions::default().allow(Who::Anyone)).await?;

    let other = Node::builder(folder.path().join("alice")).listen("none").join(&node.addresses()[0]);
    let alice = other.start().await?.default_agent();
    let answer = alice.call(bob.did(), "shout", json!("hello")).await?;
    assert_eq!(answer.result, "HELLO");
    println!("{} by {:?}, path {}", answer.result, answer.answered_by, answer.path);
    Ok(())
}
