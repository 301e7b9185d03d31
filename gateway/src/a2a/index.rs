//! One caller's tasks, so that it can list its own and no others.

use std::{cmp::Reverse, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream};
use keryx_node::{
    Code, Did, Timestamp,
    bridge::{Rows, Storage},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Request,
    errors::{NO_TASK, invalid},
    request::count,
    task::{self, STATES, is_terminal, state},
};
use crate::{json::take, tunnel::Fault};

/// How long a task is remembered after its last change.
pub(super) const KEPT: Duration = Duration::from_hours(30 * 24);
/// Of the unfinished tasks, a listing asks after the newest so many.
const REFRESHED: usize = 256;
const AT_ONCE: usize = 8;

pub(super) struct Index {
    storage: Storage,
    space: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Summary {
    id: String,
    context: Value,
    state: String,
    changed: Timestamp,
}

impl Summary {
    fn of(task: &Value) -> Self {
        Self {
            id: task["id"].as_str().unwrap_or_default().into(),
            context: task["contextId"].clone(),
            state: state(task).into(),
            changed: Timestamp::deserialize(&task["status"]["timestamp"])
                .unwrap_or_else(|_| Timestamp::now()),
        }
    }
}

impl Index {
    /// The tasks that `caller` has given to `agent`.
    pub(super) fn new(storage: Storage, caller: Did, agent: Did) -> Self {
        Self { storage, space: format!("a2a.index {caller} {agent}") }
    }

    pub(super) fn note(&self, rows: &mut Rows<'_, '_>, task: &Value) -> keryx_node::Result<()> {
        let summary = Summary::of(task);
        rows.put(&self.space, &summary.id.clone(), Some(KEPT), summary)
    }

    /// Answers `ListTasks`, newest first. `get` gives a task as it is now.
    pub(super) async fn list<'a>(
        &self,
        request: &Request,
        largest: usize,
        get: &(dyn Fn(String) -> BoxFuture<'a, Result<Value, Fault>> + Sync),
    ) -> Result<Value, Fault> {
        let params = &request.params;
        let text =
            |name: &str| params[name].as_str().filter(|text| !["", "TASK_STATE_UNSPECIFIED"].contains(text));
        let size = count(params, "pageSize")?.unwrap_or(50);
        let start = text("pageToken").map(|_| count(params, "pageToken")).transpose()?.flatten().unwrap_or(0);
        let after = text("statusTimestampAfter").map(|time| Timestamp::deserialize(json!(time))).transpose();
        let after = after.map_err(|_| invalid("`statusTimestampAfter` must be a time in RFC 3339"))?;
        if !(1..=100).contains(&size) || text("status").is_some_and(|state| !STATES.contains(&state)) {
            return Err(invalid("`pageSize` must be from 1 to 100, and `status` a task's state"));
        }
        let mut all = self.storage.list::<Summary>(&self.space).await?;
        all.retain(|task| text("contextId").is_none_or(|context| task.context == context));
        all.sort_by_key(|task| Reverse(task.changed));
        let unfinished = all.iter().enumerate().filter(|(_, task)| !is_terminal(&task.state)).take(REFRESHED);
        let asked: Vec<_> =
            unfinished.map(|(place, task)| self.refresh(place, task.clone(), get(task.id.clone()))).collect();
        let mut answers = stream::iter(asked).buffered(AT_ONCE);
        while let Some((place, now)) = answers.next().await.transpose()? {
            all[place] = now;
        }
        all.retain(|task| {
            !task.id.is_empty()
                && text("status").is_none_or(|state| task.state == state)
                && after.is_none_or(|after| task.changed >= after)
        });
        all.sort_by_key(|task| (Reverse(task.changed), task.id.clone()));

        let mut tasks = Vec::new();
        let mut bytes = 0;
        let mut next = start;
        let mut gone = 0;
        while tasks.len() < size
            && let Some(summary) = all.get(next)
        {
            next += 1;
            let Some(task) = self.found(&summary.id, get(summary.id.clone())).await? else {
                gone += 1;
                continue;
            };
            let mut task = task::trimmed(task, request.history_length()?);
            if params["includeArtifacts"] != true && params["includeArtifacts"] != "true" {
                take(&mut task, "artifacts");
            }
            bytes += task.to_string().len();
            if bytes > largest {
                return Err(Code::TooLarge.because("the page is too large; ask for fewer tasks").into());
            }
            tasks.push(task);
        }
        let token = if next < all.len() { (next - gone).to_string() } else { String::new() };
        Ok(json!({"tasks": tasks, "nextPageToken": token, "pageSize": size, "totalSize": all.len() - gone}))
    }

    /// One that is gone comes back with no id.
    async fn refresh(
        &self,
        place: usize,
        before: Summary,
        task: BoxFuture<'_, Result<Value, Fault>>,
    ) -> Result<(usize, Summary), Fault> {
        let task = self.found(&before.id, task).await?.unwrap_or_default();
        if !task.is_null() && state(&task) != before.state {
            self.storage.put(&self.space, &before.id, Some(KEPT), Summary::of(&task)).await?;
        }
        Ok((place, Summary::of(&task)))
    }

    async fn found(
        &self,
        id: &str,
        task: BoxFuture<'_, Result<Value, Fault>>,
    ) -> Result<Option<Value>, Fault> {
        match task.await {
            Err(fault) if fault.code == NO_TASK => {
                Ok(self.storage.remove(&self.space, id).await.map(|()| None)?)
            }
            found => found.map(Some),
        }
    }
}
