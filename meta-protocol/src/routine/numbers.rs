//! Keeps JavaScript from rounding a number unseen: on its way into a routine, and on its way out.

use std::{collections::HashSet, ops::Range};

use crate::decimal::Decimal;

/// From 2^53 on, neighbouring integers share a float.
const UNSAFE: f64 = 9_007_199_254_740_992.0;
/// A float has 15 reliable digits, so a computed number with more before its point may be rounded.
const LARGEST_WHOLE: f64 = 1e15;
/// Below this, the error of a computed fraction lies beyond its fourth decimal.
const LARGEST_FRACTION: f64 = 1e11;
const RELIABLE_DIGITS: usize = 15;
/// Reads as `Infinity`, which no other JSON does. `prelude.js` looks for that in place of a fraction, and for
/// `[-Infinity, "digits"]` in place of an integer.
const HIDDEN: &str = "1e999";

/// The long numbers that one run has been given. Only those may come out of it.
#[derive(Default)]
pub(super) struct Given(HashSet<u64>);

impl Given {
    /// Notes the numbers of a JSON text. If JavaScript cannot hold them all, returns the text with
    /// those hidden.
    pub(super) fn take_in(&mut self, json: &str) -> Option<String> {
        let mut hidden = String::new();
        let mut copied = 0;
        for literal in Literals::of(json) {
            let text = &json[literal.range.clone()];
            if !literal.quoted && !is_held(text) {
                let start =
                    literal.range.start - usize::from(json[copied..literal.range.start].ends_with('-'));
                hidden += &json[copied..start];
                if text.bytes().all(|byte| byte.is_ascii_digit()) {
                    hidden.extend(["[-", HIDDEN, ",\"", &json[start..literal.range.end], "\"]"]);
                    self.0.extend(doubtful(text, true).map(f64::to_bits));
                } else {
                    hidden += HIDDEN;
                }
                copied = literal.range.end;
            } else {
                self.0.extend(doubtful(text, literal.quoted).map(f64::to_bits));
            }
        }
        (copied > 0).then(|| hidden + &json[copied..])
    }

    /// Notes the long numbers in a routine's own strings.
    pub(super) fn take_in_source(&mut self, source: &str) {
        let strings = source.split(['"', '\'']).skip(1).step_by(2);
        let literals = strings.flat_map(|text| Literals::of(text).map(move |literal| &text[literal.range]));
        self.0.extend(literals.filter_map(|text| doubtful(text, true)).map(f64::to_bits));
    }

    /// Whether every number in a JSON text that a routine wrote can be trusted.
    pub(super) fn lets_out(&self, json: &str) -> bool {
        Literals::of(json).all(|literal| {
            doubtful(&json[literal.range], literal.quoted)
                .is_none_or(|float| (literal.quoted || float < UNSAFE) && self.0.contains(&float.to_bits()))
        })
    }
}

/// Whether JavaScript holds the first number in a text exactly, if there is one.
pub(super) fn holds_first(text: &str) -> bool {
    Literals::of(text).next().is_none_or(|literal| is_held(&text[literal.range]))
}

fn is_held(text: &str) -> bool {
    if is_short(text) {
        return true;
    }
    // What is no number is left to JavaScript's own parser.
    let Ok(float) = text.parse::<f64>() else { return true };
    float < UNSAFE && Decimal::printed(float) == Decimal::parse(text)
}

/// The float, if this may be how JavaScript printed one that it had rounded.
fn doubtful(text: &str, quoted: bool) -> Option<f64> {
    if is_short(text) || (quoted && text.contains(['e', 'E']) && !text.contains("e+")) {
        return None;
    }
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite() && *float >= LARGEST_FRACTION)?;
    let exact = Decimal::parse(text);
    let is_doubtful = if quoted {
        // `toFixed` and `BigInt` print all of a float's digits.
        float >= UNSAFE
            && (exact == Decimal::printed(float) || exact == Decimal::parse(&format!("{float:.0}")))
    } else {
        float >= LARGEST_WHOLE || (!exact.is_integer() && exact.significant_digits() >= RELIABLE_DIGITS)
    };
    is_doubtful.then_some(float)
}

fn is_short(text: &str) -> bool {
    text.len() <= RELIABLE_DIGITS && !text.contains(['e', 'E'])
}

/// A number in a JSON text, without its sign.
struct Literal {
    range: Range<usize>,
    /// Whether it is part of a string.
    quoted: bool,
}

struct Literals<'a> {
    bytes: &'a [u8],
    at: usize,
    quoted: bool,
}

impl<'a> Literals<'a> {
    fn of(json: &'a str) -> Self {
        Self { bytes: json.as_bytes(), at: 0, quoted: false }
    }

    /// Passes one of `marks` and the digits after it, if digits follow it.
    fn pass(&mut self, marks: &[&str]) {
        let rest = &self.bytes[self.at..];
        if let Some(mark) = marks.iter().find(|mark| rest.starts_with(mark.as_bytes())) {
            let digits = rest[mark.len()..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            if digits > 0 {
                self.at += mark.len() + digits;
            }
        }
    }
}

impl Iterator for Literals<'_> {
    type Item = Literal;

    fn next(&mut self) -> Option<Literal> {
        loop {
            match self.bytes.get(self.at)? {
                b'0'..=b'9' => break,
                b'"' => self.quoted = !self.quoted,
                b'\\' => self.at += 1,
                _ => {}
            }
            self.at += 1;
        }
        let start = self.at;
        self.pass(&[""]);
        self.pass(&["."]);
        self.pass(&["e+", "e-", "E+", "E-", "e", "E"]);
        Some(Literal { range: start..self.at, quoted: self.quoted })
    }
}
