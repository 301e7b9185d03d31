//! One member's state in MLS (RFC 9420), as a value. Each operation returns the next state, or nothing if it fails.
//!
//! MLS agrees on each epoch's key, and carries no messages. So its state changes only with the membership,
//! and a message costs no write to the key files.

mod provider;

use std::{collections::BTreeSet, sync::RwLock};

use ed25519_dalek::SigningKey;
use keryx_identity::{Blob, Did};
use minicbor::{Decode, Encode};
use openmls::prelude::{
    BasicCredential, Capabilities, Credential, CredentialWithKey, GroupId, KeyPackage, KeyPackageIn,
    Lifetime, MlsGroup, MlsGroupJoinConfig, MlsMessageIn, ProcessedMessageContent, ProtocolVersion,
    StagedWelcome, Welcome,
    tls_codec::{Deserialize, Serialize, VLBytes},
};
use openmls_memory_storage::MemoryStorage;
use openmls_traits::{crypto::OpenMlsCrypto, random::OpenMlsRand};
use provider::{LeafKey, Provider, SUITE};
use zeroize::{Zeroize, Zeroizing};

/// A key package of this suite has about 2,700 bytes.
const MAX_PACKAGE_BYTES: usize = 4096;

#[derive(Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Mls {
    #[cbor(n(0), with = "minicbor::bytes")]
    leaf_key: [u8; 32],
    /// The id of the MLS group. It is empty while there is only a key package.
    #[n(1)]
    group: Blob,
    #[n(2)]
    storage: Vec<(Blob, Blob)>,
}

/// The state in a new epoch, with that epoch's key and those who have it.
pub(crate) struct Entered {
    pub(crate) state: Mls,
    pub(crate) key: Zeroizing<[u8; 32]>,
    pub(crate) members: BTreeSet<Did>,
}

pub(crate) struct Committed {
    pub(crate) entered: Entered,
    pub(crate) commit: Blob,
    pub(crate) welcome: Option<Blob>,
}

impl Drop for Mls {
    fn drop(&mut self) {
        self.leaf_key.zeroize();
    }
}

impl Mls {
    /// A new group of one.
    pub(crate) fn start(did: Did, seed: [u8; 32]) -> Option<Self> {
        let provider = Provider::new(MemoryStorage::default(), seed);
        let (key, credential) = new_leaf(&provider, did);
        let group = MlsGroup::builder()
            .ciphersuite(SUITE)
            .with_capabilities(capabilities())
            .lifetime(for_ever())
            .use_ratchet_tree_extension(true)
            .build(&provider, &key, credential)
            .ok()?;
        Self::save(key.0.to_bytes(), group.group_id().as_slice(), provider)
    }

    /// A key package, and the state that can take its welcome.
    pub(crate) fn package(did: Did, seed: [u8; 32]) -> Option<(Self, Blob)> {
        let provider = Provider::new(MemoryStorage::default(), seed);
        let (key, credential) = new_leaf(&provider, did);
        let bundle = KeyPackage::builder()
            .key_package_lifetime(for_ever())
            .leaf_node_capabilities(capabilities())
            .build(SUITE, &provider, &key, credential)
            .ok()?;
        let package = bundle.key_package().tls_serialize_detached().ok()?;
        Some((Self::save(key.0.to_bytes(), &[], provider)?, package.into()))
    }

    /// Whether these bytes are a key package of `did` that every later commit can use.
    pub(crate) fn is_package_of(did: Did, bytes: &[u8]) -> bool {
        let provider = Provider::new(MemoryStorage::default(), [0; 32]);
        let check = || {
            let package = read_package(&provider, bytes)?;
            let leaf = package.leaf_node();
            let key = VLBytes::tls_deserialize_exact(leaf.encryption_key().tls_serialize_detached().ok()?);
            // Adding a leaf does not use this key, but each removal after that does.
            provider.hpke_seal(SUITE.hpke_config(), key.ok()?.as_slice(), &[], &[], &[]).ok()?;
            Some(did_of(leaf.credential())? == did && *package.life_time() == for_ever())
        };
        bytes.len() <= MAX_PACKAGE_BYTES && check() == Some(true)
    }

    /// Takes out every leaf of `removed`, and adds the key packages.
    pub(crate) fn commit(&self, removed: &[Did], added: &[Blob], seed: [u8; 32]) -> Option<Committed> {
        let provider = self.provider(seed);
        let mut group = self.load(&provider)?;
        let leaves: Vec<_> = group
            .members()
            .filter(|member| did_of(&member.credential).is_none_or(|did| removed.contains(&did)))
            .map(|member| member.index)
            .collect();
        let packages =
            added.iter().map(|bytes| read_package(&provider, bytes)).collect::<Option<Vec<_>>>()?;
        let bundle = group
            .commit_builder()
            .propose_removals(leaves)
            .propose_adds(packages)
            .load_psks(&provider.storage)
            .ok()?
            .use_ratchet_tree_extension(true)
            .build(&provider, &provider, &LeafKey(SigningKey::from_bytes(&self.leaf_key)), |_| true)
            .ok()?
            .stage_commit(&provider)
            .ok()?;
        group.merge_pending_commit(&provider).ok()?;
        let commit = bundle.commit().tls_serialize_detached().ok()?.into();
        let welcome = bundle.welcome().map(Serialize::tls_serialize_detached).transpose().ok()?;
        Some(Committed { entered: self.enter(&group, provider)?, commit, welcome: welcome.map(Blob::from) })
    }

    /// Follows another member's commit.
    pub(crate) fn follow(&self, commit: &[u8], seed: [u8; 32]) -> Option<Entered> {
        let provider = self.provider(seed);
        let mut group = self.load(&provider)?;
        let message = MlsMessageIn::tls_deserialize_exact(commit).ok()?.try_into_protocol_message().ok()?;
        let ProcessedMessageContent::StagedCommitMessage(staged) =
            group.process_message(&provider, message).ok()?.into_content()
        else {
            return None;
        };
        group.merge_staged_commit(&provider, *staged).ok()?;
        self.enter(&group, provider)
    }

    /// Joins by the welcome for this state's key package.
    pub(crate) fn join(&self, welcome: &[u8], seed: [u8; 32]) -> Option<Entered> {
        let provider = self.provider(seed);
        let welcome = Welcome::tls_deserialize_exact(welcome).ok()?;
        let config = MlsGroupJoinConfig::builder().use_ratchet_tree_extension(true).build();
        let staged = StagedWelcome::new_from_welcome(&provider, &config, welcome, None).ok()?;
        self.enter(&staged.into_group(&provider).ok()?, provider)
    }

    fn provider(&self, seed: [u8; 32]) -> Provider {
        let values = self.storage.iter().map(|(key, value)| (key.to_vec(), value.to_vec())).collect();
        Provider::new(MemoryStorage { values: RwLock::new(values) }, seed)
    }

    fn load(&self, provider: &Provider) -> Option<MlsGroup> {
        MlsGroup::load(&provider.storage, &GroupId::from_slice(&self.group)).ok()?
    }

    fn enter(&self, group: &MlsGroup, provider: Provider) -> Option<Entered> {
        let secret = Zeroizing::new(group.export_secret(&provider, "keryx group", &[], 32).ok()?);
        Some(Entered {
            key: Zeroizing::new(secret[..].try_into().ok()?),
            members: group.members().map(|member| did_of(&member.credential)).collect::<Option<_>>()?,
            state: Self::save(self.leaf_key, group.group_id().as_slice(), provider)?,
        })
    }

    fn save(leaf_key: [u8; 32], group: &[u8], provider: Provider) -> Option<Self> {
        let values = provider.storage.values.into_inner().ok()?;
        let storage = values.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        Some(Self { leaf_key, group: group.into(), storage })
    }
}

fn new_leaf(provider: &Provider, did: Did) -> (LeafKey, CredentialWithKey) {
    let Ok(seed) = provider.random_array();
    let key = SigningKey::from_bytes(&seed);
    let credential = CredentialWithKey {
        credential: BasicCredential::new(did.as_bytes().to_vec()).into(),
        signature_key: key.verifying_key().to_bytes().to_vec().into(),
    };
    (LeafKey(key), credential)
}

fn capabilities() -> Capabilities {
    Capabilities::builder().ciphersuites(vec![SUITE]).build()
}

/// A key package is made for one admin and used once. With an end, a wrong clock could keep a member out.
fn for_ever() -> Lifetime {
    Lifetime::init(0, u64::MAX)
}

fn read_package(provider: &Provider, bytes: &[u8]) -> Option<KeyPackage> {
    let package = KeyPackageIn::tls_deserialize_exact(bytes).ok()?;
    package.validate(provider, ProtocolVersion::Mls10).ok().filter(|package| package.ciphersuite() == SUITE)
}

fn did_of(credential: &Credential) -> Option<Did> {
    Some(Did::from_bytes(credential.serialized_content().try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use keryx_identity::AgentKey;

    use super::*;

    #[test]
    fn members_share_each_epochs_key_and_a_removed_one_cannot_follow() {
        let [ann, bob, eve] = [1, 2, 3].map(|seed| AgentKey::from_seed(&[seed; 32]).did());
        let (bob_state, bob_package) = Mls::package(bob, [2; 32]).unwrap();
        let (eve_state, eve_package) = Mls::package(eve, [3; 32]).unwrap();
        assert!(Mls::is_package_of(bob, &bob_package) && !Mls::is_package_of(eve, &bob_package));

        let admin = Mls::start(ann, [1; 32]).unwrap();
        let added = admin.commit(&[], &[bob_package, eve_package], [4; 32]).unwrap();
        let welcome = added.welcome.unwrap();
        let at_bob = bob_state.join(&welcome, [5; 32]).unwrap();
        let at_eve = eve_state.join(&welcome, [6; 32]).unwrap();
        assert!(at_bob.key == added.entered.key && at_eve.key == added.entered.key);

        let removed = added.entered.state.commit(&[eve], &[], [7; 32]).unwrap();
        let later = at_bob.state.follow(&removed.commit, [8; 32]).unwrap();
        assert!(later.key == removed.entered.key && later.key != at_bob.key);
        assert_eq!(later.members, [ann, bob].into());
        assert!(at_eve.state.follow(&removed.commit, [9; 32]).is_none());
    }
}
