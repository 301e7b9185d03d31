//! Calls through a relay by WebSocket over TLS, through a real tinyproxy, beside the same calls by TCP.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use keryx_node::Node;
use tokio::{net::TcpStream, process::Command};

use crate::{
    error::Result,
    load::{Round, repeat, round},
    process::Process,
    report::{Aim, heading, row},
    server::{self, Server},
};

const ROUNDS: usize = 5;
const IN_FLIGHT: usize = 32;
/// A node dials loopback directly, so the host has a name, which only the proxy resolves.
const NAME: &str = "host.example";
const STARTING: Duration = Duration::from_secs(10);

pub(crate) async fn run() -> Result<()> {
    let title = format!(
        "Calls by WebSocket over TLS, through tinyproxy and a relay (medians of {ROUNDS} rounds, in turn)"
    );
    heading(&title, "the floor is the same calls by TCP, through the same relay");
    let folder = tempfile::tempdir()?;
    certify(folder.path()).await?;
    let port = free_port()?;
    let _proxy = tinyproxy(folder.path(), port).await?;
    // The proxy and the CA are named by the environment, which a process cannot change for itself.
    let output = Command::new(std::env::current_exe()?)
        .arg("measure-websocket")
        .current_dir(folder.path())
        .env("HTTPS_PROXY", format!("http://127.0.0.1:{port}"))
        .env("SSL_CERT_FILE", folder.path().join("chain.pem"))
        .stderr(Stdio::inherit())
        .output()
        .await?;
    let [tcp, caller, both]: [f64; 3] = serde_json::from_slice(&output.stdout)?;
    row("Rust calls, the caller behind a proxy : TCP", (caller, tcp), "/s", Aim::RatioOver(0.6));
    row("Rust calls, both ends behind a proxy : TCP", (both, tcp), "/s", Aim::RatioOver(0.6));
    Ok(())
}

/// Prints the calls a second with neither end, the caller, and both ends behind the proxy.
pub(crate) async fn measure() -> Result<()> {
    let port = free_port()?;
    let announced = format!("/dns/{NAME}/tcp/{port}/wss");
    let flags = format!(
        "--serve relay --listen {} --listen /ip4/127.0.0.1/tcp/{port}/wss --announce {announced} \
         --tls-cert chain.pem --tls-key key.pem",
        server::TCP
    );
    let host = Process::node(Path::new("host"), &flags.split(' ').collect::<Vec<_>>()).await?;
    let websocket = host.text("/addresses/0")?;
    let tcp = host.text("/addresses/1")?;
    let open = Server::start(Path::new("open"), "none", Some(tcp)).await?;
    let proxied = Server::start(Path::new("proxied"), "none", Some(websocket)).await?;
    let pairs = [
        (open.client(Path::new("by-tcp")).await?, open.did),
        (Node::builder("one-end").listen("none").join(websocket).start().await?, open.did),
        (proxied.client(Path::new("both-ends")).await?, proxied.did),
    ];
    server::echo(pairs[1].0.default_agent(), open.did, 0).await?;
    let mut rounds = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        for ((caller, to), rounds) in pairs.iter().zip(&mut rounds) {
            let agent = caller.default_agent();
            let to = *to;
            rounds.push(
                repeat(IN_FLIGHT, round(), move |number| server::echo(agent.clone(), to, number)).await?,
            );
        }
    }
    println!("{}", serde_json::json!(rounds.map(|all| Round::median(&all).per_second)));
    for (caller, _) in pairs {
        caller.close().await;
    }
    Ok(())
}

async fn certify(folder: &Path) -> Result<()> {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={NAME} \
         -addext subjectAltName=DNS:{NAME} -addext basicConstraints=CA:FALSE -keyout key.pem -out chain.pem"
    );
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output().await?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr)?.into()) }
}

/// It has a mount namespace, for an `/etc/hosts` of its own.
async fn tinyproxy(folder: &Path, port: u16) -> Result<Process> {
    fs::write(folder.join("hosts"), format!("127.0.0.1 {NAME}\n"))?;
    fs::write(
        folder.join("tinyproxy.conf"),
        format!("Port {port}\nListen 127.0.0.1\nLogLevel Critical\nTimeout 600\n"),
    )?;
    let start = "mount --bind hosts /etc/hosts && exec tinyproxy -d -c tinyproxy.conf";
    let proxy = Process::waiting(
        Command::new("unshare").args(["--map-root-user", "--mount", "sh", "-c", start]).current_dir(folder),
    )?;
    let started = Instant::now();
    while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_err() {
        if started.elapsed() > STARTING {
            return Err("tinyproxy did not start; this section needs it, and user namespaces".into());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(proxy)
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}
