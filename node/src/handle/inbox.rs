//! An agent's inbox.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use keryx_identity::{Did, Timestamp, WebDid};
use keryx_messaging::{
    Code, Content, Error, GroupId, MessageId, Path, Result,
    inbox::{self, Mail},
    store::{Read, Txn},
};

use super::agent::Agent;
use crate::{
    agents::{AgentState, EXPORTED},
    mail::{REPLY_TYPE, files},
    tasks::stopping,
};

const PAGE: usize = 1024;

/// A message in the inbox. It stays there until it is [acknowledged](Agent::acknowledge).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Incoming {
    /// Its id.
    pub id: MessageId,
    /// Its sender, who signed it.
    pub from: Did,
    /// For a message from an ANP agent, the domain name under which that signed it.
    pub from_name: Option<WebDid>,
    /// The local agent that it is for.
    pub to: Did,
    /// When it was sent, by the sender's clock.
    pub sent_at: Timestamp,
    /// The way it came.
    pub path: Path,
    /// The message that it says it answers.
    pub reply_to: Option<MessageId>,
    /// The first message of its thread, which may be itself.
    pub thread: MessageId,
    /// The media type that the sender gave.
    pub content_type: String,
    /// The bytes; none for a file.
    pub body: Bytes,
    /// The file, if it is one.
    pub file: Option<ReceivedFile>,
    /// The group that it was sent to.
    pub group: Option<GroupId>,
    /// The members of that group whom it addresses.
    pub mentions: Vec<Did>,
    /// The vote that it opens or closes.
    pub vote: Option<MessageId>,
    /// The topic of its sender's that it is an event of.
    pub topic: Option<String>,
    /// How many messages in a row, up to this one, programs have written in answer with no person involved.
    pub automatic: u32,
    /// For a question, the JSON Schema that its answer should fit, as the sender gave it.
    pub schema: Option<String>,
}

/// A file that has arrived whole, with every chunk checked.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReceivedFile {
    /// Where it is. It stays after it is acknowledged, to be moved or deleted.
    pub path: PathBuf,
    /// What the sender calls it. This is any text: never use it as a path.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
}

impl Incoming {
    /// The media type of the reply to a durable call: JSON with a `result` or an `error`.
    pub const REPLY: &str = REPLY_TYPE;

    /// The body, if it is text.
    pub fn text(&self) -> Option<&str> {
        if self.file.is_some() { None } else { text_in(&self.content_type, &self.body) }
    }
}

pub(super) fn text_in<'a>(content_type: &str, body: &'a [u8]) -> Option<&'a str> {
    let kind = content_type.split(';').next().unwrap_or_default().trim();
    if kind.starts_with("text/") || kind.ends_with("json") { str::from_utf8(body).ok() } else { None }
}

/// A reader's place in the inbox.
#[derive(Default)]
struct Reader {
    start: u64,
    /// The orders of files that it passed while they were still arriving.
    arriving: Vec<u64>,
}

impl Reader {
    /// `None` at the end of the inbox.
    fn next_page(&mut self, db: &dyn Read, agent: Did) -> Result<Option<Vec<Mail>>> {
        let passed = std::mem::take(&mut self.arriving)
            .into_iter()
            .map(|order| Ok(inbox::mail(db, agent, order)?.map(|mail| (order, mail))));
        let passed: Vec<_> = passed.filter_map(Result::transpose).collect::<Result<_>>()?;
        let new = inbox::unacknowledged(db, agent, self.start, PAGE)?;
        let at_end = new.is_empty();
        self.start = new.last().map_or(self.start, |(order, _)| order + 1);
        let mut page = Vec::new();
        for (order, mail) in passed.into_iter().chain(new) {
            if mail.message.content.file.is_some() && inbox::is_arriving(db, agent, mail.id(agent))? {
                self.arriving.push(order);
            } else {
                page.push(mail);
            }
        }
        Ok((!at_end || !page.is_empty()).then_some(page))
    }
}

/// The first page from the order `start` that has anything but files which are still arriving, without those.
fn whole_messages(db: &dyn Read, agent: Did, mut start: u64, limit: usize) -> Result<Vec<(u64, Mail)>> {
    let mut page = Vec::new();
    while page.is_empty() {
        let next = inbox::unacknowledged(db, agent, start, limit)?;
        let Some((last, _)) = next.last() else { break };
        start = last + 1;
        for (order, mail) in next {
            if mail.message.content.file.is_none() || !inbox::is_arriving(db, agent, mail.id(agent))? {
                page.push((order, mail));
            }
        }
    }
    Ok(page)
}

impl Agent {
    /// The messages that are unacknowledged now, oldest first.
    pub fn unread(&self) -> BoxStream<'static, Result<Incoming>> {
        stream::iter(self.selves()).flat_map(|agent| agent.read_inbox(false)).boxed()
    }

    /// The unacknowledged messages, and then each new one as it arrives. A file comes once it is
    /// whole, which may be after messages that were sent later. It goes on across a change of key.
    pub fn inbox(&self) -> BoxStream<'static, Result<Incoming>> {
        let heirs = stream::unfold(self.clone(), async |agent| {
            agent.closed().await;
            let heir = agent.core().agents.serving(&agent.as_former().await?.successor()?)?;
            let heir = Self::new(agent.node().clone(), heir);
            Some((heir.clone(), heir))
        });
        stream::iter(self.selves())
            .chain(heirs)
            .flat_map_unordered(None, |agent| agent.read_inbox(true))
            .boxed()
    }

    /// One unacknowledged message.
    pub async fn unacknowledged(&self, id: MessageId) -> Result<Incoming> {
        for agent in self.selves() {
            let did = agent.did();
            if !agent.is_exported()
                && let Some(mail) = self.core().store.read(move |db| inbox::waiting(db, did, id)).await?
            {
                return Ok(agent.incoming(mail));
            }
        }
        Err(Code::NotFound
            .because(format_args!("the inbox has no message {id}; it may have been acknowledged")))
    }

    /// Up to `limit` unacknowledged messages, oldest first, each with the cursor to go on `after` it. A page of
    /// large messages is shorter, so only an empty one is the end.
    pub async fn inbox_page(&self, after: Option<&str>, limit: usize) -> Result<Vec<(String, Incoming)>> {
        let selves = self.selves();
        let (first, mut start) = match after {
            None => (0, 0),
            Some(cursor) => {
                let parsed = cursor.rsplit_once('.').and_then(|(key, order)| {
                    let first = selves.iter().position(|agent| agent.did().to_string() == key)?;
                    Some((first, order.parse::<u64>().ok()?.checked_add(1)?))
                });
                parsed.ok_or_else(|| Code::InvalidInput.because("this is no cursor of the agent's inbox"))?
            }
        };
        for agent in selves.into_iter().skip(first).filter(|agent| !agent.is_exported()).collect::<Vec<_>>() {
            let did = agent.did();
            let read = move |db: &dyn Read| whole_messages(db, did, start, limit.min(PAGE));
            let page = self.core().store.read(read).await?;
            if !page.is_empty() {
                let line = |(order, mail)| (format!("{did}.{order}"), agent.incoming(mail));
                return Ok(page.into_iter().take(limit).map(line).collect());
            }
            start = 0;
        }
        Ok(Vec::new())
    }

    /// Takes messages out of the inbox, all or none, and tells their senders that they were processed.
    pub async fn acknowledge(&self, ids: impl IntoIterator<Item = MessageId>) -> Result<()> {
        let core = self.core().clone();
        let ids = Vec::from_iter(ids);
        let now = self.core().store.clock.latest();
        let selves: Vec<_> = self.selves().iter().map(|agent| agent.state.clone()).collect();
        let rule = move |txn: &mut Txn<'_>| -> Result<Vec<(Arc<AgentState>, Did)>> {
            selves.iter().try_for_each(|owner| owner.ensure_serving())?;
            let mut take = |id| {
                let mut tries = selves
                    .iter()
                    .map(|owner| Ok((owner.clone(), inbox::acknowledge(txn, owner.did, id, now)?.from)));
                let first = tries.next().unwrap_or_else(|| Err(stopping()));
                first.or_else(|error| tries.find(Result::is_ok).unwrap_or(Err(error)))
            };
            ids.iter().map(|id| take(*id)).collect()
        };
        let announce = move |taken: &Vec<(Arc<AgentState>, Did)>| {
            for (owner, sender) in taken {
                owner.acknowledged.fetch_add(1, Ordering::Relaxed);
                core.mail.wake(owner, *sender);
            }
        };
        self.core().store.write_then(rule, announce).await.map(drop)
    }

    /// Its mail went with it, and reading that here as well would have it handled twice.
    fn is_exported(&self) -> bool {
        self.state.retired().is_some_and(|reason| reason.starts_with(EXPORTED))
    }

    fn read_inbox(&self, follow: bool) -> BoxStream<'static, Result<Incoming>> {
        let start = (self.clone(), self.state.inbox.subscribe(), Reader::default());
        let pages = stream::try_unfold(start, move |(mut agent, mut arrivals, mut reader)| async move {
            if agent.is_exported() {
                return Ok(None);
            }
            let did = agent.did();
            loop {
                arrivals.mark_unchanged();
                let page;
                (page, reader) =
                    agent.core().store.read(move |db| Ok((reader.next_page(db, did)?, reader))).await?;
                if let Some(page) = page {
                    let page: Vec<_> = page.into_iter().map(|mail| Ok(agent.incoming(mail))).collect();
                    return Ok(Some((stream::iter(page), (agent, arrivals, reader))));
                }
                if !follow {
                    return Ok::<_, Error>(None);
                }
                let arrival = async { arrivals.changed().await.map_err(|_| stopping()) };
                let Err(error) = agent.state.tasks.guard(arrival).await else { continue };
                match agent.as_former().await {
                    Some(former) => (arrivals, agent) = (former.state.inbox.subscribe(), former),
                    // A former self has been removed, and its heir goes on.
                    None if agent.successor().is_some() => return Ok(None),
                    None => return Err(error),
                }
            }
        });
        pages.try_flatten().boxed()
    }

    pub(super) fn incoming(&self, mail: Mail) -> Incoming {
        let to = self.did();
        let id = mail.id(self.did());
        let Mail { from, path, message, in_group, .. } = mail;
        let Content { content_type, body, reply_to, thread, file, sender, topic, automatic, schema, .. } =
            message.content;
        let file = file.map(|manifest| ReceivedFile {
            path: files::received_path(&self.core().home, to, id),
            name: manifest.name,
            size: manifest.size,
        });
        Incoming {
            id,
            from,
            from_name: if path == Path::Https { sender } else { None },
            to,
            sent_at: message.sent_at,
            path,
            reply_to,
            thread: thread.unwrap_or(id),
            content_type,
            body: body.into(),
            file,
            group: in_group.as_ref().map(|in_group| in_group.group),
            vote: in_group.as_ref().and_then(|in_group| in_group.vote),
            mentions: in_group.map(|in_group| in_group.mentions).unwrap_or_default(),
            topic,
            automatic: automatic.unwrap_or(0),
            schema,
        }
    }
}
