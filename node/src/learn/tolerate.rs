//! Finding out where a routine may differ from the model: in the wording of prose, and by leaving out a
//! call that the task does not need. Each takes evidence from the model's own answers, and then its judgement.

use keryx_messaging::Result;
use keryx_meta_protocol::{
    Routine,
    learn::{Exchange, Rewording, freely_worded, rewordings},
    model::Prompt,
    prompts,
};
use serde_json::Value;

use super::{
    check,
    teach::RoutineBuilder,
    trial::{Trial, trial},
};

/// A model that words a field freely may still repeat itself once.
const SECOND_ANSWERS: usize = 2;
/// The model judges a routine's prose on this many exchanges, in one call.
const JUDGED: usize = 12;

impl RoutineBuilder<'_> {
    /// Looks into the routine's near misses. That takes the model, so each kind is looked into once for a try.
    pub(super) async fn find_tolerances(&mut self, routine: &Routine) -> Result<()> {
        let all = self.evidence.exchanges.iter().chain(self.examples.iter().flatten()).collect();
        let tried = trial(self.scope, self.protocol, routine, all).await;
        let prose = if self.has_sought_prose { None } else { self.prose_fields(&tried).await };
        let needless = if self.has_sought_needless { None } else { self.needless_skills(&tried).await };
        self.has_sought_prose |= prose.is_some();
        self.has_sought_needless |= needless.is_some();
        let prose = prose.unwrap_or_default();
        let needless = needless.unwrap_or_default();
        if prose.is_empty() && needless.is_empty() {
            return Ok(());
        }
        self.change(move |_, lesson| {
            lesson.tolerance.prose.extend(prose);
            lesson.tolerance.needless.extend(needless);
        })
        .await
    }

    /// The fields that the model words differently when it answers one request again, or else from one request to
    /// the next. `None` if it was not asked.
    async fn prose_fields(&self, tried: &Trial<'_>) -> Option<Vec<String>> {
        let schema = self.schemas().1;
        let is_candidate = |exchange: &Exchange, ours: &Value| {
            let found =
                exchange.reply().and_then(|reply| rewordings(ours, reply, schema)).unwrap_or_default();
            !found.is_empty() && found.iter().any(|one| one.may_be_prose(exchange))
        };
        let miss = tried
            .near_misses
            .iter()
            .find(|miss| miss.skipped.is_empty() && is_candidate(miss.exchange, &miss.reply))?;
        let reply = miss.exchange.reply()?;
        for _ in 0..SECOND_ANSWERS {
            let Some(again) = check::answer_again(self.scope, self.protocol, miss.exchange).await else {
                break;
            };
            let found = again.reply().and_then(|again| rewordings(again, reply, schema)).unwrap_or_default();
            let is_prose = |one: &Rewording<'_>| one.may_be_prose(miss.exchange);
            if !found.is_empty() && found.iter().all(is_prose) {
                return Some(found.into_iter().map(|one| one.field).collect());
            }
        }
        let mut found = Vec::new();
        for miss in tried.near_misses.iter().filter(|miss| miss.skipped.is_empty()) {
            let all = miss.exchange.reply().and_then(|reply| rewordings(&miss.reply, reply, schema));
            found.extend(all.into_iter().flatten().map(|rewording| (miss.exchange, rewording)));
        }
        Some(freely_worded(&found).into_iter().collect())
    }

    /// Idempotent skills that the routine leaves out, if the model has done without them too and says
    /// that no request needs them. Its word alone is not enough: such a skill may still change something.
    async fn needless_skills(&self, tried: &Trial<'_>) -> Option<Vec<String>> {
        let replies = || {
            self.evidence
                .exchanges
                .iter()
                .chain(self.examples.iter().flatten())
                .filter(|one| one.reply().is_some())
        };
        let is_optional = |skill: &String| {
            self.scope.available.is_idempotent(skill)
                && replies().any(|exchange| exchange.steps.iter().all(|step| step.skill != *skill))
        };
        let mut misses = tried.near_misses.iter();
        let skipped =
            &misses.find(|miss| !miss.skipped.is_empty() && miss.skipped.iter().all(is_optional))?.skipped;
        let prompt = self.scope.available.brief().needless(self.protocol.subject(), &self.skills, skipped);
        Some(if self.agrees(prompt).await { skipped.clone() } else { Vec::new() })
    }

    /// Whether the routine's own wording, in these exchanges, states only facts of the request and the results.
    pub(super) async fn prose_is_sound(&self, cases: Vec<&(&Exchange, Value)>) -> bool {
        for some in cases.chunks(JUDGED) {
            if !self.agrees(self.scope.available.brief().prose(self.protocol.subject(), some)).await {
                return false;
            }
        }
        true
    }

    async fn agrees(&self, prompt: Prompt) -> bool {
        self.scope.complete(prompt).await.is_ok_and(|said| prompts::read_yes(&said))
    }
}
