//! Sending a file's chunks over a live channel, from wherever the recipient has got to.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use keryx_messaging::{Chunk, Code, HeldChunks, Manifest, Outcome, Parcel, Receipt, Result, outbox};
use keryx_wire::{Ask, Reply, unexpected};

use super::{Mail, courier::Courier};
use crate::{agents::AgentState, session::Session};

/// Parcels on their way at once: enough to keep the link and the disk busy together.
const WINDOW: usize = 4;
/// A parcel is one sync, and it grows to this many chunks, which every node's frames can hold.
const MOST_CHUNKS: usize = 4;
/// It grows only while it is answered so soon, since a message waits behind it.
const PROMPT: Duration = Duration::from_millis(200);

/// How far a file has come.
#[derive(Clone, Default)]
pub(super) struct FileProgress {
    /// What the recipient is known to have.
    pub(super) have: HeldChunks,
    /// The most chunks that it, or one mailbox, has.
    pub(super) chunks: u64,
}

impl FileProgress {
    pub(super) fn bytes(&self) -> u64 {
        self.chunks.saturating_mul(Chunk::BYTES)
    }
}

impl Mail {
    /// Returns once the file is settled.
    pub(super) async fn send_file(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        courier: &Courier,
        file: outbox::File,
    ) -> Result<()> {
        let session = self.sessions.connect(agent, courier.to).await?;
        let position = file.message.position;
        let total = file.manifest().map_or(0, Manifest::chunks);
        let from = agent.did;
        let to = courier.to;
        let path = session.path();
        let offer = async |session: Session, parcel| match session.ask(&Ask::Deliver(parcel)).await? {
            Reply::Receipts(_, Some(deferred), _) => Err(deferred),
            Reply::Receipts(receipts, None, _) => {
                Ok(receipts.into_iter().find(|receipt| receipt.position == position))
            }
            _ => Err(unexpected()),
        };
        let ask =
            || offer(session.clone(), Parcel { messages: vec![file.message.clone()], ..Parcel::default() });
        let mut receipt = ask().await?;
        if let Some(Receipt { outcome: Outcome::Receiving(have), .. }) = receipt {
            let id = position.id(&from, &to);
            courier.files.lock().insert(id, FileProgress { chunks: have.count(), have: have.clone() });
            let per_parcel = AtomicUsize::new(1);
            let send_chunks = async |indices: Vec<u64>| {
                let started = Instant::now();
                let chunks = self.read_chunks(from, &file, &indices).await?;
                // Asked for each parcel, so that a transfer moves to a direct connection when one opens.
                offer(self.sessions.connect(agent, to).await?, Parcel { chunks, ..Parcel::default() })
                    .await?;
                let next = if started.elapsed() < PROMPT { 2 * indices.len() } else { indices.len() / 2 };
                per_parcel.store(next.clamp(1, MOST_CHUNKS), Ordering::Relaxed);
                courier.worked();
                if let Some(progress) = courier.files.lock().get_mut(&id) {
                    progress.chunks += indices.len() as u64;
                    indices.into_iter().for_each(|index| progress.have.insert(index));
                }
                Result::<()>::Ok(())
            };
            let mut missing =
                (0..total).filter(|index| !have.contains(*index)).collect::<Vec<_>>().into_iter();
            let parcels = std::iter::from_fn(|| {
                let indices: Vec<_> = missing.by_ref().take(per_parcel.load(Ordering::Relaxed)).collect();
                (!indices.is_empty()).then_some(indices)
            });
            // In order, so that a failure does not cancel the chunks before it.
            stream::iter(parcels).map(send_chunks).buffered(WINDOW).try_collect::<()>().await?;
            receipt = ask().await?;
        }
        let receipt = receipt.filter(|receipt| !matches!(receipt.outcome, Outcome::Receiving(_)));
        let receipt = receipt
            .ok_or_else(|| Code::Internal.because("the recipient has every chunk and gave no receipt"))?;
        courier.settle(self, agent, move |txn| outbox::apply(txn, from, to, &[receipt], path)).await
    }
}
