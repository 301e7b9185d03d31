//! Encrypted calls to a typed skill between two processes, with policy and schema checks on.

use std::path::Path;

use keryx_node::Node;

use crate::{
    error::Result,
    floor::Floor,
    load::{Round, cores, on_threads, repeat, round},
    process::Process,
    report::{Aim, heading, row},
    server::{self, QUIC, Server, TCP},
};

const ROUNDS: usize = 5;

struct Pair {
    server: Server,
    node: Node,
}

pub(crate) async fn run() -> Result<()> {
    let title =
        format!("Calls from Rust, 1 KiB each way, every reply checked (medians of {ROUNDS} rounds, in turn)");
    heading(&title, "the floor is a bare libp2p stream with four seal and open operations; or as named");
    for (transport, listen) in [("TCP", TCP), ("QUIC", QUIC)] {
        direct(transport, listen).await?;
        relayed(transport, listen).await?;
    }
    Ok(())
}

/// Keryx has the threads of a plain `#[tokio::main]`. The floor has half of the cores or all, whichever is better.
async fn direct(transport: &str, listen: &'static str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let pair = Pair::start(folder.path(), listen, None).await?;
    let mut rounds = [const { Vec::new() }; 8];
    for _ in 0..ROUNDS {
        let ours = [pair.call(32).await?, pair.call(1).await?];
        let half = on_threads(cores().div_ceil(2), floor(listen)).await?;
        let all = on_threads(cores(), floor(listen)).await?;
        let round = ours.into_iter().chain(half).chain(all);
        rounds.iter_mut().zip(round).for_each(|(all, one)| all.push(one));
    }
    pair.node.close().await;
    let [many, one, floors @ ..] = rounds.map(|all| Round::median(&all));
    let (half, all) = floors.split_at(3);
    let [bare, requests] = [0, 1].map(|at| half[at].per_second.max(all[at].per_second));
    let bare_one = half[2].median_us.min(all[2].median_us);
    let name = |rest| format!("Rust calls on {transport}, {rest}");
    row(&name("32 in flight : floor"), (many.per_second, bare), "/s", Aim::RatioOver(0.6));
    row(&name("32 in flight : request-response"), (many.per_second, requests), "/s", Aim::None);
    row(&name("latency of 1 : floor"), (one.median_us, bare_one), "µs", Aim::RatioUnder(1.5));
    Ok(())
}

/// A stream with 32 in flight, request-response likewise, and a stream with one.
async fn floor(listen: &str) -> Result<[Round; 3]> {
    let mut floor = Floor::start(listen).await?;
    Ok([
        floor.echo(32, round()).await?,
        floor.request_response(32, round()).await?,
        floor.echo(1, round()).await?,
    ])
}

async fn relayed(transport: &str, listen: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let host = Process::node(&path("host"), &["--serve", "relay"]).await?;
    let address = host.text(if listen == TCP { "/addresses/1" } else { "/addresses/0" })?;
    let pairs = [
        Pair::start(&path("relayed"), "none", Some(address)).await?,
        Pair::start(&path("direct"), listen, None).await?,
    ];
    let mut rounds = [const { Vec::new() }; 2];
    for _ in 0..ROUNDS {
        rounds[0].push(pairs[0].call(32).await?);
        rounds[1].push(pairs[1].call(32).await?);
    }
    let [through, direct] = rounds.map(|all| Round::median(&all).per_second);
    row(
        &format!("Rust calls on {transport}, through a relay : direct"),
        (through, direct),
        "/s",
        Aim::RatioOver(0.6),
    );
    tokio::join!(pairs[0].node.close(), pairs[1].node.close());
    Ok(())
}

impl Pair {
    async fn start(folder: &Path, listen: &str, relay: Option<&str>) -> Result<Self> {
        let server = Server::start(folder, listen, relay).await?;
        Ok(Self { node: server.client(&folder.join("caller")).await?, server })
    }

    async fn call(&self, in_flight: usize) -> Result<Round> {
        let agent = self.node.default_agent();
        let to = self.server.did;
        repeat(in_flight, round(), move |number| server::echo(agent.clone(), to, number)).await
    }
}
