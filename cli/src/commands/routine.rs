//! `keryx routine`.

use keryx_io::file::read_text;
use keryx_node::routines::{Control, Learning, Origin, RoutineInfo};
use serde_json::{Value, json};

use super::Invocation;
use crate::{
    args::RoutineCommand,
    output::{Outcome, block, inline, pretty, rows},
};

pub(super) async fn run(it: &Invocation, command: RoutineCommand) -> Outcome {
    let (id, control) = match command {
        RoutineCommand::List => {
            let none = format!("The agent {} has learned nothing yet. Choose another with --as.", it.agent);
            return it
                .print_all(it.client()?.get(&["agents", &it.agent, "routines"]), &none, |learning| {
                    overview(learning) + "\n"
                })
                .await;
        }
        RoutineCommand::Show { id } => {
            return it
                .output
                .item(&it.client()?.get(&["agents", &it.agent, "routines", &id]).one().await?, in_full);
        }
        RoutineCommand::Approve { id } => (id, Control::Approve),
        RoutineCommand::Disable { id } => (id, Control::Disable),
        RoutineCommand::Pin { id } => (id, Control::Pin),
        RoutineCommand::Unpin { id } => (id, Control::Unpin),
        RoutineCommand::Replace { id, file } => (id, Control::Replace(read_text(&file)?)),
        RoutineCommand::Invite { id } => (id, Control::Invite),
        RoutineCommand::Forget { id } => (id, Control::Forget),
    };
    let after: Learning = it.client()?.post(&["agents", &it.agent, "routines", &id], &control).one().await?;
    it.output.item(&after, |after| match control {
        Control::Forget => format!("{} has forgotten what it learned about {}.", it.agent, after.protocol),
        _ => overview(after),
    })
}

fn overview(learning: &Learning) -> String {
    let Learning {
        routine_answers, model_answers, model_calls, tokens, model_calls_saved, tokens_saved, ..
    } = learning;
    let sections = [
        rows(
            "Protocol",
            [format!("{}{}", learning.protocol, if learning.agreed { "" } else { "  (not negotiated yet)" })],
        ),
        rows("About", [inline(&learning.description.chars().take(200).collect::<String>())]),
        rows("Calling", learning.peer.map(|peer| peer.to_string())),
        rows("Answers", [format!("{routine_answers} by routine, {model_answers} by the model")]),
        rows("Spent", [format!("{model_calls} model calls, {tokens} tokens")]),
        rows(
            "Saved",
            [format!("{model_calls_saved} model calls, {tokens_saved} tokens, after the cost of learning")],
        ),
        rows("Routines", learning.routines.iter().map(headline)),
        rows(
            "Waiting",
            learning.obstacle.as_deref().map(|cause| format!("no routine answers yet: {}", inline(cause))),
        ),
    ];
    sections.concat().join("\n")
}

fn headline(routine: &RoutineInfo) -> String {
    let origin = match routine.origin {
        Origin::Derived => "a derived mapping",
        Origin::Written => "written by the model",
        _ => "the operator's",
    };
    let state = json!(routine.state);
    let reason = routine.reason.as_deref().map(inline);
    let facts = [
        state.as_str(),
        Some(origin),
        routine.pinned.then_some("pinned"),
        routine.shared.then_some("for every caller"),
        reason.as_deref(),
    ];
    format!(
        "{}  {}",
        &routine.id.to_string()[..12],
        facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    )
}

fn in_full(learning: &Learning) -> String {
    let one = |routine: &RoutineInfo| {
        let mapping = match routine.origin {
            Origin::Derived => serde_json::from_str::<Value>(&routine.source).ok(),
            _ => None,
        };
        let source = mapping.as_ref().map_or_else(|| routine.source.clone(), pretty);
        let guards = routine.guards.as_object().into_iter().flatten();
        let guards: String = guards
            .map(|(who, guard)| format!("\nGuard for {who}\n{}", block(&guard.to_string(), "    ")))
            .collect();
        format!("\n\nRoutine {}\n{}{guards}", routine.id, block(&source, "    "))
    };
    overview(learning) + &learning.routines.iter().map(one).collect::<String>()
}
