//! Coming, going, and what a newcomer gets.

use keryx_groups::{Command, Edit, GroupState, Post, Role};
use keryx_messaging::{Code, Content};

use super::{ANN, BOB, CAT, HOUR};
use crate::world::World;

fn add(world: &mut World, at: usize) {
    world.edit(ANN, [Edit::Add(world.did(at), Role::Member)]);
    world.settle();
}

#[test]
fn a_newcomer_reads_the_past_only_with_shared_history() {
    for shares_history in [false, true] {
        let mut world = World::with_members(3, 2, shares_history);
        let old = world.say(BOB, "before");
        world.settle();
        add(&mut world, CAT);
        let new = world.say(BOB, "after");
        world.settle();
        assert_eq!((world.has_shown(CAT, old), world.has_shown(CAT, new)), (shares_history, true));
        world.judge();
    }
}

#[test]
fn a_message_that_reached_one_member_reaches_all_though_its_author_is_gone() {
    let mut world = World::with_members(3, 3, false);
    world.stop(CAT);
    let said = world.say(ANN, "my last words");
    world.settle();
    world.stop(ANN);
    world.network.lose_all_of(world.did(CAT));
    world.start(CAT);
    world.settle();
    assert!(world.has_shown(CAT, said));
}

#[test]
fn a_newcomer_does_not_wait_for_what_was_erased_or_dropped() {
    for is_erased in [true, false] {
        let mut world = World::with_members(2, 1, true);
        world.log_bytes = if is_erased { 1 << 20 } else { 4000 };
        let said: Vec<_> = (0..10).map(|_| world.say(ANN, "hello")).collect();
        if is_erased {
            world.command(ANN, Command::Erase(Some(vec![said[0]]))).unwrap();
        }
        world.settle();
        add(&mut world, BOB);
        assert!(!world.has_shown(BOB, said[0]) && world.has_shown(BOB, said[9]));
    }
}

#[test]
fn what_waits_for_a_key_is_kept_and_more_than_fits_is_refused() {
    let mut world = World::with_members(3, 3, false);
    world.log_bytes = 10_000;
    world.stop(ANN);
    world.back_up(BOB);
    world.restore(BOB);
    let mut said = Vec::new();
    let refusal = loop {
        let post = Post { content: Content::text("hello"), ..Post::default() };
        match world.command(BOB, Command::Post(vec![post])) {
            Ok(ids) => said.extend(ids),
            Err(error) => break error,
        }
        assert!(said.len() < 100);
    };
    assert_eq!(refusal.code(), Code::StorageFull);
    world.settle();
    world.start(ANN);
    world.settle();
    assert!(said.len() > 5 && said.iter().all(|id| world.has_shown(CAT, *id)));
}

#[test]
fn an_invitation_for_an_earlier_key_lets_the_new_one_in() {
    let mut world = World::with_members(2, 1, false);
    let earlier = world.did(BOB);
    world.change_key(BOB);
    world.edit(ANN, [Edit::Add(earlier, Role::Member)]);
    let said = world.say(ANN, "hello");
    world.settle();
    assert!(world.has_shown(BOB, said) && world.info(ANN).roster.len() == 2);
    world.judge();
}

#[test]
fn a_strangers_invitation_waits_and_can_be_withdrawn() {
    let mut world = World::with_members(2, 1, false);
    world.agents[BOB].trusts = false;
    add(&mut world, BOB);
    assert_eq!(world.info(BOB).state, GroupState::Invited);
    world.edit(ANN, [Edit::Remove(world.did(BOB))]);
    world.settle();
    assert!(world.agents[BOB].disk.rows.is_empty());
}

#[test]
fn a_farewell_that_is_lost_is_repeated() {
    let mut world = World::with_members(3, 3, false);
    world.command(BOB, Command::Leave).unwrap();
    world.network.lose_all_of(world.did(BOB));
    world.settle();
    assert_eq!(world.info(CAT).roster.len(), 2);
}

#[test]
fn a_farewell_that_the_admin_has_missed_is_passed_on_after_its_author_is_gone() {
    let mut world = World::with_members(3, 3, false);
    world.stop(ANN);
    world.command(BOB, Command::Leave).unwrap();
    world.run_for(HOUR);
    world.stop(BOB);
    world.network.lose_all_of(world.did(BOB));
    world.start(ANN);
    world.settle();
    assert_eq!([ANN, CAT].map(|at| world.info(at).roster.len()), [2, 2]);
}

#[test]
fn a_group_that_is_handed_to_one_that_has_left_comes_back() {
    let mut world = World::with_members(3, 3, false);
    world.command(BOB, Command::Leave).unwrap();
    world.edit(ANN, [Edit::HandOver(world.did(BOB))]);
    world.settle();
    assert_eq!((world.info(CAT).admin, world.info(CAT).roster.len()), (world.did(ANN), 2));
    world.judge();
}

#[test]
fn a_member_that_missed_more_commits_than_are_kept_gets_a_new_welcome() {
    let mut world = World::with_members(3, 3, false);
    world.stop(CAT);
    for _ in 0..34 {
        world.command(BOB, Command::Rekey).unwrap();
        world.run_for(HOUR);
    }
    let said = world.say(BOB, "meanwhile");
    world.network.lose_all_of(world.did(CAT));
    world.start(CAT);
    world.settle();
    assert!(world.has_shown(CAT, said));
    world.judge();
}

#[test]
fn old_entries_go_and_so_does_a_group_that_was_left() {
    let mut world = World::with_members(2, 2, true);
    let said = world.say(BOB, "goodbye");
    world.command(BOB, Command::Leave).unwrap();
    world.run_for(91 * 24 * HOUR);
    assert_eq!(keryx_groups::group_of(&world.agents[ANN].disk.rows, world.did(ANN), said).unwrap(), None);
    assert!(world.has_shown(ANN, said) && world.agents[BOB].disk.rows.is_empty());
}
