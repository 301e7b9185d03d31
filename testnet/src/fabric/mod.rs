//! What lies between the nodes: pipes in memory or TCP, with partitions, latency and loss.
//!
//! The side that dials applies the conditions, in both directions.

mod pipe;

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use keryx_node::unstable::{Duplex, Wire};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinHandle,
};

/// Of a [`Shape`]'s latency, and of its jitter. No connection outlasts more.
pub(crate) const LONGEST_DELAY: Duration = Duration::from_mins(1);
/// How often what is held up by a partition looks again.
const RETRY: Duration = Duration::from_millis(100);
const SEGMENT: usize = 1400;
/// Linux's least time before TCP sends a segment again.
const RETRANSMIT: Duration = Duration::from_millis(200);
const BACKLOG: usize = 1024;

type Arrival = (Box<dyn Duplex>, SocketAddr);

/// The quality of a node's connections. One between two nodes gets the worse of each figure.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shape {
    /// One way; at most a minute.
    pub latency: Duration,
    /// Up to this much more.
    pub jitter: Duration,
    /// The share of segments, from 0 to 1, that are lost, and come again as TCP would send them.
    pub loss: f64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Condition {
    /// Which side of the partition it is on.
    pub(crate) apart: bool,
    pub(crate) shape: Shape,
}

#[derive(Default)]
pub(crate) struct Fabric {
    in_memory: bool,
    conditions: RwLock<HashMap<SocketAddr, Condition>>,
    /// None for a node that is down.
    ports: Mutex<HashMap<SocketAddr, Option<mpsc::Sender<Arrival>>>>,
}

/// One node's place in the fabric. It has a real socket in any case, for nodes from outside.
pub(crate) struct Port {
    fabric: Arc<Fabric>,
    address: SocketAddr,
    arrivals: tokio::sync::Mutex<mpsc::Receiver<Arrival>>,
    listening: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Clone)]
struct Route(Arc<Fabric>, [SocketAddr; 2]);

impl Fabric {
    pub(crate) fn new(in_memory: bool) -> Arc<Self> {
        Arc::new(Self { in_memory, ..Self::default() })
    }

    pub(crate) fn set(&self, conditions: &[(SocketAddr, Condition)]) {
        *self.conditions.write() = conditions.iter().copied().collect();
    }

    pub(crate) async fn open(self: &Arc<Self>, address: SocketAddr) -> io::Result<Arc<Port>> {
        let listener = TcpListener::bind(address).await?;
        let (arrive, arrivals) = mpsc::channel::<Arrival>(BACKLOG);
        let address = listener.local_addr()?;
        self.ports.lock().insert(address, Some(arrive.clone()));
        let listening = tokio::spawn(async move {
            loop {
                match listener
                    .accept()
                    .await
                    .and_then(|(stream, from)| stream.set_nodelay(true).map(|()| (stream, from)))
                {
                    Ok((stream, from)) => drop(arrive.try_send((Box::new(stream), from))),
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
            }
        });
        Ok(Arc::new(Port {
            fabric: self.clone(),
            address,
            arrivals: arrivals.into(),
            listening: Mutex::new(Some(listening)),
        }))
    }
}

impl Port {
    /// Refuses connections from now on, and frees the socket.
    pub(crate) async fn shut(&self) {
        self.fabric.ports.lock().insert(self.address, None);
        let listening = self.listening.lock().take();
        if let Some(listening) = listening {
            listening.abort();
            let _ = listening.await;
        }
    }

    async fn connect(&self, to: SocketAddr) -> io::Result<Box<dyn Duplex>> {
        let route = Route(self.fabric.clone(), [self.address, to]);
        while route.is_cut() {
            tokio::time::sleep(RETRY).await;
        }
        let handshake = route.delay(1) + route.delay(1);
        if !handshake.is_zero() {
            tokio::time::sleep(handshake).await;
        }
        let [ours, mut theirs] = pipe::pair(route);
        let port = if self.fabric.in_memory { self.fabric.ports.lock().get(&to).cloned() } else { None };
        if let Some(port) = port {
            let arrived = port.and_then(|port| port.try_send((Box::new(theirs), self.address)).ok());
            arrived.ok_or(io::ErrorKind::ConnectionRefused)?;
        } else {
            let mut socket = TcpStream::connect(to).await?;
            socket.set_nodelay(true)?;
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut theirs, &mut socket).await });
        }
        Ok(Box::new(ours))
    }
}

impl Wire for Port {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn accept(self: Arc<Self>) -> BoxFuture<'static, io::Result<Arrival>> {
        Box::pin(async move {
            match self.arrivals.lock().await.recv().await {
                Some(arrival) => Ok(arrival),
                None => std::future::pending().await,
            }
        })
    }

    fn dial(self: Arc<Self>, to: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Duplex>>> {
        Box::pin(async move { self.connect(to).await })
    }
}

impl Route {
    fn ends(&self) -> [Condition; 2] {
        let conditions = self.0.conditions.read();
        self.1.map(|end| conditions.get(&end).copied().unwrap_or_default())
    }

    fn is_cut(&self) -> bool {
        let [one, other] = self.ends();
        one.apart != other.apart
    }

    /// Later bytes wait behind these, as on TCP.
    fn delay(&self, bytes: usize) -> Duration {
        let [one, other] = self.ends().map(|end| end.shape);
        let latency = one.latency.max(other.latency);
        let loss = one.loss.max(other.loss);
        let tries = |_| (0..8).take_while(|_| loss > 0.0 && rand::random::<f64>() < loss).count();
        let lost = (0..bytes.div_ceil(SEGMENT)).map(tries).max().unwrap_or(0);
        latency
            + one.jitter.max(other.jitter).mul_f64(rand::random())
            + (RETRANSMIT + 2 * latency) * ((1 << lost) - 1)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn bytes_wait_for_latency_and_a_partition_and_come_whole_and_in_order() {
        for in_memory in [true, false] {
            let fabric = Fabric::new(in_memory);
            let open = async || fabric.open(([127, 0, 0, 1], 0).into()).await.unwrap();
            let near = open().await;
            let far = open().await;
            let mut ours = near.clone().dial(far.address).await.unwrap();
            let mut theirs = far.clone().accept().await.unwrap().0;

            let shape =
                Shape { latency: Duration::from_millis(30), jitter: Duration::from_millis(20), loss: 0.01 };
            fabric.set(&[(far.address, Condition { apart: true, shape })]);
            let sent: Vec<u8> = (0..100_000u32).map(|number| number as u8).collect();
            for chunk in sent.chunks(1000) {
                ours.write_all(chunk).await.unwrap();
            }
            assert!(tokio::time::timeout(4 * RETRY, theirs.read_u8()).await.is_err());
            fabric.set(&[(far.address, Condition { apart: false, shape })]);
            let mut received = vec![0; sent.len()];
            theirs.read_exact(&mut received).await.unwrap();
            assert!(received == sent);

            let started = std::time::Instant::now();
            theirs.write_all(b"!").await.unwrap();
            assert_eq!(ours.read_u8().await.unwrap(), b'!');
            assert!(started.elapsed() >= shape.latency);
            far.shut().await;
            assert!(near.dial(far.address).await.is_err());
        }
    }
}
