//! Numbers as profilers write them, and as spreadsheets write them back.

use anyhow::{Result, anyhow, bail};

const SPACES: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// An id, a size or a timestamp. `delimiter` is the file's: with commas, no comma is a decimal mark.
pub fn whole(text: &str, delimiter: u8) -> Result<u64> {
    if let Ok(number) = text.parse() {
        return Ok(number);
    }
    let not_whole = || anyhow!("not a whole number from 0 to 2^64");
    // Spreadsheets have two ways to keep a long number as text.
    let text = text
        .trim_start_matches(['\'', '=', '"'])
        .trim_end_matches('"');
    if let Some(digits) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        return u64::from_str_radix(digits, 16).map_err(|_| not_whole());
    }
    if let Some((mantissa, Ok(exponent))) = text
        .split_once(['e', 'E'])
        .map(|(left, right)| (left, right.parse::<usize>()))
    {
        let (first, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
        first.parse::<u64>().map_err(|_| not_whole())?;
        let Some((digits, rest)) = fraction.split_at_checked(exponent) else {
            bail!(
                "a spreadsheet has rounded this number, and its digits are lost; use the profiler's own file"
            );
        };
        let is_whole = rest.bytes().all(|digit| digit == b'0');
        return format!("{first}{digits}")
            .parse()
            .ok()
            .filter(|_| is_whole)
            .ok_or_else(not_whole);
    }
    let (mut digits, fraction) = text.rsplit_once(['.', ',']).unwrap_or((text, ""));
    if fraction.len() == 3 && ungrouped(text).is_some() {
        let may_be_decimal = digits.len() <= 3 && (text.contains('.') || delimiter != b',');
        if fraction == "000" && may_be_decimal {
            bail!("this may be {digits} or {digits}000; save the file without digit grouping");
        }
        digits = text;
    } else if fraction.bytes().any(|digit| digit != b'0') {
        return Err(not_whole());
    }
    let digits = ungrouped(digits).unwrap_or_else(|| digits.to_owned());
    digits.parse().map_err(|_| not_whole())
}

/// A counter's value.
pub fn real(text: &str, delimiter: u8) -> Result<f64> {
    let number = text.parse::<f64>().or_else(|_| {
        let text = text.replace(SPACES, "");
        let plain = match (ungrouped(&text), text.rsplit_once(['.', ','])) {
            (Some(_), Some((first, _))) if first.len() <= 3 && delimiter != b',' => {
                bail!("its comma may be a decimal mark or may group digits; save the file with decimal points")
            }
            (Some(digits), _) => digits,
            (None, Some((first, fraction))) => format!("{}.{fraction}", ungrouped(first).as_deref().unwrap_or(first)),
            (None, None) => text,
        };
        plain.parse().map_err(|_| anyhow!("not a number"))
    })?;
    if !number.is_finite() {
        bail!("not a finite number");
    }
    Ok(number)
}

/// The digits of `1,234,567`, with any one kind of separator.
fn ungrouped(text: &str) -> Option<String> {
    let separator = text.chars().find(|character| !character.is_ascii_digit())?;
    let mut groups = text.split(separator);
    let first = groups.next()?;
    let is_grouped = (SPACES.contains(&separator) || ['.', ','].contains(&separator))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups
            .all(|group| group.len() == 3 && group.bytes().all(|digit| digit.is_ascii_digit()));
    is_grouped.then(|| text.replace(separator, ""))
}

/// Notices timestamps that have been through a spreadsheet, which keeps 15 digits and zeroes the rest.
#[derive(Default)]
pub struct Rounding {
    rounded: u64,
    any_exact: bool,
}

impl Rounding {
    pub fn see(&mut self, time: u64) {
        if time >= 10_u64.pow(15) && !self.any_exact {
            self.any_exact = !time.is_multiple_of(10_u64.pow(time.ilog10() - 14));
            self.rounded += 1;
        }
    }

    /// By chance, that happens to one file in a million.
    pub fn is_likely(&self) -> bool {
        !self.any_exact && self.rounded >= 6
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_read_in_every_exact_spelling() {
        for text in [
            "1234567",
            "1234567.0",
            "1234567,00",
            "1234567.000",
            "1,234,567",
            "1.234.567",
            "1 234 567",
            "1'234'567",
            "1,234,567.00",
            "1.234567E+6",
            "1,2345670e6",
            "0x12d687",
            "'1234567",
            "=\"1234567\"",
        ] {
            assert_eq!(whole(text, b';').unwrap(), 1_234_567, "{text}");
        }
        assert_eq!(whole("1,000", b',').unwrap(), 1000);
        assert_eq!(whole("1.024", b';').unwrap(), 1024);
    }

    #[test]
    fn other_spellings_are_refused_with_their_cause() {
        for (text, cause) in [
            ("1.52011E+15", "spreadsheet has rounded"),
            ("2E+15", "spreadsheet has rounded"),
            ("1.000", "may be 1 or 1000"),
            ("12.5", "not a whole number"),
            ("1.25e1", "not a whole number"),
            ("-3", "not a whole number"),
            ("n/a", "not a whole number"),
            ("99999999999999999999", "not a whole number"),
        ] {
            assert!(
                whole(text, b';').unwrap_err().to_string().contains(cause),
                "{text}"
            );
        }
    }

    #[test]
    fn counter_values_take_either_decimal_mark() {
        for text in [
            "1234.5",
            "1234,5",
            "1.234,5",
            "1,234.5",
            "1 234,500000",
            "1.2345e+03",
            "1,2345E+03",
        ] {
            assert_eq!(real(text, b';').unwrap(), 1234.5, "{text}");
        }
        assert_eq!(real("1,234", b',').unwrap(), 1234.0);
        assert_eq!(real("0,125", b';').unwrap(), 0.125);
        assert!(real("1,234", b';').is_err() && real("nan", b',').is_err());
    }
}
