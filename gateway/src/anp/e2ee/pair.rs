//! Devices without a node, for tests and fuzzers.

use keryx_identity::{AgentKey, Device, OwnDevice, ProofForm, Timestamp, WebDocument};
use serde_json::{Value, json};

use super::{
    prekeys::{Bundle, Prekeys},
    sessions::Sessions,
};

#[derive(Clone)]
pub(super) struct End {
    own: OwnDevice,
    device: Device,
    prekeys: Prekeys,
    pub(super) sessions: Sessions,
    pub(super) run: u64,
}

impl End {
    pub(super) fn new(seed: u8) -> Option<Self> {
        let key = AgentKey::from_seed(&[seed; 32]);
        let name = format!("did:web:a{seed}.example").parse().ok()?;
        let own = OwnDevice::new(&name, &key);
        let form = (ProofForm::default(), Timestamp::default());
        let document = WebDocument::write(&name, "#key", &key, own.document_fields(), form);
        let device = WebDocument::verify(&name, document).ok()?.devices().ok()?.pop()?;
        let mut prekeys = Prekeys::default();
        prekeys.renew(Timestamp::now());
        Some(Self { own, device, prekeys, sessions: Sessions::default(), run: 0 })
    }

    /// The parameters of a `direct.send`.
    pub(super) fn seal(&mut self, to: &Self, text: &str) -> Option<Value> {
        let mut meta = json!({"message_id": text, "target": {"did": to.own.name()}});
        let body = if self.sessions.can_send(self.run) {
            self.sessions.seal_next(self.run, &mut meta, text.as_bytes())?
        } else {
            let offered = json!({"prekey_bundle": to.prekeys.bundle(&to.own)?});
            let bundle = Bundle::read(&offered, to.own.name(), &to.device, Timestamp::now()).ok()?;
            self.sessions.seal_first(&self.own, &bundle, self.run, &mut meta, text.as_bytes())?
        };
        Some(json!({"meta": meta, "body": body}))
    }

    /// The text, or the error's number.
    pub(super) fn open(&mut self, from: &Self, params: &Value) -> Result<String, i32> {
        let opened = self.sessions.open(&self.own, &from.device, &self.prekeys, params);
        opened.map(|text| String::from_utf8_lossy(&text).into()).map_err(|fault| fault.code)
    }
}

/// Writes the fields of `changes` over the body of a session's first message, and of a later one. Returns
/// whether each of the two still opens with its text, and `None` if one has given another or spoilt the session.
#[cfg(feature = "unstable")]
pub fn open_changed(changes: &serde_json::Map<String, Value>) -> Option<[bool; 2]> {
    let mut ann = End::new(1)?;
    let mut bob = End::new(2)?;
    let pass = |from: &mut End, to: &mut End| {
        let sent = from.seal(to, "text")?;
        let mut changed = sent.clone();
        changed["body"].as_object_mut()?.extend(changes.clone());
        let first_try = to.open(from, &changed);
        let opens = first_try.is_ok();
        (first_try.or_else(|_| to.open(from, &sent)).ok()? == "text").then_some(opens)
    };
    Some([pass(&mut ann, &mut bob)?, pass(&mut bob, &mut ann)?])
}
