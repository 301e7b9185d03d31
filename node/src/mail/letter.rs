//! Mail to and from ANP agents outside the network: what the node hands to the bridge, and what it remembers.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use keryx_identity::{Did, Timestamp, WebDid, WebDocument};
use keryx_messaging::{MessageId, Result};
use serde::{Deserialize, Serialize};

use crate::{bridge::Storage, web::RequestSigner};

const ORIGINS: &str = "outside.origins";
/// Outsiders' names, by the keys that stand in for them.
const NAMES: &str = "outside.names";
/// A month to reply in, and as long again as a reply can wait in the outbox.
const REMEMBERED: Duration = Duration::from_hours(60 * 24);

/// Takes the outbox's messages to agents outside the network.
pub trait Carrier: Send + Sync + 'static {
    /// Makes one try, and succeeds once the recipient's server has accepted the message.
    ///
    /// The node tries again after an error that allows [retrying](crate::Error::retry), which must mean that nothing
    /// arrived, and after [`OutcomeUnknown`](crate::Code::OutcomeUnknown). Any other error is a refusal.
    fn carry<'a>(&'a self, letter: &'a Letter) -> BoxFuture<'a, Result<()>>;
}

/// One message for a [`Carrier`]. Of those from one sender to one recipient, it has one at a time.
#[derive(Debug)]
#[non_exhaustive]
pub struct Letter {
    /// Its id, the same at each try.
    pub id: MessageId,
    /// When it was queued.
    pub sent_at: Timestamp,
    /// Its sender.
    pub signer: RequestSigner,
    /// The sender's storage.
    pub storage: Storage,
    /// New each time that the sender is loaded. Its storage may have been put back to an earlier state in between.
    pub run: u64,
    /// The recipient's current document.
    pub recipient: Arc<WebDocument>,
    /// The media type of the body.
    pub content_type: String,
    /// The bytes.
    pub body: Bytes,
    /// The message that it answers, by the id that the recipient knows.
    pub reply_to: Option<String>,
    /// That message's conversation.
    pub conversation: Option<String>,
}

/// What an outsider says of its message, besides the content.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Labels {
    /// Its own id for the message.
    pub id: Option<String>,
    /// Its own id for the conversation.
    pub conversation: Option<String>,
    /// The agent's message that it answers.
    pub reply_to: Option<MessageId>,
}

/// Where a message in the inbox came from, so that a reply finds its way back.
#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) key: Did,
    pub(crate) name: WebDid,
    pub(crate) labels: Labels,
}

impl Origin {
    pub(crate) async fn of(storage: &Storage, id: MessageId) -> Result<Option<Self>> {
        storage.get(ORIGINS, &id.to_string()).await
    }

    pub(crate) async fn keep(self, storage: &Storage, id: MessageId) -> Result<()> {
        let storage = storage.charged_to(self.key);
        let kept = storage.write(move |rows| {
            if self.key == self.name.stand_in() {
                rows.put(NAMES, &self.key.to_string(), Some(REMEMBERED), self.name.clone())?;
            }
            rows.put(ORIGINS, &id.to_string(), Some(REMEMBERED), self)
        });
        kept.await
    }

    /// The name that a key stands in for, if the inbox or the outbox has shown that key lately.
    pub(crate) async fn name_of(storage: &Storage, key: Did) -> Result<Option<WebDid>> {
        storage.get(NAMES, &key.to_string()).await
    }

    pub(crate) async fn keep_name(storage: &Storage, name: &WebDid) -> Result<()> {
        let key = name.stand_in();
        storage.charged_to(key).put(NAMES, &key.to_string(), Some(REMEMBERED), name.clone()).await
    }
}
