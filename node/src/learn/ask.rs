//! The first round of a request in natural language. One that comes again with other values is learned
//! like a task, under a document that stands for its [`Frame`] and is given to nobody.

use std::sync::Arc;

use hashlink::LruCache;
use keryx_identity::{Did, Hash};
use keryx_labels::{has_stand_in, stand_ins_in};
use keryx_messaging::Result;
use keryx_meta_protocol::{
    learn::{Exchange, Frame},
    model::{Completion, Turn},
};
use keryx_wire::Notes;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Conversation, Journal, RequestScope, by_routine, conclude, deliver,
    dialogue::{self, Said},
    lessons, study,
};
use crate::protocol::{self, Protocol};

/// Most sentences never come again, so the first of a frame is noted only as a hash, in memory.
const FIRST_SIGHTINGS: usize = 1024;

/// An agent's frames that have come once, by caller.
struct Sightings(Mutex<LruCache<(Did, Hash), ()>>);

impl Default for Sightings {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(FIRST_SIGHTINGS)))
    }
}

pub(crate) async fn ask(scope: &RequestScope, text: String) -> Result<(Value, Notes)> {
    let mut conversation = Conversation::new(None);
    let shown = conversation.hear(scope, text.clone())?;
    let known = known_frame(scope, &shown).await?;
    let request = Value::String(text);
    if let Some(frame) = &known {
        let mut journal = Journal::default();
        let reply = by_routine(scope, &protocol_of(scope, frame).await?, &request, &mut journal).await?;
        let taint = journal.reading.taint.clone();
        let taken_over = conversation.go_on_from(scope, journal);
        if reply.is_none() {
            taken_over?;
        }
        if let Some(reply) = reply {
            // The caller may go on from here, and the model then needs to know what was said.
            let said = conversation.screen.show_reply(scope, reply.as_str().unwrap_or(""), &taint);
            conversation.turns.push(Turn::Model(Completion::saying(said)));
            let (reply, notes) = deliver(scope, conversation, Said::Reply(reply), None)?;
            return Ok((reply, Notes { by_model: false, ..notes }));
        }
    }
    let said = dialogue::converse(scope, &mut conversation).await?;
    let exchange = Exchange {
        request: shown.as_str().into(),
        steps: conversation.journal.steps(),
        outcome: said.outcome(),
    };
    // The reply stands even if the disk will not take the lesson.
    // A sentence whose values are labelled only once the model has read it would never match its frame.
    if conversation.journal.is_complete()
        && let Some(exchange) = conversation.screen.record(scope, exchange).filter(|one| one.request == shown)
        && exchange.is_recordable()
        && let Err(error) = Box::pin(record(scope, known, exchange)).await
    {
        tracing::warn!(%error, "an exchange was not recorded");
    }
    conclude(scope, conversation, said, None)
}

/// The frame that admits a sentence, going by this caller's own earlier ones.
async fn known_frame(scope: &RequestScope, text: &str) -> Result<Option<Frame>> {
    for (subject, frame) in scope.learner.frames(&scope.agent).await? {
        if !frame.resembles(text) {
            continue;
        }
        let skills = scope.available.skills();
        let evidence = scope.learner.evidence(&scope.agent, subject, scope.context.caller).await?;
        let earlier = evidence.exchanges.iter().filter_map(|exchange| Frame::of(exchange, &skills));
        let mut seen: Vec<_> =
            earlier.filter(|(other, _)| *other == frame).map(|(_, values)| values).collect();
        // Where a sentence has had one stand-in, it may have any.
        if let Some(values) = seen.first().cloned() {
            for stand_in in stand_ins_in(text).take(values.len()) {
                let with = |value: &String| if has_stand_in(value) { stand_in.into() } else { value.clone() };
                seen.push(values.iter().map(with).collect());
            }
        }
        if !seen.is_empty() && frame.admits(text, &seen) {
            return Ok(Some(frame));
        }
    }
    Ok(None)
}

/// Under a `known` frame every outcome is recorded, since a question or a refusal may speak against a routine.
async fn record(scope: &RequestScope, known: Option<Frame>, exchange: Exchange) -> Result<()> {
    let is_known = known.is_some();
    let new = || exchange.reply().and_then(|_| Frame::of(&exchange, &scope.available.skills()));
    let Some(frame) = known.or_else(|| new().map(|(frame, _)| frame)) else { return Ok(()) };
    let protocol = protocol_of(scope, &frame).await?;
    let sighting = (scope.context.caller, protocol.document.hash());
    let is_first = scope.agent.extension::<Sightings>().0.lock().insert(sighting, ()).is_none();
    if is_first && !is_known {
        return Ok(());
    }
    lessons::change(scope, &protocol, move |_, lesson| {
        lesson.frame = Some(frame);
        Ok(())
    })
    .await?;
    study::study(scope, &protocol, Some(exchange), false).await.map(drop)
}

/// Its name holds a secret of the agent's, so that no caller can work out its hash and call under it.
async fn protocol_of(scope: &RequestScope, frame: &Frame) -> Result<Arc<Protocol>> {
    let secret = Hash::tagged("keryx/frame", &[scope.agent.secrets().key.seed()]).to_string();
    let mut interface = frame.interface();
    interface.name += &format!("-{}", &secret[..16]);
    scope.protocol(&interface.render().map_err(protocol::invalid)?).await
}
