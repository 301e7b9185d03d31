//! Protocol Documents: immutable text, named by the hash of its exact bytes.

use keryx_identity::Hash;
use serde::Deserialize;
use serde_json::Value;
use sha1::{Digest, Sha1};

use crate::json::{self, canonical};

pub(crate) const REQUEST_FENCE: &str = "```json request-schema";
pub(crate) const REPLY_FENCE: &str = "```json reply-schema";
/// The deepest that `serde_json` parses; a schema nests twice as deep as what it describes.
const SCHEMA_DEPTH: usize = 127;

/// A Protocol Document in Agora's format: YAML front matter, prose, and optionally two schemas.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Document {
    text: String,
    hash: Hash,
    front: FrontMatter,
    schemas: Option<Schemas>,
    imports: Vec<Hash>,
}

/// The JSON Schemas of a typed document.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schemas {
    /// What a request must be.
    pub request: Value,
    /// What a reply must be.
    pub reply: Value,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct FrontMatter {
    name: String,
    description: String,
    multiround: Value,
    imports: Value,
    supersedes: Value,
}

/// Why bytes are not a Protocol Document.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DocumentError {
    /// It is over [`Document::MAX_BYTES`].
    #[error("a Protocol Document is at most 256 KiB")]
    TooLarge,
    /// It has no text.
    #[error("the Protocol Document is empty")]
    Empty,
    /// It is not UTF-8. Converting it would change its hash, so that is left to its author.
    #[error("a Protocol Document must be UTF-8 text; save it as UTF-8")]
    NotUtf8,
    /// A schema block is missing, repeated, unclosed or not JSON.
    #[error("the Protocol Document's `{fence}` block {problem}")]
    #[non_exhaustive]
    Schema {
        /// The block's opening line, without its backticks.
        fence: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// An entry of `imports` or `supersedes` is not a hash.
    #[error("in the Protocol Document's front matter, `{0}` must list SHA-256 hashes in hex, each in quotes")]
    NotAHash(&'static str),
}

impl Document {
    /// Part of the protocol, so that a document which one node accepts, every node does.
    pub const MAX_BYTES: usize = 256 * 1024;

    /// Reads a document. Its bytes are never normalised.
    pub fn parse(bytes: &[u8]) -> Result<Self, DocumentError> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(DocumentError::TooLarge);
        }
        let text =
            str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or(DocumentError::NotUtf8)?;
        let body = text.trim_start_matches('\u{feff}');
        if body.trim().is_empty() {
            return Err(DocumentError::Empty);
        }
        let schemas = match (schema(body, REQUEST_FENCE)?, schema(body, REPLY_FENCE)?) {
            (Some(request), Some(reply)) => Some(Schemas { request, reply }),
            (None, None) => None,
            (None, _) => return Err(problem(REQUEST_FENCE, "is missing, and the other is there")),
            (_, None) => return Err(problem(REPLY_FENCE, "is missing, and the other is there")),
        };
        let front = front_matter(body);
        hashes(&front.supersedes).ok_or(DocumentError::NotAHash("supersedes"))?;
        let imports = hashes(&front.imports).ok_or(DocumentError::NotAHash("imports"))?;
        Ok(Self { text: text.into(), hash: Hash::of(bytes), front, schemas, imports })
    }

    /// Its exact text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its name on the network: the SHA-256 of its text.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// Its SHA-1, which is only an alias for Agora peers.
    pub fn sha1(&self) -> [u8; 20] {
        Sha1::digest(&self.text).into()
    }

    /// The name in its front matter, or nothing.
    pub fn name(&self) -> &str {
        &self.front.name
    }

    /// The description in its front matter, or nothing.
    pub fn description(&self) -> &str {
        &self.front.description
    }

    /// Whether a request under it may take several rounds. Those are never left to a routine.
    pub fn is_multiround(&self) -> bool {
        self.front.multiround == true
    }

    /// The documents that it builds on. Its schemas refer to theirs as `keryx:HASH/request` and
    /// `keryx:HASH/reply`.
    pub fn imports(&self) -> &[Hash] {
        &self.imports
    }

    /// The documents that it says it replaces.
    pub fn supersedes(&self) -> Vec<Hash> {
        hashes(&self.front.supersedes).unwrap_or_default()
    }

    /// Its schemas. With them, requests and replies are JSON values; without, they are strings.
    pub fn schemas(&self) -> Option<&Schemas> {
        self.schemas.as_ref()
    }

    /// A hash of its schemas alone, by which documents that may mean the same are shortlisted.
    #[doc(hidden)]
    pub fn shape(&self) -> Option<Hash> {
        let Schemas { request, reply } = self.schemas()?;
        Some(Hash::tagged("keryx/shape", &[canonical(request).as_bytes(), canonical(reply).as_bytes()]))
    }
}

/// Agora's library puts the front matter between two `---` lines, and its draft before one.
/// Documents with neither, or with broken YAML, are in use too, and lose nothing but their label.
fn front_matter(text: &str) -> FrontMatter {
    let is_rule = |line: &&str| line.trim_end() == "---";
    let mut lines = text.trim_start().lines().peekable();
    lines.next_if(is_rule);
    let header: Vec<&str> = lines.take_while(|line| !is_rule(line)).collect();
    serde_saphyr::from_str(&header.join("\n")).unwrap_or_else(|_| {
        let field =
            |key| header.iter().find_map(|line| line.strip_prefix(key)).unwrap_or("").trim().to_owned();
        let multiround = (field("multiround:") == "true").into();
        FrontMatter {
            name: field("name:"),
            description: field("description:"),
            multiround,
            ..FrontMatter::default()
        }
    })
}

/// None, one, or a list.
fn hashes(listed: &Value) -> Option<Vec<Hash>> {
    let all = listed.as_array().map_or(std::slice::from_ref(listed), Vec::as_slice);
    all.iter().filter(|hash| !hash.is_null()).map(|hash| hash.as_str()?.parse().ok()).collect()
}

fn schema(text: &str, fence: &'static str) -> Result<Option<Value>, DocumentError> {
    let lines: Vec<&str> = text.lines().map(str::trim_end).collect();
    let mut blocks = lines.split(|line| *line == fence).skip(1);
    let Some(block) = blocks.next() else { return Ok(None) };
    if blocks.next().is_some() {
        return Err(problem(fence, "appears twice"));
    }
    let end = block.iter().position(|line| *line == "```").ok_or_else(|| problem(fence, "is not closed"))?;
    let parsed = json::parse(block[..end].join("\n").as_bytes(), SCHEMA_DEPTH);
    parsed.map(Some).map_err(|error| problem(fence, &format!("cannot be read: {error}")))
}

fn problem(fence: &'static str, problem: &str) -> DocumentError {
    DocumentError::Schema { fence: fence.trim_start_matches('`'), problem: problem.into() }
}
