//! An agent's history: looking messages up, marking them as read, and deleting them.

mod deletion;
mod entry;
mod query;

use std::collections::{BTreeSet, HashMap};

pub use deletion::{Deleted, Deletion};
pub use entry::{Direction, HistoryEntry, HistoryFile};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use keryx_identity::{Address, Did, Hash, Notice, Presentation};
pub use keryx_messaging::history::{Chat, Place as HistoryCursor};
use keryx_messaging::{
    Code, Error, MessageId, Result,
    history::{self, Place, ReadMarks, Toward},
    store::{Read, Txn},
};
pub use query::HistoryQuery;

use super::{agent::Agent, inbox::Incoming};
use crate::trust::NOTICES;

/// What a list of conversations shows of a last message.
const PREVIEW_BYTES: usize = 1024;
/// Conversations in one page.
const MOST_CONVERSATIONS: usize = 1000;

/// One agent's history as a whole.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryStatus {
    /// Whether new messages are kept.
    pub is_on: bool,
    /// How many messages it has.
    pub messages: u64,
    /// What they count against the [limits](crate::Limits::history_bytes).
    pub bytes: u64,
    /// How many of them have not been [marked as read](Agent::mark_read).
    pub unread: u64,
    /// Changes whenever one of the above does.
    pub revision: u64,
}

/// The messages between an agent and one other, or one group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversation {
    /// How many messages it has.
    pub messages: u64,
    /// How many of them have not been [marked as read](Agent::mark_read).
    pub unread: u64,
    /// The group's name, while the agent knows the group.
    pub group_name: Option<String>,
    /// Its last message, with at most 1 KiB of its body.
    pub last: HistoryEntry,
}

impl Agent {
    /// The messages that were sent and received, oldest first.
    pub fn history(&self, query: HistoryQuery) -> BoxStream<'static, Result<HistoryEntry>> {
        let agent = self.current();
        let pages = async move {
            let places = agent.find(query).await?;
            Ok::<_, Error>(stream::try_unfold((agent, places, 0), |(agent, places, start)| async move {
                if start == places.len() {
                    return Ok::<_, Error>(None);
                }
                let (used, page) = agent.load(&places[start..]).await?;
                Ok(Some((stream::iter(page).map(Ok::<_, Error>), (agent, places, start + used))))
            }))
        };
        stream::once(pages).try_flatten().try_flatten().boxed()
    }

    /// One message of its history.
    pub async fn history_entry(&self, id: MessageId) -> Result<HistoryEntry> {
        let agent = self.current();
        let places = agent.places_of(id).await?;
        agent.load(&places).await?.1.pop().ok_or_else(|| missing(id))
    }

    /// The last `count` messages before this one in its conversation, oldest first.
    pub async fn conversation_of(&self, message: &Incoming, count: usize) -> Result<Vec<HistoryEntry>> {
        let mut query = HistoryQuery::default().with(chat_of(message));
        if let Some(place) = self.current().places_of(message.id).await?.first() {
            query = query.before(*place);
        }
        self.history(query.limit(count)).try_collect().await
    }

    /// Up to `limit` conversations and at most 1,000, newest first, from the first whose last message is `before` a cursor.
    pub async fn conversations(
        &self,
        before: Option<HistoryCursor>,
        limit: usize,
    ) -> Result<Vec<Conversation>> {
        let agent = self.current();
        agent.tidy_history().await?;
        let did = agent.did();
        let home = self.core().home.clone();
        let read = move |db: &dyn Read| {
            let mut marks = ReadMarks::of(db, did)?;
            let mut page = Vec::new();
            for (chat, summary) in history::conversations(db, did, before, limit.min(MOST_CONVERSATIONS))? {
                let Some(mut last) =
                    HistoryEntry::read(db, &home, &mut marks, &mut HashMap::new(), did, summary.last)?
                else {
                    continue;
                };
                let end = match str::from_utf8(&last.body) {
                    Ok(text) => text.floor_char_boundary(PREVIEW_BYTES),
                    Err(_) => last.body.len().min(PREVIEW_BYTES),
                };
                // A slice would keep the whole body in memory.
                last.body = last.body[..end].to_vec().into();
                last.schema = None;
                let group_name = match chat {
                    Chat::Group(group) => keryx_groups::group(db, did, group).ok().map(|info| info.name),
                    Chat::Peer(_) => None,
                };
                page.push(Conversation {
                    messages: summary.messages,
                    unread: summary.unread,
                    group_name,
                    last,
                });
            }
            Ok(page)
        };
        self.core().store.read(read).await
    }

    /// Notes that a person has seen a conversation, `through` one message or to its end. Returns how many of its
    /// messages stay unread. It [acknowledges](Self::acknowledge) none, so a program still gets them all.
    pub async fn mark_read(&self, chat: Chat, through: Option<HistoryCursor>) -> Result<u64> {
        let agent = self.current();
        let chats = agent.under_every_key(chat).await?;
        agent.tidy_history().await?;
        let did = agent.did();
        let mark = move |txn: &mut Txn<'_>| -> Result<u64> {
            chats.iter().map(|chat| history::mark_read(txn, did, *chat, through)).sum()
        };
        self.core().store.write(mark).await
    }

    /// Whether history is on, and how much it has.
    pub async fn history_status(&self) -> Result<HistoryStatus> {
        let agent = self.current();
        agent.tidy_history().await?;
        let did = agent.did();
        let history::Status { is_on, messages, bytes, unread, revision } =
            self.core().store.peek(move |db| history::status(db, did)).await?;
        Ok(HistoryStatus { is_on, messages, bytes, unread, revision })
    }

    /// Starts or stops keeping new messages. Those that are kept stay until they are deleted or too old.
    pub async fn set_history(&self, is_on: bool) -> Result<()> {
        let state = self.current().serving()?.clone();
        let turn = move |txn: &mut Txn<'_>| {
            state.ensure_serving()?;
            history::turn(txn, state.did, is_on, Hash::from_bytes(rand::random()))
        };
        self.core().store.write(turn).await
    }

    /// The conversation that a person means by a group's id, a DID, a name, a nickname or else a group's name.
    pub async fn chat(&self, text: &str) -> Result<Chat> {
        if let Ok(group) = text.parse() {
            return Ok(Chat::Group(group));
        }
        let address =
            text.parse::<Address>().map_err(Error::from).and_then(|address| self.core().spell_out(&address));
        match address {
            Ok(Address::Key(did)) => return Ok(Chat::Peer(did)),
            Ok(Address::Web(ref name)) => {
                let outsider = Chat::Peer(name.stand_in());
                if !self.current().find(HistoryQuery::default().with(outsider).limit(1)).await?.is_empty() {
                    return Ok(outsider);
                }
            }
            _ => {}
        }
        match self.current().group(text).await {
            Err(error) if error.code() == Code::NotFound => {
                Ok(Chat::Peer(self.node().key_of(&address?).await?))
            }
            group => Ok(Chat::Group(group?.id())),
        }
    }

    /// The agent under the key that it has now, which has its history.
    fn current(&self) -> Self {
        Self::new(self.node().clone(), self.core().agents.heir(&self.state))
    }

    async fn tidy_history(&self) -> Result<()> {
        crate::history::tidy(&self.core().store, &self.core().config.limits, Some(self.did())).await
    }

    /// A peer that changes its key stays one conversation.
    async fn under_every_key(&self, chat: Chat) -> Result<Vec<Chat>> {
        let Chat::Peer(did) = chat else { return Ok(vec![chat]) };
        let named = self.state.profile().settings.policy.keys();
        let read = move |db: &dyn Read| {
            let mut keys = BTreeSet::from_iter(with_successors(db, did)?);
            for key in named {
                let line = with_successors(db, key)?;
                if line.contains(&did) {
                    keys.extend(line);
                }
            }
            Ok(keys.into_iter().map(Chat::Peer).collect())
        };
        self.core().store.read(read).await
    }

    async fn places_of(&self, id: MessageId) -> Result<Vec<Place>> {
        self.tidy_history().await?;
        let did = self.did();
        self.core().store.read(move |db| history::place_of(db, did, id)).await
    }

    /// The places of the messages that a query asks for, oldest first.
    async fn find(&self, query: HistoryQuery) -> Result<Vec<Place>> {
        let search = query.parsed_search()?;
        if query.limit == Some(0) {
            return Ok(Vec::new());
        }
        let Some(places) = query.places() else { return Ok(Vec::new()) };
        let chats = match query.chat {
            Some(chat) => self.under_every_key(chat).await?,
            None => Vec::new(),
        };
        self.tidy_history().await?;
        let filter = history::Filter { chats, thread: query.thread, words: search.words.clone(), places };
        let toward = if query.after.is_some() { Toward::Newer } else { Toward::Older };
        let limit = query.limit.unwrap_or(usize::MAX);
        let did = self.did();
        let read = move |db: &dyn Read| {
            let mut found = Vec::new();
            history::find(db, did, &filter, toward, &mut |place| {
                if !search.needs_text()
                    || history::row(db, did, place)?.is_some_and(|row| search.accepts(&row.content))
                {
                    found.push(place);
                }
                Ok(found.len() < limit)
            })?;
            found.sort();
            Ok(found)
        };
        self.core().store.read(read).await
    }
}

/// A key, and those that are known to have replaced it in turn.
fn with_successors(db: &dyn Read, mut key: Did) -> Result<Vec<Did>> {
    let mut line = vec![key];
    while line.len() <= Presentation::MAX_LINEAGE
        && let Some(successor) =
            NOTICES.get(db, &key)?.and_then(|bytes| Notice::verify(bytes).ok()?.successor)
    {
        key = successor;
        line.push(key);
    }
    Ok(line)
}

fn chat_of(message: &Incoming) -> Chat {
    let peer = || message.from_name.as_ref().map_or(message.from, |name| name.stand_in());
    message.group.map_or_else(|| Chat::Peer(peer()), Chat::Group)
}

fn missing(id: MessageId) -> Error {
    Code::NotFound.because(format_args!("the history has no message {id}"))
}
