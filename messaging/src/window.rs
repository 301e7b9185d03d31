//! How much of a file is on its way at once.

use std::time::Duration;

/// Parcels at once, at first: enough to keep a short link and the disk busy together.
const FEWEST_PARCELS: usize = 4;
/// That is up to 24 MiB, which fills 240 MB/s over 100 ms, and leaves room on the link for other requests.
const MOST_PARCELS: usize = 24;
/// A parcel is one sync, and it grows to this many chunks, which every node's frames can hold.
const MOST_CHUNKS: usize = 4;
/// How long parcels may wait behind each other, since a message waits behind them too.
const LONGEST_QUEUE: Duration = Duration::from_millis(200);
/// On a short link, it is the recipient's hashing and syncing that a queue keeps busy.
const SHORTEST_QUEUE: Duration = Duration::from_millis(30);

/// As large as the link carries in a round trip and a short queue, by the speed that the last answer shows.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    /// In chunks.
    size: usize,
    round_trip: Duration,
}

impl Window {
    /// For a link on which a small request took `round_trip`.
    pub fn new(round_trip: Duration) -> Self {
        Self { size: FEWEST_PARCELS, round_trip }
    }

    /// How many parcels may be unanswered.
    pub fn parcels(&self) -> usize {
        self.size.div_ceil(self.chunks())
    }

    /// How many chunks the next parcel may have.
    pub fn chunks(&self) -> usize {
        (self.size / FEWEST_PARCELS).min(MOST_CHUNKS)
    }

    /// Notes how long the answer to a parcel took. With it, `unanswered` chunks were on their way.
    pub fn answered(&mut self, unanswered: usize, took: Duration) {
        self.round_trip = self.round_trip.min(took);
        let within = |queue: Duration| {
            (unanswered as f64 * (self.round_trip + queue).div_duration_f64(took)).ceil() as usize
        };
        // A queue of more than a round trip adds no speed, but larger parcels save syncs.
        let fills_link = within(self.round_trip.clamp(SHORTEST_QUEUE, LONGEST_QUEUE));
        let fills_parcels = within(LONGEST_QUEUE).min(FEWEST_PARCELS * MOST_CHUNKS);
        self.size = fills_link.max(fills_parcels).clamp(FEWEST_PARCELS, MOST_PARCELS * MOST_CHUNKS);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::Chunk;

    /// Sends 1 GiB. Returns the share of the link's speed that it used, and the longest wait in the second half.
    fn send(bytes_per_second: f64, round_trip: Duration) -> (f64, Duration) {
        const CHUNKS: usize = 4096;
        let chunk_time = Duration::from_secs_f64(Chunk::BYTES as f64 / bytes_per_second);
        let mut window = Window::new(round_trip);
        let mut unanswered = VecDeque::new();
        let [mut now, mut link_free, mut longest] = [Duration::ZERO; 3];
        let (mut left, mut on_their_way) = (CHUNKS, 0);
        loop {
            while left > 0 && unanswered.len() < window.parcels() {
                let chunks = window.chunks().min(left);
                left -= chunks;
                link_free = link_free.max(now) + chunk_time * chunks as u32;
                on_their_way += chunks;
                unanswered.push_back((chunks, on_their_way, now, link_free + round_trip));
            }
            let Some((chunks, with_it, sent, answered)) = unanswered.pop_front() else { break };
            now = answered;
            on_their_way -= chunks;
            window.answered(with_it, answered - sent);
            if left < CHUNKS / 2 {
                longest = longest.max(answered - sent - round_trip);
            }
        }
        ((chunk_time * CHUNKS as u32).div_duration_f64(now), longest)
    }

    #[test]
    fn a_file_fills_the_link_and_holds_messages_up_only_briefly() {
        for (megabytes_per_second, millis) in [(300, 1), (150, 100), (50, 300), (12, 30), (12, 600)] {
            let (used, wait) = send(f64::from(megabytes_per_second) * 1e6, Duration::from_millis(millis));
            assert!(used > 0.9, "{megabytes_per_second} MB/s, {millis} ms: {used}");
            assert!(wait < 3 * LONGEST_QUEUE, "{megabytes_per_second} MB/s, {millis} ms: {wait:?}");
        }
    }

    #[test]
    fn a_slow_link_has_only_a_few_chunks_on_their_way() {
        let (used, wait) = send(1e6, Duration::from_millis(100));
        assert!(used > 0.99 && wait < Duration::from_secs(1), "{used}, {wait:?}");
    }
}
