//! One line of an audit log. `docs/governance.md` describes the same fields.

use keryx_identity::{Did, Hash, Timestamp, WebDid};
use keryx_messaging::{Error, Path, Result};
use keryx_policy::Principal;
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const REFUSED: &str = "refused";

/// What an agent's audit log holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Audit {
    /// Nothing more.
    #[default]
    #[n(0)]
    Off,
    /// Who called what, each decision, and the hashes of requests and replies.
    #[n(1)]
    On,
    /// The requests and replies of calls too.
    #[n(2)]
    Bodies,
}

macro_rules! entry {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        #[derive(Debug, Default, Serialize)]
        pub(crate) struct Entry {
            pub(crate) seq: u64,
            pub(crate) at: Timestamp,
            pub(crate) event: String,
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub(crate) $field: Option<$type>,)*
        }
    };
}

entry! {
    caller: Did,
    web_did: WebDid,
    owner: Did,
    path: Path,
    /// The entry of the call that this belongs to.
    call: u64,
    skill: String,
    protocol: Hash,
    messages: u64,
    decision: String,
    rule: String,
    error: String,
    reason: String,
    request_sha256: Hash,
    /// As text, so that no parser rounds a number in it.
    request: String,
    reply_sha256: Hash,
    reply: String,
    /// The key whose log this one continues.
    former: Did,
    policy_sha256: Hash,
    audit: Audit,
    /// Refusals since the last entry that have none of their own.
    skipped: u64,
    /// In a checkpoint, the oldest entry that is still kept.
    first: u64,
    /// At the end of a replica's log, its delegation.
    delegation: String,
    /// At the end of a home's log, its present and former replicas, which have logs of their own.
    replicas: Vec<Did>,
    prev: Hash,
    signature: String,
}

impl Audit {
    pub(crate) fn is_on(self) -> bool {
        self != Self::Off
    }
}

impl Entry {
    pub(crate) fn new(event: &str) -> Self {
        Self { event: event.into(), ..Self::default() }
    }

    pub(crate) fn settings(policy: Hash, audit: Audit) -> Self {
        Self { policy_sha256: Some(policy), audit: Some(audit), ..Self::new("settings") }
    }

    pub(crate) fn about(event: &str, caller: &Principal, path: Path) -> Self {
        let web_did = caller.name.clone();
        let owner = caller.credential.as_ref().map(|credential| credential.owner);
        Self { caller: Some(caller.did), web_did, owner, path: Some(path), ..Self::new(event) }
    }

    /// An outcome that allows may name its rule.
    pub(crate) fn decided<T>(self, outcome: &Result<(T, Option<String>)>) -> Self {
        match outcome {
            Ok((_, rule)) => Self { decision: Some("allowed".into()), rule: rule.clone(), ..self },
            Err(error) => Self {
                decision: Some(REFUSED.into()),
                reason: Some(error.message().into()),
                ..self.ended(Some(error))
            },
        }
    }

    /// Only the code: a skill's sentence may quote the request.
    pub(crate) fn ended(self, error: Option<&Error>) -> Self {
        Self { error: error.map(|error| error.code().to_string()), ..self }
    }

    pub(crate) fn with_request(self, audit: Audit, request: Option<&[u8]>) -> Self {
        let kept = if audit == Audit::Bodies && !self.is_refusal() { request } else { None };
        Self {
            request_sha256: request.map(Hash::of),
            request: kept.map(|bytes| String::from_utf8_lossy(bytes).into()),
            ..self
        }
    }

    pub(crate) fn with_reply(self, audit: Audit, reply: Option<String>) -> Self {
        let reply_sha256 = reply.as_ref().map(|text| Hash::of(text.as_bytes()));
        Self { reply_sha256, reply: if audit == Audit::Bodies { reply } else { None }, ..self }
    }

    pub(super) fn is_refusal(&self) -> bool {
        self.decision.as_deref() == Some(REFUSED)
    }
}
