//! What a webhook must be told next, from what it has been told and the task as it is.

use keryx_node::Hash;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    a2a::{
        Dialect, Method,
        legacy::Convert,
        task::{self, SUBMITTED, is_settled, is_terminal, state},
    },
    json::{digest, items, items_mut, set},
};

/// Bounds what is stored at each post. A task with more is posted whole.
const MOST_ARTIFACTS: usize = 100;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Told {
    status: Option<Hash>,
    /// Whether that status was the agent's own word, and not that of mail which waits.
    pub(super) has_started: bool,
    /// In the task's order.
    artifacts: Vec<Mark>,
}

/// An artifact's first parts.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Mark {
    parts: usize,
    digest: Hash,
}

pub(super) struct Update {
    pub(super) body: Value,
    /// What the webhook knows once it has this.
    pub(super) told: Told,
}

impl Told {
    /// All of a task.
    pub(super) fn of(task: &Value) -> Self {
        let status = &task["status"];
        // Only the time tells a second question from the first, if neither has a message.
        let time = is_settled(task).then(|| &status["timestamp"]);
        let said = &status["message"];
        Self {
            status: Some(digest(json!([status["state"], said["messageId"], said["parts"], time]))),
            has_started: state(task) != SUBMITTED,
            artifacts: items(&task["artifacts"]).iter().take(MOST_ARTIFACTS).map(Mark::whole).collect(),
        }
    }

    /// Artifacts come before the status, so that a webhook has them all when it hears of the end.
    /// `event` is the one of a stream that led to this task, or null.
    pub(super) fn next(&self, task: &Value, event: &Value, is_old: bool) -> Option<Update> {
        let mut now = Self::of(task);
        // A task whose next message waits as mail is shown without its artifacts.
        now.artifacts.extend(self.artifacts.iter().skip(now.artifacts.len()).cloned());
        if now == *self {
            return None;
        }
        let artifacts = items(&task["artifacts"]);
        if is_old {
            return Some(Update {
                body: Convert::to(Dialect::OldRpc).result(Method::GetTask, task.clone()),
                told: now,
            });
        }
        if artifacts.len() > MOST_ARTIFACTS {
            return Some(Update { body: json!({"task": task}), told: now });
        }
        let changed =
            (0..artifacts.len()).find(|place| self.artifacts.get(*place) != now.artifacts.get(*place));
        let Some(place) = changed else {
            let mut body = task::status_update(task);
            copy(&event["statusUpdate"], &mut body["statusUpdate"], "metadata");
            return Some(Update { body, told: now });
        };
        let mut told = self.clone();
        match told.artifacts.get_mut(place) {
            Some(mark) => *mark = now.artifacts[place].clone(),
            None => told.artifacts.push(now.artifacts[place].clone()),
        }
        Some(Update {
            body: artifact_update(task, &artifacts[place], self.artifacts.get(place), event),
            told,
        })
    }
}

impl Mark {
    fn whole(artifact: &Value) -> Self {
        Self::of(artifact, items(&artifact["parts"]))
    }

    fn of(artifact: &Value, parts: &[Value]) -> Self {
        Self { parts: parts.len(), digest: digest(json!([artifact["artifactId"], parts])) }
    }
}

/// Brings a task up to date with an event of its stream.
pub(super) fn apply(task: &mut Value, event: &Value) {
    if event["task"].is_object() {
        *task = event["task"].clone();
    }
    if event["statusUpdate"]["status"].is_object() {
        set(task, "status", event["statusUpdate"]["status"].clone());
    }
    let update = &event["artifactUpdate"];
    let artifact = &update["artifact"];
    if !artifact.is_object() {
        return;
    }
    if let Some(known) =
        items_mut(task, "artifacts").find(|known| known["artifactId"] == artifact["artifactId"])
    {
        match known.get_mut("parts").and_then(Value::as_array_mut) {
            Some(parts) if update["append"] == true => parts.extend_from_slice(items(&artifact["parts"])),
            _ => *known = artifact.clone(),
        }
        return;
    }
    match task.get_mut("artifacts").and_then(Value::as_array_mut) {
        Some(artifacts) => artifacts.push(artifact.clone()),
        None => set(task, "artifacts", json!([artifact])),
    }
}

/// With only the new parts, if the artifact has just grown.
fn artifact_update(task: &Value, artifact: &Value, told: Option<&Mark>, event: &Value) -> Value {
    let mut update = json!({"taskId": task["id"], "contextId": task["contextId"], "artifact": artifact});
    if let Some(told) = told
        && let Some((known, new)) = items(&artifact["parts"]).split_at_checked(told.parts)
        && Mark::of(artifact, known) == *told
    {
        set(&mut update["artifact"], "parts", new);
        update["append"] = true.into();
    }
    if is_terminal(state(task)) {
        update["lastChunk"] = true.into();
    }
    if event["artifactUpdate"]["artifact"]["artifactId"] == artifact["artifactId"] {
        copy(&event["artifactUpdate"], &mut update, "lastChunk");
        copy(&event["artifactUpdate"], &mut update, "metadata");
    }
    json!({"artifactUpdate": update})
}

fn copy(from: &Value, to: &mut Value, name: &str) {
    if !from[name].is_null() {
        set(to, name, from[name].clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::task::{COMPLETED, INPUT_REQUIRED, WORKING};

    fn task(state: &str, texts: &[&str]) -> Value {
        json!({"id": "t", "contextId": "c", "status": {"state": state}, "artifacts": [artifact(texts)]})
    }

    fn artifact(texts: &[&str]) -> Value {
        json!({"artifactId": "a", "parts": texts.iter().map(|text| json!({"text": text})).collect::<Value>()})
    }

    fn tell(told: &mut Told, task: &Value, is_old: bool) -> Vec<Value> {
        let next = || {
            let update = told.next(task, &Value::Null, is_old)?;
            *told = update.told;
            Some(update.body)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn the_updates_rebuild_the_task_however_it_changes() {
        let mut told = Told::default();
        let mut rebuilt = json!({"id": "t", "contextId": "c"});
        for (now, posts) in [
            (task(WORKING, &["a"]), 2),
            (task(WORKING, &["a"]), 0),
            (task(WORKING, &["a", "b"]), 1),
            (task(WORKING, &["c"]), 1),
            (task(COMPLETED, &["c", "d"]), 2),
        ] {
            let updates = tell(&mut told, &now, false);
            updates.iter().for_each(|update| apply(&mut rebuilt, update));
            assert_eq!((&rebuilt, updates.len()), (&now, posts));
        }
    }

    #[test]
    fn an_artifact_that_grew_is_appended_to_before_the_task_ends() {
        let mut told = Told::of(&task(WORKING, &["a"]));
        let updates = tell(&mut told, &task(COMPLETED, &["a", "b"]), false);
        let appended = json!({"taskId": "t", "contextId": "c", "artifact": artifact(&["b"]), "append": true, "lastChunk": true});
        assert_eq!(updates[0]["artifactUpdate"], appended);
        assert_eq!(state(&updates[1]["statusUpdate"]), COMPLETED);
    }

    #[test]
    fn a_second_question_is_told_though_only_its_time_differs() {
        let mut asking = task(INPUT_REQUIRED, &[]);
        let mut told = Told::of(&asking);
        asking["status"]["timestamp"] = "2030-01-01T00:00:00Z".into();
        assert_eq!(tell(&mut told, &asking, false).len(), 1);
    }

    #[test]
    fn version_0_3_and_a_task_with_very_many_artifacts_get_one_whole_task() {
        let mut done = task(COMPLETED, &["a"]);
        let old = tell(&mut Told::default(), &done, true);
        assert_eq!((old.len(), &old[0]["kind"], state(&old[0])), (1, &json!("task"), "completed"));
        done["artifacts"] = vec![artifact(&["a"]); MOST_ARTIFACTS + 1].into();
        assert_eq!(tell(&mut Told::default(), &done, false), [json!({"task": done})]);
    }

    #[test]
    fn values_of_the_wrong_type_cause_no_panic_and_no_endless_updates() {
        for wrong in [json!(null), json!(1), json!("a"), json!([1]), json!({})] {
            let update = json!({"append": true, "artifact": {"parts": wrong}, "status": {"state": wrong}});
            for mut task in [wrong.clone(), json!({"status": wrong, "artifacts": [wrong, {"parts": wrong}]})]
            {
                let mut told = Told::default();
                assert!(tell(&mut told, &task, false).len() <= 3);
                apply(&mut task, &json!({"artifactUpdate": update, "statusUpdate": update}));
                assert!(tell(&mut told, &task, false).len() <= 3);
            }
        }
    }
}
