//! Which branch wins.

use keryx_groups::{Command, Edit, GroupState};

use super::{ANN, BOB, CAT, DAN, HOUR};
use crate::{
    wire::{Part, Step, link_of},
    world::World,
};

/// Ann is the admin and Bob the deputy. Ann and Dan are cut off from the other two.
fn divided() -> World {
    let mut world = World::with_members(4, 4, false);
    world.edit(ANN, [Edit::Deputy(Some(world.did(BOB)))]);
    world.settle();
    world.agents[ANN].side = 1;
    world.agents[DAN].side = 1;
    world
}

fn reunite(world: &mut World) {
    world.settle();
    world.agents.iter_mut().for_each(|agent| agent.side = 0);
    world.run_for(HOUR);
    world.judge();
}

#[test]
fn a_deputy_takes_over_from_a_lost_admin() {
    let mut world = divided();
    world.stop(ANN);
    world.agents[ANN].is_gone = true;
    assert!(world.command(CAT, Command::TakeOver).is_err());
    world.command(BOB, Command::TakeOver).unwrap();
    world.edit(BOB, [Edit::Remove(world.did(ANN))]);
    reunite(&mut world);
    assert_eq!(world.info(DAN).admin, world.did(BOB));
    assert_eq!(world.info(DAN).members.len(), 3);
}

#[test]
fn a_takeover_holds_and_keeps_the_old_admins_removals_and_messages() {
    let mut world = divided();
    world.edit(ANN, [Edit::Remove(world.did(CAT))]);
    world.edit(ANN, [Edit::Rename("supper".into())]);
    let said = world.say(ANN, "on the branch that loses");
    world.command(BOB, Command::TakeOver).unwrap();
    reunite(&mut world);
    assert_eq!((world.info(ANN).admin, world.info(ANN).name.as_str()), (world.did(BOB), "dinner"));
    assert_eq!(world.info(CAT).state, GroupState::Removed);
    assert!(world.has_shown(BOB, said));
}

#[test]
fn a_dismissed_deputy_cannot_take_over() {
    let mut world = divided();
    world.edit(ANN, [Edit::Deputy(None)]);
    world.command(BOB, Command::TakeOver).unwrap();
    world.edit(BOB, [Edit::Remove(world.did(DAN))]);
    reunite(&mut world);
    assert_eq!(world.info(BOB).admin, world.did(ANN));
    assert_eq!(world.info(DAN).state, GroupState::Member);
}

#[test]
fn members_know_of_a_split_and_take_no_other_fork_for_one() {
    for is_split in [false, true] {
        let mut world = divided();
        world.edit(ANN, [Edit::Deputy(None)]);
        world.command(BOB, Command::TakeOver).unwrap();
        if is_split {
            world.edit(BOB, [Edit::Remove(world.did(ANN))]);
        }
        world.settle();
        world.agents.iter_mut().for_each(|agent| agent.side = 0);
        world.say(CAT, "on one side");
        world.say(DAN, "on the other");
        world.run_for(HOUR);
        let group = world.info(DAN).group;
        let rival = keryx_groups::rival_admin(&world.agents[DAN].disk.rows, world.did(DAN), group).unwrap();
        assert_eq!(rival, is_split.then_some(world.did(BOB)));
    }
}

#[test]
fn a_former_admin_cannot_take_the_group_back() {
    let mut world = World::with_members(3, 3, false);
    let mut tip = world.agents[ANN].head().unwrap();
    world.edit(ANN, [Edit::HandOver(world.did(BOB))]);
    world.settle();
    // Her branch is the longer, and has as many handovers.
    for step in [Step::Name("mine".into()), Step::HandOver(world.did(CAT))] {
        let change = world.forge_change(ANN, tip, vec![step], None);
        tip = link_of(&change);
        world.inject(ANN, CAT, &[Part::change(&change)]);
    }
    reunite(&mut world);
    assert_eq!((world.info(CAT).admin, world.info(CAT).name.as_str()), (world.did(BOB), "dinner"));
}

#[test]
fn a_replaced_key_of_the_deputy_cannot_take_over() {
    let mut world = World::with_members(3, 3, false);
    world.edit(ANN, [Edit::Deputy(Some(world.did(BOB)))]);
    world.settle();
    let by_thief = world.forge_change(BOB, world.agents[BOB].head().unwrap(), vec![Step::TakeOver], None);
    world.change_key(BOB);
    world.settle();
    world.inject(BOB, CAT, &[Part::change(&by_thief)]);
    reunite(&mut world);
    assert_eq!(world.info(CAT).admin, world.did(ANN));
}

#[test]
fn a_restored_admin_learns_of_its_own_removals_before_it_makes_keys() {
    let mut world = World::with_members(4, 4, false);
    world.back_up(ANN);
    world.stop(DAN);
    world.edit(ANN, [Edit::Remove(world.did(DAN))]);
    world.settle();
    world.restore(ANN);
    world.start(DAN);
    world.settle();
    let said = world.say(ANN, "not for Dan");
    reunite(&mut world);
    assert!(world.has_shown(CAT, said) && !world.has_shown(DAN, said));
    assert!(world.model.rosters.values().all(|roster| roster.parent.is_none_or(|parent| {
        world.model.rosters.values().filter(|other| other.parent == Some(parent)).count() == 1
    })));
}

#[test]
fn an_admin_that_is_restored_and_takes_a_new_key_keeps_the_group_and_its_removals() {
    let mut world = World::with_members(4, 4, false);
    world.back_up(ANN);
    world.edit(ANN, [Edit::Remove(world.did(DAN))]);
    world.edit(ANN, [Edit::Rename("supper".into())]);
    world.settle();
    world.restore(ANN);
    world.change_key(ANN);
    reunite(&mut world);
    assert_eq!(world.info(BOB).admin, world.did(ANN));
    assert_eq!(world.info(DAN).state, GroupState::Removed);
}
