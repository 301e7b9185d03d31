//! Reading documents into a catalog. It has no I/O, and no document can make it panic.

mod body;
mod documents;
mod flow;
mod keywords;
mod links;
mod operation;
mod parameters;
mod schemas;

use std::collections::HashSet;

pub(super) use documents::Documents;
use keryx_node::{Code, Result};
use keryx_text::list_names;
use operation::Listed;
use schemas::{Direction, Schemas};
use serde_json::{Value, json};

use super::{
    Cause, LARGEST,
    catalog::{Catalog, Offer, Source, Work},
};
use crate::{backend::skill_name, json::items};

/// Far more than fit on a card. It bounds the work on a document whose paths refer to each other.
const MOST_OFFERS: usize = 20_000;
/// A page of text. A model reads it with every request.
const LONGEST_PROSE: usize = 2_000;
/// No real one is longer, and each is copied into all that is relative to it.
const LONGEST_URL: usize = 2_048;

/// What all offers of one catalog share.
struct Reader<'a> {
    documents: &'a Documents,
    requests: Schemas<'a>,
    replies: Schemas<'a>,
    offers: Vec<Offer>,
    bytes: usize,
    notes: Vec<String>,
}

pub(super) fn read(documents: &Documents) -> Result<Catalog> {
    let catalog = documents.get(0).and_then(|first| {
        let mut reader = Reader::new(documents);
        let sources = if first.get("agentsJson").is_some() {
            flow::read_all(&mut reader, first)
        } else {
            reader.read_operations(first)
        };
        let sources = sources.map_err(|cause| format!("{}: {cause}", documents.name(0)))?;
        reader.finish(&first["info"], sources)
    });
    catalog.map_err(|cause| Code::InvalidInput.because(cause))
}

impl<'a> Reader<'a> {
    fn new(documents: &'a Documents) -> Self {
        Self {
            documents,
            requests: Schemas::new(documents, Direction::Request),
            replies: Schemas::new(documents, Direction::Reply),
            offers: Vec::new(),
            bytes: 0,
            notes: Vec::new(),
        }
    }

    fn read_operations(&mut self, document: &'a Value) -> Result<Vec<Source>, Cause> {
        let (source, all) = self.source(0, document)?;
        if all.is_empty() {
            return Err("it has no operation under `paths`".into());
        }
        // Of two that come to one name, that whose `operationId` it is has it.
        let ids: HashSet<_> = all.iter().filter_map(Listed::id).collect();
        let mut taken = HashSet::new();
        for listed in &all {
            let by_route = skill_name(&listed.route_name());
            let id = listed.id().unwrap_or(&by_route);
            let is_free = |name: &String| {
                !taken.contains(name) && (listed.id() == Some(name) || !ids.contains(&**name))
            };
            let name = [skill_name(id), by_route.clone()].into_iter().find(is_free);
            let mut offer = Offer {
                name: name.clone().unwrap_or_else(|| by_route.clone()),
                // So that --tools, by naming one, never exposes another.
                id: if name == Some(skill_name(id)) { id.into() } else { by_route.clone() },
                description: listed.description(),
                only_reads: listed.only_reads(),
                inputs: Vec::new(),
                output: None,
                work: Work::Unusable("another operation has its name".into()),
            };
            if let Some(name) = name {
                taken.insert(name);
                offer.work = match operation::read(self, listed, 0) {
                    Ok(read) => {
                        offer.inputs = read.inputs;
                        offer.output = read.output;
                        Work::Operation(Box::new(read.operation))
                    }
                    Err(cause) => Work::Unusable(cause),
                };
            }
            self.add(offer)?;
        }
        Ok(vec![source])
    }

    /// Checks that a document is OpenAPI 3, and lists its operations.
    fn source(&mut self, index: usize, document: &'a Value) -> Result<(Source, Vec<Listed<'a>>), Cause> {
        check_version(document)?;
        let mut all = Vec::new();
        let mut lost = Vec::new();
        let paths = self.documents.resolve(&document["paths"])?;
        for (path, item) in fields(paths).filter(|(path, _)| !path.starts_with("x-")) {
            let before = all.len();
            match self.documents.resolve(item) {
                Ok(item) => all.extend(Listed::all(self.documents, path, item)),
                Err(cause) => lost.push(format!("{path} ({cause})")),
            }
            // Each operation's route is a copy of the path.
            self.count(path.len().saturating_mul(all.len() - before))?;
            if all.len() + lost.len() > MOST_OFFERS {
                return Err(format!("it has over {MOST_OFFERS} operations"));
            }
        }
        if !lost.is_empty() {
            let lost = list_names(lost.iter().map(String::as_str));
            if all.is_empty() {
                return Err(format!("none of its paths can be read: {lost}"));
            }
            self.notes.push(format!("leaves out the paths {}", prose(&[&lost.into()])));
        }
        let schemes = fields(&document["components"]["securitySchemes"]);
        let source = Source {
            url: self.documents.web_url(index),
            servers: servers(&document["servers"]),
            routes: all.iter().map(|listed| (listed.method.to_uppercase(), listed.path().into())).collect(),
            keys: schemes.filter_map(|(_, scheme)| Some(scheme["name"].as_str()?.into())).collect(),
        };
        self.count(source.keys.iter().map(String::len).sum())?;
        Ok((source, all))
    }

    fn count(&mut self, bytes: usize) -> Result<(), Cause> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > LARGEST { Err(too_large()) } else { Ok(()) }
    }

    fn add(&mut self, offer: Offer) -> Result<(), Cause> {
        self.count(json!(offer).to_string().len())?;
        self.offers.push(offer);
        if self.offers.len() > MOST_OFFERS { Err(too_large()) } else { Ok(()) }
    }

    fn finish(mut self, info: &Value, sources: Vec<Source>) -> Result<Catalog, Cause> {
        let request_definitions = self.requests.definitions(&mut self.bytes)?;
        let reply_definitions = self.replies.definitions(&mut self.bytes)?;
        if !self.requests.broken.is_empty() {
            let broken = list_names(self.requests.broken.iter().map(String::as_str));
            self.notes.push(format!(
                "lets its service check what it cannot read of the schemas: {}",
                prose(&[&broken.into()])
            ));
        }
        let about = info.get("summary").unwrap_or(&info["description"]).as_str().unwrap_or_default();
        let first_paragraph = about.trim().split("\n\n").next().unwrap_or_default();
        Ok(Catalog {
            description: prose(&[&info["title"], &first_paragraph.into()]),
            sources,
            offers: self.offers,
            request_definitions,
            reply_definitions,
            notes: self.notes,
        })
    }
}

fn check_version(document: &Value) -> Result<(), Cause> {
    // Unquoted in YAML, 3.1 is a number.
    let version = document.get("openapi").map(|version| version.to_string().trim_matches('"').to_owned());
    match version {
        Some(version) if version.trim().split('.').next() == Some("3") => Ok(()),
        Some(version) => Err(format!("it is OpenAPI {}, and only 3 is read", keryx_text::cut(&version))),
        None if document.get("swagger").is_some() => {
            Err("it is Swagger 2.0, and only OpenAPI 3 is read; convert it, \
            for example with `npx swagger2openapi FILE -o openapi.json`, and give the result"
                .into())
        }
        None => Err(
            "it is neither an OpenAPI document nor an agents.json, as it has no `openapi` or `agentsJson`"
                .into(),
        ),
    }
}

fn servers(listed: &Value) -> Vec<String> {
    let url = |server: &Value| {
        let mut url = String::new();
        for piece in server["url"].as_str()?.trim().split_inclusive('}') {
            let variable = piece.strip_suffix('}').and_then(|piece| piece.split_once('{'));
            match variable.map(|(before, name)| (before, &server["variables"][name]["default"])) {
                Some((before, Value::String(default))) => url.extend([before, default]),
                Some((before, Value::Number(default))) => url.extend([before, default.as_str()]),
                _ => url.push_str(piece),
            }
            // Variables could multiply its length.
            if url.len() > LONGEST_URL {
                return None;
            }
        }
        Some(url)
    };
    // One that cannot be read must not count as none, which means the document's own origin.
    items(listed).iter().take(32).map(|server| url(server).unwrap_or_else(|| "{url}".into())).collect()
}

/// The distinct texts among these, a line each.
fn prose(parts: &[&Value]) -> String {
    let mut texts: Vec<_> = parts.iter().filter_map(|part| part.as_str()).map(str::trim).collect();
    texts.retain(|text| !text.is_empty());
    texts.dedup();
    let mut text = texts.join("\n");
    if text.len() > LONGEST_PROSE {
        text.truncate(text.floor_char_boundary(LONGEST_PROSE));
        text.push('…');
    }
    text
}

/// Also in quotes.
fn is_true(flag: &Value) -> bool {
    flag == true || flag == "true"
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn too_large() -> Cause {
    format!("with its references written out, it has over {} MiB or {MOST_OFFERS} operations", LARGEST >> 20)
}
