//! A CSV file with a header and one row for each interval, as spreadsheets save it.

mod cell;
mod columns;
mod header;
mod layout;
mod units;

use std::io::Read;

use anyhow::{Context, Result, ensure};
use csv::ByteRecord;
use palpatine_profile::{Data, IdVec, Interval, Owner, Profile, Reading, Thread, ThreadId};

use self::cell::is_text_row;
use self::columns::{Columns, TimeColumn};
pub use self::layout::Layout;
use super::profile::{counters_only, nanoseconds, thread_for, usual_interval};
use crate::passed_over::PassedOver;

/// The length of each row in a table without times.
const UNTIMED_ROW_NS: u64 = 1_000_000_000;
/// Times above this many seconds count from 1970, and not from the start of the run.
const WALL_CLOCK_SECONDS: f64 = 1e8;
/// Times have to stay below this many seconds, so that their nanoseconds fit in 63 bits.
const LATEST_SECONDS: f64 = 9e9;
/// How the first cell of a spreadsheet's summary or of a comment starts, in lower case.
const SUMMARY_WORDS: [&str; 6] = ["total", "sum", "average", "mean", "grand total", "# "];

/// Loads the table. `input` is the whole file, with the rows that `layout` was found in.
pub fn read(input: impl Read, layout: &Layout) -> Result<Profile> {
    let mut table = Table::new(layout)?;
    let mut rows = layout.reader(input);
    // One record serves all rows, of which there may be 10^8.
    let mut row = ByteRecord::new();
    let mut index = 0;
    while rows.read_byte_record(&mut row)? {
        if layout.is_head(index) {
            // `Columns` has read it.
        } else if is_aside(&row, layout.names()) {
            table.pass_over(&row)?;
        } else {
            table.add_row(&row)?;
        }
        index += 1;
    }
    Ok(table.into_profile())
}

/// Whether a row is empty, a note, the header again or a spreadsheet's total.
fn is_aside(row: &ByteRecord, names: &[String]) -> bool {
    // Nearly all rows start with a digit, and are spared the work below.
    if row.get(0).and_then(<[u8]>::first).is_some_and(u8::is_ascii_digit) {
        return false;
    }
    let cells: Vec<String> = (row.iter())
        .map(|cell| String::from_utf8_lossy(cell).trim().to_lowercase())
        .filter(|cell| !cell.is_empty())
        .collect();
    let Some(first) = cells.first() else { return true };
    if SUMMARY_WORDS.iter().any(|word| first.starts_with(word)) {
        return true;
    }
    // In a table of one column, any text but the header is a bad number, and gets an error.
    is_text_row(&cells) && (names.len() > 1 || first.eq_ignore_ascii_case(&names[0]))
}

/// The number of the line on which a row starts, for messages.
fn line_of(row: &ByteRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

/// The rows so far.
struct Table<'a> {
    layout: &'a Layout,
    columns: Columns,
    /// The owner of each of [`Columns::places`].
    owners: Vec<Owner>,
    threads: IdVec<ThreadId, Thread>,
    asides: PassedOver,
    /// The cells that say in words that they have no number.
    missing: PassedOver,
    /// The line of the first count that is below 0.
    first_negative: Option<u64>,
    data: Data,
    /// The end of the last row's interval.
    end_ns: u64,
    /// The last row's time, in seconds as the table counts them.
    last_seconds: f64,
    /// The table's time at the profile's time 0, once the first row has been read.
    origin_seconds: Option<f64>,
}

impl<'a> Table<'a> {
    fn new(layout: &'a Layout) -> Result<Self> {
        let columns = Columns::of(layout)?;
        let mut threads = IdVec::default();
        let owners = columns.places.iter().map(|place| match place.name.as_str() {
            "" => Owner::WHOLE_TARGET,
            name => Owner::from(threads.push(thread_for(&name.replace(' ', "")))),
        });
        Ok(Self {
            layout,
            owners: owners.collect(),
            threads,
            asides: PassedOver::default(),
            missing: PassedOver::default(),
            first_negative: None,
            data: Data::new(columns.counters.len()),
            columns,
            end_ns: 0,
            last_seconds: f64::MIN,
            origin_seconds: None,
        })
    }

    /// Fails at the header of another table that was appended, unless its columns are the same.
    fn pass_over(&mut self, row: &ByteRecord) -> Result<()> {
        let cells: Vec<_> =
            row.iter().map(|cell| String::from_utf8_lossy(cell.trim_ascii())).collect();
        let Some(first) = cells.iter().find(|cell| !cell.is_empty()) else { return Ok(()) };
        let names = self.layout.names();
        let known =
            cells.iter().filter(|cell| !cell.is_empty() && names.iter().any(|name| name == *cell));
        ensure!(
            known.count() < 2 || cells.iter().zip(names).all(|(cell, name)| cell == name),
            "line {} is a header with other columns; put each table in a file of its own",
            line_of(row)
        );
        self.asides.add(line_of(row), first);
        Ok(())
    }

    /// Adds a row as the interval that starts where the last one ended.
    fn add_row(&mut self, row: &ByteRecord) -> Result<()> {
        let is_blank = |index: usize| row[index].trim_ascii().is_empty();
        ensure!(
            (self.columns.headings.len()..row.len()).all(is_blank),
            "line {} has more cells than the header; if its numbers hold commas, put them in quotes",
            line_of(row)
        );
        let end = match self.columns.time {
            Some(time) => self.end_of(row, time)?,
            None => self.end_ns + UNTIMED_ROW_NS,
        };
        let span = Interval { start: self.end_ns, end };
        self.end_ns = end;

        let interval = self.data.intervals.push(span);
        for (place, owner) in self.columns.places.iter().zip(&self.owners) {
            let added = self.data.push_row(interval, *owner);
            for column in &place.columns {
                let is_level = self.columns.counters[column.counter].is_level();
                let number = self.number(row, column.index)?;
                if !is_level && number.is_some_and(|count| count < 0.0) {
                    self.first_negative.get_or_insert(line_of(row));
                }
                let mut reading = match number {
                    // A level is stored times its seconds, so that sums over time give its mean.
                    Some(level) if is_level => Reading::exact(level * (span.length() as f64 / 1e9)),
                    Some(count) => Reading::exact(count * column.factor),
                    None => Reading::UNKNOWN,
                };
                if is_level && self.owners.len() > 1 {
                    reading = reading.timed(span.length());
                }
                self.data.columns[column.counter].set(added, reading);
                if number.is_none() && row.get(column.index).is_some() && !is_blank(column.index) {
                    self.missing.add(line_of(row), &String::from_utf8_lossy(&row[column.index]));
                }
            }
        }
        Ok(())
    }

    /// The number in one column of a row, or `None` if it is missing.
    fn number(&self, row: &ByteRecord, column: usize) -> Result<Option<f64>> {
        cell::parse(row.get(column).unwrap_or_default(), self.columns.decimal).with_context(|| {
            format!("line {}, column `{}`", line_of(row), self.columns.headings[column].name)
        })
    }

    /// The end of a row's interval, in nanoseconds from time 0. No interval is empty.
    fn end_of(&mut self, row: &ByteRecord, time: TimeColumn) -> Result<u64> {
        let line = line_of(row);
        let value = (self
            .number(row, time.index)
            .context("the time must be a number of seconds")?)
        .with_context(|| format!("line {line} has no time; fill it in, or remove the row"))?;
        let seconds = value * time.unit_seconds;
        ensure!(
            seconds > self.last_seconds && (0.0..LATEST_SECONDS).contains(&seconds),
            "the time {seconds} in line {line} doesn't follow the one before; sort the rows by time, one for each interval"
        );
        self.last_seconds = seconds;
        let origin = self.origin_seconds.unwrap_or_else(|| self.origin(time, seconds));
        self.origin_seconds = Some(origin);
        Ok(nanoseconds(seconds - origin).max(self.end_ns + 1))
    }

    /// The table's time at the start of its first row, whose own time is `first_seconds`.
    ///
    /// That is 0, unless the table starts at 0 or at a date. Then its first row is taken to be as
    /// long as its second.
    fn origin(&self, time: TimeColumn, first_seconds: f64) -> f64 {
        const SHORTEST_ROW_SECONDS: f64 = 1e-9;
        if first_seconds != 0.0 && first_seconds <= WALL_CLOCK_SECONDS {
            return 0.0;
        }
        let mut times = (self.layout.cells(time.index))
            .filter_map(|text| cell::parse(text.as_bytes(), self.columns.decimal).ok()?);
        let length = times.nth(1).map_or(1.0, |second| second * time.unit_seconds - first_seconds);
        first_seconds - length.max(SHORTEST_ROW_SECONDS)
    }

    /// Completes the profile, and tells the user what was assumed or left out.
    fn into_profile(self) -> Profile {
        let mut profile =
            counters_only("table".into(), self.columns.counters, self.data, self.end_ns);
        profile.threads = self.threads;
        profile.warnings = self.columns.warnings;
        if let Some(line) = self.first_negative {
            profile
                .warnings
                .push(format!("line {line} has a negative count, which is added as it is"));
        }
        profile.warnings.extend(self.asides.warning("row", "with text or totals"));
        profile.warnings.extend(self.missing.warning("cell", "without a number"));
        profile.meta.interval_ns = usual_interval(&profile.data);
        if self.columns.time.is_none() {
            let warning = "the table has no `time` column, so each row counts as one second";
            profile.warnings.push(warning.into());
        }
        if !self.columns.ignored.is_empty() {
            let headings = &self.columns.headings;
            let ignored: Vec<&str> =
                self.columns.ignored.iter().map(|index| &*headings[*index].name).collect();
            let note = format!("columns without numbers are left out: {}", ignored.join(", "));
            profile.meta.notes.push(note);
        }
        profile
    }
}
