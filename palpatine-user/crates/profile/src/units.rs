//! Quantities as users type them and read them.
//!
//! The parsers fail with a message for the user, which shows the form that is accepted.

/// The nanoseconds in a second.
pub const SECOND: u64 = 1_000_000_000;
/// The nanoseconds in a day.
pub const DAY: u64 = 86_400 * SECOND;

/// The longest duration in nanoseconds. Adding a date to it still fits in 64 bits.
const CENTURY: f64 = 3.2e18;

/// Nanoseconds from `10ms`, `1.5s` or `1h30m`. Only `0` may go without a unit.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    if text.trim() == "0" {
        return Ok(0);
    }
    match sum_terms(text.trim()) {
        Some(total) if total < CENTURY => Ok(total.round() as u64),
        Some(_) => Err(format!("`{text}` is more than a century")),
        None => Err(format!(
            "`{text}` is not a duration; write a number and a unit (ns, us, ms, s, m, h or d), as in 10ms"
        )),
    }
}

/// The nanoseconds of one or more terms, each of which is a number and then a unit.
fn sum_terms(mut text: &str) -> Option<f64> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0.0;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        total += number.parse::<f64>().ok()? * nanoseconds_in(unit.trim())?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

fn nanoseconds_in(unit: &str) -> Option<f64> {
    match unit {
        "ns" => Some(1.0),
        "us" | "µs" => Some(1e3),
        "ms" => Some(1e6),
        "s" => Some(1e9),
        "m" | "min" => Some(60e9),
        "h" => Some(3600e9),
        "d" => Some(86_400e9),
        _ => None,
    }
}

/// Bytes from `512K`, `32M` or `1GiB`. The units are powers of 1024, however they are spelled.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let upper = text.trim().to_ascii_uppercase();
    let bare = upper.trim_end_matches('B').trim_end_matches('I');
    let units = [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)];
    let parsed = units.into_iter().find_map(|(unit, bytes)| {
        let number: u64 = bare.strip_suffix(unit)?.trim().parse().ok()?;
        number.checked_mul(bytes)
    });
    parsed.ok_or_else(|| format!("`{text}` is not a size; write a number and K, M or G, as in 64M"))
}

/// Writes a value in the largest of `units` that it reaches. They are sorted by their scale.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    // From this share of a unit on, three digits round up to it: 999.9 ms reads 1.00 s.
    const ROUNDS_UP: f64 = 0.9995;
    let reached = units.iter().rfind(|(scale, _)| value.abs() >= scale * ROUNDS_UP);
    let (scale, unit) = reached.unwrap_or(&units[0]);
    format!("{}{unit}", significant(value / scale))
}

/// A number with about three significant digits and at most four decimals: `123`, `12.3`, `0.12`.
pub fn significant(value: f64) -> String {
    // A value gets one decimal for each of these that it is below.
    const LIMITS: [f64; 4] = [99.95, 9.995, 0.0995, 0.00995];
    if value == 0.0 {
        return "0".into();
    }
    let decimals = LIMITS.into_iter().filter(|limit| value.abs() < *limit).count();
    format!("{value:.decimals$}")
}

/// A duration with its unit, as in `7.09 s`. Minutes begin at ten, so 90 s stay seconds.
pub fn duration(nanoseconds: f64) -> String {
    const UNITS: [(f64, &str); 7] = [
        (1.0, " ns"),
        (1e3, " µs"),
        (1e6, " ms"),
        (1e9, " s"),
        (60e9, " min"),
        (3600e9, " h"),
        (86_400e9, " d"),
    ];
    if (59e9..600e9).contains(&nanoseconds) {
        return format!("{} s", significant(nanoseconds / 1e9));
    }
    scaled(nanoseconds, &UNITS)
}

/// A size in powers of 1000, as in `41.3 KB`.
pub fn size(bytes: u64) -> String {
    if bytes < 1000 {
        format!("{bytes} B")
    } else {
        scaled(bytes as f64, &[(1e3, " KB"), (1e6, " MB"), (1e9, " GB")])
    }
}

/// A whole number with its thousands set apart, as in `5,120`.
pub fn grouped(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A count with a noun whose plural ends in s, as in `1 window` and `2 windows`.
pub fn plural(count: usize, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", grouped(count as u64))
}

/// A count in a few characters: in full below a million, and from there on as in `2.56 G`.
pub fn count(value: f64) -> String {
    match value {
        0.0..1e6 if value >= 100.0 || value.fract() == 0.0 => grouped(value.round() as u64),
        _ => scaled(value, &[(1.0, ""), (1e6, " M"), (1e9, " G"), (1e12, " T"), (1e15, " P")]),
    }
}

/// A share from 0 to 1 as a percentage, which reads `100.0%` only if the share is whole.
pub fn percent(share: f64) -> String {
    let percent = if (0.999..1.0).contains(&share) { 99.9 } else { share * 100.0 };
    format!("{percent:.1}%")
}

/// Two lower-case hexadecimal digits for each byte, as a build id is written.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(
            ["10ms", "1.5s", "1h30m", "0", "2 min"].map(|t| parse_duration(t).unwrap()),
            [10_000_000, 1_500_000_000, 5_400_000_000_000, 0, 120_000_000_000]
        );
        for wrong in ["10", "", "ms", "-1s", "1..2s", "5 parsecs", "99999999999d"] {
            assert!(parse_duration(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn quantities_read_well() {
        assert_eq!(
            [duration(7.094e9), duration(999.9e6), duration(0.0)],
            ["7.09 s", "1.00 s", "0 ns"]
        );
        assert_eq!(
            [count(5120.0), count(2.56e9), size(41_300), percent(0.99999)],
            ["5,120", "2.56 G", "41.3 KB", "99.9%"]
        );
        assert_eq!(
            (parse_size("32M"), parse_size("1gib"), parse_size("7").is_err()),
            (Ok(32 << 20), Ok(1 << 30), true)
        );
    }
}
