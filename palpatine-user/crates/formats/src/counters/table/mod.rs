//! A CSV file with a header and one row an interval, as spreadsheets save it.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder};
use palpatine_profile::{Data, Event, Interval, Owner, Profile, Reading};

use super::nanoseconds;
use super::numbers::Decimal;

const MISSING: [&str; 10] =
    ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<not counted>", "<not supported>"];
/// Times from here on count from 1970, not from the start.
const WALL_CLOCK: f64 = 1e8;

pub struct Layout {
    delimiter: u8,
    /// The rows as far as they were looked at, and which of them is the header.
    rows: Vec<Vec<String>>,
    header: usize,
}

fn reader<R: Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(1 << 16)
        .from_reader(input)
}

fn is_number(cell: &str) -> bool {
    [Decimal::Point, Decimal::Comma].iter().any(|mark| mark.parse(cell).is_some())
}

fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell.trim()))
}

/// If it is the time column, how many of its units make a second.
fn time_units(name: &str) -> Option<f64> {
    let bare = name.chars().filter(|c| c.is_alphabetic()).collect::<String>().to_lowercase();
    match ["timestamp", "time", "elapsed", "seconds"]
        .iter()
        .find_map(|word| bare.strip_prefix(word))?
    {
        "" | "s" | "sec" | "seconds" | "time" => Some(1.0),
        "ms" | "msec" => Some(1e3),
        "us" | "µs" | "usec" => Some(1e6),
        "ns" => Some(1e9),
        _ => None,
    }
}

/// Whether a column holds a ratio, which is averaged, not a count, which is added up.
fn is_level(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    // These are Intel's events, which count slots.
    if name.ends_with("topdown-fe-bound")
        || name.ends_with("topdown-be-bound")
        || name.ends_with("topdown-mem-bound")
    {
        return false;
    }
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    name.contains('%')
        || words.into_iter().any(|word| {
            [
                "ipc",
                "cpi",
                "ratio",
                "rate",
                "mpki",
                "per",
                "ghz",
                "utilized",
                "utilization",
                "bound",
                "percent",
                "power",
                "watts",
                "temp",
                "temperature",
                "freq",
                "mhz",
            ]
            .contains(&word)
        })
}

impl Layout {
    /// The delimiter that gives the widest header above rows of numbers.
    pub fn detect(head: &str) -> Option<Self> {
        let with = |delimiter: u8| {
            let records = reader(head.as_bytes(), delimiter).into_records().map_while(Result::ok);
            let rows: Vec<Vec<String>> = records
                .map(|record| record.iter().map(|cell| cell.trim().to_owned()).collect())
                .collect();
            let count = |row: &[String], test: fn(&str) -> bool| {
                row.iter().filter(|cell| !cell.is_empty() && test(cell)).count()
            };
            let is_data = |row: &Vec<String>| {
                count(row, is_number) != 0
                    && 2 * count(row, is_number) >= count(row, |cell| !is_missing(cell))
            };
            // Title rows and notes come before the header, and a row of units may follow it.
            let filled = || rows.iter().enumerate().filter(|(_, row)| count(row, |_| true) != 0);
            let first = filled()
                .zip(filled().skip(1).map(Some).chain([None]))
                .find(|((at, row), next)| {
                    *at != 0 && is_data(row) && next.is_none_or(|next| is_data(next.1))
                })?
                .0
                .0;
            let names = |at: &usize| {
                count(&rows[*at], |cell| {
                    !is_number(cell) && !is_missing(cell) && !cell.starts_with(['[', '('])
                })
            };
            let header = (first.saturating_sub(3)..first)
                .rev()
                .filter(|at| !is_data(&rows[*at]))
                .reduce(|best, at| if names(&at) >= names(&best) { at } else { best })?;
            let width = names(&header);
            (width != 0).then_some((width, Self { delimiter, rows, header }))
        };
        b",;\t|"
            .iter()
            .copied()
            .filter_map(with)
            .reduce(|best, next| if next.0 > best.0 { next } else { best })
            .map(|best| best.1)
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows[self.header + 1..]
            .iter()
            .filter_map(move |row| row.get(column).map(String::as_str))
    }

    /// `None` if nothing so far tells.
    fn decimal(&self, columns: &[usize]) -> Option<Decimal> {
        let shown =
            columns.iter().flat_map(|column| self.cells(*column)).find_map(Decimal::shown_by);
        shown.or((self.delimiter == b',').then_some(Decimal::Point))
    }
}

/// `Ok(None)` for an empty cell.
fn number(cell: &[u8], decimal: Option<Decimal>) -> Result<Option<f64>> {
    if (1..=15).contains(&cell.len()) && cell.iter().all(u8::is_ascii_digit) {
        return Ok(Some(
            cell.iter().fold(0u64, |sum, digit| sum * 10 + u64::from(digit - b'0')) as f64
        ));
    }
    let text = String::from_utf8_lossy(cell);
    if decimal == Some(Decimal::Point)
        && let Some(value) = text.parse().ok().filter(|value: &f64| value.is_finite())
    {
        return Ok(Some(value));
    }
    match (decimal, [Decimal::Point, Decimal::Comma].map(|mark| mark.parse(&text))) {
        _ if is_missing(&text) => Ok(None),
        (None, [Some(point), Some(comma)]) if point != comma => {
            bail!(
                "`{text}` could be {point} or {comma}; save the file without thousands separators, or with another number of decimals than 3"
            )
        }
        (None | Some(Decimal::Point), [Some(value), _])
        | (None | Some(Decimal::Comma), [_, Some(value)]) => Ok(Some(value)),
        (_, [None, None]) => bail!("`{text}` is not a number; correct it, or empty the cell"),
        _ => bail!(
            "`{text}` has another decimal mark than the numbers before it; use one throughout"
        ),
    }
}

pub fn read(input: impl Read, layout: Layout) -> Result<Profile> {
    let names = &layout.rows[layout.header];
    let is_numeric = |column: &usize| {
        let numbers = layout.cells(*column).filter(|cell| is_number(cell)).count();
        numbers != 0
            && 2 * numbers >= layout.cells(*column).filter(|cell| !is_missing(cell)).count()
    };
    let named = || (0..names.len()).filter(|column| !names[*column].is_empty());
    let time = named().find(|column| time_units(&names[*column]).is_some());
    let units = time.and_then(|column| time_units(&names[column])).unwrap_or(1.0);
    let (columns, ignored): (Vec<usize>, Vec<usize>) =
        named().filter(|column| Some(*column) != time).partition(is_numeric);
    ensure!(!columns.is_empty(), "the table has no column of counts");
    if let Some(twice) = columns.iter().find(|column| names[..**column].contains(&names[**column]))
    {
        bail!("two columns are named `{}`; rename one", names[*twice]);
    }
    let decimal = layout.decimal(&[&columns, time.as_slice()].concat());
    let event = |name: &String| if is_level(name) { Event::level(name) } else { Event::new(name) };
    let events: Vec<Event> = columns.iter().map(|column| event(&names[*column])).collect();

    let (mut data, mut record, mut rows) =
        (Data::new(columns.len()), ByteRecord::new(), reader(input, layout.delimiter));
    let (mut end, mut seconds_before, mut origin) = (0, f64::MIN, None);
    for index in 0.. {
        if !rows.read_byte_record(&mut record)? {
            break;
        }
        let text = |column: usize| {
            String::from_utf8_lossy(record.get(column).unwrap_or_default().trim_ascii())
        };
        if index <= layout.header
            || !record.get(0).unwrap_or_default().first().is_some_and(u8::is_ascii_digit)
                && is_aside(&record, names)
        {
            continue;
        }
        let line = record.position().map_or(0, csv::Position::line);
        let extra = (names.len()..record.len()).find(|column| !text(*column).is_empty());
        ensure!(
            extra.is_none(),
            "line {line} has more cells than the header; if its numbers hold commas, put them in quotes"
        );
        let cell = |column: usize| {
            number(record.get(column).unwrap_or_default(), decimal)
                .with_context(|| format!("line {line}, column `{}`", names[column]))
        };
        let mut span = Interval { start: end, end: end + 1_000_000_000 };
        if let Some(column) = time {
            let seconds = cell(column)
                .context("the time must be a number of seconds")?
                .map(|time| time / units)
                .with_context(|| {
                    format!("line {line} has no time; fill it in, or remove the row")
                })?;
            ensure!(
                seconds > seconds_before && (0.0..9e9).contains(&seconds),
                "the time {seconds} in line {line} doesn't follow the one before; sort the rows by time, one for each interval"
            );
            // A table that starts at 0 or at a date has times that its first row can't be the end of.
            let origin = *origin.get_or_insert_with(|| {
                let second = layout
                    .cells(column)
                    .filter_map(|cell| number(cell.as_bytes(), decimal).ok()?)
                    .nth(1)
                    .map(|time| time / units);
                if seconds == 0.0 || seconds > WALL_CLOCK {
                    seconds - second.map_or(1.0, |second| second - seconds).max(1e-9)
                } else {
                    0.0
                }
            });
            (span.end, seconds_before) = (nanoseconds(seconds - origin).max(end + 1), seconds);
        }
        end = span.end;
        let interval = data.intervals.push(span);
        let row = data.push_row(interval, Owner::WHOLE_TARGET);
        for ((column, event), values) in columns.iter().zip(&events).zip(&mut data.columns) {
            let weight = if event.is_level() { span.length() as f64 / 1e9 } else { 1.0 };
            values.set(
                row,
                cell(*column)?.map_or(Reading::UNKNOWN, |value| Reading::exact(value * weight)),
            );
        }
    }
    let mut profile = super::profile("table".into(), events, data, true, end);
    profile.warnings.extend(
        time.is_none()
            .then(|| "the table has no `time` column, so each row counts as one second".into()),
    );
    let ignored: Vec<&str> = ignored.iter().map(|column| names[*column].as_str()).collect();
    profile.meta.notes.extend(
        (!ignored.is_empty())
            .then(|| format!("columns without numbers are left out: {}", ignored.join(", "))),
    );
    Ok(profile)
}

/// Whether a row is empty, a note, the header again or a spreadsheet's total.
fn is_aside(record: &ByteRecord, names: &[String]) -> bool {
    let cells: Vec<String> = record
        .iter()
        .map(|cell| String::from_utf8_lossy(cell).trim().to_lowercase())
        .filter(|cell| !cell.is_empty())
        .collect();
    let Some(first) = cells.first() else { return true };
    let is_total = ["total", "sum", "average", "mean", "grand total", "# "]
        .iter()
        .any(|word| first.starts_with(word));
    let is_note = !cells.iter().any(|cell| is_number(cell))
        && !cells.iter().all(|cell| is_missing(cell))
        && (names.len() > 1 || first.eq_ignore_ascii_case(&names[0]));
    is_total || is_note
}
