//! `make bench`. Each figure stands beside a floor or a peer from the same run, since machines differ.
//!
//! Arguments pick sections, as in `make bench ONLY=calls`.

mod agents;
mod calls;
mod clients;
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
use load::{cores, on_threads};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const SECTIONS: [&str; 18] = [
    "calls",
    "python",
    "durable",
    "jobs",
    "replicas",
    "groups",
    "history",
    "file",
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
    // Where two busy processes share the machine, Keryx and its floors are all fastest with half of it each.
    let half = cores().div_ceil(2);
    match section {
        "calls" => on_threads(half, calls::run()).await,
        "python" => python::run().await,
        "durable" => on_threads(half, durable::run()).await,
        "jobs" => jobs::run().await,
        "replicas" => replicas::run().await,
        "groups" => groups::run().await,
        "history" => history::run().await,
        "file" => file::run().await,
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
