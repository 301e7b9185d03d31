//! Which of a server's tools, resources and prompts its agent offers.

use keryx_node::{Code, Result};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Fault, catalog::Catalog, template::Template};
use crate::{backend::Backend, json::take, tunnel::INVALID_PARAMS};

/// Names every one of a kind.
const ALL: &str = "*";
/// Bounds the work of matching a template. Web servers take about as much.
const LONGEST_URI: usize = 8192;

/// Everything, unless the operator has named some things. Then only those.
pub(super) struct Exposure {
    tools: Names,
    resources: Names,
    prompts: Names,
    templates: Vec<Template>,
}

enum Names {
    All,
    Only(Vec<String>),
}

/// A method that lists resources or prompts.
pub(super) struct Listing<'a> {
    /// The result's field that has the list.
    pub(super) field: &'static str,
    /// The field that names an item.
    key: &'static str,
    names: &'a Names,
    templates: &'a [Template],
}

impl Exposure {
    pub(super) fn new(backend: &Backend) -> Result<Self> {
        let is_limited = backend.tools.is_some() || backend.resources.is_some() || backend.prompts.is_some();
        let names = |given: &Option<Vec<String>>| match given {
            Some(names) if names.iter().any(|name| name == ALL) => Names::All,
            None if !is_limited => Names::All,
            _ => Names::Only(given.clone().unwrap_or_default()),
        };
        let template = |text: &String| {
            Template::parse(text).ok_or_else(|| {
                Code::InvalidInput.because(format_args!(
                    "the resource template {text:?} may have only {{name}} and {{+name}}; name its URIs, or all with '*'"
                ))
            })
        };
        let templates = backend.resources.iter().flatten().filter(|uri| uri.contains('{'));
        Ok(Self {
            tools: names(&backend.tools),
            resources: names(&backend.resources),
            prompts: names(&backend.prompts),
            templates: templates.map(template).collect::<Result<_>>()?,
        })
    }

    /// A tool that the operator has named and the server lacks.
    pub(super) fn unknown_tool(&self, catalog: &Catalog) -> Option<&String> {
        let Names::Only(names) = &self.tools else { return None };
        names.iter().find(|name| catalog.tool(name).is_none())
    }

    pub(super) fn narrow(&self, mut catalog: Catalog) -> Catalog {
        catalog.retain(|name| self.tools.has(&name.into()));
        for capabilities in [&mut catalog.capabilities, &mut catalog.legacy_capabilities] {
            if self.resources.is_empty() {
                take(capabilities, "resources");
            }
            if self.prompts.is_empty() {
                take(capabilities, "prompts");
            }
            if self.resources.is_empty() && self.prompts.is_empty() {
                take(capabilities, "completions");
            }
        }
        catalog
    }

    pub(super) fn is_everything(&self) -> bool {
        [&self.tools, &self.resources, &self.prompts].into_iter().all(|names| matches!(names, Names::All))
    }

    pub(super) fn has_resource(&self, uri: &Value) -> bool {
        self.resources.has(uri) || fits(&self.templates, uri)
    }

    /// Fails for a resource or a prompt that is not exposed, whether or not the server has it.
    pub(super) fn check(&self, method: &str, params: &Value) -> Result<(), Fault> {
        let prompt = |name: &Value| require(self.prompts.has(name), "prompt", name);
        let reference = &params["ref"];
        match method {
            "prompts/get" => prompt(&params["name"]),
            "resources/read" => require(self.has_resource(&params["uri"]), "resource", &params["uri"]),
            "completion/complete" if reference["type"] == "ref/prompt" => prompt(&reference["name"]),
            "completion/complete" => {
                require(self.resources.has(&reference["uri"]), "resource", &reference["uri"])
            }
            _ => Ok(()),
        }
    }

    pub(super) fn listing(&self, method: &str) -> Option<Listing<'_>> {
        let resources = &self.resources;
        Some(match method {
            "resources/list" => {
                Listing { field: "resources", key: "uri", names: resources, templates: &self.templates }
            }
            "resources/templates/list" => {
                Listing { field: "resourceTemplates", key: "uriTemplate", names: resources, templates: &[] }
            }
            "prompts/list" => Listing { field: "prompts", key: "name", names: &self.prompts, templates: &[] },
            _ => return None,
        })
    }
}

impl Listing<'_> {
    pub(super) fn is_closed(&self) -> bool {
        self.names.is_empty()
    }

    pub(super) fn narrow(&self, page: &mut Value) {
        if let Some(items) = page.get_mut(self.field).and_then(Value::as_array_mut) {
            items.retain(|item| self.names.has(&item[self.key]) || fits(self.templates, &item[self.key]));
        }
    }
}

impl Names {
    fn has(&self, wanted: &Value) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|name| wanted == name),
        }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Only(names) if names.is_empty())
    }
}

fn require(is_exposed: bool, kind: &str, name: &Value) -> Result<(), Fault> {
    if is_exposed {
        Ok(())
    } else {
        Err(Fault::new(INVALID_PARAMS, format_args!("there is no {kind} {name}")))
    }
}

/// A server may decode a URI or resolve its dots, and it must fit the template either way.
fn fits(templates: &[Template], uri: &Value) -> bool {
    let Some(uri) = uri.as_str().filter(|uri| uri.len() <= LONGEST_URI) else { return false };
    let decoded = percent_decode_str(uri).decode_utf8_lossy();
    let is_plain = !decoded.contains(|c: char| c.is_control() || c == '\\')
        && percent_decode_str(&decoded).decode_utf8_lossy() == decoded
        && decoded.split(['/', ':', '=', '?', '#']).all(|segment| segment.trim() != "..");
    is_plain && templates.iter().any(|template| template.matches(uri) && template.matches_decoded(&decoded))
}

/// Whether naming a resource template exposes a URI.
#[cfg(feature = "unstable")]
pub fn fits_template(template: &str, uri: &str) -> bool {
    Template::parse(template).is_some_and(|template| fits(&[template], &uri.into()))
}
