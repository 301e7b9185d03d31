//! The options of `keryx run`, which are also the keys of `keryx.toml`.

use std::{net::SocketAddr, path::Path};

use clap::Args;
use keryx_node::{Builder, Code, Limits, Node, Result, support};
use serde::{Deserialize, Deserializer};

type Setter = fn(Builder, &str) -> Builder;

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Settings {
    /// HOST:PORT, a multiaddr, or none to only dial out [default: port 5379, QUIC and TCP]
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "one_or_many")]
    listen: Vec<String>,
    /// An address at which others reach this node, as through a forwarded port
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "one_or_many")]
    announce: Vec<String>,
    /// Where the local API listens [default: a free port on 127.0.0.1]
    #[arg(long, value_name = "HOST:PORT")]
    api: Option<String>,
    /// A peer to enter the network through; its relay and mailbox are used if it offers them
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "one_or_many")]
    join: Vec<String>,
    /// What to do for other nodes: relay, mailbox
    #[arg(long, value_name = "SERVICES")]
    #[serde(deserialize_with = "one_or_many")]
    serve: Vec<String>,
    /// A peer to be reachable through
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "one_or_many")]
    relay: Vec<String>,
    /// A peer to keep this node's mail while it is off
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "one_or_many")]
    mailbox: Vec<String>,
    /// With --serve mailbox, keep mail only for these agents
    #[arg(long, value_name = "DID")]
    #[serde(deserialize_with = "one_or_many", alias = "mailbox_for")]
    mailbox_for: Vec<String>,
    /// Nodes of different networks refuse each other [default: keryx]
    #[arg(long, value_name = "NAME")]
    network: Option<String>,
    /// Find peers on the local network
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    mdns: Option<bool>,
    /// Ask the router to forward this node's ports
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    upnp: Option<bool>,
    #[arg(skip)]
    limits: Limits,
}

impl Settings {
    /// Lays these flags over the home folder's `keryx.toml`. Returns the node and its API's address.
    pub(crate) fn resolve(self, home: &Path) -> Result<(Builder, SocketAddr)> {
        let path = home.join("keryx.toml");
        let file: Self =
            if path.exists() { support::parse_toml(&support::read(&path)?, &path)? } else { Self::default() };
        let pick = |flag: Vec<String>, key| if flag.is_empty() { key } else { flag };

        let mut builder = Node::builder(home).limits(file.limits);
        builder = builder
            .mdns(self.mdns.or(file.mdns).unwrap_or(false))
            .upnp(self.upnp.or(file.upnp).unwrap_or(false));
        let texts: [(_, Setter); 6] = [
            (pick(self.listen, file.listen), Builder::listen),
            (pick(self.announce, file.announce), Builder::announce),
            (pick(self.join, file.join), Builder::join),
            (pick(self.relay, file.relay), Builder::relay),
            (pick(self.mailbox, file.mailbox), Builder::mailbox),
            (Vec::from_iter(self.network.or(file.network)), Builder::network),
        ];
        for (values, set) in texts {
            builder = values.iter().fold(builder, |builder, value| set(builder, value));
        }
        for service in pick(self.serve, file.serve).iter().flat_map(|services| services.split(',')) {
            builder = builder.serve(service.parse()?);
        }
        for agent in pick(self.mailbox_for, file.mailbox_for) {
            builder = builder.mailbox_for(agent.parse()?);
        }
        let api = self.api.or(file.api).unwrap_or_else(|| "127.0.0.1:0".into());
        let address = api.trim().replace("localhost:", "127.0.0.1:").parse();
        Ok((
            builder,
            address.map_err(|_| {
                Code::InvalidInput
                    .because(format_args!("{api:?} is not an address for the API: write 127.0.0.1:PORT"))
            })?,
        ))
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Values {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Values::deserialize(deserializer)? {
        Values::One(value) => vec![value],
        Values::Many(values) => values,
    })
}
