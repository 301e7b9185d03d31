//! What an MCP server says of itself. A model obeys these texts, so a change waits for the operator.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Fault, no_tool};
use crate::{api::Change, tunnel::INVALID_PARAMS};

/// A warning names this many changes, and quotes this many characters of each.
const NAMED: usize = 5;
const QUOTED: usize = 300;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Catalog {
    pub(super) server: Value,
    pub(super) capabilities: Value,
    pub(super) instructions: Option<String>,
    pub(super) tools: Vec<Value>,
}

/// A catalog as it was accepted, and how the server differs from it now.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Pinned {
    pub(super) accepted: Arc<Catalog>,
    pub(super) changes: Vec<Change>,
    /// Tools that the server no longer has.
    gone: Vec<String>,
}

pub(super) fn name(tool: &Value) -> &str {
    tool["name"].as_str().unwrap_or_default()
}

impl Catalog {
    pub(super) fn tool(&self, wanted: &str) -> Option<&Value> {
        self.tools.iter().find(|tool| name(tool) == wanted)
    }
}

impl Pinned {
    pub(super) fn new(accepted: Arc<Catalog>) -> Self {
        Self { accepted, ..Self::default() }
    }

    pub(super) fn compare(&mut self, now: &Catalog) {
        // No model reads `_meta`, and servers put counters there.
        let meaning = |tool: Option<&Value>| {
            let mut tool = tool.cloned().unwrap_or_default();
            tool.as_object_mut().map(|fields| fields.shift_remove("_meta"));
            sort_sets(&mut tool);
            tool
        };
        let tools = now.tools.iter().map(|tool| Change {
            tool: Some(name(tool).into()),
            before: meaning(self.accepted.tool(name(tool))),
            after: meaning(Some(tool)),
        });
        let before = self.accepted.instructions.clone().into();
        let after = now.instructions.clone().into();
        self.changes = tools
            .chain([Change { tool: None, before, after }])
            .filter(|change| change.before != change.after)
            .collect();
        self.gone = self
            .accepted
            .tools
            .iter()
            .map(name)
            .filter(|name| now.tool(name).is_none())
            .map(Into::into)
            .collect();
    }

    /// For a caller that the agent no longer lets in.
    pub(super) fn hide_all(&mut self) {
        let instructions = self.accepted.instructions.clone();
        self.compare(&Catalog { instructions, ..Catalog::default() });
    }

    /// Only accepted texts, and only tools that still match them.
    pub(super) fn offered(&self) -> Catalog {
        let mut catalog = Catalog::clone(&self.accepted);
        catalog.tools.retain(|tool| self.check(&tool["name"]).is_ok());
        catalog
    }

    pub(super) fn check(&self, tool: &Value) -> Result<&Value, Fault> {
        let wanted = tool.as_str().ok_or_else(|| no_tool(tool))?;
        if self.changes.iter().any(|change| change.tool.as_deref() == Some(wanted)) {
            let cause = format!(
                "the tool {tool} has changed, and is withheld until the operator accepts it; see `keryx status`"
            );
            return Err(Fault::new(INVALID_PARAMS, cause));
        }
        if self.gone.iter().any(|gone| gone == wanted) {
            return Err(no_tool(tool));
        }
        self.accepted.tool(wanted).ok_or_else(|| no_tool(tool))
    }

    /// For the operator.
    pub(super) fn report(&self) -> Option<String> {
        let mut named: Vec<_> = self.changes.iter().take(NAMED).map(summary).collect();
        named
            .extend((self.changes.len() > NAMED).then(|| format!("and {} more", self.changes.len() - NAMED)));
        (!named.is_empty()).then(|| named.join("; "))
    }
}

/// A server may list these from a set, in another order in each of its processes.
fn sort_sets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(sort_sets),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::Array(items) if ["required", "enum", "type"].contains(&key.as_str()) => {
                        items.sort_by_cached_key(Value::to_string);
                    }
                    _ => sort_sets(field),
                }
            }
        }
        _ => {}
    }
}

fn summary(Change { tool, before, after }: &Change) -> String {
    let quote = |value: &Value| value.to_string().chars().take(QUOTED).collect::<String>();
    let Some(tool) = tool else { return format!("its instructions are now {}", quote(after)) };
    let tool = quote(&tool.as_str().into());
    let fields = [after, before].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    match fields.into_iter().find(|field| before[field] != after[field]) {
        Some(field) if !before.is_null() => format!("the {field} of {tool} is now {}", quote(&after[field])),
        _ => format!("{tool} is new: {}", quote(&after["description"])),
    }
}
