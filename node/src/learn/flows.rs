//! What the labels of a request's skills are, and who is cleared for them.
//!
//! On the calling side all data is the agent's own, and goes only to the agent that it has chosen to call.
//! So there only the model and the records need a clearance.

use std::{borrow::Cow, sync::Arc};

use keryx_identity::Hash;
use keryx_labels::{Clearance, Labels, Marks, Patterns, Place, Places, Sink, Source, Taint};
use keryx_messaging::{Error, Result};
use serde_json::Value;

use super::{available::AvailableSkills, scope::RequestScope};
use crate::{agents::Profile, skill::Handling};

impl RequestScope {
    /// The agent's own, also on the calling side.
    pub(super) fn profile(&self) -> Arc<Profile> {
        match &self.available {
            AvailableSkills::Own(profile) => profile.clone(),
            AvailableSkills::Remote(_) => self.agent.profile(),
        }
    }

    pub(crate) fn has_model(&self) -> bool {
        self.profile().has_model()
    }

    pub(super) fn handling(&self, skill: &str) -> Option<&Arc<Handling>> {
        match &self.available {
            AvailableSkills::Own(profile) => profile.labels.of(skill),
            AvailableSkills::Remote(remote) => remote.handling.get(skill),
        }
    }

    /// The same, for a skill that must be cleared for what it is given.
    pub(super) fn sink(&self, skill: &str) -> Option<&Arc<Handling>> {
        self.permit().and_then(|_| self.handling(skill))
    }

    /// The labels that the whole request came with.
    pub(super) fn carried(&self) -> Labels {
        match self.permit() {
            Some(permit) => permit.carried(),
            None => self.chained.as_ref().map(|chained| chained.carries.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn callers_clearance(&self, source: &Source) -> Clearance {
        self.permit().map_or(Clearance::All, |permit| permit.clearance(source))
    }

    /// A calling side's records outlast a change of its model, so they have no real value.
    pub(super) fn records_clearance(&self) -> Labels {
        let AvailableSkills::Own(profile) = &self.available else { return Labels::NONE };
        profile.labels.for_records.clone()
    }

    /// Fails if the whole request has labels that the model is not cleared for. A stand-in would leave nothing to answer.
    pub(super) fn check_carried_to_model(&self) -> Result<()> {
        let labels = &self.profile().labels;
        let model = Sink::Model(labels.model.as_deref().unwrap_or(""));
        Source::Request.check(&self.carried(), model, &Clearance::Only(labels.for_model.clone()))
    }

    pub(super) fn check_to_caller(&self, taint: &Taint) -> Result<()> {
        let Some(permit) = self.permit() else { return Ok(()) };
        taint.iter().try_for_each(|(source, labels)| permit.check_to_caller(source, labels))
    }

    /// Notes the labels of the reply that the caller gets.
    pub(super) fn note_reply(&self, taint: &Taint) {
        if let Some(permit) = self.permit()
            && !taint.is_empty()
        {
            permit.note_loose(&taint.labels());
            permit.note_reply(&taint.labels_of_skills());
        }
    }

    /// Lets the operator see a refusal.
    pub(super) async fn refuse_flow(&self, skill: Option<&str>, refusal: Error) -> Error {
        match self.permit() {
            Some(permit) => Box::pin(permit.refuse_flow(skill, refusal)).await,
            None => refusal,
        }
    }

    /// What the ids of this caller's stand-ins are made with.
    pub(super) fn stand_in_key(&self) -> [u8; 32] {
        let caller = self.permit().map_or(self.context.caller, |permit| permit.caller.did);
        *Hash::tagged("keryx/stand-in", &[self.agent.secrets().key.seed(), caller.as_bytes()]).as_bytes()
    }

    /// The labelled parts of what the caller has sent.
    pub(super) fn mark_request(&self, places: &Places, request: &Value) -> Marks {
        mark(places, request, &Value::Null, &self.profile().labels.in_requests)
    }

    /// The places of a skill's result, with `more` that only its run has shown.
    pub(super) fn places_of_result(&self, skill: &str, more: &[Place]) -> Cow<'_, Places> {
        let declared = self.handling(skill).map(|handling| Cow::Borrowed(&handling.labels.result));
        let mut places = declared.unwrap_or_default();
        if !more.is_empty() {
            places.to_mut().add(more);
        }
        places
    }

    pub(super) fn mark_result(&self, places: &Places, input: &Value, result: &Value) -> Marks {
        mark(places, result, input, &self.profile().policy.labels.patterns)
    }
}

fn mark(places: &Places, value: &Value, given: &Value, patterns: &Patterns) -> Marks {
    let mut marks = places.mark(value);
    marks.add_repeats(value, given);
    marks.add_matches(value, patterns);
    marks
}
