//! Keeping a private network's list of members current: confirming its owner, and spreading revocations.

use std::{sync::Arc, time::Duration};

use keryx_identity::{Credential, Did, Hash, Notice, Purpose, Timestamp, WebDid};
use keryx_io::file::read_credential;
use keryx_messaging::{Code, Result, store::Table};
use keryx_policy::Owner;
use keryx_wire::{Request, Response};
use libp2p::PeerId;
use rand::seq::IndexedRandom;
use tokio::time::Instant;

use super::Trust;
use crate::{
    address::Peer,
    config::Config,
    net::{
        EXPELLED, Members,
        members::{no_member, node_did},
    },
    store::Store,
    web::Names,
};

const TICK: Duration = Duration::from_millis(250);
/// How often a node compares its list of the expelled with some peer's, besides when it connects.
const COMPARE: Duration = Duration::from_secs(25);
const COMPARED_AT_ONCE: usize = 3;
/// As many as fit a frame.
const MOST_EXPELLED: usize = 8192;
/// The key that a private network's domain last vouched for, by the hash of its name.
const NETWORK_OWNERS: Table<Hash, Did> = Table::of_node(0x70);

/// The members of the node's network, if that is private.
pub(crate) async fn load(
    config: &Config,
    node: PeerId,
    store: &Store,
    names: &Names,
) -> Result<Option<Arc<Members>>> {
    let Some((owner, file)) = config.membership.clone() else { return Ok(None) };
    let owner = match owner {
        Owner::Key(key) => key,
        Owner::Web(name) => {
            let own = read_credential(&file).and_then(|text| Ok(Credential::read(&text)?));
            confirm_owner(store, names, name, own.map_err(|error| no_member(&node, &error))?.owner).await?
        }
        other => return Err(Code::InvalidInput.because(format_args!("{other} cannot own a network"))),
    };
    Members::load(owner, file, node, store).await.map(Some)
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

impl Trust {
    /// If this is a new revocation by the network's owner, returns the peers to pass it to: all of them.
    pub(super) async fn expel(&self, notice: &Notice) -> Result<Vec<PeerId>> {
        let members = self
            .net
            .members
            .as_ref()
            .filter(|members| members.owner == notice.issuer && notice.successor.is_none());
        let Some(members) = members else { return Ok(Vec::new()) };
        if members.expelled.lock().insert(notice.subject, notice.bytes.clone()).is_some() {
            return Ok(Vec::new());
        }
        let notice = notice.clone();
        let save = self.store.write(move |txn| {
            EXPELLED.put(txn, &(notice.issuer, notice.subject), &notice.bytes);
            Ok(())
        });
        save.await.map(|()| members.admitted.lock().keys().copied().collect())
    }

    /// Every revocation by the network's owner, unless the peer has the same.
    pub(crate) fn give_expelled(&self, digest: Hash) -> Response {
        let differing = self.net.members.as_ref().filter(|members| members.digest() != digest);
        let all =
            differing.map(|members| members.expelled.lock().values().take(MOST_EXPELLED).cloned().collect());
        Response::Notices(all.unwrap_or_default())
    }

    /// Disconnects those who are members no longer.
    pub(crate) async fn watch_members(self: Arc<Self>, members: Arc<Members>) {
        let mut compared = Instant::now();
        loop {
            tokio::time::sleep(TICK).await;
            let mut lapsed = Vec::new();
            let mut asked = Vec::new();
            let mut all = Vec::new();
            let now = Timestamp::now();
            members.admitted.lock().retain(|peer, admitted| {
                if self.net.connections.best(peer).is_none() {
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
                let _ = self.net.disconnect(peer).await;
            }
            asked
                .into_iter()
                .for_each(|peer| self.tasks.spawn(self.clone().compare_expelled(members.clone(), peer)));
        }
    }

    async fn compare_expelled(self: Arc<Self>, members: Arc<Members>, id: PeerId) {
        let answer = self.ask_holder(&Peer::from(id), Request::Expelled(members.digest())).await;
        let Ok(Response::Notices(notices)) = answer else { return };
        for bytes in notices.into_iter().take(MOST_EXPELLED) {
            let _ = self.take_notice(bytes).await;
        }
    }
}
