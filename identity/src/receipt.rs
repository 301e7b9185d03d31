//! Receipts: what a call has cost, signed by the agent that answered and by its caller.

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{AgentKey, Delegation, Did, Hash, Invalid, Presentation, Price, Timestamp, verify_jws};

const KIND: &str = "keryx-receipt+json";
const CALLER_KIND: &str = "keryx-countersignature+json";
/// Room for a delegation and [`Terms::MOST_CHARGES`] charges.
const LONGEST: usize = 32 * 1024;

/// A caller's word that it will sign for one call, up to a limit.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct PriceOffer {
    /// The same in every try of the call: 16 random bytes, and 16 that only the caller can make of the rest.
    #[n(0)]
    pub id: Hash,
    /// The most that the call may cost.
    #[n(1)]
    pub limit: Price,
}

/// A receipt on its way to the caller.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Invoice {
    /// The [`Terms`], as the answering side has signed them.
    #[n(0)]
    pub signature: String,
    /// What the agent that was called shows of itself, so that the caller knows which partner it belongs to.
    #[n(1)]
    pub presentation: Presentation,
}

/// One run of a priced skill.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Charge {
    /// The skill's name.
    pub skill: String,
    /// Its price at the time.
    pub price: Price,
}

/// What both sides of a call sign.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    /// Names the call among its caller's. Every try of one call has the same.
    pub id: Hash,
    /// The agent that called.
    pub caller: Did,
    /// The agent that was called.
    pub agent: Did,
    /// The key that answered and signed: that agent's own, or a replica's.
    pub signer: Did,
    /// For a replica, its delegation from the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegation: Option<String>,
    /// The priced skills that ran. Only a routine or a model runs more than one.
    pub charges: Vec<Charge>,
    /// Their sum.
    pub price: Price,
    /// The most that the caller had offered.
    pub limit: Price,
    /// When the call was answered, by the signer's clock.
    pub at: Timestamp,
    /// The hash of the request's JSON.
    pub request_sha256: Hash,
    /// The hash of the reply's JSON, or for a stream a chain of its replies' hashes.
    pub reply_sha256: Hash,
    /// For a stream, how many replies that chain covers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replies: Option<u64>,
}

/// What the caller signs.
#[derive(Serialize, Deserialize)]
struct Countersigned {
    signature_sha256: Hash,
    /// If a replica has made the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    delegation: Option<String>,
}

/// The replies of a call so far, as [`Terms`] name them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReplyDigest {
    /// Their hash.
    pub hash: Hash,
    /// How many there are, if they are a stream's.
    pub count: Option<u64>,
}

impl PriceOffer {
    /// An offer that its maker can later [recognise](Terms::was_offered) without having stored it.
    pub fn new(key: &AgentKey, to: Did, limit: Price, request: &[u8]) -> Self {
        Self { id: offer_id(key, &rand::random::<[u8; 16]>(), to, &limit, Hash::of(request)), limit }
    }
}

impl Invoice {
    /// About what it costs to store.
    pub fn weight(&self) -> usize {
        crate::cbor::to_vec(self).len()
    }
}

impl Terms {
    /// Keeps a receipt small, whatever a routine does.
    pub const MOST_CHARGES: usize = 64;

    /// A compact JWS over them.
    #[doc(hidden)]
    pub fn sign(&self, key: &AgentKey) -> String {
        key.sign_jws(KIND, json!(self).to_string().as_bytes())
    }

    /// Checks the answering side's signature, its right to sign for the agent, and the sum.
    #[doc(hidden)]
    pub fn verify(signature: &str) -> Result<Self, Invalid> {
        if signature.len() > LONGEST || signature.trim() != signature {
            return Err(invalid("it is over 32 KiB, or has space around it"));
        }
        let (signer, payload) = verify_jws(KIND, signature).map_err(invalid)?;
        let terms: Self =
            serde_json::from_slice(&payload).map_err(|_| invalid("its terms cannot be read"))?;
        if terms.signer != signer || !terms.speaks_for(terms.agent, signer, terms.delegation.as_deref()) {
            return Err(invalid("it is signed by neither the agent that was called nor a replica of it"));
        }
        let total = Price::total(terms.charges.iter().map(|charge| &charge.price));
        if terms.charges.len() > Self::MOST_CHARGES || total.as_ref() != Some(&terms.price) {
            return Err(invalid("its price is not the sum of its charges"));
        }
        if !terms.price.is_within(&terms.limit) {
            return Err(invalid("its price is above the caller's limit"));
        }
        Ok(terms)
    }

    /// The caller's signature, which is over the hash of the other side's.
    #[doc(hidden)]
    pub fn countersign(key: &AgentKey, delegation: Option<&str>, signature: &str) -> String {
        let signed = Countersigned {
            signature_sha256: Hash::of(signature.as_bytes()),
            delegation: delegation.map(Into::into),
        };
        key.sign_jws(CALLER_KIND, json!(signed).to_string().as_bytes())
    }

    /// Checks that the caller has signed `signature`, which these terms came from.
    #[doc(hidden)]
    pub fn verify_countersignature(&self, signature: &str, countersignature: &str) -> Result<(), Invalid> {
        // It has some 450 bytes, and a replica's 1,200. A padded one would take up the other side's room.
        if countersignature.len() > 2048 {
            return Err(invalid("the caller's signature is over 2 KiB"));
        }
        let is_callers = |signer, payload: &[u8]| {
            serde_json::from_slice::<Countersigned>(payload).is_ok_and(|signed| {
                signed.signature_sha256 == Hash::of(signature.as_bytes())
                    && self.speaks_for(self.caller, signer, signed.delegation.as_deref())
            })
        };
        match verify_jws(CALLER_KIND, countersignature) {
            Ok((signer, payload)) if is_callers(signer, &payload) => Ok(()),
            _ => Err(invalid("its caller has not signed these terms")),
        }
    }

    /// Whether `key` offered this limit to `to` for this request.
    #[doc(hidden)]
    pub fn was_offered(&self, key: &AgentKey, to: Did) -> bool {
        self.id == offer_id(key, &self.id.short(), to, &self.limit, self.request_sha256)
    }

    /// What they say of the replies.
    #[doc(hidden)]
    pub fn reply_digest(&self) -> ReplyDigest {
        ReplyDigest { hash: self.reply_sha256, count: self.replies }
    }

    /// Whether `key` is `agent`, or was its replica when the call was answered.
    fn speaks_for(&self, agent: Did, key: Did, delegation: Option<&str>) -> bool {
        let Some(text) = delegation else { return key == agent };
        Delegation::verify(text, key, self.at).is_ok_and(|delegation| delegation.agent == agent)
    }
}

impl ReplyDigest {
    /// A call's only reply.
    pub fn of(reply: &[u8]) -> Self {
        Self { hash: Hash::of(reply), count: None }
    }

    /// Adds the next reply of a stream.
    pub fn add(&mut self, reply: &[u8]) {
        self.hash = Hash::of(&[*self.hash.as_bytes(), *Hash::of(reply).as_bytes()].concat());
        self.count = Some(self.count.unwrap_or(0) + 1);
    }
}

/// A stream before its first reply.
impl Default for ReplyDigest {
    fn default() -> Self {
        Self { hash: Hash::from_bytes([0; 32]), count: Some(0) }
    }
}

fn offer_id(key: &AgentKey, salt: &[u8; 16], to: Did, limit: &Price, request: Hash) -> Hash {
    let limit = limit.to_string();
    let parts: [&[u8]; 5] = [key.seed(), salt, to.as_bytes(), limit.as_bytes(), request.as_bytes()];
    let mut id = *Hash::tagged("keryx/price-offer", &parts).as_bytes();
    id[..salt.len()].copy_from_slice(salt);
    Hash::from_bytes(id)
}

fn invalid(cause: impl std::fmt::Display) -> Invalid {
    Invalid::because(format_args!("the receipt is not valid: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn key(seed: u8) -> AgentKey {
        AgentKey::from_seed(&[seed; 32])
    }

    fn price(text: &str) -> Price {
        text.parse().unwrap()
    }

    /// Key 1 has called key 2.
    fn terms() -> Terms {
        let offer = PriceOffer::new(&key(1), key(2).did(), price("1 EUR"), b"{}");
        Terms {
            id: offer.id,
            caller: key(1).did(),
            agent: key(2).did(),
            signer: key(2).did(),
            delegation: None,
            charges: vec![Charge { skill: "quote".into(), price: price("0.25 EUR") }],
            price: price("0.25 EUR"),
            limit: offer.limit,
            at: Timestamp::from_millis(1_800_000_000_000),
            request_sha256: Hash::of(b"{}"),
            reply_sha256: Hash::of(b"1"),
            replies: None,
        }
    }

    #[test]
    fn a_caller_recognises_only_what_it_offered() {
        let to = key(2).did();
        assert!(terms().was_offered(&key(1), to));
        assert!(!terms().was_offered(&key(1), key(3).did()));
        assert!(!Terms { limit: price("2 EUR"), ..terms() }.was_offered(&key(1), to));
        assert!(!Terms { request_sha256: Hash::of(b"[]"), ..terms() }.was_offered(&key(1), to));
    }

    #[test]
    fn the_sum_must_be_right_and_within_the_limit() {
        assert!(Terms::verify(&terms().sign(&key(2))).is_ok());
        assert!(Terms::verify(&Terms { price: price("0.26 EUR"), ..terms() }.sign(&key(2))).is_err());
        assert!(Terms::verify(&Terms { limit: price("0.24 EUR"), ..terms() }.sign(&key(2))).is_err());
    }

    #[test]
    fn a_countersignature_holds_for_one_receipt_and_its_caller() {
        let terms = terms();
        let signature = terms.sign(&key(2));
        let check = |signer, signed: &str| {
            terms.verify_countersignature(&signature, &Terms::countersign(&key(signer), None, signed)).is_ok()
        };
        assert_eq!([check(1, &signature), check(2, &signature), check(1, "other")], [true, false, false]);
    }

    #[test]
    fn another_key_signs_for_either_side_only_as_its_replica() {
        let later = terms().at + Duration::from_secs(9);
        let delegation = |by: Option<u8>| by.map(|by| Delegation::issue(&key(by), key(3).did(), later));
        let sells = |by| {
            Terms::verify(
                &Terms { signer: key(3).did(), delegation: delegation(by), ..terms() }.sign(&key(3)),
            )
            .is_ok()
        };
        assert_eq!([sells(Some(2)), sells(Some(1)), sells(None)], [true, false, false]);
        let signature = terms().sign(&key(2));
        let buys = |by| {
            let countersignature = Terms::countersign(&key(3), delegation(by).as_deref(), &signature);
            terms().verify_countersignature(&signature, &countersignature).is_ok()
        };
        assert_eq!([buys(Some(1)), buys(Some(2)), buys(None)], [true, false, false]);
    }
}
