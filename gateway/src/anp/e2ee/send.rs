//! A message of the outbox, encrypted for each of its recipient's devices.

use std::time::Duration;

use keryx_identity::{Device, OwnDevice, jcs};
use keryx_node::{Code, Error, Hash, MessageId, Result, Timestamp, bridge::Storage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{GET_BUNDLE, PROFILE, SECURITY, prekeys::Bundle, sessions::Sessions, vault::Vault};
use crate::anp::{
    carrier::{Delivery, is_passing},
    direct, rpc,
};

const ATTEMPTS: &str = "anp.attempts";
/// By recipient, the latest message that only some devices have, and its tries since the first took it.
const PARTIAL: &str = "anp.partial";
/// One stale device must not hold up all mail to its owner.
const MOST_PARTIAL_TRIES: u8 = 3;
/// Longer than a message can wait.
const KEPT: Duration = Duration::from_hours(31 * 24);
/// How often one message is encrypted anew for a device that says it cannot read it.
const MOST_NEW_SESSIONS: u8 = 2;

/// The latest message for one device. It is stored before it leaves, so that each try sends the same bytes.
#[derive(Clone, Serialize, Deserialize)]
struct Attempt {
    message: MessageId,
    number: u8,
    /// `None` once they have been accepted, or given up.
    params: Option<Value>,
    #[serde(default)]
    is_given_up: bool,
}

/// One message's way to one device.
struct Leg<'a> {
    delivery: &'a Delivery<'a>,
    storage: &'a Storage,
    own: OwnDevice,
    device: &'a Device,
    vault: Vault<Sessions>,
    plaintext: &'a [u8],
}

/// It is delivered once a device has it and the others have had their tries.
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
    let storage = &letter.storage.charged_to(letter.recipient.subject());
    let mut failures = Vec::new();
    let mut failed_rows = Vec::new();
    for device in devices {
        let own = letter.signer.device();
        let vault = Vault::of_sessions(&own, letter.recipient.name(), device);
        let leg = Leg { delivery, storage, own, device, vault, plaintext: &plaintext };
        if let Err(failure) = leg.send().await {
            failures.push(failure);
            failed_rows.push(leg.vault.row.clone());
        }
    }
    let mut tries = 0;
    if failures.len() < devices.len() && failures.iter().any(is_passing) {
        tries = count_try(storage, &letter.recipient.name().to_string(), letter.id).await;
    }
    let outcome = outcome(failures, devices.len(), tries);
    if !outcome.as_ref().is_err_and(is_passing) {
        for row in failed_rows {
            // Should this fail, the next message replaces the row.
            let _ = storage
                .update(ATTEMPTS, &row, Some(KEPT), |old: Option<Attempt>| old.map(Attempt::given_up))
                .await;
        }
    }
    outcome
}

/// Tries that cannot be counted are used up.
async fn count_try(storage: &Storage, recipient: &str, message: MessageId) -> u8 {
    let count = move |old: Option<(MessageId, u8)>| {
        let before = old.filter(|(id, _)| *id == message).map_or(0, |(_, tries)| tries);
        Some((message, before.saturating_add(1)))
    };
    let counted = storage.update(PARTIAL, recipient, Some(KEPT), count).await;
    counted.ok().flatten().map_or(MOST_PARTIAL_TRIES, |(_, tries)| tries)
}

/// `tries` are those since a device accepted the message.
fn outcome(mut failures: Vec<Error>, devices: usize, tries: u8) -> Result<()> {
    match failures.iter().find(|failure| is_passing(failure)) {
        Some(_) if tries >= MOST_PARTIAL_TRIES => Ok(()),
        // Another device may have it.
        Some(failure) if devices > 1 => Err(Code::OutcomeUnknown.because(failure.message())),
        Some(failure) => Err(failure.clone()),
        None if failures.len() < devices => Ok(()),
        None => failures.pop().map_or(Ok(()), Err),
    }
}

impl Attempt {
    fn is_missing(&self) -> bool {
        self.is_given_up || self.params.is_some()
    }

    /// Without its ciphertext.
    fn given_up(self) -> Self {
        Self { is_given_up: self.is_missing(), params: None, ..self }
    }
}

impl Leg<'_> {
    async fn send(&self) -> Result<()> {
        let letter = self.delivery.letter;
        let mut attempt = match self.storage.get::<Attempt>(ATTEMPTS, &self.vault.row).await? {
            Some(attempt) if attempt.message == letter.id => attempt,
            // If the one before never arrived, the device may be unable to follow the session.
            earlier => self.seal(0, earlier.is_some_and(|earlier| earlier.is_missing())).await?,
        };
        if attempt.is_given_up {
            return Err(Code::Refused.because("the recipient's device did not take the message"));
        }
        while let Some(params) = attempt.params.take() {
            let answer = self.delivery.call(direct::SEND, &params).await?;
            if answer.as_ref().is_err_and(rpc::asks_for_new_session) && attempt.number < MOST_NEW_SESSIONS {
                attempt = self.seal(attempt.number + 1, true).await?;
                continue;
            }
            Delivery::accepted(answer)?;
            // Should this fail, a repeat has the same operation id.
            let _ = self.storage.put(ATTEMPTS, &self.vault.row, Some(KEPT), attempt.clone()).await;
        }
        Ok(())
    }

    async fn seal(&self, number: u8, needs_new_session: bool) -> Result<Attempt> {
        let letter = self.delivery.letter;
        let run = letter.run;
        let bundle = if needs_new_session || !self.vault.read(self.storage).await?.can_send(run) {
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
            Ok(Attempt {
                message,
                number,
                params: Some(json!({"meta": meta, "body": body?})),
                is_given_up: false,
            })
        };
        let stored = self.storage.write(move |rows| {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_device_holds_up_a_message_that_another_has_for_only_a_few_tries() {
        let stale = || vec![Code::Unreachable.because("its bundle has expired")];
        assert_eq!(outcome(stale(), 1, 0).unwrap_err().code(), Code::Unreachable);
        assert_eq!(outcome(stale(), 2, MOST_PARTIAL_TRIES - 1).unwrap_err().code(), Code::OutcomeUnknown);
        assert!(outcome(stale(), 2, MOST_PARTIAL_TRIES).is_ok());
    }

    #[test]
    fn an_attempt_that_is_given_up_loses_its_ciphertext_and_is_still_missing() {
        let message = "0".repeat(32).parse().unwrap();
        for params in [Some(json!("ciphertext")), None] {
            let was_missing = params.is_some();
            let attempt = Attempt { message, number: 0, params, is_given_up: false }.given_up();
            assert_eq!((attempt.is_missing(), attempt.params), (was_missing, None));
        }
    }
}
