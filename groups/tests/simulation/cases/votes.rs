//! Weights, quorums, ties, deadlines and exports.

use keryx_groups::{Command, Edit, NewVote, Role, Tally, export_vote, verify_vote};
use keryx_identity::Blob;
use keryx_messaging::{Code, MessageId};

use super::{ANN, BOB, CAT, DAN, HOUR, MINUTE};
use crate::{
    wire::{self, Body, Entry},
    world::World,
};

/// Bob opens a vote for an hour, and the others hear of it.
fn open(world: &mut World, weights: &[(usize, u64)], quorum: u64) -> MessageId {
    let mut vote = NewVote::new("When?", ["Friday", "Saturday"]);
    vote.weights = weights.iter().map(|(at, weight)| (world.did(*at), *weight)).collect();
    vote.quorum = quorum;
    vote.duration = HOUR;
    let id = world.command(BOB, Command::OpenVote(vote)).unwrap()[0];
    world.run_for(MINUTE);
    id
}

fn cast(world: &mut World, vote: MessageId, ballots: &[(usize, &str)]) {
    for (at, option) in ballots {
        world.command(*at, Command::Cast(vote, (*option).into())).unwrap();
        world.run_for(MINUTE);
    }
}

fn tally(world: &World, at: usize, vote: MessageId) -> Tally {
    keryx_groups::vote(&world.agents[at].disk.rows, world.did(at), world.group, vote).unwrap()
}

fn export(world: &World, vote: MessageId) -> Blob {
    export_vote(&world.agents[CAT].disk.rows, world.did(CAT), world.group, vote).unwrap().unwrap()
}

#[test]
fn weights_decide_and_the_last_ballot_closes_the_vote() {
    let mut world = World::with_members(3, 3, false);
    let vote = open(&mut world, &[(CAT, 3)], 0);
    cast(&mut world, vote, &[(CAT, "Friday"), (CAT, "Saturday"), (ANN, "Friday")]);
    assert!(!tally(&world, ANN, vote).closed);
    cast(&mut world, vote, &[(BOB, "Friday")]);
    let result = tally(&world, ANN, vote);
    assert_eq!(result.tally, [("Friday".into(), 2), ("Saturday".into(), 3)].into());
    assert_eq!(result.winner.as_deref(), Some("Saturday"));
    world.judge();
}

#[test]
fn a_tie_or_a_missed_quorum_has_no_winner() {
    let mut world = World::with_members(3, 3, false);
    let tied = open(&mut world, &[], 2);
    let thin = open(&mut world, &[], 2);
    cast(&mut world, tied, &[(ANN, "Friday"), (BOB, "Saturday")]);
    cast(&mut world, thin, &[(ANN, "Friday")]);
    world.run_for(HOUR);
    for (vote, quorum_met) in [(tied, true), (thin, false)] {
        let result = tally(&world, CAT, vote);
        assert_eq!((result.closed, result.quorum_met, result.winner), (true, quorum_met, None));
    }
}

#[test]
fn a_ballot_that_comes_after_the_deadline_is_listed_and_not_counted() {
    let mut world = World::with_members(4, 4, false);
    world.edit(ANN, [Edit::Add(world.did(DAN), Role::Reader)]);
    world.settle();
    let vote = open(&mut world, &[], 0);
    assert_eq!(world.command(DAN, Command::Cast(vote, "Friday".into())).unwrap_err().code(), Code::Refused);
    world.agents[CAT].side = 1;
    cast(&mut world, vote, &[(ANN, "Friday"), (CAT, "Saturday")]);
    world.run_for(HOUR);
    assert_eq!(world.command(BOB, Command::Cast(vote, "Friday".into())).unwrap_err().code(), Code::Expired);
    world.agents[CAT].side = 0;
    world.settle();
    let result = tally(&world, CAT, vote);
    assert_eq!(result.winner.as_deref(), Some("Friday"));
    assert_eq!(result.uncounted.iter().map(|ballot| ballot.voter).collect::<Vec<_>>(), [world.did(CAT)]);
    world.judge();
}

#[test]
fn the_admin_closes_a_vote_whose_author_is_off() {
    let mut world = World::with_members(3, 3, false);
    let vote = open(&mut world, &[], 0);
    world.stop(BOB);
    cast(&mut world, vote, &[(CAT, "Friday")]);
    world.run_for(2 * HOUR);
    assert_eq!(tally(&world, CAT, vote).closed_by, Some(world.did(ANN)));
    world.start(BOB);
    world.settle();
    assert_eq!(tally(&world, BOB, vote).closed_by, Some(world.did(ANN)));
    world.judge();
}

#[test]
fn an_export_that_was_tampered_with_is_refused() {
    let mut world = World::with_members(3, 3, false);
    let vote = open(&mut world, &[], 0);
    cast(&mut world, vote, &[(ANN, "Friday"), (BOB, "Saturday"), (CAT, "Friday")]);
    let bytes = export(&world, vote);
    assert_eq!(verify_vote(&bytes).unwrap(), tally(&world, ANN, vote));
    for at in 0..bytes.len() {
        let mut damaged = bytes.to_vec();
        damaged[at] ^= 1;
        assert!(verify_vote(&damaged).is_err(), "byte {at}");
    }

    let closing = Entry::clone(&wire::SignedEntry::verify(bytes).unwrap());
    let Body::Close(opening, ballots) = closing.body.clone() else { panic!() };
    let signed_by = |at, ballots| {
        world.sign(at, Entry { body: Body::Close(opening.clone(), ballots), ..closing.clone() })
    };
    assert!(verify_vote(&signed_by(BOB, ballots.clone())).is_ok());
    assert!(verify_vote(&signed_by(CAT, ballots.clone())).is_err(), "by one that may not close it");
    assert!(verify_vote(&signed_by(BOB, ballots[1..].to_vec())).is_err(), "early, and without a ballot");
    assert!(
        verify_vote(&signed_by(BOB, [&ballots[..], &ballots[..1]].concat())).is_err(),
        "with a ballot twice"
    );
}

#[test]
fn an_author_cannot_end_a_vote_by_lying_about_the_time() {
    let mut world = World::with_members(3, 3, false);
    let vote = open(&mut world, &[], 0);
    let deadline = tally(&world, CAT, vote).deadline;
    let body = Body::Close(world.model.entries[&vote].bytes().clone(), Vec::new());
    let closing = Entry { time: deadline, sent_at: deadline, ..world.draft(BOB, body) };
    world.inject(BOB, CAT, &world.seal(BOB, vec![world.sign(BOB, closing)]));
    world.settle();
    cast(&mut world, vote, &[(CAT, "Friday")]);
    assert!(!tally(&world, CAT, vote).closed);
    world.run_for(HOUR);
    // Its author can leave a ballot out, but every member then sees that it did.
    let result = tally(&world, ANN, vote);
    assert_eq!((result.closed, result.uncounted.len()), (true, 1));
}

#[test]
fn a_result_for_a_vote_with_made_up_voters_is_refused() {
    let mut world = World::with_members(3, 3, false);
    let vote = open(&mut world, &[], 0);
    let mut opening = Entry::clone(&world.model.entries[&vote]);
    let Body::Vote(question) = &mut opening.body else { panic!() };
    question.voters = [(world.did(BOB), 1)].into();
    let opening = world.sign(BOB, opening);
    let ballot = world.draft(BOB, Body::Ballot(wire::id_of(&opening), 0));
    let closing = world.draft(BOB, Body::Close(opening, vec![world.sign(BOB, ballot)]));
    let closing = world.sign(BOB, closing);
    world.inject(BOB, CAT, &world.seal(BOB, vec![closing.clone()]));
    assert!(verify_vote(&closing).is_ok() && !world.has_shown(CAT, wire::id_of(&closing)));
}
