//! The home's side: answering its replicas, and revoking one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use keryx_discovery::Version;
use keryx_identity::{Credential, Delegation, Did, Notice, Timestamp, cbor};
use keryx_messaging::{Code, Result};
use keryx_policy::{Count, Principal};
use keryx_text::check_name;
use keryx_wire::{Reply, ToHome, Update, Waiting};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::Replication;
use crate::{
    admission::{Approvals, Caller, LastCounted, QUOTAS},
    agents::{AgentState, Shared},
    trust::key_status::INBOUND,
};

/// Of why a call waits for approval: a sentence with a skill's name.
const LONGEST_REASON: usize = 256;
/// A replica hears from its home at least this often.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(5);
/// Changed counts are gathered for this long, so a replica that becomes the home lacks at most these.
const GATHER: Duration = Duration::from_millis(500);
/// A count is dated before it is synced, so each update repeats those of this long before.
const SYNC: Duration = Duration::from_secs(2);
/// The latest counts that one update has: about 2 MB.
const MOST_COUNTS: usize = 32_768;
/// Each renewal of a delegation is a new record, so it waits until the delegation is this old.
const RENEWAL: Duration = Duration::from_hours(24);

/// What a home has heard from each of its replicas in this run.
#[derive(Default)]
pub(crate) struct Followers(Mutex<HashMap<Did, Heard>>);

#[derive(Clone, Copy)]
pub(crate) struct Heard {
    pub(crate) at: Timestamp,
    pub(crate) node: PeerId,
    revision: u64,
}

impl Followers {
    pub(crate) fn last(&self, replica: Did) -> Option<Heard> {
        self.0.lock().get(&replica).copied()
    }
}

impl Heard {
    /// Whether the replica is in touch, and has this revision or is about to get it.
    pub(crate) fn is_following(&self, revision: u64) -> bool {
        let now = Timestamp::now();
        let is_fresh = now.since(Timestamp::from_millis(revision)) < HEARTBEAT;
        now.since(self.at) < 2 * HEARTBEAT && (self.revision == revision || is_fresh)
    }
}

impl Replication {
    /// The key of the channel decides who may ask, and no rule does.
    pub(crate) async fn answer(self: &Arc<Self>, caller: Caller, ask: ToHome) -> Result<Reply> {
        let agent = &caller.agent;
        expiry(agent, caller.did)?;
        // A home that was restored from a backup may list a replica that it has revoked since.
        self.trust.check_key(caller.did, Some(agent.did), INBOUND).await?;
        let admission = &self.admission;
        match ask {
            ToHome::Follow(held, since) => {
                return self.update(&caller, held, since).await.map(|update| Reply::Update(update.into()));
            }
            ToHome::Borrow(account, wanted) => {
                let nodes = agent.profile().settings.nodes();
                let epoch = self.epoch(agent).await?;
                return admission
                    .lend_quota(&account, agent.did, wanted, nodes, epoch)
                    .await
                    .map(Reply::Loan);
            }
            ToHome::Repay(account, loan) => {
                admission.repay_quota(&account, agent.did, loan, self.epoch(agent).await?).await;
            }
            ToHome::Pace(account) => admission.draw_rate_only(&account, agent.did).await?,
            ToHome::Unpace(account) => admission.refund_rate(&account, agent.did).await,
            ToHome::Approve(waiting) => return self.approve(agent, *waiting).await.map(Reply::Approved),
        }
        Ok(Reply::Done)
    }

    /// Cuts a replica off for good. Returns how many other nodes hold the notice.
    pub(crate) async fn revoke(&self, agent: &Arc<AgentState>, replica: Did) -> Result<usize> {
        if expiry(agent, replica).is_err() {
            return Err(Code::NotFound.because(format_args!(
                "{replica} is no replica of {0}; see `keryx agent replicas {0}`",
                agent.name
            )));
        }
        // The notice first: with the replica gone from the list, the operator could not try again.
        let holders = self.publish_revocation(agent, replica).await?;
        let dismiss = self.agents.edit(agent, move |_, parts| {
            parts.settings.leading.get_or_insert_default().dismiss(replica);
            Ok(())
        });
        dismiss.await?;
        agent.extension::<Followers>().0.lock().remove(&replica);
        Ok(holders)
    }

    pub(crate) async fn publish_revocation(&self, agent: &AgentState, replica: Did) -> Result<usize> {
        self.trust.publish_notice(Notice::revocation(&agent.secrets().key, replica, Timestamp::now())).await
    }

    async fn update(&self, caller: &Caller, held: Version, since: Timestamp) -> Result<Update> {
        let agent = &caller.agent;
        let heard = Heard { at: Timestamp::now(), node: caller.node, revision: held.revision };
        let before = agent.extension::<Followers>().0.lock().insert(caller.did, heard);
        if let Some(before) = before.filter(|before| before.node != heard.node) {
            tracing::warn!(
                agent = agent.name, replica = %caller.did, from = %before.node, to = %heard.node,
                "a replica's file was imported on another node, which displaces the first"
            );
        }
        self.renew(agent, caller.did).await?;
        // A replica that has just started, or was out of touch, waits for this answer.
        if since != Timestamp::default() {
            self.news(agent, held, since).await?;
        }
        let expires = expiry(agent, caller.did)?;
        let profile = agent.profile();
        let version = agent.version(&profile);
        let counted = self.store.clock.latest() - SYNC;
        let since = if version.claim == held.claim { since } else { Timestamp::default() };
        Ok(Update {
            version,
            delegation: Delegation::issue(&agent.secrets().key, caller.did, expires),
            settings: (version != held).then(|| cbor::to_vec(&Shared::of(&profile)).into()),
            counts: self.agents.storage(agent.did).written_since::<Count>(QUOTAS, since, MOST_COUNTS).await?,
            counted,
        })
    }

    /// Waits until there is something to tell a replica, or for a heartbeat.
    async fn news(&self, agent: &AgentState, held: Version, since: Timestamp) -> Result<()> {
        let mut profile = agent.profile.subscribe();
        let mut counted = agent.extension::<LastCounted>().0.subscribe();
        let revised = async { drop(profile.wait_for(|profile| agent.version(profile) != held).await) };
        let spent = async {
            drop(counted.wait_for(|counted| *counted >= since).await);
            sleep(GATHER).await;
        };
        let wait = async {
            tokio::select! {
                () = revised => {}
                () = spent => {}
                () = sleep(HEARTBEAT) => {}
                () = agent.tasks.stopped() => {}
            }
            agent.ensure_serving()
        };
        self.drain.unless_begun(wait).await
    }

    async fn renew(&self, agent: &Arc<AgentState>, replica: Did) -> Result<()> {
        let renewed = Timestamp::now() + Delegation::LIFETIME;
        if renewed < expiry(agent, replica)? + RENEWAL {
            return Ok(());
        }
        let renew = self.agents.edit(agent, move |_, parts| {
            if let Some(leading) = &mut parts.settings.leading {
                leading.replicas.keys.entry(replica).and_modify(|expires| *expires = renewed);
            }
            Ok(())
        });
        renew.await
    }

    /// See [`keryx_policy::Loan::epoch`].
    async fn epoch(&self, agent: &AgentState) -> Result<u64> {
        let restored = self.agents.storage(agent.did).restored_at().await?.unwrap_or_default();
        Ok(agent.version(&agent.profile()).claim.max(restored.as_millis()))
    }

    /// Lists a replica's call among the agent's own, until a person decides or the replica gives up.
    async fn approve(&self, agent: &AgentState, waiting: Waiting) -> Result<bool> {
        let limits = &self.config.limits;
        check_name("an approval", &waiting.id)?;
        let request = limits.parse_json("the request", &waiting.request)?;
        let credential = waiting.credential.as_deref().map(Credential::read).transpose()?;
        let caller = Principal { name: waiting.name, credential, ..Principal::bare(waiting.caller) };
        let patience =
            Duration::from_millis(waiting.patience_ms).min(Duration::from_secs(limits.approval_secs));
        let approvals = agent.extension::<Approvals>();
        let reason =
            waiting.reason.as_deref().map(|reason| &reason[..reason.floor_char_boundary(LONGEST_REASON)]);
        let until = Timestamp::now() + patience;
        let mut place = approvals.join(waiting.id, &caller, &waiting.skill, &request, until, reason)?;
        tracing::info!(agent = agent.name, caller = %caller.did, "a call at a replica waits for `keryx approval`");
        match self.drain.unless_begun(place.wait()).await {
            Err(error) if error.code() == Code::Refused => Ok(false),
            decided => decided.map(|()| true),
        }
    }
}

/// When the delegation of one of the agent's replicas expires.
fn expiry(agent: &AgentState, replica: Did) -> Result<Timestamp> {
    let profile = agent.profile();
    if let Some(successor) = profile.settings.successor {
        return Err(Code::Unreachable.because(format_args!("the agent has a new key, {successor}")));
    }
    let listed = profile.settings.leading.as_ref().and_then(|leading| leading.replicas.keys.get(&replica));
    listed.copied().ok_or_else(|| {
        Code::Refused.because("its home has revoked it, or was restored from a backup that is older than it")
    })
}
