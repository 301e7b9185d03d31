//! Deleting messages from a history, with their files and their copies in groups' logs.

use std::{collections::BTreeSet, fs, path::PathBuf};

use futures::{StreamExt, TryStreamExt, future::ready};
use keryx_io::file::{absent_is_none, io_error};
use keryx_messaging::{
    Code, Error, MessageId, Result,
    history::{self, Chat, Place, Removed},
    inbox,
    store::Txn,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HistoryQuery, chat_of, missing};
use crate::{
    handle::{agent::Agent, inbox::Incoming},
    mail::files,
};

/// As many as one transaction deletes.
const AT_ONCE: usize = 1024;

/// What to [delete](Agent::delete_history).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deletion {
    /// One message.
    Message(MessageId),
    /// One conversation.
    Conversation(Chat),
    /// Every message.
    All,
}

/// What came of a deletion.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Deleted {
    /// How many messages the history has lost.
    pub deleted: u64,
    /// How many of those are unacknowledged, and so are still in the inbox with their files.
    pub in_inbox: u64,
}

impl Agent {
    /// Deletes messages from this agent's history, and the files that came with them. Others keep their copies, and
    /// what is on its way is still sent. A message that is still in the inbox stays there, unless `acknowledge` is set.
    pub async fn delete_history(&self, what: Deletion, acknowledge: bool) -> Result<Deleted> {
        let agent = self.current();
        // Stopping halfway could leave files that nothing names any more.
        self.core().tasks.to_the_end(async move { agent.delete_now(what, acknowledge).await }).await
    }

    async fn delete_now(&self, what: Deletion, acknowledge: bool) -> Result<Deleted> {
        self.serving()?;
        let places = match what {
            Deletion::Message(id) => self.places_of(id).await?,
            Deletion::Conversation(chat) => self.find(HistoryQuery::default().with(chat)).await?,
            Deletion::All => self.find(HistoryQuery::default()).await?,
        };
        let taken = if acknowledge { self.discard_from_inbox(what).await? } else { 0 };
        if let Deletion::Message(id) = what
            && places.is_empty()
            && taken == 0
        {
            return Err(missing(id));
        }
        let mut groups = BTreeSet::new();
        let mut ids = None;
        match what {
            Deletion::Message(id) => ids = Some(vec![id]),
            // A group's log has messages even while history is off.
            Deletion::Conversation(Chat::Group(group)) => groups.extend([group]),
            Deletion::Conversation(Chat::Peer(_)) => {}
            Deletion::All => groups.extend(self.groups().await?.into_iter().map(|info| info.group)),
        }
        let mut total = Deleted::default();
        let mut rest = &places[..];
        while !rest.is_empty() {
            let (used, removed) = self.delete_rows(rest[..rest.len().min(AT_ONCE)].to_vec()).await?;
            rest = &rest[used..];
            let mut paths = Vec::new();
            for (message, is_in_inbox) in removed {
                total.deleted += 1;
                total.in_inbox += u64::from(is_in_inbox);
                if message.is_file && !is_in_inbox {
                    paths.push(files::received_path(&self.core().home, message.own, message.id));
                }
                if let Chat::Group(group) = message.chat {
                    groups.insert(group);
                }
            }
            self.unlink(paths).await?;
        }
        for group in groups {
            self.erase_in_group(group, ids.clone()).await?;
        }
        Ok(total)
    }

    /// Acknowledges the messages, also those that history lacks, and deletes their files. Returns how many there were.
    async fn discard_from_inbox(&self, what: Deletion) -> Result<usize> {
        let chats = match what {
            Deletion::Conversation(chat) => self.under_every_key(chat).await?,
            _ => Vec::new(),
        };
        let is_meant = move |message: &Incoming| match what {
            Deletion::Message(id) => message.id == id,
            Deletion::Conversation(_) => chats.contains(&chat_of(message)),
            Deletion::All => true,
        };
        let found = self.unread().try_filter(move |message| ready(is_meant(message)));
        let found: Vec<_> = found
            .map_ok(|message| (message.id, message.file.map(|file| file.path)))
            .boxed()
            .try_collect()
            .await?;
        for some in found.chunks(AT_ONCE) {
            let ids: Vec<_> = some.iter().map(|(id, _)| *id).collect();
            if self.acknowledge(ids.clone()).await.is_err() {
                // A program has acknowledged some of them meanwhile.
                for id in ids {
                    self.acknowledge([id]).await.or_else(is_gone)?;
                }
            }
            let paths = some.iter().filter_map(|(_, path)| path.clone()).collect();
            self.unlink(paths).await?;
        }
        Ok(found.len())
    }

    async fn unlink(&self, paths: Vec<PathBuf>) -> Result<()> {
        let unlink = move || {
            paths.iter().try_for_each(|path| {
                absent_is_none(fs::remove_file(path)).map(drop).map_err(|error| io_error(path, error))
            })
        };
        self.core().tasks.blocking(unlink).await
    }

    /// Returns how many of the places it got through, and each message with whether the inbox still has it.
    async fn delete_rows(&self, places: Vec<Place>) -> Result<(usize, Vec<(Removed, bool)>)> {
        let state = self.state.clone();
        let settings = crate::history::settings(&self.core().config.limits);
        let rule = move |txn: &mut Txn<'_>| {
            state.ensure_serving()?;
            let (used, removed) = history::delete(txn, state.did, &places, &settings)?;
            let mut checked = Vec::new();
            for message in removed {
                checked.push((message, !message.is_sent && inbox::contains(txn, message.own, message.id)?));
            }
            Ok((used, checked))
        };
        self.core().store.write(rule).await
    }
}

fn is_gone(error: Error) -> Result<()> {
    if error.code() == Code::NotFound { Ok(()) } else { Err(error) }
}
