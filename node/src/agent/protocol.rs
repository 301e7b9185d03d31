//! The Protocol Documents that an agent serves.

use std::sync::Arc;

use keryx_identity::Hash;
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{Document, Interface, Routine, Schema, Script, prompts::Subject};
use serde_json::Value;

use super::Agent;
use crate::{call, discovery::documents};

impl Agent {
    /// Serves a Protocol Document, and offers it to the callers that it allows. `routine` is
    /// JavaScript that defines `function handle(request, skills)`. Without one the model answers,
    /// until a routine has been learned.
    pub async fn add_protocol(&self, document: &Document, routine: Option<&str>) -> Result<()> {
        let (source, script) = (routine.map(str::to_owned), routine.map(Script::new));
        if let Some(script) = &script {
            call::check_routine(self.core(), script).await?;
        }
        let (hash, served) = (document.hash(), document.clone());
        let imports = documents::imports(self.core(), document, None).await?;
        let texts = imports.iter().map(|import| import.text().to_owned()).collect();
        let protocol = self
            .core()
            .tasks
            .blocking(move || Protocol::new(served, imports, script.map(Routine::Script)))
            .await?;
        for import in &protocol.imports {
            documents::keep(self.core(), import, |_| ()).await?;
        }
        documents::keep(self.core(), document, |_| ()).await?;
        self.edit(move |_, parts| {
            parts.added.insert(hash, protocol);
            parts.settings.protocols.insert(hash, source);
            parts.settings.imports.insert(hash, texts);
            Ok(())
        })
        .await
    }

    /// Stops serving a Protocol Document that was added. The node keeps its text.
    pub async fn remove_protocol(&self, hash: Hash) -> Result<()> {
        self.edit(move |_, parts| {
            parts.settings.protocols.remove(&hash);
            parts.settings.imports.remove(&hash);
            parts.added.remove(&hash).map(drop).ok_or_else(|| {
                Code::NotFound.because(format_args!("the agent was not given the protocol {hash}"))
            })
        })
        .await
    }
}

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
}

impl Protocol {
    /// One of the operator's.
    pub(crate) fn new(
        document: Document,
        imports: Vec<Document>,
        routine: Option<Routine>,
    ) -> Result<Arc<Self>> {
        Self { document, imports, schemas: None, routine }.compile(None, true)
    }

    /// A caller's, whose schemas must be cheap to check.
    pub(crate) fn foreign(document: Document, imports: Vec<Document>) -> Result<Arc<Self>> {
        Self { document, imports, schemas: None, routine: None }.compile(None, false)
    }

    pub(crate) fn of_skill(skill: &Interface) -> Result<Arc<Self>> {
        let document = skill.render().map_err(documents::invalid)?;
        let routine = Some(Routine::Skill(skill.name.clone()));
        Self { document, imports: Vec::new(), schemas: None, routine }.compile(Some(skill), true)
    }

    /// Its schemas must be as cheap to check as the serving side will want them.
    pub(crate) fn of_task(task: &Interface) -> Result<Arc<Self>> {
        let document = task.render().map_err(documents::invalid)?;
        Self { document, imports: Vec::new(), schemas: None, routine: None }.compile(Some(task), false)
    }

    /// Rendering rounds a schema's numbers, so those of the `source` are the ones that are checked.
    fn compile(self, source: Option<&Interface>, trusted: bool) -> Result<Arc<Self>> {
        let compile = |which, schema| {
            Schema::of_document(schema, &self.imports, trusted).map_err(|error| {
                Code::InvalidInput.because(format_args!("the {which} schema was refused: {error}"))
            })
        };
        let both = match source {
            Some(source) => Some((&source.input, &source.output)),
            None => self.document.schemas().map(|schemas| (&schemas.request, &schemas.reply)),
        };
        let schemas = both
            .map(|(request, reply)| Ok::<_, Error>((compile("input", request)?, compile("output", reply)?)));
        Ok(Arc::new(Self { schemas: schemas.transpose()?, ..self }))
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
