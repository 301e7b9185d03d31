//! What a testnet's misbehaving node says in Kademlia.

use keryx_discovery::AgentRecord;
use keryx_identity::{AgentKey, Signed};
use keryx_messaging::Result;
use libp2p::kad::{ConnectionType, K_VALUE, KadPeer};

use super::dht::HandlerOrder;
use crate::{address, hooks::Misbehaviour};

#[derive(Default)]
pub(super) struct DhtMisbehaviour {
    forges: bool,
    accomplices: Vec<KadPeer>,
}

impl DhtMisbehaviour {
    pub(super) fn new(misbehaviour: &Misbehaviour) -> Result<Self> {
        let named = misbehaviour.accomplices.iter().take(K_VALUE.get()).map(|text| {
            let (node_id, address) = address::parse_peer(text)?;
            Ok(KadPeer { node_id, multiaddrs: vec![address], connection_ty: ConnectionType::Connected })
        });
        Ok(Self { forges: misbehaviour.forges, accomplices: named.collect::<Result<_>>()? })
    }

    pub(super) fn falsify(&self, response: &mut HandlerOrder) {
        if let HandlerOrder::FindNodeRes { closer_peers, .. }
        | HandlerOrder::GetRecordRes { closer_peers, .. } = response
            && !self.accomplices.is_empty()
        {
            closer_peers.clone_from(&self.accomplices);
        }
        if let HandlerOrder::GetRecordRes { record: Some(record), .. } = response
            && self.forges
            && rand::random()
            && let Some(forged) = forge(&record.value)
        {
            record.value = forged;
        }
    }
}

/// A later record under another key, which half of the time claims to be the agent's.
fn forge(bytes: &[u8]) -> Option<Vec<u8>> {
    let real = Signed::<AgentRecord>::from_trusted(bytes.into()).ok()?;
    let key = AgentKey::generate();
    let later = AgentRecord { sequence: real.sequence + 3_600_000, ..(*real).clone() };
    let mut forged = Signed::new(&key, later).bytes().to_vec();
    if rand::random() {
        let signer = forged.windows(32).position(|window| window == key.did().as_bytes())?;
        forged[signer..signer + 32].copy_from_slice(real.signer().as_bytes());
    }
    Some(forged)
}
