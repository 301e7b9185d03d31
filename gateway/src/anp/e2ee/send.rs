//! A message of the outbox, encrypted for each of its recipient's devices.

use std::time::Duration;

use keryx_identity::{Device, OwnDevice, jcs};
use keryx_node::{Code, Hash, MessageId, Result, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{GET_BUNDLE, PROFILE, SECURITY, prekeys::Bundle, sessions::Sessions, vault::Vault};
use crate::anp::{
    carrier::{Delivery, is_passing},
    direct, rpc,
};

const ATTEMPTS: &str = "anp.attempts";
/// Longer than a message can wait.
const KEPT: Duration = Duration::from_hours(31 * 24);
/// How often one message is encrypted anew for a device that says it cannot read it.
const MOST_NEW_SESSIONS: u8 = 2;

/// The latest message for one device. It is stored before it leaves, so that each try sends the same bytes.
#[derive(Clone, Serialize, Deserialize)]
struct Attempt {
    message: MessageId,
    number: u8,
    /// `None` once they have been accepted.
    params: Option<Value>,
}

/// One message's way to one device.
struct Leg<'a> {
    delivery: &'a Delivery<'a>,
    own: OwnDevice,
    device: &'a Device,
    vault: Vault<Sessions>,
    plaintext: &'a [u8],
}

/// It is delivered once a device has it and no other may still take it.
pub(in crate::anp) async fn send(
    delivery: &Delivery<'_>,
    devices: &[Device],
    content_type: &str,
    mut content: Value,
) -> Result<()> {
    let letter = delivery.letter;
    content["application_content_type"] = content_type.into();
    content["logical_message_id"] = json!(letter.id);
    let plaintext = jcs::to_vec(&content)?;
    let mut failures = Vec::new();
    for device in devices {
        let own = letter.signer.device();
        let vault = Vault::of_sessions(&own, letter.recipient.name(), device);
        failures.extend(Leg { delivery, own, device, vault, plaintext: &plaintext }.send().await.err());
    }
    match failures.iter().find(|failure| is_passing(failure)) {
        // Another device may have it.
        Some(failure) if devices.len() > 1 => Err(Code::OutcomeUnknown.because(failure.message())),
        Some(failure) => Err(failure.clone()),
        None if failures.len() < devices.len() => Ok(()),
        None => failures.pop().map_or(Ok(()), Err),
    }
}

impl Leg<'_> {
    async fn send(&self) -> Result<()> {
        let letter = self.delivery.letter;
        let mut attempt = match letter.storage.get::<Attempt>(ATTEMPTS, &self.vault.row).await? {
            Some(attempt) if attempt.message == letter.id => attempt,
            // If the one before never arrived, the device may be unable to follow the session.
            earlier => self.seal(0, earlier.is_some_and(|earlier| earlier.params.is_some())).await?,
        };
        while let Some(params) = attempt.params.take() {
            let answer = self.delivery.call(direct::SEND, &params).await?;
            if answer.as_ref().is_err_and(rpc::asks_for_new_session) && attempt.number < MOST_NEW_SESSIONS {
                attempt = self.seal(attempt.number + 1, true).await?;
                continue;
            }
            Delivery::accepted(answer)?;
            // Should this fail, a repeat has the same operation id.
            let _ = letter.storage.put(ATTEMPTS, &self.vault.row, Some(KEPT), attempt.clone()).await;
        }
        Ok(())
    }

    async fn seal(&self, number: u8, needs_new_session: bool) -> Result<Attempt> {
        let letter = self.delivery.letter;
        let run = letter.run;
        let bundle = if needs_new_session || !self.vault.read(&letter.storage).await?.can_send(run) {
            Some(self.bundle(number).await?)
        } else {
            None
        };
        let id = self.operation_id(number);
        let mut meta = self.delivery.meta(PROFILE, SECURITY, &id);
        meta["sender_device_id"] = self.own.id().into();
        meta["recipient_device_id"] = self.device.id.as_str().into();
        let message = letter.id;
        let own = self.own.clone();
        let vault = self.vault.clone();
        let plaintext = self.plaintext.to_vec();
        let encrypt = move |sessions: &mut Sessions| {
            let body = match bundle {
                Some(bundle) => sessions
                    .seal_first(&own, &bundle, run, &mut meta, &plaintext)
                    .ok_or_else(|| Code::Refused.because("the recipient has a key that is unsafe to use")),
                None => sessions
                    .seal_next(run, &mut meta, &plaintext)
                    .ok_or_else(|| Code::Overloaded.because("the session changed while it was in use")),
            };
            Ok(Attempt { message, number, params: Some(json!({"meta": meta, "body": body?})) })
        };
        let stored = letter.storage.write(move |rows| {
            let attempt = vault.update(rows, encrypt)?;
            rows.put(ATTEMPTS, &vault.row, Some(KEPT), attempt.clone()).map(|()| attempt)
        });
        stored.await
    }

    async fn bundle(&self, number: u8) -> Result<Bundle> {
        let name = self.delivery.letter.recipient.name();
        let params = json!({
            "meta": {
                "profile": PROFILE,
                "security_profile": direct::SECURITY,
                "sender_did": self.own.name(),
                "sender_device_id": self.own.id(),
                "target": {"kind": "service", "did": self.delivery.service_did},
                // New each time, or a bundle that had expired would be given again.
                "operation_id": format!("{}-{:x}", self.operation_id(number), rand::random::<u64>()),
            },
            "body": {"target_did": name, "target_device_id": self.device.id},
        });
        let answer = self.delivery.call(GET_BUNDLE, &params).await;
        match answer.and_then(|answer| answer.map_err(rpc::delivery_error)) {
            Ok(result) => Bundle::read(&result, name, self.device, Timestamp::now()),
            // The message itself has not left.
            Err(error) if error.code() == Code::OutcomeUnknown => {
                Err(Code::Unreachable.because(error.message()))
            }
            Err(error) => Err(error.about("asking for the recipient's prekey")),
        }
    }

    /// It starts with the message's id, by which a reply is recognised.
    fn operation_id(&self, number: u8) -> String {
        let pair = Hash::of(self.vault.row.as_bytes()).to_string();
        format!("{}-{}-{number}", self.delivery.letter.id, &pair[..8])
    }
}
