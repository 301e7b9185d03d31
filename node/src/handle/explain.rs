//! Why a caller would be let in or refused.

use keryx_identity::{Address, Did, Presentation, pasted};
use keryx_messaging::{Code, Path, Result};
use keryx_policy::{Account, Act, Who};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{agent::Agent, flows};
use crate::{
    admission::{PRESENTATIONS, Permit},
    trust::Claims,
};

/// What would become of a call now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Explanation {
    /// The caller's key.
    pub caller: Did,
    /// Whether the call would be let in.
    pub allowed: bool,
    /// Why.
    pub reason: String,
    /// Where the rule that decides is.
    pub rule: Option<String>,
    /// Whether the call would then wait for a person.
    pub approval: bool,
    /// The calls that its quota has left, if it has one.
    pub quota_left: Option<u32>,
    /// Everything that a rule may call the caller, as far as it holds.
    pub known_as: Vec<Who>,
    /// What it showed that does not count, and the rules about it that do not apply.
    pub notes: Vec<String>,
    /// The labels that the caller is cleared for.
    #[serde(default)]
    pub clearance: Vec<String>,
    /// What would become of labelled data, and of untrusted results.
    #[serde(default)]
    pub flows: Vec<String>,
}

pub(super) struct KnownCaller {
    pub(super) did: Did,
    pub(super) presentation: Presentation,
    /// Whether the caller itself has shown that presentation.
    has_shown: bool,
}

impl Agent {
    /// Decides on a call as if it came now, and counts nothing. The caller shows what it last showed
    /// this node, or else what its record says, and `credential` if that is given.
    pub async fn explain(
        &self,
        caller: &Address,
        skill: Option<&str>,
        credential: Option<&str>,
    ) -> Result<Explanation> {
        let KnownCaller { did, mut presentation, has_shown } = self.presentation_of(caller).await?;
        let unseen = (!has_shown && credential.is_none())
            .then(|| "it has shown no credential here lately, so any that it has is unknown".to_owned());
        presentation.credential =
            credential.map(|text| pasted::unbroken(text).into()).or(presentation.credential);
        let core = self.core();
        let profile = self.serving()?.profile();
        let policy = &profile.policy;
        let act = skill.map_or(Act::Write, Act::Skill);
        let missing =
            skill.and_then(|skill| profile.skill(skill).err()).map(|error| error.message().to_owned());
        let misspelt = profile.unknown_skills().map(|problem| format!("the agent {problem}"));
        let mut explanation = Explanation {
            caller: did,
            allowed: false,
            reason: "no rule allows it".into(),
            rule: None,
            approval: false,
            quota_left: None,
            known_as: Vec::new(),
            notes: misspelt.into_iter().chain(unseen).chain(missing).collect(),
            clearance: Vec::new(),
            flows: Vec::new(),
        };
        let claims = Claims::new(did, presentation);
        let caller = match claims.confirm_for(&core.trust, policy, true).await {
            Ok(caller) => caller,
            Err(error) => return Ok(Explanation { reason: error.message().into(), ..explanation }),
        };
        let verdict = policy.at(keryx_identity::Timestamp::now()).judge(&caller, act);
        explanation.known_as.clone_from(&caller.aliases);
        explanation.notes.extend(
            caller
                .doubts
                .iter()
                .cloned()
                .chain(policy.at(keryx_identity::Timestamp::now()).idle_rules(&caller, act)),
        );
        explanation.notes.extend(policy.at(keryx_identity::Timestamp::now()).invitation_note(&caller));
        let Some(verdict @ (rule, who)) = verdict else {
            if let Some(deferral) = policy.at(keryx_identity::Timestamp::now()).deferral(&caller, act) {
                explanation.reason = deferral.message().into();
            }
            return Ok(explanation);
        };
        explanation.allowed = rule.allows;
        explanation.rule = Some(rule.origin.clone());
        explanation.reason = format!(
            "{} {} {who}{}",
            rule.origin,
            if rule.allows { "allows" } else { "denies" },
            rule.terms()
        );
        if let Some(account) = Account::of(verdict, &caller) {
            let paced = core.admission.draw_rate(&account, self.did(), false).await;
            match paced.and(core.admission.draw_quota(&account, self.did(), false).await) {
                Ok(left) => explanation.quota_left = left,
                Err(error) => {
                    explanation.allowed = false;
                    explanation.reason = format!("{}, but {}", explanation.reason, error.message());
                }
            }
        }
        if rule.allows {
            explanation.clearance = profile.access().clearance(&caller, act).names();
            let permit =
                Permit::new(&core.admission, self.serving()?.clone(), claims, caller.clone(), Path::Direct);
            explanation.flows = flows::describe(&permit, &profile, skill);
            if let Err(refusal) = permit.check_flows(&profile, act) {
                explanation.allowed = false;
                explanation.reason = format!("{}, but {}", explanation.reason, refusal.message());
            }
        }
        explanation.approval =
            explanation.allowed && skill.is_some_and(|skill| profile.needs_approval(skill));
        Ok(explanation)
    }

    /// The name and the credential that a caller would come with.
    pub(super) async fn presentation_of(&self, caller: &Address) -> Result<KnownCaller> {
        let core = self.core();
        let own = self.did();
        let caller = &core.spell_out(caller)?;
        let (did, name) = match caller {
            Address::Key(did) => (*did, None),
            _ => {
                let document = core.trust.names.current(caller).await?;
                let keyless = || {
                    Code::NotFound
                        .because(format_args!("the document of {caller} has no Ed25519 or secp256k1 key"))
                };
                let (.., key) = document.callers().next().ok_or_else(keyless)?;
                (key, Some(document.name().clone()))
            }
        };
        let local = core.agents.get(&did).map(|agent| agent.profile().card.presentation.clone());
        let presentation = match local.or_else(|| Some(core.trust.seen.last(did)?.presentation.clone())) {
            Some(presentation) => Some(presentation),
            None => core
                .store
                .read(move |db| PRESENTATIONS.get(db, &(own, did)))
                .await?
                .map(|(_, presentation)| presentation),
        };
        let has_shown = presentation.is_some();
        let presentation = match presentation {
            None if name.is_none() => {
                let known = core.resolver.resolve(did).await.ok();
                Presentation {
                    name: known.and_then(|known| known.record.name.clone()),
                    ..Presentation::default()
                }
            }
            presentation => presentation.unwrap_or_default(),
        };
        let presentation = Presentation { name: name.or(presentation.name), ..presentation };
        Ok(KnownCaller { did, presentation, has_shown })
    }
}
