//! Setting a node up.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use keryx_identity::pasted;
use keryx_io::{http, proxy::Proxy, range::IpRange, tls::TlsFiles};
use keryx_messaging::{Code, Error, Result};
use keryx_policy::{Owner, Who};
use keryx_text::check_name;

use super::node::Node;
use crate::{
    address::{self, Listen},
    bridge::Bridge,
    config::{Config, HostConfig, Service},
    hooks::Hooks,
    limits::Limits,
    model::Model,
    negotiation::{Policy, Thresholds},
    start::Plugins,
};

/// Sets up a [`Node`]. A malformed setting is reported by [`Builder::start`].
#[must_use]
pub struct Builder {
    config: Config,
    plugins: Plugins,
    listen_none: bool,
    error: Option<Error>,
}

impl Builder {
    pub(crate) fn new(home: PathBuf) -> Self {
        let config = Config {
            home,
            network: "keryx".into(),
            listen: None,
            announce: Vec::new(),
            tls: None,
            reverse_proxies: Vec::new(),
            hosts: BTreeMap::new(),
            serve: Vec::new(),

            fetch_from: Vec::new(),
            proxy: Proxy::from_env(),
            membership: None,
            mdns: false,
            upnp: false,
            trust_clock: false,
            publishes: true,
            routine_worker: None,

            approve_routines: false,

            limits: Limits::default(),
            hooks: Hooks::default(),
        };
        let plugins = Plugins {
            model: None,
            learning_model: None,
            search_model: None,
            negotiation: Box::new(Thresholds::KERYX),
            bridges: BTreeMap::new(),
            mailbox_for: None,
            passphrase: None,
        };
        Self { config, plugins, listen_none: false, error: None }
    }

    /// Listens on `HOST:PORT` (QUIC and TCP) or a multiaddr, which may end in `/ws` or `/wss`; `none` only dials out.
    /// Port 0 is any free port. Without this, a node listens on port 5379 of every interface.
    pub fn listen(mut self, address: &str) -> Self {
        let address = pasted::bare(address);
        let none = address.eq_ignore_ascii_case("none");
        self.listen_none |= none;
        self.set(|config| {
            let listen = config.listen.get_or_insert_default();
            listen.extend((!none).then(|| address.parse::<Listen>()).transpose()?);
            Ok(())
        })
    }

    /// Tells others to dial `HOST:PORT` or a multiaddr: for a forwarded port or one-to-one NAT.
    pub fn announce(self, address: &str) -> Self {
        let parsed = address::parse_announced(pasted::bare(address));
        self.set(|config| parsed.map(|parsed| config.announce.extend(parsed)))
    }

    /// Gives `/wss` listeners a certificate chain and its key, in PEM files, which may be renewed while the node runs.
    pub fn tls(mut self, certificates: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.config.tls = Some(TlsFiles { certificates: certificates.into(), key: key.into() });
        self
    }

    /// Believes the `X-Forwarded-For` of WebSocket connections from these IP addresses or ranges, with commas.
    pub fn reverse_proxy(self, ranges: &str) -> Self {
        self.set(|config| {
            for text in ranges.split(',').map(pasted::bare) {
                config.reverse_proxies.push(IpRange::parse(text).ok_or_else(|| {
                    Code::InvalidInput.because(format_args!(
                        "`reverse-proxy` has {text:?}; give an IP address, or a range such as 10.0.0.0/8"
                    ))
                })?);
            }
            Ok(())
        })
    }

    /// Enters the network through a peer, and takes its relay and mailbox if it offers them.
    /// The address is one of those in that peer's [`Status`](crate::Status).
    pub fn join(self, address: &str) -> Self {
        self.host(address, |host| host.joined = true)
    }

    /// Enters the network through a peer, and is reachable through its relay.
    pub fn relay(self, address: &str) -> Self {
        self.host(address, |host| host.relay = true)
    }

    /// Enters the network through a peer, and has it keep mail for this node's agents.
    pub fn mailbox(self, address: &str) -> Self {
        self.host(address, |host| host.mailbox = true)
    }

    /// Offers a service to other nodes.
    pub fn serve(mut self, service: Service) -> Self {
        self.config.serve.push(service);
        self
    }

    /// Keeps mail only for the agents named this way.
    pub fn mailbox_for(mut self, who: impl Into<Who>) -> Self {
        self.plugins.mailbox_for.get_or_insert_default().allow(who.into());
        self
    }

    /// Names the network. Nodes of different networks refuse each other. The default is `keryx`.
    pub fn network(mut self, name: &str) -> Self {
        self.config.network = name.into();
        self.set(|_| check_name("a network", name))
    }

    /// Makes the network private: the node connects only to those with a credential from `owner` that
    /// has the role `member`. Its own is in the file `credential`, which may be renewed while it runs.
    pub fn private(mut self, owner: impl Into<Owner>, credential: impl Into<PathBuf>) -> Self {
        self.config.membership = Some((owner.into(), credential.into()));
        self
    }

    /// Lets documents be fetched from a host, on anyone's word, even if its address is private. The
    /// host is a name or an IP address, and stands for all of its ports.
    pub fn fetch_from(self, host: &str) -> Self {
        self.set(|config| http::parse_host(host).map(|host| config.fetch_from.push(host)))
    }

    /// Sends HTTP and WebSocket through the proxy at `http://USER:PASSWORD@HOST:PORT`, or with `none` directly.
    /// Without this, `HTTPS_PROXY`, `HTTP_PROXY` and `ALL_PROXY` hold. Loopback is always reached directly.
    pub fn proxy(self, url: &str) -> Self {
        self.set(|config| config.proxy.set_url(url))
    }

    /// Reaches these hosts directly, besides those of `NO_PROXY`: domains, IP addresses and ranges, with commas.
    pub fn no_proxy(self, hosts: &str) -> Self {
        self.set(|config| config.proxy.bypass(hosts))
    }

    /// Lets the proxy resolve the names that strangers give. The proxy must then refuse private addresses itself.
    pub fn proxy_resolves(mut self, on: bool) -> Self {
        self.config.proxy.resolves = on;
        self
    }

    /// Takes the clock as right at this start, however far it is from the node's last run.
    pub fn trust_clock(mut self, on: bool) -> Self {
        self.config.trust_clock = on;
        self
    }

    /// Keeps its agents' records off the network, so that nobody can find them.
    #[doc(hidden)]
    pub fn unpublished(mut self) -> Self {
        self.config.publishes = false;
        self
    }

    /// Finds peers on the local network by multicast DNS.
    pub fn mdns(mut self, on: bool) -> Self {
        self.config.mdns = on;
        self
    }

    /// Asks the router to forward this node's ports, by UPnP.
    pub fn upnp(mut self, on: bool) -> Self {
        self.config.upnp = on;
        self
    }

    /// Runs JavaScript routines in processes of this command, which must call
    /// [`serve_routines`](crate::serve_routines). They hold no keys, and can be killed. Without it
    /// routines run on threads, where one whose single steps are very slow runs on after its call fails.
    pub fn routine_worker(mut self, program: impl Into<PathBuf>, arguments: &[&str]) -> Self {
        self.config.routine_worker =
            Some((program.into(), arguments.iter().map(ToString::to_string).collect()));
        self
    }

    /// Has a model answer, for all of the node's agents, what no routine does.
    pub fn model(mut self, model: impl Model) -> Self {
        self.plugins.model = Some(Box::new(model));
        self
    }

    /// Has another model, usually a stronger one, write and check routines.
    pub fn learning_model(mut self, model: impl Model) -> Self {
        self.plugins.learning_model = Some(Box::new(model));
        self
    }

    /// Has search match by meaning too. The node then reads the catalogue from its start, and keeps up with it.
    pub fn search_model(mut self, model: impl crate::model::SearchModel) -> Self {
        self.plugins.search_model = Some(Box::new(model));
        self
    }

    /// Replaces the default policy, [`Thresholds::KERYX`].
    pub fn negotiation(mut self, policy: impl Policy) -> Self {
        self.plugins.negotiation = Box::new(policy);
        self
    }

    /// Has each learned routine wait for [approval](crate::routines::Control::Approve) before it answers.
    pub fn approve_routines(mut self, on: bool) -> Self {
        self.config.approve_routines = on;
        self
    }

    /// Lets agents [stand for](crate::AgentOptions::bridge) outside servers of this kind.
    pub fn bridge(mut self, kind: &str, bridge: impl Bridge) -> Self {
        self.plugins.bridges.insert(kind.into(), Box::new(bridge));
        self
    }

    /// Opens the key files with this passphrase. If they have none yet, it encrypts them from now on.
    pub fn passphrase(mut self, passphrase: &str) -> Self {
        self.plugins.passphrase = Some(passphrase.to_owned().into());
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.config.limits = limits;
        self.set(|config| config.limits.check())
    }

    /// Makes it a node of a testnet.
    #[cfg(feature = "unstable")]
    pub fn hooks(mut self, hooks: Hooks) -> Self {
        self.config.hooks = hooks;
        self
    }

    /// Opens the home folder, creating it if it is missing, and starts the node on the current
    /// Tokio runtime. It returns once the node listens, without waiting for any peer.
    pub async fn start(self) -> Result<Node> {
        self.check()?;
        Node::start(self.config, self.plugins).await
    }

    /// Fails as `start` would for a mistake in the settings.
    pub fn check(&self) -> Result<()> {
        let Self { config, plugins, listen_none, error } = self;
        let mailboxes = config.hosts.values().filter(|host| host.mailbox).count();
        let conflict = if *listen_none && config.listens() {
            Some("`listen none` cannot be combined with a listen address")
        } else if !config.listens() && !config.serve.is_empty() {
            Some("a node that serves a relay or a mailbox must listen; drop `listen none`")
        } else if config.listens_with_tls() && config.tls.is_none() {
            Some("a /wss listener needs `tls-cert` and `tls-key`; behind a reverse proxy, listen on /ws")
        } else if plugins.mailbox_for.is_some() && !config.serves(Service::Mailbox) {
            Some("`mailbox-for` limits this node's own mailbox service; add `serve mailbox`")
        } else if mailboxes > keryx_discovery::AgentRecord::MAX_MAILBOXES {
            Some("a node can have at most 8 mailboxes")
        } else {
            None
        };
        error.clone().or(conflict.map(|cause| Code::InvalidInput.because(cause))).map_or(Ok(()), Err)
    }

    fn host(self, address: &str, role: impl FnOnce(&mut HostConfig)) -> Self {
        self.set(|config| {
            let (peer, address) = address::parse_peer(&pasted::unbroken(address))?;
            let host = config.hosts.entry(peer).or_default();
            if !host.addresses.contains(&address) {
                host.addresses.push(address);
            }
            role(host);
            Ok(())
        })
    }

    fn set(mut self, change: impl FnOnce(&mut Config) -> Result<()>) -> Self {
        let error = change(&mut self.config).err();
        self.error = self.error.or(error);
        self
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("home", &self.config.home)
            .field("network", &self.config.network)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use libp2p::PeerId;

    use super::*;

    #[test]
    fn addresses_read_the_same_however_they_are_pasted() {
        let peer = format!("/ip4/127.0.0.1/tcp/1/p2p/{}", PeerId::random());
        let set = |paste: &dyn Fn(&str) -> String, peer: &str| {
            let builder =
                Builder::new("unused".into()).listen(&paste("127.0.0.1:2")).announce(&paste("[::1]:3"));
            let Builder { config, error, .. } = builder.join(&paste(peer)).fetch_from(&paste("localhost"));
            assert_eq!(error, None);
            assert!(Builder::new("unused".into()).listen(&paste("none")).listen_none);
            format!("{:?}", (config.listen, config.announce, config.hosts, config.fetch_from))
        };
        let clean = set(&str::to_owned, &peer);
        let broken = format!("{}\r\n  {}", &peer[..40], &peer[40..]);
        for (before, after) in [(" ", "\n"), ("\"", "\","), ("“", "”"), ("`", "`"), ("<", ">"), ("", "#home")]
        {
            assert_eq!(set(&|text| format!("{before}{text}{after}"), &broken), clean, "{before}{after}");
        }
        let two = Builder::new("unused".into()).join(&format!("{peer}\n{peer}"));
        assert!(two.error.unwrap().message().contains("not a usable address"));
    }
}
