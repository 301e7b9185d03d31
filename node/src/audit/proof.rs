//! A reply that its agent has signed together with the request.

use keryx_identity::{AgentKey, Delegation, Did, Hash, Timestamp, verify_jws};
use keryx_messaging::{Code, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const KIND: &str = "keryx-reply+json";

/// What a third party needs to check that an agent gave a reply to a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Proof {
    /// The request's JSON, exactly as it was sent.
    pub request: String,
    /// The reply's JSON, likewise.
    pub reply: String,
    /// A compact JWS over their hashes.
    pub signature: String,
}

/// What an agent has signed in a [`Proof`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Proved {
    /// The agent that replied.
    pub signer: Did,
    /// The key of the replica that has signed for it, if one has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<Did>,
    /// Who it says called.
    pub caller: Did,
    /// The skill, if one was called by itself.
    pub skill: Option<String>,
    /// The Protocol Document of the call.
    pub protocol: Option<Hash>,
    /// When, by the signer's clock.
    pub at: Timestamp,
    request_sha256: Hash,
    reply_sha256: Hash,
    /// A replica's. What it signs has its own key as `signer`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    delegation: Option<String>,
}

impl Proof {
    /// Checks the signature against the request and the reply. It needs no node.
    pub fn verify(&self) -> Result<Proved> {
        let (signer, payload) = verify_jws(KIND, &self.signature)?;
        let fits = |proved: &Proved| {
            (proved.signer, proved.request_sha256, proved.reply_sha256)
                == (signer, Hash::of(self.request.as_bytes()), Hash::of(self.reply.as_bytes()))
        };
        let proved = serde_json::from_slice(&payload).ok().filter(fits);
        let proved: Proved = proved
            .ok_or_else(|| Code::InvalidInput.because("the signature is for another request or reply"))?;
        let delegation = proved.delegation.as_ref().map(|text| Delegation::verify(text, signer, proved.at));
        let delegation = delegation.transpose()?;
        Ok(Proved {
            signer: delegation.map_or(signer, |delegation| delegation.agent),
            replica: delegation.map(|delegation| delegation.replica),
            delegation: None,
            ..proved
        })
    }

    pub(crate) fn sign(
        key: &AgentKey,
        delegation: Option<&str>,
        caller: Did,
        (skill, protocol): (Option<&str>, Option<Hash>),
        request: &[u8],
        reply: &[u8],
    ) -> String {
        let request_sha256 = Hash::of(request);
        let reply_sha256 = Hash::of(reply);
        let skill = skill.map(Into::into);
        let proved = Proved {
            signer: key.did(),
            replica: None,
            delegation: delegation.map(Into::into),
            caller,
            skill,
            protocol,
            at: Timestamp::now(),
            request_sha256,
            reply_sha256,
        };
        key.sign_jws(KIND, json!(proved).to_string().as_bytes())
    }

    /// For the caller, who must not keep a proof that nobody else would believe.
    pub(crate) fn checked(
        signature: Option<String>,
        signer: Did,
        caller: Did,
        protocol: Option<Hash>,
        request: &[u8],
        reply: &[u8],
    ) -> Result<Self> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let proof =
            Self { request: text(request), reply: text(reply), signature: signature.unwrap_or_default() };
        match proof.verify() {
            Ok(proved)
                if proved.signer == signer && proved.caller == caller && proved.protocol == protocol =>
            {
                Ok(proof)
            }
            _ => Err(Code::SkillFailed.because("the call has run, but the agent did not sign its reply")),
        }
    }
}
