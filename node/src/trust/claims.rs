//! What a caller claims to be, and checking how much of that holds.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use hashlink::LruCache;
use keryx_identity::{Credential, Delegation, Did, Handle, Presentation, Purpose, Timestamp, cbor};
use keryx_messaging::{Code, Error, Parcel, Result};
use keryx_policy::{Policy, Principal, Who};
use parking_lot::Mutex;

use super::{
    Trust,
    key_status::{self, INBOUND},
};

const LONGEST_PRESENTATION: usize = 12 * 1024;
const SEEN: usize = 512;

/// What a key shows of itself. The signatures hold; no domain and no holder of notices has been asked.
#[derive(Debug, Clone)]
pub(crate) struct Claims {
    pub(crate) presentation: Presentation,
    claimed: Arc<Principal>,
    /// The key alone, for a policy that cares for nothing more.
    bare: Arc<Principal>,
    /// If a replica shows all this for its agent.
    delegation: Option<Delegation>,
}

/// What callers have shown lately.
pub(crate) struct Seen(Mutex<LruCache<Did, Arc<Claims>>>);

impl Default for Seen {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(SEEN)))
    }
}

impl Seen {
    pub(crate) fn last(&self, did: Did) -> Option<Arc<Claims>> {
        self.0.lock().get(&did).cloned()
    }

    /// For a live request, which a replica may make as its agent.
    pub(crate) fn live_claims(&self, key: Did, presentation: Presentation) -> Arc<Claims> {
        match presentation.delegation {
            Some(_) => Claims::of_replica(key, presentation),
            None => self.claims(key, presentation),
        }
    }

    pub(crate) fn claims(&self, did: Did, presentation: Presentation) -> Arc<Claims> {
        self.last(did)
            .filter(|last| last.presentation == presentation && last.claimed.doubts.is_empty())
            .unwrap_or_else(|| {
                let claims = Claims::new(did, presentation);
                self.0.lock().insert(did, claims.clone());
                claims
            })
    }
}

impl Claims {
    pub(crate) fn none(did: Did) -> Arc<Self> {
        let bare = Principal::bare(did).named(None);
        Arc::new(Self {
            presentation: Presentation::default(),
            claimed: bare.clone(),
            bare,
            delegation: None,
        })
    }

    pub(crate) fn new(did: Did, presentation: Presentation) -> Arc<Self> {
        if cbor::to_vec(&presentation).len() > LONGEST_PRESENTATION {
            return Self::none(did);
        }
        let mut claimed = Principal { name: presentation.name.clone(), ..Principal::bare(did) };
        match presentation.ancestors(did) {
            Ok(notices) => claimed.ancestors = notices.iter().map(|notice| notice.subject).collect(),
            Err(error) => claimed.doubts.push(error.to_string()),
        }
        match presentation
            .credential
            .as_deref()
            .map(|text| Credential::verify(text, Timestamp::now()))
            .transpose()
        {
            Ok(Some(credential)) if !claimed.keys().any(|key| key == credential.subject) => {
                claimed.doubts.push("the credential is another agent's".into())
            }
            Ok(credential) => claimed.credential = credential,
            Err(error) => claimed.doubts.push(error.to_string()),
        }
        let bare = Principal { doubts: claimed.doubts.clone(), ..Principal::bare(did) }.named(None);
        Arc::new(Self { presentation, claimed: claimed.named(None), bare, delegation: None })
    }

    /// The claims of the agent that has delegated to `key`, or none if the delegation does not hold.
    fn of_replica(key: Did, mut presentation: Presentation) -> Arc<Self> {
        let text = presentation.delegation.take().unwrap_or_default();
        let Ok(delegation) = Delegation::read(&text, key) else { return Self::none(key) };
        let claims = Arc::unwrap_or_clone(Self::new(delegation.agent, presentation));
        Arc::new(Self { delegation: Some(delegation), ..claims })
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.delegation.is_some()
    }

    /// All that it claims, of which only the signatures have been checked.
    pub(crate) fn claimed(&self) -> &Principal {
        &self.claimed
    }

    pub(crate) fn bare(&self) -> Arc<Principal> {
        self.bare.clone()
    }

    /// What its signatures alone show: no name, and its owner only as a key.
    pub(crate) fn unconfirmed(&self) -> Principal {
        let mut credential =
            self.claimed.credential.clone().filter(|credential| credential.expires > Timestamp::now());
        credential.iter_mut().for_each(|credential| credential.owner_name = None);
        Principal { credential, ..Principal::bare(self.bare.did) }
    }

    /// The keys that it says it has replaced, newest first. Each has signed that, but may have signed otherwise before.
    pub(crate) fn earlier_keys(&self) -> &[Did] {
        &self.claimed.ancestors
    }

    /// Whether any rule but one for anyone is about what it claims.
    pub(crate) fn matter_to(&self, policy: &Policy) -> bool {
        policy.names(&self.claimed)
    }

    /// Checks as much as the policy needs. A stranger can cause no fetch.
    pub(crate) async fn vet(&self, trust: &Arc<Trust>, policy: &Policy) -> Result<Arc<Principal>> {
        if let Some(delegation) = self.delegation {
            Box::pin(self.vet_replica(trust, policy, delegation)).await?;
        }
        match self.matter_to(policy) {
            true => Box::pin(self.confirm_for(trust, policy, policy.has_handles(&self.claimed))).await,
            false => {
                let owner = self.claimed.credential.as_ref().map(|credential| credential.owner);
                // One that is refused in any case need not wait to hear why.
                let patience =
                    if owner.is_some() || policy.at(keryx_identity::Timestamp::now()).admits_strangers() {
                        INBOUND
                    } else {
                        Duration::ZERO
                    };
                let issued_to = self.claimed.credential.as_ref().map(|credential| credential.subject);
                if let Some(earlier) = issued_to.filter(|key| *key != self.bare.did) {
                    Box::pin(trust.check_stranger(earlier, owner, patience))
                        .await
                        .or_else(|error| trust.unless_expelled(earlier, error).map(drop))?;
                }
                trust.check_stranger(self.bare.did, owner, patience).await.map(|()| self.bare())
            }
        }
    }

    /// Starts the check of its key that [`Claims::vet`] will wait for.
    pub(crate) async fn begin_check(&self, trust: &Arc<Trust>, policy: &Policy) {
        let key = self.bare.did;
        let owner = self.claimed.credential.as_ref().map(|credential| credential.owner);
        if self.matter_to(policy) {
            let _ = trust.check_key(key, owner, Duration::ZERO).await;
        } else {
            let _ = trust.check_stranger(key, owner, Duration::ZERO).await;
        }
    }

    async fn vet_replica(&self, trust: &Arc<Trust>, policy: &Policy, delegation: Delegation) -> Result<()> {
        let Delegation { agent, replica, .. } = delegation;
        delegation.ensure_valid(Timestamp::now()).map_err(|expired| Code::Refused.because(expired))?;
        if self.matter_to(policy) {
            return trust.check_key(replica, Some(agent), INBOUND).await.map(drop);
        }
        trust.check_stranger(replica, Some(agent), INBOUND).await
    }

    /// As [`Claims::vet`], for the sender of a parcel. Packets and receipts alone wait for no holder.
    pub(crate) async fn vet_sender(
        &self,
        trust: &Arc<Trust>,
        policy: &Policy,
        parcel: &Parcel,
    ) -> Result<Arc<Principal>> {
        if parcel.has_mail() || self.matter_to(policy) {
            return self.vet(trust, policy).await;
        }
        let owner = self.claimed.credential.as_ref().map(|credential| credential.owner);
        trust.check_member(self.bare.did, owner).await.map(|()| self.bare())
    }

    /// As [`Claims::confirm`], for a caller. Its credential counts only while a holder has lately answered
    /// for each key that the owner could have revoked.
    pub(crate) async fn confirm_for(
        &self,
        trust: &Arc<Trust>,
        policy: &Policy,
        with_handle: bool,
    ) -> Result<Arc<Principal>> {
        let mut caller = self.confirm(trust, with_handle).await?;
        let Some(owner) = caller.credential.as_ref().map(|credential| credential.owner) else {
            return Ok(caller);
        };
        let is_confirmed =
            |caller: &Principal| caller.keys().all(|key| trust.statuses.is_confirmed(key, owner));
        if is_confirmed(&caller) {
            return Ok(caller);
        }
        if policy.names_credential(&caller) {
            futures::future::join_all(caller.keys().map(|key| trust.statuses.await_confirmation(key, owner)))
                .await;
            // The answer may have been a revocation.
            caller = self.confirm(trust, with_handle).await?;
        }
        Ok(if is_confirmed(&caller) { caller } else { caller.without_credential() })
    }

    /// Checks every claim, and keeps those that hold. It fails if the key or its name is revoked.
    pub(crate) fn confirm<'a>(
        &'a self,
        trust: &'a Arc<Trust>,
        with_handle: bool,
    ) -> BoxFuture<'a, Result<Arc<Principal>>> {
        Box::pin(async move {
            let claimed = &self.claimed;
            let (keys, name, owner) = tokio::join!(
                trust.check_keys(claimed),
                trust.check_web_name(claimed, with_handle),
                trust.check_owner(claimed)
            );
            let lost = keys?;
            let expired =
                claimed.credential.as_ref().filter(|credential| credential.expires <= Timestamp::now());
            if lost.is_none() && expired.is_none() && owner.is_ok() && matches!(name, Ok(None)) {
                return Ok(claimed.clone());
            }
            let mut held = Principal::clone(claimed);
            let is_passing = |error: &Error| error.retry() || error.code() == Code::Timeout;
            // After a change of key, a static site lags behind.
            if name.as_ref().is_err_and(|error| is_passing(error) || !claimed.ancestors.is_empty())
                || owner.as_ref().is_err_and(is_passing)
            {
                held.pending.clone_from(&claimed.aliases);
            }
            if name.is_err() || owner.is_err() {
                held.suspected.clone_from(&claimed.aliases);
            }
            if let Some((count, cause)) = lost {
                held.suspected.extend(trust.later_keys(claimed).await?.into_iter().map(Who::Did));
                held.ancestors.truncate(count.saturating_sub(1));
                held.doubts.push(cause);
                held.credential
                    .take_if(|credential| !claimed.keys().take(count).any(|key| key == credential.subject));
            }
            if let Some(credential) = expired {
                held.credential = None;
                held.doubts.push(format!("the credential expired at {}", credential.expires));
            }
            if let Err(error) = owner {
                held.credential.iter_mut().for_each(|credential| credential.owner_name = None);
                held.doubts.push(error.message().into());
            }
            match name {
                Err(error) if error.code() == Code::Revoked => Err(error),
                Err(error) => {
                    held.name = None;
                    held.doubts.push(error.message().into());
                    Ok(held.named(None))
                }
                Ok(handle) => Ok(held.named(handle)),
            }
        })
    }
}

impl Trust {
    /// How many of its keys it may stand for, and why not all. A key that has been replaced has left
    /// its past to its successor: otherwise an agent could go back to it when that one is revoked.
    async fn check_keys(self: &Arc<Self>, claimed: &Principal) -> Result<Option<(usize, String)>> {
        let owner = claimed.credential.as_ref().map(|credential| credential.owner);
        let check = |key| self.check_key(key, owner, INBOUND);
        let mut checked = futures::future::join_all(claimed.keys().map(check)).await.into_iter();
        if let Some(successor) = checked.next().transpose()?.flatten() {
            return Ok(Some((0, format!("its key has been replaced by {successor}"))));
        }
        for (((heir, key), checked), count) in claimed.keys().zip(&claimed.ancestors).zip(checked).zip(1..) {
            match checked {
                Ok(known) if known.is_none_or(|known| known == heir) => {}
                Ok(_) => return Ok(Some((count, "another key has replaced its earlier one".into()))),
                Err(error) => return Ok(Some((count, self.unless_expelled(*key, error)?))),
            }
        }
        Ok(None)
    }

    /// The keys that have replaced its own. It fails if one of them is revoked.
    async fn later_keys(self: &Arc<Self>, claimed: &Principal) -> Result<Vec<Did>> {
        let owner = claimed.credential.as_ref().map(|credential| credential.owner);
        key_status::successors(claimed.did, |key| self.check_key(key, owner, INBOUND)).await
    }

    /// Its handle too, if that is wanted and it has one.
    async fn check_web_name(&self, claimed: &Principal, with_handle: bool) -> Result<Option<Handle>> {
        let Some(name) = &claimed.name else { return Ok(None) };
        if name.for_key(claimed.did) != *name {
            return Err(Code::Refused.because(format_args!("{name} is another key's name")));
        }
        let document = self.names.confirm(name, Purpose::Authentication, claimed.did).await?;
        if !with_handle {
            return Ok(None);
        }
        let local = document.service("ANPHandleService").and_then(|url| url.rsplit('/').next());
        let Some(handle) = local.and_then(|local| format!("{local}.{}", name.host()).parse().ok()) else {
            return Ok(None);
        };
        Ok(self.names.handle(&handle).await.is_ok_and(|bound| bound == *name).then_some(handle))
    }

    async fn check_owner(&self, claimed: &Principal) -> Result<()> {
        let Some(Credential { owner, owner_name: Some(name), .. }) = &claimed.credential else {
            return Ok(());
        };
        self.names.confirm(name, Purpose::Assertion, *owner).await.map(drop)
    }

    /// An earlier key that has given itself up costs its heir only its past. One that its owner has revoked takes the heir with it.
    fn unless_expelled(&self, key: Did, revoked: Error) -> Result<String> {
        if self.statuses.is_expelled(key) { Err(revoked) } else { Ok(revoked.message().into()) }
    }
}
