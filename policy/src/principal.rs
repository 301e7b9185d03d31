//! A caller, as the rules see it.

use std::sync::Arc;

use keryx_identity::{Credential, Did, Handle, WebDid};

use crate::who::{Owner, Who};

/// A key, and what has been confirmed of it.
#[derive(Debug, Clone)]
pub struct Principal {
    /// Its key.
    pub did: Did,
    /// Its domain name.
    pub name: Option<WebDid>,
    /// Its owner's credential.
    pub credential: Option<Credential>,
    /// The keys that it replaced, newest first.
    pub ancestors: Vec<Did>,
    /// Everything that a rule may call it, the most specific first.
    pub aliases: Vec<Who>,
    /// Why some of what it showed does not count.
    pub doubts: Vec<String>,
    /// What counts for a denial only: names that were not confirmed, and the keys that have replaced its own.
    pub suspected: Vec<Who>,
    /// What it would go by if its domain or a holder of revocations answered, where that may soon change.
    pub pending: Vec<Who>,
}

impl Principal {
    /// A key of which nothing else is known. It has no aliases until it is [named](Self::named).
    pub fn bare(did: Did) -> Self {
        Self {
            did,
            name: None,
            credential: None,
            ancestors: Vec::new(),
            aliases: Vec::new(),
            doubts: Vec::new(),
            suspected: Vec::new(),
            pending: Vec::new(),
        }
    }

    /// Its key, and then those that it replaced.
    pub fn keys(&self) -> impl Iterator<Item = Did> + Clone {
        [self.did].into_iter().chain(self.ancestors.iter().copied())
    }

    /// While no holder answers for it. A denial of its owner still holds.
    pub fn without_credential(&self) -> Arc<Self> {
        let mut held = self.clone();
        held.credential = None;
        held.aliases.retain(|who| !matches!(who, Who::Owner(_) | Who::Role(..)));
        held.suspected.extend(self.aliases.iter().cloned());
        held.pending.extend(self.aliases.iter().cloned());
        held.doubts.push("no node that holds revocations has answered in the last ten minutes".into());
        Arc::new(held)
    }

    /// Fills in its aliases.
    pub fn named(mut self, handle: Option<Handle>) -> Arc<Self> {
        let names = self.name.iter().flat_map(|name| self.keys().map(|key| Who::Web(name.for_key(key))));
        let owners: Vec<_> = self.credential.iter().flat_map(Owner::of).collect();
        let roles = self.credential.iter().flat_map(|credential| &credential.roles);
        let roles = roles.flat_map(|role| owners.iter().map(|owner| Who::Role(role.clone(), owner.clone())));
        let groups = owners
            .iter()
            .cloned()
            .map(Who::Owner)
            .chain(self.name.iter().map(|name| Who::Domain(name.host().clone())));
        let all =
            self.keys().map(Who::Did).chain(names).chain(handle.map(Who::Handle)).chain(roles).chain(groups);
        self.aliases = all.chain([Who::Anyone]).collect();
        self.aliases.dedup();
        Arc::new(self)
    }

    /// A caller that no rule names.
    pub fn stranger() -> Arc<Self> {
        // No key has these bytes.
        Self::bare(Did::from_bytes([0; 32])).named(None)
    }
}
