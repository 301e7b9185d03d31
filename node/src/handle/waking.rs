//! What a gateway needs of the node to wake an agent for its mail.

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use keryx_messaging::{
    MessageId, Result,
    inbox::{self, Mail},
    store::Read,
};
use keryx_policy::Act;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::{agent::Agent, history::Chat, inbox::Incoming, message::Message, node::Node};
use crate::{status::waking::WakeProblems, trust::Claims};

type Watcher = Box<dyn Fn(Chat, Option<u32>) + Send + Sync>;

#[derive(Default)]
struct SendWatcher(RwLock<Option<Watcher>>);

impl Node {
    /// Yields at once, and then whenever an agent is made, changed or removed.
    #[doc(hidden)]
    pub fn agent_changes(&self) -> BoxStream<'static, ()> {
        changes(self.core().agents.edited.subscribe())
    }
}

impl Agent {
    /// The message with this id, if it is unacknowledged.
    pub async fn unread_message(&self, id: MessageId) -> Result<Option<Incoming>> {
        Ok(self.unread_mail(id).await?.map(|(owner, mail)| owner.incoming(mail)))
    }

    /// Yields at once, and then whenever its settings change.
    #[doc(hidden)]
    pub fn changes(&self) -> BoxStream<'static, ()> {
        changes(self.state.profile.subscribe())
    }

    /// The settings of its [hook](crate::AgentOptions::on_message), which may hold secrets.
    #[doc(hidden)]
    pub fn on_message_settings(&self) -> Option<String> {
        self.state.profile().settings.on_message.as_ref().map(|(_, settings)| settings.clone())
    }

    /// Whether a message is unacknowledged, and is not from a stranger or from someone who is denied.
    #[doc(hidden)]
    pub async fn is_woken_by(&self, id: MessageId) -> Result<bool> {
        let Some((_, mail)) = self.unread_mail(id).await? else { return Ok(false) };
        let sender = Claims::none(mail.from).bare();
        let by_rule = self.state.profile().access().judge(&sender, Act::Write).map(|(rule, _)| rule.allows);
        // Names, credentials, groups and topics were considered when it came.
        Ok(by_rule.unwrap_or(!mail.stranger))
    }

    /// Whether the sender of an unacknowledged message [says](Message::automatic) that a person typed it.
    #[doc(hidden)]
    pub async fn is_typed(&self, id: MessageId) -> Result<bool> {
        Ok(self.unread_mail(id).await?.is_some_and(|(_, mail)| mail.message.content.automatic == Some(0)))
    }

    /// Has `watcher` told of each message that the agent is about to send, with its [count](Message::automatic).
    #[doc(hidden)]
    pub fn watch_sends(&self, watcher: impl Fn(Chat, Option<u32>) + Send + Sync + 'static) {
        *self.state.extension::<SendWatcher>().0.write() = Some(Box::new(watcher));
    }

    /// Replaces its warnings about waking. Each completes "the agent NAME …", and shows while its message
    /// is unacknowledged.
    #[doc(hidden)]
    pub fn report_wake_problems(&self, problems: Vec<(MessageId, String)>) {
        self.state.extension::<WakeProblems>().replace(problems);
    }

    /// Checks the answers among messages that are about to be sent, and tells the watcher.
    pub(super) async fn before_sending(&self, chat: Chat, messages: &[Message]) -> Result<()> {
        if messages.iter().any(|message| message.content.reply_to.is_some()) {
            Box::pin(self.check_answers(messages)).await?;
        }
        if let Some(watcher) = &*self.state.extension::<SendWatcher>().0.read() {
            for message in messages.iter().filter(|message| message.content.call.is_none()) {
                watcher(chat, message.content.automatic);
            }
        }
        Ok(())
    }

    /// With the self, present or former, that it was sent to.
    async fn unread_mail(&self, id: MessageId) -> Result<Option<(Self, Mail)>> {
        for owner in self.selves() {
            let did = owner.did();
            let read = move |db: &dyn Read| match inbox::by_id(db, did, id)? {
                Some(mail) if mail.message.content.file.is_some() && inbox::is_arriving(db, did, id)? => {
                    Ok(None)
                }
                mail => Ok(mail),
            };
            if let Some(mail) = self.core().store.peek(read).await? {
                return Ok(Some((owner, mail)));
            }
        }
        Ok(None)
    }
}

fn changes<T: Send + Sync + 'static>(mut watched: watch::Receiver<T>) -> BoxStream<'static, ()> {
    watched.mark_changed();
    stream::unfold(watched, async |mut watched| watched.changed().await.is_ok().then_some(((), watched)))
        .boxed()
}
