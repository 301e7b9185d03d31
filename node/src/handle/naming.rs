//! An agent's domain name.

use keryx_identity::{Handle, Host, Timestamp, WebDid};
use keryx_messaging::{Code, Result};

use super::agent::Agent;
use crate::web::{Domain, Naming, RequestSigner, WebFile};

impl Agent {
    /// Its domain name, unless it has none or has given it up.
    pub fn web_did(&self) -> Option<WebDid> {
        self.state().profile().card.presentation.name.clone()
    }

    /// Gives it a domain name. The name works once the domain serves its [files](Agent::web_files).
    pub async fn set_domain(&self, domain: Domain) -> Result<()> {
        let default = format!("agents/{}", self.name());
        let key = self.serving()?.secrets().key.clone();
        let path = domain.path.as_ref().unwrap_or(&default).split('/').filter(|segment| !segment.is_empty());
        let name = WebDid::new(!domain.web, &domain.host, &path.collect::<Vec<_>>(), Some(self.did()))?;
        let handle =
            domain.handle.map(|local| format!("{local}.{}", domain.host).parse::<Handle>()).transpose()?;
        if handle.as_ref().is_some_and(|handle| *handle.host() != domain.host) {
            return Err(Code::InvalidInput.because("give only the first part of the handle, such as alice"));
        }
        let paths: Vec<_> = handle.iter().map(Handle::location).chain([name.location()]).collect();
        let is_taken = |other: &Agent| {
            other.did() != self.did() && paths.iter().any(|path| other.has_web_file(&domain.host, path))
        };
        if let Some(other) = self.node().agents().into_iter().find(is_taken) {
            return Err(Code::InvalidInput
                .because(format_args!("the agent {} has that name or handle", other.name())));
        }
        self.edit(move |_, parts| {
            let earlier = parts.settings.naming.take();
            let kept = earlier
                .as_ref()
                .and_then(|earlier| earlier.handle.clone())
                .filter(|kept| kept.host() == name.host());
            let handle = handle.or(kept);
            let former = earlier.map(|earlier| earlier.give_up(&key, &name, None)).unwrap_or_default();
            let changed = Timestamp::now();
            parts.settings.naming =
                Some(Naming { name, handle, proof: domain.proof, changed, deactivated: false, former });
            Ok(())
        })
        .await
    }

    /// Gives its domain name up. Its files then say so, and its `did:key` works as before.
    pub async fn deactivate_domain(&self) -> Result<()> {
        self.edit(|_, parts| {
            let naming = parts.settings.naming.as_mut();
            naming
                .map(Naming::deactivate)
                .ok_or_else(|| Code::NotFound.because("the agent has no domain name"))
        })
        .await
    }

    /// Whether one of its [files](Agent::web_files) is at this place.
    pub fn has_web_file(&self, host: &Host, path: &str) -> bool {
        let profile = self.state().profile();
        if profile.settings.successor.is_some() {
            return false;
        }
        profile.settings.naming.as_ref().is_some_and(|naming| {
            let mut names = naming.former.iter().map(|(name, _)| name).chain([&naming.name]);
            names.any(|name| name.host() == host && name.location() == path)
                || naming
                    .handle
                    .as_ref()
                    .is_some_and(|handle| handle.host() == host && handle.location() == path)
        })
    }

    /// What its domain must serve. `anp` is the URL below which it is served to ANP agents, if it is.
    pub fn web_files(&self, anp: Option<&str>) -> Vec<WebFile> {
        let profile = self.state().profile();
        let naming =
            if profile.settings.successor.is_none() { profile.settings.naming.as_ref() } else { None };
        naming.map(|naming| naming.files(&self.state().secrets().key, anp)).unwrap_or_default()
    }

    /// Signs as this agent, if it has a domain name.
    pub fn request_signer(&self) -> Option<RequestSigner> {
        self.state().request_signer()
    }
}
