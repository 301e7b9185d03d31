//! Sending a file's chunks over a live channel, from wherever the recipient has got to.

use std::{sync::Arc, time::Instant};

use futures::{TryStreamExt, stream::FuturesOrdered};
use keryx_messaging::{
    Chunk, Code, HeldChunks, Manifest, Outcome, Parcel, Receipt, Result, outbox, window::Window,
};
use keryx_wire::{Ask, Reply, unexpected};

use super::{Mail, courier::Courier};
use crate::{agents::AgentState, session::Session};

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
        let asked = Instant::now();
        let mut receipt = ask().await?;
        if let Some(Receipt { outcome: Outcome::Receiving(have), .. }) = receipt {
            let id = position.id(&from, &to);
            courier.files.lock().insert(id, FileProgress { chunks: have.count(), have: have.clone() });
            let mut window = Window::new(asked.elapsed());
            let send_chunks = async |indices: Vec<u64>, on_their_way: usize| {
                let started = Instant::now();
                let chunks = self.read_chunks(from, &file, &indices).await?;
                // Asked for each parcel, so that a transfer moves to a direct connection when one opens.
                offer(self.sessions.connect(agent, to).await?, Parcel { chunks, ..Parcel::default() })
                    .await?;
                courier.worked();
                let count = indices.len();
                if let Some(progress) = courier.files.lock().get_mut(&id) {
                    progress.chunks += count as u64;
                    indices.into_iter().for_each(|index| progress.have.insert(index));
                }
                Result::<_>::Ok((count, on_their_way, started.elapsed()))
            };
            let mut missing =
                (0..total).filter(|index| !have.contains(*index)).collect::<Vec<_>>().into_iter();
            // In order, so that a failure does not cancel the chunks before it.
            let mut unanswered = FuturesOrdered::new();
            let mut on_their_way = 0;
            loop {
                while unanswered.len() < window.parcels() && !missing.as_slice().is_empty() {
                    let indices: Vec<_> = missing.by_ref().take(window.chunks()).collect();
                    on_their_way += indices.len();
                    unanswered.push_back(send_chunks(indices, on_their_way));
                }
                let Some((chunks, with_it, took)) = unanswered.try_next().await? else { break };
                on_their_way -= chunks;
                window.answered(with_it, took);
            }
            receipt = ask().await?;
        }
        let receipt = receipt.filter(|receipt| !matches!(receipt.outcome, Outcome::Receiving(_)));
        let receipt = receipt
            .ok_or_else(|| Code::Internal.because("the recipient has every chunk and gave no receipt"))?;
        courier.settle(self, agent, move |txn| outbox::apply(txn, from, to, &[receipt], path)).await
    }
}
