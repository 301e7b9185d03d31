//! From a stored catalog and the operator's settings to an agent's skills.

use std::sync::Arc;

use keryx_node::{
    Code, Limits, Result, Skill,
    bridge::{Bridge, Server, Site},
};
use keryx_text::{cut, list_names, nearest};
use serde_json::{Value, json};

use super::{
    call::{Runner, Setup},
    card::{self, Detail},
    catalog::{Catalog, Offer},
    load::load,
    read::read,
};
use crate::backend::{Backend, late};

/// A warning gives this many causes, and then only names.
const CAUSES_LISTED: usize = 10;
/// A warning is part of every status, so it stays within a few pages.
const NAMES_LISTED: usize = 200;

pub(crate) struct OpenApiBridge;

#[derive(Default)]
pub(super) struct Service {
    description: Option<String>,
    pub(super) skills: Vec<Skill>,
    warnings: Vec<String>,
}

/// Reads the service's documents.
pub(crate) async fn inspect(backend: &Backend) -> Result<Value> {
    let timeout = backend.timeout();
    let loaded = tokio::time::timeout(timeout, load(backend)).await;
    let documents = loaded.map_err(|_| late(timeout).about("the OpenAPI document"))??;
    let catalog = tokio::task::spawn_blocking(move || read(&documents).map(|catalog| json!(catalog))).await;
    catalog.map_err(|error| Code::Internal.because(error))?
}

impl Bridge for OpenApiBridge {
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>> {
        let backend = Backend::open(settings, &site)?;
        // A dry run reads no document.
        if backend.pinned.is_null() {
            return Ok(Arc::new(Service::default()));
        }
        let catalog = crate::json::read(&backend.pinned)
            .map_err(|_| Code::InvalidInput.because("its settings are from a later version of keryx"))?;
        Ok(Arc::new(Service::new(&backend, &catalog, site.limits)?))
    }
}

impl Server for Service {
    fn skills(self: Arc<Self>) -> Vec<Skill> {
        self.skills.clone()
    }

    fn description(&self) -> Option<String> {
        self.description.clone()
    }

    fn warning(&self) -> Option<String> {
        (!self.warnings.is_empty()).then(|| self.warnings.join("; and it "))
    }
}

impl Service {
    pub(super) fn new(backend: &Backend, catalog: &Catalog, limits: Limits) -> Result<Self> {
        let offers = choose(&catalog.offers, backend.tools.as_deref())?;
        let mut setup = Setup::new(backend, &catalog.sources, limits)?;
        let mut left_out = Vec::new();
        let mut runners = Vec::new();
        let mut usable = Vec::new();
        for offer in offers {
            match Runner::new(&offer.work, &mut setup) {
                Ok(runner) => {
                    let inputs = offer.inputs.iter().filter(|input| !runner.operator_sets(&input.key));
                    usable.push((offer, inputs.collect()));
                    runners.push(runner);
                }
                Err(cause) => left_out.push((offer.name.as_str(), cause)),
            }
        }

        let (entries, detail) = card::entries(catalog, &usable)?;
        let mut skills = Vec::new();
        let mut unchecked = Vec::new();
        for (((offer, inputs), runner), entry) in usable.iter().zip(runners).zip(entries) {
            let errors = runner.errors();
            let bare = Skill::with_backend(&offer.name, &entry.description, runner)
                .read_only(offer.only_reads)
                .errors(errors);
            let typed = bare.clone().input(entry.input);
            let candidates = [typed.clone().output(entry.output), typed];
            if let Some(skill) = candidates.into_iter().find(|skill| skill.check().is_ok()) {
                skills.push(skill);
                continue;
            }
            let outlined = bare.input(card::outline(inputs));
            match outlined.check() {
                Ok(()) => {
                    skills.push(outlined);
                    unchecked.push(offer.name.as_str());
                }
                Err(error) => left_out.push((offer.name.as_str(), error.message().into())),
            }
        }
        if skills.is_empty() {
            return Err(
                Code::InvalidInput.because(format_args!("nothing can be served: {}", list(&left_out)))
            );
        }

        let mut warnings = Vec::new();
        if !left_out.is_empty() {
            warnings.push(format!("leaves out {}", list(&left_out)));
        }
        if !unchecked.is_empty() {
            let names = list_names(unchecked.into_iter());
            warnings
                .push(format!("lets its service check the requests of {names}, whose schemas it cannot use"));
        }
        warnings.extend(catalog.notes.iter().cloned());
        let dropped = match detail {
            Detail::Full => None,
            Detail::NoReplies => Some("the schemas of replies"),
            Detail::Brief => Some("the schemas of replies, or for long descriptions"),
        };
        warnings
            .extend(dropped.map(|what| format!("has no room on its card for {what} (name fewer --tools)")));
        Ok(Self { description: Some(catalog.description.clone()), skills, warnings })
    }
}

fn choose<'a>(offers: &'a [Offer], tools: Option<&[String]>) -> Result<Vec<&'a Offer>> {
    let names = || offers.iter().map(|offer| offer.name.as_str());
    let names_it = |tool: &String, offer: &Offer| tool == "*" || *tool == offer.name || *tool == offer.id;
    for tool in tools.unwrap_or_default() {
        if !offers.iter().any(|offer| names_it(tool, offer)) {
            let guess = nearest(tool, names()).map(|name| format!(" (did you mean {name}?)"));
            return Err(Code::InvalidInput.because(format_args!(
                "the document has no operation or flow {tool:?}{}; it has: {}",
                guess.unwrap_or_default(),
                list_names(names())
            )));
        }
    }
    let is_chosen = |offer: &&Offer| match tools {
        Some(tools) => tools.iter().any(|tool| names_it(tool, offer)),
        None => offer.only_reads,
    };
    let chosen: Vec<_> = offers.iter().filter(is_chosen).collect();
    if chosen.is_empty() {
        let cause =
            if tools.is_some() { "--tools names nothing" } else { "nothing in the document only reads" };
        return Err(Code::InvalidInput
            .because(format_args!("{cause}; give --tools '*', or some of: {}", list_names(names()))));
    }
    Ok(chosen)
}

fn list(left_out: &[(&str, String)]) -> String {
    let mut parts = Vec::new();
    for (index, (name, cause)) in left_out.iter().take(NAMES_LISTED).enumerate() {
        parts.push(if index < CAUSES_LISTED { format!("{name} ({})", cut(cause)) } else { (*name).into() });
    }
    if left_out.len() > NAMES_LISTED {
        parts.push(format!("and {} more", left_out.len() - NAMES_LISTED));
    }
    parts.join(", ")
}
