//! When a courier tries again, looks its recipient up, and turns to the mailboxes.

use std::time::{Duration, Instant};

use crate::Parcel;

/// How long the live channel may take before the mailboxes are used as well.
const GRACE: Duration = Duration::from_secs(2);
/// Each of these in a batch adds a second to that.
const GRACE_BYTES: u64 = 256 * 1024;
/// How late a courier may notice that its recipient is back, if that does not call in.
pub const LONGEST_RETRY: Duration = Duration::from_mins(1);
/// The least pause after a failed dial of a group's member whose mailboxes take its packets. It calls in when it is
/// back, and until then every other member would dial it at each message.
const MEMBER_RETRY: Duration = Duration::from_secs(30);
/// Most retries only dial. A recipient whose mailboxes take the mail sends receipts from wherever it comes
/// back, so looking it up can be this rare.
const RAREST_LOOKUP: Duration = Duration::from_mins(10);
/// For this long after its first failure, a courier tries again whatever the node's other couriers do.
const SHORT_OUTAGE: Duration = Duration::from_secs(20);
/// The tries that a node's couriers share after that, so that up to 30 recipients are each still tried every minute.
/// Beyond them, a recipient with mailboxes fetches its mail by itself, and one without waits for a dial of its node.
pub const SHARED_RETRIES: Pace = Pace::new(Duration::from_secs(2), 30);
/// A recipient that is running has fetched its mail and answered by then.
const FIRST_CHECK: Duration = Duration::from_secs(5);
/// How late a sender may notice that a mailbox has lost its mail.
const RAREST_CHECK: Duration = Duration::from_hours(1);

/// Waits a quarter of the time that something has been failing, so a short outage ends quickly and a
/// long one costs little.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    longest: Duration,
    failing_since: Option<Instant>,
}

impl Backoff {
    /// The wait after a first failure.
    pub const SHORTEST: Duration = Duration::from_millis(200);

    /// One that waits at most about `longest`.
    pub fn new(longest: Duration) -> Self {
        Self { longest, failing_since: None }
    }

    /// Notes a success.
    pub fn reset(&mut self) {
        self.failing_since = None;
    }

    /// Whether the last try failed.
    pub fn is_failing(&self) -> bool {
        self.failing_since.is_some()
    }

    /// Notes a failure, and returns how long to wait. `random` is from 0 to 1. It varies the wait by a quarter
    /// either way, so that the clients of a restarted host do not return in step.
    pub fn failed(&mut self, now: Instant, random: f64) -> Duration {
        let failing = now - *self.failing_since.get_or_insert(now);
        (failing / 4).clamp(Self::SHORTEST, self.longest).mul_f64(0.75 + random / 2.0)
    }
}

/// Limits how often something is done, and lets a few through in a row.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pause: Duration,
    burst: u32,
    /// The turns so far are used up until then.
    used_until: Option<Instant>,
}

impl Pace {
    /// One turn for each `pause`, of which up to `burst` can be saved up.
    pub const fn new(pause: Duration, burst: u32) -> Self {
        Self { pause, burst, used_until: None }
    }

    /// Takes a turn, if there is one.
    pub fn take(&mut self, now: Instant) -> bool {
        let next = self.used_until.map_or(now, |until| until.max(now)) + self.pause;
        let has_turn = next <= now + self.pause * self.burst;
        if has_turn {
            self.used_until = Some(next);
        }
        has_turn
    }
}

/// The timing of one courier, which carries one sender's mail to one recipient.
///
/// It tries the live channel until the recipient's own receipts come. While that is slow or failing, it
/// uses the recipient's mailboxes too.
#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    live: Backoff,
    mailboxes_from: Option<Instant>,
    lookups: Option<Lookups>,
}

/// Those since the live channel last worked.
#[derive(Debug, Clone, Copy)]
struct Lookups {
    first: Instant,
    last: Instant,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { live: Backoff::new(LONGEST_RETRY), mailboxes_from: None, lookups: None }
    }
}

impl Schedule {
    /// Notes that a parcel is about to be offered live. `is_linked` says whether the recipient's node is connected.
    pub fn offering(&mut self, now: Instant, parcel: &Parcel, is_linked: bool) {
        if self.live.is_failing() {
            return;
        }
        let bytes: u64 = parcel.messages.iter().map(|message| message.content.weight()).sum();
        // Receipts do not wait for a dial: they are small, and this node may stop soon.
        let grace = if parcel.messages.is_empty() && !is_linked {
            Duration::ZERO
        } else {
            GRACE + Duration::from_secs(bytes / GRACE_BYTES)
        };
        self.mailboxes_from = Some(now + grace);
    }

    /// Notes that the recipient's node seems not to be running, so the mailboxes need not wait for the dial to fail.
    pub fn recipient_is_absent(&mut self, now: Instant) {
        self.mailboxes_from = self.mailboxes_from.map(|due| due.min(now));
    }

    /// Notes that the live channel has failed, and returns how long to wait. `random` is from 0 to 1.
    pub fn failed(&mut self, now: Instant, random: f64) -> Duration {
        self.mailboxes_from = Some(now);
        self.live.failed(now, random)
    }

    /// The same for a group's member whose mailboxes take its packets. New packets are no reason to try sooner.
    pub fn member_failed(&mut self, now: Instant, random: f64) -> Duration {
        self.failed(now, random).max(MEMBER_RETRY.mul_f64(1.0 + random / 2.0))
    }

    /// For a try that is due: how much longer to wait, if it gets no turn from `shared`.
    pub fn postpone(&mut self, now: Instant, random: f64, shared: &mut Pace) -> Option<Duration> {
        let failing = now - self.live.failing_since?;
        let waited = now - self.mailboxes_from?;
        let may_try = failing < SHORT_OUTAGE || waited >= RAREST_CHECK || shared.take(now);
        (!may_try).then(|| self.live.failed(now, random))
    }

    /// Notes that the live channel works, so the mailboxes can rest.
    pub fn worked(&mut self) {
        *self = Self::default();
    }

    /// Notes that the recipient has called in, perhaps from a new address.
    pub fn heard_from_recipient(&mut self) {
        self.lookups = None;
    }

    /// From when the mailboxes are to be used. Each failure sets it again, which paces their retries too.
    pub fn mailboxes_from(&self) -> Option<Instant> {
        self.mailboxes_from
    }

    /// Whether that time has come.
    pub fn uses_mailboxes(&self, now: Instant) -> bool {
        self.mailboxes_from.is_some_and(|due| due <= now)
    }

    /// Whether this try may look the recipient up, rather than only dial its last address. `is_stored` says
    /// whether its mailboxes take the mail.
    pub fn take_lookup(&mut self, now: Instant, is_stored: bool) -> bool {
        if !self.live.is_failing() {
            return true;
        }
        let Some(Lookups { first, last }) = &mut self.lookups else {
            self.lookups = Some(Lookups { first: now, last: now });
            return true;
        };
        let so_far = *last - *first;
        let pause = if is_stored {
            (3 * so_far).clamp(GRACE, RAREST_LOOKUP)
        } else {
            (so_far / 2).min(LONGEST_RETRY)
        };
        let is_due = now >= *last + pause;
        if is_due {
            *last = now;
        }
        is_due
    }
}

/// When to ask a mailbox whether it still has the envelopes that have no receipt: at doubling intervals.
/// What it has lost, or has given to a recipient whose receipt was lost, is deposited again.
#[derive(Debug, Clone, Copy)]
pub struct MailboxChecks {
    next: Instant,
    interval: Duration,
}

impl MailboxChecks {
    /// For a mailbox that is first used now.
    pub fn new(now: Instant) -> Self {
        Self { next: now + FIRST_CHECK, interval: FIRST_CHECK }
    }

    /// Whether to ask now.
    pub fn is_due(&self, now: Instant) -> bool {
        self.next <= now
    }

    /// Notes that the mailbox has answered.
    pub fn done(&mut self, now: Instant) {
        self.interval = RAREST_CHECK.min(2 * self.interval);
        self.next = now + self.interval;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{Content, Message, Position, StreamId};

    const SECOND: Duration = Duration::from_secs(1);

    fn parcel(bytes: usize) -> Parcel {
        let message = Message {
            position: Position { stream: StreamId::from_bytes([0; 16]), sequence: 0 },
            after: None,
            cancelled: None,
            sent_at: Default::default(),
            expires: Default::default(),
            content: Content { body: vec![0; bytes].into(), ..Content::default() },
        };
        Parcel { messages: vec![message], ..Parcel::default() }
    }

    #[test]
    fn the_mailboxes_wait_for_the_live_channel_only_while_that_may_work() {
        let start = Instant::now();
        let wait = |parcel: &Parcel, is_linked| {
            let mut schedule = Schedule::default();
            schedule.offering(start, parcel, is_linked);
            schedule.mailboxes_from().unwrap() - start
        };
        assert_eq!(wait(&parcel(10), false), 2 * SECOND);
        assert_eq!(wait(&parcel(1 << 20), true), 6 * SECOND);
        assert_eq!(wait(&Parcel::default(), true), 2 * SECOND);
        assert_eq!(wait(&Parcel::default(), false), Duration::ZERO);

        let mut schedule = Schedule::default();
        schedule.offering(start, &parcel(10), false);
        assert!(!schedule.uses_mailboxes(start + SECOND));
        schedule.recipient_is_absent(start + SECOND);
        assert!(schedule.uses_mailboxes(start + SECOND));
        schedule.failed(start + SECOND, 0.5);
        schedule.offering(start + SECOND, &parcel(10), false);
        assert!(schedule.uses_mailboxes(start + SECOND), "a retry gets no new grace");
        schedule.worked();
        assert!(!schedule.uses_mailboxes(start + 100 * SECOND));
    }

    #[test]
    fn a_pace_saves_up_no_more_than_its_burst() {
        let start = Instant::now();
        let mut pace = Pace::new(10 * SECOND, 3);
        let mut turns_at = |seconds| (0..9).filter(|_| pace.take(start + seconds * SECOND)).count();
        assert_eq!([0, 9, 10, 35, 1000].map(&mut turns_at), [3, 0, 1, 2, 3]);
    }

    #[test]
    fn many_recipients_with_mailboxes_share_their_tries_and_each_has_one_an_hour() {
        let tries_in_two_hours = |recipients: usize| {
            let start = Instant::now();
            let mut shared = SHARED_RETRIES;
            let mut couriers = vec![(Schedule::default(), 0); recipients];
            let mut due: BTreeSet<_> = (0..recipients).map(|index| (start, index)).collect();
            while let Some((now, index)) = due.pop_first().filter(|(now, _)| *now <= start + 7500 * SECOND) {
                let (schedule, tries) = &mut couriers[index];
                let pause = schedule.postpone(now, 0.5, &mut shared).unwrap_or_else(|| {
                    // By then the pauses have grown to a minute.
                    *tries += u32::from(now > start + 300 * SECOND);
                    schedule.failed(now, 0.5)
                });
                due.insert((now + pause, index));
            }
            couriers.into_iter().map(|(_, tries)| tries).collect::<Vec<u32>>()
        };
        assert!(tries_in_two_hours(25).iter().all(|tries| *tries >= 120));
        let many = tries_in_two_hours(900);
        assert!(many.iter().all(|tries| *tries >= 1));
        assert!(many.iter().sum::<u32>() < 3650 + 2 * 900);
    }

    #[test]
    fn a_recipient_that_is_off_for_a_day_is_dialled_each_minute_and_rarely_looked_up() {
        let start = Instant::now();
        let mut now = start;
        let mut schedule = Schedule::default();
        let mut checks = MailboxChecks::new(now);
        let [mut dials, mut lookups, mut checked] = [0; 3];
        while now < start + Duration::from_hours(24) {
            dials += 1;
            lookups += u32::from(schedule.take_lookup(now, true));
            if checks.is_due(now) {
                checks.done(now);
                checked += 1;
            }
            let pause = schedule.failed(now, 0.5);
            assert!((Backoff::SHORTEST..=60 * SECOND).contains(&pause));
            now += pause;
        }
        assert!((1440..1500).contains(&dials), "{dials}");
        assert!((130..155).contains(&lookups), "{lookups}");
        assert!((24..36).contains(&checked), "{checked}");
        schedule.heard_from_recipient();
        assert!(schedule.take_lookup(now, true));
    }
}
