//! `palpatine report`.

use std::io;

use anyhow::{Result, ensure};
use palpatine_analysis::bloat::{self, Bloat};
use palpatine_analysis::neighbours::Neighbours;
use palpatine_analysis::table::{By, Table};
use palpatine_fleet::clickhouse::Grain;
use palpatine_objects::symbols;
use palpatine_profile::BinaryKind;

use super::source::{Need, SourceArgs, function_named};
use crate::view::report::Report;
use crate::view::text::Screen;
use crate::view::{self, Format, json};

#[derive(clap::Args)]
pub struct Args {
    /// Group by function, class, template, library, file, line, thread, process or any label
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

pub fn run(args: &Args) -> Result<()> {
    if args.bloat {
        return run_bloat(args);
    }
    let mut grain = Grain::of(&args.by);
    grain.leaves &= args.function.is_none();
    let (mut profile, phases) = args.source.open(Need::IfTimed, grain)?;
    if args.no_inline {
        profile.code.drop_inlined();
    }
    let mut table = Table::new(&profile, &args.by)?;
    if args.inclusive {
        table.sort_by_total();
    }
    let mut report = Report::new(&profile, table, phases);
    report.compare(args.inclusive);
    if let Some(wanted) = &args.function {
        report.neighbours = Some(Neighbours::new(&profile, function_named(&profile, wanted)?));
    }
    super::print(|out| match args.format {
        Format::Text => report.text(out, args.limit, Screen::of(io::stdout())),
        Format::Json => json(out, &report.json()),
        Format::Csv => report.csv(out),
    })
}

fn run_bloat(args: &Args) -> Result<()> {
    let (profile, _) = args.source.open(Need::No, Grain::default())?;
    let read = |(index, touched)| {
        let binary =
            profile.code.binaries.get(index as usize).filter(|binary| {
                binary.kind() == BinaryKind::File && !binary.path.starts_with('[')
            })?;
        let contents = symbols::contents(binary);
        if contents.is_none() {
            log::warn!(
                "{} is missing here or is another build, so it is left out; put the recorded one there, or in this folder",
                binary.path
            );
        }
        Some((index, touched, contents?))
    };
    let bloat = Bloat::new(&profile.code, bloat::touched(&profile).into_iter().filter_map(read));
    ensure!(
        !bloat.libraries.is_empty(),
        "none of this source's binaries was found; run this where it was recorded"
    );
    super::print(|out| match args.format {
        Format::Text => view::bloat::text(out, &bloat, args.limit, Screen::of(io::stdout())),
        Format::Json => json(out, &view::bloat::json(&bloat)),
        Format::Csv => view::bloat::csv(out, &bloat),
    })
}
