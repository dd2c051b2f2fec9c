//! The output of `report --bloat`.

use std::io::{self, Write};

use palpatine_analysis::bloat::{Bloat, Size};
use palpatine_profile::units::{grouped, percent, size};
use serde::Serialize;

use super::csv_of_structs;
use super::grid::{Grid, Kind, RowLimit};
use super::text::Screen;

/// The kinds of entries, which are also the titles of their tables.
const LIBRARY: &str = "library";
const TEMPLATE: &str = "template";

/// The JSON of `report --bloat`. Both lists are by falling size.
#[derive(Serialize)]
pub struct BloatJson<'a> {
    /// The binaries that samples ran through, and that were found on this machine.
    libraries: Vec<SizeJson<'a>>,
    /// The templates in all of those binaries together.
    templates: Vec<SizeJson<'a>>,
}

/// The code of a library or a template. It is also a row of CSV.
#[derive(Default, Serialize)]
struct SizeJson<'a> {
    /// `library` or `template`.
    kind: &'static str,
    /// The library's file name, or the template's name up to its first `<>`.
    name: &'a str,
    /// The size of its machine code.
    bytes: u64,
    /// How many functions it has.
    functions: u64,
    /// The size of those functions that are in any sample's stack.
    sampled_bytes: u64,
    /// `sampled_bytes / bytes`.
    sampled_share: f64,
}

impl<'a> SizeJson<'a> {
    fn new(kind: &'static str, size: &'a Size) -> Self {
        Self {
            kind,
            name: &size.name,
            bytes: size.bytes,
            functions: size.functions,
            sampled_bytes: size.sampled_bytes,
            sampled_share: size.sampled_share(),
        }
    }
}

/// Writes a table of libraries, and one of templates if there are any.
pub fn text(out: &mut dyn Write, bloat: &Bloat, limit: RowLimit, screen: Screen) -> io::Result<()> {
    let title = "Code size, and the share in functions that any sample ran through";
    writeln!(out, "{}", screen.bold(title))?;
    for (kind, sizes) in [(LIBRARY, &bloat.libraries), (TEMPLATE, &bloat.templates)] {
        if sizes.is_empty() {
            continue;
        }
        let mut grid = Grid::default();
        grid.column(Kind::Figure, "code")
            .column(Kind::Figure, "sampled")
            .column(Kind::Extra, "functions")
            .column(Kind::Name, kind);
        for entry in sizes.iter().take(limit.rows()) {
            grid.row([
                size(entry.bytes),
                percent(entry.sampled_share()),
                grouped(entry.functions),
                entry.name.clone(),
            ]);
        }
        writeln!(out)?;
        grid.write(out, screen)?;
    }
    Ok(())
}

/// Every library and every template, whatever `-n` says.
pub fn json(bloat: &Bloat) -> BloatJson<'_> {
    BloatJson {
        libraries: bloat.libraries.iter().map(|size| SizeJson::new(LIBRARY, size)).collect(),
        templates: bloat.templates.iter().map(|size| SizeJson::new(TEMPLATE, size)).collect(),
    }
}

/// Writes one table, with the libraries before the templates.
pub fn csv(out: &mut dyn Write, bloat: &Bloat) -> io::Result<()> {
    let BloatJson { libraries, templates } = json(bloat);
    csv_of_structs(out, libraries.into_iter().chain(templates))
}
