//! An agent's secrets, and their form in a key file.

use keryx_identity::{AgentKey, Timestamp, cbor};
use keryx_messaging::channel::{Local, PrekeyChain, Prekeys};
use minicbor::{Decode, Encode};
use zeroize::{Zeroize, Zeroizing};

/// An agent's secrets. They stay out of the database, which does not erase what it deletes.
#[derive(Debug, Clone)]
pub(crate) struct Secrets {
    pub(crate) key: AgentKey,
    pub(crate) prekeys: Prekeys,
}

#[derive(Encode, Decode)]
#[cbor(map)]
struct KeyFile {
    #[cbor(n(0), with = "minicbor::bytes")]
    seed: [u8; 32],
    #[n(1)]
    prekeys: Vec<(u32, minicbor::bytes::ByteArray<32>)>,
    #[n(2)]
    schedule: (u32, Timestamp, u32),
}

impl Drop for KeyFile {
    fn drop(&mut self) {
        self.seed.zeroize();
        self.prekeys.iter_mut().for_each(|(_, secret)| secret.zeroize());
    }
}

impl Secrets {
    pub(crate) fn generate() -> Self {
        Self { key: AgentKey::generate(), prekeys: Prekeys::generate(Timestamp::now()) }
    }

    /// The agent as the channel code wants it.
    pub(crate) fn local<'a>(&'a self, network: &'a str) -> Local<'a> {
        Local { network, key: &self.key, prekeys: self.prekeys.chains() }
    }

    pub(crate) fn encode(&self) -> Zeroizing<Vec<u8>> {
        let chains = self.prekeys.chains();
        let prekeys = chains.iter().map(|chain| (chain.epoch(), (*chain.secret()).into())).collect();
        // Sized in advance, as growing would leave copies behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(96 + 48 * chains.len()));
        cbor::append(
            &KeyFile { seed: *self.key.seed(), prekeys, schedule: self.prekeys.schedule() },
            &mut bytes,
        );
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let file: KeyFile = cbor::from_slice(bytes).ok()?;
        let chains =
            file.prekeys.iter().map(|(epoch, secret)| PrekeyChain::from_secret(*epoch, secret)).collect();
        Some(Self {
            key: AgentKey::from_seed(&file.seed),
            prekeys: Prekeys::from_parts(chains, file.schedule)?,
        })
    }
}
