//! The one Protocol Document that stands for a typed skill.
//!
//! Equal skills on different nodes must get one hash, so every byte written here is protocol:
//! a change needs a new renderer version.

use serde_json::Value;

use crate::{
    Document, DocumentError,
    document::{REPLY_FENCE, REQUEST_FENCE},
    json::canonical,
};

/// A skill as its callers see it.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Interface {
    /// Its name.
    pub name: String,
    /// What it does. Equal schemas do not make equal skills: `deposit` and `withdraw` share theirs.
    pub description: String,
    /// The request's JSON Schema.
    pub input: Value,
    /// The reply's JSON Schema.
    pub output: Value,
}

impl Interface {
    /// Renders its document.
    pub fn render(&self) -> Result<Document, DocumentError> {
        let name = quoted(&self.name);
        let description = quoted(&self.description);
        let request = canonical(&self.input);
        let reply = canonical(&self.output);
        let text = format!(
            "---\nname: {name}\ndescription: {description}\nmultiround: false\nrenderer: \"keryx/1\"\n---\n\n\
             The sender asks the receiver to perform {name} once. Its purpose: {description}\n\n\
             The request is one JSON value that satisfies this JSON Schema:\n\n{REQUEST_FENCE}\n{request}\n```\n\n\
             The reply is one JSON value that satisfies this JSON Schema:\n\n{REPLY_FENCE}\n{reply}\n```\n"
        );
        Document::parse(text.as_bytes())
    }

    /// The interface that a document was rendered from, if it was.
    pub fn of(document: &Document) -> Option<Self> {
        let schemas = document.schemas()?;
        let interface = Self {
            name: document.name().into(),
            description: document.description().into(),
            input: schemas.request.clone(),
            output: schemas.reply.clone(),
        };
        interface.render().is_ok_and(|rendered| rendered.hash() == document.hash()).then_some(interface)
    }
}

/// One line that is both a YAML and a JSON string. It never holds `--`, because Agora's library
/// ends the front matter at any `---`.
fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '-' if out.ends_with('-') => out.push_str("\\u002d"),
            '\0'..='\u{1f}'
            | '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                out.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => out.push(c),
        }
    }
    out + "\""
}
