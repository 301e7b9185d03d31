//! What a summary says besides figures: how a run was set up, and what went wrong in it.

use std::collections::BTreeMap;

use keryx_text::cut;

use super::{Event, Record};
use crate::{Group, scenario::Script};

pub(super) fn setup(script: &Script) -> BTreeMap<String, String> {
    let describe = |group: &Group| {
        let named = format!("{:?}", group.negotiation).to_lowercase();
        let policy = if group.policy.is_empty() { named } else { group.policy.join(" ") };
        (format!("group {}", group.name), format!("{} nodes, with the negotiation {policy}", group.nodes))
    };
    let mut setup: BTreeMap<_, _> = script.layout.groups.iter().map(describe).collect();
    setup.insert("mode".into(), format!("{:?}", script.layout.mode).to_lowercase());
    setup.extend(script.model.iter().map(|model| ("model".into(), model.describe())));
    setup
}

pub(super) fn warnings(run: &Record) -> Vec<String> {
    let mut all = Vec::new();
    all.extend(run.policy_failure.iter().map(|failure| format!("the negotiation policy {failure}")));
    all.extend(run.model_failure.clone());
    let failed = || run.events.iter().filter(|event| !event.ok);
    let unpaid = failed().filter(|event| event.error.as_deref() == Some("budget_exhausted")).count();
    if unpaid > 0 {
        all.push(format!(
            "{unpaid} queries failed as a budget of model tokens ran out; raise it in [limits]"
        ));
    }
    let mut lines = failed().filter(|event| event.line.is_some());
    if let Some(Event { line: Some(line), reply: Some(cause), .. }) = lines.next() {
        let count = 1 + lines.count();
        let cause = cut(cause);
        all.push(format!(
            "{count} lines failed, such as line {line}: {cause} (KERYX_LOG=warn shows the nodes' logs)"
        ));
    }
    let value = if run.value.is_empty() { String::new() } else { format!(" at {}", run.value) };
    all.into_iter().map(|warning| format!("with the seed {}{value}, {warning}", run.seed)).collect()
}
