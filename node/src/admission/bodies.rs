//! Requests and replies as the audit log may have them. It hashes the same text, since a short value could be
//! found from its hash.

use std::borrow::Cow;

use keryx_labels::{Labels, Marks, withheld};
use serde_json::Value;

use super::permit::Permit;
use crate::agents::Profile;

/// What answers an audited call.
#[derive(Default)]
pub(super) enum Replier {
    /// A model or a routine, which notes the labels of its reply itself.
    #[default]
    Node,
    /// This skill, which may repeat these labelled values of its request.
    Skill(String, Vec<(Value, Labels)>),
    /// A server, whose reply may have any skill's data.
    Server,
}

impl Permit {
    /// `is_first` says that it is the caller's own request, and not one of a skill that runs for that.
    pub(super) fn request_for_audit<'a>(
        &self,
        skill: Option<&str>,
        is_first: bool,
        body: &'a [u8],
    ) -> Cow<'a, [u8]> {
        let profile = self.agent.profile();
        let typed =
            skill.filter(|skill| !profile.is_tunnel(skill)).and_then(|skill| profile.labels.of(skill));
        if typed.is_none() {
            // Any of its values may turn out to be for a labelled field.
            self.note_loose(&profile.labels.of_requests);
            if is_first && (skill.is_some() || profile.interpreter().is_some()) {
                self.flows.lock().replier = Replier::Server;
            }
        }
        self.for_audit(&profile, body, |request| {
            let mut marks = typed.map(|handling| handling.labels.request.mark(request)).unwrap_or_default();
            marks.add_repeats(request, &Value::Null);
            marks.add_matches(request, &profile.labels.in_requests);
            if let Some(skill) = skill
                && is_first
                && typed.is_some()
            {
                let leaves = marks.leaves(request).into_iter().map(|(leaf, labels)| (leaf.clone(), labels));
                self.flows.lock().replier = Replier::Skill(skill.into(), leaves.collect());
            }
            marks
        })
    }

    pub(super) fn reply_for_audit(&self, reply: &Value) -> String {
        let profile = self.agent.profile();
        let replier = std::mem::take(&mut self.flows.lock().replier);
        if matches!(replier, Replier::Server) {
            self.note_loose(&profile.labels.of_results);
        }
        let body = reply.to_string();
        let shown = self.for_audit(&profile, body.as_bytes(), |reply| {
            let mut marks = Marks::default();
            if let Replier::Skill(skill, given) = &replier
                && let Some(handling) = profile.labels.of(skill)
            {
                marks = handling.labels.result.mark(reply);
                marks.add_repeats(reply, &Value::Null);
                marks.add_copies(reply, given);
            }
            marks.add_matches(reply, &profile.labels.in_requests);
            marks
        });
        String::from_utf8_lossy(&shown).into()
    }

    fn for_audit<'a>(
        &self,
        profile: &Profile,
        body: &'a [u8],
        mark: impl FnOnce(&Value) -> Marks,
    ) -> Cow<'a, [u8]> {
        let cleared = &profile.policy.labels.clearance.audit;
        let all_or_nothing = |labels: &Labels| {
            if labels.are_within(cleared) {
                return Cow::from(body);
            }
            Value::from(withheld(labels)).to_string().into_bytes().into()
        };
        let loose = self.flows.lock().loose.and(&self.carried());
        if !profile.labels.is_in_use || !loose.are_within(cleared) {
            return all_or_nothing(&loose);
        }
        let Ok(value) = self.admission.config.limits.parse_json("the body", body) else {
            let found = profile.labels.in_requests.labels_in(&String::from_utf8_lossy(body));
            return all_or_nothing(&found.and(&profile.labels.of_requests));
        };
        let marks = mark(&value);
        if marks.labels().are_within(cleared) {
            return body.into();
        }
        marks.redact(&value, cleared).to_string().into_bytes().into()
    }
}
