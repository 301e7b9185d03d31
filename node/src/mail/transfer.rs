//! Sending a file's chunks over a live channel, from wherever the recipient has got to.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use keryx_messaging::{Chunk, Code, Have, Manifest, Outcome, Parcel, Receipt, Result, outbox};

use super::{courier::Courier, files};
use crate::{
    agent::AgentState,
    core::Core,
    link::{
        Session,
        wire::{Ask, Reply, unexpected},
    },
};

/// Chunks on their way at once: enough to keep a disk busy, and little for a message to wait behind.
const WINDOW: usize = 8;

/// How far a file has come.
#[derive(Clone, Default)]
pub(super) struct Progress {
    /// What the recipient is known to have.
    pub(super) have: Have,
    /// The most chunks that it, or one mailbox, has.
    pub(super) chunks: u64,
}

impl Progress {
    pub(super) fn bytes(&self) -> u64 {
        self.chunks.saturating_mul(Chunk::BYTES)
    }
}

/// Returns once the file is settled.
pub(super) async fn send(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    courier: &Courier,
    file: outbox::File,
) -> Result<()> {
    let session = Session::connect(core, agent, courier.to).await?;
    let (position, total) = (file.message.position, file.manifest().map_or(0, Manifest::chunks));
    let (from, to, path) = (agent.did, courier.to, session.path());
    let offer = async |session: Session, parcel| match session.ask(&Ask::Deliver(parcel)).await? {
        Reply::Receipts(_, Some(deferred), _) => Err(deferred),
        Reply::Receipts(receipts, None, _) => {
            Ok(receipts.into_iter().find(|receipt| receipt.position == position))
        }
        _ => Err(unexpected()),
    };
    let ask = || offer(session.clone(), Parcel { messages: vec![file.message.clone()], ..Parcel::default() });
    let mut receipt = ask().await?;
    if let Some(Receipt { outcome: Outcome::Receiving(have), .. }) = receipt {
        let id = position.id(&from, &to);
        courier.files.lock().insert(id, Progress { chunks: have.count(), have: have.clone() });
        let send_chunk = async |index| {
            let parcel = Parcel {
                chunks: vec![files::read_chunk(core, from, &file, index).await?],
                ..Parcel::default()
            };
            // Asked for each chunk, so that a transfer moves to a direct connection when one opens.
            offer(Session::connect(core, agent, to).await?, parcel).await?;
            courier.worked();
            if let Some(progress) = courier.files.lock().get_mut(&id) {
                progress.have.insert(index);
                progress.chunks += 1;
            }
            Result::<()>::Ok(())
        };
        let missing: Vec<u64> = (0..total).filter(|index| !have.contains(*index)).collect();
        // In order, so that a failure does not cancel the chunks before it.
        stream::iter(missing).map(send_chunk).buffered(WINDOW).try_collect::<()>().await?;
        receipt = ask().await?;
    }
    let receipt = receipt.filter(|receipt| !matches!(receipt.outcome, Outcome::Receiving(_)));
    let receipt =
        receipt.ok_or_else(|| Code::Internal.because("the recipient has every chunk and gave no receipt"))?;
    courier.settle(core, agent, move |txn| outbox::apply(txn, from, to, &[receipt], path)).await
}
