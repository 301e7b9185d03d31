//! What is stored of an agent's policy.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use keryx_identity::Did;
use keryx_messaging::Result;
use minicbor::{Decode, Encode};

use super::{
    Who,
    file::{self, Parsed},
};
use crate::nicknames::Nicknames;

#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Rules {
    #[n(0)]
    pub(crate) allow: BTreeSet<Who>,
    #[n(1)]
    pub(crate) deny: BTreeSet<Who>,
    /// Those neither allowed nor denied may send messages, as to a mail address.
    #[n(2)]
    pub(crate) hears_strangers: bool,
    /// Allowed by an invitation. They are apart, so that declaring the others leaves them.
    #[n(3)]
    pub(crate) contacts: BTreeSet<Did>,
    /// The policy file's path, and its text when it was last valid.
    #[n(4)]
    pub(crate) file: Option<(String, String)>,
    /// What the nicknames in that text stood for then.
    #[n(5)]
    nicknames: Option<Nicknames>,
    /// What that text says, once it has been checked in this run.
    #[cbor(skip)]
    parsed: Option<Arc<Parsed>>,
}

impl Rules {
    /// Takes the text of a policy file, if it is valid. A nickname keeps the meaning that it has had in
    /// that file, so that neither a restart nor a move to another node changes who gets in.
    pub(crate) fn set_file(&mut self, home: &Path, path: String, text: String) -> Result<()> {
        let mut nicknames =
            self.nicknames.clone().filter(|_| self.file.is_some()).unwrap_or_default().used_in(&text);
        let parsed = file::parse(&text, path.as_ref(), &nicknames).or_else(|_| {
            nicknames = nicknames.clone().or(Nicknames::read(home)?).used_in(&text);
            file::parse(&text, path.as_ref(), &nicknames)
        })?;
        (self.file, self.nicknames, self.parsed) = (Some((path, text)), Some(nicknames), Some(parsed.into()));
        Ok(())
    }

    /// What the policy file says. Without one, that is nothing.
    pub(super) fn in_file(&self) -> Result<Arc<Parsed>> {
        match (&self.file, &self.parsed) {
            (None, _) => Ok(Arc::default()),
            (_, Some(parsed)) => Ok(parsed.clone()),
            (Some((path, text)), None) => {
                file::parse(text, path.as_ref(), &self.nicknames.clone().unwrap_or_default()).map(Arc::new)
            }
        }
    }
}
