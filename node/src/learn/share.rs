//! A routine for a document that several callers use, though none of them often.
//!
//! It is made from the document and the serving side's own examples. The callers' exchanges only test it,
//! so none of them can teach it anything for another.

use std::sync::Arc;

use keryx_messaging::Result;
use keryx_meta_protocol::{
    Routine,
    learn::{Evidence, Outcome, derive_despite_mistakes},
};

use super::{
    scope::RequestScope,
    teach::{RoutineBuilder, VOUCHING},
    write,
};
use crate::{learn, negotiation::Usage, protocol::Protocol};

/// The latest replies and refusals to each of the latest callers test it.
const CALLERS: usize = 4;
const EXCHANGES: usize = 2;

/// Returns whether one was promoted.
pub(super) async fn learn(scope: RequestScope, protocol: Arc<Protocol>, usage: Usage) -> Result<bool> {
    let subject = scope.subject(&protocol.document);
    let again_at = 2 * usage.calls;
    let Some(known) = scope.learner.lesson(&scope.agent, subject).await? else { return Ok(false) };
    let mut pooled = Evidence { epoch: known.lesson.epoch, ..Evidence::default() };
    for caller in known.lesson.callers.iter().rev().take(CALLERS) {
        let own = scope.learner.evidence(&scope.agent, subject, *caller).await?.exchanges;
        pooled
            .exchanges
            .extend(own.into_iter().rev().filter(|one| one.outcome != Outcome::Asked).take(EXCHANGES));
    }
    let is_testable = pooled.exchanges.iter().filter(|one| one.reply().is_some()).count() > 1;
    if !is_testable {
        return Ok(false);
    }
    let Some(mut builder) = RoutineBuilder::new(&scope, &protocol, pooled, usage).await? else {
        return Ok(false);
    };
    builder.is_pooled = true;
    builder
        .change(move |_, lesson| {
            lesson.share_again_at = again_at;
            lesson.share_tries += 1;
        })
        .await?;
    let is_promoted = make(&mut builder).await?;
    if is_promoted {
        learn::agree(&scope, &protocol).await?;
    }
    Ok(is_promoted)
}

async fn make(builder: &mut RoutineBuilder<'_>) -> Result<bool> {
    builder.examples.take_if(|examples| examples.len() < VOUCHING);
    builder.make_examples().await?;
    let examples: Vec<_> = builder.examples.iter().flatten().collect();
    if examples.len() < VOUCHING {
        return Ok(false);
    }
    if let Some(mapping) = builder
        .may_derive()
        .then(|| derive_despite_mistakes(&examples, &builder.skills, builder.schemas().1))
        .flatten()
        && builder.offer(Routine::Mapping(mapping), false).await?
    {
        return Ok(true);
    }
    let (script, _) = write::write(builder).await?;
    builder.offer(Routine::Script(script), false).await
}
