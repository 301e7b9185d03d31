//! A private network's members: whom its owner has let in, and whom it has expelled since.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
};

use keryx_identity::{Blob, Credential, Did, Hash, Timestamp};
use keryx_io::file::read_credential;
use keryx_messaging::{Code, Error, Result, store::Table};
use libp2p::{PeerId, identity::PublicKey};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::store::Store;

const ROLE: &str = "member";
/// Revocations by a private network's owner, by owner and subject.
pub(crate) const EXPELLED: Table<(Did, Did), Blob> = Table::of_node(0x5e);

pub(crate) struct Members {
    pub(crate) owner: Did,
    node: PeerId,
    file: PathBuf,
    /// This node's credential, as it last was when its file could be used.
    own: Mutex<String>,
    /// When the credential of each connected peer expires, and whether lists were compared with it.
    pub(crate) admitted: Mutex<HashMap<PeerId, Admitted>>,
    pub(crate) expelled: Mutex<BTreeMap<Did, Blob>>,
}

pub(crate) struct Admitted {
    pub(crate) expires: Timestamp,
    pub(crate) since: Instant,
    pub(crate) is_new: bool,
}

impl Members {
    pub(crate) async fn load(owner: Did, file: PathBuf, node: PeerId, store: &Store) -> Result<Arc<Self>> {
        let rows = store.read(move |db| EXPELLED.list(db, &owner, &(), usize::MAX)).await?;
        let expelled = Mutex::new(rows.into_iter().map(|((_, subject), bytes)| (subject, bytes)).collect());
        let members = Self { owner, node, file, own: Mutex::default(), admitted: Mutex::default(), expelled };
        members.read_own().map_err(|error| no_member(&node, &error))?;
        Ok(Arc::new(members))
    }

    /// This node's credential. The file is read again, so that renewing needs no restart.
    pub(crate) async fn credential(self: &Arc<Self>) -> String {
        let members = self.clone();
        let _ = tokio::task::spawn_blocking(move || members.read_own()).await;
        self.own.lock().clone()
    }

    pub(crate) async fn expires(self: &Arc<Self>) -> Option<Timestamp> {
        Credential::read(&self.credential().await).ok().map(|credential| credential.expires)
    }

    /// What the operator should know of this node's own membership.
    pub(crate) async fn warning(self: &Arc<Self>) -> Option<String> {
        let error = self.check(&self.node, &self.credential().await).err()?;
        Some(format!("this node is no member of its network: {}", error.message()))
    }

    pub(crate) fn admit(&self, peer: PeerId, credential: &str) -> Result<()> {
        let expires = self.check(&peer, credential)?;
        let mut admitted = self.admitted.lock();
        let entry = admitted.entry(peer).or_insert(Admitted { expires, since: Instant::now(), is_new: true });
        entry.expires = entry.expires.max(expires);
        entry.since = Instant::now();
        Ok(())
    }

    fn read_own(&self) -> Result<()> {
        let text = read_credential(&self.file)?;
        self.check(&self.node, &text).map(|_| *self.own.lock() = text)
    }

    fn check(&self, peer: &PeerId, credential: &str) -> Result<Timestamp> {
        let Credential { owner, subject, roles, expires, .. } =
            Credential::verify(credential, Timestamp::now())?;
        let cause = if owner != self.owner {
            "the credential is not from the network's owner"
        } else if Some(subject) != node_did(peer) {
            "the credential is another node's"
        } else if !roles.iter().any(|role| role == ROLE) {
            "the credential lacks the role member"
        } else if self.expelled.lock().contains_key(&subject) {
            "the network's owner has revoked it"
        } else {
            return Ok(expires);
        };
        Err(Code::Refused.because(cause))
    }

    pub(crate) fn digest(&self) -> Hash {
        let expelled = self.expelled.lock();
        Hash::tagged("keryx/expelled", &expelled.keys().map(|did| &did.as_bytes()[..]).collect::<Vec<_>>())
    }
}

/// A node's key as a DID, which is what a credential names.
pub(crate) fn node_did(peer: &PeerId) -> Option<Did> {
    let key = PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?;
    Some(Did::from_bytes(key.try_into_ed25519().ok()?.to_bytes()))
}

pub(crate) fn no_member(node: &PeerId, cause: &Error) -> Error {
    let did = node_did(node).map(|did| did.to_string()).unwrap_or_default();
    Code::InvalidInput.because(format_args!(
        "this node is no member: {}; the network's owner makes it one with `keryx owner issue KEY {did} --role {ROLE}`",
        cause.message()
    ))
}
