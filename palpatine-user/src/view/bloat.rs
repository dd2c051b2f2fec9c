//! The output of `report --bloat`.

use std::io::{self, Write};

use palpatine_analysis::bloat::{Bloat, Size};
use palpatine_profile::units::{grouped, percent, size};
use serde_json::{Value, json};

use super::grid::{Grid, Kind};
use super::text::Screen;

fn share(entry: &Size) -> f64 {
    entry.sampled_bytes as f64 / entry.bytes.max(1) as f64
}

fn entry(kind: &str, entry: &Size) -> Value {
    json!({"kind": kind, "name": entry.name, "bytes": entry.bytes, "functions": entry.functions, "sampled_bytes": entry.sampled_bytes, "sampled_share": share(entry)})
}

fn lists(bloat: &Bloat) -> [(&'static str, &[Size]); 2] {
    [("library", &bloat.libraries), ("template", &bloat.templates)]
}

pub fn text(out: &mut dyn Write, bloat: &Bloat, limit: usize, screen: Screen) -> io::Result<()> {
    writeln!(
        out,
        "{}",
        screen.bold("Code size, and the share in functions that any sample ran through")
    )?;
    for (kind, sizes) in lists(bloat).into_iter().filter(|list| !list.1.is_empty()) {
        let mut grid = Grid::default();
        grid.column(Kind::Figure, "code")
            .column(Kind::Figure, "sampled")
            .column(Kind::Extra, "functions")
            .column(Kind::Name, kind);
        for entry in sizes.iter().take(if limit == 0 { usize::MAX } else { limit }) {
            grid.row([
                size(entry.bytes),
                percent(share(entry)),
                grouped(entry.functions),
                entry.name.clone(),
            ]);
        }
        writeln!(out)?;
        grid.write(out, screen)?;
    }
    Ok(())
}

pub fn json(bloat: &Bloat) -> Value {
    let [libraries, templates] = lists(bloat)
        .map(|(kind, sizes)| sizes.iter().map(|size| entry(kind, size)).collect::<Value>());
    json!({"libraries": libraries, "templates": templates})
}

pub fn csv(out: &mut dyn Write, bloat: &Bloat) -> io::Result<()> {
    super::csv_of_objects(
        out,
        &entry("", &Size::default()),
        lists(bloat)
            .into_iter()
            .flat_map(|(kind, sizes)| sizes.iter().map(move |size| entry(kind, size))),
    )
}
