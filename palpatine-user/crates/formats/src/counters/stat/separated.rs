//! `perf stat -x SEPARATOR`, whose fields are
//! `[TIME] [OWNER] COUNT [UNIT] EVENT [CGROUP] [SPREAD%] [RUNNING SHARE] [METRIC...]`.
//!
//! perf quotes nothing, so the separator also splits names that hold it, and a comma splits numbers
//! in a locale with a decimal comma. Such fields are put together again here.

use std::borrow::Cow;

use super::line::{
    Count, Line, Notation, add_cgroup, is_common_event, is_count, is_name, parse_percentage,
    take_owner, take_time,
};
use crate::counters::numbers::{perf_number, ungrouped_amount};

/// `None` if the line holds no count.
pub fn parse(line: &str, separator: &str) -> Option<Line> {
    let all = split(line, separator)?;
    let all: Vec<&str> = all.iter().map(|field| field.trim().trim_matches('"')).collect();
    let mut fields = Fields { rest: &all, separator };
    let time = take_time(&mut fields.rest);
    let mut owner = take_owner(&mut fields.rest)?;
    let value = fields.take_value()?;
    let unit = fields.take_unit()?;
    let event = fields.take_event()?;
    if let Some(cgroup) = fields.take_cgroup()
        && !cgroup.is_empty()
    {
        add_cgroup(&mut owner, cgroup);
    }
    fields.skip_spread();
    let (running, share) = fields.running_and_share().unzip();
    let count = match Count::parse(&value)? {
        Count::Value(_) if !unit.is_empty() => {
            // A clock counts the time in which it runs.
            let expected = running.filter(|_| unit == "msec").map(|running| running / 1e6);
            let expected = expected.or(running.filter(|_| unit == "ns"));
            Count::Value(ungrouped_amount(&value, expected.filter(|amount| *amount > 0.0))?)
        }
        count => count,
    };
    Line { time, owner, event, count, running, share }
        .normalized(Notation { unit, has_decimals: value.contains(['.', ',']) })
}

/// Whether a line has only a metric, for which perf leaves the fields of a count empty.
pub fn has_only_metric(line: &str, separator: &str) -> bool {
    let line = line.trim_end_matches(separator);
    line.is_empty() || line.starts_with(&separator.repeat(3)) || line.contains(&separator.repeat(4))
}

/// A line's fields. A spreadsheet puts quotes around those that hold the separator.
fn split<'a>(line: &'a str, separator: &str) -> Option<Vec<Cow<'a, str>>> {
    let (&[delimiter], true) = (separator.as_bytes(), line.contains('"')) else {
        return Some(line.split(separator).map(Cow::from).collect());
    };
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .from_reader(line.as_bytes());
    let record = reader.records().next()?.ok()?;
    Some(record.iter().map(|field| field.to_owned().into()).collect())
}

/// The fields of a line that are yet to be read.
struct Fields<'a> {
    rest: &'a [&'a str],
    separator: &'a str,
}

impl<'a> Fields<'a> {
    fn take(&mut self) -> Option<&'a str> {
        self.rest.split_off_first().copied()
    }

    /// The count as text. perf prints one with two or six decimals, or with none.
    fn take_value(&mut self) -> Option<String> {
        let whole = self.take()?;
        let next = *self.rest.first()?;
        let next_is_decimals = self.separator == ","
            && is_count(whole)
            && matches!(next.len(), 2 | 6)
            && next.parse::<u32>().is_ok();
        Some(if next_is_decimals { format!("{whole}.{}", self.take()?) } else { whole.to_owned() })
    }

    /// The unit, which is empty for a plain count. The oldest layout has no field for it.
    fn take_unit(&mut self) -> Option<&'a str> {
        let (field, after) = self.rest.split_first()?;
        let could_be_event = is_unfinished_event(field) || is_common_event(field);
        let name_follows = after.first().is_some_and(|next| is_name(next));
        if field.is_empty() || (name_follows && !could_be_event) { self.take() } else { Some("") }
    }

    /// The event's name. The separator may be inside it, as in `cpu/event=1,umask=2/`, or be the
    /// colon of `cycles:u`.
    fn take_event(&mut self) -> Option<String> {
        const LONGEST_MODIFIERS: usize = 3;
        let is_modifiers = |field: &&str| is_name(field) && field.len() <= LONGEST_MODIFIERS;
        let mut event = self.take()?.to_owned();
        while is_unfinished_event(&event)
            || (self.separator == ":" && self.rest.first().is_some_and(is_modifiers))
        {
            event.push_str(self.separator);
            event.push_str(self.take()?);
        }
        Some(event)
    }

    /// The cgroup of `-G`, which is the only field after the event that is no number and not last.
    fn take_cgroup(&mut self) -> Option<&'a str> {
        match self.rest {
            [field, _, ..] if !field.ends_with('%') && !is_count(field) => self.take(),
            _ => None,
        }
    }

    /// Skips the spread of `-r`, which a decimal comma makes two fields.
    fn skip_spread(&mut self) {
        if let Some(last) = self.rest.iter().take(2).position(|field| field.ends_with('%')) {
            self.rest = &self.rest[last + 1..];
        }
    }

    /// [`Line::running`] and [`Line::share`], which old versions don't print.
    fn running_and_share(&self) -> Option<(f64, f64)> {
        let [running, percentage, after @ ..] = self.rest else { return None };
        let share = match after {
            [decimals, ..]
                if self.separator == ","
                    && !percentage.contains('.')
                    && decimals.len() == 2
                    && decimals.parse::<u8>().is_ok() =>
            {
                parse_percentage(&format!("{percentage}.{decimals}"))?
            }
            _ => parse_percentage(percentage)?,
        };
        let running = perf_number(running)?;
        (share <= 1.0).then_some((running, share))
    }
}

/// Whether a name has opened a PMU's terms with a slash, and not closed them.
fn is_unfinished_event(name: &str) -> bool {
    name.matches('/').count() == 1
}
