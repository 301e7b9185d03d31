//! What a caller is told when it does not get in.

use std::collections::BTreeSet;

use keryx_messaging::{Code, Error};

use super::Access;
use crate::{
    principal::Principal,
    rule::{Act, RuleSource},
    skill_set::SkillSet,
    topic::topic_of,
};

impl Access<'_> {
    /// It does not tell a caller who is denied from one who is not named. The command that it advises
    /// grants no more than was asked for.
    pub(super) fn refusal(&self, caller: &Principal, act: Act<'_>) -> Error {
        let (what, skills) = match act {
            Act::Skill(skill) => {
                let what = topic_of(skill)
                    .map_or_else(|| format!(" the skill {skill}"), |topic| format!(" the topic {topic}"));
                (what, self.skills_with(caller, skill).to_string())
            }
            Act::Everything => (" every skill".into(), SkillSet::All.to_string()),
            Act::Enter if self.permits(caller, Act::Write) => (" any skill".into(), "SKILLS".into()),
            Act::Enter | Act::Write => (String::new(), "SKILLS".into()),
        };
        // The name is on the card, which not every caller may read.
        let agent = if self.permits(caller, Act::Write) { &self.policy.agent } else { "NAME" };
        let did = caller.did;
        Code::Refused.because(format_args!(
            "the agent does not allow {did}{what}{}; its operator can change that with \
             `keryx agent allow {agent} {did} --skills {skills}`",
            doubts(caller)
        ))
    }

    /// For a caller that no rule is about, and that one would allow if what it shows were confirmed.
    pub fn deferral(&self, caller: &Principal, act: Act<'_>) -> Option<Error> {
        self.allowing(&caller.pending, act)?;
        let cause = "the agent cannot confirm the caller's name or credential just now";
        Some(Code::Unreachable.because(format_args!("{cause}{}", doubts(caller))))
    }

    /// This skill, and those that the caller has by a rule which `keryx agent allow` would replace.
    fn skills_with(&self, caller: &Principal, skill: &str) -> SkillSet {
        let indexes = caller
            .aliases
            .iter()
            .filter(|who| who.key().is_some())
            .filter_map(|who| self.policy.by_who.get(who));
        let rules =
            indexes.flat_map(|index| index.limited[usize::from(true)].iter().chain(&index.invitation));
        let is_decided_by_it = |name: &&String| {
            let verdict = self.judge(caller, Act::Skill(name));
            verdict.is_some_and(|(rule, _)| rule.allows && rule.source != RuleSource::File)
        };
        let mut skills: BTreeSet<_> =
            rules.flat_map(|rule| &rule.skills).filter(is_decided_by_it).cloned().collect();
        skills.insert(skill.into());
        SkillSet::Only(skills)
    }
}

fn doubts(caller: &Principal) -> String {
    caller.doubts.iter().map(|doubt| format!(" ({doubt})")).collect()
}
