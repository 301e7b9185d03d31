//! An internet of network namespaces: one switch, and for each node a machine with or without a router.
//!
//! No namespace has a name. Each lasts as long as a process that ends with the testnet, however that ends.

use std::{
    net::{IpAddr, Ipv4Addr},
    process::Stdio,
};

use keryx_node::{Code, Error, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use crate::Nat;

/// Nodes count this range as public. Nothing in here has a route to the real one.
const PUBLIC: [u8; 2] = [11, 0];
const ROUTER: &str = r#"
table inet filter {
    chain input { type filter hook input priority filter; iifname "wan" drop; }
    chain forward { type filter hook forward priority filter; policy drop; ct state established,related accept; iifname "lan" accept; }
    chain postrouting { type nat hook postrouting priority srcnat; oifname "wan" masquerade PORTS; }
}
"#;

pub(crate) struct Internet(Space);

pub(crate) struct Machine {
    pub(crate) address: IpAddr,
    space: Space,
    _router: Option<Space>,
}

struct Space {
    id: String,
    _holder: Child,
}

impl Internet {
    pub(crate) async fn new() -> Result<Self> {
        let switch = Space::new().await?;
        let gateway = Ipv4Addr::new(PUBLIC[0], PUBLIC[1], 0, 1);
        // What is sent to a private address vanishes, as it would outside.
        switch.ip(&format!("link add lan type bridge\nlink set lan up\naddress add {gateway}/16 dev lan\nroute add blackhole default")).await?;
        Ok(Self(switch))
    }

    pub(crate) async fn machine(&self, node: usize, nat: Option<Nat>) -> Result<Machine> {
        let [high, low] = (node as u16 + 2).to_be_bytes();
        let edge = Space::new().await?;
        let outside = Ipv4Addr::new(PUBLIC[0], PUBLIC[1], high, low);
        self.0
            .ip(&format!(
                "link add n{node} type veth peer name wan netns {}\nlink set n{node} master lan up",
                edge.id
            ))
            .await?;
        edge.connect(outside, 16, Ipv4Addr::new(PUBLIC[0], PUBLIC[1], 0, 1)).await?;
        let Some(nat) = nat else {
            return Ok(Machine { address: outside.into(), space: edge, _router: None });
        };

        let space = Space::new().await?;
        let [gateway, inside] = [1, 2].map(|host| Ipv4Addr::new(10, high, low, host));
        edge.ip(&format!("link add lan type veth peer name wan netns {}\nlink set lan up\naddress add {gateway}/24 dev lan", space.id)).await?;
        edge.run(
            &["nft", "-f", "-"],
            &ROUTER.replace("PORTS", if nat == Nat::Random { "fully-random" } else { "" }),
        )
        .await?;
        edge.run(&["tee", "/proc/sys/net/ipv4/ip_forward"], "1").await?;
        space.connect(inside, 24, gateway).await?;
        Ok(Machine { address: inside.into(), space, _router: Some(edge) })
    }
}

impl Machine {
    /// A command that runs on it.
    pub(crate) fn command(&self, command: &[String]) -> Vec<String> {
        ["nsenter", "--net", "--target", &self.space.id]
            .map(String::from)
            .iter()
            .chain(command)
            .cloned()
            .collect()
    }
}

impl Space {
    async fn new() -> Result<Self> {
        let mut holder = spawn(&["unshare", "--net", "cat"], "\n").await?;
        // The echo shows that `cat` runs, and so that the namespace is there.
        match (holder.id(), &mut holder.stdout) {
            (Some(id), Some(echo)) => match echo.read_u8().await {
                Ok(_) => Ok(Self { id: id.to_string(), _holder: holder }),
                Err(_) => Err(failed("unshare", "it was refused")),
            },
            _ => Err(failed("unshare", "it ended")),
        }
    }

    async fn connect(&self, address: Ipv4Addr, length: u8, gateway: Ipv4Addr) -> Result<()> {
        self.ip(&format!("link set lo up\nlink set wan up\naddress add {address}/{length} dev wan\nroute add default via {gateway}")).await
    }

    async fn ip(&self, commands: &str) -> Result<()> {
        self.run(&["ip", "-batch", "-"], &format!("{commands}\n")).await
    }

    async fn run(&self, command: &[&str], input: &str) -> Result<()> {
        let child = spawn(&[&["nsenter", "--net", "--target", &self.id], command].concat(), input).await?;
        let output = child.wait_with_output().await.map_err(|error| failed(command[0], error))?;
        output
            .status
            .success()
            .then_some(())
            .ok_or_else(|| failed(command[0], String::from_utf8_lossy(&output.stderr).trim()))
    }
}

async fn spawn(command: &[&str], input: &str) -> Result<Child> {
    let mut builder = Command::new(command[0]);
    builder.args(&command[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        builder.kill_on_drop(true).process_group(0).spawn().map_err(|error| failed(command[0], error))?;
    if let Some(pipe) = &mut child.stdin {
        // If it has ended already, its status says why.
        let _ = pipe.write_all(input.as_bytes()).await;
    }
    Ok(child)
}

fn failed(program: &str, cause: impl std::fmt::Display) -> Error {
    Code::InvalidInput.because(format_args!(
        "{program} failed: {cause}; namespaces need root on Linux, with util-linux, iproute2 and nftables"
    ))
}
