//! What is stored of an agent's policy.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use keryx_identity::{Did, Timestamp};
use keryx_messaging::Result;
use minicbor::{Decode, Encode};

use crate::{
    file::{self, Parsed},
    nicknames::Nicknames,
    rule::RuleSource,
    skill_set::SkillSet,
    who::Who,
};

/// What is stored of an agent's policy.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub struct Rules {
    /// Those whom `keryx 1` allowed. It did not note whether the operator or a program did.
    #[n(0)]
    unattributed: BTreeSet<Who>,
    /// Whom the operator has denied.
    #[n(1)]
    pub deny: BTreeSet<Who>,
    /// Those neither allowed nor denied may send messages, as to a mail address.
    #[n(2)]
    pub hears_strangers: bool,
    /// The contacts of `keryx 1`, until the node has given each its skills.
    #[n(3)]
    pub earlier_contacts: BTreeSet<Did>,
    /// The policy file's path, and its text when it was last valid.
    #[n(4)]
    pub file: Option<(String, String)>,
    /// What the nicknames in that text stood for then.
    #[n(5)]
    nicknames: Option<Nicknames>,
    /// Whom the operator has allowed.
    #[cbor(n(6), default)]
    granted: BTreeMap<Who, SkillSet>,
    /// Whom the agent's program has allowed, once one has said.
    #[n(7)]
    pub declared: Option<BTreeSet<Who>>,
    /// What each contact's invitation gave it.
    #[cbor(n(8), default)]
    pub contacts: BTreeMap<Did, SkillSet>,
    /// The contacts that were removed, and when. Only a later invitation brings one back.
    #[cbor(n(9), default)]
    pub removed: BTreeMap<Did, Timestamp>,
    /// The denials that came with exact settings. The next such settings replace only these.
    #[cbor(n(10), default)]
    pub exact_deny: BTreeSet<Who>,
    /// What the file says, once it has been checked in this run.
    #[cbor(skip)]
    parsed: Option<Arc<Parsed>>,
}

impl Rules {
    /// Whom the operator and the program allow. The operator's rule for someone replaces the program's.
    pub fn allowed(&self) -> BTreeMap<Who, (SkillSet, RuleSource)> {
        let mut allowed = BTreeMap::new();
        for who in self.declared.iter().flatten() {
            allowed.insert(who.clone(), (SkillSet::All, RuleSource::Program));
        }
        for who in &self.unattributed {
            allowed.insert(who.clone(), (SkillSet::All, RuleSource::Operator));
        }
        for (who, skills) in &self.granted {
            allowed.insert(who.clone(), (skills.clone(), RuleSource::Operator));
        }
        allowed
    }

    /// The keys that rules name, those of the file aside.
    pub fn keys(&self) -> BTreeSet<Did> {
        let allowed = self.allowed();
        let named = allowed.keys().chain(&self.deny).filter_map(Who::key);
        named.chain(self.contacts.keys().chain(self.removed.keys()).copied()).collect()
    }

    /// Sets the operator's rule for someone.
    pub fn grant(&mut self, who: Who, skills: SkillSet) {
        self.unattributed.remove(&who);
        self.granted.insert(who, skills);
    }

    /// Replaces what the program declared before.
    pub fn declare(&mut self, declared: BTreeSet<Who>) {
        // The program may have been the one that opened the agent, and a mistake that way would leave it public.
        if self.unattributed.remove(&Who::Anyone) && !declared.contains(&Who::Anyone) {
            tracing::warn!(
                "an agent is no longer open to anyone, as its program does not say so; `keryx agent allow` opens it again"
            );
        }
        self.unattributed.retain(|who| !declared.contains(who));
        self.declared = Some(declared);
    }

    /// Clears what exact settings replace. Contacts stay, and so do the denials that were given one at a time.
    pub fn clear(&mut self) {
        self.unattributed.clear();
        self.granted.clear();
        self.declared = None;
        self.file = None;
        for who in std::mem::take(&mut self.exact_deny) {
            self.deny.remove(&who);
        }
    }

    /// Drops what the operator or the program allows someone. Returns whether there was anything.
    pub fn disallow(&mut self, who: &Who) -> bool {
        let was_declared = self.declared.as_mut().is_some_and(|declared| declared.remove(who));
        was_declared | self.unattributed.remove(who) | self.granted.remove(who).is_some()
    }

    /// Returns whether it was a contact.
    pub fn end_contact(&mut self, who: &Who) -> bool {
        who.key().is_some_and(|key| self.contacts.remove(&key).is_some())
    }

    /// Denies someone, and drops what allowed it.
    pub fn shut_out(&mut self, who: Who) {
        self.disallow(&who);
        self.exact_deny.remove(&who);
        self.deny.insert(who);
    }

    /// Returns whether there was one.
    pub fn lift_denial(&mut self, who: &Who) -> bool {
        self.exact_deny.remove(who);
        self.deny.remove(who) | who.key().is_some_and(|key| self.removed.remove(&key).is_some())
    }

    /// Takes the text of a policy file, if it is valid. A nickname keeps the meaning that it has had in
    /// that file, so that neither a restart nor a move to another node changes who gets in.
    /// `read_nicknames` is called only if the text has one that is new to it.
    pub fn set_file(
        &mut self,
        path: String,
        text: String,
        read_nicknames: impl FnOnce() -> Result<Nicknames>,
    ) -> Result<()> {
        let earlier = if self.file.is_some() { self.nicknames.clone() } else { None };
        let mut nicknames = earlier.unwrap_or_default().used_in(&text);
        let parsed = file::parse(&text, path.as_ref(), &nicknames).or_else(|_| {
            nicknames = nicknames.clone().or(read_nicknames()?).used_in(&text);
            file::parse(&text, path.as_ref(), &nicknames)
        })?;
        self.file = Some((path, text));
        self.nicknames = Some(nicknames);
        self.parsed = Some(parsed.into());
        Ok(())
    }

    /// What the policy file says. Without one, that is nothing.
    pub(crate) fn in_file(&self) -> Result<Arc<Parsed>> {
        match (&self.file, &self.parsed) {
            (None, _) => Ok(Arc::default()),
            (_, Some(parsed)) => Ok(parsed.clone()),
            (Some((path, text)), None) => {
                file::parse(text, path.as_ref(), &self.nicknames.clone().unwrap_or_default()).map(Arc::new)
            }
        }
    }
}
