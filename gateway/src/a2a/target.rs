//! The agent behind an A2A endpoint.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use keryx_node::{Agent, Answer, Call, Card, Code, ConversationId, Did, Guest, Result};
use serde_json::{Value, json};

use super::{Events, Method, Request, TUNNEL, card, places};
use crate::tunnel::{self, Event, Fault};

const CARDS: &str = "a2a.cards";
const THEIR_CARDS: &str = "a2a.server-cards";
/// Under the 5 seconds for which httpx, and so the Python SDK, waits by default.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PATIENCE: Duration = Duration::from_secs(25);

#[derive(Clone)]
pub(crate) enum Target {
    /// Any agent, as a local one calls it.
    Peer(Agent, Did),
    /// A local agent, as an outsider calls it.
    Guest(Agent, Guest),
}

/// What is known of the agent.
pub(super) struct Seen {
    card: Option<Card>,
    pub(super) away: bool,
}

impl Seen {
    /// Its card, unless it stands for an A2A server. One that was never seen is taken to.
    pub(super) fn native(&self) -> Option<&Card> {
        self.card.as_ref().filter(|card| card.skills.iter().all(|skill| skill.name != TUNNEL))
    }
}

/// Keeps an agent's cards, so that its endpoint has them while it is away.
pub(crate) async fn prefetch(agent: &Agent, to: Did) -> Result<()> {
    let target = Target::Peer(agent.clone(), to);
    target.card().await.map_err(Fault::into_error)?;
    if target.look(true).await?.away {
        Err(Code::Unreachable.because("the agent is offline; try again when it is back"))
    } else {
        Ok(())
    }
}

impl Target {
    /// The local agent, whose storage is used.
    pub(super) fn agent(&self) -> &Agent {
        let (Self::Peer(agent, _) | Self::Guest(agent, _)) = self;
        agent
    }

    /// The caller and the agent that it calls.
    pub(super) fn pair(&self) -> (Did, Did) {
        match self {
            Self::Peer(agent, to) => (agent.did(), *to),
            Self::Guest(agent, guest) => (guest.did(), agent.did()),
        }
    }

    /// The agent is asked only if `now`, or if it has never been seen.
    pub(super) async fn look(&self, now: bool) -> Result<Seen> {
        let (agent, to) = match self {
            Self::Guest(_, guest) => return Ok(Seen { card: Some(guest.card()?), away: false }),
            Self::Peer(agent, to) => (agent, *to),
        };
        let kept = agent.storage().get::<Option<Card>>(CARDS, &to.to_string()).await?;
        let seen = match kept {
            Some(card) if !now => return Ok(Seen { card, away: false }),
            _ => {
                tunnel::briefly(
                    if matches!(kept, Some(Some(_))) { PATIENCE } else { FIRST_PATIENCE },
                    agent.describe(to),
                )
                .await
            }
        };
        let (card, away) = match seen {
            Ok(card) => (Some(card), false),
            Err(error)
                if tunnel::is_away(error.code()) && (kept.is_some() || error.code() != Code::NotFound) =>
            {
                (kept.clone().flatten(), true)
            }
            Err(error) => {
                // Else its skills would be shown again once it is away.
                if tunnel::is_refusal(error.code()) && kept.is_some() {
                    agent.storage().remove(CARDS, &to.to_string()).await?;
                    agent.storage().remove(THEIR_CARDS, &to.to_string()).await?;
                }
                return Err(error);
            }
        };
        if kept.as_ref() != Some(&card) {
            agent.storage().put(CARDS, &to.to_string(), None, card.clone()).await?;
        }
        Ok(Seen { card, away })
    }

    /// Its A2A card, before that is given an endpoint.
    pub(super) async fn card(&self) -> Result<Value, Fault> {
        let seen = self.look(true).await?;
        let storage = self.agent().storage();
        let key = self.pair().1.to_string();
        if let Some(card) = seen.native() {
            return Ok(card::of_native(card));
        }
        // Each outsider has rights of its own, and the agent is never away to it.
        let is_kept = matches!(self, Self::Peer(..));
        let kept = if is_kept { storage.get::<Value>(THEIR_CARDS, &key).await? } else { None };
        let asked = tunnel::first(self.tunnel(&Request::new(Method::GetAgentCard, json!({}))));
        let patience = if kept.is_some() { PATIENCE } else { FIRST_PATIENCE };
        if !seen.away
            && let Ok(card) = tunnel::briefly(patience, asked).await
        {
            if is_kept && kept.as_ref() != Some(&card) {
                storage.put(THEIR_CARDS, &key, None, card.clone()).await?;
            }
            return Ok(card);
        }
        let Some(own) = &seen.card else { return Ok(kept.unwrap_or_else(|| json!({"name": key}))) };
        let mut card = kept.unwrap_or_else(|| card::of_native(own));
        // The agent's own card may be the later word on what this caller is allowed.
        card::retain_skills(&mut card, |name| own.skills.iter().any(|skill| skill.name == name));
        Ok(card)
    }

    pub(super) fn tunnel(&self, request: &Request) -> Events {
        let replies = match self {
            Self::Peer(agent, to) => places::call(agent.clone(), *to, request.clone()),
            Self::Guest(..) => self.call(TUNNEL, json!(request)),
        };
        replies.map(Event::read).boxed()
    }

    pub(super) fn call(&self, skill: &str, request: Value) -> BoxStream<'static, Result<Value>> {
        match self.clone() {
            Self::Peer(agent, to) => tunnel::replies(&agent, to, skill, request),
            Self::Guest(_, guest) => {
                let skill = skill.to_owned();
                stream::once(async move { guest.call_skill(&skill, request).await }).try_flatten().boxed()
            }
        }
    }

    pub(super) async fn ask(&self, text: &str, conversation: Option<ConversationId>) -> Result<Answer> {
        match self {
            Self::Peer(agent, to) => {
                conversation.into_iter().fold(agent.ask(*to, text), Call::conversation).await
            }
            Self::Guest(_, guest) => guest.call(None, &text.into(), conversation).await,
        }
    }
}
