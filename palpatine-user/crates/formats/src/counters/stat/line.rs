//! One line of `perf stat` output, in any of its styles.

use serde_json::Value;

use super::numbers::{Decimal, perf_number};

#[derive(Debug)]
pub enum Style {
    Text,
    /// With `-x`.
    Separated(String),
    Json,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Count {
    Value(f64),
    NotCounted,
    NotSupported,
}

#[derive(Debug)]
pub struct Line {
    /// The interval's end, in seconds.
    pub time: Option<f64>,
    /// A CPU, core, socket or thread, and a cgroup. Empty for the whole target.
    pub owner: String,
    pub event: String,
    pub count: Count,
    /// Nanoseconds that it counted for, and their share of those that it was enabled for.
    pub running: Option<f64>,
    pub share: Option<f64>,
}

fn count(field: &str) -> Option<Count> {
    match field {
        "<not counted>" | "<not_counted>" => Some(Count::NotCounted),
        "<not supported>" | "<not_supported>" => Some(Count::NotSupported),
        _ => perf_number(field).map(Count::Value),
    }
}

fn is_name(field: &str) -> bool {
    field.starts_with(|c: char| c.is_alphanumeric() || c == '_') && count(field).is_none()
}

fn percentage(field: &str) -> Option<f64> {
    Some(perf_number(field.trim_matches(['(', ')', '[', ']', '%', ' ']))? / 100.0)
}

/// Whether perf writes the number of CPUs after this owner, as in `S0-D0-C1` and `N0`.
fn is_aggregate(owner: &str) -> bool {
    owner
        .split('-')
        .all(|part| part.trim_start_matches(['S', 'D', 'C', 'N', 'L', 'I']).parse::<u32>().is_ok())
}

fn is_owner(field: &str) -> bool {
    let is_numbered = field
        .strip_prefix("CPU")
        .or_else(|| Some(field.rsplit_once('-')?.1))
        .is_some_and(|number| number.parse::<u32>().is_ok());
    count(field).is_none() && (is_numbered || is_aggregate(field))
}

impl Style {
    /// The style in which most of the first lines are counts.
    pub fn detect(lines: &[&str]) -> Option<Self> {
        let has = |start: &str| lines.iter().any(|line| line.trim_start().starts_with(start));
        if has("{") && lines.iter().any(|line| Self::Json.parse(line).is_some()) {
            return Some(Self::Json);
        }
        let is_heading = |line: &&str| {
            line.starts_with('#') && line.contains(" counts ") && line.contains("events")
        };
        if has("Performance counter stats") || lines.iter().any(is_heading) {
            return Some(Self::Text);
        }
        let filled: Vec<&str> = lines
            .iter()
            .copied()
            .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
            .take(60)
            .collect();
        let runs = filled.iter().flat_map(|line| {
            line.trim().split(|c: char| c.is_alphanumeric() || c == '<' || c == '>')
        });
        let mut separators: Vec<&str> =
            runs.filter(|run| (1..=8).contains(&run.len()) && *run != ".").collect();
        // A comma may be a decimal mark, so it goes last and loses ties.
        separators.sort_by_key(|separator| (*separator == ",", separator.len(), *separator));
        separators.dedup();
        let styles = separators
            .into_iter()
            .map(|separator| Self::Separated(separator.into()))
            .chain([Self::Text]);
        // A table's row can look like a count, but it has a header and few columns of names.
        let score = |style: &Self| {
            let parsed: Vec<Line> = filled.iter().filter_map(|line| style.parse(line)).collect();
            let is_table = filled.first().is_some_and(|first| style.parse(first).is_none())
                && !parsed.iter().any(|line| line.share.is_some() || is_known(&line.event));
            if is_table {
                0
            } else {
                parsed.iter().map(|line| 2 + usize::from(line.running.is_some())).sum()
            }
        };
        let best = styles
            .map(|style| (score(&style), style))
            .reduce(|best, next| if next.0 > best.0 { next } else { best })?;
        (best.0 != 0 && best.0 >= filled.len()).then_some(best.1)
    }

    /// `None` if the line holds no count.
    pub fn parse(&self, line: &str) -> Option<Line> {
        let line = line.trim_matches([' ', '\r']);
        match self {
            Self::Json => json(line),
            _ if line.starts_with('#') => None,
            Self::Text => text(line),
            Self::Separated(separator) => separated(line, separator),
        }
    }
}

fn is_known(event: &str) -> bool {
    ["cycles", "instructions", "clock", "faults", "misses", "switches"]
        .iter()
        .any(|word| event.contains(word))
}

/// Takes the time and the owner from the start of a line, and leaves the count and what follows.
fn start<'a, 'b>(fields: &'a [&'b str]) -> Option<(Option<f64>, String, &'a [&'b str])> {
    let (mut time, mut owner, mut rest) = (None, String::new(), fields);
    if let [first, second, third, ..] = rest
        && (count(second).is_some() || is_owner(second) && count(third).is_some())
        // With a decimal comma in `-x,` output, `50,81,msec` is one count.
        && (first.contains(['.', ',']) || second.len() != 2 || !is_name(third) || is_owner(second))
    {
        time = Decimal::Point
            .parse(first)
            .filter(|_| !first.contains(','))
            .or_else(|| Decimal::Comma.parse(first));
        rest = &rest[usize::from(time.is_some())..];
    }
    if is_owner(rest.first()?) {
        owner = rest[0].to_owned();
        rest = rest.get(1 + usize::from(is_aggregate(&owner))..)?;
    }
    Some((time, owner, rest))
}

/// Clocks become nanoseconds. Old versions give their unit after the name or not at all.
fn finish(mut line: Line, unit: &str, is_whole: bool) -> Option<Line> {
    let bare = line.event.trim_end_matches(" (msec)").trim_end_matches("-msecs").to_owned();
    let is_clock = palpatine_profile::Event::new(&bare).is_time();
    if let Count::Value(value) = &mut line.count
        && (unit == "msec" || is_clock && unit != "ns" && (bare != line.event || !is_whole))
    {
        *value = (*value * 1e6).round();
    }
    line.event = bare;
    is_name(&line.event).then_some(line)
}

/// The `(22.22%)` at the end of a line of text.
pub fn trailing_share(line: &str) -> Option<f64> {
    percentage(
        line.split_whitespace()
            .next_back()
            .filter(|last| last.starts_with(['(', '[']) && last.contains('%'))?,
    )
}

fn text(line: &str) -> Option<Line> {
    let line = line.replace("<not ", "<not_");
    let words =
        |text| str::split(text, [' ', '\t']).filter(|word| !word.is_empty()).collect::<Vec<_>>();
    let share = trailing_share(&line);
    let fields = words(line.split(" #").next()?.split(" (").next()?.split(" [").next()?);
    let (time, mut owner, rest) = start(&fields)?;
    let (value, rest) = rest.split_first()?;
    let (unit, event, cgroup) = match *rest {
        ["seconds", ..] | ["metric", ..] => return None,
        [
            unit @ ("msec" | "ns" | "us" | "Joules" | "MiB" | "MB" | "Bytes" | "C" | "rpm"
            | "Watts"),
            event,
            ref cgroup @ ..,
        ] => (unit, event, cgroup),
        [event, ref cgroup @ ..] => {
            (if line.contains("(msec)") { "msec" } else { "" }, event, cgroup)
        }
        [] => return None,
    };
    // More words than a cgroup's name make it the program's own output.
    let [] = cgroup.get(1..).unwrap_or_default() else { return None };
    owner.extend(cgroup.iter().map(|name| format!(" {name}")));
    let count = count(value)?;
    finish(
        Line { time, owner, event: event.to_owned(), count, running: None, share },
        unit,
        matches!(count, Count::Value(value) if value.fract() == 0.0),
    )
}

fn separated(line: &str, separator: &str) -> Option<Line> {
    let fields: Vec<&str> =
        line.split(separator).map(|field| field.trim().trim_matches('"')).collect();
    let (time, mut owner, mut rest) = start(&fields)?;
    let mut take = || rest.split_off_first().copied();
    let (mut value, mut unit) = (take()?.to_owned(), take()?);
    let splits_decimals = separator == ","
        && count(&value).is_some()
        && matches!(unit.len(), 2 | 6)
        && unit.parse::<u32>().is_ok();
    if splits_decimals {
        (value, unit) = (format!("{value}.{unit}"), take()?);
    }
    // The oldest layout has no unit.
    let has_unit = unit.is_empty()
        || (rest.first().is_some_and(|next| is_name(next))
            && unit.matches('/').count() != 1
            && !is_known(unit));
    let mut event =
        if has_unit { rest.split_off_first()? } else { std::mem::take(&mut unit) }.to_owned();
    // The separator may be inside a name, as in `cpu/event=1,umask=2/`, or be the colon of `cycles:u`.
    while event.matches('/').count() == 1
        || (separator == ":" && rest.first().is_some_and(|next| is_name(next) && next.len() <= 3))
    {
        event = format!("{event}{separator}{}", rest.split_off_first()?);
    }
    if let Some(cgroup) =
        rest.first().filter(|next| !next.ends_with('%') && count(next).is_none() && rest.len() > 1)
    {
        owner.extend((!cgroup.is_empty()).then(|| format!(" {cgroup}")));
        rest = &rest[1..];
    }
    // The spread of `-r` comes first.
    let spread = rest.iter().take(2).position(|field| field.ends_with('%')).map_or(0, |at| at + 1);
    let (running, share) = match rest[spread..] {
        [running, whole, decimals, ..]
            if separator == ","
                && !whole.contains('.')
                && decimals.len() == 2
                && decimals.parse::<u8>().is_ok() =>
        {
            (perf_number(running), percentage(&format!("{whole}.{decimals}")))
        }
        [running, share, ..] => (perf_number(running), percentage(share)),
        _ => (None, None),
    };
    let share = share.filter(|share| *share <= 1.0 && running.is_some());
    finish(
        Line {
            time,
            owner,
            event,
            count: count(&value)?,
            running: running.filter(|_| share.is_some()),
            share,
        },
        unit,
        !value.contains(['.', ',']),
    )
}

fn json(line: &str) -> Option<Line> {
    // perf writes a decimal comma where the locale has one, and `nan` for a metric.
    let repaired =
        || {
            let kept = line
                .split(", \"metric-value")
                .next()
                .unwrap_or_default()
                .trim_end_matches(['}', ',', ' ']);
            serde_json::from_str(
                &(kept
                    .split(", \"")
                    .map(|field| {
                        if field.contains(": \"") { field.into() } else { field.replace(',', ".") }
                    })
                    .collect::<Vec<_>>()
                    .join(", \"")
                    + "}"),
            )
        };
    let object: Value = serde_json::from_str(line).or_else(|_| repaired()).ok()?;
    let text = |key: &str| {
        object.get(key).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    let cpu = text("cpu").map(|cpu| format!("CPU{cpu}"));
    let mut owner = cpu
        .or_else(|| {
            ["core", "cluster", "cache", "die", "socket", "node", "thread"]
                .into_iter()
                .find_map(text)
        })
        .unwrap_or_default();
    owner.extend(text("cgroup").map(|name| format!(" {name}")));
    let line = Line {
        time: object["interval"].as_f64().or(object["timestamp"].as_f64()),
        owner,
        event: text("event")?,
        count: object["counter-value"]
            .as_f64()
            .map(Count::Value)
            .or_else(|| count(&text("counter-value")?))?,
        running: object["event-runtime"].as_f64(),
        share: object["pcnt-running"].as_f64().map(|percent| percent / 100.0),
    };
    finish(line, &text("unit").unwrap_or_default(), true)
}
