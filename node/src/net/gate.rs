//! In a private network both ends show a credential before the swarm learns of a connection. So no
//! protocol, on any transport, ever serves a node that is no member.

use std::{io, sync::Arc, task::Poll, time::Duration};

use futures::{AsyncReadExt, AsyncWriteExt, future::poll_fn};
use libp2p::{
    PeerId,
    core::muxing::{StreamMuxerBox, StreamMuxerExt},
};

use super::{dials::explained, members::Members};

/// Where libp2p's own streams begin with a length under 128.
const VERSION: u8 = 0xc1;
const LONGEST: u64 = 4096;
/// Enough for the last packets of a handshake to be sent.
const LINGER: Duration = Duration::from_millis(500);

/// The first stream from each side holds its credential.
pub(super) async fn pass(
    members: Option<Arc<Members>>,
    peer: PeerId,
    mut muxer: StreamMuxerBox,
) -> io::Result<(PeerId, StreamMuxerBox)> {
    let Some(members) = members else { return Ok((peer, muxer)) };
    let own = [&[VERSION], members.credential().await.as_bytes()].concat();
    let mut out = poll_fn(|context| muxer.poll_outbound_unpin(context)).await?;
    driven(&mut muxer, async { out.write_all(&own).await.and(out.close().await) }).await?;
    let mut theirs = poll_fn(|context| muxer.poll_inbound_unpin(context)).await?;
    let read = async {
        let mut version = [0];
        let mut credential = String::new();
        theirs.read_exact(&mut version).await?;
        if version != [VERSION] {
            return Err(explained("it is no member of this private network"));
        }
        (&mut theirs).take(LONGEST).read_to_string(&mut credential).await.map(|_| credential)
    };
    let credential = driven(&mut muxer, read).await?;
    members.admit(peer, &credential).map_err(|error| explained(error.message()))?;
    Ok((peer, muxer))
}

/// The swarm drops a connection to its own peer id at once. The node at the other end is a copy of this one, and
/// learns of that only if its side of the handshake ends too.
pub(super) async fn linger_if(
    is_to_copy: bool,
    peer: PeerId,
    mut muxer: StreamMuxerBox,
) -> io::Result<(PeerId, StreamMuxerBox)> {
    if is_to_copy {
        let _ =
            tokio::time::timeout(LINGER, driven(&mut muxer, std::future::pending::<io::Result<()>>())).await;
    }
    Ok((peer, muxer))
}

/// A stream moves only while its connection is polled.
async fn driven<T>(muxer: &mut StreamMuxerBox, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let mut work = std::pin::pin!(work);
    poll_fn(|context| match (work.as_mut().poll(context), muxer.poll_unpin(context)) {
        (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
        (progress, _) => progress,
    })
    .await
}
