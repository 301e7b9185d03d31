//! From recorded exchanges to a promoted routine: widen one that there is, derive a mapping, or have
//! one written. Each is verified by replay, so no skill runs here.

use std::sync::Arc;

use keryx_identity::{Did, Hash, Timestamp};
use keryx_labels::has_stand_in;
use keryx_messaging::{Result, store::Txn};
use keryx_meta_protocol::{
    Interface, Routine,
    learn::{
        Evidence, Exchange, Fit, Guard, Learned, Lesson, MOST_TRIES, Mapping, Origin, State, derive,
        derive_despite_mistakes,
    },
    prompts::{self, Toolbox},
};
use serde_json::Value;

use super::{
    available::AvailableSkills,
    lessons::{CachedLesson, edit_evidence},
    refute::Challenge,
    scope::RequestScope,
    trial::{Trial, trial},
    write,
};
use crate::{
    negotiation::{Candidate, Method, Usage},
    protocol::Protocol,
};

/// Examples that a routine must reproduce to serve every caller.
pub(super) const VOUCHING: usize = 3;

pub(super) struct RoutineBuilder<'a> {
    pub(super) scope: &'a RequestScope,
    pub(super) protocol: &'a Arc<Protocol>,
    pub(super) evidence: Evidence,
    /// Whether the evidence is from several callers. Then it only tests a routine, and shapes none.
    pub(super) is_pooled: bool,
    /// Those that the model is told of.
    pub(super) skills: Vec<Interface>,
    pub(super) known: Arc<CachedLesson>,
    pub(super) examples: Option<Vec<Exchange>>,
    pub(super) counterexamples: Vec<Exchange>,
    pub(super) has_sought_prose: bool,
    pub(super) has_sought_needless: bool,
    usage: Usage,
}

/// Learns from one caller's exchanges. Returns whether a routine now answers the like of the latest.
pub(super) async fn learn(
    scope: RequestScope,
    protocol: Arc<Protocol>,
    evidence: Evidence,
    usage: Usage,
) -> Result<bool> {
    match RoutineBuilder::new(&scope, &protocol, evidence, usage).await? {
        Some(mut builder) => builder.learn().await,
        None => Ok(false),
    }
}

impl<'a> RoutineBuilder<'a> {
    /// None if the evidence has been voided.
    pub(super) async fn new(
        scope: &'a RequestScope,
        protocol: &'a Arc<Protocol>,
        evidence: Evidence,
        usage: Usage,
    ) -> Result<Option<Self>> {
        let known = scope.learner.lesson(&scope.agent, scope.subject(&protocol.document)).await?;
        let Some(known) = known.filter(|known| known.lesson.epoch == evidence.epoch) else { return Ok(None) };
        let all = scope.available.skills();
        let lesson = &known.lesson;
        let mut skills = Toolbox::shortlist(&all, protocol.document.text());
        let missing: Vec<_> = all
            .into_iter()
            .filter(|skill| lesson.basis.contains_key(&skill.name) && !skills.contains(skill))
            .collect();
        skills.extend(missing);
        let examples = lesson.examples.clone();
        let counterexamples = lesson.counterexamples.clone();
        Ok(Some(Self {
            scope,
            protocol,
            evidence,
            is_pooled: false,
            skills,
            known,
            examples,
            counterexamples,
            has_sought_prose: false,
            has_sought_needless: false,
            usage,
        }))
    }

    async fn learn(&mut self) -> Result<bool> {
        let policy = &self.scope.learner.negotiator.policy;
        let ends_in_a_reply = self.evidence.exchanges.last().is_some_and(|last| last.reply().is_some());
        let is_covered = self.widen().await?;
        if is_covered || self.known.lesson.is_held() || !ends_in_a_reply {
            return Ok(is_covered);
        }
        let may_derive = self.may_derive() && policy.learn(&self.usage, Method::Derive).await;
        if may_derive
            && let Some(mapping) = self.find_mapping().await?
            && self.offer(Routine::Mapping(mapping), true).await?
        {
            return Ok(true);
        }
        let mut failed = self.evidence.write_again_at.is_some();
        if self.evidence.replies >= self.evidence.write_again_at.unwrap_or(0)
            && self.evidence.write_tries < MOST_TRIES
            && policy.learn(&self.usage, Method::Write).await
        {
            self.put_off_writing().await?;
            match write::write(self).await {
                Ok((script, shaped)) => return self.offer(Routine::Script(script), shaped).await,
                Err(error) => {
                    let next = match self.evidence.write_tries + 1 {
                        MOST_TRIES => {
                            format!("it has stopped after {MOST_TRIES} tries, until `keryx routine forget`")
                        }
                        _ => format!(
                            "it tries again after {} answers to that caller",
                            2 * self.evidence.replies
                        ),
                    };
                    self.stop_at(format!(
                        "the model wrote no routine that passes ({}); {next}",
                        error.message()
                    ))
                    .await?;
                }
            }
            failed = true;
        }
        // What the model cannot explain in code may be its own mistakes.
        match (failed && may_derive)
            .then(|| derive_despite_mistakes(&self.replies(), &self.skills, self.schemas().1))
            .flatten()
        {
            Some(mapping) => self.offer(Routine::Mapping(mapping), true).await,
            None => Ok(false),
        }
    }

    /// The caller's replies and the examples are taken together. A few replies alone often leave two sources
    /// alike, lack an optional field, or have a slip.
    async fn find_mapping(&mut self) -> Result<Option<Mapping>> {
        let replies = self.replies();
        if 2 * replies.iter().filter(|exchange| exchange.steps.len() == 1).count() <= replies.len() {
            return Ok(None);
        }
        self.make_examples().await?;
        let replies = self.replies();
        let all = self
            .examples
            .iter()
            .flatten()
            .filter(|example| example.reply().is_some())
            .chain(replies.clone())
            .collect::<Vec<_>>();
        let schema = self.schemas().1;
        let is_borne_out = |mapping: &Mapping| {
            2 * replies.iter().filter(|exchange| mapping.reproduces(exchange)).count() > replies.len()
        };
        let together = if all.len() > replies.len() {
            derive_despite_mistakes(&all, &self.skills, schema)
        } else {
            None
        };
        Ok(together.filter(is_borne_out).or_else(|| derive(&replies, &self.skills, schema)))
    }

    /// Notes for the operator why no routine was promoted.
    pub(super) async fn stop_at(&self, obstacle: impl Into<String>) -> Result<bool> {
        let obstacle = obstacle.into();
        // It may quote a record.
        let is_loggable =
            self.scope.records_clearance().are_within(&self.scope.profile().policy.labels.clearance.log);
        let shown = is_loggable.then_some(&obstacle).map(tracing::field::debug);
        tracing::info!(agent = self.scope.agent.name, protocol = %self.usage.protocol, obstacle = shown, "promoted no routine");
        self.change(move |_, lesson| lesson.obstacle = Some(obstacle)).await.map(|()| false)
    }

    /// Recorded exchanges show nothing of a rule that they did not run into.
    pub(super) fn may_derive(&self) -> bool {
        self.scope.available.brief().rules.is_empty()
    }

    fn replies(&self) -> Vec<&Exchange> {
        self.evidence.exchanges.iter().filter(|exchange| exchange.reply().is_some()).collect()
    }

    /// Fits the caller's guards to its exchanges again. Returns whether a routine now covers the latest.
    async fn widen(&mut self) -> Result<bool> {
        let caller = self.scope.context.caller;
        let known = self.known.clone();
        let mut covered = false;
        let open = |learned: &&Learned| {
            learned.is_for(&caller) && learned.origin != Origin::Operator && learned.state != State::Disabled
        };
        for learned in known.lesson.routines.iter().filter(open) {
            if self.challenge(&learned.routine, &[]).await? == Challenge::Refuted {
                self.refute(&learned.routine).await?;
                continue;
            }
            let (recorded, examples) = self.try_out(&learned.routine).await;
            // With its only exchange struck out, a caller has nothing that is not covered.
            covered |= self.evidence.exchanges.is_empty();
            // No other script would hold those numbers either.
            covered |=
                self.evidence.exchanges.last().is_some_and(|latest| recorded.inexact.contains(&latest));
            let latest = self.evidence.exchanges.last();
            // A routine may leave a few requests to the model, and need not be written again for them.
            covered |= latest.is_some_and(|latest| recorded.deferred.contains(&latest))
                && recorded.right.len() >= recorded.deferred.len();
            let fits = latest.is_some_and(|latest| recorded.right.contains(&latest));
            let needs_guard = (fits && !covered) || learned.guards.contains_key(&caller);
            if !needs_guard {
                continue;
            }
            // A wider guard may lead into a part of the routine whose wording has not been judged.
            let old_guard = learned.guards.get(&caller).or(learned.shared.as_ref());
            let unjudged = recorded
                .reworded
                .iter()
                .filter(|(exchange, _)| old_guard.is_none_or(|guard| !guard.admits_all_of(exchange)));
            if !self.prose_is_sound(unjudged.collect()).await {
                continue;
            }
            let Some(guard) = self.guard(&learned.routine, &recorded, &examples) else { continue };
            // A mapping that drops a field which keeps changing will never be let in.
            let replies = recorded.right_replies();
            let hopeless = matches!(learned.routine, Routine::Mapping(_))
                && replies.len() > VOUCHING
                && derive(&replies, &self.skills, self.schemas().1).is_none();
            covered |= fits && !hopeless;
            let routine = learned.routine.clone();
            self.change(move |_, lesson| {
                let same = lesson.routines.iter_mut().find(|other| other.routine == routine);
                same.map(|learned| learned.guards.insert(caller, guard));
            })
            .await?;
        }
        Ok(covered)
    }

    /// Promotes a routine if the evidence and the policy allow. A `shaped` one has seen the caller's requests.
    pub(super) async fn offer(&mut self, routine: Routine, shaped: bool) -> Result<bool> {
        let scope = self.scope;
        let is_mapping = matches!(routine, Routine::Mapping(_));
        // A sentence is its caller's own, and a shared routine's document is offered to others.
        let may_share = scope.available.peer().is_none() && self.known.lesson.frame.is_none();
        // Only examples can show what the caller's few requests have not run into.
        self.make_examples().await?;
        let others = self.exchanges_of_others().await?;
        if self.examples.is_none() {
            return self
                .stop_at("the model could not be asked for the examples that a routine is tried on")
                .await;
        }
        match self.challenge(&routine, &others).await? {
            Challenge::Withstood => {}
            Challenge::Refuted => {
                return self
                    .stop_at("the latest candidate contradicts an answer that the model stands by")
                    .await;
            }
            Challenge::Open => return self
                .stop_at(
                    "the model gives different answers to a request that the latest candidate contradicts",
                )
                .await,
        }
        let (recorded, examples) = self.try_out(&routine).await;
        if let Some(refusal) = recorded.refusal.as_ref().or(examples.refusal.as_ref()) {
            return self
                .stop_at(format!("the latest candidate reads real values, and {}", refusal.message()))
                .await;
        }
        if has_stand_in(&routine.source()) {
            return self.stop_at("the latest candidate has a stand-in in its source").await;
        }
        let Some(guard) = self.guard(&routine, &recorded, &examples) else {
            return self
                .stop_at("no guard can keep the latest candidate from the requests that it gets wrong")
                .await;
        };
        if !self.prose_is_sound(recorded.reworded.iter().chain(&examples.reworded).collect()).await {
            return self
                .stop_at("the model did not accept the latest candidate's wording of a prose field")
                .await;
        }
        let shared = Guard::fit(self.fit(&routine, &examples.right, &[])).filter(|guard| {
            may_share
                && examples.right.len() >= VOUCHING
                && examples.wrong.iter().all(|(example, _)| !guard.admits_all_of(example))
        });
        let is_unopposed =
            |guard: &Guard| recorded.wrong.iter().all(|(wrong, _)| !guard.admits_all_of(wrong));
        if self.is_pooled
            && (recorded.right_replies().is_empty() || !shared.as_ref().is_some_and(is_unopposed))
        {
            return Ok(false);
        }
        let (method, origin) =
            if is_mapping { (Method::Derive, Origin::Derived) } else { (Method::Write, Origin::Written) };
        let candidate = Candidate {
            usage: self.usage.clone(),
            method,
            source: routine.source(),
            shared: shared.is_some(),
        };
        if !scope.learner.negotiator.policy.promote(&candidate).await {
            return self.stop_at("the negotiation policy turned the latest candidate down").await;
        }
        let state = if scope.learner.config.approve_routines { State::Pending } else { State::Active };
        let guards = (!self.is_pooled).then_some((scope.context.caller, guard)).into_iter().collect();
        let private = shaped && shared.is_none();
        let learned =
            Learned { state, private, shared, guards, ..Learned::new(routine, origin, Timestamp::now()) };
        tracing::info!(agent = scope.agent.name, protocol = %self.usage.protocol, ?origin, ?state, "promoted a routine");
        let counterexamples = self.counterexamples.clone();
        let key = self.evidence_key();
        self.change(move |txn, lesson| {
            edit_evidence(txn, &key, |evidence| evidence.write_tries = 0);
            if !lesson.is_held() {
                lesson.promote(Learned { reviewed: lesson.counterexamples == counterexamples, ..learned });
            }
        })
        .await
        .map(|()| true)
    }

    /// On the caller's exchanges, and on the examples.
    pub(super) async fn try_out(&self, routine: &Routine) -> (Trial<'_>, Trial<'_>) {
        let recorded =
            trial(self.scope, self.protocol, routine, self.evidence.exchanges.iter().collect()).await;
        let examples =
            trial(self.scope, self.protocol, routine, self.examples.iter().flatten().collect()).await;
        // Examples of which not one agrees with what the model really did are the ones at fault.
        (recorded, if examples.right.is_empty() { Trial::default() } else { examples })
    }

    /// Has the model make examples from the document and the skills alone, once.
    pub(super) async fn make_examples(&mut self) -> Result<()> {
        if self.examples.is_some() {
            return Ok(());
        }
        let scope = self.scope;
        let protocol = self.protocol;
        let Ok(said) =
            scope.complete(scope.available.brief().examples(protocol.subject(), &self.skills)).await
        else {
            return Ok(());
        };
        let mut examples = prompts::read_examples(&said);
        examples.retain(|example| {
            let fits = |step: &keryx_meta_protocol::learn::Step| {
                let AvailableSkills::Own(profile) = &scope.available else { return true };
                profile.skill(&step.skill).is_ok_and(|served| {
                    served.skill.streams || served.protocol.check_reply(&step.output).is_ok()
                })
            };
            protocol.check_request(&example.request).is_ok()
                && example.reply().is_none_or(|reply| protocol.check_reply(reply).is_ok())
                && example.steps.iter().all(|step| {
                    scope.check_input(&step.skill, &step.input).is_ok() && step.error.is_none() && fits(step)
                })
        });
        let used = examples.iter().flat_map(|example| &example.steps);
        let basis: Vec<_> = used
            .filter_map(|step| Some((step.skill.clone(), scope.available.hash_of(&step.skill)?)))
            .collect();
        self.examples = Some(examples.clone());
        self.change(move |_, lesson| {
            lesson.examples = Some(examples);
            lesson.basis.extend(basis);
        })
        .await
    }

    fn guard(&self, routine: &Routine, recorded: &Trial<'_>, examples: &Trial<'_>) -> Option<Guard> {
        let verified: Vec<_> = recorded.right.iter().chain(&examples.right).copied().collect();
        let contrary: Vec<_> =
            recorded.wrong.iter().chain(&examples.wrong).map(|(exchange, _)| *exchange).collect();
        // Only examples can have tried the edges of a rule.
        let tight = examples.right.is_empty() && !self.scope.available.brief().rules.is_empty();
        Guard::fit(Fit { tight, ..self.fit(routine, &verified, &contrary) })
    }

    pub(super) fn fit<'b>(
        &'b self,
        routine: &'b Routine,
        verified: &'b [&'b Exchange],
        contrary: &'b [&'b Exchange],
    ) -> Fit<'b> {
        let mapping = if let Routine::Mapping(mapping) = routine { Some(mapping) } else { None };
        Fit { verified, contrary, mapping, request: self.schemas().0, skills: &self.skills, tight: false }
    }

    pub(super) fn schemas(&self) -> (&Value, &Value) {
        self.protocol
            .document
            .schemas()
            .map_or((&Value::Null, &Value::Null), |schemas| (&schemas.request, &schemas.reply))
    }

    fn evidence_key(&self) -> (Did, Hash, Did) {
        (self.scope.agent.did, self.scope.subject(&self.protocol.document), self.scope.context.caller)
    }

    /// Each try at writing waits for as many exchanges again, so a model that cannot write costs little.
    async fn put_off_writing(&self) -> Result<()> {
        let key = self.evidence_key();
        self.change(move |txn, _| {
            edit_evidence(txn, &key, |evidence| {
                evidence.write_again_at = Some(2 * evidence.replies);
                evidence.write_tries += 1;
            });
        })
        .await
    }

    /// Changes the lesson, unless the evidence has been voided meanwhile.
    pub(super) async fn change(
        &self,
        rule: impl FnOnce(&mut Txn<'_>, &mut Lesson) + Send + 'static,
    ) -> Result<()> {
        let scope = self.scope;
        let epoch = self.evidence.epoch;
        let unless_void = move |txn: &mut Txn<'_>, lesson: &mut Lesson| {
            if lesson.epoch == epoch {
                rule(txn, lesson);
            }
            Ok(())
        };
        scope
            .learner
            .edit_lesson(&scope.agent, scope.subject(&self.protocol.document), unless_void)
            .await
            .map(drop)
    }
}
