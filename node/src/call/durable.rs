//! Durable calls: they arrive like messages, run in that order, and are answered by a message.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use keryx_identity::{Hash, Timestamp};
use keryx_messaging::{
    Callee, Code, Content, Result,
    inbox::{self, Pending},
    outbox::{self, Draft},
    store::Txn,
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    Answer,
    serve::{self, Served, to_body},
};
use crate::{
    Context, Incoming,
    agent::{AgentState, DEFAULT_TTL, Profile},
    core::Core,
    discovery::documents,
    link::wire::{Call, unexpected},
    mail,
    tasks::Backoff,
};

/// A program that embeds the node gives its agents their skills just after the start.
const SKILLS_ARRIVE: Duration = Duration::from_secs(10);
/// Later calls wait behind it.
const LONGEST_RUN: Duration = Duration::from_hours(1);

pub(crate) async fn run(core: Arc<Core>, agent: Arc<AgentState>) {
    let (mut arrivals, mut backoff) = (agent.inbox.subscribe(), Backoff::new(Duration::from_mins(1)));
    let (did, patience, mut start) = (agent.did, Instant::now() + SKILLS_ARRIVE, 0);
    loop {
        arrivals.mark_unchanged();
        let Ok(Some(call)) = core.store.read(move |db| inbox::next_call(db, did, start)).await else {
            let _ = arrivals.changed().await;
            continue;
        };
        let call = Arc::new(call);
        let outcome = Box::pin(answer(&core, &agent, &call, patience)).await;
        let body = outcome.and_then(|reply| to_body(&core.config.limits, "the reply", &reply));
        let body = body.unwrap_or_else(|error| json!({"error": error}).to_string().into_bytes().into());
        // The reply exists only here until there is room for it.
        while let Err(error) = finish(&core, &agent, &call, body.clone()).await {
            tracing::warn!(agent = agent.name, %error, "the reply to a durable call cannot be queued yet");
            tokio::time::sleep(backoff.next()).await;
        }
        backoff.reset();
        start = call.order + 1;
    }
}

async fn answer(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    call: &Arc<Pending>,
    patience: Instant,
) -> Result<Value> {
    let (message, caller, did) = (&call.mail.message, call.mail.from, agent.did);
    let mut profiles = agent.profile.subscribe();
    let _ =
        timeout_at(patience, profiles.wait_for(|profile| callee(core, profile, &message.content).is_ok()))
            .await;
    await_backend(agent, call).await;
    let profile = agent.profile();
    let target = callee(core, &profile, &message.content);
    if call.started
        && !target.as_ref().is_ok_and(|protocol| protocol.is_some_and(|hash| profile.is_idempotent(&hash)))
    {
        return Err(Code::OutcomeUnknown.because(
            "the node stopped while the call ran, and its skill is not idempotent, so it was not run again",
        ));
    }
    profile.settings.policy.check(&caller)?;
    let left = message.expires.since(Timestamp::now());
    if left.is_zero() && !call.started {
        return Err(Code::Expired.because("the call's time ran out before its turn came; nothing ran"));
    }
    let protocol = target?;
    let started = call.clone();
    let start = core.store.write(move |txn| {
        inbox::start_call(txn, did, &started);
        Ok(())
    });
    start.await?;
    let context = Context { caller, deadline: Instant::now() + left.min(LONGEST_RUN), hops: 1 };
    let mut asked = Call { protocol, body: message.content.body.clone(), ..Call::default() };
    let mut served = serve::answer(core, agent, &profile, &asked, context.clone(), None).await?;
    if let (Served::Unknown, Some(protocol)) = (&served, protocol) {
        asked.document = Some(documents::find(core, protocol, Some(caller)).await?.text().as_bytes().into());
        served = serve::answer(core, agent, &profile, &asked, context, None).await?;
    }
    let Served::Reply(result, notes) = served else { return Err(unexpected()) };
    Ok(json!(Answer { protocol, ..Answer::new(result, notes, call.mail.path) }))
}

/// A program or server that is away has until the call expires to come back.
async fn await_backend(agent: &AgentState, call: &Pending) {
    let (message, mut backoff) = (&call.mail.message, Backoff::new(Duration::from_secs(10)));
    let Some(Callee::Skill(name)) = &message.content.call else { return };
    while message.expires > Timestamp::now() {
        let profile = agent.profile();
        match profile.settings.policy.check(&call.mail.from).and(profile.skill(name)) {
            Ok(served) if served.skill.ready().await.is_err() => tokio::time::sleep(backoff.next()).await,
            _ => return,
        }
    }
}

/// The protocol that a call is under, unless it is in natural language.
fn callee(core: &Core, profile: &Profile, content: &Content) -> Result<Option<Hash>> {
    match &content.call {
        Some(Callee::Skill(name)) => profile.skill(name).map(|served| Some(served.protocol.document.hash())),
        Some(Callee::Protocol(hash)) if core.config.model.is_some() || profile.interpreter().is_some() => {
            Ok(Some(*hash))
        }
        Some(Callee::Protocol(hash)) => profile.routine(hash).map(|_| Some(*hash)),
        Some(Callee::Words) => Ok(None),
        None => Err(Code::InvalidInput.because("the message is not a call")),
    }
}

async fn finish(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    call: &Arc<Pending>,
    body: keryx_identity::Blob,
) -> Result<()> {
    let (did, caller, run, quota) = (agent.did, call.mail.from, core.run, core.config.limits.outbox_bytes);
    let content = Content {
        content_type: Incoming::REPLY.into(),
        body,
        reply_to: Some(call.mail.id(did)),
        ..Content::default()
    };
    let (call, shared, owner) = (call.clone(), core.clone(), agent.clone());
    let rule = move |txn: &mut Txn<'_>| {
        inbox::finish_call(txn, did, &call, Timestamp::now())?;
        let draft = Draft { to: caller, content, ttl: DEFAULT_TTL, key: None, spool: None };
        outbox::enqueue(txn, did, draft, &run, quota, Timestamp::now()).map(drop)
    };
    let announce = move |(): &()| {
        owner.acknowledged.fetch_add(1, Ordering::Relaxed);
        mail::wake(&shared, &owner, caller);
    };
    core.store.write_then(rule, announce).await
}
