//! Settings for an agent, and what giving them to one would change.

use std::path::{Path, PathBuf};

use keryx_identity::Did;
use keryx_messaging::{Code, Result};

use super::{Parts, Settings, Who};
use crate::{bridge::Bridged, core::Core, skill::file, text};

/// Settings for an agent. What is not set stays as it is, unless they are [exact](Self::exact).
#[derive(Clone, Default)]
#[must_use]
pub struct AgentOptions {
    description: Option<String>,
    skills_file: Option<PathBuf>,
    allow: Vec<Who>,
    deny: Vec<Who>,
    rules: Option<String>,
    bridge: Option<Option<(String, String)>>,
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

    /// Lets someone in, as [`Agent::allow`](crate::Agent::allow) does.
    pub fn allow(mut self, who: impl Into<Who>) -> Self {
        self.allow.push(who.into());
        self
    }

    /// Shuts someone out, as [`Agent::deny`](crate::Agent::deny) does.
    pub fn deny(mut self, who: impl Into<Who>) -> Self {
        self.deny.push(who.into());
        self
    }

    /// Clears whatever these options could set and do not.
    pub fn exact(mut self) -> Self {
        self.exact = true;
        self
    }

    /// Blocks, as it reads the skills file.
    pub(crate) fn apply(self, core: &Core, agent: Did, parts: &mut Parts) -> Result<()> {
        let settings = &mut parts.settings;
        if self.exact {
            (settings.description, settings.rules, settings.skills_file) = (None, None, None);
            (settings.policy.allow, settings.policy.deny, parts.from_file) = Default::default();
        }
        if let Some(path) = self.skills_file {
            let path = std::path::absolute(&path).unwrap_or(path);
            let name = path
                .to_str()
                .ok_or_else(|| Code::InvalidInput.because("the path of a skills file must be valid UTF-8"))?;
            let source = text::read(&path)?;
            (parts.from_file, parts.warning) = (file::parse(core, &source, Path::new(name))?, None);
            settings.skills_file = Some((name.into(), source));
        }
        settings.description = self.description.or(settings.description.take());
        settings.rules = self.rules.or(settings.rules.take());
        if let Some(bridge) = self.bridge.or(self.exact.then_some(None)) {
            parts.bridged = bridge.as_ref().map(|bridge| Bridged::open(core, agent, bridge)).transpose()?;
            settings.bridge = bridge;
        }
        for who in self.allow {
            settings.policy.deny.remove(&who);
            settings.policy.allow.insert(who);
        }
        for who in self.deny {
            settings.policy.allow.remove(&who);
            settings.policy.deny.insert(who);
        }
        Ok(())
    }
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
        ("allow", before.policy.allow != after.policy.allow),
        ("deny", before.policy.deny != after.policy.deny),
    ];
    differ.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
}
