//! What only the command's own environment can tell about a back end: its program, and its secrets.

use std::path::Path;

use keryx_gateway::api::Confine;
use keryx_identity::pasted;
use keryx_io::{
    confine::{Needs, Network},
    program,
};
use keryx_node::{Code, Result};

use crate::{
    args::ConfineArgs,
    client::remote,
    input::{ON_NODE, absolute_in},
};

/// An MCP server's URL as it is, or its command with the program's whole path, as the node's `PATH`
/// may be another. The node reports what is wrong with either.
pub(crate) fn source(given: &str, folder: &Path) -> Result<String> {
    if let Some(command) = given.strip_prefix(ON_NODE) {
        return Ok(command.into());
    }
    if remote::is_chosen() {
        let is_url = ["http://", "https://"].iter().any(|scheme| pasted::bare(given).starts_with(scheme));
        if is_url {
            return Ok(given.into());
        }
        return Err(Code::InvalidInput.because(format_args!(
            "a command would run on the machine of KERYX_URL, not on this one; if you mean that, write '{ON_NODE}COMMAND'"
        )));
    }
    let located = || {
        let mut words = shlex::split(given)?;
        let program = words.first_mut()?;
        *program =
            program::locate(program, folder)?.components().collect::<std::path::PathBuf>().to_str()?.into();
        shlex::try_join(words.iter().map(String::as_str)).ok()
    };
    Ok(located().unwrap_or_else(|| given.into()))
}

/// Where the node runs such a command. A node elsewhere has no such folder, and picks its own.
pub(crate) fn working_folder(folder: String) -> Option<String> {
    if remote::is_chosen() { None } else { Some(folder) }
}

/// A document's URL as it is, or its whole path, as the node's folder is another.
pub(crate) fn document(given: &str, folder: &Path) -> Result<String> {
    if pasted::bare(given).contains("://") { Ok(given.into()) } else { absolute_in(folder, given.as_ref()) }
}

/// The whole paths of the folders that MCP roots may lie in. An empty name gives none.
pub(crate) fn roots(given: Vec<String>, folder: &Path) -> Result<Vec<String>> {
    let whole = |root: String| if root == "*" { Ok(root) } else { absolute_in(folder, root.as_ref()) };
    given.into_iter().filter(|root| !root.is_empty()).map(whole).collect()
}

/// What the `--confine` options come to, unless none is given.
pub(crate) fn confinement(args: ConfineArgs) -> Result<Option<Confine>> {
    let ConfineArgs { confine, confine_read: read, confine_write: write, confine_network: ports } = args;
    if read.is_empty() && write.is_empty() && ports.is_empty() {
        return Ok(confine.map(Confine::Wholly));
    }
    if confine == Some(false) {
        return Err(Code::InvalidInput.because("--confine=false goes with no other --confine option"));
    }
    let port = |text: &String| {
        let invalid =
            |_| Code::InvalidInput.because(format_args!("{text:?} is not a port; write ports, or all"));
        text.trim().parse().map_err(invalid)
    };
    let network = match &ports[..] {
        [] => None,
        [word] if word == "all" => Some(Network::All(true)),
        _ => Some(Network::Ports(ports.iter().map(port).collect::<Result<_>>()?)),
    };
    with_whole_paths(Confine::To(Needs { read, write, network, keryx: false }), Path::new(".")).map(Some)
}

/// The node's folder is another, and so may be the command's.
pub(crate) fn with_whole_paths(mut confine: Confine, folder: &Path) -> Result<Confine> {
    if let Confine::To(needs) = &mut confine {
        for path in needs.read.iter_mut().chain(&mut needs.write) {
            *path = absolute_in(folder, path)?.into();
        }
    }
    Ok(confine)
}

/// Replaces each `${NAME}`, so that a secret need stand in no file and on no command line. `$${` is `${`.
pub(crate) fn expand(mut text: &str) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded = expanded + before + "${";
            text = after;
            continue;
        }
        let (name, rest) =
            after.split_once('}').ok_or_else(|| Code::InvalidInput.because("a `${` has no `}`"))?;
        expanded = expanded + before + &variable(name)?;
        text = rest;
    }
    Ok(expanded + text)
}

pub(crate) fn variable(name: &str) -> Result<String> {
    std::env::var(name)
        .map_err(|_| Code::InvalidInput.because(format_args!("the variable {name:?} is not set")))
}
