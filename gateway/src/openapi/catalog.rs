//! What is stored of a service's documents. Later releases must read it, so a new field needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Cause;

/// The field of a request that holds the body.
pub(super) const BODY: &str = "body";
/// What every `$ref` in a stored schema starts with.
pub(super) const DEFINITIONS: &str = "#/$defs/";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Catalog {
    pub(super) description: String,
    /// One for each OpenAPI document. An `agents.json` may name several.
    pub(super) sources: Vec<Source>,
    pub(super) offers: Vec<Offer>,
    pub(super) request_definitions: Map<String, Value>,
    pub(super) reply_definitions: Map<String, Value>,
    /// What the operator should know of the documents as a whole.
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Source {
    /// Where the document came from, unless it is a file.
    pub(super) url: Option<String>,
    /// As written, with the defaults of their variables.
    pub(super) servers: Vec<String>,
    /// The method and the path of every operation, exposed or not.
    pub(super) routes: Vec<(String, String)>,
    /// The headers and parameters that it names as API keys.
    pub(super) keys: Vec<String>,
}

/// An operation or a flow, which the operator may expose as a skill.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub(super) name: String,
    /// Its name in the document, which need not be fit for a skill.
    pub(super) id: String,
    pub(super) description: String,
    pub(super) only_reads: bool,
    pub(super) inputs: Vec<Input>,
    pub(super) output: Option<Value>,
    pub(super) work: Work,
}

/// A field of a skill's request.
#[derive(Serialize, Deserialize)]
pub(super) struct Input {
    pub(super) key: String,
    pub(super) schema: Value,
    pub(super) is_required: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Work {
    Operation(Box<Operation>),
    Flow(Flow),
    Unusable(Cause),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Operation {
    pub(super) source: usize,
    /// Its own, which replace those of its source.
    pub(super) servers: Vec<String>,
    pub(super) method: String,
    pub(super) path: String,
    /// Some documents tell operations apart by a query in the path.
    pub(super) query: String,
    pub(super) parameters: Vec<Parameter>,
    pub(super) body: Option<Body>,
    pub(super) accept: Option<String>,
    /// The 3xx and 4xx statuses that the document lists for it.
    pub(super) statuses: Vec<u16>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Parameter {
    /// Its field in the skill's request.
    pub(super) key: String,
    pub(super) name: String,
    pub(super) place: Place,
    pub(super) is_required: bool,
    pub(super) format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Place {
    Path,
    Query,
    Header,
    Cookie,
}

/// How a value is written as text.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Format {
    pub(super) style: Style,
    pub(super) explode: bool,
    pub(super) allow_reserved: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Style {
    Simple,
    Label,
    Matrix,
    Form,
    SpaceDelimited,
    PipeDelimited,
    DeepObject,
    /// For a parameter whose `content` is JSON.
    Json,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Body {
    pub(super) kind: BodyKind,
    pub(super) media_type: String,
    pub(super) is_required: bool,
    /// Of the fields of a form that have a style.
    pub(super) formats: BTreeMap<String, Format>,
    /// Of the fields of a form that have a `contentType`.
    pub(super) part_types: BTreeMap<String, String>,
}

/// In the order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum BodyKind {
    Json,
    Multipart,
    Form,
    Text,
    Bytes,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Flow {
    pub(super) steps: Vec<Step>,
    /// What makes up its reply. With none, that is the last step's.
    pub(super) reply: Vec<Link>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Step {
    pub(super) id: String,
    pub(super) operation: Operation,
    /// What makes up its request.
    pub(super) links: Vec<Link>,
}

/// Copies the value at one path to another.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) origin: Origin,
    pub(super) from: Vec<String>,
    pub(super) to: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Origin {
    Caller,
    RequestOf(usize),
    ReplyOf(usize),
}

impl BodyKind {
    pub(super) fn of(media_type: &str) -> Self {
        let essence = media_type.split(';').next().unwrap_or_default().trim().to_lowercase();
        match essence.rsplit(['/', '+']).next().unwrap_or_default() {
            "json" => Self::Json,
            "x-www-form-urlencoded" => Self::Form,
            "form-data" => Self::Multipart,
            "xml" | "yaml" | "x-yaml" | "x-ndjson" | "jsonl" | "graphql" | "javascript" | "sql" => Self::Text,
            _ if essence.starts_with("text/") => Self::Text,
            _ => Self::Bytes,
        }
    }
}

/// Whether a server might take two names of headers or parameters for the same. CGI and PHP fold punctuation.
pub(super) fn same_name(one: &str, other: &str) -> bool {
    let fold = |c: char| if c.is_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    one.trim().chars().map(fold).eq(other.trim().chars().map(fold))
}
