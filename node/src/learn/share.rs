//! A routine for a document that several callers use, though none of them often.
//!
//! It is made from the document and the serving side's own examples. The callers' exchanges only test it,
//! so none of them can teach it anything for another.

use std::sync::Arc;

use keryx_messaging::Result;
use keryx_meta_protocol::{
    Routine,
    learn::{Evidence, Outcome, derive},
};

use super::{
    Case, lessons,
    teach::{Pupil, VOUCHING},
    write,
};
use crate::{agent::Protocol, negotiation::Usage};

/// The latest replies and refusals to each of the latest callers test it.
const CALLERS: usize = 4;
const EXCHANGES: usize = 2;

/// Returns whether one was promoted.
pub(super) async fn learn(case: Case, protocol: Arc<Protocol>, usage: Usage) -> Result<bool> {
    let (subject, again_at) = (case.subject(&protocol.document), 2 * usage.calls);
    let Some(known) = lessons::get(&case.core, &case.agent, subject).await? else { return Ok(false) };
    let mut pooled = Evidence { epoch: known.lesson.epoch, ..Evidence::default() };
    for caller in known.lesson.callers.iter().rev().take(CALLERS) {
        let own = lessons::evidence(&case.core, &case.agent, subject, *caller).await?.exchanges;
        pooled
            .exchanges
            .extend(own.into_iter().rev().filter(|one| one.outcome != Outcome::Asked).take(EXCHANGES));
    }
    let is_testable = pooled.exchanges.iter().filter(|one| one.reply().is_some()).count() > 1;
    let Some(mut pupil) = Pupil::new(&case, &protocol, pooled, usage).await?.filter(|_| is_testable) else {
        return Ok(false);
    };
    pupil.is_pooled = true;
    pupil.change(move |_, lesson| lesson.share_again_at = again_at).await?;
    let is_promoted = make(&mut pupil).await?;
    if is_promoted {
        super::agree(&case, &protocol).await?;
    }
    Ok(is_promoted)
}

async fn make(pupil: &mut Pupil<'_>) -> Result<bool> {
    pupil.examples.take_if(|examples| examples.len() < VOUCHING);
    pupil.make_examples().await?;
    let examples: Vec<_> = pupil.examples.iter().flatten().collect();
    if examples.len() < VOUCHING {
        return Ok(false);
    }
    if let Some(mapping) =
        pupil.may_derive().then(|| derive(&examples, &pupil.skills, pupil.schemas().1)).flatten()
        && pupil.offer(Routine::Mapping(mapping), false).await?
    {
        return Ok(true);
    }
    let (script, _) = write::write(pupil).await?;
    pupil.offer(Routine::Script(script), false).await
}
