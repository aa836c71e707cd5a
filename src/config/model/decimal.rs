//! Numbers as JSON writes them, compared with no rounding.

use std::cmp::Ordering;
use std::fmt;

/// `sign × 0.digits × 10^exponent`. Equal numbers are equal however they were written.
#[derive(Debug, Clone)]
pub(crate) struct Decimal {
    sign: i8,
    exponent: i128,
    /// With no zero first or last.
    digits: String,
    written: String,
}

impl Decimal {
    /// `text` must be a JSON number.
    pub(crate) fn new(text: &str) -> Self {
        let unsigned = text.trim_start_matches('-');
        let (mantissa, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        // A power that does not fit is far past any number in an attempt file.
        let furthest = match power.starts_with('-') {
            true => i64::MIN,
            false => i64::MAX,
        };
        let power = i128::from(power.parse().unwrap_or(furthest));
        let all = [whole, fraction].concat();
        let digits = all.trim_start_matches('0');
        let exponent = power + digits.len() as i128 - fraction.len() as i128;
        Self {
            sign: match digits {
                "" => 0,
                _ if text.starts_with('-') => -1,
                _ => 1,
            },
            exponent,
            digits: digits.trim_end_matches('0').to_owned(),
            written: text.to_owned(),
        }
    }

    /// `None` if the float may not be the number that was written.
    pub(in crate::config) fn of_float(number: f64) -> Option<Self> {
        let decimal = (number.abs() < 1e15).then(|| Self::new(&number.to_string()));
        decimal.filter(|decimal| decimal.digits.len() <= f64::DIGITS as usize)
    }

    /// Whether an attempt file in TOML that spells it as JSON does means exactly this number.
    pub(crate) fn fits_toml(&self) -> bool {
        let as_float = self.written.parse().ok().and_then(Self::of_float);
        self.written.parse::<i64>().is_ok() || as_float.as_ref() == Some(self)
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.sign == 0 || self.exponent >= self.digits.len() as i128
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(match self.sign {
            0 => Ordering::Equal,
            1 => size,
            _ => size.reverse(),
        })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
