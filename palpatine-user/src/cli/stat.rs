//! `palpatine stat`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use palpatine_analysis::summary::mean_and_deviation;
use palpatine_capture::stat::{self, Plan, Run};
use palpatine_capture::{
    Session, Settings, Supervisor, Target, Unwind, describe, exit_like, usable_events,
};
use palpatine_profile::store::{Output, write_whole};
use palpatine_profile::{Accounts, Batch, Data, Interval, NONE, Profile};

use super::events::{self, EventFileArgs, MetricArgs};
use super::record::{parse_interval, parse_span};
use super::target::{self, TargetArgs};
use crate::view::stat::{Live, Spread, View};
use crate::view::text::Screen;
use crate::view::{Format, grid};

const DEFAULT: &str = "{task-clock,context-switches,cpu-migrations,page-faults},{cycles,instructions},{branches,branch-misses}";

#[derive(clap::Args)]
#[command(
    override_usage = "palpatine stat [OPTIONS] (-- COMMAND... | -p PID[,PID] | -G CGROUP | -a)"
)]
#[command(mut_group("target", |group| group.arg("list")))]
pub struct Args {
    /// Events as perf names them, or the presets topdown, flops, cache, tlb and roofline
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
    user: super::target::UserArgs,
    #[command(flatten)]
    target: TargetArgs,
}

fn format_of(path: &Path) -> Option<Format> {
    [("txt", Format::Text), ("json", Format::Json), ("csv", Format::Csv)]
        .into_iter()
        .find(|(ending, _)| path.extension().is_some_and(|own| own == *ending))
        .map(|found| found.1)
}

pub fn run(mut args: Args) -> Result<()> {
    args.event_files.load()?;
    if args.list {
        let mut table = grid::Grid::default();
        table.column(grid::Kind::Name, "event").column(grid::Kind::Name, "kind");
        usable_events().into_iter().for_each(|(name, kind)| table.row([name, kind.into()]));
        return super::print(|out| table.write(out, Screen::of(io::stdout())));
    }
    let presets = [("topdown", args.topdown), ("roofline", args.roofline)]
        .into_iter()
        .filter(|preset| preset.1);
    if args.events.is_empty() {
        args.events.push(if args.topdown || args.roofline { "task-clock" } else { DEFAULT }.into());
    }
    args.events.extend(presets.map(|preset| preset.0.to_owned()));
    let (target, plan) =
        (args.target.resolve()?, Plan::new(events::parse(&args.events)?, args.passes)?);
    let runs = args.runs.unwrap_or(1) as usize * plan.passes.len();
    ensure!(
        runs == 1 || matches!(target, Target::Command(_)),
        "-r and --passes need a command to run again"
    );
    let mut profile = Profile {
        meta: describe(&target, args.interval.unwrap_or(0)),
        data: Data::new(plan.counters.len()),
        ..Profile::default()
    };
    (profile.meta.counters, profile.meta.notes) = (plan.counters.clone(), plan.notes.clone());
    args.metrics.apply(&mut profile.meta)?;

    let mut supervisor = args.user.supervisor()?;
    let output =
        args.output.as_deref().map(|path| Output::create(&target::expand(path)?)).transpose()?;
    let format = args.format.or_else(|| format_of(args.output.as_deref()?));
    let is_live =
        args.interval.is_some() && output.is_none() && format.unwrap_or_default() == Format::Text;
    let mut live = is_live.then(|| Live::new(&profile.meta));
    let mut tick = |data: Data| {
        // The command's own output may have closed standard error, which is no reason to stop.
        live.iter_mut().for_each(|live| _ = io::stderr().write_all(live.lines(&data).as_bytes()));
        profile.data.append(&data);
    };
    let mut status: Option<ExitStatus> = None;
    if matches!(target, Target::Cgroup(_) | Target::All) {
        count_by_thread(target, &plan, args.interval, args.duration, &mut supervisor, &mut tick)?;
    } else {
        let run = Run { target: &target, interval: args.interval, duration: args.duration };
        for turn in 0..runs {
            status = run
                .count(&plan, turn % plan.passes.len(), &mut supervisor, &mut tick)?
                .filter(|_| status.is_none_or(|status| status.success()))
                .or(status);
            if supervisor.was_interrupted() {
                break;
            }
        }
    }
    let spread = (runs > 1).then(|| average(&mut profile.data));
    profile.span.end = profile.data.intervals.iter().next_back().map_or(0, |last| last.end);
    profile.accounts = Accounts { end_ns: profile.span.end, finished: true, ..Accounts::default() };
    present(&profile, spread.as_ref(), format, output)?;
    status.map_or(Ok(()), |status| exit_like(status))
}

/// Counters of a CPU would include what is outside the target, so the kernel programs split them.
fn count_by_thread(
    target: Target,
    plan: &Plan,
    interval: Option<u64>,
    duration: Option<u64>,
    supervisor: &mut Supervisor,
    tick: &mut dyn FnMut(Data),
) -> Result<()> {
    let length = interval.unwrap_or(1_000_000_000);
    let frequency = (4_000_000_000 / length).clamp(19, 999);
    let settings = Settings {
        counters: plan.passes.concat(),
        frequency,
        interval: length,
        duration,
        unwind: Unwind::FramePointers,
        ..Settings::plain(target)?
    };
    let mut session = Session::open(settings)?;
    let own = |counter: &palpatine_profile::Event| {
        palpatine_profile::find_event(&session.meta.counters, &counter.name)
    };
    let columns: Vec<usize> = plan
        .counters
        .iter()
        .map(own)
        .collect::<Option<_>>()
        .context("an event is named twice in different ways; name it once")?;
    session.start(supervisor)?;
    let (mut waiting, mut done) = (Data::new(session.meta.counters.len()), 0);
    session.run(supervisor, |Batch { mut data, accounts, .. }, _| {
        data.samples.clear();
        waiting.append(&data);
        while done < accounts.end_ns
            && (accounts.finished || interval.is_some() && done + length <= accounts.end_ns)
        {
            let span = Interval {
                start: done,
                end: interval.map_or(u64::MAX, |_| done + length).min(accounts.end_ns),
            };
            let is_due =
                |start: u64| start < span.end || span.end == accounts.end_ns && accounts.finished;
            let totals = waiting.totals(
                (0..waiting.row_count())
                    .filter(|row| is_due(waiting.intervals.get(waiting.owner(*row).0).start)),
            );
            waiting.keep(|interval, _| f64::from(!is_due(interval.start)));
            let mut data = Data::new(columns.len());
            let interval = data.intervals.push(span);
            data.push_row(interval, NONE);
            data.columns
                .iter_mut()
                .zip(&columns)
                .for_each(|(column, from)| column.set(0, totals[*from].reading()));
            tick(data);
            done = span.end;
        }
        waiting.move_entries(|interval, _| interval);
        Ok(())
    })
}

/// Replaces one row for each run by a row of their means.
fn average(data: &mut Data) -> Spread {
    let runs: Vec<_> = (0..data.row_count()).map(|row| data.totals(row..row + 1)).collect();
    let lengths: Vec<f64> = (0..data.row_count())
        .map(|row| data.intervals.get(data.owner(row).0).length() as f64)
        .collect();
    let (length, duration) = mean_and_deviation(&lengths).unwrap_or_default();
    *data = Data::new(data.columns.len());
    let interval = data.intervals.push(Interval { start: 0, end: length as u64 });
    data.push_row(interval, NONE);
    let counters = data.columns.iter_mut().enumerate().map(|(counter, column)| {
        let (reading, deviation) = stat::mean(&runs, counter);
        column.set(0, reading);
        deviation
    });
    Spread { runs: runs.len(), duration, counters: counters.collect() }
}

fn present(
    profile: &Profile,
    spread: Option<&Spread>,
    format: Option<Format>,
    output: Option<Output>,
) -> Result<()> {
    let view = View::new(profile, spread);
    let render = |format, screen| {
        let mut bytes = Vec::new();
        match format {
            Format::Text => view.text(&mut bytes, screen),
            Format::Json => crate::view::json(&mut bytes, &view.json()),
            Format::Csv => view.csv(&mut bytes),
        }
        .map(|()| bytes)
    };
    let Some(mut output) = output else {
        return Ok(io::stderr()
            .write_all(&render(format.unwrap_or_default(), Screen::of(io::stderr()))?)?);
    };
    io::stderr().write_all(&render(Format::Text, Screen::of(io::stderr()))?).ok();
    let written = match format {
        Some(format) => output.write_all(&render(format, Screen::FILE)?),
        None => write_whole(&mut output, profile),
    };
    written.with_context(|| format!("can't write {}", output.path().display()))?;
    output.keep()
}
