//! The hot loops of a report.

use std::io::{self, Write};

use palpatine_analysis::advice::{HotLoop, Kind as Limit};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::units::{count, grouped, percent, significant, size};
use serde::Serialize;
use serde_json::Value;

use crate::view::grid::{Grid, Kind, MISSING, RowLimit};
use crate::view::quantities::address;
use crate::view::text::{Screen, file_name};

/// A loop with 2% of the samples or more. Iterations are the source's, however the compiler has
/// unrolled or vectorized them. What wasn't measured is left out.
#[derive(Serialize)]
pub struct LoopJson {
    /// The innermost function that holds it, inlined or not.
    function: String,
    /// The path of the source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    /// The line that does most of its work.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    /// The address of its first instruction, as `annotate` shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    /// Its share of the first event, without the loops inside it and its callees. It includes the
    /// loop around it, if that only starts and ends its passes.
    share: f64,
    /// The `kind` of its finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<Limit>,
    /// The iterations of the pass that a typical sample is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    trip_count: Option<f64>,
    /// What the access most waited for moves by in an iteration. It is negative for one that runs backwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    stride_bytes: Option<i64>,
    /// All cache lines that its nest touches.
    #[serde(skip_serializing_if = "Option::is_none")]
    footprint_bytes: Option<f64>,
    /// This rate and the next two are those of one thread, while it is in the loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    iterations_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gflops: Option<f64>,
    /// What it loads and stores, from any cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    gb_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flops_per_iteration: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes_per_iteration: Option<f64>,
}

impl LoopJson {
    pub(super) fn new(HotLoop { place, share, limit, figures }: &HotLoop) -> Self {
        Self {
            function: place.function.clone(),
            file: place.file.clone(),
            line: place.line,
            address: place.address.map(address),
            share: *share,
            limit: *limit,
            trip_count: figures.trip_count.map(f64::round),
            stride_bytes: figures.stride,
            footprint_bytes: figures.footprint.map(f64::round),
            iterations_per_s: figures.iterations_per_second,
            gflops: figures.gflops(),
            gb_per_s: figures.gb_per_s(),
            flops_per_iteration: figures.flops,
            bytes_per_iteration: figures.bytes,
        }
    }
}

/// A column of figures: its title, and its cell for a loop.
type Column = (&'static str, fn(&HotLoop) -> Option<String>);

const COLUMNS: [Column; 5] = [
    ("trips", |hot| {
        hot.figures
            .trip_count
            .map(|trips| if trips < 1e5 { grouped(trips.round() as u64) } else { count(trips) })
    }),
    ("stride", |hot| hot.figures.stride.map(|stride| format!("{stride} B"))),
    ("footprint", |hot| hot.figures.footprint.map(|bytes| size(bytes as u64))),
    ("GFLOP/s", |hot| hot.figures.gflops().map(significant)),
    ("GB/s", |hot| hot.figures.gb_per_s().map(significant)),
];

/// Writes the table of loops, without the columns that none has. It is left out if it would only
/// repeat the shares.
pub(super) fn text(
    out: &mut dyn Write,
    loops: &[HotLoop],
    names: &WrittenNames,
    limit: RowLimit,
    screen: Screen,
) -> io::Result<()> {
    let loops = &loops[..loops.len().min(limit.rows())];
    let columns: Vec<Column> = COLUMNS
        .into_iter()
        .filter(|(_, cell)| loops.iter().any(|hot| cell(hot).is_some()))
        .collect();
    if columns.is_empty() && loops.iter().all(|hot| hot.limit.is_none()) {
        return Ok(());
    }
    let mut grid = Grid::default();
    grid.column(Kind::Figure, "share");
    for (title, _) in &columns {
        grid.column(Kind::Extra, *title);
    }
    grid.column(Kind::Name, "limit").column(Kind::Name, "loop").column(Kind::Name, "function");
    for hot in loops {
        let place = match (&hot.place.file, hot.place.line) {
            (Some(file), Some(line)) => format!("{}:{line}", file_name(file)),
            _ => hot.place.address.map(address).unwrap_or_default(),
        };
        let figures = columns.iter().map(|(_, cell)| cell(hot).unwrap_or(MISSING.into()));
        let limit = hot.limit.and_then(|limit| serde_json::to_value(limit).ok());
        let limit = limit.as_ref().and_then(Value::as_str).unwrap_or(MISSING).to_owned();
        let words = [limit, place, names.of(&hot.place.function).into()];
        grid.row([percent(hot.share)].into_iter().chain(figures).chain(words));
    }
    writeln!(out)?;
    grid.write(out, screen)
}
