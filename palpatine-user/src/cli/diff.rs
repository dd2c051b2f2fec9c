//! `palpatine diff`.

use std::path::PathBuf;
use std::slice;

use anyhow::{Result, ensure};
use palpatine_analysis::diff::{Diff, Rise, Sides, StepDiff, level_inlining};
use palpatine_analysis::steps::iterations;
use palpatine_analysis::table::{By, PHASE, TIME};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::Profile;
use palpatine_profile::query::Grouping;

use super::own::OwnArgs;
use super::source::Selection;
use super::values::parse_percent;
use super::{Tripped, destination};
use crate::load::{self, Keys, Need, Request};
use crate::view::diff::{Changes, View};
use crate::view::grid::RowLimit;
use crate::view::{json, page};

/// How many rows the message of a tripped gate names.
const NAMED_RISES: usize = 5;

// Doc comments in this struct and in the enums below are the help text.
#[derive(clap::Args)]
pub struct Args {
    /// A source; it can carry its own selection, as in 'run.plp?phase=2&from=1s'
    before: PathBuf,
    after: PathBuf,
    /// Compare by function, class, template, library, language, file, phase, thread, process, data, path, lock,
    /// waker, wait, mpi-call or any label
    #[arg(long, value_name = "KEY", default_value = "function")]
    by: By,
    /// Exit with 3 if a row rises by more than this, as in 5%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// What --fail-above watches
    #[arg(long, value_enum, default_value = "share")]
    gate: Gate,
    /// Also show changes that are within sampling noise
    #[arg(long)]
    all: bool,
    /// Charge inlined code to the function that holds it
    #[arg(long)]
    no_inline: bool,
    /// Rows of text to show; 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: usize,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    own: OwnArgs,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
    /// A differential flame graph, and a scatter plot with arrows
    Html,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Gate {
    /// A row's share of the total, in points: a noisy machine moves it least. Counters use cost
    Share,
    /// A row's cost or the total, against the total before
    Cost,
}

/// Prints what changed between two sources, and fails with [`Tripped`] if the gate trips.
pub fn run(args: &Args) -> Result<()> {
    // The event may be a counter, which a selection doesn't take.
    let (selection, event) = args.selection.without_events();
    ensure!(
        !args.by.is_label(TIME),
        "two runs' times don't pair up; compare parts of them with --from and --to"
    );
    let keys = Keys::from(args.by.clone());
    let (source_before, request_before) = selection.resolve(slice::from_ref(&args.before))?;
    let (source_after, mut request_after) =
        selection.without_phases().resolve(slice::from_ref(&args.after))?;
    // `--phase` counts in the first source. The second may number its phases otherwise.
    if selection.chooses_phases() && request_after.phases.is_empty() {
        let before = (&*source_before, &request_before);
        request_after.phases = load::matching_phases(before, (&*source_after, &request_after))?;
    }
    let load = |request: &Request, source| {
        if args.by.is_label(PHASE) {
            return request.load(source, Need::Yes, Grouping::BY_SERVICE);
        }
        keys.load(|grouping| request.load(source, Need::No, args.own.widen(grouping)))
    };
    let (mut before, phases_before) = load(&request_before, &*source_before)?;
    let (mut after, phases_after) = load(&request_after, &*source_after)?;
    let keys = keys.yielding_to_labels(&[&before, &after]);
    let by = &keys.all[0];

    let mut names = WrittenNames::new(&before.code);
    names.add(&after.code);
    let main_loops = [&before, &after].map(|profile| iterations(profile).into_iter().next());
    for profile in [&mut before, &mut after] {
        if !args.by.is_label(PHASE) {
            keys.prepare(profile, None, &names)?;
        }
        args.own.apply(profile)?;
    }

    if args.no_inline {
        before.code.drop_inlined();
        after.code.drop_inlined();
    }
    level_inlining(&mut before, &mut after);

    let event = event.or_else(|| keys.own_events(&before).into_iter().next());
    let profiles = Sides { before: &before, after: &after };
    let phases = match (&phases_before, &phases_after) {
        (Some(before), Some(after)) if args.by.is_label(PHASE) => Some(Sides { before, after }),
        _ => None,
    };
    let diff = Diff::new(profiles, phases, by, event.as_deref())?;
    let is_drawable = diff.is_sampled && args.by == By::Function;
    ensure!(
        args.format != Format::Html || is_drawable,
        "the page compares functions; leave out --by, and give sources with stacks"
    );

    let steps = match main_loops {
        [Some(before), Some(after)] if !args.by.is_label(PHASE) => {
            StepDiff::new(profiles, Sides { before, after }, by, &diff)
        }
        _ => None,
    };
    let view = View { diff: &diff, steps: steps.as_ref(), names: &names, key: args.by.name() };
    let written = write(args, profiles, &view);
    // The gate's verdict comes first, so that a script gets it even if the output was cut short.
    check_gate(args, &diff)?;
    written
}

/// Writes the comparison to `--output`, or else to standard output.
fn write(args: &Args, profiles: Sides<&Profile>, view: &View) -> Result<()> {
    let changes = if args.all { Changes::All } else { Changes::Significant };
    let screen = destination::screen(args.output.as_deref());
    destination::write_to(args.output.as_deref(), |out| match args.format {
        Format::Text => view.text(out, changes, RowLimit::of_flag(args.limit), screen),
        Format::Json => json(out, &view.json()),
        Format::Csv => view.csv(out),
        Format::Html => page::write(
            out,
            &page::comparison(
                [profiles.before, profiles.after],
                view.diff,
                view.names,
                Vec::new(),
                None,
            ),
        ),
    })
}

/// Fails with [`Tripped`] if a row rose by more than `--fail-above` allows.
fn check_gate(args: &Args, diff: &Diff) -> Result<()> {
    let Some(limit) = args.fail_above else { return Ok(()) };
    // A counter that isn't divided by phase has one row, whose share is always 100%.
    let has_shares = diff.is_sampled || args.by.is_label(PHASE);
    let rises = match args.gate {
        Gate::Share if has_shares => diff.share_rises(limit),
        Gate::Share | Gate::Cost => diff.cost_rises(limit),
    };
    if rises.is_empty() {
        return Ok(());
    }
    let describe = |Rise { row, share }: &Rise| {
        format!("{} rose by {:.1}% of the total", row.name, 100.0 * share)
    };
    let named: Vec<String> = rises.iter().take(NAMED_RISES).map(describe).collect();
    Err(Tripped(format!("above --fail-above: {}", named.join("; "))).into())
}
