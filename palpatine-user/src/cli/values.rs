//! Reads the values of flags that several commands have.

use palpatine_profile::units::{parse_duration, parse_size};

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
