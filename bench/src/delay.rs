//! A long link on loopback: a TCP proxy that holds every byte back.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::error::Result;

pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(100);
/// That of a gigabit line.
const BYTES_PER_SECOND: f64 = 125e6;
const READ_BYTES: usize = 256 * 1024;
/// Reads on their way in each direction, which is more than the line holds.
const READS: usize = 4096;

/// It ends when dropped.
pub(crate) struct LongLink {
    /// In place of the address that it leads to.
    pub(crate) address: String,
    _accepting: JoinSet<io::Result<()>>,
}

impl LongLink {
    /// `address` is that of a TCP port on loopback.
    pub(crate) async fn to(address: &str) -> Result<Self> {
        let port = address.strip_prefix("/ip4/127.0.0.1/tcp/").and_then(|rest| rest.split('/').next());
        let port: u16 = port.ok_or("not a TCP address on loopback")?.parse()?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let own = listener.local_addr()?.port();
        let mut accepting = JoinSet::new();
        accepting.spawn(async move {
            let mut carrying = JoinSet::new();
            loop {
                let (near, _) = listener.accept().await?;
                let far = TcpStream::connect(("127.0.0.1", port)).await?;
                near.set_nodelay(true).and(far.set_nodelay(true))?;
                let (near_in, near_out) = near.into_split();
                let (far_in, far_out) = far.into_split();
                carrying.spawn(carry(near_in, far_out));
                carrying.spawn(carry(far_in, near_out));
            }
        });
        Ok(Self {
            address: address.replacen(&format!("/tcp/{port}"), &format!("/tcp/{own}"), 1),
            _accepting: accepting,
        })
    }
}

async fn carry(mut input: OwnedReadHalf, mut output: OwnedWriteHalf) -> io::Result<()> {
    let (sent, mut on_the_way) = mpsc::channel(READS);
    let read = async move {
        let mut buffer = vec![0; READ_BYTES];
        let mut line_free = Instant::now();
        loop {
            let count = input.read(&mut buffer).await?;
            line_free =
                line_free.max(Instant::now()) + Duration::from_secs_f64(count as f64 / BYTES_PER_SECOND);
            if count == 0 || sent.send((line_free + ROUND_TRIP / 2, buffer[..count].to_vec())).await.is_err()
            {
                return Ok(());
            }
        }
    };
    let write = async {
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(due).await;
            output.write_all(&bytes).await?;
        }
        output.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
