//! Opening a live channel on a link, in one round trip.

use std::sync::Arc;

use keryx_identity::{Presentation, Timestamp};
use keryx_messaging::{Code, Result, channel};
use keryx_wire::{Ask, Reply, Request, Response, unexpected};
use parking_lot::Mutex;

use super::{Sessions, unreachable};
use crate::{
    agents::AgentState,
    link::{Channel, Event, Link},
    net::KnownRecord,
};

/// An offer holds an encapsulated key and a signature.
const OFFER_BYTES: usize = 2048;

/// What a channel is opened for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A call or mail, for which the other node checks the sender's key. It is told, and begins at once.
    Request,
    /// Anything else, such as a group's packets, whose senders are checked at a pace of their own.
    Other,
}

impl Sessions {
    pub(super) async fn handshake(
        &self,
        agent: &AgentState,
        known: &KnownRecord,
        link: &Arc<Link>,
        purpose: Purpose,
    ) -> Result<Channel> {
        let secrets = agent.secrets();
        let mut ends = None;
        let offer = |id| {
            let local = secrets.local(&self.config.network);
            let (offer, live) =
                channel::open_live(local, known.remote(), link.binding, id, Timestamp::now())?;
            let opener = Arc::new(Mutex::new(live.opener));
            ends = Some((live.sealer, opener.clone()));
            Ok((Request::Open(offer), Some(opener)))
        };
        let mut opening = link.start(link.place().await?, OFFER_BYTES, offer).await?;
        let (sealer, opener) = ends.ok_or_else(unexpected)?;
        let profile = agent.profile();
        let channel = Channel {
            id: opening.id,
            prekey: known.prekey,
            presentation: profile.presentation_hash,
            sealer: Mutex::new(sealer),
            opener,
        };
        let presentation = &profile.card.presentation;
        let mut presenting = None;
        if purpose == Purpose::Request || *presentation != Presentation::default() {
            let ask = Ask::Present(presentation.clone(), (purpose == Purpose::Request).then_some(true));
            presenting = Some(channel.start(link, link.place().await?, &ask).await?);
        }
        match opening.next().await? {
            // A reply that opens proves that the other end holds the agent's prekey.
            Event::Reply(Reply::Done) => {
                if let Some(mut presenting) = presenting {
                    presenting.next().await?;
                }
                Ok(channel)
            }
            Event::Plain(Response::Outdated(record)) => {
                self.resolver.learn_bytes(known.did(), record, link.scope)?;
                Err(Code::Unreachable.because("the agent has changed its prekey"))
            }
            Event::Plain(Response::Failed(error)) | Event::Reply(Reply::Failed(error)) => {
                Err(unreachable(&error))
            }
            _ => Err(unexpected()),
        }
    }
}
