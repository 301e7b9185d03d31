//! Crashes, and the faults that are planted to show that the checks can fail.

use keryx_groups::{Outcome, Outgoing};
use rand::RngExt;

use super::World;

/// A way in which a node could break the rules' contract. The rules themselves stay as they ship.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    ShowsBeforeSync,
    SendsBeforeSync,
    SecretsSurviveARestore,
    ShowsInReverse,
    DropsRelayedMessages,
    TimersNeverFire,
    CopiesToFormerMembers,
    CopiesToNewcomers,
}

/// Where a step ends, if the node dies in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Crash {
    BeforeSecrets,
    BeforeSync,
}

impl World {
    /// A step with much to lose is the likeliest to crash.
    pub(super) fn draw_crash(&mut self, is_weighty: bool) -> Option<Crash> {
        let rate = if is_weighty { self.crash_rate } else { self.crash_rate / 10.0 };
        let crash = if self.random.random_bool(0.3) { Crash::BeforeSecrets } else { Crash::BeforeSync };
        self.random.random_bool(rate).then_some(crash)
    }

    pub(super) fn crash(&mut self, at: usize, crash: Crash, outcome: Outcome) {
        self.trace(format_args!("{at} crashes {crash:?}"));
        self.agents[at].is_on = false;
        match self.fault {
            Some(Fault::ShowsBeforeSync) => {
                self.agents[at].disk.shown.extend(outcome.shown.iter().map(|shown| shown.place.1));
            }
            Some(Fault::SendsBeforeSync) => {
                for Outgoing { to, packet, .. } in outcome.packets {
                    self.network.send(self.did(at), to, packet, self.now, &mut self.random);
                }
            }
            _ => {}
        }
    }

    pub(super) fn plant_fault(&mut self, at: usize, senders: &[Option<usize>], outcome: &mut Outcome) {
        let Some((fault, roster)) = self.fault.zip(self.roster(at)) else { return };
        let recipients: Vec<_> = match fault {
            Fault::CopiesToFormerMembers => roster.former.iter().copied().collect(),
            Fault::CopiesToNewcomers => roster.members.keys().copied().collect(),
            _ => Vec::new(),
        };
        for packet in outcome.packets.clone() {
            outcome.packets.extend(recipients.iter().map(|to| Outgoing { to: *to, ..packet.clone() }));
        }
        match fault {
            Fault::ShowsInReverse => outcome.shown.reverse(),
            Fault::TimersNeverFire => outcome.wake = None,
            Fault::DropsRelayedMessages if !senders.is_empty() => {
                outcome.shown.retain(|shown| senders.contains(&self.index_of(shown.author)));
            }
            _ => {}
        }
    }
}
