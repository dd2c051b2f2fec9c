//! Quantities as users type them and read them.

pub const SECOND: u64 = 1_000_000_000;

/// Nanoseconds from `10ms`, `1.5s` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    const CENTURY: f64 = 3.2e18;
    let wrong = || {
        format!(
            "`{text}` is not a duration; write a number and a unit (ns, us, ms, s, m, h or d), as in 10ms"
        )
    };
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) = (text.trim(), 0.0);
    if rest == "0" {
        return Ok(0);
    }
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_number(c)).ok_or_else(wrong)?);
        let unit;
        (unit, rest) = after.split_at(after.find(is_number).unwrap_or(after.len()));
        let scale = match unit.trim() {
            "ns" => 1.0,
            "us" | "µs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" | "min" => 60e9,
            "h" => 3600e9,
            "d" => 86_400e9,
            _ => return Err(wrong()),
        };
        total += number.parse::<f64>().map_err(|_| wrong())? * scale;
        if rest.is_empty() {
            return if total < CENTURY {
                Ok(total.round() as u64)
            } else {
                Err(format!("`{text}` is more than a century"))
            };
        }
    }
}

/// Bytes from `512K`, `32M` or `1GiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let upper = text.trim().to_ascii_uppercase();
    let bare = upper.trim_end_matches('B').trim_end_matches('I');
    let parsed = [('K', 10), ('M', 20), ('G', 30)].into_iter().find_map(|(unit, bits)| {
        bare.strip_suffix(unit)?.trim().parse::<u64>().ok()?.checked_mul(1 << bits)
    });
    parsed.ok_or_else(|| format!("`{text}` is not a size; write a number and K, M or G, as in 64M"))
}

/// Three significant digits, and the unit that goes with them.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (scale, unit) =
        units.iter().rev().find(|(scale, _)| value.abs() >= scale * 0.9995).unwrap_or(&units[0]);
    format!("{}{unit}", significant(value / scale))
}

pub fn significant(value: f64) -> String {
    let decimals =
        [99.95, 9.995, 0.0995, 0.00995].iter().take_while(|limit| value.abs() < **limit).count();
    if value == 0.0 { "0".into() } else { format!("{value:.decimals$}") }
}

pub fn duration(nanoseconds: f64) -> String {
    if (59e9..600e9).contains(&nanoseconds) {
        return format!("{} s", significant(nanoseconds / 1e9));
    }
    scaled(
        nanoseconds,
        &[
            (1.0, " ns"),
            (1e3, " µs"),
            (1e6, " ms"),
            (1e9, " s"),
            (60e9, " min"),
            (3600e9, " h"),
            (86_400e9, " d"),
        ],
    )
}

pub fn size(bytes: u64) -> String {
    if bytes < 1000 {
        format!("{bytes} B")
    } else {
        scaled(bytes as f64, &[(1e3, " KB"), (1e6, " MB"), (1e9, " GB")])
    }
}

/// A whole number with its thousands set apart.
pub fn grouped(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as u64), if count == 1 { "" } else { "s" })
}

/// A count in a few characters.
pub fn count(value: f64) -> String {
    match value {
        0.0..1e6 if value >= 100.0 || value.fract() == 0.0 => grouped(value.round() as u64),
        _ => scaled(value, &[(1.0, ""), (1e6, " M"), (1e9, " G"), (1e12, " T"), (1e15, " P")]),
    }
}

/// A share, which reads 100% only if it is whole.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", if (0.999..1.0).contains(&share) { 99.9 } else { share * 100.0 })
}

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
