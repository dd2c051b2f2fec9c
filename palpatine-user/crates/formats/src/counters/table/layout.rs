//! Finds a table's delimiter and its header in the first rows of a file.

use std::cmp::Reverse;
use std::io::Read;

use csv::ReaderBuilder;

use super::cell::{is_missing, is_number, is_text_row};
use crate::counters::numbers::Decimal;
use crate::input::BUFFER_BYTES;

/// The delimiters that are tried. Of two that fit equally well, the earlier wins.
const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows above the first numbers the header may be. A row of units may come between.
const HEADER_REACH: usize = 3;

/// How a table is laid out, and its first rows.
pub struct Layout {
    delimiter: u8,
    /// The trimmed cells of the rows that were looked at, with any titles and notes above the
    /// header.
    rows: Vec<Vec<String>>,
    /// The index of the header among the file's rows.
    header: usize,
    /// The index of the row at which the numbers start.
    first_data: usize,
}

impl Layout {
    /// The layout that gives the widest header above rows of numbers, if `head` has any.
    pub fn detect(head: &str) -> Option<Self> {
        let layouts = DELIMITERS.into_iter().filter_map(|delimiter| Self::with(delimiter, head));
        // Of equal widths, `min_by_key` takes the first.
        layouts.min_by_key(|layout| Reverse(name_count(layout.names())))
    }

    /// The layout of `head` if its cells end at this delimiter, unless that leaves it no header.
    fn with(delimiter: u8, head: &str) -> Option<Self> {
        let mut rows: Vec<Vec<String>> = Vec::new();
        for record in csv_reader(head.as_bytes(), delimiter).into_records().map_while(Result::ok) {
            rows.push(record.iter().map(|cell| cell.trim().to_owned()).collect());
        }
        let first_data = first_data_row(&rows)?;
        // Of rows with equally many names, the upper one is the header and the lower has units.
        let header = (first_data.saturating_sub(HEADER_REACH)..first_data)
            .filter(|index| !is_data(&rows[*index]))
            .min_by_key(|index| Reverse(name_count(&rows[*index])))?;
        (name_count(&rows[header]) != 0).then_some(Self { delimiter, rows, header, first_data })
    }

    /// Reads all rows of the file, from its very first.
    pub(super) fn reader<R: Read>(&self, input: R) -> csv::Reader<R> {
        csv_reader(input, self.delimiter)
    }

    /// The header's cells.
    pub(super) fn names(&self) -> &[String] {
        &self.rows[self.header]
    }

    /// The other rows that may belong to the header, each with whether it is below it.
    pub(super) fn other_head_rows(&self) -> impl Iterator<Item = (bool, &[String])> {
        (self.first_data.saturating_sub(HEADER_REACH)..self.first_data)
            .map(|index| (index, self.rows[index].as_slice()))
            .filter(|(index, row)| *index != self.header && !is_data(row))
            .filter(|(_, row)| row.iter().any(|cell| !cell.is_empty()))
            .map(|(index, row)| (index > self.header, row))
    }

    /// Whether the row with this index is one of the header's, or a title above it.
    pub(super) fn is_head(&self, index: usize) -> bool {
        index <= self.header || (index < self.first_data && is_text_row(&self.rows[index]))
    }

    /// A column's first cells below the header.
    pub(super) fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        let body = self.rows.iter().enumerate().filter(|(index, _)| !self.is_head(*index));
        body.filter_map(move |(_, row)| Some(row.get(column)?.as_str()))
    }

    /// The decimal mark of these columns, or `None` if nothing in the first rows tells.
    pub(super) fn decimal(&self, columns: impl Iterator<Item = usize>) -> Option<Decimal> {
        let shown = columns.flat_map(|column| self.cells(column)).find_map(Decimal::shown_by);
        // Where the comma is the decimal mark, spreadsheets take another delimiter.
        shown.or((self.delimiter == b',').then_some(Decimal::Point))
    }
}

/// A reader that gives every row as it is. Titles and notes have other lengths than the header, and
/// the header needn't be the first row.
fn csv_reader<R: Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(BUFFER_BYTES)
        .from_reader(input)
}

/// The index of the row at which the numbers start. A title may hold a number too, so the next row
/// that isn't empty has to be data as well. The very first row is left for the header.
fn first_data_row(rows: &[Vec<String>]) -> Option<usize> {
    let is_filled = |row: &[String]| row.iter().any(|cell| !cell.is_empty());
    let mut filled = rows.iter().enumerate().filter(|(_, row)| is_filled(row)).peekable();
    while let Some((index, row)) = filled.next() {
        if index != 0 && is_data(row) && filled.peek().is_none_or(|(_, next)| is_data(next)) {
            return Some(index);
        }
    }
    None
}

/// Whether there are numbers among `cells`, and they make at least half of those with a value.
pub(super) fn is_mostly_numbers<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let mut numbers = 0;
    let mut values = 0;
    for cell in cells {
        numbers += usize::from(is_number(cell));
        values += usize::from(!is_missing(cell));
    }
    numbers != 0 && 2 * numbers >= values
}

fn is_data(row: &[String]) -> bool {
    is_mostly_numbers(row.iter().map(String::as_str))
}

/// How many cells of a row could name a column. One in brackets is a unit.
fn name_count(row: &[String]) -> usize {
    let is_name =
        |cell: &str| !is_number(cell) && !is_missing(cell) && !cell.starts_with(['[', '(']);
    row.iter().filter(|cell| is_name(cell)).count()
}
