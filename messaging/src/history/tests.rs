use std::{cell::Cell, collections::BTreeMap, time::Duration};

use keryx_identity::{AgentKey, Hash};

use super::*;
use crate::{Content, GroupId, Path, inbox::InGroup, store::Visit};

const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);
const GROUP: GroupId = GroupId::from_bytes([9; 16]);
const SETTINGS: Settings =
    Settings { bytes: u64::MAX, stranger_bytes: 0, age: Duration::from_hours(24), words: split };

fn split(content: &Content) -> Vec<String> {
    String::from_utf8_lossy(&content.body).split(' ').map(String::from).collect()
}

fn did(seed: u8) -> Did {
    AgentKey::from_seed(&[seed; 32]).did()
}

/// Message `n` of a group has the time `n / 2`, and the words for those of 2, 3 and 5 that divide `n`.
fn record(txn: &mut Txn<'_>, agent: Did, author: Did, n: u64) {
    let words: Vec<_> = [1, 2, 3, 5].iter().filter(|d| n.is_multiple_of(**d)).map(u64::to_string).collect();
    let id = MessageId::from_bytes((u128::from(n) << 64).to_be_bytes());
    let in_group =
        InGroup { group: GROUP, id, time: Timestamp::from_millis(n / 2), mentions: vec![], vote: None };
    let mail = Mail::of_group(author, Path::Direct, NOW, Content::text(&words.join(" ")), in_group);
    assert!(record_in_group(txn, agent, &mail, true, NOW).unwrap());
}

fn found(db: &dyn Read, agent: Did, words: &[&str], toward: Toward, limit: usize) -> Vec<Place> {
    let words = words.iter().map(|word| word.to_string()).collect();
    let filter = Filter { chats: vec![Chat::Group(GROUP)], words, ..Filter::default() };
    let mut places = Vec::new();
    find(db, agent, &filter, toward, &mut |place| {
        places.push(place);
        Ok(places.len() < limit)
    })
    .unwrap();
    places
}

fn settle(txn: &mut Txn<'_>, agent: Did, now: Timestamp) {
    while tidy(txn, agent, &SETTINGS, now, now).unwrap() {}
}

#[test]
fn a_group_keeps_its_order_through_late_arrivals_deletions_and_a_new_key() {
    let [agent, author, heir] = [0, 1, 2].map(did);
    let disk = BTreeMap::new();
    let mut txn = Txn::new(&disk);
    turn(&mut txn, agent, true, Hash::of(b"salt")).unwrap();
    // Each of 0..1000 twice, scattered.
    for step in 0..2000 {
        record(&mut txn, agent, author, step * 387 % 1000);
        if step % 70 == 0 {
            settle(&mut txn, agent, NOW);
        }
    }
    settle(&mut txn, agent, NOW);
    let all = found(&txn, agent, &[], Toward::Newer, usize::MAX);
    assert_eq!(all.len(), 1000);
    assert_eq!(mark_read(&mut txn, agent, Chat::Group(GROUP), Some(all[99])), Ok(900));
    for gone in [&all[200..600], &all[800..]] {
        assert_eq!(delete(&mut txn, agent, gone, &SETTINGS).unwrap().1.len(), gone.len());
    }
    hand_over(&mut txn, agent, heir).unwrap();
    settle(&mut txn, heir, NOW);

    let mut expected: Vec<_> =
        (0..200).chain(600..800).step_by(2).filter(|n| n % 3 == 0).map(|n: usize| all[n]).collect();
    assert_eq!(found(&txn, heir, &["2", "3"], Toward::Newer, usize::MAX), expected);
    expected.reverse();
    assert_eq!(found(&txn, heir, &["3", "2"], Toward::Older, usize::MAX), expected);
    let summary = Summary { last: all[799], messages: 400, unread: 300 };
    assert_eq!(conversations(&txn, heir, None, 9), Ok(vec![(Chat::Group(GROUP), summary)]));

    settle(&mut txn, heir, NOW + SETTINGS.age);
    let left: Vec<_> =
        txn.into_changes().into_iter().filter_map(|(key, value)| value.map(|_| key[0])).collect();
    assert_eq!(left, [0x80, 0x80], "only the two heads");
}

struct Counted<'a>(&'a dyn Read, Cell<u64>);

impl Read for Counted<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.1.set(self.1.get() + 1);
        self.0.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit<'_>) -> Result<()> {
        self.0.scan(from, to, &mut |key, value| {
            self.1.set(self.1.get() + 1);
            visit(key, value)
        })
    }
}

#[test]
fn a_page_reads_few_rows_of_a_long_history() {
    let [agent, author] = [0, 1].map(did);
    let disk = BTreeMap::new();
    let mut txn = Txn::new(&disk);
    turn(&mut txn, agent, true, Hash::of(b"salt")).unwrap();
    (0..20_000).for_each(|n| record(&mut txn, agent, author, n));
    settle(&mut txn, agent, NOW);
    for words in [&[][..], &["1"], &["2", "5"], &["1", "absent"]] {
        let db = Counted(&txn, Cell::new(0));
        found(&db, agent, words, Toward::Older, 50);
        assert!(db.1.get() < 40, "{words:?} read {} rows", db.1.get());
    }
}
