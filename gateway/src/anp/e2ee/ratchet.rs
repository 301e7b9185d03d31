//! One session's keys: ANP's forms of X3DH and the double ratchet. It has no socket, disk or clock.

use chacha20poly1305::{
    ChaCha20Poly1305, KeyInit,
    aead::{Aead, Payload},
};
use data_encoding::BASE64URL_NOPAD;
use hkdf::Hkdf;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use zeroize::Zeroizing;

use super::secret::{Public, Secret};

/// How far ahead a message may be. It is the value that ANP recommends.
pub(super) const MAX_SKIP: u32 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Session {
    pub(super) id: String,
    root: Secret,
    /// `None` from each new key of the peer's until the next message is sent.
    sending: Option<Sending>,
    /// The length of the sending chain before this one.
    previous: u32,
    /// `None` until the peer has answered a session that began here.
    receiving: Option<Receiving>,
    /// The keys of messages that later ones have overtaken, oldest first.
    skipped: Vec<Skipped>,
    /// The peer may be unable to read what is sent in it next.
    is_retired: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Sending {
    own: Secret,
    chain: Chain,
    /// The run that began the chain. A later one may have been given an old copy of it, from a backup or a
    /// snapshot, and to go on from there would use a key and a nonce twice.
    run: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Receiving {
    theirs: Public,
    chain: Chain,
}

#[derive(Clone, Serialize, Deserialize)]
struct Chain {
    key: Secret,
    count: u32,
}

#[derive(Clone, Serialize, Deserialize)]
struct Skipped {
    theirs: Public,
    number: u32,
    key: MessageKey,
}

/// Where a message is in its session.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) key: Public,
    pub(super) previous: u32,
    pub(super) number: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MessageKey {
    key: Secret,
    nonce: Secret<12>,
}

/// The recipient's keys that a session begins with.
#[derive(Clone, Copy)]
pub(super) struct TheirKeys {
    pub(super) lasting: Public,
    pub(super) prekey: Public,
    pub(super) one_time: Option<Public>,
}

/// Why a message has no key.
pub(super) enum NoKey {
    TooFarAhead,
    Invalid,
}

impl Session {
    /// Also returns the key of the first message, and the public key that goes with that.
    pub(super) fn initiate(
        lasting: &Secret,
        theirs: TheirKeys,
        run: u64,
    ) -> Option<(Self, MessageKey, Public)> {
        let own = Secret::random();
        let mut shared =
            vec![lasting.agree(theirs.prekey)?, own.agree(theirs.lasting)?, own.agree(theirs.prekey)?];
        if let Some(one_time) = theirs.one_time {
            shared.push(own.agree(one_time)?);
        }
        let (mut session, mut chain) = Self::begin(&shared)?;
        let key = chain.step()?;
        let ephemeral = own.public();
        session.sending = Some(Sending { own, chain, run });
        Some((session, key, ephemeral))
    }

    /// Also returns the key of the first message.
    pub(super) fn respond(
        lasting: &Secret,
        prekey: &Secret,
        their_lasting: Public,
        ephemeral: Public,
    ) -> Option<(Self, MessageKey)> {
        let shared = [prekey.agree(their_lasting)?, lasting.agree(ephemeral)?, prekey.agree(ephemeral)?];
        let (mut session, mut chain) = Self::begin(&shared)?;
        let key = chain.step()?;
        session.receiving = Some(Receiving { theirs: ephemeral, chain });
        Some((session, key))
    }

    /// Whether both sides are known to have it.
    pub(super) fn is_established(&self) -> bool {
        self.receiving.is_some()
    }

    pub(super) fn can_send(&self, run: u64) -> bool {
        self.is_established()
            && !self.is_retired
            && self.sending.as_ref().is_none_or(|sending| sending.run == run)
    }

    /// Sends nothing more in it, until the peer shows that it still follows.
    pub(super) fn retire(&mut self) {
        self.is_retired = true;
    }

    /// The place and the key of the next message to send.
    pub(super) fn next(&mut self, run: u64) -> Option<(Header, MessageKey)> {
        if !self.can_send(run) {
            return None;
        }
        if self.sending.is_none() {
            let own = Secret::random();
            let chain = self.turn(&own.agree(self.receiving.as_ref()?.theirs)?)?;
            self.sending = Some(Sending { own, chain, run });
        }
        let sending = self.sending.as_mut()?;
        let header =
            Header { key: sending.own.public(), previous: self.previous, number: sending.chain.count };
        Some((header, sending.chain.step()?))
    }

    /// The key of a message that has come. Keep the changed session only if the message opens with it.
    pub(super) fn key_for(&mut self, header: Header) -> Result<MessageKey, NoKey> {
        let is_it = |skipped: &Skipped| skipped.theirs == header.key && skipped.number == header.number;
        if let Some(place) = self.skipped.iter().position(is_it) {
            return Ok(self.skipped.remove(place).key);
        }
        if !self.is_established() && (header.previous != 0 || header.number != 0) {
            return Err(NoKey::Invalid);
        }
        if self.receiving.as_ref().is_none_or(|receiving| receiving.theirs != header.key) {
            self.skip_to(header.previous)?;
            self.follow(header.key).ok_or(NoKey::Invalid)?;
        }
        self.skip_to(header.number)?;
        match &mut self.receiving {
            Some(Receiving { chain, .. }) if chain.count == header.number => {
                chain.step().ok_or(NoKey::Invalid)
            }
            _ => Err(NoKey::Invalid),
        }
    }

    /// Keeps the keys of up to `room` overtaken messages, the latest ones. Returns how many it has kept.
    pub(super) fn trim(&mut self, room: usize) -> usize {
        self.skipped.drain(..self.skipped.len().saturating_sub(room));
        self.skipped.len()
    }

    fn begin(shared: &[Secret]) -> Option<(Self, Chain)> {
        let mut material = Zeroizing::new(Vec::with_capacity(32 * shared.len()));
        shared.iter().for_each(|secret| material.extend_from_slice(&secret.0[..]));
        let initial: Secret = expand(&Hkdf::new(None, &material), "Initial Secret")?;
        let keys = Hkdf::from_prk(&initial.0[..]).ok()?;
        let id: Secret<16> = expand(&keys, "Session ID")?;
        let session = Self {
            id: BASE64URL_NOPAD.encode(&id.0[..]),
            root: expand(&keys, "Root Key")?,
            sending: None,
            previous: 0,
            receiving: None,
            skipped: Vec::new(),
            is_retired: false,
        };
        Some((session, Chain { key: expand(&keys, "Chain Key")?, count: 0 }))
    }

    /// Takes up a new key of the peer's.
    fn follow(&mut self, theirs: Public) -> Option<()> {
        let sending = self.sending.take()?;
        let chain = self.turn(&sending.own.agree(theirs)?)?;
        self.previous = sending.chain.count;
        self.receiving = Some(Receiving { theirs, chain });
        self.is_retired = false;
        Some(())
    }

    /// Moves the root key on, and gives the chain that begins there.
    fn turn(&mut self, shared: &Secret) -> Option<Chain> {
        let keys: Secret<64> = expand(&Hkdf::new(Some(&self.root.0[..]), &shared.0[..]), "KDF_RK")?;
        self.root = keys.part(0);
        Some(Chain { key: keys.part(32), count: 0 })
    }

    fn skip_to(&mut self, end: u32) -> Result<(), NoKey> {
        let Some(Receiving { theirs, chain }) = &mut self.receiving else { return Ok(()) };
        if end.saturating_sub(chain.count) > MAX_SKIP {
            return Err(NoKey::TooFarAhead);
        }
        for number in chain.count..end {
            self.skipped.push(Skipped { theirs: *theirs, number, key: chain.step().ok_or(NoKey::Invalid)? });
        }
        Ok(())
    }
}

impl Chain {
    fn step(&mut self) -> Option<MessageKey> {
        let keys: Secret<76> = expand(&Hkdf::new(None, &self.key.0[..]), "KDF_CK")?;
        *self = Self { key: keys.part(0), count: self.count.checked_add(1)? };
        Some(MessageKey { key: keys.part(32), nonce: keys.part(64) })
    }
}

impl MessageKey {
    pub(super) fn seal(self, associated: &[u8], plaintext: &[u8]) -> Option<Vec<u8>> {
        self.cipher().encrypt((&*self.nonce.0).into(), Payload { msg: plaintext, aad: associated }).ok()
    }

    pub(super) fn open(self, associated: &[u8], ciphertext: &[u8]) -> Option<Vec<u8>> {
        self.cipher().decrypt((&*self.nonce.0).into(), Payload { msg: ciphertext, aad: associated }).ok()
    }

    fn cipher(&self) -> ChaCha20Poly1305 {
        ChaCha20Poly1305::new((&*self.key.0).into())
    }
}

fn expand<const N: usize>(keys: &Hkdf<Sha256>, label: &str) -> Option<Secret<N>> {
    let mut bytes = Zeroizing::new([0; N]);
    keys.expand(format!("ANP Direct E2EE v1 {label}").as_bytes(), &mut bytes[..]).ok()?;
    Some(Secret(bytes))
}
