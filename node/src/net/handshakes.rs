//! Bounds the incoming handshakes. libp2p's own limit refuses the newest, so a few hundred silent
//! connections would keep every peer out.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use libp2p::{
    Multiaddr, Transport, TransportError,
    core::transport::{Boxed, DialOpts, ListenerId, TransportEvent},
};

use super::budget::{AddressBudget, Source};

/// Each takes a descriptor and a few tens of KiB, for at most ten seconds.
pub(super) const AT_ONCE: usize = 512;

pub(super) struct Handshakes<T> {
    inner: Boxed<T>,
    budget: Arc<AddressBudget>,
}

impl<T> Handshakes<T> {
    pub(super) fn new(inner: Boxed<T>) -> Self {
        Self { inner, budget: AddressBudget::new(AT_ONCE) }
    }
}

impl<T: 'static> Transport for Handshakes<T> {
    type Output = T;
    type Error = io::Error;
    type ListenerUpgrade = BoxFuture<'static, io::Result<T>>;
    type Dial = <Boxed<T> as Transport>::Dial;

    fn listen_on(&mut self, id: ListenerId, address: Multiaddr) -> Result<(), TransportError<io::Error>> {
        self.inner.listen_on(id, address)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.inner.remove_listener(id)
    }

    fn dial(
        &mut self,
        address: Multiaddr,
        options: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        self.inner.dial(address, options)
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Pin::new(&mut self.inner).poll(cx).map(|event| match event {
            TransportEvent::Incoming { listener_id, upgrade, local_addr, send_back_addr } => {
                let share = self.budget.join(Source::of(&send_back_addr));
                share.weigh(1);
                let crowded = || Err(io::Error::other("too many handshakes at once"));
                let upgrade = async move { share.keep_for(upgrade).await.unwrap_or_else(crowded) }.boxed();
                TransportEvent::Incoming { listener_id, upgrade, local_addr, send_back_addr }
            }
            other => other,
        })
    }
}
