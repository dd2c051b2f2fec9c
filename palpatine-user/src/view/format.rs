//! The formats that commands print, and the writers of the two that are for programs.

use std::io::{self, Write};

use palpatine_profile::text::clean;
use serde::Serialize;
use serde_json::Value;

// The values of `--format`. Clap would show doc comments in the help text, so there are none.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

/// Writes an indented JSON document and ends its last line.
pub fn json(out: &mut dyn Write, document: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, document)?;
    writeln!(out)
}

/// Writes a table as CSV. Numbers are spelled as in JSON, and a null is an empty cell.
pub fn csv(
    out: &mut dyn Write,
    header: impl IntoIterator<Item = String>,
    rows: impl Iterator<Item = Vec<Value>>,
) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(header.into_iter().map(|title| text_cell(&title))).map_err(io_error)?;
    for row in rows {
        writer.write_record(row.into_iter().map(cell)).map_err(io_error)?;
    }
    writer.flush()
}

/// Writes flat structs as CSV, with a column for each field, so that it agrees with their JSON.
pub fn csv_of_structs<T: Serialize + Default>(
    out: &mut dyn Write,
    rows: impl Iterator<Item = T>,
) -> io::Result<()> {
    let fields = |row: T| match serde_json::to_value(row) {
        Ok(Value::Object(fields)) => fields,
        _ => panic!("a row of CSV is a struct"),
    };
    // The header comes from a default row, since there may be no other.
    let header = fields(T::default()).into_iter().map(|(name, _)| name);
    csv(out, header, rows.map(|row| fields(row).into_values().collect()))
}

fn cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text_cell(&text),
        other => other.to_string(),
    }
}

/// The profiled program chooses its names, and a spreadsheet runs a cell that looks like a formula.
/// A leading apostrophe makes it take the cell as text.
fn text_cell(text: &str) -> String {
    let looks_like_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if looks_like_formula { format!("'{}", clean(text)) } else { clean(text).into_owned() }
}

/// Unwraps an I/O error, so that the caller can still tell a closed pipe by its kind.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_csv() {
        let mut out = Vec::new();
        let row =
            vec!["=cmd|' /C calc'!A0".into(), "a,\"b\"\n\u{1b}[2J".into(), (-1).into(), ().into()];
        csv(&mut out, ["a", "b", "c", "d"].map(String::from), [row].into_iter()).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "a,b,c,d\n'=cmd|' /C calc'!A0,\"a,\"\"b\"\"\\n\\u{1b}[2J\",-1,\n"
        );
    }

    #[test]
    fn structs_have_a_header_even_without_rows() {
        #[derive(Default, Serialize)]
        struct Row {
            name: String,
            share: Option<f64>,
        }

        let mut out = Vec::new();
        csv_of_structs(&mut out, std::iter::empty::<Row>()).unwrap();
        assert_eq!(out, b"name,share\n");
    }
}
