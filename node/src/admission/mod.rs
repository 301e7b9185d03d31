//! The one way in. Every request to an agent, whatever its source, is [admitted](Admission::admit) here.

mod allowance;
mod approvals;
mod bodies;
mod calls;
mod charging;
mod flows;
pub(crate) mod invitation;
mod leases;
mod permit;
mod refusals;
pub(crate) mod run;
mod tracker;

use std::sync::Arc;

pub(crate) use allowance::{LastCounted, QUOTAS, Rates};
pub use approvals::Approval;
pub(crate) use approvals::{Approvals, PendingApproval};
pub(crate) use calls::CallMetrics;
pub(crate) use flows::without_text;
pub use invitation::Invitation;
pub(crate) use invitation::{CARRIER, GRANTS, Grant, Offer};
use keryx_identity::{Did, Presentation, Timestamp};
use keryx_messaging::{Callee, Code, Error, Parcel, Path, Result, inbox, store::Table};
use keryx_policy::{Principal, topic_right};
use libp2p::PeerId;
use parking_lot::Mutex;
pub(crate) use permit::Permit;
pub use refusals::Refusal;
pub(crate) use refusals::Refusals;
pub(crate) use tracker::{Stage, Tracker};

use crate::{
    agents::{AgentState, Agents},
    audit::{self, Entry},
    config::Config,
    drain::Drain,
    session::Sessions,
    store::Store,
    tasks::Tasks,
    trust::{Claims, Trust},
};

/// By local agent and caller, what that showed with its durable calls, and until when it is kept.
pub(crate) const PRESENTATIONS: Table<(Did, Did), (Timestamp, Presentation)> = Table::of_agent(0x60);

/// Decides who gets in, and keeps count.
pub(crate) struct Admission {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) tasks: Tasks,
    pub(crate) drain: Arc<Drain>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) rates: Rates,
    pub(crate) metrics: CallMetrics,
    pub(crate) refused: Refusals,
}

/// Who asks which agent, and by what way.
pub(crate) struct Request<'a> {
    pub(crate) agent: Arc<AgentState>,
    /// The caller's key, and what it has shown of itself.
    pub(crate) claims: Arc<Claims>,
    pub(crate) path: Path,
    pub(crate) source: Source<'a>,
}

/// Where a request comes from. One through a tunnel is a live or a durable call of the tunnel's skill.
pub(crate) enum Source<'a> {
    /// A live channel from this node.
    Live(PeerId),
    /// A durable call in the agent's inbox.
    Durable,
    /// An outsider, through a public bridge. Its claims are checked once, and later requests bring the result.
    Guest(Option<Arc<Principal>>),
    /// Messages, receipts or pieces of files. An invitation among the messages is redeemed.
    Mail { parcel: &'a mut Parcel, is_live: bool },
}

/// The other agent on a live channel.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) did: Did,
    /// What it has shown on this channel.
    pub(crate) claims: Arc<Mutex<Arc<Claims>>>,
    pub(crate) agent: Arc<AgentState>,
    pub(crate) node: PeerId,
    pub(crate) path: Path,
}

impl Caller {
    pub(crate) fn request(&self) -> Request<'static> {
        Request {
            agent: self.agent.clone(),
            claims: self.claims.lock().clone(),
            path: self.path,
            source: Source::Live(self.node),
        }
    }
}

impl Admission {
    /// Finds out who is asking, and returns the permit that all further decisions are made by.
    ///
    /// It fails for a revoked caller, or if the agent takes no requests now. Mail gets a permit even from a
    /// revoked sender, since each message needs a receipt; [`Permit::mail`] says what to do with it.
    pub(crate) async fn admit(self: &Arc<Self>, request: Request<'_>) -> Result<Permit> {
        let Request { agent, claims, path, source } = request;
        let caller = claims.bare();
        match source {
            Source::Live(node) => {
                self.ensure_open_to(caller.did)?;
                agent.ensure_current()?;
                if let Some(successor) = agent.profile().settings.successor {
                    return Err(
                        Code::Unreachable.because(format_args!("the agent has a new key, {successor}"))
                    );
                }
                let mut permit = self.identify(agent, claims, path).await?;
                permit.node = Some(node);
                Ok(permit)
            }
            // After a change of key, the heir answers the calls and reads the mail of the old one.
            Source::Durable => self.identify(self.agents.heir(&agent), claims, path).await,
            Source::Mail { parcel, is_live } => {
                if is_live {
                    self.ensure_open_to(caller.did)?;
                }
                Box::pin(self.admit_mail(self.agents.heir(&agent), claims, path, parcel)).await
            }
            Source::Guest(known) => {
                self.drain.ensure_open()?;
                agent.ensure_current()?;
                match known {
                    Some(caller) => Ok(Permit::new(self, agent, claims, caller, path)),
                    None => self.identify(agent, claims, path).await,
                }
            }
        }
    }

    /// Adds an entry to an agent's audit log, and returns its number once it is synced.
    async fn record(&self, agent: &Arc<AgentState>, entry: Entry) -> Result<Option<u64>> {
        let Some(entry) = audit::unless_flooded(&agent.refusals, entry) else { return Ok(None) };
        let agent = agent.clone();
        let room = self.config.limits.audit_bytes;
        self.store.write(move |txn| audit::append(txn, &agent.secrets().key, entry, room).map(Some)).await
    }

    /// While the node stops, its own agents may still finish a call with each other's help.
    fn ensure_open_to(&self, caller: Did) -> Result<()> {
        self.drain.ensure_open().or_else(|error| self.agents.get(&caller).map(drop).ok_or(error))
    }

    async fn identify(
        self: &Arc<Self>,
        agent: Arc<AgentState>,
        claims: Arc<Claims>,
        path: Path,
    ) -> Result<Permit> {
        let profile = agent.profile();
        match claims.vet(&self.trust, &profile.policy).await {
            Ok(caller) => Ok(Permit::new(self, agent, claims, caller, path)),
            Err(revoked) => {
                let caller = claims.bare();
                Err(Permit::new(self, agent, claims, caller, path).refuse("contact", revoked).await)
            }
        }
    }

    async fn admit_mail(
        self: &Arc<Self>,
        agent: Arc<AgentState>,
        claims: Arc<Claims>,
        path: Path,
        parcel: &mut Parcel,
    ) -> Result<Permit> {
        let void_invitation = self.redeem_any(&agent, &claims, parcel).await?;
        let profile = agent.profile();
        let vetted = match profile.delegation {
            Some(delegation) => Err(Code::Refused.because(format_args!(
                "this is a replica, which takes no mail; write to {} in Keryx",
                delegation.agent
            ))),
            None => claims.vet_sender(&self.trust, &profile.policy, parcel).await,
        };
        let (caller, decision) = match (vetted, void_invitation) {
            (Err(error), _) => (claims.bare(), inbox::SenderStatus::Denied(error)),
            (Ok(caller), Some(void))
                if parcel.messages.len() == 1 || !profile.access().knows(&caller.aliases) =>
            {
                (caller, inbox::SenderStatus::Denied(void))
            }
            (Ok(caller), _) => (caller.clone(), profile.access().admit(&caller)),
        };
        // By a wrong clock, a message could be refused for a rule or a credential that still holds.
        let decision =
            self.store.clock.ensure_usable().map_or_else(inbox::SenderStatus::Deferred, |()| decision);
        let refusal = match &decision {
            inbox::SenderStatus::Denied(reason) if !parcel.messages.is_empty() => Some(reason),
            inbox::SenderStatus::RepliesOnly(reason)
                if parcel.messages.iter().any(|message| {
                    let content = &message.content;
                    content.reply_to.is_none() && content.packet_of().is_none() && content.topic.is_none()
                }) =>
            {
                Some(reason)
            }
            _ => None,
        };
        if let Some(reason) = refusal {
            let skill = parcel.messages.iter().find_map(|message| match &message.content.call {
                Some(Callee::Skill(name)) => Some(name.clone()),
                Some(Callee::Subscribe(topic)) => Some(topic_right(topic)),
                _ => None,
            });
            self.refused.note(&agent.name, caller.did, skill.as_deref(), reason);
        }
        let mut permit = Permit::new(self, agent, claims, caller, path);
        permit.mail = Some(decision);
        Ok(permit)
    }

    /// Redeems the invitation in a parcel, if there is one. Returns why that is void, if it is.
    async fn redeem_any(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        claims: &Claims,
        parcel: &mut Parcel,
    ) -> Result<Option<Error>> {
        let profile = agent.profile();
        if invitation::is_in(parcel)
            && let Ok(caller) = claims.vet(&self.trust, &profile.policy).await
            && profile.access().may_redeem(&caller)
        {
            return Ok(self.redeem(agent, &caller, parcel).await?.err());
        }
        Ok(None)
    }
}
