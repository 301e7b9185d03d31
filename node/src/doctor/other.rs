//! The diagnosis of the way to another agent, by the steps that a call takes.

use std::sync::Arc;

use futures::future::join_all;
use keryx_identity::{Address, Did};
use keryx_io::scope::Scope;
use keryx_messaging::{Code, Error, Result};

use super::{
    Finding, NEEDS_HOST,
    Verdict::{self, Failed, Warning},
    in_time, own,
};
use crate::{
    address::{self, Peer},
    core::Core,
    handle::{Agent, Located},
    net::KnownRecord,
    session::fetch_card,
    status::{self, Status},
    trust::key_status,
};

impl Agent {
    /// Takes the steps of a call to another agent, up to the first that fails, and tries its mailboxes.
    /// No skill runs, and no message is sent.
    pub async fn diagnose(&self, other: &Address) -> Result<Vec<Finding>> {
        let core = self.core();
        self.serving()?;
        let located = in_time(self.node().locate(other)).await;
        own::await_hosts(core).await;
        let mut findings = Vec::from_iter(own::clock(core));
        if core.store.clock.cuts_node_off() {
            return Ok(findings);
        }
        let status = status::status(core).await?;
        let did = match located {
            Ok(Located::Network(did)) => did,
            Err(error) if error.code() == Code::InvalidInput => return Err(error),
            Err(error) => return Ok(vec![Finding::new("name", Failed, error.message())]),
            Ok(_) => {
                let finding =
                    Finding::new("name", Failed, format_args!("{other} names no agent of this network"));
                return Ok(vec![
                    finding.advise(format_args!("For ANP agents there, try `keryx find --at {other}`.")),
                ]);
            }
        };
        findings.extend(own::network(&status));
        findings.extend(
            (*other != did.into())
                .then(|| Finding::new("name", Verdict::Ok, format_args!("it stands for {did}"))),
        );
        let known = match in_time(record(core, did)).await {
            Ok(known) => known,
            Err(error) => return Ok([findings, vec![no_record(&status, &error)]].concat()),
        };
        let renewed =
            if known.did() == did { String::new() } else { format!("it has the new key {}; ", known.did()) };
        findings.push(Finding::new(
            "record",
            Verdict::Ok,
            format_args!("{renewed}it lives on the node {}", known.home.id),
        ));
        let (way, mailbox) = tokio::join!(self.try_way(&status, &known), mailbox(core, &known));
        Ok([findings, way, self.try_replicas(&known).await, vec![mailbox]].concat())
    }

    async fn try_replicas(&self, known: &KnownRecord) -> Vec<Finding> {
        let try_one =
            async |key| match in_time(self.core().sessions.ask_ready(self.state(), known.did(), key)).await {
                Ok(()) => Finding::new("replica", Verdict::Ok, format_args!("{key} takes live calls")),
                Err(error) => Finding::new("replica", Warning, format_args!("{key}: {}", error.message())),
            };
        join_all(known.record.replicas_at(keryx_identity::Timestamp::now()).map(try_one)).await
    }

    async fn try_way(&self, status: &Status, known: &KnownRecord) -> Vec<Finding> {
        let core = self.core();
        let path = match in_time(core.links.get(&known.home)).await {
            Ok(link) => link.path,
            Err(error) => return vec![no_way(core, status, known, &error).await],
        };
        let card =
            in_time(async { fetch_card(&core.sessions.connect(self.state(), known.did()).await?).await });
        let access = match card.await {
            Ok(card) => Finding::new("access", Verdict::Ok, format_args!("it lets {} in, and has {} skills", self.name(), card.skills.len())),
            Err(error) if error.code() == Code::Refused => Finding::new("access", Failed, error.message()).advise(format_args!(
                "Ask its operator for an invitation, or to run `keryx agent allow NAME {}`. An agent named default takes \
                 plain messages even so, unless it denies you.",
                self.did()
            )),
            Err(error) => Finding::new("access", Failed, error.message()),
        };
        vec![
            Finding::new("connection", Verdict::Ok, format_args!("its node answers, by the path {path}")),
            access,
        ]
    }
}

async fn record(core: &Arc<Core>, did: Did) -> Result<Arc<KnownRecord>> {
    let known = core.resolver.refresh(core.trust.current_key(did).await?).await?;
    core.trust.check_key(known.did(), known.record.owner, key_status::INBOUND).await.map(|_| known)
}

fn no_record(status: &Status, error: &Error) -> Finding {
    let finding = Finding::new("record", Failed, error.message());
    match error.code() {
        Code::Revoked => finding.advise("That is for good. Ask its owner for the agent's new DID."),
        Code::NotFound => finding.advise(format_args!(
            "Have its operator run `keryx doctor`. Its node must have joined the same hosts as this one, or nodes that \
             know them, with the network name {:?}, within the last 30 days.",
            status.network
        )),
        _ => finding,
    }
}

async fn no_way(core: &Arc<Core>, status: &Status, known: &KnownRecord, error: &Error) -> Finding {
    let finding =
        |cause: &str| Finding::new("connection", Failed, format_args!("{cause} ({})", error.message()));
    let relays: Vec<_> = known.home.addresses.iter().filter_map(address::relay_of).collect();
    if !relays.is_empty() {
        return match answering(core, &relays).await {
            0 => finding("its relay does not answer")
                .advise("The relay is down, or this network blocks the way to it. Its operator can name a second --relay."),
            _ => finding("its relay answers, but its node is not there")
                .advise("That node is off, or has lost its own connection. Calls must wait; use `send` or `call --durable`."),
        };
    }
    let reaches = known.home.addresses.iter().filter_map(Scope::of).max();
    let ask_for_relay = "Its operator must add --relay with the address of a node that runs `--serve relay`, or open its port.";
    match reaches {
        Some(Scope::Public) => finding("its node does not answer at its public address, and has no relay")
            .advise(format_args!("That node is off, or a firewall shuts it in. If it runs: {ask_for_relay}")),
        Some(Scope::Loopback) => finding("its node does not answer on this machine").advise("Start it."),
        _ if own::is_shut_in(core, status) => {
            finding("neither its node nor this one has a public address, and it has no relay")
                .advise(format_args!("If it is on this LAN, it is off. {NEEDS_HOST}"))
        }
        _ => finding("its node has no public address and no relay").advise(ask_for_relay),
    }
}

async fn mailbox(core: &Arc<Core>, known: &KnownRecord) -> Finding {
    let waits = "a message waits on this node until both are online together";
    match (known.mailboxes.len(), answering(core, &known.mailboxes).await) {
        (0, _) => Finding::new("mailbox", Warning, format_args!("it has none, so {waits}")),
        (_, 0) => Finding::new("mailbox", Warning, format_args!("none of its mailboxes answers, so {waits}")),
        (all, up) => Finding::new(
            "mailbox",
            Verdict::Ok,
            format_args!("{up} of {all} answer, so messages reach it while it is off"),
        ),
    }
}

async fn answering(core: &Arc<Core>, hosts: &[Peer]) -> usize {
    join_all(hosts.iter().map(|host| in_time(core.links.get(host)))).await.iter().flatten().count()
}
