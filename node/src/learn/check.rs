//! Spot checks of a promoted routine against the model, and retiring one.

use std::sync::Arc;

use keryx_messaging::Result;
use keryx_meta_protocol::{
    Routine,
    learn::{Exchange, same},
};

use super::{
    Case, Journal,
    conversations::Conversation,
    dialogue::{self, Said},
    lessons::{self, Tally},
};
use crate::agent::Protocol;

/// One disagreement may be the model's own slip.
const OPINIONS: usize = 2;

/// Has the model answer what the routine just did, from the same results of the skills.
pub(super) fn start(case: &Case, protocol: &Arc<Protocol>, routine: Routine, exchange: Exchange) {
    if case.core.config.model.is_none() || !exchange.is_recordable() {
        return;
    }
    let (mut case, protocol) = (case.apart(), protocol.clone());
    // The agent pays, or a caller could switch the checks off by spending its budget.
    case.context.caller = case.agent.did;
    let studying = case.core.studies.clone().try_read_owned();
    case.agent.tasks.clone().spawn(async move {
        let _studying = studying;
        let mut drifted = true;
        for _ in 0..OPINIONS {
            drifted = drifted && agrees(&case, &protocol, &exchange).await == Some(false);
        }
        lessons::count(
            &case.core,
            case.agent.did,
            case.subject(&protocol.document),
            Tally::learning(case.meter.read()),
        );
        if drifted {
            let _ = retire(&case, &protocol, routine, "in a spot check, the model twice answered otherwise")
                .await;
        }
    });
}

/// Whether the model, given the same results, does the same. One that fails has no opinion.
pub(super) async fn agrees(case: &Case, protocol: &Arc<Protocol>, exchange: &Exchange) -> Option<bool> {
    let mut conversation =
        Conversation::under(case, protocol, &exchange.request, Journal::replaying(&exchange.steps)).ok()?;
    match dialogue::converse(case, &mut conversation).await {
        _ if conversation.journal.has_strayed() => Some(false),
        Ok(Said::Reply(reply)) if exchange.reply().is_none_or(|ours| !same(ours, &reply)) => Some(false),
        // The same reply from only some of the calls says nothing of the others.
        Ok(Said::Reply(_)) => conversation.journal.is_faithful().then_some(true),
        Ok(Said::Declined(_)) => Some(false),
        Ok(Said::Question(_)) | Err(_) => None,
    }
}

pub(super) async fn retire(
    case: &Case,
    protocol: &Arc<Protocol>,
    routine: Routine,
    reason: &str,
) -> Result<()> {
    let reason = reason.to_owned();
    let (name, hash) = (case.agent.name.clone(), protocol.document.hash());
    let retire =
        lessons::edit(&case.core, &case.agent, case.subject(&protocol.document), move |_, lesson| {
            match lesson.routines.iter_mut().find(|learned| learned.routine == routine) {
                Some(pinned) if pinned.pinned => {
                    tracing::warn!(agent = name, protocol = %hash, ?reason, "a pinned routine failed");
                    pinned.failure = Some(reason);
                }
                Some(_) => {
                    tracing::warn!(agent = name, protocol = %hash, ?reason, "retired a routine");
                    lesson.retire(&reason, |learned| learned.routine == routine);
                }
                None => {}
            }
            Ok(())
        });
    retire.await.map(drop)
}
