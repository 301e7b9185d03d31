//! Checking an exported audit log. It needs no node.

use keryx_identity::{Delegation, Did, Hash, Timestamp, verify_jws};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::json;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, Visitor},
};
use serde_json::{Map, Value};

use super::{CHECKPOINT, canonical};

/// An entry is flat, and a later release's may nest a little.
const DEEPEST: usize = 32;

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
    /// The key of the replica that has kept and signed it for that agent, if one has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<Did>,
    /// The replicas that the agent had, or had had, when its home exported this. Each has a log of its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<Did>,
    /// The number of its first entry. Those before it had made room, or are an earlier key's.
    pub first: u64,
    /// How many entries it has.
    pub entries: u64,
    /// When it was exported, by the signer's clock.
    pub exported_at: Timestamp,
}

/// What chains a line. Its other fields are only hashed, so that a later release may add some.
#[derive(Deserialize)]
struct Link {
    seq: u64,
    at: Timestamp,
    event: String,
    prev: Option<Hash>,
    first: Option<u64>,
    signature: Option<String>,
    delegation: Option<String>,
    #[serde(default)]
    replicas: Vec<Did>,
}

/// An object, which must have no field twice: the hash would cover one of the two, and a reader might see the other.
#[derive(Default)]
struct Fields {
    all: Map<String, Value>,
    /// The first that came twice.
    repeated: Option<String>,
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, Value>()? {
            if self.all.insert(name.clone(), value).is_some() {
                self.repeated.get_or_insert(name);
            }
        }
        Ok(self)
    }
}

impl AuditCheck {
    /// Takes the next line.
    pub fn line(&mut self, text: &[u8]) -> Result<()> {
        let wrong = |cause: &dyn std::fmt::Display| Code::InvalidInput.because(cause);
        let foreign = |_| {
            wrong(&"it is no entry of an audit log; each line must be one JSON object, as it was exported")
        };
        let Fields { all, repeated } = serde_json::from_slice(text).map_err(foreign)?;
        if let Some(name) = repeated {
            return Err(wrong(&format_args!("it has been edited: it has a duplicate field `{name}`")));
        }
        let mut line = Value::Object(all);
        let entry = Link::deserialize(&line).map_err(foreign)?;
        // RFC 8785 rounds numbers, so the hash would not cover all of such a one's digits.
        if !json::parse(text, DEEPEST).is_ok_and(|line| json::fits_floats(&line)) {
            return Err(wrong(&format_args!(
                "entry {} has been edited: it has a number that no log has",
                entry.seq
            )));
        }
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
            // A log is often exported after its replica has stopped.
            let delegation = entry.delegation.map(|text| Delegation::read(&text, signer)).transpose()?;
            self.report = Some(AuditReport {
                signer: delegation.map_or(signer, |delegation| delegation.agent),
                replica: delegation.map(|delegation| delegation.replica),
                replicas: entry.replicas,
                first,
                entries: entry.seq - first,
                exported_at: entry.at,
            });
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_releases_field_is_chained_like_any_other_and_none_may_come_twice() {
        let first = r#"{"seq":0,"at":"2026-01-01T00:00:00Z","event":"new","path":"pigeon","cost":1}"#;
        let prev = Hash::of(&canonical(&serde_json::from_str(first).unwrap()));
        let second = format!(r#"{{"seq":1,"at":"2026-01-01T00:00:00Z","event":"call","prev":"{prev}"}}"#);
        let problem = |first: &str| {
            let mut check = AuditCheck::default();
            [first, &second]
                .iter()
                .find_map(|line| check.line(line.as_bytes()).err())
                .map(|error| error.to_string())
        };
        assert_eq!(problem(first), None);
        assert!(problem(&first.replace(":1}", ":2}")).unwrap().contains("has been edited"));
        assert_eq!(problem(&first.replace(":1}", ":1.0}")), None);
        assert!(
            problem(&first.replace(":1}", ":1.00000000000000000001}")).unwrap().contains("has been edited")
        );
        assert!(problem(&first.replace('{', r#"{"cost":2,"#)).unwrap().contains("duplicate field `cost`"));
    }
}
