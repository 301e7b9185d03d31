//! What an agent has learned, and what its operator can do with that.

use keryx_identity::Hash;
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::Script;

use super::agent::Agent;
use crate::{
    learn::{
        AvailableSkills, Control, LESSONS, Learning, SUMMARIES,
        admin::{apply, describe},
        lessons, rehearse,
        scope::subject,
    },
    protocol::{self, Protocol},
    store::Json,
};

/// The shortest start of an id that names it.
const SHORTEST_ID: usize = 6;

impl Agent {
    /// What it has learned, for each Protocol Document that its model has answered under.
    pub async fn learning(&self) -> Result<Vec<Learning>> {
        let core = self.core();
        let did = self.did();
        let available = AvailableSkills::Own(self.serving()?.profile());
        core.learner.flush_counts().await?;
        core.store
            .read(move |db| {
                let mut all = Vec::new();
                LESSONS.scan(db, &did, &(), |key, Json(mut lesson)| {
                    if lesson.peer.is_none() {
                        lessons::refresh(&mut lesson, &available);
                    }
                    all.push(describe(
                        &key.1,
                        &lesson,
                        SUMMARIES.get(db, &key)?.unwrap_or_default().0.tally,
                    )?);
                    Ok(true)
                })?;
                Ok(all)
            })
            .await
    }

    /// The learning that `id` names: the start of a routine's id or of a document's hash. For a
    /// routine's id, it has only that routine.
    pub async fn find_learning(&self, id: &str) -> Result<Learning> {
        let id = id.trim().to_lowercase();
        let names = |hash: &Hash| id.len() >= SHORTEST_ID && hash.to_string().starts_with(&id);
        let mut found = self.learning().await?;
        found.retain_mut(|learning| {
            learning.routines.retain(|routine| names(&learning.protocol) || names(&routine.id));
            names(&learning.protocol) || !learning.routines.is_empty()
        });
        match (found.pop(), found.is_empty()) {
            (Some(learning), true) => Ok(learning),
            (Some(_), false) => Err(Code::InvalidInput.because(format_args!("{id:?} names several; use a routine's whole id"))),
            (None, _) => Err(Code::NotFound.because(format_args!(
                "the agent {} has no routine or learned protocol {id:?}; see `keryx routine list`, and choose the agent with --as",
                self.name()
            ))),
        }
    }

    /// Acts on the routine that `id` names, or on all of a document's. Returns how things then stand.
    pub async fn control_routine(&self, id: &str, control: Control) -> Result<Learning> {
        let core = self.core();
        let state = self.serving()?;
        let found = self.find_learning(id).await?;
        if let Control::Replace(source) = &control {
            let script = Script::new(source);
            core.workers.check_routine(&script).await?;
            if found.peer.is_none()
                && let Some(known) = core.learner.lesson(state, found.protocol).await?
            {
                let mut documents =
                    known.lesson.documents.iter().map(|text| protocol::parse(text.as_bytes()));
                let document = documents.next().ok_or_else(keryx_wire::unexpected)??;
                let imports = documents.collect::<Result<_>>()?;
                let protocol = core.tasks.blocking(move || Protocol::new(document, imports, None)).await?;
                rehearse(&core.workers, &state.profile(), &protocol, &script).await?;
            }
        }
        let key = subject(found.protocol, found.peer);
        let available = AvailableSkills::Own(state.profile());
        let (ids, forgotten): (Vec<Hash>, _) =
            (found.routines.iter().map(|routine| routine.id).collect(), control == Control::Forget);
        core.learner
            .edit_lesson(state, key, move |_, lesson| {
                if lesson.peer.is_none() {
                    lessons::refresh(lesson, &available);
                }
                apply(lesson, control, |learned| ids.contains(&learned.id(&key)))
            })
            .await?;
        let after = self
            .learning()
            .await?
            .into_iter()
            .find(|after| !forgotten && subject(after.protocol, after.peer) == key);
        Ok(after.unwrap_or(Learning { routines: Vec::new(), ..found }))
    }
}
