//! Rates and quotas.

use std::{fmt, time::Duration};

use keryx_identity::Timestamp;
use keryx_messaging::{Code, Result};
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

const PERIODS: [(&str, u64); 5] =
    [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("week", 604_800)];

/// So many calls in a period, or else in all.
#[derive(Debug, Clone, Copy)]
pub struct Limit {
    /// How many.
    pub calls: u32,
    pub(crate) period: Option<(&'static str, u64)>,
}

/// A rate, as a token bucket.
#[derive(Clone, Copy)]
pub struct Bucket {
    rate: Limit,
    /// How long it takes to fill.
    pub period: Duration,
    /// How much of that time each call takes.
    pub step: Duration,
}

/// When a bucket is full again, in microseconds since 1970. It has a quota's shape, and lies among
/// them, so that a restore keeps the greater of two.
pub type StoredBucket = (u64, u32);

impl Limit {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (calls, unit) =
            text.split_once('/').map_or((text, None), |(calls, unit)| (calls, Some(unit.trim())));
        let period =
            unit.map(|unit| PERIODS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).ok_or(()));
        Some(Self {
            calls: calls.trim().parse().ok().filter(|calls| *calls > 0)?,
            period: period.transpose().ok()?,
        })
    }

    /// The number of the period that `now` is in, and the time until it ends.
    pub fn window(self, now: Timestamp) -> (u64, Option<Duration>) {
        let Some((_, seconds)) = self.period else { return (0, None) };
        let number = now.as_millis() / (seconds * 1000);
        (number, Some(Timestamp::from_millis((number + 1) * seconds * 1000).since(now)))
    }
}

impl<C> Encode<C> for Limit {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.encode((self.calls, self.period.map(|(_, seconds)| seconds))).map(drop)
    }
}

impl<C> Decode<'_, C> for Limit {
    fn decode(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        let (calls, seconds): (u32, Option<u64>) = decoder.decode()?;
        let period = PERIODS.into_iter().find(|(_, length)| Some(*length) == seconds);
        if calls == 0 || period.is_some() != seconds.is_some() {
            return Err(decode::Error::message("no rule has that limit"));
        }
        Ok(Self { calls, period })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period {
            Some((unit, _)) => write!(f, "{}/{unit}", self.calls),
            None => write!(f, "{} in all", self.calls),
        }
    }
}

impl Bucket {
    pub(crate) fn of(rate: Limit) -> Option<Self> {
        let period = Duration::from_secs(rate.period?.1);
        Some(Self { rate, period, step: period / rate.calls })
    }

    /// An equal share of it for each of so many nodes, which takes at least one call at a time.
    pub fn share(self, nodes: u32) -> Self {
        let step = self.step * nodes;
        Self { step, period: self.period.max(step), ..self }
    }

    /// From the time until it is full, that time after one more call.
    pub fn after_call(self, until_full: Duration) -> Result<Duration> {
        let after = until_full + self.step;
        if after <= self.period {
            return Ok(after);
        }
        let wait = (after - self.period).as_secs_f64().ceil();
        Err(Code::RateLimited
            .because(format_args!("the agent takes {} from this caller; try again in {wait} s", self.rate)))
    }

    /// The row after one more call.
    pub fn row_after_call(self, row: Option<StoredBucket>, now: Timestamp) -> Result<StoredBucket> {
        let now = Duration::from_millis(now.as_millis());
        let mut until_full = Duration::from_micros(row.map_or(0, |(full, _)| full)).saturating_sub(now);
        // Only a clock that was far ahead can have written that.
        if until_full > self.period * 2 {
            until_full = Duration::ZERO;
        }
        Ok(((now + self.after_call(until_full)?).as_micros() as u64, 0))
    }
}
