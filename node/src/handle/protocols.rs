//! Adding Protocol Documents to an agent.

use keryx_identity::Hash;
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{Document, Routine, Script};

use super::agent::Agent;
use crate::{learn::rehearse, protocol::Protocol};

impl Agent {
    /// Serves a Protocol Document, and offers it to the callers that it allows. `routine` is
    /// JavaScript that defines `function handle(request, skills)`. Without one the model answers,
    /// until a routine has been learned.
    pub async fn add_protocol(&self, document: &Document, routine: Option<&str>) -> Result<()> {
        let source = routine.map(str::to_owned);
        let script = routine.map(Script::new);
        if let Some(script) = &script {
            self.core().workers.check_routine(script).await?;
        }
        let hash = document.hash();
        let served = document.clone();
        let imports = self.core().documents.imports(document, None).await?;
        let texts = imports.iter().map(|import| import.text().to_owned()).collect();
        let routine = script.clone().map(Routine::Script);
        let protocol = self.core().tasks.blocking(move || Protocol::new(served, imports, routine)).await?;
        if let Some(script) = &script {
            rehearse(&self.core().workers, &self.serving()?.profile(), &protocol, script).await?;
        }
        for import in &protocol.imports {
            self.core().documents.keep(import, |_| ()).await?;
        }
        self.core().documents.keep(document, |_| ()).await?;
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
