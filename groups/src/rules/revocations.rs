//! Members whose keys are revoked. The node finds that out, and the rules spread it and act on it.

use keryx_identity::{Blob, Did, Notice};

use super::Rules;
use crate::{interface::Revocation, packet::Part};

impl Rules<'_, '_> {
    pub(super) fn take_revocation(&mut self, from: Did, bytes: Blob) {
        let Some(roster) = self.roster.clone() else { return };
        if !self.group.state.is_active() || !self.is_on_roster(from) || !self.may_verify(from) {
            return;
        }
        let Ok(notice) = Notice::verify(bytes) else { return };
        let heir = roster.earlier.iter().find(|(_, earlier)| earlier.contains(&notice.subject));
        let member = heir.map_or(notice.subject, |(heir, _)| *heir);
        if notice.successor.is_none() && self.is_on_roster(member) && !self.group.revoked.contains(&member) {
            self.outcome.revocations.push(Revocation { member, notice });
        }
    }

    pub(super) fn shut_out(&mut self, member: Did, pass_on: Option<Blob>) {
        if member == self.me || !self.is_on_roster(member) || self.group.revoked.contains(&member) {
            return;
        }
        self.group.revoked.push(member);
        if let Some(notice) = pass_on {
            let part = Part::Revocation(notice);
            self.peers().into_iter().for_each(|peer| self.send(peer, &part));
        }
    }

    /// Bounds the signatures that one sender has checked in a step. An owner may revoke a whole roster at once.
    fn may_verify(&mut self, from: Did) -> bool {
        let count = self.notices.entry(from).or_default();
        *count += 1;
        *count <= crate::MAX_MEMBERS
    }
}
