//! `keryx doctor`.

use keryx_node::{Address, Code, Finding, Node, Result, Verdict};

use super::Invocation;
use crate::{
    environment,
    output::{Exit, Outcome, inline},
    passphrase,
};

pub(super) async fn run(it: &Invocation, did: Option<String>) -> Outcome {
    let other = did.map(|did| did.parse::<Address>()).transpose()?;
    let spinner = it.output.spinner("checking".into());
    let findings = match ask(it, other).await {
        Err(error) if error.code() == Code::NodeNotRunning && !it.is_remote() => stopped(it)?,
        findings => findings?,
    };
    drop(spinner);
    findings.iter().try_for_each(|finding| it.output.item(finding, describe))?;
    if findings.iter().any(|finding| finding.verdict == Verdict::Failed) {
        Err(Exit::Reported)
    } else {
        Ok(())
    }
}

async fn ask(it: &Invocation, other: Option<Address>) -> Result<Vec<Finding>> {
    let request = match other {
        Some(other) => it.client()?.get(&["agents", &it.agent, "diagnosis", &other.to_string()]),
        None => it.client()?.get(&["diagnosis"]),
    };
    request.all().await
}

/// What would keep it from starting, as far as its files show.
fn stopped(it: &Invocation) -> Result<Vec<Finding>> {
    let advice = match (it.home.exists(), Node::has_passphrase(&it.home)) {
        (false, _) => {
            "That folder does not exist. `keryx run` makes it; if your node has another, name it with --home."
        }
        (true, true) => "Start it with `keryx run`, which needs the passphrase of its keys.",
        (true, false) => "Start it with `keryx run`.",
    };
    let node =
        Finding::new("node", Verdict::Failed, format_args!("none is running in {}", it.home.display()));
    let mut findings = vec![node.advise(advice)];
    let problems = Node::inspect(&it.home, passphrase::text(&it.passphrase(false)?));
    let settings = environment::settings().and_then(|settings| settings.resolve(&it.home)?.builder.check());
    if let Err(error) = settings
        && !problems.contains(&error)
    {
        findings.push(Finding::new("settings", Verdict::Failed, environment::attribute(error).message()));
    }
    findings.extend(problems.iter().map(|error| Finding::new("home", Verdict::Failed, error.message())));
    if Node::has_passphrase(&it.home) && it.passphrase_file.is_none() {
        let keys = Finding::new("keys", Verdict::Warning, "they are encrypted, so they were only looked for");
        findings.push(keys.advise("To check what they hold, add --passphrase-file."));
    }
    Ok(findings)
}

fn describe(finding: &Finding) -> String {
    let verdict = match finding.verdict {
        Verdict::Ok => "ok",
        Verdict::Failed => "FAILED",
        _ => "warning",
    };
    let advice =
        finding.advice.as_ref().map_or_else(String::new, |advice| format!("\n{:20}{}", "", inline(advice)));
    format!("{verdict:<9}{:<11}{}{advice}", finding.check, inline(&finding.detail))
}
