//! The serving side of a negotiation. It asks its model only what hashes, schemas and recorded
//! exchanges cannot settle.

use std::{sync::Arc, time::Duration};

use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    Document, Routine,
    learn::{Exchange, State},
    negotiation::{Move, Negotiation, Side, Status, serve_typed},
    prompts::{self, Toolbox},
};
use keryx_policy::Act;
use keryx_wire::{Call, Reply};

use super::Server;
use crate::{
    admission::Permit,
    agents::Profile,
    learn::{self, AvailableSkills, RequestScope, trial},
    link::Responder,
    negotiation::{Agreements, Party, policy},
    protocol::Protocol,
    skill::Chain,
};

/// Known documents that are tried for a proposal.
const SHORTLIST: usize = 8;

impl Server {
    /// Agrees on a skill's own document, and serves a call under it. A caller that is not offered that skill is
    /// sent to the card, by which it learns why.
    pub(crate) async fn serve_first_call(
        self: &Arc<Self>,
        permit: Permit,
        id: u64,
        skill: &str,
        call: Call,
        responder: &Responder,
    ) -> Result<Reply> {
        let agent = &permit.agent;
        let peer = permit.caller.did;
        let profile = agent.profile();
        let is_offered = permit.may(Act::Enter).is_ok() && profile.offers(&permit.caller, skill);
        let (Some(served), true) = (profile.skills.get(skill), is_offered) else { return Ok(Reply::Unknown) };
        let document = &served.protocol.document;
        let hash = document.hash();
        self.documents.keep(document, |_| ()).await?;
        Party { negotiator: &self.negotiator, agent, peer, id, side: Side::Responder }
            .agree_at_once(document)?;
        self.negotiator.note_agreement(agent, peer, document);
        responder
            .item(Reply::Agreed(document.text().as_bytes().into(), profile.is_idempotent(&hash)))
            .await?;
        self.serve_call(permit, Call { protocol: Some(hash), ..call }, responder).await
    }

    /// Applies a caller's move, and answers it.
    pub(crate) async fn answer_move(
        self: &Arc<Self>,
        permit: Permit,
        id: u64,
        theirs: Move,
    ) -> Result<Reply> {
        permit.enter().await?;
        let agent = &permit.agent.clone();
        let caller = permit.caller.clone();
        let profile = &agent.profile();
        let responding = &agent.extension::<Agreements>().responding;
        let open = responding.lock().remove(&(caller.did, id));
        let mut negotiation = match (open, &theirs) {
            (Some(open), _) => open,
            (None, Move::Propose(_)) => Negotiation::new(self.config.limits.negotiation_rounds),
            (None, _) => {
                return Err(Code::Overloaded.because("the agent no longer has this negotiation open"));
            }
        };
        // No skill runs in a negotiation, and the model has a bound of its own.
        let context = permit.into_context(Duration::from_hours(1), Chain::whole(&self.config.limits));
        let scope = RequestScope::new(&self.learner, agent, AvailableSkills::Own(profile.clone()), context);
        let party =
            Party { negotiator: &self.negotiator, agent, peer: caller.did, id, side: Side::Responder };
        party.apply(&mut negotiation, Side::Initiator, &theirs)?;
        let mut reply = Reply::Done;
        if let (Status::Turn(_), Some(table)) = (negotiation.status(), negotiation.table()) {
            let ours = choose(&scope, profile, table, &negotiation).await;
            let ours = ours.or_else(|error| {
                if error.retry() { Err(error) } else { Ok(Move::Reject(error.message().into())) }
            })?;
            party.apply(&mut negotiation, Side::Responder, &ours)?;
            reply = Reply::Move(ours);
        }
        match negotiation.status() {
            Status::Turn(_) => agent.extension::<Agreements>().keep_open(caller.did, id, negotiation),
            Status::Agreed(document) => {
                match profile.routine(&document.hash()) {
                    Ok(_) => self.documents.keep(document, |_| ()).await?,
                    Err(_) => learn::agree(&scope, &scope.protocol(document).await?).await?,
                }
                self.negotiator.note_agreement(agent, caller.did, document);
            }
            Status::Failed(_) => {}
        }
        Ok(reply)
    }
}

async fn choose(
    scope: &RequestScope,
    profile: &Profile,
    table: &Document,
    negotiation: &Negotiation,
) -> Result<Move> {
    let hash = table.hash();
    let caller = scope.context.caller;
    let ratify = Move::Ratify(hash);
    let revise = |to: &Document| Move::Revise(to.text().as_bytes().into());
    let namesake = if scope.offers(table.name()) { profile.skills.get(table.name()) } else { None };
    if namesake.is_some_and(|served| served.protocol.document.hash() == hash) {
        return Ok(ratify);
    }
    if let Some(played) =
        scope.learner.negotiator.by_policy(policy::Side::Serving, caller, table, negotiation).await
    {
        return Ok(played);
    }
    if let Some(successor) = profile.successor(&hash) {
        return Ok(revise(&successor.document));
    }
    let served = profile.routine(&hash).is_ok() || profile.interpreter().is_some();
    if served || !scope.has_model() {
        return Ok(serve_typed(table, served, namesake.map(|skill| &skill.protocol.document)));
    }
    let is_agreed = scope.learner.lesson(&scope.agent, hash).await?.is_some_and(|known| known.lesson.agreed);
    if is_agreed || negotiation.revised_by() == Some(Side::Responder) || profile.protocols.contains_key(&hash)
    {
        return Ok(ratify);
    }
    let protocol = scope.protocol(table).await?;
    let known = shortlist(scope, profile, table).await?;
    let evidence = scope.learner.evidence(&scope.agent, hash, caller).await?;
    let replies: Vec<&Exchange> =
        evidence.exchanges.iter().filter(|exchange| exchange.reply().is_some()).collect();
    let ask_model = async |known: &[Document]| {
        let skills = Toolbox::shortlist(&scope.offered_skills(), table.text());
        let prompt = profile.brief().negotiation(protocol.subject(), &skills, known, negotiation.remarks());
        Result::<_>::Ok(prompts::read_move(&scope.complete(prompt).await?, table, known))
    };
    let mut fitting = Vec::new();
    for (other, routine) in known {
        if trial::reproduces_all(scope, &other, &routine, &replies).await {
            fitting.push(other.document.clone());
        }
    }
    if replies.is_empty() {
        return ask_model(&fitting).await;
    }
    if fitting.is_empty() {
        return Ok(ratify);
    }
    // Different tasks can share their schemas and past answers, so the model must confirm a match.
    let adopts = |chosen: &Move| fitting.iter().any(|other| *chosen == revise(other));
    Ok(ask_model(&fitting).await.ok().filter(adopts).unwrap_or(ratify))
}

/// The documents with these very schemas that a routine serves to every caller.
async fn shortlist(
    scope: &RequestScope,
    profile: &Profile,
    table: &Document,
) -> Result<Vec<(Arc<Protocol>, Routine)>> {
    let Some(schemas) = table.schemas() else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for protocol in profile.protocols.values().filter(|protocol| protocol.document.schemas() == Some(schemas))
    {
        // A bare skill knows nothing of the operator's rules.
        let fit = |routine: &Routine| match routine {
            Routine::Skill(skill) => profile.brief().rules.is_empty() && scope.offers(skill),
            _ => true,
        };
        found.extend(protocol.routine.clone().filter(fit).map(|routine| (protocol.clone(), routine)));
    }
    for known in scope.learner.shaped_like(&scope.agent, table, SHORTLIST).await? {
        let shared = known
            .lesson
            .routines
            .iter()
            .find(|learned| learned.shared.is_some() && learned.state == State::Active);
        if let Some(learned) = shared {
            found.push((scope.protocol_of(&known.lesson).await?, learned.routine.clone()));
        }
    }
    found.retain(|(protocol, _)| {
        protocol.document != *table && profile.successor(&protocol.document.hash()).is_none()
    });
    found.sort_by_key(|(protocol, _)| protocol.document.hash());
    found.truncate(SHORTLIST);
    Ok(found)
}
