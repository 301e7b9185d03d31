//! The price of an outgoing call: what it offers, and which of its replies it signs for.

use std::{sync::Arc, time::Duration};

use hashlink::LruCache;
use keryx_identity::{Did, Hash, Invoice, Price, PriceOffer, ReplyDigest};
use keryx_messaging::{Code, Result};
use keryx_policy::{Principal, Receipt};
use keryx_wire::Reply;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};

use super::Calls;
use crate::{agents::AgentState, billing::ledger::Ledger, trust::Claims};

/// Long enough for a lookup and a dial, and short enough not to hold up a durable call to an absent agent.
const PATIENCE: Duration = Duration::from_secs(3);
/// More agents than one usually calls.
const KNOWN_PEERS: usize = 1024;

/// It does nothing for a call that offers nothing.
#[derive(Default)]
pub(crate) struct Purchase {
    /// The call's own limit, which replaces the policy's.
    pub(crate) limit: Option<Price>,
    /// Once both sides' signatures are on it.
    pub(crate) receipt: Option<Box<Receipt>>,
    order: Option<Box<Order>>,
}

struct Order {
    calls: Arc<Calls>,
    agent: Arc<AgentState>,
    to: Did,
    offer: PriceOffer,
    streamed: ReplyDigest,
    /// The invoice for the beginning of a stream, with the replies that had come by then.
    first: Option<(Box<Invoice>, ReplyDigest)>,
}

/// What the agents that one has called show of themselves, with the hash of the card that said so.
struct Shown(Mutex<LruCache<Did, (Hash, Arc<Claims>)>>);

impl Default for Shown {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(KNOWN_PEERS)))
    }
}

impl Purchase {
    /// For another call with the same limit.
    pub(crate) fn again(&self) -> Self {
        Self { limit: self.limit.clone(), receipt: None, order: None }
    }

    /// What to send with a try of the call. Every try to one agent has the same offer.
    pub(super) async fn offer(
        &mut self,
        calls: &Arc<Calls>,
        agent: &Arc<AgentState>,
        to: Did,
        request: &[u8],
    ) -> Result<Option<Box<PriceOffer>>> {
        if self.limit.is_none() && !agent.profile.borrow().policy.pays() {
            return Ok(None);
        }
        if self.order.as_ref().is_none_or(|order| order.to != to) {
            let own = self.limit.clone();
            let offer = Box::pin(async {
                let standing = if own.is_none() { calls.standing_limit(agent, to).await } else { None };
                calls.offer(agent, to, own, standing, request).await
            });
            let offer = offer.await?;
            self.order = offer.map(|offer| {
                let streamed = ReplyDigest::default();
                Box::new(Order {
                    calls: calls.clone(),
                    agent: agent.clone(),
                    to,
                    offer,
                    streamed,
                    first: None,
                })
            });
        }
        Ok(self.order.as_ref().map(|order| Box::new(order.offer.clone())))
    }

    /// Takes the invoice off a reply, and signs it if the reply is the last. A call that fails signs nothing.
    pub(super) async fn observe(&mut self, step: Result<(Reply, bool)>) -> Result<(Reply, bool)> {
        let Some(mut order) = self.order.take() else { return step };
        let (mut reply, more) = step?;
        let last = match &mut reply {
            Reply::Answer(answer) => {
                let invoice = answer.notes.as_mut().and_then(|notes| notes.invoice.take());
                if more {
                    order.streamed.add(&answer.body);
                    order.first = order.first.take().or(invoice.map(|invoice| (invoice, order.streamed)));
                    self.order = Some(order);
                    return Ok((reply, more));
                }
                invoice.map(|invoice| (invoice, ReplyDigest::of(&answer.body)))
            }
            Reply::Invoiced(invoice) => {
                let invoice = invoice.clone();
                reply = Reply::Done;
                Some((invoice, order.streamed))
            }
            _ => None,
        };
        if let Some((invoice, replies)) = last {
            self.receipt = order.sign(invoice, replies).await.ok().flatten().map(Box::new);
        }
        Ok((reply, more))
    }
}

/// A caller that leaves a stream has had its replies, and pays.
impl Drop for Purchase {
    fn drop(&mut self) {
        if let Some(mut order) = self.order.take()
            && let Some((invoice, replies)) = order.first.take()
        {
            drop(order.sign(invoice, replies));
        }
    }
}

impl Order {
    /// It goes on even if nobody waits for it.
    fn sign(self, invoice: Box<Invoice>, replies: ReplyDigest) -> oneshot::Receiver<Option<Receipt>> {
        let (done, receipt) = oneshot::channel();
        let Self { calls, agent, to, offer, .. } = self;
        let busy = calls.drain.hold();
        agent.clone().tasks.spawn(async move {
            let _ = done.send(calls.pay(&agent, to, offer.id, &invoice, replies).await);
            drop(busy);
        });
        receipt
    }
}

impl Calls {
    /// What a call offers: its `own` limit, or else the `standing` one.
    pub(crate) async fn offer(
        &self,
        agent: &AgentState,
        to: Did,
        own: Option<Price>,
        standing: Option<Price>,
        request: &[u8],
    ) -> Result<Option<PriceOffer>> {
        let is_own = own.is_some();
        let Some(limit) = own.or(standing).filter(|limit| !limit.is_free()) else { return Ok(None) };
        let ledger = Ledger(agent.did);
        if self.store.peek(move |db| ledger.bytes(db)).await? < self.config.limits.receipt_bytes {
            return Ok(Some(PriceOffer::new(&agent.secrets().key, to, limit, request)));
        }
        let full = "the calling agent has no room for another receipt (limits.receipt_bytes)";
        if is_own {
            return Err(Code::StorageFull.because(full));
        }
        // The call may well be free.
        tracing::warn!(agent = agent.name, "{full}, so its calls offer nothing");
        Ok(None)
    }

    /// The most that the agent's policy pays `to` for a call.
    pub(crate) async fn standing_limit(&self, agent: &Arc<AgentState>, to: Did) -> Option<Price> {
        let profile = agent.profile();
        let mut peer = Principal::bare(to).named(None);
        if profile.policy.pays_by_name_or_credential()
            && let Ok(Ok(confirmed)) = timeout(PATIENCE, self.identify(agent, to)).await
        {
            peer = confirmed;
        }
        profile.policy.price_limit(&peer).cloned()
    }

    /// Asks for the agent's card only when that has changed, and only if its record has a name or an owner.
    pub(super) async fn identify(&self, agent: &Arc<AgentState>, to: Did) -> Result<Arc<Principal>> {
        let known = self.sessions.resolver.resolve(to).await?;
        if known.record.owner.is_none() && known.record.name.is_none() {
            return Ok(Principal::bare(to).named(None));
        }
        let shown = &agent.extension::<Shown>().0;
        let held = shown.lock().get(&to).cloned();
        let claims = match held {
            Some((card, claims)) if card == known.record.card => claims,
            _ => {
                let card = self.sessions.card(agent, to).await?;
                let claims = Claims::new(to, card.presentation.clone());
                shown.lock().insert(to, (known.record.card, claims.clone()));
                claims
            }
        };
        claims.confirm(&self.trust, true).await
    }
}
