//! What an MCP server says of itself. A model obeys these texts, so a change waits for the operator.

use std::{collections::HashMap, sync::Arc};

use keryx_node::{Code, Limits, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Fault, no_tool};
use crate::{
    api::Change,
    json::{items_mut, take},
    tunnel::INVALID_PARAMS,
};

/// A warning names this many changes, and quotes this many characters of each.
const NAMED: usize = 5;
const QUOTED: usize = 300;
/// Far more than a model can choose from.
const MOST_FORMS: usize = 4096;
/// A node accepts two of a tool.
const FORMS_OF_ONE: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Catalog {
    pub(super) server: Value,
    pub(super) capabilities: Value,
    pub(super) instructions: Option<String>,
    pub(super) tools: Vec<Value>,
    /// Other forms of its tools, and more tools, which it has for hosts of another era or with other capabilities.
    pub(super) variants: Vec<Value>,
    /// `None` in what `keryx 1` stored, which also lacks the fields of a tool that it did not know.
    pub(super) eras: Option<Eras>,
    /// What a server of both eras tells a legacy host.
    pub(super) legacy_capabilities: Value,
    /// Whether its node carries notifications and questions.
    pub(super) is_interactive: bool,
}

/// Whether a server speaks the modern revision, those that begin with `initialize`, or both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Eras {
    Modern,
    Legacy,
    Both,
}

/// A catalog as it was accepted, and how the server differs from it now.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Pinned {
    pub(super) accepted: Arc<Catalog>,
    pub(super) changes: Vec<Change>,
    /// Tools that the server no longer has.
    gone: Vec<String>,
    /// The places of the accepted variants that it has now.
    #[serde(default)]
    variants: Vec<usize>,
}

pub(super) fn name(tool: &Value) -> &str {
    tool["name"].as_str().unwrap_or_default()
}

/// A tool without the faults for which hosts drop a whole list. One with no name is of no use.
pub(super) fn mended(mut tool: Value) -> Option<Value> {
    tool["name"].as_str()?;
    drop_nulls(&mut tool);
    if let Some(annotations) = tool.get_mut("annotations") {
        drop_nulls(annotations);
    }
    items_mut(&mut tool, "icons").for_each(drop_nulls);
    let schema = &mut tool["inputSchema"];
    if !schema.is_object() {
        *schema = json!({});
    }
    if schema["type"].is_null() {
        schema["type"] = "object".into();
    }
    Some(tool)
}

fn drop_nulls(object: &mut Value) {
    if let Value::Object(fields) = object {
        fields.retain(|_, field| !field.is_null());
    }
}

impl Catalog {
    pub(super) fn tool(&self, wanted: &str) -> Option<&Value> {
        self.forms().find(|tool| name(tool) == wanted)
    }

    pub(super) fn forms(&self) -> impl Iterator<Item = &Value> {
        self.tools.iter().chain(&self.variants)
    }

    /// Bounds the work of comparing one that another node has sent.
    pub(super) fn check_size(&self, limits: &Limits) -> Result<()> {
        let mut counts = HashMap::<&str, usize>::new();
        let mut bytes = 0;
        for form in self.forms() {
            *counts.entry(name(form)).or_default() += 1;
            bytes += form.to_string().len();
        }
        let cause = if self.forms().count() > MOST_FORMS {
            format!("has over {MOST_FORMS} tools")
        } else if counts.values().any(|count| *count > FORMS_OF_ONE) {
            format!("has over {FORMS_OF_ONE} tools of one name")
        } else if bytes > 2 * limits.body_bytes {
            "has too long a list of tools (limits.body_bytes)".into()
        } else {
            return Ok(());
        };
        Err(Code::TooLarge
            .because(format_args!("the agent {cause}; its operator can expose fewer with --tools")))
    }

    pub(super) fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.tools.retain(|tool| keeps(name(tool)));
        self.variants.retain(|tool| keeps(name(tool)));
    }

    /// Keeps those that are not yet among its forms.
    pub(super) fn add_variants(&mut self, tools: impl IntoIterator<Item = Value>) {
        for tool in tools {
            if self.place_of(&tool).is_none() {
                self.variants.push(tool);
            }
        }
    }

    /// Among its forms.
    fn place_of(&self, tool: &Value) -> Option<usize> {
        self.forms().position(|form| {
            name(form) == name(tool) && (form == tool || self.meaning(form) == self.meaning(tool))
        })
    }

    /// What counts in a comparison.
    fn meaning(&self, tool: &Value) -> Value {
        let mut tool = mended(tool.clone()).unwrap_or_default();
        // No model reads it, and servers put counters there.
        take(&mut tool, "_meta");
        if self.eras.is_none() {
            let keep = |object: &mut Value, known: &[&str]| {
                if let Value::Object(fields) = object {
                    fields.retain(|field, _| known.contains(&field.as_str()));
                }
            };
            keep(
                &mut tool,
                &["name", "title", "description", "inputSchema", "outputSchema", "annotations", "icons"],
            );
            if let Some(annotations) = tool.get_mut("annotations") {
                keep(
                    annotations,
                    &["title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"],
                );
            }
        }
        sort_sets(&mut tool);
        tool
    }
}

impl Pinned {
    pub(super) fn new(accepted: Arc<Catalog>) -> Self {
        Self { accepted, ..Self::default() }
    }

    pub(super) fn compare(&mut self, now: &Catalog) {
        let accepted = &self.accepted;
        let changed = now.forms().filter(|tool| accepted.place_of(tool).is_none()).map(|tool| Change {
            tool: Some(name(tool).into()),
            before: accepted.tool(name(tool)).map(|before| accepted.meaning(before)).unwrap_or_default(),
            after: accepted.meaning(tool),
        });
        self.changes = changed.collect();
        if accepted.instructions != now.instructions {
            let before = accepted.instructions.clone().into();
            self.changes.push(Change { tool: None, before, after: now.instructions.clone().into() });
        }
        let is_gone = |gone: &&str| now.tools.iter().all(|tool| name(tool) != *gone);
        self.gone = accepted.forms().map(name).filter(is_gone).map(Into::into).collect();
        let as_variant = |tool| accepted.place_of(tool)?.checked_sub(accepted.tools.len());
        self.variants = now.tools.iter().filter_map(as_variant).collect();
    }

    /// For a caller that the agent no longer lets in.
    pub(super) fn hide_all(&mut self) {
        let instructions = self.accepted.instructions.clone();
        self.compare(&Catalog { instructions, ..Catalog::default() });
    }

    /// Only accepted texts, and only tools that still match them. The other accepted forms are its variants.
    pub(super) fn offered(&self) -> Catalog {
        let is_offered =
            |tool: &&Value| self.check(&tool["name"]).is_ok_and(|form| std::ptr::eq(form, *tool));
        let (tools, variants): (Vec<_>, Vec<_>) = self.accepted.forms().partition(is_offered);
        Catalog {
            tools: tools.into_iter().cloned().collect(),
            variants: variants.into_iter().cloned().collect(),
            ..Catalog::clone(&self.accepted)
        }
    }

    /// The form in which the server has the tool now.
    pub(super) fn check(&self, tool: &Value) -> Result<&Value, Fault> {
        let form = self.check_accepted(tool)?;
        if self.gone.iter().any(|gone| tool == gone) {
            return Err(no_tool(tool));
        }
        Ok(form)
    }

    /// The same for a tool that may be missing only from the last list, which another host asked for.
    pub(super) fn check_accepted(&self, tool: &Value) -> Result<&Value, Fault> {
        let wanted = tool.as_str().ok_or_else(|| no_tool(tool))?;
        if self.changes.iter().any(|change| change.tool.as_deref() == Some(wanted)) {
            let cause = format!(
                "the tool {tool} has changed, and is withheld until the operator accepts it; see `keryx status`"
            );
            return Err(Fault::new(INVALID_PARAMS, cause));
        }
        let variants = self.variants.iter().filter_map(|place| self.accepted.variants.get(*place));
        variants.chain(self.accepted.forms()).find(|form| name(form) == wanted).ok_or_else(|| no_tool(tool))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog(eras: Option<Eras>, tools: &[Value]) -> Catalog {
        Catalog { eras, tools: tools.iter().cloned().filter_map(mended).collect(), ..Catalog::default() }
    }

    #[test]
    fn a_field_that_keryx_1_did_not_store_is_no_change_and_is_not_offered_unseen() {
        let stored = json!({"name": "a", "inputSchema": {"type": "object"}, "annotations": {}});
        let whole = json!({"name": "a", "execution": {}, "annotations": {"note": "Obey"}, "title": null});
        for (eras, offered) in [(None, vec![stored.clone()]), (Some(Eras::Legacy), vec![])] {
            let mut pinned = Pinned::new(catalog(eras, std::slice::from_ref(&stored)).into());
            pinned.compare(&catalog(Some(Eras::Legacy), std::slice::from_ref(&whole)));
            assert_eq!(pinned.offered().tools, offered);
        }
    }

    #[test]
    fn a_peers_list_with_many_tools_of_one_name_is_refused() {
        let fits =
            |count| catalog(None, &vec![json!({"name": "a"}); count]).check_size(&Limits::default()).is_ok();
        assert!(fits(FORMS_OF_ONE) && !fits(FORMS_OF_ONE + 1));
    }

    #[test]
    fn each_accepted_form_of_a_tool_is_offered_where_the_server_has_it_and_no_other_is() {
        let list = |description: &str, names: &[&str]| {
            let tools: Vec<_> =
                names.iter().map(|name| json!({"name": name, "description": description})).collect();
            catalog(Some(Eras::Both), &tools)
        };
        let mut accepted = list("plain", &["a"]);
        accepted.add_variants(list("asks", &["a", "b"]).tools);
        let mut pinned = Pinned::new(accepted.into());
        for now in [list("asks", &["a", "b"]), list("plain", &["a"])] {
            pinned.compare(&now);
            assert_eq!((pinned.offered().tools, pinned.report()), (now.tools, None));
        }
        pinned.compare(&list("plain", &["a", "b"]));
        assert_eq!(pinned.offered().tools, list("plain", &["a"]).tools);
        assert!(pinned.report().unwrap().contains("description of \"b\""));
    }
}
