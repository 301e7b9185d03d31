//! W3C trace context, which ties together what several systems do for one request.

use std::{fmt, str::FromStr};

use data_encoding::HEXLOWER;

use crate::Invalid;

/// A `traceparent`. A node passes it on unchanged, and never makes one up: that would decide for
/// others whether they sample.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Trace([u8; 25]);

crate::id_encodings!(Trace, 25, #[doc(hidden)]);

impl Trace {
    /// The id of the whole trace, in hexadecimal.
    pub fn id(&self) -> String {
        HEXLOWER.encode(&self.0[..16])
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{}-{:02x}", self.id(), HEXLOWER.encode(&self.0[16..24]), self.0[24])
    }
}

impl FromStr for Trace {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut parts = text.trim().split('-');
        let mut field =
            |size| HEXLOWER.decode(parts.next()?.as_bytes()).ok().filter(|bytes| bytes.len() == size);
        let mut read = || Some((field(1)?[0], field(16)?, field(8)?, field(1)?));
        let is_set = |id: &[u8]| id.iter().any(|byte| *byte != 0);
        // A later version may add fields.
        let valid = read().filter(|(version, id, parent, _)| {
            *version != 0xff && (*version > 0 || parts.next().is_none()) && is_set(id) && is_set(parent)
        });
        let trace = valid.and_then(|(_, id, parent, flags)| [id, parent, flags].concat().try_into().ok());
        trace.map(Self).ok_or_else(|| Invalid::text(text, "is not a W3C traceparent"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_read() {
        let id = "0123456789abcdef0123456789abcdef";
        let parent = "00000000000000a1";
        let text = format!("00-{id}-{parent}-01");
        assert_eq!(text.parse::<Trace>().unwrap().to_string(), text);
        assert_eq!(format!("07-{id}-{parent}-01-more").parse::<Trace>().unwrap().to_string(), text);
        let zero = format!("00-{id}-{:016}-01", 0);
        let last = text.replacen("00", "ff", 1);
        for bad in [&text[1..], &text.to_uppercase(), &format!("{text}-more"), &zero, &last, ""] {
            assert!(bad.parse::<Trace>().is_err(), "{bad}");
        }
    }
}
