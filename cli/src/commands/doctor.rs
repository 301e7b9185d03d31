//! `keryx doctor`.

use keryx_node::{Address, Code, Finding, Result, Verdict, support};

use super::Invocation;
use crate::{
    output::{Exit, Outcome, inline},
    settings::Settings,
};

pub(super) async fn run(it: &Invocation, did: Option<String>) -> Outcome {
    let other = did.map(|did| did.parse::<Address>()).transpose()?;
    let spinner = it.output.spinner("checking".into());
    let findings = match ask(it, other).await {
        Err(error) if error.code() == Code::NodeNotRunning => stopped(it),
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
fn stopped(it: &Invocation) -> Vec<Finding> {
    let advice = match (it.home.exists(), support::has_passphrase(&it.home)) {
        (false, _) => {
            "That folder does not exist. `keryx run` makes it; if your node has another, name it with --home."
        }
        (true, true) => "Start it with `keryx run`, which needs the passphrase of its keys.",
        (true, false) => "Start it with `keryx run`.",
    };
    let node =
        Finding::new("node", Verdict::Failed, format_args!("none is running in {}", it.home.display()));
    let home = support::inspect_home(&it.home).err();
    let settings = Settings::default().resolve(&it.home).and_then(|(builder, ..)| builder.check()).err();
    let causes = [("settings", settings.filter(|error| Some(error) != home.as_ref())), ("home", home)];
    let causes = causes
        .into_iter()
        .filter_map(|(check, error)| Some(Finding::new(check, Verdict::Failed, error?.message())));
    [node.advise(advice)].into_iter().chain(causes).collect()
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
