//! Who gets in: `keryx agent explain`, `keryx agent preview` and `keryx approval`.

use std::path::PathBuf;

use keryx_gateway::api::{Decision, Explain, Preview, Waiting};
use keryx_node::{Code, Explanation, Result, WebDid, Who};
use serde_json::Value;

use super::{Invocation, owner};
use crate::{
    args::{ApprovalCommand, PreviewArgs},
    input,
    output::{Outcome, block, inline, pretty, rows, visible},
};

pub(super) async fn explain(
    it: &Invocation,
    name: &str,
    caller: &str,
    skill: Option<String>,
    credential: Option<PathBuf>,
) -> Outcome {
    let asked = Explain {
        caller: it.address(caller)?,
        skill,
        credential: credential.as_deref().map(owner::credential).transpose()?,
    };
    let explained: Explanation =
        it.timed(it.client()?.post(&["agents", name, "explain"], &asked)).one().await?;
    it.output.item(&explained, |explained| {
        let sections = [
            rows(if explained.allowed { "Allowed" } else { "Refused" }, [inline(&explained.reason)]),
            rows(
                "Approval",
                explained.approval.then(|| "each call waits for `keryx approval approve`".into()),
            ),
            rows("Quota", explained.quota_left.map(|left| format!("{left} left"))),
            rows("Clearance", (!explained.clearance.is_empty()).then(|| explained.clearance.join(", "))),
            rows("Flows", explained.flows.iter().map(|flow| inline(flow))),
            rows("Known as", explained.known_as.iter().map(Who::to_string)),
            rows("Notes", explained.notes.iter().map(|note| inline(note))),
        ];
        sections.concat().join("\n")
    })
}

pub(super) async fn preview(it: &Invocation, args: PreviewArgs) -> Outcome {
    let task = args.task.as_deref().map(input::task).transpose()?;
    let text = input::text(args.request).await?;
    let request = if task.is_some() { json("the request", &text)? } else { text.into() };
    let mut results = Vec::new();
    for [skill, result] in args.result.as_chunks().0 {
        results.push((skill.clone(), json("the result", &input::text(result.clone()).await?)?));
    }
    let asked = Preview { caller: it.address(&args.caller)?, request, task, results };
    let body: Value = it.timed(it.client()?.post(&["agents", &args.name, "preview"], &asked)).one().await?;
    it.output.item(&body, |body| visible(&pretty(body)))
}

fn json(what: &str, text: &str) -> Result<Value> {
    serde_json::from_str(text)
        .map_err(|error| Code::InvalidInput.because(format_args!("{what} is not JSON: {error}")))
}

pub(super) async fn approval(it: &Invocation, command: ApprovalCommand) -> Outcome {
    let (id, approve) = match command {
        ApprovalCommand::List => {
            return it.print_all(it.client()?.get(&["approvals"]), "No call is waiting.", waiting).await;
        }
        ApprovalCommand::Approve { id } => (id, true),
        ApprovalCommand::Reject { id } => (id, false),
    };
    let decided: Waiting = it.client()?.post(&["approvals", &id], &Decision { approve }).one().await?;
    it.output.item(&decided, |decided| {
        format!("{} {}", if approve { "Approved" } else { "Rejected" }, waiting(decided))
    })
}

fn waiting(Waiting { agent, call }: &Waiting) -> String {
    let head =
        format!("{}  {agent} {}  until {}", call.id, inline(&call.skill), call.expires_at.to_the_second());
    let from = [
        Some(call.caller.to_string()),
        call.web_did.as_ref().map(WebDid::to_string),
        call.credential.as_ref().map(owner::owner_of),
    ];
    let reason = call.reason.as_ref().map(|reason| format!("\n    {}", inline(reason))).unwrap_or_default();
    format!(
        "{head}{reason}\n    from {}\n{}",
        from.into_iter().flatten().collect::<Vec<_>>().join(", "),
        block(&visible(&pretty(&call.request)), "    ")
    )
}
