//! The asking end of an encrypted channel between two agents.

use std::sync::Arc;

use keryx_identity::{Hash, cbor};
use keryx_messaging::{
    Result,
    channel::{Opener, Sealer},
};
use keryx_wire::{Ask, Request};
use parking_lot::Mutex;

use super::client::{Exchange, Link, RequestSlot};

pub(crate) struct Channel {
    pub(crate) id: u64,
    pub(crate) prekey: Hash,
    /// The hash of the presentation that was sent on it.
    pub(crate) presentation: Hash,
    pub(crate) sealer: Mutex<Sealer>,
    pub(crate) opener: Arc<Mutex<Opener>>,
}

impl Channel {
    pub(crate) async fn start(&self, link: &Arc<Link>, place: RequestSlot, ask: &Ask) -> Result<Exchange> {
        let seal =
            |id| Ok((Request::Sealed(self.id, self.sealer.lock().seal(id, ask)?), Some(self.opener.clone())));
        link.start(place, cbor::size_of(ask), seal).await
    }
}
