//! The skills at hand for a request: the agent's own, or on the calling side the other agent's.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, atomic::AtomicBool},
};

use keryx_identity::{Did, Hash};
use keryx_messaging::{Code, Error};
use keryx_meta_protocol::{Interface, prompts::Brief};
use keryx_text::list_names;

use crate::{agents::Profile, call::Target, skill::Handling};

/// The skills that a model or a routine may call for a request. Nothing else can be run.
#[derive(Clone)]
pub(crate) enum AvailableSkills {
    /// The serving agent's, as the caller could call them itself.
    Own(Arc<Profile>),
    /// Those of the agent that is being called.
    Remote(Arc<Remote>),
}

pub(crate) struct Remote {
    pub(crate) peer: Did,
    /// Each with its document's hash, and how to call it.
    pub(crate) skills: Vec<(Interface, Hash, Target)>,
    pub(crate) idempotent: Vec<String>,
    /// By skill, as its schemas say.
    pub(crate) handling: HashMap<String, Arc<Handling>>,
    /// Set when the peer turns out to serve something else by now.
    pub(crate) stale: AtomicBool,
}

impl AvailableSkills {
    /// Those that a model may be told of.
    pub(crate) fn skills(&self) -> Vec<Interface> {
        match self {
            Self::Own(profile) => {
                let shown = profile
                    .tools()
                    .filter(|(name, _)| profile.labels.of(name).is_none_or(|it| !it.is_hidden));
                shown.map(|(_, served)| served.interface_as_tool()).collect()
            }
            Self::Remote(remote) => remote.skills.iter().map(|(interface, ..)| interface.clone()).collect(),
        }
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        match self {
            Self::Own(profile) => profile.tools().map(|(name, _)| name.as_str()).collect(),
            Self::Remote(remote) => {
                remote.skills.iter().map(|(interface, ..)| interface.name.as_str()).collect()
            }
        }
    }

    pub(super) fn peer(&self) -> Option<Did> {
        let Self::Remote(remote) = self else { return None };
        Some(remote.peer)
    }

    pub(super) fn brief(&self) -> Brief<'_> {
        let Self::Own(profile) = self else { return Brief::default() };
        profile.brief()
    }

    /// The hash of a skill's document, or for no name that of the rules.
    pub(super) fn hash_of(&self, skill: &str) -> Option<Hash> {
        match self {
            Self::Own(profile) if skill.is_empty() => Some(profile.rules_hash),
            Self::Own(profile) => profile.skills.get(skill).map(|served| served.protocol.document.hash()),
            Self::Remote(remote) => {
                remote.skills.iter().find(|(interface, ..)| interface.name == skill).map(|(_, hash, _)| *hash)
            }
        }
    }

    pub(super) fn is_current(&self, basis: &BTreeMap<String, Hash>) -> bool {
        basis.iter().all(|(skill, hash)| self.hash_of(skill) == Some(*hash))
    }

    pub(super) fn is_idempotent(&self, skill: &str) -> bool {
        match self {
            Self::Own(profile) => profile.skills.get(skill).is_some_and(|served| served.skill.idempotent),
            Self::Remote(remote) => remote.idempotent.iter().any(|name| name == skill),
        }
    }

    pub(super) fn not_understood(&self, cause: impl std::fmt::Display) -> Error {
        Code::NotUnderstood
            .because(format_args!("{cause}; its typed skills: {}", list_names(self.names().into_iter())))
    }
}
