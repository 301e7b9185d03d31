//! The pairwise channels. Each keeps its order, and a packet that waits too long expires.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use keryx_groups::Arrived;
use keryx_identity::{Blob, Did, Timestamp};
use keryx_messaging::Path;
use rand::{RngExt, rngs::StdRng};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Weather {
    pub(crate) loss: f64,
    pub(crate) longest_delay: Duration,
    /// How long a packet waits for a recipient that is off or cut off.
    pub(crate) ttl: Duration,
}

impl Weather {
    pub(crate) const CALM: Self =
        Self { loss: 0.0, longest_delay: Duration::from_millis(20), ttl: Duration::from_hours(7 * 24) };
}

struct Packet {
    bytes: Blob,
    due: Timestamp,
    expires: Timestamp,
}

pub(crate) struct Network {
    pub(crate) weather: Weather,
    /// By recipient and sender.
    channels: BTreeMap<(Did, Did), VecDeque<Packet>>,
}

impl Network {
    pub(crate) fn new() -> Self {
        Self { weather: Weather::CALM, channels: BTreeMap::new() }
    }

    pub(crate) fn send(&mut self, from: Did, to: Did, bytes: Blob, now: Timestamp, random: &mut StdRng) {
        if random.random_bool(self.weather.loss) {
            return;
        }
        let due = now + self.weather.longest_delay.mul_f64(random.random::<f64>().powi(3));
        let packet = Packet { bytes, due, expires: now + self.weather.ttl };
        self.channels.entry((to, from)).or_default().push_back(packet);
    }

    pub(crate) fn unsettled(&self, from: Did, to: Did) -> u64 {
        self.channels.get(&(to, from)).map_or(0, |channel| channel.len() as u64)
    }

    pub(crate) fn expire(&mut self, now: Timestamp) {
        self.channels.retain(|_, channel| {
            channel.retain(|packet| packet.expires > now);
            !channel.is_empty()
        });
    }

    /// Loses all that is on its way from an agent or to it.
    pub(crate) fn lose_all_of(&mut self, did: Did) {
        self.channels.retain(|(to, from), _| *to != did && *from != did);
    }

    /// The recipient, the sender and the time of each channel's next packet.
    pub(crate) fn next_packets(&self) -> impl Iterator<Item = (Did, Did, Timestamp)> {
        self.channels.iter().filter_map(|((to, from), channel)| Some((*to, *from, channel.front()?.due)))
    }

    /// The packets whose time has come. They stay until they are [settled](Self::settle).
    pub(crate) fn due(&self, from: Did, to: Did, now: Timestamp) -> Vec<Arrived> {
        let due = self.channels.get(&(to, from)).into_iter().flatten().take_while(|packet| packet.due <= now);
        due.map(|packet| Arrived { from, path: Path::Direct, packet: packet.bytes.clone() }).collect()
    }

    pub(crate) fn settle(&mut self, from: Did, to: Did) {
        self.channels.get_mut(&(to, from)).and_then(VecDeque::pop_front);
    }
}
