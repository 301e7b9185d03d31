//! A private network's members: whom its owner has let in, and whom it has expelled since.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use keryx_identity::{Blob, Credential, Did, Hash, Notice, Purpose, Timestamp, WebDid};
use keryx_messaging::{Code, Error, Result};
use libp2p::{PeerId, identity::PublicKey};
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use tokio::time::Instant;

use super::holder;
use crate::{
    core::Core,
    link::wire::{Request, Response},
    net::Peer,
    policy::Owner,
    store::{
        Store,
        tables::{EXPELLED, NETWORK_OWNERS},
    },
    text,
    web::Names,
};

const ROLE: &str = "member";
const TICK: Duration = Duration::from_millis(250);
/// How often a node compares its list of the expelled with some peer's, besides when it connects.
const COMPARE: Duration = Duration::from_secs(25);
const COMPARED_AT_ONCE: usize = 3;
/// As many as fit a frame.
const MOST_EXPELLED: usize = 8192;

pub(crate) struct Members {
    pub(crate) owner: Did,
    node: PeerId,
    file: PathBuf,
    /// This node's credential, as it last was when its file could be used.
    own: Mutex<String>,
    /// When the credential of each connected peer expires, and whether lists were compared with it.
    admitted: Mutex<HashMap<PeerId, Admitted>>,
    expelled: Mutex<BTreeMap<Did, Blob>>,
}

struct Admitted {
    expires: Timestamp,
    since: Instant,
    is_new: bool,
}

impl Members {
    pub(crate) async fn load(
        (owner, file): (Owner, PathBuf),
        node: PeerId,
        store: &Store,
        names: &Names,
    ) -> Result<Arc<Self>> {
        let no_member = |error: Error| {
            let did = node_did(&node).map(|did| did.to_string()).unwrap_or_default();
            Code::InvalidInput.because(format_args!(
                "this node is no member: {}; the network's owner makes it one with `keryx owner issue KEY {did} --role {ROLE}`",
                error.message()
            ))
        };
        let owner = match owner {
            Owner::Key(key) => key,
            Owner::Web(name) => {
                let own = text::read_credential(&file).and_then(|text| Ok(Credential::read(&text)?));
                confirm_owner(store, names, name, own.map_err(no_member)?.owner).await?
            }
        };
        let rows = store.read(move |db| EXPELLED.list(db, &owner, &(), usize::MAX)).await?;
        let expelled = Mutex::new(rows.into_iter().map(|((_, subject), bytes)| (subject, bytes)).collect());
        let members = Self { owner, node, file, own: Mutex::default(), admitted: Mutex::default(), expelled };
        members.read_own().map_err(no_member)?;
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
        (entry.expires, entry.since) = (entry.expires.max(expires), Instant::now());
        Ok(())
    }

    fn read_own(&self) -> Result<()> {
        let text = text::read_credential(&self.file)?;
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

    fn digest(&self) -> Hash {
        let expelled = self.expelled.lock();
        Hash::tagged("keryx/expelled", &expelled.keys().map(|did| &did.as_bytes()[..]).collect::<Vec<_>>())
    }
}

/// Returns `key` if the name's document lists it. While the domain is down, its last word holds.
async fn confirm_owner(store: &Store, names: &Names, name: WebDid, key: Did) -> Result<Did> {
    let id = Hash::of(name.to_string().as_bytes());
    let checked = names.confirm(&name, Purpose::Assertion, key).await;
    let last = store.write(move |txn| {
        match &checked {
            Ok(_) => NETWORK_OWNERS.put(txn, &id, &key),
            Err(error) if error.retry() || error.code() == Code::Timeout => {}
            Err(_) => NETWORK_OWNERS.delete(txn, &id),
        }
        Ok(NETWORK_OWNERS.get(txn, &id)?.filter(|last| *last == key).map_or(checked.map(|_| key), Ok))
    });
    last.await?.map_err(|error| {
        error.about("cannot confirm that this node's credential is from the network's owner")
    })
}

/// A node's key as a DID, which is what a credential names.
pub(crate) fn node_did(peer: &PeerId) -> Option<Did> {
    let key = PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?;
    Some(Did::from_bytes(key.try_into_ed25519().ok()?.to_bytes()))
}

/// If this is a new revocation by the network's owner, returns the peers to pass it to: all of them.
pub(super) async fn expel(core: &Core, notice: &Notice) -> Result<Vec<PeerId>> {
    let members = core
        .net
        .members
        .as_ref()
        .filter(|members| members.owner == notice.issuer && notice.successor.is_none());
    let Some(members) = members else { return Ok(Vec::new()) };
    if members.expelled.lock().insert(notice.subject, notice.bytes.clone()).is_some() {
        return Ok(Vec::new());
    }
    let notice = notice.clone();
    let save = core.store.write(move |txn| {
        EXPELLED.put(txn, &(notice.issuer, notice.subject), &notice.bytes);
        Ok(())
    });
    save.await.map(|()| members.admitted.lock().keys().copied().collect())
}

/// Every revocation by the network's owner, unless the peer has the same.
pub(crate) fn give(core: &Core, digest: Hash) -> Response {
    let differing = core.net.members.as_ref().filter(|members| members.digest() != digest);
    let all =
        differing.map(|members| members.expelled.lock().values().take(MOST_EXPELLED).cloned().collect());
    Response::Notices(all.unwrap_or_default())
}

/// Disconnects those who are members no longer.
pub(crate) async fn keep(core: Arc<Core>, members: Arc<Members>) {
    let mut compared = Instant::now();
    loop {
        tokio::time::sleep(TICK).await;
        let (mut lapsed, mut asked, mut all, now) = (Vec::new(), Vec::new(), Vec::new(), Timestamp::now());
        members.admitted.lock().retain(|peer, admitted| {
            if core.net.connections.best(peer).is_none() {
                return admitted.since.elapsed() < COMPARE;
            }
            let expelled = members.expelled.lock();
            if admitted.expires <= now
                || (!expelled.is_empty() && node_did(peer).is_some_and(|did| expelled.contains_key(&did)))
            {
                lapsed.push(*peer);
            } else if std::mem::take(&mut admitted.is_new) && asked.len() < COMPARED_AT_ONCE {
                asked.push(*peer);
            } else {
                all.push(*peer);
            }
            true
        });
        if compared.elapsed() > COMPARE {
            compared = Instant::now();
            asked.extend(all.choose(&mut rand::rng()));
        }
        for peer in lapsed {
            let _ = core.net.disconnect(peer).await;
        }
        asked.into_iter().for_each(|peer| core.tasks.spawn(compare(core.clone(), members.clone(), peer)));
    }
}

async fn compare(core: Arc<Core>, members: Arc<Members>, id: PeerId) {
    let answer = holder::request(&core, &Peer::from(id), Request::Expelled(members.digest())).await;
    let Ok(Response::Notices(notices)) = answer else { return };
    for bytes in notices.into_iter().take(MOST_EXPELLED) {
        let _ = holder::take(&core, bytes).await;
    }
}
