//! What a call and a file cost over a long link, where round trips count.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use keryx_node::{Node, Skill, Who};
use keryx_testnet::{Layout, Shape, Testnet};
use tokio::time::sleep;

use crate::{
    delay::{LongLink, ROUND_TRIP},
    error::Result,
    file,
    floor::Floor,
    load::micros,
    process::Process,
    report::{Aim, heading, median, row},
    server::{self, Server, TCP},
};

const SAMPLES: usize = 5;
const NODES: usize = 200;
/// Long enough for a new node to have joined and published, and for a link to be in doubt.
const SILENCE: Duration = Duration::from_secs(4);

pub(crate) async fn run() -> Result<()> {
    heading(
        &format!("Over TCP with round trips of {ROUND_TRIP:?}, at 1 Gbit/s (calls are medians of {SAMPLES})"),
        "one round trip on a bare libp2p stream; a bare sealed stream",
    );
    let folder = tempfile::tempdir()?;
    let mut floor = Floor::start_far().await?;
    let round_trip = floor.echo(1, SILENCE / 2).await?.median_us / 1e3;

    for (caller, listen) in [("can be dialled", TCP), ("only dials out", "none")] {
        let mut first = Vec::new();
        let mut later = Vec::new();
        for _ in 0..SAMPLES {
            let [one, other] = two_calls(listen).await?;
            first.push(one);
            later.push(other);
        }
        row(
            &format!("A first call, from a node that {caller}"),
            (median(first), round_trip),
            "ms",
            Aim::RatioUnder(3.5),
        );
        row("Its next call, after 4 s of silence", (median(later), round_trip), "ms", Aim::RatioUnder(1.3));
    }

    let net = Testnet::new(Layout::hosted(NODES))?;
    let first = first_call_among(&net).await;
    net.close().await;
    row(&format!("A first call among {NODES} nodes, with any dials"), (first?, round_trip), "ms", Aim::None);

    let bare = floor.pour(file::BYTES).await?;
    row(
        "A 1 GiB file over 100 ms : a bare stream",
        (send_file(folder.path()).await?, bare),
        "MB/s",
        Aim::RatioOver(0.8),
    );
    Ok(())
}

/// The milliseconds of each, between two new nodes that are connected and have done nothing else.
async fn two_calls(listen: &str) -> Result<[f64; 2]> {
    let folder = tempfile::tempdir()?;
    let server = Server::start(folder.path(), TCP, None).await?;
    let link = LongLink::to(server.process.text("/address")?).await?;
    let node = Node::builder(folder.path().join("caller")).listen(listen).join(&link.address).start().await?;
    let mut times = [0.0; 2];
    for time in &mut times {
        sleep(SILENCE).await;
        let started = Instant::now();
        server::echo(node.default_agent(), server.did, 0).await?;
        *time = micros(started) / 1e3;
    }
    node.close().await;
    Ok(times)
}

/// Its milliseconds, between nodes that have not dealt with each other. All links have the same round trip.
async fn first_call_among(net: &Testnet) -> Result<f64> {
    net.start().await?;
    let mut pairs = Vec::new();
    for sample in 1..=SAMPLES {
        let callee = net.node(NODES - sample)?.default_agent();
        callee.serve(Skill::new("echo", "Returns its request", async |request, _| Ok(request))).await?;
        callee.allow(Who::Anyone).await?;
        callee.published().await?;
        pairs.push((net.node(NODES / 2 - sample)?.default_agent(), callee.did()));
    }
    let mut shape = Shape::default();
    shape.latency = ROUND_TRIP / 2;
    net.shape(&Vec::from_iter(0..NODES), shape).await?;
    sleep(SILENCE).await;
    let mut times = Vec::new();
    for (caller, to) in pairs {
        let started = Instant::now();
        server::echo(caller, to, 0).await?;
        times.push(micros(started) / 1e3);
    }
    Ok(median(times))
}

async fn send_file(folder: &Path) -> Result<f64> {
    let source = folder.join("source");
    file::write(&source)?;
    let bob = Process::node(&folder.join("bob"), &["--listen", TCP]).await?;
    let link = LongLink::to(bob.text("/addresses/0")?).await?;
    let alice = Process::node(&folder.join("alice"), &["--listen", "none", "--join", &link.address]).await?;
    file::send(&source, &alice, &bob).await
}
