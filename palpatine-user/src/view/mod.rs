//! Results as text, JSON and CSV.

pub mod annotate;
pub mod bloat;
pub mod diff;
pub mod grid;
pub mod intervals;
pub mod page;
pub mod phases;
pub mod progress;
pub mod quantities;
pub mod report;
pub mod stat;
pub mod text;
pub mod top;
pub mod totals;

use std::io::{self, Write};

use serde_json::Value;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

pub fn json(out: &mut dyn Write, value: &Value) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// Writes a table whose text no spreadsheet takes for a formula. A null is an empty cell.
pub fn csv(
    out: &mut dyn Write,
    header: impl IntoIterator<Item = String>,
    rows: impl Iterator<Item = Vec<Value>>,
) -> io::Result<()> {
    let cell = |value: Value| match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", text::clean(&text))
        }
        Value::String(text) => text::clean(&text).into_owned(),
        other => other.to_string(),
    };
    let mut writer = csv::Writer::from_writer(out);
    for row in std::iter::once(header.into_iter().map(Value::from).collect()).chain(rows) {
        writer.write_record(row.into_iter().map(cell)).map_err(|error| {
            match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            }
        })?;
    }
    writer.flush()
}

/// The same for JSON objects that have the keys of `like`.
pub fn csv_of_objects(
    out: &mut dyn Write,
    like: &Value,
    rows: impl Iterator<Item = Value>,
) -> io::Result<()> {
    let header = like.as_object().into_iter().flat_map(|object| object.keys().cloned());
    csv(
        out,
        header,
        rows.map(|row| {
            row.as_object().into_iter().flat_map(|object| object.values().cloned()).collect()
        }),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_stay_text_in_csv() {
        let mut out = Vec::new();
        let row =
            vec!["=cmd|' /C calc'!A0".into(), "a,\"b\"\n\u{1b}[2J".into(), (-1).into(), ().into()];
        super::csv(&mut out, ["a", "b", "c", "d"].map(String::from), [row].into_iter()).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "a,b,c,d\n'=cmd|' /C calc'!A0,\"a,\"\"b\"\"\\n\\u{1b}[2J\",-1,\n"
        );
    }
}
