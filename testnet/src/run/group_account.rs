//! What the members of a group hold, against what was sent and against each other.

use std::collections::{HashMap, HashSet};

use crate::member::group::Holdings;

/// The node that wrote each message.
pub(super) type Authors = HashMap<u64, usize>;

/// Each count is of pairs of a message and a member, except that `disagreeing` is of members.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Account {
    pub(super) owed: usize,
    /// Missing from the history, or from the inbox of one that did not write it.
    pub(super) lost: usize,
    pub(super) repeated: usize,
    /// Their history has two messages in another order than the longest history has.
    pub(super) disagreeing: usize,
    /// It reached the inbox after a later one of its author's.
    pub(super) overtaken: usize,
}

impl Account {
    /// Messages that `authors` lacks are another step's, or were never accepted, and do not count.
    pub(super) fn of(authors: &Authors, members: &[(usize, Holdings)]) -> Self {
        let histories = members.iter().map(|(_, holdings)| &holdings.history);
        let longest = histories.max_by_key(|history| history.len()).into_iter().flatten();
        let places: HashMap<u64, usize> =
            longest.copied().filter(|number| authors.contains_key(number)).zip(0..).collect();
        let mut account = Self::default();
        for (node, Holdings { inbox, history }) in members {
            let in_inbox = copies(inbox);
            let in_history = copies(history);
            for (number, author) in authors {
                let received = in_inbox.get(number).copied().unwrap_or(0);
                let kept = in_history.get(number).copied().unwrap_or(0);
                let owed = usize::from(author != node);
                account.owed += owed;
                account.lost += usize::from(received < owed || kept == 0);
                account.repeated += usize::from(received > owed || kept > 1);
            }
            let is_in_order = firsts(history).filter_map(|number| places.get(&number)).is_sorted();
            account.disagreeing += usize::from(!is_in_order);

            let mut latest = HashMap::new();
            for number in firsts(inbox) {
                let Some((author, place)) = authors.get(&number).zip(places.get(&number)) else { continue };
                let latest = latest.entry(author).or_insert(place);
                account.overtaken += usize::from(place < *latest);
                *latest = place.max(*latest);
            }
        }
        account
    }
}

fn copies(numbers: &[u64]) -> HashMap<u64, usize> {
    let mut copies = HashMap::with_capacity(numbers.len());
    for number in numbers {
        *copies.entry(*number).or_insert(0) += 1;
    }
    copies
}

/// Without the repeats, which have a count of their own.
fn firsts(numbers: &[u64]) -> impl Iterator<Item = u64> {
    let mut seen = HashSet::with_capacity(numbers.len());
    numbers.iter().copied().filter(move |number| seen.insert(*number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_of_a_member_shows_in_its_own_count() {
        let authors = Authors::from([(1, 0), (2, 0), (3, 1)]);
        let account = |inbox: &[u64], history: &[u64]| {
            let members = [
                (2, Holdings { inbox: inbox.into(), history: history.into() }),
                (0, Holdings { inbox: vec![3], history: vec![7, 1, 2, 3] }),
            ];
            Account::of(&authors, &members)
        };
        let sound = || Account { owed: 4, ..Account::default() };
        assert_eq!(account(&[3, 1, 2, 9], &[1, 2, 3]), sound());
        assert_eq!(account(&[1, 3], &[1, 2, 3]), Account { lost: 1, ..sound() });
        assert_eq!(account(&[1, 2, 3], &[]), Account { lost: 3, ..sound() });
        assert_eq!(account(&[1, 2, 3, 1], &[1, 2, 3]), Account { repeated: 1, ..sound() });
        assert_eq!(account(&[1, 2, 3], &[1, 3, 2]), Account { disagreeing: 1, ..sound() });
        assert_eq!(account(&[2, 1, 3], &[1, 2, 3]), Account { overtaken: 1, ..sound() });
    }
}
