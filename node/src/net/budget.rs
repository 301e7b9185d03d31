//! Room that strangers share. Identities are free and addresses are not, so when it runs out, the
//! address that has the most gives way.

use std::{
    cmp::Reverse,
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use libp2p::{Multiaddr, multiaddr::Protocol};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// An IPv4 address, or the IPv6 network that one subscriber gets. All that have neither count as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Source(Option<IpAddr>);

impl Source {
    pub(crate) fn of(address: &Multiaddr) -> Self {
        Self(match address.iter().next() {
            Some(Protocol::Ip4(ip)) => Some(ip.into()),
            Some(Protocol::Ip6(ip)) => Some(match ip.to_ipv4_mapped() {
                Some(ip) => ip.into(),
                None => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            }),
            _ => None,
        })
    }
}

/// Holds unfinished work up to a total weight, and beyond it turns out the oldest of the heaviest source.
pub(crate) struct AddressBudget {
    capacity: usize,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    by_age: HashMap<u64, Member>,
    next: u64,
    weight: usize,
}

struct Member {
    source: Source,
    weight: usize,
    turned_out: CancellationToken,
}

/// One member's hold on a [`AddressBudget`], until it is dropped.
pub(crate) struct Share {
    budget: Arc<AddressBudget>,
    id: u64,
    turned_out: CancellationToken,
}

impl AddressBudget {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, members: Mutex::default() })
    }

    pub(crate) fn join(self: &Arc<Self>, source: Source) -> Share {
        let mut members = self.members.lock();
        let turned_out = CancellationToken::new();
        let id = members.next;
        members.next += 1;
        members.by_age.insert(id, Member { source, weight: 0, turned_out: turned_out.clone() });
        Share { budget: self.clone(), id, turned_out }
    }
}

impl Members {
    fn remove(&mut self, id: u64) {
        if let Some(member) = self.by_age.remove(&id) {
            self.weight -= member.weight;
            member.turned_out.cancel();
        }
    }

    fn first_to_go(&self) -> Option<u64> {
        let totals = totals(self.by_age.values().map(|member| (member.source, member.weight)));
        self.by_age
            .iter()
            .max_by_key(|(id, member)| (totals.get(&member.source), Reverse(**id)))
            .map(|(id, _)| *id)
    }
}

impl Share {
    /// Sets what it takes up now.
    pub(crate) fn weigh(&self, weight: usize) {
        let mut members = self.budget.members.lock();
        let Some(member) = members.by_age.get_mut(&self.id) else { return };
        let before = std::mem::replace(&mut member.weight, weight);
        members.weight = members.weight - before + weight;
        while members.weight > self.budget.capacity
            && let Some(id) = members.first_to_go()
        {
            members.remove(id);
        }
    }

    /// Runs `work`, unless this member is turned out first.
    pub(crate) async fn keep_for<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.turned_out.run_until_cancelled(work).await
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.members.lock().remove(self.id);
    }
}

pub(super) fn totals(weights: impl Iterator<Item = (Source, usize)>) -> HashMap<Source, usize> {
    let mut totals = HashMap::new();
    weights.for_each(|(source, weight)| *totals.entry(source).or_default() += weight);
    totals
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_of_the_heaviest_source_goes_and_one_ipv6_network_is_one_source() {
        let budget = AddressBudget::new(10);
        let share = |address: &str, weight| {
            let share = budget.join(Source::of(&address.parse().unwrap()));
            share.weigh(weight);
            share
        };
        let seats = [
            share("/ip4/192.0.2.1", 4),
            share("/ip6/2001:db8::1", 3),
            share("/ip6/2001:db8::2", 3),
            share("/ip4/192.0.2.2", 1),
        ];
        assert_eq!(
            seats.each_ref().map(|share| share.turned_out.is_cancelled()),
            [false, true, false, false]
        );
        drop(seats);
        assert_eq!(budget.members.lock().weight, 0);
    }
}
