//! The sessions between two devices, and the messages that go in them.

use data_encoding::BASE64URL_NOPAD;
use keryx_identity::{Device, OwnDevice, jcs};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    CIPHER, INIT, SUITE,
    prekeys::{Bundle, Prekeys},
    ratchet::{Header, MAX_SKIP, MessageKey, NoKey, Session},
    secret::{Public, Secret},
};
use crate::{
    anp::rpc::{self, fault},
    tunnel::Fault,
};

/// Until the peer answers, each message begins a session, and the answer may come in any of them.
pub(super) const MOST_SESSIONS: usize = 64;

/// The one that was used last comes first. They keep [`MAX_SKIP`] keys of overtaken messages in all.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sessions(Vec<Session>);

impl Sessions {
    /// Whether the next message can go without beginning a session.
    pub(super) fn can_send(&self, run: u64) -> bool {
        self.0.iter().find(|session| session.is_established()).is_some_and(|session| session.can_send(run))
    }

    /// Begins a session with a message. It adds the content type to `meta`, and returns the body.
    pub(super) fn seal_first(
        &mut self,
        own: &OwnDevice,
        bundle: &Bundle,
        run: u64,
        meta: &mut Value,
        plaintext: &[u8],
    ) -> Option<Value> {
        let (session, key, ephemeral) = Session::initiate(&own.agreement().into(), bundle.keys, run)?;
        let mut body = json!({
            "session_id": session.id,
            "suite": SUITE,
            "sender_static_key_agreement_id": own.agreement_id(),
            "recipient_bundle_id": bundle.id,
            "recipient_signed_prekey_id": bundle.prekey_id,
            "sender_ephemeral_pub_b64u": ephemeral,
        });
        if let Some(id) = &bundle.one_time_id {
            body["recipient_one_time_prekey_id"] = json!(id);
        }
        // Those before it have failed, or are from an earlier run.
        self.0.iter_mut().for_each(Session::retire);
        self.keep(session);
        meta["content_type"] = INIT.into();
        with_ciphertext(key, meta, body, plaintext)
    }

    /// As [`Self::seal_first`], in the latest session that both sides have.
    pub(super) fn seal_next(&mut self, run: u64, meta: &mut Value, plaintext: &[u8]) -> Option<Value> {
        let session = self.0.iter_mut().find(|session| session.is_established())?;
        let (header, key) = session.next(run)?;
        let body = json!({
            "session_id": session.id,
            "suite": SUITE,
            "ratchet_header": {
                "dh_pub_b64u": header.key,
                "pn": header.previous.to_string(),
                "n": header.number.to_string(),
            },
        });
        meta["content_type"] = CIPHER.into();
        with_ciphertext(key, meta, body, plaintext)
    }

    /// Decrypts the parameters of a `direct.send`. If that fails, nothing has changed.
    pub(super) fn open(
        &mut self,
        own: &OwnDevice,
        peer: &Device,
        prekeys: &Prekeys,
        params: &Value,
    ) -> Result<Vec<u8>, Fault> {
        let meta = &params["meta"];
        let body = &params["body"];
        let (session, key) = match meta["content_type"].as_str() {
            Some(INIT) => self.respond(own, peer, prekeys, body)?,
            Some(CIPHER) => self.follow(body)?,
            _ => {
                return Err(fault(
                    rpc::CONTENT_TYPE,
                    format_args!("this profile has only {INIT} and {CIPHER}"),
                ));
            }
        };
        let opened = || {
            let ciphertext = BASE64URL_NOPAD.decode(body["ciphertext_b64u"].as_str()?.as_bytes()).ok()?;
            key.open(&associated(meta, body)?, &ciphertext)
        };
        let plaintext = opened().ok_or_else(undecryptable)?;
        self.keep(session);
        Ok(plaintext)
    }

    fn respond(
        &self,
        own: &OwnDevice,
        peer: &Device,
        prekeys: &Prekeys,
        body: &Value,
    ) -> Result<(Session, MessageKey), Fault> {
        if body["suite"] != SUITE {
            return Err(fault(rpc::BAD_INIT, format_args!("only the suite {SUITE} is supported")));
        }
        if body["sender_static_key_agreement_id"] != peer.agreement_id.as_str() {
            return Err(fault(
                rpc::BINDING,
                "sender_static_key_agreement_id is not the sending device's key",
            ));
        }
        if body.get("recipient_one_time_prekey_id").is_some() {
            return Err(fault(rpc::BAD_INIT, "this device has given out no one-time prekey"));
        }
        if self.find(body).is_some() {
            return Err(fault(rpc::REPLAY, "another message has begun this session"));
        }
        let prekey =
            prekeys.named(body).ok_or_else(|| fault(rpc::BUNDLE_EXPIRED, "get a new prekey bundle"))?;
        let lasting = Secret::from(own.agreement());
        Public::read(&body["sender_ephemeral_pub_b64u"])
            .and_then(|ephemeral| Session::respond(&lasting, prekey, Public(peer.agreement_key), ephemeral))
            .filter(|(session, _)| body["session_id"] == session.id.as_str())
            .ok_or_else(|| fault(rpc::BAD_INIT, "the keys do not give this session_id"))
    }

    fn follow(&self, body: &Value) -> Result<(Session, MessageKey), Fault> {
        let unknown = || fault(rpc::NO_SESSION, "this session is unknown; begin a new one");
        let mut session = self.find(body).ok_or_else(unknown)?.clone();
        if body.get("suite").is_some_and(|suite| suite != SUITE) {
            return Err(fault(rpc::BINDING, "the session has another suite"));
        }
        let header = header(&body["ratchet_header"]);
        let header = header.ok_or_else(|| fault(rpc::SHAPE, "body.ratchet_header is malformed"))?;
        match session.key_for(header) {
            Ok(key) => Ok((session, key)),
            Err(NoKey::TooFarAhead) => Err(fault(
                rpc::TOO_FAR_AHEAD,
                format_args!("over {MAX_SKIP} messages are missing before this one"),
            )),
            Err(NoKey::Invalid) if !session.is_established() => {
                Err(fault(rpc::BAD_INIT, "this is not the first reply of the session"))
            }
            Err(NoKey::Invalid) => Err(undecryptable()),
        }
    }

    fn find(&self, body: &Value) -> Option<&Session> {
        self.0.iter().find(|session| body["session_id"] == session.id.as_str())
    }

    fn keep(&mut self, session: Session) {
        self.0.retain(|other| other.id != session.id);
        self.0.insert(0, session);
        self.0.truncate(MOST_SESSIONS);
        let mut room = MAX_SKIP as usize;
        for session in &mut self.0 {
            room -= session.trim(room);
        }
    }
}

fn header(json: &Value) -> Option<Header> {
    let number = |name: &str| json[name].as_str()?.parse().ok();
    Some(Header { key: Public::read(&json["dh_pub_b64u"])?, previous: number("pn")?, number: number("n")? })
}

fn undecryptable() -> Fault {
    fault(rpc::UNDECRYPTABLE, "the message cannot be decrypted")
}

fn with_ciphertext(key: MessageKey, meta: &Value, mut body: Value, plaintext: &[u8]) -> Option<Value> {
    body["ciphertext_b64u"] = BASE64URL_NOPAD.encode(&key.seal(&associated(meta, &body)?, plaintext)?).into();
    Some(body)
}

/// What the encryption covers besides the content.
fn associated(meta: &Value, body: &Value) -> Option<Vec<u8>> {
    const OF_META: [&str; 8] = [
        "content_type",
        "message_id",
        "operation_id",
        "profile",
        "security_profile",
        "sender_did",
        "sender_device_id",
        "recipient_device_id",
    ];
    const OF_INIT: [&str; 6] = [
        "session_id",
        "suite",
        "recipient_bundle_id",
        "sender_static_key_agreement_id",
        "recipient_signed_prekey_id",
        "recipient_one_time_prekey_id",
    ];
    let of_body =
        if meta["content_type"] == INIT { &OF_INIT[..] } else { &["session_id", "ratchet_header"][..] };
    let mut covered = json!({"recipient_did": meta["target"]["did"]});
    for (source, names) in [(meta, &OF_META[..]), (body, of_body)] {
        for name in names {
            if let Some(value) = source.get(name) {
                covered[name] = value.clone();
            }
        }
    }
    jcs::to_vec(&covered).ok()
}
