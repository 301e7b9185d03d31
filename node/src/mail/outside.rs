//! A courier's work for a recipient outside the network: one message at a time, through the [`Carrier`](super::Carrier).

use std::sync::Arc;

use keryx_identity::{Address, Did, WebDid, WebDocument};
use keryx_messaging::{
    Code, Error, Message, Outcome, Path, Receipt, Result, outbox,
    store::{Read, Txn},
};

use super::{Letter, Mail, Origin, courier::Courier};
use crate::agents::AgentState;

/// See [`Letter::run`].
struct Run(u64);

impl Default for Run {
    fn default() -> Self {
        Self(rand::random())
    }
}

/// The name of the recipient of a queued message, if that is outside the network.
pub(super) fn name(db: &dyn Read, from: Did, to: Did, message: &Message) -> Result<Option<WebDid>> {
    Ok(outbox::entry(db, from, message.position.id(&from, &to))?.to_name)
}

/// Why an agent cannot write to an outsider.
pub(crate) fn nameless() -> Error {
    Code::InvalidInput.because(
        "an ANP agent takes messages only from a domain name; give this agent one with `keryx agent domain`",
    )
}

impl Courier {
    /// Settles the first message, or fails with the reason why it must wait.
    pub(super) async fn carry(&self, mail: &Arc<Mail>, agent: &Arc<AgentState>, name: WebDid) -> Result<()> {
        let from = agent.did;
        let to = self.to;
        let document = mail.trust.names.current(&Address::Web(name)).await;
        // From here on a cancellation waits for the outcome.
        let open = move |txn: &mut Txn<'_>| {
            outbox::open_live(txn, from, to)?;
            let first = outbox::batch(txn, from, to, 0)?.0.into_iter().next();
            let with_entry = |message: Message| {
                outbox::entry(txn, from, message.position.id(&from, &to)).map(|entry| (message, entry))
            };
            first.map(with_entry).transpose()
        };
        let Some((message, entry)) = mail.store.write(open).await? else {
            return self.settle(mail, agent, move |txn| outbox::close_live(txn, from, to, 0)).await;
        };
        let position = message.position;
        let tried = match document {
            // One that had never left was cancelled at once.
            _ if message.is_placeholder() => Ok(Outcome::Refused(Code::OutcomeUnknown.because(
                "it is no longer being sent, but may have arrived: ANP cannot take a message back",
            ))),
            _ if message.expires <= mail.store.clock.earliest() => Ok(Outcome::Expired),
            Ok(document) => mail.hand_to_carrier(agent, &entry, message, document).await,
            Err(error) if error.code() == Code::Revoked => Ok(Outcome::Refused(error)),
            // A name that is down cannot be told from one that is gone.
            Err(error) => Err(Code::Unreachable.because(error.message())),
        };
        let may_have_arrived = !tried.as_ref().is_err_and(Error::retry);
        let offered = if may_have_arrived { entry.order + 1 } else { 0 };
        let receipt = tried.clone().ok().map(|outcome| Receipt { position, outcome, path: None });
        let close = move |txn: &mut Txn<'_>| {
            let mut changed = outbox::apply(txn, from, to, receipt.as_slice(), Path::Https)?;
            changed.extend(outbox::close_live(txn, from, to, offered)?);
            Ok(changed)
        };
        self.settle(mail, agent, close).await?;
        tried.map(|_| self.worked())
    }
}

impl Mail {
    async fn hand_to_carrier(
        &self,
        agent: &Arc<AgentState>,
        entry: &outbox::Entry,
        message: Message,
        recipient: Arc<WebDocument>,
    ) -> Result<Outcome> {
        let carrier = self.carrier.get();
        let carrier =
            carrier.ok_or_else(|| Code::Unreachable.because("the node's gateway is not running"))?;
        // After a change of key, the name and the storage are the heir's.
        let sender = self.agents.heir(agent);
        let Some(signer) = sender.request_signer() else { return Ok(Outcome::Refused(nameless())) };
        let storage = self.agents.storage(sender.did);
        let content = message.content;
        let origin = match content.reply_to {
            Some(id) => Origin::of(&storage, id).await?,
            None => None,
        };
        let labels = match origin {
            Some(origin) if entry.to_name.as_ref() == Some(&origin.name) => origin.labels,
            _ => super::Labels::default(),
        };
        let letter = Letter {
            id: entry.id,
            sent_at: entry.sent_at,
            signer,
            storage,
            run: sender.extension::<Run>().0,
            recipient,
            content_type: content.content_type,
            body: content.body.into(),
            reply_to: labels.id.or_else(|| content.reply_to.map(|id| id.to_string())),
            conversation: labels.conversation,
        };
        match carrier.carry(&letter).await {
            Ok(()) => Ok(Outcome::Delivered),
            Err(error) if error.retry() || error.code() == Code::OutcomeUnknown => Err(error),
            Err(error) => Ok(Outcome::Refused(error)),
        }
    }
}
