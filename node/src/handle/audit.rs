//! Reading an agent's audit log.

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use keryx_messaging::{Code, Result};
use serde_json::Value;

use super::agent::Agent;
use crate::audit::{AUDIT, AUDIT_HEADS, Entry};

const PAGE: usize = 64;

impl Agent {
    /// Its audit log, oldest first. The last line is a signature over all of it, for [`AuditCheck`].
    pub async fn audit_log(&self) -> Result<BoxStream<'static, Result<Value>>> {
        let core = self.core().clone();
        let did = self.did();
        let head = core.store.read(move |db| AUDIT_HEADS.get(db, &did)).await?;
        let head = head.ok_or_else(|| {
            Code::NotFound.because(format_args!(
                "the agent has no audit log; start one with `keryx agent update {} --audit on`",
                self.name()
            ))
        })?;
        let skipped = Some(self.state().refusals.lock().skipped).filter(|skipped| *skipped > 0);
        let profile = self.state().profile();
        let delegation = profile.card.presentation.delegation.clone();
        let former = profile.settings.leading.iter().flat_map(|leading| leading.former.iter().copied());
        let replicas: Vec<_> = former.chain(profile.settings.replicas()).collect();
        let replicas = (!replicas.is_empty()).then_some(replicas);
        let end = Entry { skipped, delegation, replicas, ..Entry::new("end") };
        let end = head.checkpoint(end, &self.state().secrets().key);
        let next = head.next;
        let pages = stream::iter((head.first..next).step_by(PAGE)).then(move |start| {
            let core = core.clone();
            let count = PAGE.min((next - start) as usize);
            async move {
                let rows = core.store.read(move |db| AUDIT.list(db, &did, &start, count)).await?;
                if rows.first().is_none_or(|((_, first), _)| *first != start) {
                    return Err(Code::Overloaded.because(
                        "the log lost its oldest entries while it was read (limits.audit_bytes); try again",
                    ));
                }
                let line = |(_, text): (_, String)| {
                    serde_json::from_str(&text).map_err(|error| Code::Internal.because(error))
                };
                Ok(stream::iter(rows.into_iter().map(line)))
            }
        });
        Ok(pages.try_flatten().chain(stream::iter([Ok(end)])).boxed())
    }
}
