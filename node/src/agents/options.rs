//! Settings for an agent, and what giving them to one would change.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use keryx_identity::{Credential, Did, Timestamp, pasted};
use keryx_io::file::read_text;
use keryx_messaging::{Code, Result};
use keryx_policy::{SkillSet, Who};

use super::{
    profile::{Parts, Settings},
    registry::Agents,
};
use crate::{
    audit::Audit,
    nicknames,
    skill::{Skills, file},
};

/// Settings for an agent. What is not set stays as it is, unless they are [exact](Self::exact).
#[derive(Clone, Default)]
#[must_use]
pub struct AgentOptions {
    description: Option<String>,
    skills_file: Option<PathBuf>,
    declared: Option<BTreeSet<Who>>,
    granted: Vec<(Who, SkillSet)>,
    deny: Vec<Who>,
    rules: Option<String>,
    bridge: Option<Option<(String, String)>>,
    policy_file: Option<Option<PathBuf>>,
    credential: Option<Option<String>>,
    audit: Option<Audit>,
    on_message: Option<Option<(String, String)>>,
    exact: bool,
}

impl AgentOptions {
    /// Says what the agent is for, on its card and in search.
    pub fn description(mut self, description: &str) -> Self {
        self.description = Some(description.into());
        self
    }

    /// Serves the programs of a skills file. It is read now, and again at each start of the node.
    pub fn skills_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.skills_file = Some(path.into());
        self
    }

    /// Tells its model what it must and must not do. Routines are written from these rules too. They
    /// guide the model, and do not limit who may call a skill.
    pub fn rules(mut self, rules: &str) -> Self {
        self.rules = Some(rules.into());
        self
    }

    /// Has it stand for an outside server, through the [bridge](crate::Builder::bridge) of this kind.
    /// The settings are stored, and mean what that bridge says.
    pub fn bridge(mut self, kind: &str, settings: &str) -> Self {
        self.bridge = Some(Some((kind.into(), settings.into())));
        self
    }

    /// Has it stand for no outside server.
    pub fn no_bridge(mut self) -> Self {
        self.bridge = Some(None);
        self
    }

    /// Declares that someone may call all of its skills and write to it. Those whom these options allow
    /// replace those whom earlier ones did. The operator's rules and the contacts stay, and so does a denial.
    pub fn allow(mut self, who: impl Into<Who>) -> Self {
        self.declared.get_or_insert_default().insert(who.into());
        self
    }

    /// [Allows](Self::allow) exactly these, who may be none.
    pub fn allow_only(mut self, all: impl IntoIterator<Item = Who>) -> Self {
        self.declared = Some(all.into_iter().collect());
        self
    }

    /// Sets the operator's rule for someone, as [`Agent::allow_skills`](crate::Agent::allow_skills) does.
    pub fn grant(mut self, who: impl Into<Who>, skills: SkillSet) -> Self {
        self.granted.push((who.into(), skills));
        self
    }

    /// Shuts someone out, as [`Agent::deny`](crate::Agent::deny) does.
    pub fn deny(mut self, who: impl Into<Who>) -> Self {
        self.deny.push(who.into());
        self
    }

    /// Adds the rules of a policy file to those of `allow` and `deny`, or with `None` drops them. The
    /// file is read again whenever it changes.
    pub fn policy_file(mut self, path: Option<PathBuf>) -> Self {
        self.policy_file = Some(path);
        self
    }

    /// Has it show its owner's credential, or none. That owner can then revoke it.
    pub fn credential(mut self, credential: Option<&str>) -> Self {
        self.credential = Some(credential.map(|text| pasted::unbroken(text).into()));
        self
    }

    /// Says what its [audit log](crate::Agent::audit_log) is to hold from now on.
    pub fn audit(mut self, audit: Audit) -> Self {
        self.audit = Some(audit);
        self
    }

    /// Gives it a hook for a gateway to run, or none: what to show of it, and the gateway's settings.
    #[doc(hidden)]
    pub fn on_message(mut self, hook: Option<(String, String)>) -> Self {
        self.on_message = Some(hook);
        self
    }

    /// Clears whatever these options could set and do not, but for the credential, and for the denials that
    /// were not part of exact options.
    pub fn exact(mut self) -> Self {
        self.exact = true;
        self
    }

    /// Blocks, as it reads the skills file.
    pub(crate) fn apply(mut self, agents: &Agents, agent: Did, parts: &mut Parts) -> Result<()> {
        if parts.settings.following.is_some() {
            self = self.for_replica(parts);
        }
        let settings = &mut parts.settings;
        let earlier = parts.from_file.clone();
        if self.exact {
            settings.description = None;
            settings.rules = None;
            settings.skills_file = None;
            settings.on_message = None;
            (parts.from_file, settings.audit) = Default::default();
            settings.policy.clear();
        }
        if let Some(path) = self.skills_file {
            let (name, source) = read(path)?;
            parts.from_file = file::parse(&agents.programs, &source, Path::new(&name))?.succeeding(&earlier);
            parts.warning = None;
            settings.skills_file = Some((name, source));
        }
        if let Some(path) = self.policy_file {
            settings.policy.file = None;
            if let Some((path, text)) = path.map(read).transpose()? {
                settings.policy.set_file(path, text, || nicknames::read(agents.home.path()))?;
            }
        }
        if let Some(credential) = self.credential {
            let subject =
                credential.as_ref().map(|text| Credential::verify(text, Timestamp::now())).transpose()?;
            if let Some(Credential { subject, .. }) = subject.filter(|credential| credential.subject != agent)
            {
                return Err(Code::InvalidInput.because(format_args!(
                    "the credential is for {subject}, which is not this agent's DID"
                )));
            }
            settings.credential = credential;
        }
        if let Some(hook) = self.on_message {
            settings.on_message = hook;
        }
        settings.audit = self.audit.unwrap_or(settings.audit);
        settings.description = self.description.or(settings.description.take());
        settings.rules = self.rules.or(settings.rules.take());
        if let Some(bridge) = self.bridge.or(self.exact.then_some(None)) {
            parts.bridged = bridge.as_ref().map(|bridge| agents.bridges.open(agent, bridge)).transpose()?;
            settings.bridge = bridge;
        }
        let rules = &mut settings.policy;
        if let Some(declared) = self.declared {
            rules.declare(declared);
        }
        for (who, skills) in self.granted {
            skills.check()?;
            if !self.exact {
                rules.lift_denial(&who);
            }
            rules.grant(who, skills);
        }
        for who in self.deny {
            rules.shut_out(who.clone());
            if self.exact {
                rules.exact_deny.insert(who);
            }
        }
        Ok(())
    }
}

impl AgentOptions {
    /// Every node of an agent may run the same program and apply the same file, and what those declare holds as the
    /// home has it. Any other change of a shared setting is left in, to be refused.
    fn for_replica(self, parts: &mut Parts) -> Self {
        if !self.exact {
            return Self { declared: None, description: None, rules: None, ..self };
        }
        if self.skills_file.is_none() {
            parts.settings.skills_file = None;
            parts.from_file = Skills::default();
        }
        Self { skills_file: self.skills_file, bridge: Some(self.bridge.flatten()), ..Self::default() }
    }
}

/// A file's whole path, and its text.
fn read(path: PathBuf) -> Result<(String, String)> {
    let path = std::path::absolute(&path).unwrap_or(path);
    let name =
        path.to_str().ok_or_else(|| Code::InvalidInput.because("the path of a file must be valid UTF-8"))?;
    Ok((name.into(), read_text(&path)?))
}

/// A bridge's settings may hold secrets.
impl std::fmt::Debug for AgentOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AgentOptions").field("description", &self.description).finish_non_exhaustive()
    }
}

pub(crate) fn differences(before: &Settings, after: &Settings) -> Vec<&'static str> {
    let differ = [
        ("description", before.description != after.description),
        ("rules", before.rules != after.rules),
        ("skills", before.skills_file != after.skills_file),
        ("bridge", before.bridge != after.bridge),
        ("allow", before.policy.allowed() != after.policy.allowed()),
        (
            "deny",
            before.policy.deny != after.policy.deny || before.policy.exact_deny != after.policy.exact_deny,
        ),
        ("policy", before.policy.file != after.policy.file),
        ("credential", before.credential != after.credential),
        ("audit", before.audit != after.audit),
        ("on-message", before.on_message != after.on_message),
    ];
    differ.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
}
