//! Showing beforehand where an agent's labelled data would go.

use std::time::Duration;

use keryx_identity::Address;
use keryx_labels::{Labels, Source};
use keryx_messaging::{Path, Result};
use keryx_policy::Act;
use keryx_text::list_names;
use serde_json::Value;

use super::agent::Agent;
use crate::{
    admission::Permit,
    agents::Profile,
    learn::{self, AvailableSkills, RequestScope, Task},
    skill::{Chain, Handling},
    trust::Claims,
};

impl Agent {
    /// What the model's provider would be sent if `caller` asked this: a text, or with a `task` its request.
    /// Each of `results` is shown as if its skill had returned it. Nothing is sent, and no skill runs.
    pub async fn preview(
        &self,
        caller: &Address,
        request: &Value,
        task: Option<&Task>,
        results: Vec<(String, Value)>,
    ) -> Result<Value> {
        let core = self.core();
        let agent = self.serving()?;
        let profile = agent.profile();
        let known = self.presentation_of(caller).await?;
        let claims = Claims::new(known.did, known.presentation);
        let principal = claims.confirm_for(&core.trust, &profile.policy, true).await?;
        let permit = Permit::new(&core.admission, agent.clone(), claims, principal, Path::Direct);
        permit.may(Act::Enter)?;
        let context = permit.into_context(Duration::ZERO, Chain::whole(&core.config.limits));
        let scope = RequestScope::new(&core.learner, agent, AvailableSkills::Own(profile), context);
        core.models.preview(learn::preview(&scope, task.map(|task| &task.0), request, results)?).await
    }
}

/// In sentences, what would become of labelled data in this caller's requests: all of it, or that to and from `skill`.
pub(super) fn describe(permit: &Permit, profile: &Profile, skill: Option<&str>) -> Vec<String> {
    let offered = profile.tools().filter(|(name, _)| profile.offers(&permit.caller, name));
    let skills: Vec<(&str, &Handling)> =
        offered.filter_map(|(name, _)| Some((name.as_str(), &**profile.labels.of(name)?))).collect();
    let mut lines = Vec::new();
    for &(name, handling) in &skills {
        let is_asked = skill.is_none_or(|skill| skill == name);
        let others =
            || skills.iter().filter(|(other, _)| *other != name && (is_asked || skill == Some(other)));
        let source = Source::Skill(name.into());
        for label in handling.labels.result.labels().names() {
            let labels = Labels::new([label]).unwrap_or_default();
            let mut refused = Vec::new();
            if is_asked && !permit.clearance(&source).covers(&labels) {
                refused.push("the caller".to_owned());
            }
            let closed = others().filter(|(_, sink)| !labels.are_within(&sink.labels.takes()));
            let closed: Vec<_> = closed.map(|(other, _)| *other).collect();
            if !closed.is_empty() {
                let noun = if closed.len() == 1 { "skill" } else { "skills" };
                refused.push(format!("the {noun} {}", list_names(closed.into_iter())));
            }
            if !refused.is_empty() {
                lines.push(format!("{labels} data from {source} may not go to {}", refused.join(", or to ")));
            }
            if let Some(model) = &profile.labels.model
                && is_asked
                && !handling.is_hidden
            {
                let is_shown =
                    labels.are_within(&profile.labels.for_model) && permit.clearance(&source).covers(&labels);
                let how = if is_shown { "as it is" } else { "as stand-ins" };
                lines.push(format!("{labels} data from {source} goes to the model {model} {how}"));
            }
        }
        if is_asked && handling.is_hidden {
            lines.push(format!("{source} is kept from the model"));
        }
        let effects: Vec<_> =
            others().filter(|(_, sink)| !sink.is_read_only).map(|(other, _)| *other).collect();
        if handling.is_untrusted && profile.has_model() && !effects.is_empty() {
            lines.push(format!(
                "once the model has read the result of {name}, these wait for approval unless it has planned them: {}",
                list_names(effects.into_iter())
            ));
        }
    }
    let open = skills.iter().filter(|(_, handling)| handling.labels.result.is_empty()).map(|(name, _)| *name);
    let open: Vec<_> = open.collect();
    // One server's tools often read the same data.
    if profile.bridged.is_some() && !profile.labels.of_results.is_empty() && !open.is_empty() {
        lines.push(format!(
            "these have no labels, so whatever they return goes to the caller and the model: {}",
            list_names(open.into_iter())
        ));
    }
    lines
}
