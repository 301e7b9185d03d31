//! A Protocol Document with its schemas compiled.

use std::sync::Arc;

use keryx_labels::{Labels, Places};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{Document, DocumentError, Interface, Routine, Schema, prompts::Subject};
use serde_json::Value;

/// A document, ready to be served.
#[derive(Debug)]
pub(crate) struct Protocol {
    pub(crate) document: Document,
    /// What it imports, directly or not.
    pub(crate) imports: Vec<Document>,
    /// For the request and the reply.
    pub(crate) schemas: Option<(Schema, Schema)>,
    /// A skill's own, or the operator's. Learned ones are in the agent's lessons.
    pub(crate) routine: Option<Routine>,
    /// The labelled places of a request.
    pub(crate) labelled: Places,
    pub(crate) reply_labels: Labels,
}

impl Protocol {
    /// One of the operator's.
    pub(crate) fn new(
        document: Document,
        imports: Vec<Document>,
        routine: Option<Routine>,
    ) -> Result<Arc<Self>> {
        Self::compile(document, imports, routine, None, true)
    }

    /// A caller's, whose schemas must be cheap to check.
    pub(crate) fn foreign(document: Document, imports: Vec<Document>) -> Result<Arc<Self>> {
        Self::compile(document, imports, None, None, false)
    }

    pub(crate) fn of_skill(skill: &Interface) -> Result<Arc<Self>> {
        let document = skill.render().map_err(invalid)?;
        let routine = Some(Routine::Skill(skill.name.clone()));
        Self::compile(document, Vec::new(), routine, Some(skill), true)
    }

    /// Its schemas must be as cheap to check as the serving side will want them.
    pub(crate) fn of_task(task: &Interface) -> Result<Arc<Self>> {
        let document = task.render().map_err(invalid)?;
        Self::compile(document, Vec::new(), None, Some(task), false)
    }

    /// Rendering rounds a schema's numbers, so those of the `source` are the ones that are checked.
    fn compile(
        document: Document,
        imports: Vec<Document>,
        routine: Option<Routine>,
        source: Option<&Interface>,
        trusted: bool,
    ) -> Result<Arc<Self>> {
        let compile = |which, schema| {
            Schema::of_document(schema, &imports, trusted).map_err(|error| {
                Code::InvalidInput.because(format_args!("the {which} schema was refused: {error}"))
            })
        };
        let both = match source {
            Some(source) => Some((&source.input, &source.output)),
            None => document.schemas().map(|schemas| (&schemas.request, &schemas.reply)),
        };
        let schemas = both
            .map(|(request, reply)| Ok::<_, Error>((compile("input", request)?, compile("output", reply)?)));
        let schemas = schemas.transpose()?;
        let imported = imports.iter().filter_map(Document::schemas);
        let imported: Vec<_> = imported.flat_map(|schemas| [&schemas.request, &schemas.reply]).collect();
        let (request, reply) = both.unwrap_or((&Value::Null, &Value::Null));
        let labelled = Places::of_schema(request, &imported)?;
        let reply_labels = Places::of_schema(reply, &imported)?.labels();
        Ok(Arc::new(Self { document, imports, schemas, routine, labelled, reply_labels }))
    }

    pub(crate) fn subject(&self) -> Subject<'_> {
        Subject { document: &self.document, imports: &self.imports }
    }

    pub(crate) fn check_request(&self, request: &Value) -> Result<()> {
        let problem = match &self.schemas {
            Some((schema, _)) => schema.check(request).err().map(|violation| violation.to_string()),
            None => (!request.is_string()).then(|| "under a prose-only protocol it is a string".into()),
        };
        problem.map_or(Ok(()), |problem| {
            Err(Code::SchemaViolation.because(format_args!("the request was refused: {problem}")))
        })
    }

    pub(crate) fn check_reply(&self, reply: &Value) -> Result<()> {
        let problem = match &self.schemas {
            Some((_, schema)) => schema.check(reply).err().map(|violation| violation.to_string()),
            None => (!reply.is_string())
                .then(|| "under a prose-only protocol it must be a string; use JSON.stringify".into()),
        };
        problem.map_or(Ok(()), |problem| {
            Err(Code::SkillFailed.because(format_args!("its reply breaks the protocol: {problem}")))
        })
    }
}

/// Reads a Protocol Document.
pub fn parse(bytes: &[u8]) -> Result<Document> {
    Document::parse(bytes).map_err(invalid)
}

pub(crate) fn invalid(error: DocumentError) -> Error {
    if error == DocumentError::TooLarge { Code::TooLarge } else { Code::InvalidInput }.because(error)
}
