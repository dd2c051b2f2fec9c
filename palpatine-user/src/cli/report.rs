//! `palpatine report`.

use std::io;

use anyhow::{Result, ensure};
use palpatine_analysis::bloat::Bloat;
use palpatine_analysis::table::{By, CostKind, Table};
use palpatine_objects::symbols;
use palpatine_profile::query::Grouping;
use palpatine_profile::{Binary, BinaryContents, BinaryKind};

use super::source::{Need, SourceArgs, function_named, grouping_for};
use crate::load::prepare_for;
use crate::view::grid::RowLimit;
use crate::view::report::Report;
use crate::view::text::Screen;
use crate::view::{self, Format, json};

// Doc comments in this struct are the help text.
#[derive(clap::Args)]
pub struct Args {
    /// Group by function, class, template, library, file, line, thread, process, data or any label
    #[arg(long, value_name = "KEY", default_value = "function")]
    by: By,
    /// Also show this function's callers and callees
    #[arg(long, visible_aliases = ["callers", "callees"], value_name = "NAME")]
    function: Option<String>,
    /// Charge inlined code to the function that holds it
    #[arg(long)]
    no_inline: bool,
    /// Sort by inclusive cost instead of self cost
    #[arg(long)]
    inclusive: bool,
    /// Show code size by library and by template instead; this reads the binaries
    #[arg(long, conflicts_with_all = ["by", "function", "inclusive"])]
    bloat: bool,
    /// Rows of text to show; 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: usize,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

/// Prints where the source spent its time, or with `--bloat` where its code size comes from.
pub fn run(args: &Args) -> Result<()> {
    if args.bloat {
        return run_bloat(args);
    }
    let mut grouping = grouping_for(&args.by);
    // Callers and callees need whole stacks.
    if args.function.is_some() {
        grouping.leaves_only = false;
    }
    let (mut profile, phases) = args.source.open(Need::IfTimed, grouping)?;
    if args.no_inline {
        profile.code.drop_inlined();
    }
    prepare_for(&mut profile, &args.by)?;
    let mut table = Table::new(&profile, &args.by)?;
    if args.inclusive {
        table.sort_by_total();
    }
    let mut report = Report::new(&profile, table, phases);
    report.compare(if args.inclusive { CostKind::TotalCost } else { CostKind::SelfCost });
    if let Some(wanted) = &args.function {
        report.add_neighbours(function_named(&profile, wanted)?);
    }
    super::print(|out| match args.format {
        Format::Text => report.text(out, RowLimit::of_flag(args.limit), Screen::of(io::stdout())),
        Format::Json => json(out, &report.json()),
        Format::Csv => report.csv(out),
    })
}

/// Prints code size. It needs the binaries themselves, since a source has only sampled functions.
fn run_bloat(args: &Args) -> Result<()> {
    let (profile, _) = args.source.open(Need::No, Grouping::BY_STACK)?;
    let bloat = Bloat::new(&profile, read_contents);
    ensure!(
        !bloat.libraries.is_empty(),
        "none of this source's binaries was found; run this where it was recorded"
    );
    super::print(|out| match args.format {
        Format::Text => {
            view::bloat::text(out, &bloat, RowLimit::of_flag(args.limit), Screen::of(io::stdout()))
        }
        Format::Json => json(out, &view::bloat::json(&bloat)),
        Format::Csv => view::bloat::csv(out, &bloat),
    })
}

/// Lists a binary's functions from its file on this machine, and warns if that is missing.
fn read_contents(binary: &Binary) -> Option<BinaryContents> {
    // A name in square brackets, such as `[vdso]`, is no path.
    if binary.kind() != BinaryKind::File || binary.path.starts_with('[') {
        return None;
    }
    let contents = symbols::contents(binary);
    if contents.is_none() {
        log::warn!(
            "{} is missing here or is another build, so it is left out; put the recorded one \
             there, or in this folder",
            binary.path
        );
    }
    contents
}
