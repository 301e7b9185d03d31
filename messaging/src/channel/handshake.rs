//! What both kinds of channel share: the encapsulation, and the sender's signature over it.

use hpke::{
    Deserializable, HpkeError, OpModeR, OpModeS, Serializable, aead::ExportOnlyAead, kdf::HkdfSha256,
};
use keryx_identity::{AgentKey, Blob, Did, Hash, Signed, Statement, Timestamp};
use minicbor::{Decode, Encode};
use zeroize::Zeroizing;

use super::{ChannelError, PrekeyChain};

pub(super) type Kem = hpke::kem::XWingRejectNonContrib;

/// X-Wing, HKDF-SHA256 and XChaCha20-Poly1305.
const SUITE: u32 = 1;

/// The agent at this end of a channel.
#[derive(Debug, Clone, Copy)]
pub struct Local<'a> {
    /// The network's name.
    pub network: &'a str,
    /// Its signing key.
    pub key: &'a AgentKey,
    /// Its decryption keys.
    pub prekeys: &'a [PrekeyChain],
}

/// The agent to seal to, from its record.
#[derive(Debug, Clone, Copy)]
pub struct Remote<'a> {
    /// Its address.
    pub did: Did,
    /// Its prekey's epoch.
    pub epoch: u32,
    /// Its public prekey.
    pub prekey: &'a [u8],
}

/// The readable part of a channel's first frame. It does not name the sender.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Header {
    #[n(0)]
    suite: u32,
    /// The recipient.
    #[n(1)]
    pub to: Did,
    /// The epoch of the prekey that it is sealed to.
    #[n(2)]
    pub epoch: u32,
    /// That prekey's hash.
    #[n(3)]
    pub prekey: Hash,
    #[n(4)]
    encapsulation: Blob,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub(super) enum Kind {
    #[n(0)]
    Live,
    #[n(1)]
    Stored,
}

/// What the sender signs. The signer is the sending agent.
#[derive(Debug, Encode, Decode)]
#[cbor(map)]
struct Opening {
    #[n(0)]
    kind: Kind,
    #[n(1)]
    network: String,
    #[n(2)]
    header: Hash,
    #[n(3)]
    expires: Timestamp,
    /// The connection of a live channel, or the contents of an envelope.
    #[n(4)]
    subject: Hash,
}

impl Statement for Opening {
    const TAG: &'static str = "channel";
    const FIELDS: u32 = 5;
}

pub(super) struct Keys {
    pub(super) forward: Zeroizing<[u8; 32]>,
    pub(super) reverse: Zeroizing<[u8; 32]>,
}

impl Keys {
    fn export(export: impl Fn(&[u8], &mut [u8]) -> Result<(), HpkeError>) -> Result<Self, HpkeError> {
        let mut keys = Self { forward: Zeroizing::new([0; 32]), reverse: Zeroizing::new([0; 32]) };
        export(b"forward", &mut *keys.forward)?;
        export(b"reverse", &mut *keys.reverse)?;
        Ok(keys)
    }
}

impl Header {
    pub(super) fn encapsulate(
        kind: Kind,
        network: &str,
        remote: Remote<'_>,
    ) -> Result<(Self, Keys), ChannelError> {
        let to = remote.did;
        let epoch = remote.epoch;
        let prekey = Hash::of(remote.prekey);
        let mut header = Self { suite: SUITE, to, epoch, prekey, encapsulation: Blob::default() };
        let info = header.info(kind, network);
        let keys = Deserializable::from_bytes(remote.prekey).and_then(|public| {
            let (encapsulation, context) = hpke::setup_sender::<ExportOnlyAead, HkdfSha256, Kem>(
                &OpModeS::Base,
                &public,
                info.as_bytes(),
            )?;
            header.encapsulation = encapsulation.to_bytes().as_slice().into();
            Keys::export(|label, key| context.export(label, key))
        });
        Ok((header, keys.map_err(|_| ChannelError::InvalidPrekey)?))
    }

    pub(super) fn decapsulate(&self, kind: Kind, local: Local<'_>) -> Result<Keys, ChannelError> {
        if self.suite != SUITE {
            return Err(ChannelError::UnknownSuite);
        }
        if self.to != local.key.did() {
            return Err(ChannelError::Undecryptable);
        }
        let private = local.prekeys.iter().find_map(|chain| chain.private_key(self.epoch, &self.prekey).ok());
        let private = private.ok_or(ChannelError::UnknownPrekey)?;
        let info = self.info(kind, local.network);
        Deserializable::from_bytes(&self.encapsulation)
            .and_then(|encapsulation| {
                let mode = OpModeR::Base;
                hpke::setup_receiver::<ExportOnlyAead, HkdfSha256, Kem>(
                    &mode,
                    &private,
                    &encapsulation,
                    info.as_bytes(),
                )
            })
            .and_then(|context| Keys::export(|label, key| context.export(label, key)))
            .map_err(|_| ChannelError::Undecryptable)
    }

    pub(super) fn sign(&self, kind: Kind, local: Local<'_>, subject: Hash, expires: Timestamp) -> Blob {
        let opening = Opening { kind, network: local.network.into(), header: self.hash(), expires, subject };
        Signed::new(local.key, opening).bytes().clone()
    }

    /// Returns the sender, if it signed this very header for this kind, network and subject.
    pub(super) fn verify(
        &self,
        kind: Kind,
        network: &str,
        subject: Hash,
        signed: Blob,
        now: Timestamp,
    ) -> Result<Did, ChannelError> {
        let opening = Signed::<Opening>::verify(signed).map_err(|_| ChannelError::NotAuthentic)?;
        if (opening.kind, opening.network.as_str(), opening.header, opening.subject)
            != (kind, network, self.hash(), subject)
        {
            return Err(ChannelError::NotAuthentic);
        }
        (opening.expires > now).then(|| opening.signer()).ok_or(ChannelError::Expired)
    }

    /// Goes into the key schedule, so that no field of the header can be changed.
    fn info(&self, kind: Kind, network: &str) -> Hash {
        let suite = self.suite.to_be_bytes();
        let epoch = self.epoch.to_be_bytes();
        let parts: [&[u8]; 6] =
            [&[kind as u8], network.as_bytes(), &suite, self.to.as_bytes(), &epoch, self.prekey.as_bytes()];
        Hash::tagged("keryx/channel", &parts)
    }

    fn hash(&self) -> Hash {
        let suite = self.suite.to_be_bytes();
        let epoch = self.epoch.to_be_bytes();
        Hash::tagged(
            "keryx/header",
            &[&suite, self.to.as_bytes(), &epoch, self.prekey.as_bytes(), &self.encapsulation],
        )
    }
}
