//! Reads the values of flags that several commands have.

use palpatine_profile::units::{parse_duration, parse_size};

/// A percentage must be below this.
const MAX_PERCENT: f64 = 1e6;

pub fn parse_interval(text: &str) -> Result<u64, String> {
    let interval = parse_duration(text)?;
    if interval >= 1_000_000 { Ok(interval) } else { Err("the shortest interval is 1ms".into()) }
}

pub fn parse_span(text: &str) -> Result<u64, String> {
    let span = parse_duration(text)?;
    if span != 0 { Ok(span) } else { Err("it must be longer than 0".into()) }
}

pub fn parse_table_memory(text: &str) -> Result<u64, String> {
    let size = parse_size(text)?;
    if (4 << 10..=2 << 30).contains(&size) { Ok(size) } else { Err("choose from 4K to 2G".into()) }
}

pub fn parse_max_threads(text: &str) -> Result<u32, String> {
    // No kernel has more thread ids than this.
    let count = text.parse().ok().filter(|count| (1..=1 << 22).contains(count));
    count.ok_or_else(|| "choose from 1 to 4194304".into())
}

/// Reads a percentage such as `5%` as a ratio. The sign is required, since `0.5` could mean either.
pub fn parse_percent(text: &str) -> Result<f64, String> {
    match text.strip_suffix('%').map(|number| number.trim().parse()) {
        Some(Ok(percent @ 0.0..MAX_PERCENT)) => Ok(percent / 100.0),
        _ => Err("write a percentage with its sign, as in 5%".into()),
    }
}

/// Parses an option's value that has to be finite and above 0.
pub fn parse_limit(text: &str) -> Result<f64, String> {
    match text.parse::<f64>() {
        Ok(limit) if limit > 0.0 && limit.is_finite() => Ok(limit),
        _ => Err("write a number above 0, such as 0.3".into()),
    }
}

/// Splits `LABEL=VALUE` at its first `=`.
pub fn parse_filter(text: &str) -> Result<(String, String), String> {
    let (label, value) = text.split_once('=').ok_or("write LABEL=VALUE, as in process=lmp")?;
    Ok((label.to_owned(), value.to_owned()))
}
