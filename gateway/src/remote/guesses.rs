//! The rate limit on wrong tokens.
//!
//! It counts by the token that is being guessed at, which its first characters tell, and not by the sender. A
//! reverse proxy or a relay gives all senders one address, so a stranger could otherwise lock the operator out.

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

const WINDOW: Duration = Duration::from_mins(1);
/// Wrong tries at one token in a window: enough for a few mistakes in pasting it.
const TRIES: u8 = 10;
/// Wrong tokens of any kind in a window that are called wrong, and so logged.
const ANSWERED: u32 = 20;
/// So many characters of a secret name it: 32 bits, which no stranger hits by chance.
const NAMING_CHARACTERS: usize = 8;
/// It takes over 10,000 requests a second to fill them all.
const COUNTERS: usize = 1 << 16;

pub(super) struct Guesses {
    since: Instant,
    hasher: RandomState,
    counters: Vec<u8>,
    wrong: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The sender may learn whether the token is right.
    Answer,
    TooMany,
}

impl Guesses {
    pub(super) fn new(now: Instant) -> Self {
        Self { since: now, hasher: RandomState::new(), counters: vec![0; COUNTERS], wrong: 0 }
    }

    pub(super) fn judge(&mut self, token: &str, is_right: bool, now: Instant) -> Verdict {
        if now.duration_since(self.since) >= WINDOW {
            *self = Self::new(now);
        }
        let secret = token.rsplit('.').next().unwrap_or(token);
        let name: String = secret.chars().take(NAMING_CHARACTERS).collect();
        let counter = &mut self.counters[self.hasher.hash_one(name) as usize % COUNTERS];
        if *counter >= TRIES {
            return Verdict::TooMany;
        }
        if is_right {
            return Verdict::Answer;
        }
        *counter += 1;
        self.wrong += 1;
        if self.wrong > ANSWERED { Verdict::TooMany } else { Verdict::Answer }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_is_guessed_at_works_again_after_a_minute() {
        let start = Instant::now();
        let mut guesses = Guesses::new(start);
        for _ in 0..TRIES {
            assert_eq!(guesses.judge("ann.0123456789", false, start), Verdict::Answer);
        }
        assert_eq!(guesses.judge("ann.01234567ff", true, start), Verdict::TooMany);
        assert_eq!(guesses.judge("ann.01234567ff", true, start + WINDOW), Verdict::Answer);
    }
}
