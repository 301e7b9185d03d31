//! An exact amount in some unit, such as `0.25 EUR`.

use std::{fmt, str::FromStr};

use crate::{Invalid, forms::text_encodings};

/// Enough for the price of one model token.
const DECIMALS: usize = 12;
const ONE: u128 = 10_u128.pow(DECIMALS as u32);
/// The most digits before the point in a price. A hundred billion such prices still add up exactly.
const PRICE_DIGITS: usize = 15;
/// The same in a sum, which fills a `u128`.
const SUM_DIGITS: usize = 26;
/// Room for the name of a currency, or a word such as `credits`.
const LONGEST_UNIT: usize = 16;

/// A decimal number that is exact and not negative. In JSON it is a string.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(u128);

/// An amount and its unit. As text, and in JSON, it is such as `"0.25 EUR"`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Price {
    amount: Amount,
    unit: String,
}

impl Amount {
    /// The sum, which stops at the largest amount.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    fn parse(text: &str, most_digits: usize) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let is_number = |digits: &str, most: usize| {
            (1..=most).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit())
        };
        if !is_number(whole, most_digits) || !is_number(fraction, DECIMALS) {
            return None;
        }
        format!("{whole}{fraction:0<DECIMALS$}").parse().ok().map(Self)
    }
}

impl Price {
    /// How much.
    pub fn amount(&self) -> Amount {
        self.amount
    }

    /// Of what. Units are equal only if they are spelt alike, and none is converted.
    pub fn unit(&self) -> &str {
        &self.unit
    }

    /// Whether its amount is zero.
    pub fn is_free(&self) -> bool {
        self.amount == Amount::default()
    }

    /// Whether it is in the unit of `limit`, and no more than that.
    pub fn is_within(&self, limit: &Self) -> bool {
        self.unit == limit.unit && self.amount <= limit.amount
    }

    /// The sum of some prices, unless there are none or their units differ.
    pub fn total<'a>(prices: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut prices = prices.into_iter();
        let mut total = prices.next()?.clone();
        for price in prices {
            if price.unit != total.unit {
                return None;
            }
            total.amount = total.amount.plus(price.amount);
        }
        Some(total)
    }
}

impl FromStr for Amount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, SUM_DIGITS).ok_or_else(|| Invalid::text(text, "is not an amount, such as 0.25"))
    }
}

impl FromStr for Price {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |rule: &str| Invalid::text(text, format_args!("is not a price: {rule}"));
        let words: Vec<&str> = text.split_whitespace().take(3).collect();
        let [amount, unit] = words[..] else {
            return Err(invalid(r#"write an amount and a unit, such as "0.25 EUR""#));
        };
        let amount = Amount::parse(amount, PRICE_DIGITS).ok_or_else(|| {
            invalid(
                "its amount comes first, with up to 15 digits before a point and 12 after it, and no sign",
            )
        })?;
        let is_unit = unit.len() <= LONGEST_UNIT
            && unit.starts_with(|first: char| first.is_ascii_alphabetic())
            && unit.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !is_unit {
            return Err(invalid("its unit is a word of up to 16 ASCII letters and digits, such as EUR"));
        }
        Ok(Self { amount, unit: unit.into() })
    }
}

/// A fraction has at least two digits, as money is written.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.0 / ONE;
        let fraction = format!("{:0DECIMALS$}", self.0 % ONE);
        match fraction.trim_end_matches('0') {
            "" => write!(f, "{whole}"),
            digits => write!(f, "{whole}.{digits:0<2}"),
        }
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.amount, self.unit)
    }
}

crate::text_forms!(Amount);
text_encodings!(Price);

#[cfg(test)]
mod tests {
    use super::*;

    fn price(text: &str) -> Price {
        text.parse().unwrap()
    }

    #[test]
    fn sums_are_exact() {
        let total = |texts: [&str; 2]| Price::total(&texts.map(price)).map(|total| total.to_string());
        assert_eq!(total(["0.1 EUR", "0.2 EUR"]).unwrap(), "0.30 EUR");
        assert_eq!(total(["0.5 EUR", "1.50 EUR"]).unwrap(), "2 EUR");
        assert_eq!(
            total(["999999999999999 x", "0.000000000001 x"]).unwrap(),
            "999999999999999.000000000001 x"
        );
        assert_eq!(total(["1 EUR", "1 USD"]), None);
    }

    #[test]
    fn a_limit_covers_only_its_own_unit() {
        assert!(price("0.250 EUR").is_within(&price("0.25 EUR")));
        assert!(!price("0.250000000001 EUR").is_within(&price("0.25 EUR")));
        assert!(!price("1 USD").is_within(&price("9 EUR")));
    }

    #[test]
    fn nothing_is_rounded_or_guessed() {
        let too_fine = "0.0000000000001 EUR";
        for text in
            ["", "1", "EUR 1", "-1 EUR", "+1 EUR", "1e3 EUR", "1,5 EUR", ".5 EUR", "1 €", "1 =A", too_fine]
        {
            assert!(text.parse::<Price>().is_err(), "{text}");
        }
    }
}
