//! Numbers as different countries write them.

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Decimal {
    Point,
    Comma,
}

fn is_spacer(c: char) -> bool {
    matches!(c, '\'' | '’' | ' ' | '\u{a0}' | '\u{202f}' | '\u{2009}')
}

impl Decimal {
    fn marks(self) -> (char, char) {
        if self == Self::Point { ('.', ',') } else { (',', '.') }
    }

    /// Digits may be grouped in threes, or in the Indian way.
    pub fn parse(self, text: &str) -> Option<f64> {
        let (decimal, grouping) = self.marks();
        let text = text.trim();
        let (text, scale) =
            text.strip_suffix('%').map_or((text, 1.0), |rest| (rest.trim_end(), 0.01));
        let (digits, sign) = text
            .strip_prefix(['-', '−'])
            .map_or((text.trim_start_matches('+'), 1.0), |rest| (rest, -1.0));
        let (mantissa, exponent) = digits.split_at(digits.find(['e', 'E']).unwrap_or(digits.len()));
        let (whole, fraction) = mantissa.split_once(decimal).unwrap_or((mantissa, ""));
        let groups: Vec<&str> = whole.split(|c| c == grouping || is_spacer(c)).collect();
        let is_grouped_well = match &groups[..] {
            [first, middle @ .., last] => {
                (1..=3).contains(&first.len())
                    && !first.starts_with('0')
                    && last.len() == 3
                    && middle.iter().all(|group| matches!(group.len(), 2 | 3))
            }
            _ => true,
        };
        let is_digits = |part: &&str| part.bytes().all(|byte| byte.is_ascii_digit());
        let is_number = is_grouped_well
            && groups.iter().chain([&fraction]).all(is_digits)
            && whole.len() + fraction.len() != 0;
        let value: f64 = is_number
            .then(|| format!("0{}.{fraction}{exponent}", groups.concat()).parse().ok())
            .flatten()?;
        Some(sign * scale * value).filter(|value| value.is_finite())
    }

    /// The only mark with which `text` is a number, if there is just one.
    pub fn shown_by(text: &str) -> Option<Self> {
        match [Self::Point, Self::Comma].map(|mark| mark.parse(text).is_some()) {
            [true, false] => Some(Self::Point),
            [false, true] => Some(Self::Comma),
            _ => None,
        }
    }
}

/// A count in perf's output. It never has three decimals, so `1.234` and `1,234` are both whole.
pub fn perf_number(text: &str) -> Option<f64> {
    let readings = [Decimal::Point, Decimal::Comma].into_iter().filter_map(|mark| mark.parse(text));
    readings.filter(|_| !text.ends_with('%') && !text.contains(' ')).reduce(f64::max)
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
