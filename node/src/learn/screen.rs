//! What stands between the model and the real values, for one conversation.

use std::sync::Arc;

use keryx_labels::{
    Labels, Marks, Places, Restored, Secret, Source, StandIns, Taint, View, has_stand_in, withheld,
};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    Schema,
    learn::{Exchange, Outcome},
    prompts::Planned,
};
use serde_json::{Value, json};

use super::{
    journal::{Entry, Journal, Outgoing},
    scope::RequestScope,
};

/// More calls than a model may make for one request.
const MOST_PLANNED: usize = 32;

#[derive(Clone, Default)]
pub(super) struct Screen {
    stand_ins: StandIns,
    /// The real values that the model has been shown.
    read: Taint,
    /// Whether it is for a record, which no model is answering from now.
    is_for_record: bool,
    /// Whether the conversation has had something that no routine may be learned from.
    is_unrecordable: bool,
    /// The first skill with untrusted results that has run.
    pub(super) untrusted: Option<String>,
    plan: Vec<Planned>,
}

impl Screen {
    /// One that shows what a recorded exchange may have.
    pub(super) fn for_record() -> Self {
        Self { is_for_record: true, ..Self::default() }
    }

    pub(super) fn has_stand_ins(&self) -> bool {
        !self.stand_ins.is_empty()
    }

    /// What the caller has sent, as the model gets it.
    pub(super) fn show_request(&mut self, scope: &RequestScope, places: &Places, request: &Value) -> Value {
        self.read.add(&Source::Request, &scope.carried());
        let marks = scope.mark_request(places, request);
        let mut shown = self.show(scope, &Source::Request, places, &marks, request);
        // Any other value that turned into a stand-in would confirm the caller's guess.
        self.stand_ins.conceal(&mut shown, |secret| secret.is_callers);
        shown
    }

    pub(super) fn show(
        &mut self,
        scope: &RequestScope,
        source: &Source,
        places: &Places,
        marks: &Marks,
        value: &Value,
    ) -> Value {
        if marks.is_empty() {
            return value.clone();
        }
        let model = self.clearance(scope);
        let caller = scope.callers_clearance(source);
        let view = View { key: scope.stand_in_key(), source, places, model: &model, caller: &caller };
        let (shown, read) = self.stand_ins.mask(value, marks, &view);
        self.read.add(source, &read);
        shown
    }

    /// Masks the result of a call that the model has made, in which it has `given` the skill these values.
    pub(super) fn show_result(&mut self, scope: &RequestScope, entry: &mut Entry, given: &[Arc<Secret>]) {
        self.mask_output(scope, entry);
        if let Ok(output) = &mut entry.output {
            let was_given = |secret: &_| given.iter().any(|used| std::ptr::eq(&**used, secret));
            self.stand_ins.conceal(output, |secret| secret.is_callers || was_given(secret));
        }
    }

    /// Masks what a routine has run, for the model to go on from.
    pub(super) fn show_journal(&mut self, scope: &RequestScope, journal: &mut Journal) -> Result<()> {
        for entry in &mut journal.entries {
            if scope.handling(&entry.skill).is_some_and(|handling| handling.is_hidden) {
                return Err(Code::NotUnderstood.because(format_args!(
                    "the routine gave no reply, and the skill {} that it has run is kept from the model",
                    entry.skill
                )));
            }
            self.note_run(scope, &entry.skill);
            self.mask_output(scope, entry);
            let given = std::mem::take(&mut entry.given);
            if self.may_read(scope, &given) {
                given.iter().for_each(|(source, labels)| self.read.add(source, labels));
                continue;
            }
            if let Ok(output) = &mut entry.output {
                self.stand_ins.conceal(output, |_| true);
            }
            // A routine can have spelt what it read in any way.
            entry.input = json!({"input": withheld(&given.labels())});
            journal.spent.push(entry.skill.clone());
            self.is_unrecordable = true;
        }
        Ok(())
    }

    /// A routine's reply, as the model gets it in a later round.
    pub(super) fn show_reply(&mut self, scope: &RequestScope, reply: &str, taint: &Taint) -> String {
        if !self.may_read(scope, taint) {
            return withheld(&taint.labels());
        }
        taint.iter().for_each(|(source, labels)| self.read.add(source, labels));
        reply.into()
    }

    /// Restores a call that the model has written, if its skill is cleared for all of it. `untrusted` is the
    /// skill whose result the model had read when it wrote that. It also returns what the stand-ins were for.
    pub(super) fn clear_call(
        &mut self,
        scope: &RequestScope,
        skill: &str,
        written: Value,
        untrusted: Option<&str>,
    ) -> Result<(Outgoing, Vec<Arc<Secret>>)> {
        let check = |restored: &Restored| {
            let Some(handling) = scope.sink(skill) else { return Ok(()) };
            handling.labels.check_written(skill, &restored.value, &self.read)?;
            restored.uses.iter().try_for_each(|used| {
                handling.labels.check_value(
                    skill,
                    used.path.as_deref(),
                    &used.secret.source,
                    &used.secret.labels,
                )
            })
        };
        let restored = self.restore(scope, &written, check, |input| scope.check_input(skill, input))?;
        let planned = self.plan.iter().position(|planned| planned.is(skill, &written));
        let is_harmless = scope.sink(skill).is_none_or(|handling| handling.is_read_only);
        let mut approval = None;
        match (planned, untrusted) {
            (Some(at), _) => drop(self.plan.remove(at)),
            (None, Some(source)) if !is_harmless => {
                approval =
                    Some(format!("the model asks for it after reading the untrusted result of {source}"));
                // A routine would do the same unasked.
                self.is_unrecordable = true;
            }
            (None, _) => {}
        }
        self.note_run(scope, skill);
        let given = self.taint_of(&restored);
        let uses = restored.uses.into_iter().map(|used| used.secret).collect();
        Ok((Outgoing { input: restored.value, written: Some(written), given, approval }, uses))
    }

    /// Restores what the model says to the caller, if that is cleared for all of it.
    pub(super) fn clear_reply(
        &self,
        scope: &RequestScope,
        written: &Value,
        schema: Option<&Schema>,
    ) -> Result<(Value, Taint)> {
        let fits = |reply: &Value| match schema {
            Some(schema) => schema.check(reply).map_err(|violation| Code::SchemaViolation.because(violation)),
            None if reply.is_string() => Ok(()),
            None => Err(Code::SchemaViolation.because("it is not a text")),
        };
        let restored =
            self.restore(scope, written, |restored| scope.check_to_caller(&self.taint_of(restored)), fits)?;
        let taint = self.taint_of(&restored);
        Ok((restored.value, taint))
    }

    /// Fails once an untrusted result has been read.
    pub(super) fn plan(&mut self, mut calls: Vec<Planned>, untrusted: Option<&str>) -> Result<(), String> {
        if let Some(source) = untrusted {
            return Err(format!("it is too late to plan, as the result of {source} has been read"));
        }
        calls.truncate(MOST_PLANNED);
        self.plan = calls;
        Ok(())
    }

    /// An exchange as the model saw it, without the values that it has put in labelled fields. `None` if a record may not have it.
    pub(super) fn record(&self, scope: &RequestScope, exchange: Exchange) -> Option<Exchange> {
        if self.is_unrecordable || !self.read.labels().are_within(&scope.records_clearance()) {
            return None;
        }
        conceal_inputs(scope, exchange)
    }

    /// What a routine has done, as a spot check may show it to the model. That is not shown the skills' inputs or the reply.
    pub(super) fn record_run(
        scope: &RequestScope,
        places: &Places,
        request: &Value,
        journal: &Journal,
    ) -> Option<Exchange> {
        let mut screen = Self::for_record();
        let request = screen.show_request(scope, places, request);
        let mut journal = journal.clone();
        for entry in &mut journal.entries {
            screen.mask_output(scope, entry);
            if !entry.given.is_empty() {
                screen.stand_ins.conceal_all(&mut entry.input);
                entry.output.iter_mut().for_each(|output| screen.stand_ins.conceal(output, |_| true));
            }
        }
        let outcome = Outcome::Reply(Value::Null);
        screen.record(scope, Exchange { request, steps: journal.steps(), outcome })
    }

    fn restore(
        &self,
        scope: &RequestScope,
        written: &Value,
        check_flow: impl Fn(&Restored) -> Result<()>,
        fits: impl Fn(&Value) -> Result<()>,
    ) -> Result<Restored> {
        let restored = if self.has_stand_ins() || scope.profile().labels.is_in_use {
            self.stand_ins.restore(written, false)?
        } else {
            Restored { value: written.clone(), uses: Vec::new() }
        };
        // First, or a schema's complaints would tell of a value that may not go there.
        check_flow(&restored)?;
        let Err(violation) = fits(&restored.value) else { return Ok(restored) };
        if restored.uses.is_empty() {
            return Err(violation);
        }
        // The model cannot know whether a value is a number.
        let quoted = self.stand_ins.restore(written, true)?;
        if fits(&quoted.value).is_ok() {
            return Ok(quoted);
        }
        Err(if restored.has_structures() {
            Code::SchemaViolation.because("it does not fit the schema, with the values of its stand-ins")
        } else {
            violation
        })
    }

    fn mask_output(&mut self, scope: &RequestScope, entry: &mut Entry) {
        let Ok(output) = &mut entry.output else { return };
        let places = scope.places_of_result(&entry.skill, &entry.labelled);
        let marks = scope.mark_result(&places, &entry.input, output);
        if !marks.is_empty() {
            *output = self.show(scope, &Source::Skill(entry.skill.clone()), &places, &marks, output);
        }
    }

    fn note_run(&mut self, scope: &RequestScope, skill: &str) {
        if scope.handling(skill).is_some_and(|handling| handling.is_untrusted) {
            self.untrusted.get_or_insert_with(|| skill.into());
        }
    }

    fn taint_of(&self, restored: &Restored) -> Taint {
        let mut taint = self.read.clone();
        restored.uses.iter().for_each(|used| taint.add(&used.secret.source, &used.secret.labels));
        taint
    }

    fn may_read(&self, scope: &RequestScope, taint: &Taint) -> bool {
        taint.labels().are_within(&self.clearance(scope)) && scope.check_to_caller(taint).is_ok()
    }

    fn clearance(&self, scope: &RequestScope) -> Labels {
        if self.is_for_record { scope.records_clearance() } else { scope.profile().labels.for_model.clone() }
    }
}

/// A value that the caller has sent unlabelled, and that turns out to be for a labelled field, gets a stand-in
/// all through the exchange. If it is not found there as it is, the request has it in some other form.
fn conceal_inputs(scope: &RequestScope, mut exchange: Exchange) -> Option<Exchange> {
    let cleared = scope.records_clearance();
    let caller = scope.callers_clearance(&Source::Request);
    let mut stand_ins = StandIns::default();
    let mut made = Vec::new();
    for step in &exchange.steps {
        let Some(places) = scope.handling(&step.skill).map(|handling| &handling.labels.request) else {
            continue;
        };
        let marks = places.mark(&step.input);
        for (leaf, labels) in marks.leaves(&step.input) {
            if labels.are_within(&cleared) || leaf.as_str().is_some_and(has_stand_in) {
                continue;
            }
            let view = View {
                key: scope.stand_in_key(),
                source: &Source::Request,
                places,
                model: &cleared,
                caller: &caller,
            };
            made.push(stand_ins.stand_in(leaf, &labels, &view));
        }
    }
    if made.is_empty() {
        return Some(exchange);
    }
    stand_ins.conceal_all(&mut exchange.request);
    let mut sources = exchange.request.to_string();
    for step in &mut exchange.steps {
        stand_ins.conceal_all(&mut step.input);
        stand_ins.conceal_all(&mut step.output);
        let input = step.input.to_string();
        made.retain(|stand_in| !(input.contains(stand_in) && sources.contains(stand_in)));
        sources += &step.output.to_string();
    }
    if let Outcome::Reply(reply) = &mut exchange.outcome {
        stand_ins.conceal_all(reply);
    }
    made.is_empty().then_some(exchange)
}
