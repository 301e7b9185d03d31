//! Whose counters a call is charged to.

use std::time::Duration;

use keryx_identity::{Did, Hash};
use minicbor::{Decode, Encode};

use crate::{
    limit::{Bucket, Limit},
    principal::Principal,
    rule::Verdict,
    who::Who,
};

/// A rate with a period this long outlasts a restart. A shorter one is soon full again in any case.
const STORED_PERIOD: Duration = Duration::from_hours(1);

/// One caller's counters under one rule.
#[derive(Debug, Clone, Copy, Encode, Decode)]
#[cbor(map)]
pub struct Account {
    #[n(0)]
    key: Hash,
    #[n(1)]
    rate: Option<Limit>,
    #[n(2)]
    quota: Option<Limit>,
    /// Whether any new DID gets such an account. Those must not fill the disk.
    #[n(3)]
    is_free: bool,
}

impl Account {
    /// None if the rule has no limit. A new key does not make a new account where a rule can tell.
    pub fn of((rule, who): Verdict<'_>, caller: &Principal) -> Option<Self> {
        rule.rate.or(rule.quota)?;
        let any = Did::from_bytes([0; 32]);
        let holder = match (who, &caller.name, &caller.credential) {
            _ if rule.shared => String::new(),
            (Who::Owner(_) | Who::Role(..), _, Some(credential)) => credential.subject.to_string(),
            (Who::Domain(_), Some(name), _) => name.for_key(any).to_string(),
            (Who::Anyone, ..) => caller.did.to_string(),
            _ => who.to_string(),
        };
        let key = Hash::tagged("keryx/account", &[rule.id.as_bytes(), holder.as_bytes()]);
        Some(Self { key, rate: rule.rate, quota: rule.quota, is_free: *who == Who::Anyone && !rule.shared })
    }

    /// Names its counters.
    pub fn key(&self) -> Hash {
        self.key
    }

    /// The rule's rate, if it has one.
    pub fn bucket(&self) -> Option<Bucket> {
        self.rate.and_then(Bucket::of)
    }

    /// The rule's quota, if it has one.
    pub fn quota(&self) -> Option<Limit> {
        self.quota
    }

    /// The key of the bucket's row, unless it is kept in memory.
    pub fn stored_key(&self, bucket: Bucket) -> Option<String> {
        let is_stored = bucket.period >= STORED_PERIOD && !self.is_free;
        is_stored.then(|| format!("{} rate {}", self.key, bucket.period.as_secs()))
    }
}
