//! What the answering end of a link hands its requests to.

use keryx_messaging::{
    Result,
    channel::{Live, Offer},
};
use keryx_wire::{Ask, Reply, Request, Response};

use super::server::{Client, Responder};

/// Answers what arrives on links.
pub(crate) trait Handler: Send + Sync + 'static {
    /// What it keeps for an open channel.
    type Channel: Send + Sync;
    /// Who asks, on such a channel.
    type Caller: Send;

    /// Accepts an offer of a channel, or gives the response that declines it.
    fn open(&self, client: &Client, id: u64, offer: &Offer) -> Result<(Live, Self::Channel), Response>;

    /// `None` once the channel's agent is no longer served.
    fn caller(&self, client: &Client, channel: &Self::Channel) -> Option<Self::Caller>;

    /// Answers what one agent asks of another.
    fn ask(
        &self,
        caller: Self::Caller,
        ask: Ask,
        responder: &Responder,
    ) -> impl Future<Output = Result<Reply>> + Send;

    /// Answers what another node asks of this one. For a document, `callers` are its open channels.
    fn request(
        &self,
        client: &Client,
        callers: Vec<Self::Caller>,
        request: Request,
    ) -> impl Future<Output = Result<Response>> + Send;
}
