//! Whom `keryx send` is for: an agent or a group.

use indicatif::HumanBytes;
use keryx_gateway::api::{GroupSendRequest, Outgoing, SendRequest};
use keryx_node::{Address, Code, GroupInfo, GroupSent, GroupState, MessageId, Result, Sent, State};
use keryx_text::list_names;
use serde::{Serialize, de::DeserializeOwned};

use super::Invocation;
use crate::{
    client::{Client, Request},
    input,
    output::inline,
};

pub(super) enum Target {
    Agent(Address),
    /// By its id.
    Group(String),
}

/// A message that was sent to either.
pub(super) trait Tracked: Serialize + DeserializeOwned + Send + 'static {
    fn id(&self) -> MessageId;
    fn state(&self) -> State;
    fn describe(&self) -> String;

    /// Only a file to an agent has progress to show.
    fn direct(&self) -> Option<&Sent> {
        None
    }
}

impl Target {
    /// An agent goes first: others choose the names of groups, and must not catch what is meant for a nickname.
    pub(super) async fn find(it: &Invocation, text: &str) -> Result<Self> {
        let no_agent = match it.address(text) {
            Ok(address) => return Ok(Self::Agent(address)),
            Err(error) => error,
        };
        let Ok(client) = it.client() else { return Err(no_agent) };
        match client.get(&["agents", &it.agent, "groups", text]).one::<GroupInfo>().await {
            Ok(info) => {
                let name = it.namer();
                let invited = info.roster.iter().filter(|member| member.state == GroupState::Invited);
                let invited: Vec<_> = invited.map(|member| name(member.did.to_string())).collect();
                if !invited.is_empty() {
                    let invited = list_names(invited.iter().map(String::as_str));
                    it.output.note(&format!("These have not joined yet, and get it when they do: {invited}"));
                }
                Ok(Self::Group(info.group.to_string()))
            }
            Err(error) if error.code() == Code::NotFound && text.parse::<MessageId>().is_err() => {
                Err(no_agent.code().because(format_args!(
                    "{}. Nor is it a group; see `keryx group list`",
                    no_agent.message()
                )))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn send(&self, it: &Invocation, client: &Client, messages: Vec<Outgoing>) -> Request {
        match self {
            Self::Agent(to) => client.post(
                &["agents", &it.agent, "outbox"],
                &SendRequest { to: to.clone(), messages, wait: None, trace: input::trace() },
            ),
            Self::Group(_) => {
                client.post(&self.route(it, "messages"), &GroupSendRequest { messages, wait: None })
            }
        }
    }

    /// The path of a route that both have.
    pub(super) fn route<'a>(&'a self, it: &'a Invocation, last: &'a str) -> Vec<&'a str> {
        match self {
            Self::Agent(_) => vec!["agents", &it.agent, "outbox", last],
            Self::Group(group) => vec!["agents", &it.agent, "groups", group, last],
        }
    }
}

impl Tracked for Sent {
    fn id(&self) -> MessageId {
        self.id
    }

    fn state(&self) -> State {
        self.state
    }

    fn describe(&self) -> String {
        let path = self.path.map_or_else(String::new, |path| format!("  path {path}"));
        let progress = match self.progress {
            Some(file) if self.state == State::Queued => {
                format!("  {} of {}", HumanBytes(file.done), HumanBytes(file.total))
            }
            _ => String::new(),
        };
        let to = self.to_name.as_ref().map_or_else(|| self.to.to_string(), ToString::to_string);
        format!("{}  {:<9}  to {to}{path}{progress}{}", self.id, self.state, explain(self.reason.as_deref()))
    }

    fn direct(&self) -> Option<&Sent> {
        Some(self)
    }
}

impl Tracked for GroupSent {
    fn id(&self) -> MessageId {
        self.id
    }

    fn state(&self) -> State {
        self.state
    }

    fn describe(&self) -> String {
        format!("{}  {:<9}  to group {}{}", self.id, self.state, self.group, explain(self.reason.as_deref()))
    }
}

fn explain(reason: Option<&str>) -> String {
    reason.map_or_else(String::new, |reason| format!("\n    {}", inline(reason)))
}
