//! `perf stat`'s default style: `[TIME] [OWNER] COUNT [UNIT] EVENT [CGROUP] [# METRIC] [(SHARE%)]`.

use super::line::{
    Count, Line, Notation, add_cgroup, is_common_event, parse_percentage, take_owner, take_time,
};

/// The words that are known to be units. Any other word after a count is its event.
const UNITS: [&str; 10] = ["msec", "ns", "us", "Joules", "MiB", "MB", "Bytes", "C", "rpm", "Watts"];

/// `None` if the line holds no count.
pub fn parse(line: &str) -> Option<Line> {
    // This makes `<not counted>` one word.
    let line = line.replace("<not ", "<not_");
    let before_remarks = line.split(" #").next()?.split(" (").next()?.split(" [").next()?;
    let words: Vec<&str> =
        before_remarks.split([' ', '\t']).filter(|word| !word.is_empty()).collect();

    let mut fields = &words[..];
    let time = take_time(&mut fields);
    let mut owner = take_owner(&mut fields)?;
    let count = Count::parse(fields.split_off_first()?)?;
    let unit = match *fields {
        // The closing lines, such as `1.5 seconds user`, and the lines of metrics.
        ["seconds" | "metric", ..] => return None,
        [unit, _, ..] if UNITS.contains(&unit) => fields.split_off_first()?,
        _ if line.contains("(msec)") => "msec",
        _ => "",
    };
    let event = fields.split_off_first()?.to_string();
    match *fields {
        [] => {}
        [cgroup] => add_cgroup(&mut owner, cgroup),
        // More words than a cgroup's name make it the program's own output.
        _ => return None,
    }
    let has_decimals = count.value().is_some_and(|value| value.fract() != 0.0);
    Line { time, owner, event, count, running: None, share: trailing_share(&line) }
        .normalized(Notation { unit, has_decimals })
}

/// Whether a line that [`parse`] refuses has the words of a count, and isn't that of a metric.
pub fn is_like_count(line: &str) -> bool {
    match line.split_once(" #") {
        Some((before_metric, _)) => is_common_event(before_metric),
        None => line.split_whitespace().count() >= 2,
    }
}

/// The `(22.22%)` at the end of a line, which perf prints for an event that was multiplexed.
pub fn trailing_share(line: &str) -> Option<f64> {
    let last = line.split_whitespace().next_back()?;
    if last.starts_with(['(', '[']) && last.contains('%') { parse_percentage(last) } else { None }
}
