//! `palpatine report`.

use std::io;
use std::path::Path;

use anyhow::{Result, ensure};
use palpatine_analysis::bloat::Bloat;
use palpatine_analysis::call_tree::Direction;
use palpatine_analysis::table::{CostKind, Table};
use palpatine_objects::symbols;
use palpatine_profile::query::Grouping;
use palpatine_profile::{Binary, BinaryContents, BinaryKind};

use super::own::OwnArgs;
use super::perf::parse_sort;
use super::source::SourceArgs;
use crate::load::{Keys, Need, function_named};
use crate::view::grid::RowLimit;
use crate::view::report::{Analyses, Report, Tree};
use crate::view::text::Screen;
use crate::view::{self, Format, json};

// Doc comments in this struct are the help text.
#[derive(clap::Args)]
pub struct Args {
    /// Group by function, class, template, library, language, file, line, thread, process, phase, time[=STEP],
    /// data, path, lock, waker, wait, mpi-call or any label, or by several of those
    #[arg(long, value_name = "KEY[,KEY...]", default_value = "function")]
    by: Keys,
    /// perf's name for --by, with perf's keys
    #[arg(short, long, value_name = "KEY[,KEY...]", value_parser = parse_sort, conflicts_with = "by")]
    sort: Option<Keys>,
    /// Show a call tree in place of the table
    #[arg(long, value_name = "ORDER", num_args = 0..=1, require_equals = true, default_missing_value = "top-down")]
    tree: Option<TreeOrder>,
    /// Short for --tree=inverted
    #[arg(long, alias = "invert")]
    inverted: bool,
    /// perf's name for --tree; `callee` inverts it, and `none` turns it off
    #[arg(short = 'g', long, value_name = "OPTIONS", num_args = 0..=1, default_missing_value = "caller", hide = true)]
    call_graph: Option<String>,
    #[command(flatten)]
    own: OwnArgs,
    /// Also show this function's callers and callees
    #[arg(long, visible_aliases = ["callers", "callees"], value_name = "NAME")]
    function: Option<String>,
    /// Charge inlined code to the function that holds it
    #[arg(long)]
    no_inline: bool,
    /// Sort by inclusive cost instead of self cost
    #[arg(long, visible_alias = "children", overrides_with = "no_children")]
    inclusive: bool,
    /// Sort by self cost, which is the default
    #[arg(long, hide = true, overrides_with = "inclusive")]
    no_children: bool,
    /// Show code size by library and by template instead; this reads the binaries
    #[arg(long, conflicts_with_all = ["by", "sort", "function", "inclusive", "tree", "inverted", "own"])]
    bloat: bool,
    /// Rows of text to show; 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: usize,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

/// The values of `--tree`. Their comments are its help text.
#[derive(Clone, Copy, clap::ValueEnum)]
enum TreeOrder {
    /// From the outermost function to what it calls
    TopDown,
    /// From where the time is spent to who calls that
    #[value(alias = "bottom-up")]
    Inverted,
}

impl Args {
    /// `None` unless a tree is asked for, in our words or in perf's.
    fn tree_direction(&self) -> Result<Option<Direction>> {
        if let Some(options) = &self.call_graph {
            ensure!(
                !Path::new(options).exists(),
                "-g took {options} for its options; give the source before it, or with -i"
            );
            let has = |option: &str| options.split(',').any(|given| given == option);
            return Ok((!has("none")).then_some(if has("callee") {
                Direction::Inverted
            } else {
                Direction::TopDown
            }));
        }
        Ok(match self.tree {
            _ if self.inverted => Some(Direction::Inverted),
            Some(TreeOrder::Inverted) => Some(Direction::Inverted),
            Some(TreeOrder::TopDown) => Some(Direction::TopDown),
            None => None,
        })
    }
}

/// Prints where the source spent its time, or with `--bloat` where its code size comes from.
pub fn run(args: &Args) -> Result<()> {
    if args.bloat {
        return run_bloat(args);
    }
    let keys = args.sort.as_ref().unwrap_or(&args.by);
    let direction = args.tree_direction()?;
    ensure!(
        direction.is_none() || matches!(&keys.all[..], [key] if key.is_code()),
        "a tree is by one of function, class, template, library, language, file and line; choose threads or \
         times with --where, --phase, --from and --to"
    );
    let (source, request) = args.source.selection.resolve(args.source.names())?;
    ensure!(
        !source.aggregates() || keys.suit_a_fleet(),
        "a fleet keeps one label apart at a time, or else times; choose the others with --where"
    );
    let (mut profile, phases) = keys.load(|grouping| {
        let mut grouping = args.own.widen(grouping);
        // Callers and callees need whole stacks.
        grouping.leaves_only &= args.function.is_none();
        request.load(&*source, Need::IfTimed, grouping)
    })?;
    if args.no_inline {
        profile.code.drop_inlined();
    }

    let phases = phases.as_ref();
    let mut found = Analyses::new(&profile, phases);
    let keys =
        &if direction.is_none() { keys.yielding_to_labels(&[&profile]) } else { keys.clone() };
    let rows_divide_time = keys.prepare(&mut profile, phases, &found.insights.names)?;
    let kind = if args.inclusive { CostKind::TotalCost } else { CostKind::SelfCost };
    let own_events = keys.own_events(&profile);
    if own_events.is_empty() {
        found.compare(&profile, phases, &keys.all[0], kind);
    } else if request.query.events.is_empty() {
        profile.keep_events(&own_events)?;
        found.sum_up_again(&profile);
    }
    args.own.apply(&mut profile)?;

    let mut table = Table::by_keys(&profile, &keys.all)?;
    if args.inclusive {
        table.sort_by_total();
    }
    if !own_events.is_empty() {
        table.put_locks_first();
    }
    if rows_divide_time {
        table.sort_by_time();
    }
    let mut report = Report::with(&profile, table, phases, found);
    report.rows_divide_time = rows_divide_time;
    report.tree = direction.map(|direction| Tree::new(&profile, &keys.all[0], direction));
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
