//! One agent, as the node's tasks share it.

use std::{
    any::Any,
    collections::HashMap,
    sync::{Arc, OnceLock, atomic::AtomicU64},
};

use keryx_discovery::AgentRecord;
use keryx_identity::{Blob, Did, Hash, Signed};
use keryx_messaging::{Code, Result, store::Table};
use libp2p::PeerId;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

use super::profile::Profile;
use crate::{
    audit::Refusals,
    extensions::Extensions,
    home::Secrets,
    net::KnownRecord,
    tasks::{Tasks, stopping},
    web::RequestSigner,
};

/// The last record that each local agent signed.
pub(crate) const OWN_RECORDS: Table<Did, Blob> = Table::of_agent(0x41);

pub(crate) struct AgentState {
    pub(crate) name: String,
    pub(crate) did: Did,
    pub(crate) tasks: Tasks,
    pub(crate) profile: watch::Sender<Arc<Profile>>,
    /// Held for the whole of an edit, so that none is lost.
    pub(crate) editing: Arc<tokio::sync::Mutex<()>>,
    /// The last record that it signed.
    pub(crate) known: watch::Sender<Option<Arc<KnownRecord>>>,
    pub(crate) publication: Mutex<Publication>,
    /// Tells the publisher to look for a newer record of the agent.
    pub(crate) doubted: Notify,
    /// Marked when the inbox gains a message.
    pub(crate) inbox: watch::Sender<()>,
    /// Counts acknowledgements, each of which may make room for waiting mail.
    pub(crate) acknowledged: AtomicU64,
    /// That count, when an allowed sender's mail last found no room.
    pub(crate) full_at: Mutex<Option<u64>>,

    /// Shared by the durable calls that are running.
    pub(crate) working: tokio::sync::RwLock<()>,
    pub(crate) refusals: Mutex<Refusals>,
    /// Why its policy file, as it is now, is not in force.
    pub(crate) policy_problem: Mutex<Option<String>>,
    extensions: Extensions,
    keys: RwLock<Keys>,
    retired: OnceLock<String>,
}

struct Keys {
    secrets: Arc<Secrets>,
    /// The published prekey and its epoch, once derived.
    prekey: OnceLock<(u32, Blob)>,
}

#[derive(Default)]
pub(crate) struct Publication {
    /// The record's sequence and the profile's revision that other nodes are known to hold.
    pub(crate) held: Option<(u64, u64)>,
    /// The sequence that each mailbox host has registered, or why it has not.
    pub(crate) mailboxes: HashMap<PeerId, Result<u64>>,
    /// An unchecked record of the agent that a peer holds as newer.
    pub(crate) rival: Option<Blob>,
}

impl AgentState {
    pub(crate) fn new(
        secrets: Secrets,
        profile: Arc<Profile>,
        known: Option<Arc<KnownRecord>>,
        tasks: Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: profile.settings.name.clone(),
            did: secrets.key.did(),
            tasks,
            profile: watch::Sender::new(profile),
            editing: Arc::default(),
            known: watch::Sender::new(known),
            publication: Mutex::default(),
            doubted: Notify::new(),
            inbox: watch::Sender::new(()),
            acknowledged: AtomicU64::new(0),
            full_at: Mutex::default(),

            extensions: Extensions::default(),
            working: tokio::sync::RwLock::default(),
            refusals: Mutex::default(),
            policy_problem: Mutex::default(),
            keys: RwLock::new(Keys { secrets: Arc::new(secrets), prekey: OnceLock::new() }),
            retired: OnceLock::new(),
        })
    }

    /// What a service keeps for this agent. It ends when the agent does.
    pub(crate) fn extension<T: Default + Any + Send + Sync>(&self) -> &T {
        self.extensions.get()
    }

    /// Signs as this agent, if it has a domain name.
    pub(crate) fn request_signer(&self) -> Option<RequestSigner> {
        // A replica shows its agent's name, whose document does not list the replica's key.
        let presentation = self.profile().settings.presentation();
        Some(RequestSigner {
            name: presentation.name?,
            credential: presentation.credential,
            secrets: self.secrets(),
        })
    }

    pub(crate) fn profile(&self) -> Arc<Profile> {
        self.profile.borrow().clone()
    }

    pub(crate) fn secrets(&self) -> Arc<Secrets> {
        self.keys.read().secrets.clone()
    }

    /// What its contacts show its mailboxes.
    pub(crate) fn deposit_token(&self) -> Hash {
        Hash::tagged("keryx/deposit-token", &[self.secrets().key.seed()])
    }

    /// The token, for a peer that it allows by DID.
    pub(crate) fn token_for(&self, peer: Did) -> Option<Hash> {
        self.profile().access().knows(&[peer.into()]).then(|| self.deposit_token())
    }

    pub(crate) fn replace_secrets(&self, secrets: Secrets) {
        *self.keys.write() = Keys { secrets: Arc::new(secrets), prekey: OnceLock::new() };
        // The publisher watches the profile.
        self.profile.send_modify(|_| ());
    }

    pub(crate) fn prekey(&self) -> (u32, Blob) {
        let keys = self.keys.read();
        let derive = || (keys.secrets.prekeys.epoch(), keys.secrets.prekeys.public_key());
        keys.prekey.get_or_init(derive).clone()
    }

    pub(crate) fn record(&self) -> Option<Signed<AgentRecord>> {
        self.known.borrow().as_ref().map(|known| known.record.clone())
    }

    /// Its record, which a new agent has a moment after it is made.
    pub(crate) async fn known(&self) -> Result<Arc<KnownRecord>> {
        if let Some(known) = self.known.borrow().clone() {
            return Ok(known);
        }
        let mut known = self.known.subscribe();
        self.tasks
            .guard(async {
                known
                    .wait_for(Option::is_some)
                    .await
                    .ok()
                    .and_then(|known| known.clone())
                    .ok_or_else(stopping)
            })
            .await
    }

    /// Has the publisher check a record of this agent that came from elsewhere.
    pub(crate) fn doubt(&self, record: Blob) {
        if self.record().is_some_and(|own| *own.bytes() != record) {
            self.publication.lock().rival = Some(record);
            self.doubted.notify_one();
        }
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.retired.get().is_none()
    }

    /// Checked on the writer thread by whatever adds or removes mail, so none changes after an export.
    pub(crate) fn ensure_serving(&self) -> Result<()> {
        let retired = |reason| {
            Code::Unreachable.because(format_args!("the agent {} is not served here: {reason}", self.name))
        };
        self.retired().map(retired).map_or(Ok(()), Err)
    }

    /// Why this node no longer serves the agent.
    pub(crate) fn retired(&self) -> Option<&str> {
        self.retired.get().map(String::as_str)
    }

    pub(crate) fn retire(&self, reason: String) {
        tracing::info!(agent = self.name, reason, "stopped serving an agent");
        let _ = self.retired.set(reason);
        self.tasks.stop();
    }
}
