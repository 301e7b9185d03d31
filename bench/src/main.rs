//! `make bench`. Each figure stands beside a floor or a peer from the same run, since machines differ.
//!
//! Arguments pick sections, as in `make bench ONLY=calls`.

mod absent;
mod agents;
mod calls;
mod clients;
mod delay;
mod distance;
mod drain;
mod durable;
mod error;
mod file;
mod floor;
mod groups;
mod history;
mod jobs;
mod labels;
mod load;
mod mcp;
mod membership;
mod overload;
mod process;
mod python;
mod replicas;
mod report;
mod routines;
mod server;
mod soak;
mod startup;
mod trust;
mod websocket;

use error::Result;
use load::cores;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const SECTIONS: [&str; 21] = [
    "calls",
    "python",
    "mcp",
    "durable",
    "jobs",
    "replicas",
    "groups",
    "history",
    "file",
    "distance",
    "absent",
    "overload",
    "startup",
    "agents",
    "clients",
    "routines",
    "labels",
    "trust",
    "websocket",
    "drain",
    "soak",
];

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let chosen: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let chosen = match chosen[..] {
        ["serve-calls", listen, ref hosts @ ..] => return server::serve(listen, hosts).await,
        ["serve-floor", listen] => return floor::serve(listen).await,
        ["measure-websocket"] => return websocket::measure().await,
        ["serve-routines"] => return routines::serve().await,
        ["serve-labels"] => return labels::serve().await,
        [] => &SECTIONS[..],
        _ => &chosen,
    };
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    println!("{} cores, {build} build", cores());
    for section in chosen {
        run(section).await?;
        report::save(section)?;
    }
    report::plot(&SECTIONS)
}

async fn run(section: &str) -> Result<()> {
    match section {
        "calls" => calls::run().await,
        "python" => python::run().await,
        "mcp" => mcp::run().await,
        "durable" => durable::run().await,
        "jobs" => jobs::run().await,
        "replicas" => replicas::run().await,
        "groups" => groups::run().await,
        "history" => history::run().await,
        "file" => file::run().await,
        "distance" => distance::run().await,
        "absent" => absent::run().await,
        "overload" => overload::run().await,
        "startup" => startup::run().await,
        "agents" => agents::run().await,
        "clients" => clients::run().await,
        "routines" => routines::run().await,
        "labels" => labels::run().await,
        "trust" => trust::run().await,
        "websocket" => websocket::run().await,
        "drain" => drain::run().await,
        "soak" => soak::run().await,
        other => Err(format!("there is no section {other:?}; choose from {SECTIONS:?}").into()),
    }
}
