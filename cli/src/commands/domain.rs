//! `keryx agent domain`, and writing documents for a web server.

use std::path::Path;

use keryx_gateway::api::Named;
use keryx_io::file::{io_error, read_text};
use keryx_node::{Code, Domain, Result, WebDid};
use serde_json::Value;

use super::Invocation;
use crate::{
    args::DomainArgs,
    output::{Outcome, rows},
};

pub(super) async fn run(it: &Invocation, args: DomainArgs) -> Outcome {
    let client = it.client()?;
    let route = ["agents", &args.name, "domain"];
    let request = match args.domain {
        Some(host) => {
            let mut domain = Domain::new(host.parse()?);
            domain.web = args.web;
            domain.path = args.path;
            domain.handle = args.handle;
            domain.proof = args.proof.unwrap_or_default();
            client.post(&route, &domain)
        }
        None if args.deactivate => client.delete(&route),
        None => client.get(&route),
    };
    let named: Named = it.timed(request).one().await?;
    // A former name's documents are for another web server.
    let here =
        || named.files.iter().filter(|file| Some(&file.host) == named.files.first().map(|first| &first.host));
    let written = args
        .out
        .iter()
        .flat_map(|out| here().map(|file| write(out, &file.path, &file.content, "KeryxAgent")));
    let written = written.collect::<Result<Vec<_>>>()?;
    it.output.item(&named, |named| {
        let name = named.web_did.as_ref().map_or_else(|| "deactivated".into(), WebDid::to_string);
        let urls = named.files.iter().map(|file| format!("https://{}{}", file.host, file.path));
        [
            rows("Name", [name]),
            rows("DID", [named.did.to_string()]),
            rows("Documents", urls),
            rows("Wrote", written),
        ]
        .concat()
        .join("\n")
    })?;
    it.output.note(match (named.served, args.out) {
        (true, _) => "This node serves them.",
        (_, Some(_)) => "They count once the web server has them. Write them again after `keryx agent rotate`.",
        _ => "Nothing serves them yet. Write them out with --out DIR, or run the node with --public and that domain as --public-url.",
    });
    Ok(())
}

/// Writes a document below a web server's root, and returns its path. It replaces a DID document that is
/// in use only if that has the text `mark`, and so is of the same owner, or an agent's as this one is.
pub(super) fn write(root: &Path, location: &str, content: &Value, mark: &str) -> Result<String> {
    let path = root.join(location.trim_start_matches('/'));
    let before = read_text(&path).unwrap_or_default();
    if before.contains("verificationMethod") && !before.contains(mark) && !before.contains("\"deactivated\"")
    {
        return Err(Code::InvalidInput.because(format_args!(
            "{} is another key's document; delete it first if that key is to lose the name",
            path.display()
        )));
    }
    let written = std::fs::create_dir_all(path.parent().unwrap_or(root))
        .and_then(|()| std::fs::write(&path, format!("{content:#}\n")));
    written.map(|()| path.display().to_string()).map_err(|error| io_error(&path, error))
}
