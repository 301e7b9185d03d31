//! Encrypted calls to a typed skill between two processes, with policy and schema checks on.

use std::{path::Path, time::Duration};

use keryx_node::Node;

use crate::{
    Aim, Result,
    floor::Floor,
    heading,
    load::{Round, repeat},
    process::Process,
    row,
    server::{self, QUIC, Server, TCP},
};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(600);

struct Pair {
    server: Server,
    node: Node,
}

pub(crate) async fn run() -> Result<()> {
    let title =
        format!("Calls from Rust, 1 KiB each way, every reply checked (medians of {ROUNDS} rounds, in turn)");
    heading(&title, "the floor is a bare libp2p stream with four seal and open operations; or as named");
    for (transport, listen) in [("TCP", TCP), ("QUIC", QUIC)] {
        let folder = tempfile::tempdir()?;
        let (pair, mut floor) =
            (Pair::start(folder.path(), listen, None).await?, Floor::start(folder.path(), listen).await?);
        let mut rounds = [const { Vec::new() }; 5];
        for _ in 0..ROUNDS {
            let round = [
                pair.call(32).await?,
                floor.echo(32, ROUND).await?,
                floor.request_response(32, ROUND).await?,
                pair.call(1).await?,
                floor.echo(1, ROUND).await?,
            ];
            rounds.iter_mut().zip(round).for_each(|(all, one)| all.push(one));
        }
        let [many, bare, requests, one, bare_one] = rounds.map(|all| Round::median(&all));
        let name = |rest| format!("Rust calls on {transport}, {rest}");
        row(&name("32 in flight : floor"), (many.per_second, bare.per_second), "/s", Aim::RatioOver(0.5));
        let aim = if listen == TCP { Aim::RatioOver(3.0) } else { Aim::None };
        row(
            &name("32 in flight : libp2p request-response"),
            (many.per_second, requests.per_second),
            "/s",
            aim,
        );
        row(&name("latency of 1 : floor"), (one.median_us, bare_one.median_us), "µs", Aim::RatioUnder(2.0));

        let host = Process::node(&folder.path().join("host"), &["--serve", "relay"]).await?;
        let address = host.text(if listen == TCP { "/addresses/1" } else { "/addresses/0" })?;
        let relayed = Pair::start(&folder.path().join("relayed"), "none", Some(address)).await?;
        let mut rounds = [const { Vec::new() }; 2];
        for _ in 0..ROUNDS {
            rounds[0].push(relayed.call(32).await?);
            rounds[1].push(pair.call(32).await?);
        }
        let [through, direct] = rounds.map(|all| Round::median(&all).per_second);
        row(&name("through a relay : direct"), (through, direct), "/s", Aim::RatioOver(0.5));
        tokio::join!(pair.node.close(), relayed.node.close());
    }
    Ok(())
}

impl Pair {
    async fn start(folder: &Path, listen: &str, relay: Option<&str>) -> Result<Self> {
        let server = Server::start(folder, listen, relay).await?;
        Ok(Self { node: server.client(&folder.join("caller")).await?, server })
    }

    async fn call(&self, in_flight: usize) -> Result<Round> {
        let (agent, to) = (self.node.default_agent(), self.server.did);
        repeat(in_flight, ROUND, move |number| server::echo(agent.clone(), to, number)).await
    }
}
