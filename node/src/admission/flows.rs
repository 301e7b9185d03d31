//! Which labelled data may go to a request's caller, and to the node's log.

use std::sync::Arc;

use keryx_labels::{Clearance, Labels, Marks, Place, Sink, Source};
use keryx_messaging::{Code, Error, Result};
use keryx_policy::Act;
use serde_json::Value;

use super::{bodies::Replier, permit::Permit};
use crate::{agents::Profile, bridge::Server, skill::Holding};

/// What a request's labelled data has come to.
#[derive(Default)]
pub(super) struct Flows {
    /// Of the data that may be anywhere in its bodies from here on.
    pub(super) loose: Labels,
    /// For a chained call, the labelled places of its reply.
    reply: Vec<Place>,
    pub(super) replier: Replier,
}

impl Permit {
    /// The labels that the whole request came with.
    pub(crate) fn carried(&self) -> Labels {
        self.chained.as_ref().map(|chained| chained.carries.clone()).unwrap_or_default()
    }

    /// What the caller may be given of the data from a source.
    pub(crate) fn clearance(&self, source: &Source) -> Clearance {
        let Source::Skill(skill) = source else { return Clearance::All };
        let by_rules = self.agent.profile.borrow().access().clearance(&self.caller, Act::Skill(skill));
        Clearance::Only(self.takes().map_or(by_rules.clone(), |takes| takes.shared_with(&by_rules)))
    }

    pub(crate) fn check_to_caller(&self, source: &Source, labels: &Labels) -> Result<()> {
        match source {
            Source::Skill(skill) if !labels.is_empty() => self.check_reply(Act::Skill(skill), source, labels),
            _ => Ok(()),
        }
    }

    /// Checks a reply that comes of this act.
    pub(crate) fn check_reply(&self, act: Act<'_>, source: &Source, labels: &Labels) -> Result<()> {
        let by_rules = self.agent.profile.borrow().access().clearance(&self.caller, act);
        source.check(labels, Sink::Caller, &Clearance::Only(by_rules))?;
        self.takes()
            .map_or(Ok(()), |takes| source.check(labels, Sink::CallingSkill, &Clearance::Only(takes.clone())))
    }

    /// Checks an act whose request comes straight from the caller, and whose result goes straight back.
    pub(crate) fn check_flows(&self, profile: &Profile, act: Act<'_>) -> Result<()> {
        let carried = self.carried();
        if !profile.labels.is_in_use && carried.is_empty() {
            return Ok(());
        }
        let chooses_skill = profile.interpreter().is_some_and(Server::chooses_skill);
        let is_about_one = |skill: &str| {
            !chooses_skill && (!profile.is_tunnel(skill) || profile.policy.labels.skills.contains_key(skill))
        };
        match act {
            Act::Skill(skill) if is_about_one(skill) => return self.check_skill(profile, skill, &carried),
            Act::Skill(_) | Act::Everything => {}
            Act::Enter | Act::Write => return Ok(()),
        }
        // Nothing says which skill's data a server's other methods return, or its answer to words has.
        let cleared =
            if chooses_skill && profile.tools().next().is_some() { carried.clone() } else { Labels::NONE };
        Source::Request.check(&carried, Sink::Server, &Clearance::Only(cleared))?;
        profile.skills.keys().try_for_each(|skill| {
            self.check_skill(profile, skill, if profile.is_tunnel(skill) { &NO_LABELS } else { &carried })
        })
    }

    /// What a run of a skill holds. `given` are the labels of what a model or a routine has put in its request.
    pub(crate) fn hold(
        &self,
        profile: &Profile,
        skill: &str,
        given: Labels,
        approval: Option<String>,
    ) -> Option<Arc<Holding>> {
        if !profile.labels.is_in_use && given.is_empty() && self.carried().is_empty() {
            return None;
        }
        self.note_loose(&given);
        let handling = profile.labels.of(skill)?.clone();
        Some(Holding::new(skill, handling, given.and(&self.carried()), self.names(skill), approval))
    }

    /// What a run has come to, as it may be passed on.
    pub(super) fn release(&self, holding: &Holding, outcome: Result<Value>) -> Result<Value> {
        let reply = outcome.map_err(|error| self.release_error(holding, error))?;
        if holding.is_named {
            let found = self.check_release(holding, &reply).map_err(|refusal| {
                Code::SkillFailed.because(format_args!(
                    "the skill {} has run, but {}",
                    holding.skill,
                    refusal.message()
                ))
            })?;
            self.note_loose(&holding.fetched());
            if self.chained.is_some() {
                let declared = holding.handling.labels.result.list().iter().cloned();
                self.flows.lock().reply = declared.chain(holding.places_of_fetched()).collect();
                self.note_reply(&found);
            }
        }
        Ok(reply)
    }

    /// Checks what a skill itself tells the caller. Returns the labels of the patterns that match in it.
    pub(crate) fn check_release(&self, holding: &Holding, value: &Value) -> Result<Labels> {
        let mut marks = Marks::default();
        marks.add_matches(value, &self.agent.profile.borrow().policy.labels.patterns);
        let found = marks.labels();
        let held = if holding.is_named { holding.fetched() } else { holding.labels() };
        if !found.is_empty() || !held.is_empty() {
            self.check_to_caller(&holding.source(), &found.and(&held))?;
        }
        Ok(found)
    }

    pub(super) fn log_may_have(&self, text: &str, holding: &Holding) -> bool {
        let rules = &self.agent.profile().policy.labels;
        holding.labels().and(&rules.patterns.labels_in(text)).are_within(&rules.clearance.log)
    }

    /// Notes labelled data that no schema will point to.
    pub(crate) fn note_loose(&self, labels: &Labels) {
        if !labels.is_empty() {
            self.flows.lock().loose.add(labels);
        }
    }

    /// Notes labels of the whole reply.
    pub(crate) fn note_reply(&self, labels: &Labels) {
        if !labels.is_empty() {
            self.flows.lock().reply.push(Place::whole(labels.clone()));
        }
    }

    /// For the notes of the reply.
    pub(crate) fn labelled_places(&self) -> Option<Vec<Place>> {
        self.chained.as_ref()?;
        let places = self.flows.lock().reply.clone();
        (!places.is_empty()).then_some(places)
    }

    fn takes(&self) -> Option<&Labels> {
        self.chained.as_ref()?.takes.as_ref()
    }

    fn check_skill(&self, profile: &Profile, skill: &str, carried: &Labels) -> Result<()> {
        let Some(handling) = profile.labels.of(skill) else { return Ok(()) };
        if !carried.is_empty() {
            Source::Request.check(carried, Sink::Skill(skill), &Clearance::Only(handling.labels.takes()))?;
        }
        if handling.labels.result.is_empty() {
            return Ok(());
        }
        self.check_to_caller(&Source::Skill(skill.into()), &handling.labels.result.labels())
    }

    /// No schema says what an error's text has, so only a caller that may have all of it, and is the end of its way, gets it.
    fn release_error(&self, holding: &Holding, error: Error) -> Error {
        let found = self.agent.profile.borrow().policy.labels.patterns.labels_in(error.message());
        let labels = holding.labels().and(&found);
        let is_final = holding.is_named && self.chained.is_none();
        if labels.is_empty() || (is_final && self.check_release(holding, &error.message().into()).is_ok()) {
            return error;
        }
        if self.log_may_have(error.message(), holding) {
            tracing::info!(agent = self.agent.name, error = ?error.message(), "a skill failed");
        }
        without_text(&error, format_args!("the skill {}", holding.skill), &labels)
    }
}

static NO_LABELS: Labels = Labels::NONE;

/// The same error, with none of the text that `what` has written.
pub(crate) fn without_text(error: &Error, what: impl std::fmt::Display, labels: &Labels) -> Error {
    let text = format!("{what} failed, and its error's text is withheld, as it may have {labels} data");
    match error.name() {
        Some(name) => Error::declared(name, text),
        None => error.code().because(text),
    }
}
