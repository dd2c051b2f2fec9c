//! What a table's cell holds.

use anyhow::{Result, bail};

use crate::counters::numbers::Decimal;

/// How spreadsheets, statistics packages and perf write that there is no value, in lower case.
const MISSING: [&str; 12] = [
    "",
    "-",
    "na",
    "n/a",
    "<na>",
    "nan",
    "inf",
    "-inf",
    "null",
    "none",
    "<not counted>",
    "<not supported>",
];
/// An integer of up to this many digits is exact as an `f64`.
const EXACT_DIGITS: usize = 15;

/// Whether a cell is a number with either decimal mark.
pub fn is_number(cell: &str) -> bool {
    [Decimal::Point, Decimal::Comma].iter().any(|mark| mark.parse(cell).is_some())
}

/// Whether a cell is empty or says that it has no value. Such a reading is unknown, and not 0.
pub fn is_missing(cell: &str) -> bool {
    let cell = cell.trim();
    // Spreadsheets spell their errors in the user's language, as in `#DIV/0!`, `#NV` or `Err:502`.
    let is_error =
        |code: &str| !code.is_empty() && !code.contains([' ', '_']) && code == code.to_uppercase();
    MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
        || cell.strip_prefix('#').or_else(|| cell.strip_prefix("Err:")).is_some_and(is_error)
}

/// Whether a row has words and no number, as a title, a note or a header has.
pub fn is_text_row(row: &[String]) -> bool {
    !row.iter().any(|cell| is_number(cell)) && !row.iter().all(|cell| is_missing(cell))
}

/// A cell's number, or `None` if it is missing. Where the table's `decimal` mark is unknown, a
/// number has to mean the same with both.
pub fn parse(cell: &[u8], decimal: Option<Decimal>) -> Result<Option<f64>> {
    // A trace may have 10^8 rows, so the usual kinds of number skip the general parser.
    if (1..=EXACT_DIGITS).contains(&cell.len()) && cell.iter().all(u8::is_ascii_digit) {
        let integer = cell.iter().fold(0u64, |sum, digit| sum * 10 + u64::from(digit - b'0'));
        return Ok(Some(integer as f64));
    }
    let text = String::from_utf8_lossy(cell);
    if decimal == Some(Decimal::Point)
        && let Ok(value) = text.parse::<f64>()
        && value.is_finite()
    {
        return Ok(Some(value));
    }
    if is_missing(&text) {
        return Ok(None);
    }
    match (decimal, Decimal::Point.parse(&text), Decimal::Comma.parse(&text)) {
        (None, Some(point), Some(comma)) if point != comma => bail!(
            "`{text}` could be {point} or {comma}; save the file without thousands separators, or with another number of decimals than 3"
        ),
        (None | Some(Decimal::Point), Some(value), _)
        | (None | Some(Decimal::Comma), _, Some(value)) => Ok(Some(value)),
        (_, None, None) => bail!("`{text}` is not a number; correct it, or empty the cell"),
        _ => bail!(
            "`{text}` has another decimal mark than the numbers before it; use one throughout"
        ),
    }
}
