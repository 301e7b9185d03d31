//! A document with those that it refers to, and following a `$ref` among them.

use indexmap::IndexSet;
use keryx_node::{Code, Result};
use keryx_text::{cut, decode, parse_json_or_yaml};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde_json::Value;

use super::LONGEST_URL;
use crate::{json::items_mut, openapi::Cause};

/// Some APIs have a file for each path and each schema.
const MOST_DOCUMENTS: usize = 4_096;
/// Ends a circle of references.
const MOST_HOPS: usize = 32;
/// Starts a reference that is not followed.
const REFUSED: char = '!';

/// Once a document is added, each `$ref` in it is its target's index, `#` and a pointer. So a part of one means the
/// same wherever it is copied to.
pub(in crate::openapi) struct Documents {
    urls: IndexSet<Url>,
    /// Of as many of `urls` as have been added.
    contents: Vec<Result<Value, Cause>>,
}

impl Documents {
    pub(in crate::openapi) fn new(mut first: Url) -> Self {
        first.set_fragment(None);
        Self { urls: [first].into(), contents: Vec::new() }
    }

    pub(in crate::openapi) fn next_wanted(&self) -> Option<Url> {
        self.urls.get_index(self.contents.len()).cloned()
    }

    /// Takes the bytes of the [next one](Self::next_wanted), with the URL that they came from in the end.
    pub(in crate::openapi) fn add(&mut self, loaded: Result<(Url, Vec<u8>)>) {
        let index = self.contents.len();
        let name = self.name(index);
        let content = loaded.map_err(|error| error.about(&name)).and_then(|(base, bytes)| {
            let mut value = parse(&decode(bytes, &name)?).map_err(|error| error.about(&name))?;
            self.rewrite(&mut value, index, &base, "");
            if index == 0 && value.get("agentsJson").is_some() {
                items_mut(&mut value, "sources").for_each(|source| self.want_source(source, &base));
            }
            Ok(value)
        });
        self.contents.push(content.map_err(|error| error.message().into()));
    }

    pub(super) fn get(&self, index: usize) -> Result<&Value, Cause> {
        let content = self.contents.get(index).ok_or("a document was not loaded")?;
        content.as_ref().map_err(Clone::clone)
    }

    /// It leaves out what may be a secret.
    pub(super) fn name(&self, index: usize) -> String {
        match self.urls.get_index(index) {
            Some(url) if url.scheme() == "file" => percent_decode_str(url.path()).decode_utf8_lossy().into(),
            Some(url) => format!("{}{}", url.origin().ascii_serialization(), url.path()),
            None => String::new(),
        }
    }

    /// What a relative server is relative to.
    pub(super) fn web_url(&self, index: usize) -> Option<String> {
        let mut url = self.urls.get_index(index).filter(|url| url.scheme() != "file")?.clone();
        url.set_query(None);
        Some(url.into())
    }

    /// The value that one reference points to.
    pub(super) fn target(&self, reference: &str) -> Result<&Value, Cause> {
        let place =
            reference.split_once('#').and_then(|(index, pointer)| Some((index.parse().ok()?, pointer)));
        let Some((index, pointer)) = place else {
            return Err(format!(
                "{} is not followed, as it is not a JSON or YAML file beside the document",
                cut(reference.trim_start_matches(REFUSED))
            ));
        };
        let target = self.get(index)?.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
        let document = if index == 0 { String::new() } else { self.name(index) };
        target.ok_or_else(|| format!("{document}#{} does not exist", cut(pointer)))
    }

    /// The value itself, or what its references lead to.
    pub(super) fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, Cause> {
        for _ in 0..MOST_HOPS {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            value = self.target(reference)?;
        }
        Err("its references go round in a circle".into())
    }

    /// `parent` is the key that `value` is under.
    fn rewrite(&mut self, value: &mut Value, index: usize, base: &Url, parent: &str) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.rewrite(item, index, base, "")),
            Value::Object(fields) => {
                let has_names = ["properties", "schemas", "parameters", "$defs"].contains(&parent);
                for (key, field) in fields {
                    match (key.as_str(), field) {
                        ("$ref", Value::String(reference)) => {
                            *reference = self.locate(reference, index, base)
                        }
                        ("const" | "enum" | "example" | "examples", _) if !has_names => {}
                        (key, field) => self.rewrite(field, index, base, if has_names { "" } else { key }),
                    }
                }
            }
            _ => {}
        }
    }

    /// A document may refer only to others where it is itself: a URL to its origin, and a file to files.
    fn locate(&mut self, reference: &str, index: usize, base: &Url) -> String {
        let (file, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        if file.is_empty() {
            return format!("{index}#{pointer}");
        }
        let is_near = |url: &Url| match base.scheme() {
            "file" => is_document_file(url),
            _ => url.origin() == base.origin(),
        };
        match base.join(file).ok().filter(is_near).and_then(|url| self.want(url)) {
            Some(index) => format!("{index}#{pointer}"),
            None => format!("{REFUSED}{reference}"),
        }
    }

    /// Gives a source of an `agents.json` the index of its document. That may be at any URL.
    fn want_source(&mut self, source: &mut Value, base: &Url) {
        let url = source["path"].as_str().and_then(|path| base.join(path.trim()).ok());
        let is_allowed = |url: &Url| {
            matches!(url.scheme(), "http" | "https") || (base.scheme() == "file" && is_document_file(url))
        };
        let index = url.filter(is_allowed).and_then(|url| self.want(url));
        crate::json::set(source, "index", index);
    }

    fn want(&mut self, mut url: Url) -> Option<usize> {
        url.set_fragment(None);
        let known = self.urls.get_index_of(&url);
        let fits = self.urls.len() < MOST_DOCUMENTS && url.as_str().len() <= LONGEST_URL;
        known.or_else(|| fits.then(|| self.urls.insert_full(url).0))
    }
}

/// The parser would take these for YAML, and name another mistake.
fn parse(text: &str) -> Result<Value> {
    let start = text.trim_start();
    let cause = if start.starts_with('<') {
        "it is a web page; give the document that the page shows, which is often at /openapi.json"
    } else if start.starts_with("```") {
        "it starts with a Markdown fence; delete that line, and the closing one"
    } else if start.starts_with("//") || start.starts_with("/*") {
        "it starts with a comment, which JSON cannot have; delete it"
    } else {
        return parse_json_or_yaml(text);
    };
    Err(Code::InvalidInput.because(cause))
}

fn is_document_file(url: &Url) -> bool {
    let path = url.path().to_lowercase();
    url.scheme() == "file"
        && !url.has_host()
        && [".json", ".yaml", ".yml"].iter().any(|end| path.ends_with(end))
}
