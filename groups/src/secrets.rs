//! One member's secrets for one group. They stay out of the database, which does not erase what it deletes.

use std::collections::BTreeSet;

use keryx_identity::{Blob, Did, cbor};
use keryx_messaging::{StreamId, channel::Aead};
use minicbor::{Decode, Encode};
use zeroize::{Zeroize, Zeroizing};

use crate::{
    change::Link,
    mls::{Entered, Mls},
};

/// The epochs whose keys and commits are kept, for packets on their way and for members that were off.
pub(crate) const EPOCHS_KEPT: usize = 32;

/// A member that loses them gets new ones from the admin, so no backup or export has them.
#[derive(Clone, Default, Encode, Decode)]
#[cbor(map)]
pub struct Secrets {
    /// Names what the member writes. It is lost with the rest, so a restored member never reuses a slot.
    #[n(0)]
    pub(crate) stream: Option<StreamId>,
    /// The state in the newest epoch of `keys`.
    #[n(1)]
    pub(crate) mls: Option<Mls>,
    /// A key package that waits for its welcome.
    #[n(2)]
    pub(crate) pending: Option<(Mls, Blob)>,
    /// Oldest first.
    #[n(3)]
    pub(crate) keys: Vec<EpochKey>,
    #[cbor(skip)]
    pub(crate) is_changed: bool,
}

#[derive(Clone, Encode, Decode)]
pub(crate) struct EpochKey {
    /// The change that began the epoch.
    #[n(0)]
    pub(crate) epoch: Link,
    #[cbor(n(1), with = "minicbor::bytes")]
    key: [u8; 32],
    #[n(2)]
    pub(crate) holders: BTreeSet<Did>,
}

impl Drop for EpochKey {
    fn drop(&mut self) {
        self.key.zeroize();
    }
}

impl EpochKey {
    pub(crate) fn aead(&self) -> Aead {
        Aead::new(&self.key)
    }
}

impl Secrets {
    /// Reads what [`Secrets::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        cbor::from_slice(bytes).ok()
    }

    /// The bytes to keep, or nothing if the file should go.
    pub fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        (!self.is_empty()).then(|| Zeroizing::new(cbor::to_vec(self)))
    }

    /// Whether they have changed since this was last asked.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.is_changed)
    }

    /// The epoch that its MLS state is in.
    pub(crate) fn epoch(&self) -> Option<Link> {
        self.mls.as_ref().and(self.keys.last()).map(|key| key.epoch)
    }

    pub(crate) fn key(&self, epoch: Link) -> Option<&EpochKey> {
        self.keys.iter().find(|key| key.epoch == epoch)
    }

    pub(crate) fn enter(&mut self, epoch: Link, entered: Entered) {
        self.keys.push(EpochKey { epoch, key: *entered.key, holders: entered.members });
        self.keys.drain(..self.keys.len().saturating_sub(EPOCHS_KEPT));
        self.mls = Some(entered.state);
        self.is_changed = true;
    }

    pub(crate) fn erase(&mut self) {
        *self = Self { is_changed: self.is_changed || !self.is_empty(), ..Self::default() };
    }

    fn is_empty(&self) -> bool {
        self.stream.is_none() && self.pending.is_none() && self.keys.is_empty()
    }
}
