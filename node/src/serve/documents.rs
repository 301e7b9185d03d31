//! Giving a Protocol Document to a node that asks for it.

use std::sync::Arc;

use futures::{StreamExt, stream};
use keryx_identity::Hash;
use keryx_messaging::{Code, Result};
use keryx_wire::Response;
use libp2p::PeerId;

use super::Server;
use crate::{
    admission::Caller,
    discovery::{DOCUMENTS, LENT},
};

/// Agents whose nodes are looked up at once.
const AT_ONCE: usize = 4;

impl Server {
    /// Answers a node that asks for a document. `callers` are the channels that it has open here.
    pub(crate) async fn give_document(
        self: &Arc<Self>,
        node: PeerId,
        callers: Vec<Caller>,
        hash: Hash,
    ) -> Result<Response> {
        if let Some(text) = self.store.read(move |db| DOCUMENTS.get(db, &hash)).await?
            && (self.documents.is_public(hash).await?
                || self.is_for_a_caller(callers, hash).await?
                || self.is_lent(node, hash).await?)
        {
            return Ok(Response::Document(text));
        }
        // The same whether or not it has it.
        Err(Code::NotFound.because("this node does not offer that document"))
    }

    async fn is_for_a_caller(self: &Arc<Self>, callers: Vec<Caller>, hash: Hash) -> Result<bool> {
        for caller in callers {
            if let Ok(permit) = self.admission.admit(caller.request()).await
                && self.documents.is_offered_to(&permit.agent, permit.caller.clone(), hash).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn is_lent(self: &Arc<Self>, node: PeerId, hash: Hash) -> Result<bool> {
        let rows = self.store.read(move |db| LENT.list(db, &hash, &(), usize::MAX)).await?;
        let lives_there = |((_, borrower), _)| async move {
            let Ok(borrower) = self.trust.statuses.newest(borrower) else { return false };
            self.resolver.resolve(borrower).await.is_ok_and(|known| known.home.id == node)
        };
        Ok(stream::iter(rows).map(lives_there).buffer_unordered(AT_ONCE).any(std::future::ready).await)
    }
}
