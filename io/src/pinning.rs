//! Asking a proxy for the very address that was checked. Given a stranger's name, the proxy would resolve it
//! again, and might get a private address.
//!
//! reqwest puts one host in both `CONNECT` and TLS. So its proxy is a port on loopback, which takes the name and
//! asks the real proxy for an address. TLS still runs from reqwest to the host, under its name.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use data_encoding::{BASE64, HEXLOWER};
use keryx_identity::Hash;
use keryx_messaging::{Code, Result};
use reqwest::ClientBuilder;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::JoinSet,
    time::timeout,
};

use crate::{
    http::{self, CONNECTING, public_addresses},
    proxy::{Refusal, Server, Tunnel},
};

/// reqwest's `CONNECT` has a host twice, and two short headers.
const LONGEST_HEAD: u64 = 2048;
/// It has three.
const MOST_HEADERS: usize = 16;
/// Well above what the node fetches at once. Any program on this machine can connect to the port.
const TUNNELS_AT_ONCE: usize = 512;
/// A name may have very many, and each costs a request to the proxy.
const ADDRESSES_TRIED: usize = 4;
/// Keeps a lack of descriptors from spinning the loop.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Pinning {
    server: Server,
    /// Of the header by which our own client is known. No other may use the operator's credentials.
    authorization: Hash,
}

/// A client that reaches only public addresses, through `server`. Its port closes when it is dropped.
pub(crate) async fn client(server: &Server) -> Result<ClientBuilder> {
    let failed = |error| Code::Internal.because(format_args!("no port on loopback can be opened: {error}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
    let credentials = format!("keryx:{}", HEXLOWER.encode(&rand::random::<[u8; 16]>()));
    let url = format!("http://{credentials}@{}", listener.local_addr().map_err(failed)?);
    let authorization = Hash::of(format!("Basic {}", BASE64.encode(credentials.as_bytes())).as_bytes());
    let mut accepting = JoinSet::new();
    accepting.spawn(Arc::new(Pinning { server: server.clone(), authorization }).accept(listener));
    Ok(http::direct(true).proxy(reqwest::Proxy::custom(move |_| {
        let _held_by_the_client = &accepting;
        Some(url.clone())
    })))
}

impl Pinning {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(TUNNELS_AT_ONCE));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let pinning = self.clone();
            // A response may be read after its client is gone.
            tokio::spawn(async move {
                let _place = place;
                pinning.serve(stream).await
            });
        }
    }

    async fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let Some(authority) = timeout(CONNECTING, self.read_head(&mut stream)).await?? else { return Ok(()) };
        let tunnel = match timeout(CONNECTING, self.open(&authority)).await? {
            Ok(tunnel) => tunnel,
            // Our client tells these three apart.
            Err(Refusal::Unreachable(_)) => return Ok(()),
            Err(Refusal::Credentials) => return stream.write_all(b"HTTP/1.1 407 Refused\r\n\r\n").await,
            Err(Refusal::Host(_)) => return stream.write_all(b"HTTP/1.1 502 Refused\r\n\r\n").await,
        };
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        let (mut from_client, mut to_client) = stream.split();
        let (mut from_host, mut to_host) = tokio::io::split(tunnel);
        // Waiting for both ends would let a host keep the tunnel for good.
        tokio::select! {
            sent = copy(&mut from_client, &mut to_host) => sent.map(drop),
            received = copy(&mut from_host, &mut to_client) => received.map(drop),
        }
    }

    /// The `HOST:PORT` that is asked for, if our own client asks. That sends nothing more until it is answered.
    async fn read_head(&self, stream: &mut TcpStream) -> io::Result<Option<String>> {
        let mut head = Vec::new();
        let mut stream = stream.take(LONGEST_HEAD);
        while !head.ends_with(b"\r\n\r\n") && stream.read_buf(&mut head).await? > 0 {}
        Ok(connect_target(&head, self.authorization))
    }

    async fn open(&self, authority: &str) -> Result<Box<dyn Tunnel>, Refusal> {
        let mut addresses = public_addresses(authority).await.unwrap_or_default();
        // This machine's routes, by which they are sorted, say nothing of the proxy's.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let mut last = Refusal::Host(reqwest::StatusCode::FORBIDDEN);
        for address in addresses.iter().take(ADDRESSES_TRIED) {
            match self.server.tunnel(&address.to_string()).await {
                Err(refusal @ Refusal::Host(_)) => last = refusal,
                outcome => return outcome,
            }
        }
        Err(last)
    }
}

/// The target of a whole `CONNECT` request, if its `Proxy-Authorization` has this hash.
pub fn connect_target(head: &[u8], authorization: Hash) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    if request.parse(head).ok()?.is_partial() || request.method != Some("CONNECT") {
        return None;
    }
    let given =
        request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("proxy-authorization"))?;
    if Hash::of(given.value) == authorization { request.path.map(Into::into) } else { None }
}
