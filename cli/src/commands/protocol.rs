//! `keryx protocol`.

use std::{io::IsTerminal, path::Path};

use keryx_gateway::api::{NegotiateRequest, NewProtocol, Protocol};
use keryx_io::file::read_text;
use keryx_node::{Address, Code, Hash, Result};
use serde::de::IgnoredAny;

use super::Invocation;
use crate::{
    args::ProtocolCommand,
    input,
    output::{Outcome, block, inline, rows},
};

pub(super) async fn run(it: &Invocation, command: ProtocolCommand) -> Outcome {
    match command {
        ProtocolCommand::Hash { file } => {
            it.output.item(&Protocol::from(&input::document(&file).await?), hashes)
        }
        ProtocolCommand::Add { file, routine } => {
            let new = NewProtocol {
                text: input::document(&file).await?.text().into(),
                routine: routine.as_deref().map(read_text).transpose()?,
            };
            it.output.item(
                &it.timed(it.client()?.post(&["agents", &it.agent, "protocols"], &new)).one().await?,
                hashes,
            )?;
            if new.routine.is_none() {
                it.output.note(
                    "It has no routine, so only a model can answer under it, until one is learned or given with --routine.",
                );
            }
            Ok(())
        }
        ProtocolCommand::Remove { hash } => {
            let hash = hash.parse::<Hash>()?.to_string();
            let removed: Protocol =
                it.client()?.delete(&["agents", &it.agent, "protocols", &hash]).one().await?;
            it.output.item(&removed, |_| format!("{} no longer serves {hash}.", it.agent))
        }
        ProtocolCommand::List => {
            let line = |protocol: &Protocol| format!("{}  {}", protocol.sha256, inline(&protocol.name));
            it.print_all(it.client()?.get(&["protocols"]), "This node has no Protocol Documents yet.", line)
                .await
        }
        ProtocolCommand::Show { hash, from } => {
            let holder = from.map(|from| it.address(&from)).transpose()?;
            let protocol = fetch(it, hash.parse()?, holder.as_ref()).await?;
            let text = protocol.text.as_deref().unwrap_or_default();
            // Into a file go the exact bytes, or the copy would have another hash.
            if !it.output.json && !std::io::stdout().is_terminal() {
                return it.output.raw(text);
            }
            it.output.item(&protocol, |_| block(text, ""))
        }
    }
}

/// A document from this node, from the agent `holder` or from the network.
pub(super) async fn fetch(it: &Invocation, hash: Hash, holder: Option<&Address>) -> Result<Protocol> {
    let get = async || {
        it.timed(it.client()?.get(&["protocols", &hash.to_string()])).with("holder", holder).one().await
    };
    match (get().await, holder) {
        (Err(error), Some(holder)) if [Code::NotFound, Code::Unreachable].contains(&error.code()) => {
            // A closed agent must first hear who is asking.
            let card = it.client()?.get(&["agents", &it.agent, "cards", &holder.to_string()]);
            it.timed(card).one::<IgnoredAny>().await?;
            get().await
        }
        (fetched, _) => fetched,
    }
}

pub(super) async fn negotiate(it: &Invocation, did: &str, task: &Path) -> Outcome {
    let asked = NegotiateRequest { to: it.address(did)?, task: input::task(task)? };
    // The other side may have to ask its model.
    let request = it
        .client()?
        .post(&["agents", &it.agent, "negotiations"], &asked)
        .with("timeout", it.timeout.or(Some(180.0)));
    it.output.item(&request.one().await?, hashes)
}

fn hashes(protocol: &Protocol) -> String {
    let sections = [
        rows("Name", (!protocol.name.is_empty()).then(|| inline(&protocol.name))),
        rows("SHA-256", [protocol.sha256.to_string()]),
        rows("SHA-1", [protocol.sha1_base64.clone(), protocol.sha1_hex.clone()]),
    ];
    sections.concat().join("\n")
}
