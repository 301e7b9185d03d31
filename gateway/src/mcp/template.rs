//! Whether a URI is one that a resource template (RFC 6570) stands for.

use percent_encoding::percent_decode_str;

pub(super) struct Template {
    parts: Vec<Part>,
}

enum Part {
    Text {
        written: String,
        decoded: String,
    },
    /// `{name}`, which stays within one segment of the path.
    Segment,
    /// `{+name}`.
    Rest,
}

impl Template {
    /// `None` if it has another kind of expression.
    pub(super) fn parse(mut text: &str) -> Option<Self> {
        let literal = |text: &str| Part::Text {
            written: text.into(),
            decoded: percent_decode_str(text).decode_utf8_lossy().into(),
        };
        let mut parts = Vec::new();
        while let Some((before, after)) = text.split_once('{') {
            let (expression, rest) = after.split_once('}')?;
            let name = expression.strip_prefix('+').unwrap_or(expression);
            if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
                return None;
            }
            parts.push(literal(before));
            parts.push(if name == expression { Part::Segment } else { Part::Rest });
            text = rest;
        }
        parts.push(literal(text));
        Some(Self { parts })
    }

    pub(super) fn matches(&self, uri: &str) -> bool {
        self.covers(uri.as_bytes(), false)
    }

    /// The same for a URI without its percent escapes.
    pub(super) fn matches_decoded(&self, uri: &str) -> bool {
        self.covers(uri.as_bytes(), true)
    }

    /// It never backtracks: `ends[n]` is whether the parts so far can match the first `n` bytes.
    fn covers(&self, uri: &[u8], is_decoded: bool) -> bool {
        let mut ends = vec![false; uri.len() + 1];
        ends[0] = true;
        for part in &self.parts {
            let mut next = vec![false; ends.len()];
            for end in 0..ends.len() {
                next[end] = match part {
                    Part::Text { written, decoded } => {
                        let text = if is_decoded { decoded } else { written };
                        uri[..end].ends_with(text.as_bytes()) && ends[end - text.len()]
                    }
                    _ if end == 0 => false,
                    Part::Segment if b"/?#".contains(&uri[end - 1]) => false,
                    Part::Segment | Part::Rest => ends[end - 1] || next[end - 1],
                };
            }
            ends = next;
        }
        ends[uri.len()]
    }
}
