//! Sealing a parcel and handing it to one mailbox.

use std::sync::Arc;

use keryx_identity::{Blob, Did, Hash, Timestamp, cbor};
use keryx_messaging::{
    Code, Error, Message, Parcel, Result,
    channel::{Envelope, Letter},
    outbox::{self, Lane, Replacement, Sealed},
    store::{Table, Txn},
};
use keryx_wire::{Request, Response, unexpected};

use super::Mail;
use crate::{address::Peer, agents::AgentState, link::Link, net::KnownRecord};

/// The second try is with the record that the mailbox has answered with.
const TRIES: usize = 2;
/// By local agent and peer, the token that the peer gave for its mailboxes.
pub(crate) const TOKENS: Table<(Did, Did), Hash> = Table::inherited(0x48);

/// The way from a local agent to one mailbox of a recipient.
pub(crate) struct Route<'a> {
    mail: &'a Arc<Mail>,
    agent: &'a AgentState,
    recipient: Arc<KnownRecord>,
    link: Arc<Link>,
    token: Option<Hash>,
}

impl<'a> Route<'a> {
    pub(crate) async fn open(
        mail: &'a Arc<Mail>,
        agent: &'a AgentState,
        recipient: Arc<KnownRecord>,
        mailbox: &Peer,
    ) -> Result<Self> {
        let link = mail.links.get(mailbox).await?;
        let pair = (agent.did, recipient.did());
        let token = mail.store.peek(move |db| TOKENS.get(db, &pair)).await?;
        Ok(Self { mail, agent, recipient, link, token })
    }

    /// Has the mailbox sync receipts or a chunk. Returns the envelope's digest.
    pub(crate) async fn leave(
        mut self,
        parcel: Parcel,
        expires: Timestamp,
        rest_of_file: Option<u64>,
    ) -> Result<Hash> {
        let letter = self.letter(parcel).await?;
        for _ in 0..TRIES {
            let (digest, envelope) = self.seal(&letter, expires).await?;
            match self.link.request(Request::Deposit(envelope, expires, rest_of_file, self.token)).await? {
                Response::Done => return Ok(digest),
                Response::Outdated(record) => self.learn(record)?,
                _ => return Err(unexpected()),
            }
        }
        Err(other_prekey())
    }

    /// Has the mailbox sync the lane's last batch, or else a replacement. The outbox knows of the envelope
    /// before it leaves. `None` if a message has been cancelled meanwhile, and nothing was sent.
    pub(super) async fn leave_messages(
        mut self,
        lane: &Lane,
        messages: Vec<Message>,
        replacement: Option<&Replacement>,
    ) -> Result<Option<(Sealed, Response)>> {
        // As long as anything before it lasts: an expired message still closes its gap.
        let Some(expires) = messages.last().map(|last| last.link().until) else { return Ok(None) };
        let letter = self.letter(Parcel { messages, ..Parcel::default() }).await?;
        for _ in 0..TRIES {
            let (digest, envelope) = self.seal(&letter, expires).await?;
            let Some(sealed) = self.note(lane.clone(), replacement.cloned(), digest).await? else {
                return Ok(None);
            };
            let request = match replacement {
                Some(replacement) => Request::Replace((replacement.old.digest, envelope, self.token)),
                None => Request::Deposit(envelope, expires, None, self.token),
            };
            match self.link.request(request).await {
                Ok(Response::Outdated(record)) => {
                    self.forget(lane.clone(), sealed, true).await?;
                    self.learn(record)?;
                }
                Ok(response) => return Ok(Some((sealed, response))),
                Err(error) => {
                    self.forget(lane.clone(), sealed, is_refusal(&error)).await?;
                    return Err(error);
                }
            }
        }
        Err(other_prekey())
    }

    async fn note(
        &self,
        lane: Lane,
        replacement: Option<Replacement>,
        digest: Hash,
    ) -> Result<Option<Sealed>> {
        let rule = move |txn: &mut Txn<'_>| match replacement {
            Some(replacement) => outbox::sealed_replacement(txn, &lane, &replacement, digest),
            None => outbox::sealed(txn, &lane, digest),
        };
        self.mail.store.write(rule).await
    }

    async fn forget(&self, lane: Lane, sealed: Sealed, was_refused: bool) -> Result<()> {
        let rule = move |txn: &mut Txn<'_>| {
            if was_refused {
                outbox::turned_away(txn, &lane, &sealed);
                return Ok(());
            }
            outbox::unaccounted(txn, &lane, &sealed)
        };
        self.mail.store.write(rule).await
    }

    async fn letter(&self, parcel: Parcel) -> Result<Arc<Letter>> {
        Ok(Arc::new(Letter {
            record: self.agent.known().await?.record.bytes().clone(),
            parcel: Parcel { token: self.agent.token_for(self.recipient.did()), ..parcel },
            presentation: self.agent.profile().card.presentation.clone(),
        }))
    }

    /// Returns the envelope with its digest.
    async fn seal(&self, letter: &Arc<Letter>, expires: Timestamp) -> Result<(Hash, Blob)> {
        let mail = self.mail.clone();
        let secrets = self.agent.secrets();
        let recipient = self.recipient.clone();
        let letter = letter.clone();
        let seal = move || {
            let envelope =
                Envelope::seal(secrets.local(&mail.config.network), recipient.remote(), &letter, expires)?;
            let envelope = Blob::from(cbor::to_vec(&envelope));
            Ok((Hash::of(&envelope), envelope))
        };
        self.mail.tasks.blocking(seal).await
    }

    fn learn(&mut self, record: Blob) -> Result<()> {
        let did = self.recipient.did();
        self.mail.resolver.learn_bytes(did, record, self.link.scope)?;
        // The best of all that are known, so that a host cannot push an older prekey.
        if let Some(best) = self.mail.resolver.cached(did) {
            self.recipient = best;
        }
        Ok(())
    }
}

/// Whether the error says that the mailbox has kept nothing. After any other, it may have.
fn is_refusal(error: &Error) -> bool {
    matches!(
        error.code(),
        Code::MailboxFull | Code::NotFound | Code::Refused | Code::TooLarge | Code::NotUnderstood
    )
}

fn other_prekey() -> Error {
    Code::Unreachable.because(
        "its encryption key for the agent differs from that of the agent's newest record; try again later",
    )
}
