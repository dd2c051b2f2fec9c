//! Numbers as different countries write them. perf and spreadsheets both follow the user's locale.

/// The decimal mark. Whichever of the two it isn't may group digits.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Decimal {
    /// `1,234.5`.
    Point,
    /// `1.234,5`.
    Comma,
}

/// Whether a character groups digits with either decimal mark: an apostrophe or a kind of space.
fn is_neutral_separator(c: char) -> bool {
    matches!(c, '\'' | '’' | ' ' | '\u{a0}' | '\u{202f}' | '\u{2009}')
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the parts between separators are in threes, or in the Indian way, as in `1,23,45,678`.
fn is_grouped_well(groups: &[&str]) -> bool {
    let [first, middle @ .., last] = groups else { return true };
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && middle.iter().all(|group| matches!(group.len(), 2 | 3))
        && last.len() == 3
}

impl Decimal {
    fn mark(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    fn is_group_separator(self, c: char) -> bool {
        (matches!(c, '.' | ',') && c != self.mark()) || is_neutral_separator(c)
    }

    /// A finite number, which may have a sign, grouped digits and an exponent. `50%` is 0.5.
    pub fn parse(self, text: &str) -> Option<f64> {
        let text = text.trim();
        let (text, scale) = match text.strip_suffix('%') {
            Some(percentage) => (percentage.trim_end(), 0.01),
            None => (text, 1.0),
        };
        let value = match text.strip_prefix(['-', '−']) {
            Some(magnitude) => -self.parse_magnitude(magnitude)?,
            None => self.parse_magnitude(text.trim_start_matches('+'))?,
        };
        value.is_finite().then_some(scale * value)
    }

    /// A number without its sign. It is spelled again in Rust's way and parsed as that, so that
    /// every locale's spelling rounds to the same float.
    fn parse_magnitude(self, text: &str) -> Option<f64> {
        let (mantissa, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
        let (whole, fraction) = mantissa.split_once(self.mark()).unwrap_or((mantissa, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let groups: Vec<&str> = whole.split(|c| self.is_group_separator(c)).collect();
        if !is_grouped_well(&groups) || !groups.iter().copied().chain([fraction]).all(is_digits) {
            return None;
        }
        format!("0{}.{fraction}{exponent}", groups.concat()).parse().ok()
    }

    /// The only mark with which `text` is a number, if there is just one.
    pub fn shown_by(text: &str) -> Option<Self> {
        match (Self::Point.parse(text), Self::Comma.parse(text)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }
}

/// A count in perf's output, in any locale.
///
/// perf never prints three decimals, so `1.234` and `1,234` are both whole: of two readings the
/// larger is right. But digits before an exponent, as in a spreadsheet's `3.026E+01`, aren't grouped.
pub fn perf_number(text: &str) -> Option<f64> {
    let choose = if text.contains(['e', 'E']) { f64::min } else { f64::max };
    readings(text).reduce(choose)
}

/// An amount with a unit in the output of `perf stat -x`, which groups no digits. A spreadsheet
/// drops zeros at the end, so there `1.234` has three decimals, unless the other reading is nearer
/// to the `expected` amount.
pub fn ungrouped_amount(text: &str, expected: Option<f64>) -> Option<f64> {
    let distance = |value: &f64| expected.map_or(*value, |expected| (value / expected).ln().abs());
    let has_exponent = text.contains(['e', 'E']);
    if has_exponent {
        return perf_number(text);
    }
    readings(text).min_by(|a, b| distance(a).total_cmp(&distance(b)))
}

/// What one word can mean with either decimal mark.
fn readings(text: &str) -> impl Iterator<Item = f64> {
    let is_plain = !text.ends_with('%') && !text.contains(' ');
    let marks = [Decimal::Point, Decimal::Comma].into_iter().filter(move |_| is_plain);
    marks.filter_map(move |mark| mark.parse(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_country_reads_right() {
        for (text, value) in [
            ("1,85,43,64,49,865", 185_436_449_865.0),
            ("1.234.567", 1_234_567.0),
            ("1.234,56", 1234.56),
            ("90,023", 90_023.0),
            ("90.023", 90_023.0),
            ("50,81", 50.81),
            ("1’234.5", 1234.5),
            ("87398.919621", 87_398.919_621),
            ("3.026E+01", 30.26),
            ("3,026e1", 30.26),
        ] {
            assert_eq!(perf_number(text), Some(value), "{text}");
        }
        assert_eq!(
            ["", "-", "e5", "1.2.3", "12,34,5", "nan", "1e999", "r01d1"].map(perf_number),
            [None; 8]
        );
        assert_eq!(
            ["0,100", "1,5E+09", "1.234", "12"].map(Decimal::shown_by),
            [Some(Decimal::Comma), Some(Decimal::Comma), None, None]
        );
    }
}
