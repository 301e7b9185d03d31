//! The exact value of a JSON number, whatever its spelling. All work is linear in its text.

use std::cmp::Ordering;

use serde_json::Number;

/// Beyond so many places before or after the point, a number is written with an exponent.
const MOST_PLACES: i64 = 40;

/// The value `0.DIGITS` × 10 to the power of `point`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Decimal {
    negative: bool,
    /// Neither the first nor the last is a zero, so zero has none.
    digits: Vec<u8>,
    point: i64,
}

impl Decimal {
    pub(crate) fn of(number: &Number) -> Self {
        Self::parse(number.as_str())
    }

    /// The shortest decimal that reads as this float, which is what JavaScript prints for it.
    pub(crate) fn printed(float: f64) -> Self {
        Self::parse(&format!("{float:e}"))
    }

    /// Reads a number's text. An exponent beyond 32 bits is taken for the nearest within them.
    pub(crate) fn parse(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let farthest = if exponent.starts_with('-') { i32::MIN } else { i32::MAX };
        let exponent = exponent.parse().unwrap_or(farthest);
        let decimals = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let all = mantissa.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0');
        let mut digits: Vec<u8> = all.skip_while(|digit| *digit == 0).collect();
        let point = digits.len() as i64 - decimals as i64 + i64::from(exponent);
        while digits.pop_if(|digit| *digit == 0).is_some() {}
        if digits.is_empty() {
            return Self::default();
        }
        Self { negative: text.starts_with('-'), digits, point }
    }

    /// This times ten to the `power`, with every digit.
    pub(crate) fn shifted(&self, power: i8) -> Option<Number> {
        if self.digits.is_empty() {
            return Some(0.into());
        }
        let point = self.point + i64::from(power);

        let digits: String = self.digits.iter().map(|digit| char::from(b'0' + digit)).collect();
        let places = point.unsigned_abs() as usize;
        let unsigned = match digits.split_at_checked(places) {
            _ if point.abs() > MOST_PLACES => format!("0.{digits}e{point}"),
            _ if point <= 0 => format!("0.{}{digits}", "0".repeat(places)),
            Some((whole, fraction)) if !fraction.is_empty() => format!("{whole}.{fraction}"),
            _ => format!("{digits:0<places$}"),
        };
        format!("{}{unsigned}", if self.negative { "-" } else { "" }).parse().ok()
    }

    pub(crate) fn significant_digits(&self) -> usize {
        self.digits.len()
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.last_place() >= 0
    }

    /// It is exact for a positive divisor of up to 37 digits, and false for any other.
    pub(crate) fn is_multiple_of(&self, divisor: &Self) -> bool {
        if !divisor.is_divisor() {
            return false;
        }
        let shift = self.last_place() - divisor.last_place();
        if shift < 0 {
            return self.digits.is_empty();
        }
        let modulus = divisor.digits.iter().fold(0, |sum, digit| sum * 10 + u128::from(*digit));
        // Further zeros change nothing: the modulus has fewer factors of two or five than it has bits.
        let zeros = std::iter::repeat_n(&0, shift.min(u128::BITS.into()) as usize);
        self.digits.iter().chain(zeros).fold(0, |rest, digit| (rest * 10 + u128::from(*digit)) % modulus) == 0
    }

    /// Whether [`is_multiple_of`](Self::is_multiple_of) can divide by it.
    pub(crate) fn is_divisor(&self) -> bool {
        !self.negative && (1..=37).contains(&self.digits.len())
    }

    /// The power of ten of its last digit.
    fn last_place(&self) -> i64 {
        self.point - self.digits.len() as i64
    }

    fn sign(&self) -> i8 {
        match (self.digits.is_empty(), self.negative) {
            (true, _) => 0,
            (false, true) => -1,
            (false, false) => 1,
        }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = self.point.cmp(&other.point).then_with(|| self.digits.cmp(&other.digits));
        self.sign().cmp(&other.sign()).then(if self.negative { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shift_keeps_every_digit() {
        let shifted = |text, power| Decimal::parse(text).shifted(power).map(|number| number.to_string());
        for (text, power, expected) in [
            ("1999", -2, "19.99"),
            ("19.99", 2, "1999"),
            ("-5", -3, "-0.005"),
            ("0.07", 2, "7"),
            ("1.5e1", 2, "1500"),
            ("50", -2, "0.5"),
            ("-0.0", 1, "0"),
            ("-3e-50", 2, "-0.3e-47"),
            ("1234567890123456789", -2, "12345678901234567.89"),
        ] {
            assert_eq!(shifted(text, power).as_deref(), Some(expected));
        }
    }

    #[test]
    fn spellings_of_one_value_are_equal_and_values_are_in_order() {
        let rising: [&[&str]; 8] = [
            &["-1e3", "-1000.0"],
            &["-0.5"],
            &["0", "-0", "0.000", "0e99"],
            &["1e-400"],
            &["0.05", "5E-2", "0.0500"],
            &["12345678901234567.88"],
            &["12345678901234567.89", "1234567890123456789e-2"],
            &["1e+17"],
        ];
        let all =
            rising.iter().enumerate().flat_map(|(rank, texts)| texts.iter().map(move |text| (rank, text)));
        for (rank, text) in all.clone() {
            for (other_rank, other) in all.clone() {
                assert_eq!(
                    Decimal::parse(text).cmp(&Decimal::parse(other)),
                    rank.cmp(&other_rank),
                    "{text} {other}"
                );
            }
        }
    }
}
