//! What a member or a former admin could try against the others.

use std::time::Duration;

use keryx_groups::{Command, Edit};
use keryx_identity::{Blob, Hash};
use keryx_messaging::{Content, Manifest, MessageId};

use super::{ANN, BOB, CAT, HOUR, MINUTE};
use crate::{
    wire::{self, Body, Entry, NewKeys, Part, Update},
    world::World,
};

/// Bob sends an entry to one member only.
fn tell(world: &mut World, to: usize, entry: Entry) -> MessageId {
    world.liar = Some(BOB);
    let bytes = world.sign(BOB, entry);
    world.inject(BOB, to, &world.seal(BOB, vec![bytes.clone()]));
    wire::id_of(&bytes)
}

#[test]
fn one_that_tells_two_members_different_things_is_flagged_by_all() {
    let mut world = World::with_members(3, 3, false);
    let entry = world.draft(BOB, Body::text("yes"));
    tell(&mut world, ANN, Entry { body: Body::text("no"), ..entry.clone() });
    tell(&mut world, CAT, entry);
    world.settle();
    for at in [ANN, CAT] {
        let flagged: Vec<_> =
            world.info(at).roster.into_iter().filter(|one| one.equivocated).map(|one| one.did).collect();
        assert_eq!(flagged, [world.did(BOB)]);
    }
}

#[test]
fn an_entry_that_names_one_that_nobody_has_waits_an_hour_and_holds_up_no_other() {
    let mut world = World::with_members(3, 3, false);
    let mut entry = world.draft(BOB, Body::text("as I said"));
    entry.seen.push(((entry.time - MINUTE, MessageId::from_bytes([1; 16])), entry.change.0));
    let lie = tell(&mut world, ANN, entry);
    let honest = world.say(ANN, "hello");
    world.settle();
    assert!(world.has_shown(CAT, honest) && !world.has_shown(CAT, lie));
    world.run_for(HOUR);
    assert!(world.has_shown(CAT, lie));
}

#[test]
fn a_piece_serves_one_file_and_is_there_when_that_is_shown() {
    let mut world = World::with_members(2, 2, true);
    // The log is over its limit as soon as it has them.
    world.log_bytes = 1;
    let piece = world.draft(BOB, Body::Piece(b"data"[..].into()));
    let piece_bytes = world.sign(BOB, piece.clone());
    let place = (piece.time, wire::id_of(&piece_bytes));
    let manifest = Manifest { name: "a".into(), size: 4, hashes: Blob::default() };
    let body = Body::Message(
        Box::new(Content { file: Some(manifest), ..Content::default() }),
        Vec::new(),
        vec![place],
    );
    let [second, first] = [2, 1].map(|sequence| {
        let mut file =
            Entry { time: piece.time + Duration::from_secs(1), body: body.clone(), ..piece.clone() };
        file.slot.sequence = sequence;
        world.sign(BOB, file)
    });
    world.liar = Some(BOB);
    world.inject(BOB, ANN, &world.seal(BOB, vec![piece_bytes, second, first.clone()]));
    assert_eq!(world.agents[ANN].disk.shown, [wire::id_of(&first)].into());
    assert_eq!(
        *keryx_groups::file_piece(&world.agents[ANN].disk.rows, world.did(ANN), world.group, place).unwrap(),
        *b"data"
    );
}

#[test]
fn a_piece_that_was_erased_serves_no_later_file() {
    let mut world = World::with_members(2, 2, true);
    let piece = world.draft(BOB, Body::Piece(b"data"[..].into()));
    let place = (piece.time, tell(&mut world, ANN, piece.clone()));
    for size in [5, 4] {
        let file = Some(Manifest { name: "a".into(), size, hashes: Blob::default() });
        let body = Body::Message(Box::new(Content { file, ..Content::default() }), Vec::new(), vec![place]);
        let mut entry = Entry { body, ..piece.clone() };
        entry.slot.sequence = 1;
        let id = tell(&mut world, ANN, entry);
        assert!(!world.has_shown(ANN, id));
        world.command(ANN, Command::Erase(None)).unwrap();
    }
}

#[test]
fn a_member_cannot_use_up_the_groups_changes() {
    let mut world = World::with_members(2, 2, false);
    let before = world.model.rosters.len();
    for _ in 0..20 {
        world.command(BOB, Command::Rekey).unwrap();
        world.run_for(Duration::from_secs(1));
    }
    assert!(world.model.rosters.len() - before <= 8);
    world.run_for(3 * HOUR);
    world.judge();
}

#[test]
fn a_new_key_cannot_make_the_admin_sign_a_change_that_is_too_large_to_take() {
    let mut world = World::with_members(3, 3, false);
    for _ in 0..8 {
        world.change_key(BOB);
    }
    let mut packets = world.network.due(world.did(BOB), world.did(ANN), world.now + MINUTE);
    let Some(Part::Join(mut join)) = wire::unpack(&packets.remove(0).packet).pop() else { panic!() };
    world.network.lose_all_of(world.did(ANN));
    join.lineage.push(vec![0; 200_000].into());
    world.inject(BOB, ANN, &[Part::Join(join)]);
    world.settle();
    assert!(world.info(CAT).members.contains(&world.did(BOB)));
}

#[test]
fn a_former_admin_cannot_crowd_out_the_real_welcomes() {
    let mut world = World::with_members(3, 3, false);
    let mut tip = world.agents[ANN].head().unwrap();
    world.edit(ANN, [Edit::HandOver(world.did(BOB))]);
    world.settle();
    let junk = Blob::from(&b"junk"[..]);
    let mut parts = Vec::new();
    for _ in 0..40 {
        let keys = NewKeys {
            is_restart: true,
            commit: Hash::of(&junk),
            welcome: Some(Hash::of(&junk)),
            welcomed: Vec::new(),
        };
        let change = world.forge_change(ANN, tip, Vec::new(), Some(keys));
        tip = wire::link_of(&change);
        parts.push(Part::Update(Update {
            change: change.bytes().clone(),
            commit: Some(junk.clone()),
            welcome: Some(junk.clone()),
        }));
    }
    world.inject(ANN, CAT, &parts);
    world.command(CAT, Command::Rekey).unwrap();
    world.settle();
    world.judge();
}
