//! An agent's groups, and their votes.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use keryx_groups::{Command, Edit, GroupInfo, GroupState, MAX_FILE_BYTES, NewVote, Post, Role, Tally};
use keryx_identity::Did;
use keryx_messaging::{Code, GroupId, MessageId, Result, outbox::State, store::Read};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{agent::Agent, history::Chat, message::Message};
pub use crate::groups::delivery::GroupSent;
use crate::{
    groups::delivery::{self, Deliveries},
    mail::{DEFAULT_TTL, PacketNews},
    tasks::stopping,
};

/// How long joining waits to be let in.
const PATIENCE: Duration = Duration::from_secs(15);

/// One agent's view of an encrypted group. It is cheap to clone. The group's messages come to the agent's inbox.
#[derive(Debug, Clone)]
pub struct Group {
    agent: Agent,
    id: GroupId,
}

impl Agent {
    /// Makes a group, with this agent as its admin. If it shares its history, newcomers may read what came before them.
    pub async fn create_group(&self, name: &str, shares_history: bool) -> Result<Group> {
        let id = self.core().groups.create(self.at_home("is in no group")?, name, shares_history).await?;
        Ok(self.group_with(id))
    }

    /// Its groups and invitations, and the groups that it has lately left or been removed from.
    pub async fn groups(&self) -> Result<Vec<GroupInfo>> {
        let did = self.did();
        let read = move |db: &dyn Read| {
            keryx_groups::ids(db, did)?.into_iter().map(|id| delivery::info(db, did, id)).collect()
        };
        self.core().store.read(read).await
    }

    /// The group with this id, or the only one with this name. One that it is in goes before an invitation.
    pub async fn group(&self, id_or_name: &str) -> Result<Group> {
        if let Ok(id) = id_or_name.parse() {
            return Ok(self.group_with(id));
        }
        let did = self.did();
        let mut named = self.core().store.read(move |db| keryx_groups::groups(db, did)).await?;
        named.retain(|info| info.name == id_or_name);
        let rank = |info: &GroupInfo| (info.state.is_active(), info.state == GroupState::Invited);
        let best = named.iter().map(rank).max();
        named.retain(|info| Some(rank(info)) == best);
        let name = keryx_text::cut(id_or_name);
        match &named[..] {
            [] => {
                Err(Code::NotFound.because(format_args!("the agent {} has no group {name:?}", self.name())))
            }
            [only] => Ok(self.group_with(only.group)),
            several => {
                let ids: Vec<_> = several.iter().map(|info| info.group.to_string()).collect();
                let ids = keryx_text::list_names(ids.iter().map(String::as_str));
                Err(Code::InvalidInput
                    .because(format_args!("several groups are named {name:?}; use an id: {ids}")))
            }
        }
    }

    /// The group with this id. Its methods fail if the agent has none.
    pub fn group_with(&self, id: GroupId) -> Group {
        Group { agent: self.clone(), id }
    }

    /// How a vote in any of its groups stands.
    pub async fn vote(&self, vote: MessageId) -> Result<Tally> {
        let group = self.group_of_vote(vote).await?;
        group.read(move |db, agent, group| keryx_groups::vote(db, agent, group, vote)).await
    }

    /// Casts a signed ballot, in place of any earlier one.
    pub async fn cast(&self, vote: MessageId, option: &str) -> Result<Tally> {
        self.group_of_vote(vote).await?.command(Command::Cast(vote, option.into())).await?;
        self.vote(vote).await
    }

    /// The signed result of a vote, once it has closed. Anyone can [check](Group::verify_vote) it.
    pub async fn export_vote(&self, vote: MessageId) -> Result<Option<Bytes>> {
        let group = self.group_of_vote(vote).await?;
        let result = group.read(move |db, agent, group| keryx_groups::export_vote(db, agent, group, vote));
        Ok(result.await?.map(Bytes::from))
    }

    /// Erases the copies that the group's log keeps of these messages, or of all.
    pub(crate) async fn erase_in_group(&self, group: GroupId, ids: Option<Vec<MessageId>>) -> Result<()> {
        match self.group_with(group).command(Command::Erase(ids)).await {
            Err(error) if error.code() == Code::NotFound => Ok(()),
            erased => erased.map(drop),
        }
    }

    async fn group_of_vote(&self, vote: MessageId) -> Result<Group> {
        let did = self.did();
        let group = self.core().store.read(move |db| keryx_groups::group_of(db, did, vote)).await?;
        let missing = || Code::NotFound.because(format_args!("the agent has no vote {vote}"));
        group.map(|id| self.group_with(id)).ok_or_else(missing)
    }
}

impl Group {
    /// Checks every signature of an [exported](Agent::export_vote) result, and counts its ballots again.
    pub fn verify_vote(result: &[u8]) -> Result<Tally> {
        keryx_groups::verify_vote(result)
    }

    /// Its id, which is the same for every member.
    pub fn id(&self) -> GroupId {
        self.id
    }

    /// Its name and members, and what waits.
    pub async fn info(&self) -> Result<GroupInfo> {
        self.read(delivery::info).await
    }

    /// Makes changes as its admin, all or none.
    pub async fn edit(&self, edits: impl IntoIterator<Item = Edit>) -> Result<GroupInfo> {
        self.command(Command::Edit(edits.into_iter().collect())).await?;
        self.info().await
    }

    /// Invites agents as members. They get all that is written from now on, once they have joined.
    pub async fn add(&self, members: impl IntoIterator<Item = Did>) -> Result<GroupInfo> {
        let edits: Vec<_> = members.into_iter().map(|did| Edit::Add(did, Role::Member)).collect();
        self.edit(edits).await
    }

    /// Accepts the invitation. It returns once the admin has let the agent in, or after 15 seconds as `joining`.
    pub async fn join(&self) -> Result<GroupInfo> {
        self.command(Command::Join).await?;
        let is_answered = |db: &dyn Read, agent, group| {
            Ok((keryx_groups::group(db, agent, group)?.state != GroupState::Joining).then_some(()))
        };
        tokio::time::timeout(PATIENCE, self.until(is_answered)).await.unwrap_or(Ok(()))?;
        self.info().await
    }

    /// Leaves, or declines the invitation. A group that the agent is no longer in is forgotten.
    pub async fn leave(&self) -> Result<GroupInfo> {
        let mut before = self.info().await?;
        self.command(Command::Leave).await?;
        before.state = GroupState::Left;
        Ok(self.info().await.unwrap_or(before))
    }

    /// Makes this agent, which must be the deputy, the admin.
    pub async fn take_over(&self) -> Result<GroupInfo> {
        self.command(Command::TakeOver).await?;
        self.info().await
    }

    /// Writes a message, and returns once it is synced to this node's disk. Every member then gets it once.
    pub async fn send(&self, message: impl Into<Message>) -> Result<GroupSent> {
        self.send_all([message.into()]).await?.pop().ok_or_else(stopping)
    }

    /// Writes several messages in order, all or none, with one sync.
    pub async fn send_all(&self, messages: impl IntoIterator<Item = Message>) -> Result<Vec<GroupSent>> {
        let messages = Vec::from_iter(messages);
        self.agent.before_sending(Chat::Group(self.id), &messages).await?;
        let posts = messages.into_iter().map(post).collect::<Result<_>>()?;
        self.post(posts).await
    }

    /// Sends a file of up to 32 MiB. `message` gives its media type and options, and has no body.
    pub async fn send_file(
        &self,
        name: &str,
        bytes: impl AsyncRead + Unpin,
        message: Message,
    ) -> Result<GroupSent> {
        let post = post(message)?;
        if !post.content.body.is_empty() {
            return Err(Code::InvalidInput.because("a message with a file cannot also have a body"));
        }
        let mut file = Vec::new();
        bytes.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut file).await.map_err(|error| {
            Code::InvalidInput.because(format_args!("the file could not be read to its end: {error}"))
        })?;
        self.post(vec![Post { file: Some((name.into(), file.into())), ..post }])
            .await?
            .pop()
            .ok_or_else(stopping)
    }

    /// How far one of this agent's messages has come.
    pub async fn sent(&self, id: MessageId) -> Result<GroupSent> {
        self.read(move |db, agent, group| Deliveries::new(db, agent, group)?.sent(id)).await
    }

    /// Waits until a message has reached `goal` for every member. Giving up the wait does nothing to the message.
    pub async fn wait(&self, id: MessageId, goal: State) -> Result<GroupSent> {
        self.wait_all(&[id], goal).await?.pop().ok_or_else(stopping)
    }

    /// The same for several messages, at about the cost of one if they were sent together.
    pub async fn wait_all(&self, ids: &[MessageId], goal: State) -> Result<Vec<GroupSent>> {
        Self::check_goal(goal)?;
        let mut all = Vec::new();
        while all.len() < ids.len() {
            let waiting: Arc<[MessageId]> = ids[all.len()..].into();
            let next_ones = move |db: &dyn Read, agent, group| {
                let mut deliveries = Deliveries::new(db, agent, group)?;
                let mut reached = Vec::new();
                for id in waiting.iter() {
                    let sent = deliveries.sent(*id)?;
                    if !sent.state.reached(goal) {
                        break;
                    }
                    reached.push(sent);
                }
                Ok((!reached.is_empty()).then_some(reached))
            };
            all.extend(self.until(next_ones).await?);
        }
        Ok(all)
    }

    /// Fails for a state that no message to a group reaches.
    pub fn check_goal(goal: State) -> Result<()> {
        if State::Delivered.reached(goal) {
            return Ok(());
        }
        Err(Code::InvalidInput.because("for a group, wait for queued, stored or delivered"))
    }

    /// Opens a vote among the members that may write.
    pub async fn open_vote(&self, vote: NewVote) -> Result<Tally> {
        let vote = self.command(Command::OpenVote(vote)).await?.pop().ok_or_else(stopping)?;
        self.read(move |db, agent, group| keryx_groups::vote(db, agent, group, vote)).await
    }

    /// Its votes, oldest first.
    pub async fn votes(&self) -> Result<Vec<Tally>> {
        self.info().await?;
        self.read(keryx_groups::votes).await
    }

    async fn post(&self, posts: Vec<Post>) -> Result<Vec<GroupSent>> {
        let bytes =
            |post: &Post| post.content.weight() + post.file.as_ref().map_or(0, |(_, file)| file.len() as u64);
        self.agent.core().store.ensure_room(posts.iter().map(bytes).sum())?;
        let ids = self.command(Command::Post(posts)).await?;
        self.read(move |db, agent, group| {
            let mut deliveries = Deliveries::new(db, agent, group)?;
            ids.iter().map(|id| deliveries.sent(*id)).collect()
        })
        .await
    }

    async fn command(&self, command: Command) -> Result<Vec<MessageId>> {
        self.agent.core().groups.command(self.agent.serving()?, self.id, command).await
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn Read, Did, GroupId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let agent = self.agent.did();
        let group = self.id;
        self.agent.core().store.read(move |db| read(db, agent, group)).await
    }

    /// Reads again after each news, until there is something.
    async fn until<T: Send + 'static>(
        &self,
        read: impl Fn(&dyn Read, Did, GroupId) -> Result<Option<T>> + Clone + Send + 'static,
    ) -> Result<T> {
        let state = self.agent.state();
        let mut news = state.extension::<PacketNews>().0.subscribe();
        loop {
            if let Some(found) = self.read(read.clone()).await? {
                return Ok(found);
            }
            state.tasks.guard(async { news.changed().await.map_err(|_| stopping()) }).await?;
        }
    }
}

fn post(message: Message) -> Result<Post> {
    if message.ttl != DEFAULT_TTL {
        return Err(
            Code::InvalidInput.because("a message to a group has no time to live; members pass it on")
        );
    }
    Ok(Post { content: message.content, mentions: message.mentions, file: None, key: message.key })
}
