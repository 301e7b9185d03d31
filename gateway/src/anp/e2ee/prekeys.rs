//! Prekey bundles: giving out an agent's own, and checking a peer's.

use std::time::Duration;

use keryx_identity::{Device, OwnDevice};
use keryx_node::{Agent, Code, Hash, Result, Timestamp, WebDid};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    PROFILE, SUITE,
    ratchet::TheirKeys,
    receive::own_device,
    secret::{Public, Secret},
    vault::Vault,
};
use crate::{
    anp::{
        direct::{self, check_binding},
        rpc::{self, failure, fault},
    },
    tunnel::Fault,
};

pub(in crate::anp) const GET_BUNDLE: &str = "direct.e2ee.get_prekey_bundle";
/// How long a prekey is given out, may be used by a sender, and is accepted. The last is shorter than the
/// memory of operations, so that a first message can never be replayed.
const OFFERED: Duration = Duration::from_hours(2 * 24);
const VALID: Duration = Duration::from_hours(4 * 24);
const ACCEPTED: Duration = Duration::from_hours(6 * 24);

/// An agent's signed prekeys, oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Prekeys(Vec<Prekey>);

#[derive(Clone, Serialize, Deserialize)]
struct Prekey {
    secret: Secret,
    created: Timestamp,
}

/// A peer's bundle that has been checked.
pub(super) struct Bundle {
    pub(super) id: String,
    pub(super) prekey_id: String,
    pub(super) one_time_id: Option<String>,
    pub(super) keys: TheirKeys,
}

/// Answers `direct.e2ee.get_prekey_bundle`. It is the same for every caller, so asking uses nothing up.
pub(in crate::anp) async fn serve_bundle(agent: &Agent, request: &Value) -> Result<Value, Fault> {
    check_binding(request, PROFILE, direct::SECURITY)?;
    let body = &request["params"]["body"];
    if request["params"]["meta"]["target"]["kind"] != "service" {
        return Err(fault(rpc::TARGET_BINDING, "the target must be the message service"));
    }
    let own = own_device(agent, &body["target_did"], &body["target_device_id"])?;
    if body["require_opk"] == true {
        return Err(fault(
            rpc::NO_ONE_TIME_KEY,
            "this device has no one-time prekeys; ask without require_opk",
        ));
    }
    let vault = Vault::of_prekeys(&own);
    let storage = agent.storage();
    let now = Timestamp::now();
    let mut prekeys = vault.read(&storage).await.map_err(failure)?;
    if prekeys.is_due(now) {
        let renew = move |prekeys: &mut Prekeys| {
            prekeys.renew(now);
            Ok(prekeys.clone())
        };
        prekeys = storage.write(move |rows| vault.update(rows, renew)).await.map_err(failure)?;
    }
    Ok(json!({"target_did": own.name(), "target_device_id": own.id(), "prekey_bundle": prekeys.bundle(&own)}))
}

impl Prekeys {
    /// Makes a new one if that is due, and forgets those that are no longer accepted.
    pub(super) fn renew(&mut self, now: Timestamp) {
        self.forget_old(now);
        if self.is_due(now) {
            self.0.push(Prekey { secret: Secret::random(), created: now });
        }
    }

    pub(super) fn forget_old(&mut self, now: Timestamp) {
        self.0.retain(|prekey| now.since(prekey.created) < ACCEPTED);
    }

    /// The bundle of the newest.
    pub(super) fn bundle(&self, own: &OwnDevice) -> Option<Value> {
        let prekey = self.0.last()?;
        let bundle = json!({
            "bundle_id": prekey.id(),
            "owner_did": own.name(),
            "owner_device_id": own.id(),
            "suite": SUITE,
            "static_key_agreement_id": own.agreement_id(),
            "signed_prekey": {
                "key_id": prekey.id(),
                "public_key_b64u": prekey.secret.public(),
                "expires_at": (prekey.created + VALID).to_the_second(),
            },
        });
        Some(own.sign(bundle, prekey.created))
    }

    /// The one that a session's first message names.
    pub(super) fn named(&self, body: &Value) -> Option<&Secret> {
        let is_named =
            |id: String| body["recipient_bundle_id"] == id && body["recipient_signed_prekey_id"] == id;
        self.0.iter().find(|prekey| is_named(prekey.id())).map(|prekey| &prekey.secret)
    }

    fn is_due(&self, now: Timestamp) -> bool {
        self.0.last().is_none_or(|prekey| now.since(prekey.created) >= OFFERED)
    }
}

impl Prekey {
    /// Also that of its bundle.
    fn id(&self) -> String {
        Hash::of(&self.secret.public().0).to_string()
    }
}

impl Bundle {
    /// Checks the result of `direct.e2ee.get_prekey_bundle`.
    pub(super) fn read(result: &Value, name: &WebDid, device: &Device, now: Timestamp) -> Result<Self> {
        let bundle = &result["prekey_bundle"];
        let invalid =
            |cause: &str| Code::Refused.because(format_args!("the recipient's prekey bundle {cause}"));
        let is_its_own = bundle["owner_did"].as_str().and_then(|did| did.parse().ok()).as_ref() == Some(name)
            && bundle["owner_device_id"] == device.id.as_str()
            && bundle["static_key_agreement_id"] == device.agreement_id.as_str();
        if !is_its_own || !device.signed(bundle) {
            return Err(invalid("is not signed by its device"));
        }
        if bundle["suite"] != SUITE {
            return Err(invalid("is for a suite that this node does not have"));
        }
        let expires: Option<Timestamp> = crate::json::read(&bundle["signed_prekey"]["expires_at"]).ok();
        if expires.is_none_or(|expires| expires <= now) {
            return Err(Code::Unreachable.because("the recipient's prekey bundle has expired"));
        }
        Self::keys(bundle, &result["one_time_prekey"], device).ok_or_else(|| invalid("is malformed"))
    }

    fn keys(bundle: &Value, one_time: &Value, device: &Device) -> Option<Self> {
        let named =
            |key: &Value| Some((key["key_id"].as_str()?.to_owned(), Public::read(&key["public_key_b64u"])?));
        let (prekey_id, prekey) = named(&bundle["signed_prekey"])?;
        let (one_time_id, one_time) = if one_time.is_null() { None } else { Some(named(one_time)?) }.unzip();
        let keys = TheirKeys { lasting: Public(device.agreement_key), prekey, one_time };
        Some(Self { id: bundle["bundle_id"].as_str()?.into(), prekey_id, one_time_id, keys })
    }
}
