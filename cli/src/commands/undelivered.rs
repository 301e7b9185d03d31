//! What `keryx outbox` says of groups, whose messages are not in the outbox.

use keryx_gateway::api::HistoryLine;
use keryx_node::{GroupInfo, Result, State};

use super::Invocation;

/// How far back each group's history is read.
const LATEST: usize = 100;

/// For people only, so that each line of `--json` is still an entry of the outbox.
pub(super) async fn note_groups(it: &Invocation) -> Result<()> {
    if it.output.json {
        return Ok(());
    }
    let client = it.client()?;
    for info in client.get(&["agents", &it.agent, "groups"]).all::<GroupInfo>().await? {
        let group = info.group;
        let request = client.get(&["agents", &it.agent, "history"]);
        let lines =
            request.with("with", Some(group)).with("limit", Some(LATEST)).all::<HistoryLine>().await?;
        if let Some(last) = lines.iter().rfind(|line| line.state.is_some_and(State::is_unsettled)) {
            it.output.note(&format!(
                "Not every member of the group {group} has all that was sent to it. \
                 `keryx outbox {}` shows the latest such message.",
                last.id
            ));
        }
    }
    Ok(())
}
