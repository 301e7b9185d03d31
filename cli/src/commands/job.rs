//! `keryx job`.

use keryx_node::{Direction, Job, MessageId};

use super::Invocation;
use crate::{
    args::jobs::JobCommand,
    output::{Outcome, inline},
};

pub(super) async fn run(it: &Invocation, command: JobCommand) -> Outcome {
    let name = it.namer();
    let request = match command {
        JobCommand::List => {
            let request = it.client()?.get(&["agents", &it.agent, "jobs"]);
            let none = "The agent has no jobs. `keryx call --durable` makes one.";
            it.print_all(request, none, |job| describe(job, &name)).await?;
            return it.note_if_replica().await;
        }
        JobCommand::Show { id } => {
            let id = id.parse::<MessageId>()?.to_string();
            it.client()?.get(&["agents", &it.agent, "jobs", &id])
        }
        JobCommand::Cancel { id } => {
            let id = id.parse::<MessageId>()?.to_string();
            it.client()?.delete(&["agents", &it.agent, "jobs", &id])
        }
    };
    it.output.item(&request.one().await?, |job| describe(job, &name))
}

fn describe(job: &Job, name: &impl Fn(String) -> String) -> String {
    let skill = job.skill.as_deref().map_or_else(|| "a call".into(), inline);
    let way = if job.direction == Direction::Out { "at" } else { "for" };
    let mut text = format!("{}  {:<9}  {skill} {way} {}", job.id, job.state, name(job.peer.to_string()));
    if !job.progress.is_null() {
        text += &format!("\n  progress: {}", inline(&job.progress.to_string()));
    }
    if let Some(reason) = &job.reason {
        let code = job.code.map(|code| format!("{code}: ")).unwrap_or_default();
        text += &format!("\n  {code}{}", inline(reason));
    }
    text
}
