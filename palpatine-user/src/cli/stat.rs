//! `palpatine stat`: counts events for a target, without recording stacks.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use palpatine_analysis::repeats::{MeanRun, Spread};
use palpatine_capture::stat::{Overflow, Plan, Schedule, count_by_thread, count_tree};
use palpatine_capture::{EventOrigin, Supervisor, Target, describe, exit_like, usable_events};
use palpatine_profile::store::write_whole;
use palpatine_profile::{Accounts, Data, Profile};

use super::destination;
use super::events::{self, EventFileArgs};
use super::metrics::MetricArgs;
use super::target::{self, TargetArgs, UserArgs};
use super::values::{parse_interval, parse_span};
use crate::output::Output;
use crate::view::Format;
use crate::view::grid::{Grid, Kind};
use crate::view::stat::{LiveTable, View};
use crate::view::text::Screen;

/// What is counted without `-e`. Events that form a ratio share a group.
const DEFAULT_EVENTS: &str = "{task-clock,context-switches,cpu-migrations,page-faults},\
    {cycles,instructions},{branches,branch-misses}";

#[derive(clap::Args)]
#[command(
    override_usage = "palpatine stat [OPTIONS] (-- COMMAND... | -p PID[,PID] | -G CGROUP | -a)"
)]
#[command(mut_group("target", |group| group.arg("list")))]
pub struct Args {
    /// Events as perf names them, or the presets topdown, flops, cache, tlb, roofline, dram and energy
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Also count what Top-down needs
    #[arg(long)]
    topdown: bool,
    /// Also count what a roofline needs: FLOPs and last-level misses
    #[arg(long)]
    roofline: bool,
    /// Read the counters at this interval, 1ms or more
    #[arg(short = 'I', long, value_parser = parse_interval, conflicts_with_all = ["runs", "passes"])]
    interval: Option<u64>,
    /// Stop counting after this long; a command runs on to its end
    #[arg(short, long, value_parser = parse_span)]
    duration: Option<u64>,
    /// Run the command this many times, and give means with their spread
    #[arg(short, long, alias = "repeat", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    runs: Option<u32>,
    /// Cover the events in the fewest runs, instead of multiplexing them
    #[arg(long)]
    passes: bool,
    /// Save a recording for `report` and `phases`; or, with --format or a .txt, .json or .csv name, that
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// List the events that this machine can count
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    event_files: EventFileArgs,
    #[command(flatten)]
    metrics: MetricArgs,
    #[command(flatten)]
    user: UserArgs,
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    /// The lists of events to count: those of `-e` or the default ones, and then the presets.
    fn event_lists(&self) -> Vec<String> {
        let mut lists = self.events.clone();
        if lists.is_empty() {
            // Beside a preset, the default hardware events would only add to the multiplexing.
            let has_preset = self.topdown || self.roofline;
            lists.push(if has_preset { "task-clock" } else { DEFAULT_EVENTS }.into());
        }
        if self.topdown {
            lists.push("topdown".into());
        }
        if self.roofline {
            lists.push("roofline".into());
        }
        lists
    }

    /// The format that `--format` names, or else the one that the name of `-o` implies.
    fn chosen_format(&self) -> Option<Format> {
        self.format.or_else(|| format_of(self.output.as_deref()?))
    }

    /// Whether intervals are printed as they end. They are not if the result is for a file or a
    /// program.
    fn is_live(&self) -> bool {
        self.interval.is_some()
            && self.output.is_none()
            && self.format.unwrap_or_default() == Format::Text
    }
}

fn format_of(path: &Path) -> Option<Format> {
    match path.extension()?.to_str()? {
        "txt" => Some(Format::Text),
        "json" => Some(Format::Json),
        "csv" => Some(Format::Csv),
        _ => None,
    }
}

/// Counts and shows the result. If a command was run, this ends the process as the command ended.
pub fn run(args: Args) -> Result<()> {
    args.event_files.load()?;
    if args.list {
        return list_events();
    }
    // Whatever can be refused is checked before the command starts.
    let target = args.target.resolve()?;
    let overflow = if args.passes { Overflow::Rerun } else { Overflow::Multiplex };
    let mut wanted = events::parse(&args.event_lists())?;
    if args.events.is_empty() {
        wanted.add_usable_sockets();
    }
    let plan = Plan::new(&wanted, overflow)?;
    let runs = args.runs.unwrap_or(1) as usize * plan.passes.len();
    ensure!(
        runs == 1 || matches!(target, Target::Command(_)),
        "-r and --passes need a command to run again"
    );
    let mut profile = empty_profile(&target, &plan, args.interval);
    args.metrics.apply(&mut profile.meta)?;
    let mut supervisor = args.user.supervisor()?;
    let output = match &args.output {
        Some(pattern) => Some(Output::create(&destination::expand(pattern)?)?),
        None => None,
    };

    let mut live_table = args.is_live().then(|| LiveTable::new(&profile.meta));
    let mut deliver = |row: Data| {
        if let Some(table) = &mut live_table {
            // Standard error may be a pipe that has closed, which is no reason to stop counting.
            io::stderr().write_all(table.next_lines(&row).as_bytes()).ok();
        }
        profile.data.append(&row);
    };
    let schedule = Schedule { interval: args.interval, duration: args.duration };
    let status = match count(&target, &plan, runs, schedule, &mut supervisor, &mut deliver) {
        Err(error) if !supervisor.has_started() => {
            drop(output);
            return target::run_all_the_same(&target, &mut supervisor, error);
        }
        other => other?,
    };

    let mut spread = None;
    if runs > 1 {
        let mean = MeanRun::of(&profile.data);
        profile.data = mean.data;
        spread = Some(mean.spread);
    }
    mark_finished(&mut profile);
    present(&profile, spread.as_ref(), args.chosen_format(), output)?;
    match status {
        Some(status) => exit_like(status),
        None => Ok(()),
    }
}

fn list_events() -> Result<()> {
    let mut table = Grid::default();
    table.column(Kind::Name, "event").column(Kind::Name, "kind");
    for event in usable_events() {
        let kind = match event.origin {
            EventOrigin::Software => "software",
            EventOrigin::Hardware => "hardware",
            EventOrigin::Sysfs => "kernel PMU",
            EventOrigin::Vendor => "this CPU's",
        };
        table.row([event.name, kind.into()]);
    }
    super::print(|out| table.write(out, Screen::of(io::stdout())))
}

/// A profile with the plan's counters, and no readings yet.
fn empty_profile(target: &Target, plan: &Plan, interval: Option<u64>) -> Profile {
    let mut meta = describe(target, interval.unwrap_or(0));
    meta.counters = plan.counters.clone();
    meta.notes = plan.notes.clone();
    Profile { meta, data: Data::new(plan.counters.len()), ..Profile::default() }
}

/// Makes `runs` runs, which take the plan's passes in turn. Returns the status of the first command
/// that failed, or else of the last one.
fn count(
    target: &Target,
    plan: &Plan,
    runs: usize,
    schedule: Schedule,
    supervisor: &mut Supervisor,
    deliver: &mut dyn FnMut(Data),
) -> Result<Option<ExitStatus>> {
    if matches!(target, Target::Cgroup(_) | Target::All) {
        count_by_thread(target.clone(), plan, schedule, supervisor, deliver)?;
        return Ok(None);
    }
    let mut reported: Option<ExitStatus> = None;
    for pass in plan.passes.iter().cycle().take(runs) {
        let status = count_tree(target, plan, pass, schedule, supervisor, deliver)?;
        if reported.is_none_or(|earlier| earlier.success()) {
            reported = status;
        }
        if supervisor.was_interrupted() {
            break;
        }
    }
    Ok(reported)
}

/// Ends the profile with its last interval.
fn mark_finished(profile: &mut Profile) {
    let end = profile.data.intervals.iter().next_back().map_or(0, |last| last.end);
    profile.span.end = end;
    profile.accounts = Accounts { end_ns: end, finished: true, ..Accounts::default() };
}

/// Writes the result. Standard output belongs to the command, so it goes to standard error.
///
/// With an output file, standard error gets text, and the file gets `format` or else a recording.
fn present(
    profile: &Profile,
    spread: Option<&Spread>,
    format: Option<Format>,
    output: Option<Output>,
) -> Result<()> {
    let view = View::new(profile, spread);
    let terminal = Screen::of(io::stderr());
    let Some(mut output) = output else {
        io::stderr().write_all(&view.render(format.unwrap_or_default(), terminal)?)?;
        return Ok(());
    };
    // A closed standard error mustn't cost the file.
    io::stderr().write_all(&view.render(Format::Text, terminal)?).ok();
    let written = match format {
        Some(format) => output.write_all(&view.render(format, Screen::FILE)?),
        None => write_whole(&mut output, profile),
    };
    written.with_context(|| format!("can't write {}", output.path().display()))?;
    output.keep()
}
