//! One line of `perf stat` output, and the fields that its styles have in common.

use palpatine_profile::Event;

use crate::counters::numbers::{Decimal, perf_number};

/// What perf prints for an event.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Count {
    /// perf has already scaled it up to the time in which the event was enabled.
    Value(f64),
    /// The event never had a place on the PMU, or its process never ran.
    NotCounted,
    /// The machine doesn't have the event.
    NotSupported,
}

impl Count {
    /// The spellings with an underscore are those of the text style, once they were made one word.
    pub fn parse(field: &str) -> Option<Self> {
        match field {
            "<not counted>" | "<not_counted>" => Some(Self::NotCounted),
            "<not supported>" | "<not_supported>" => Some(Self::NotSupported),
            _ => perf_number(field).map(Self::Value),
        }
    }

    pub fn value(self) -> Option<f64> {
        match self {
            Self::Value(value) => Some(value),
            Self::NotCounted | Self::NotSupported => None,
        }
    }
}

/// The count of one event, for one owner and interval.
#[derive(Debug)]
pub struct Line {
    /// The interval's end in seconds, if perf ran with `-I`.
    pub time: Option<f64>,
    /// A CPU, core, socket or thread, and after a space a cgroup. Either may be empty, and both are
    /// for the whole target.
    pub owner: String,
    pub event: String,
    pub count: Count,
    /// The nanoseconds in which the event counted.
    pub running: Option<f64>,
    /// The share of its enabled time in which the event counted, from 0 to 1.
    pub share: Option<f64>,
}

/// How a count was written, which tells whether a clock is in milliseconds.
#[derive(Clone, Copy)]
pub struct Notation<'a> {
    /// Empty if the line has none.
    pub unit: &'a str,
    pub has_decimals: bool,
}

impl Line {
    /// Puts clocks in nanoseconds, under their present names. It returns `None` if what was taken
    /// for the event can't be a name.
    pub fn normalized(mut self, notation: Notation) -> Option<Self> {
        // Old versions give a clock's unit after its name, or not at all. Nanoseconds have no
        // decimals.
        let name = self.event.trim_end_matches(" (msec)").trim_end_matches("-msecs");
        let looks_like_msec = name != self.event || notation.has_decimals;
        let is_msec = match notation.unit {
            "msec" => true,
            "ns" => false,
            _ => looks_like_msec && Event::new(name).is_time(),
        };
        self.event.truncate(name.len());
        if is_msec && let Count::Value(value) = &mut self.count {
            *value = (*value * 1e6).round();
        }
        is_name(&self.event).then_some(self)
    }
}

/// Appends a cgroup's name to a [`Line::owner`].
pub fn add_cgroup(owner: &mut String, cgroup: &str) {
    owner.push(' ');
    owner.push_str(cgroup);
}

pub fn is_count(field: &str) -> bool {
    Count::parse(field).is_some()
}

/// Whether a field can be the name of an event or of a unit.
pub fn is_name(field: &str) -> bool {
    field.starts_with(|c: char| c.is_alphanumeric() || c == '_') && !is_count(field)
}

/// Whether a name has a word that only events have, and so is no unit and no cell of a table.
pub fn is_common_event(name: &str) -> bool {
    const WORDS: [&str; 6] = ["cycles", "instructions", "clock", "faults", "misses", "switches"];
    WORDS.iter().any(|word| name.contains(word))
}

/// The ratio for `50.00`, `(50.00%)` or `[50.00%]`.
pub fn parse_percentage(field: &str) -> Option<f64> {
    Some(perf_number(field.trim_matches(['(', ')', '[', ']', '%', ' ']))? / 100.0)
}

/// Whether a field names a socket, die, core, cache or node, as `S0-D0-C1` and `N0` do. perf writes
/// the number of its CPUs after such an owner.
fn is_aggregate(field: &str) -> bool {
    const LETTERS: [char; 6] = ['S', 'D', 'C', 'N', 'L', 'I'];
    field.split('-').all(|part| part.trim_start_matches(LETTERS).parse::<u32>().is_ok())
}

/// Whether a field names a CPU, as in `CPU3`, a thread, as in `bash-1234`, or an aggregate.
fn is_owner(field: &str) -> bool {
    let number = field.strip_prefix("CPU").or_else(|| Some(field.rsplit_once('-')?.1));
    let is_numbered = number.is_some_and(|number| number.parse::<u32>().is_ok());
    !is_count(field) && (is_numbered || is_aggregate(field))
}

/// Takes the time off the start of a line's `fields`, if it has one.
pub fn take_time(fields: &mut &[&str]) -> Option<f64> {
    let [first, second, third, ..] = **fields else { return None };
    let count_follows = is_count(second) || (is_owner(second) && is_count(third));
    // With a decimal comma in `-x,` output, `50,81,msec` is one count.
    let is_split_count =
        || !first.contains(['.', ',']) && second.len() == 2 && is_name(third) && !is_owner(second);
    if !count_follows || is_split_count() {
        return None;
    }
    let with_point = if first.contains(',') { None } else { Decimal::Point.parse(first) };
    let seconds = with_point.or_else(|| Decimal::Comma.parse(first))?;
    *fields = &fields[1..];
    Some(seconds)
}

/// Takes the owner off the start of `fields`, and gives an empty one if there is none. It returns
/// `None` if the fields end too early.
pub fn take_owner(fields: &mut &[&str]) -> Option<String> {
    let first = *fields.first()?;
    if !is_owner(first) {
        return Some(String::new());
    }
    let taken = if is_aggregate(first) { 2 } else { 1 };
    *fields = fields.get(taken..)?;
    Some(first.to_owned())
}
