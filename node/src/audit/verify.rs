//! Checking an exported audit log. It needs no node.

use keryx_identity::{Did, Hash, Timestamp, verify_jws};
use keryx_messaging::{Code, Result};
use serde::Serialize;
use serde_json::Value;

use super::{CHECKPOINT, Entry, canonical};

/// Takes the lines of an export in turn, and fails at the first edit or gap.
#[derive(Debug, Default)]
pub struct AuditCheck {
    first: Option<u64>,
    /// The number of the last line, and its hash.
    last: Option<(u64, Hash)>,
    signer: Option<Did>,
    report: Option<AuditReport>,
}

/// An audit log that is whole, and as its signer exported it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AuditReport {
    /// The agent whose log it is.
    pub signer: Did,
    /// The number of its first entry. Those before it had made room, or are an earlier key's.
    pub first: u64,
    /// How many entries it has.
    pub entries: u64,
    /// When it was exported, by the signer's clock.
    pub exported_at: Timestamp,
}

impl AuditCheck {
    /// Takes the next line.
    pub fn line(&mut self, text: &[u8]) -> Result<()> {
        let wrong = |cause: &dyn std::fmt::Display| Code::InvalidInput.because(cause);
        // As an entry too, which has no field twice and none unknown.
        let read = serde_json::from_slice::<Entry>(text)
            .and_then(|entry| Ok((entry, serde_json::from_slice::<Value>(text)?)));
        let (entry, mut line) =
            read.map_err(|error| wrong(&format_args!("it is no entry of an audit log: {error}")))?;
        match self.last {
            _ if self.report.is_some() => return Err(wrong(&"it comes after the log's signed end")),
            Some((last, _)) if Some(entry.seq) != last.checked_add(1) => {
                return Err(wrong(&format_args!(
                    "entry {} follows entry {last}: something is missing or moved",
                    entry.seq
                )));
            }
            Some((last, hash)) if entry.prev != Some(hash) => {
                return Err(wrong(&format_args!("entry {last}, or this one's hash of it, has been edited")));
            }
            _ => self.last = Some((entry.seq, Hash::of(&canonical(&line)))),
        }
        let first = *self.first.get_or_insert(entry.seq);
        let Some(signature) = entry.signature else { return Ok(()) };
        let (signer, signed) = verify_jws(CHECKPOINT, &signature)?;
        line.as_object_mut().map(|fields| fields.shift_remove("signature"));
        if signed != canonical(&line)
            || *self.signer.get_or_insert(signer) != signer
            || signature.trim() != signature
        {
            return Err(wrong(
                &"this checkpoint is not what the agent signed, so it or an earlier entry has been edited",
            ));
        }
        if entry.event == "end" {
            if entry.first != Some(first) {
                return Err(wrong(&format_args!(
                    "the log's first entries are missing, before entry {first}"
                )));
            }
            self.report =
                Some(AuditReport { signer, first, entries: entry.seq - first, exported_at: entry.at });
        }
        Ok(())
    }

    /// Fails unless the last line was the log's signed end.
    pub fn finish(self) -> Result<AuditReport> {
        self.report.ok_or_else(|| {
            Code::InvalidInput.because("the log lacks its signed end: its last lines are missing")
        })
    }
}
