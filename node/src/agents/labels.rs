//! An agent's labels: what its skills say of themselves, and what its policy and its home add.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use keryx_identity::{Hash, cbor};
use keryx_labels::{Labels, Patterns, Place};
use keryx_policy::{LabelRules, SkillRule};
use minicbor::{Decode, Encode};

use super::profile::Parts;
use crate::skill::{Handling, ServedSkill};

pub(crate) struct AgentLabels {
    skills: HashMap<String, Arc<Handling>>,
    /// Whether any skill or pattern has a label, is untrusted, or is kept from the model.
    pub(crate) is_in_use: bool,
    /// The policy's patterns, and the formats of the skills' labelled fields.
    pub(crate) in_requests: Patterns,
    /// Of all skills' requests.
    pub(crate) of_requests: Labels,
    /// Of all skills' results.
    pub(crate) of_results: Labels,
    /// The name of the model that answers, if the agent may use one.
    pub(crate) model: Option<String>,
    /// What that model is cleared for.
    pub(crate) for_model: Labels,
    /// What recorded exchanges may have. Both models read those.
    pub(crate) for_records: Labels,
}

/// What a skill says of its own data, so that a replica's skills file cannot leave that out.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Declared {
    #[n(0)]
    request: Vec<Place>,
    #[n(1)]
    result: Vec<Place>,
    #[n(2)]
    is_untrusted: bool,
    #[n(3)]
    is_hidden: bool,
}

impl AgentLabels {
    /// `models` are the names of the node's, first the one that answers.
    pub(super) fn new(
        skills: &BTreeMap<String, Arc<ServedSkill>>,
        rules: &LabelRules,
        parts: &Parts,
        models: &[String],
    ) -> Self {
        let home = parts.settings.following.as_ref().map(|following| &following.home);
        let has_no_model = rules.has_no_model
            || parts.from_file.has_no_model
            || home.is_some_and(|home| home.has_no_model == Some(true));
        let model = if has_no_model { None } else { models.first().cloned() };
        let cleared = |name: &String| rules.clearance.of_model(name);
        let mut all = Self {
            skills: HashMap::new(),
            is_in_use: !rules.patterns.is_empty(),
            in_requests: rules.patterns.clone(),
            of_requests: Labels::NONE,
            of_results: Labels::NONE,
            for_model: model.as_ref().map(cleared).unwrap_or_default(),
            for_records: models
                .iter()
                .fold(rules.clearance.exchanges.clone(), |so_far, name| so_far.shared_with(&cleared(name))),
            model,
        };
        for (name, served) in skills {
            let mut handling = served.handling.clone();
            if let Some(declared) = home.and_then(|home| home.labels.as_ref()?.get(name)) {
                declared.apply(&mut handling);
            }
            if let Some(rule) = rules.skills.get(name) {
                apply(rule, served, &mut handling);
            } else if !served.skill.is_tunnel {
                rules.for_other_skills().inspect(|rule| apply(rule, served, &mut handling));
                let orphans = rules.skills.iter().filter(|(written, _)| !skills.contains_key(*written));
                for (_, rule) in orphans.filter(|(written, _)| is_misspelling(written, name)) {
                    restrict(rule, served, &mut handling);
                }
            }
            all.include(&handling);
            all.skills.insert(name.clone(), handling.into());
        }
        parts.from_file.withdrawn.iter().for_each(|served| all.include(&served.handling));
        all
    }

    fn include(&mut self, handling: &Handling) {
        self.is_in_use |= handling.is_in_use();
        self.in_requests.add(&handling.formats);
        self.of_requests.add(&handling.labels.request.labels());
        self.of_results.add(&handling.labels.result.labels());
    }

    pub(crate) fn of(&self, skill: &str) -> Option<&Arc<Handling>> {
        self.skills.get(skill)
    }

    /// It changes with whatever decides which values a recorded exchange may have.
    pub(super) fn digest(&self) -> Hash {
        let used = self.skills.iter().filter(|(_, handling)| handling.is_in_use());
        let skills: BTreeMap<_, _> = used.map(|(name, handling)| (name, Declared::of(handling))).collect();
        let patterns: Vec<_> = self.in_requests.sources().collect();
        Hash::of(&cbor::to_vec(&(skills, patterns, &self.for_records)))
    }

    /// The paths in the policy that a skill's schema does not have, each after its skill.
    pub(super) fn unknown_paths(&self) -> Vec<String> {
        let mut all = Vec::new();
        for (name, handling) in &self.skills {
            let paths =
                [&handling.labels.request, &handling.labels.result].map(|places| places.unknown_paths());
            all.extend(paths.into_iter().flatten().map(|path| format!("{path} of {name}")));
        }
        all.sort();
        all
    }
}

impl Declared {
    /// By skill, unless no skill says anything.
    pub(super) fn of_all(parts: &Parts) -> Option<BTreeMap<String, Self>> {
        let used = parts.all_skills().filter(|served| served.handling.is_in_use());
        let all: BTreeMap<_, _> =
            used.map(|served| (served.skill.interface.name.clone(), Self::of(&served.handling))).collect();
        (!all.is_empty()).then_some(all)
    }

    fn of(handling: &Handling) -> Self {
        Self {
            request: handling.labels.request.list().into(),
            result: handling.labels.result.list().into(),
            is_untrusted: handling.is_untrusted,
            is_hidden: handling.is_hidden,
        }
    }

    fn apply(&self, handling: &mut Handling) {
        handling.labels.request.add(&self.request);
        handling.labels.result.add(&self.result);
        handling.is_untrusted |= self.is_untrusted;
        handling.is_hidden |= self.is_hidden;
    }
}

fn apply(rule: &SkillRule, served: &ServedSkill, handling: &mut Handling) {
    restrict(rule, served, handling);
    handling.label_whole(&rule.labels);
    handling.labels.request.add(rule.request.list());
    handling.labels.clearance.add(&rule.clearance);
    handling.is_read_only = rule.read_only.unwrap_or(handling.is_read_only);
}

/// The part of a rule that clears the skill for nothing, so that it is safe if the rule was meant for another.
fn restrict(rule: &SkillRule, served: &ServedSkill, handling: &mut Handling) {
    let result = if served.skill.streams { rule.result.clone().in_each_item() } else { rule.result.clone() };
    handling.labels.result.add(result.list());
    handling.labels.result.add(&[Place::whole(rule.labels.clone())]);
    handling.is_untrusted |= rule.untrusted;
    handling.is_hidden |= rule.model == Some(false);
}

fn is_misspelling(written: &str, name: &str) -> bool {
    written != LabelRules::OTHERS
        && strsim::damerau_levenshtein(&written.to_lowercase(), &name.to_lowercase()) <= 2
}
