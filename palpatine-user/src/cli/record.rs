//! `palpatine record`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palpatine_capture::{
    EventSpec, Session, Settings, Supervisor, Target, Unwind, exit_like, is_shortage, local_ranks,
    own_job,
};
use palpatine_profile::Interval;
use palpatine_profile::store::{self, Outline};
use palpatine_profile::units::parse_duration;

use super::destination;
use super::events::{self, EventFileArgs};
use super::target::{self, TargetArgs};
use super::values::{parse_interval, parse_max_threads, parse_span, parse_table_memory};
use crate::load;
use crate::output::Output;
use crate::recorder::Recorder;
use crate::view::progress::Progress;
use crate::view::{self, text::Screen};

/// With BPF, each rank has samplers on every CPU. Up to this many on a machine, that is cheap enough.
const MOST_RANKS: u32 = 4;
/// In Hz. It isn't 1000, so that it drifts against timers that fire every millisecond.
const DEFAULT_FREQUENCY: u64 = 999;
/// In nanoseconds.
const DEFAULT_INTERVAL: u64 = 10_000_000;

#[derive(clap::Args)]
#[command(
    override_usage = "palpatine record [OPTIONS] (-- COMMAND... | -p PID[,PID] | -G CGROUP | -a)"
)]
pub struct Args {
    /// The recording; %h, %p, %j and %r stand for host, pid, job and rank [default: palpatine.plp, or one for each rank]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Samples a second for each event on each busy CPU [default: 999, less in a well-measured phase]
    #[arg(short = 'F', long = "freq", value_name = "HZ")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=100_000))]
    frequency: Option<u64>,
    /// Sample after this many events, instead of at a frequency
    #[arg(short = 'c', long, conflicts_with = "frequency", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    period: Option<u64>,
    /// Length of an interval, 1ms or more [default: 10ms, merged in the steady parts of a long run]
    #[arg(short = 'I', long, value_parser = parse_interval)]
    interval: Option<u64>,
    /// Stop recording after this long; a command runs on to its end
    #[arg(short, long, value_parser = parse_span)]
    duration: Option<u64>,
    /// Events to sample, as perf names them [default: cpu-clock]
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Events to count besides the default ones, or the presets topdown, flops, cache, tlb, roofline, dram and energy
    #[arg(long, value_name = "EVENTS")]
    count: Vec<String>,
    /// Count the calls of these functions exactly, with uprobes; GLOB@FILE names the file
    #[arg(long, value_name = "GLOB")]
    calls: Vec<String>,
    /// Make these functions regions; GLOB@FILE names the file, and @FILE a library with USDT probes
    #[arg(long = "region", value_name = "GLOB")]
    regions: Vec<String>,
    /// Also record the time that threads are blocked, and that they wait for a CPU
    #[arg(long)]
    off_cpu: bool,
    /// Also record which stacks make memory resident, and what they hold at the peak and at the end
    #[arg(long)]
    memory: bool,
    /// Also record reads, writes and syncs, by stack and by file
    #[arg(long)]
    io: bool,
    /// Start recording after this long
    #[arg(long, value_name = "DURATION", default_value = "0", hide_default_value = true, value_parser = parse_duration)]
    delay: u64,
    /// Where stacks are unwound
    #[arg(long, value_name = "MODE", default_value = "auto")]
    unwind: UnwindArg,
    /// Has no effect, since stacks are always recorded
    #[arg(short = 'g', hide = true)]
    stacks: bool,
    /// perf's name for --unwind: fp, or dwarf or lbr for the default
    #[arg(long, value_name = "MODE", value_parser = parse_call_graph, conflicts_with = "unwind")]
    call_graph: Option<UnwindArg>,
    /// Don't count cycles, instructions and branch-misses, which needs a hook on context switches, nor DRAM traffic and energy
    #[arg(long)]
    no_hardware_counters: bool,
    /// Don't measure hot loops, which reads the registers at some samples
    #[arg(long)]
    no_loops: bool,
    /// Don't count the main loop's iterations, which sets hardware breakpoints
    #[arg(long)]
    no_steps: bool,
    /// Most memory for unwind tables
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = parse_table_memory)]
    table_memory: u64,
    /// Most threads that the target may have at once
    #[arg(long, value_name = "N", default_value_t = Settings::MOST_THREADS, value_parser = parse_max_threads)]
    max_threads: u32,
    /// Print no progress, notes or summary
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    event_files: EventFileArgs,
    #[command(flatten)]
    user: super::target::UserArgs,
    #[command(flatten)]
    target: TargetArgs,
}

/// Reads perf's modes. What follows a comma is the size of its stack copy, which is no concern here.
fn parse_call_graph(text: &str) -> Result<UnwindArg, String> {
    match text.split(',').next() {
        Some("fp") => Ok(UnwindArg::Fp),
        Some("dwarf" | "lbr") => Ok(UnwindArg::Auto),
        _ => Err("choose fp, dwarf or lbr, or use --unwind".into()),
    }
}

/// A rank's or an array task's file has its job, task and rank in its name.
fn default_output() -> PathBuf {
    let job = own_job();
    if !job.contains_key("rank") && !job.contains_key("task") {
        return load::DEFAULT_RECORDING.into();
    }
    let parts: Vec<String> = ["job", "task", "rank"]
        .iter()
        .filter_map(|name| Some(job.get(*name)?.replace(['/', '%'], "_")))
        .collect();
    load::RANK_RECORDINGS.replace('*', &parts.join("-")).into()
}

/// The values of `--unwind`. Their comments are its help text.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum UnwindArg {
    /// In the kernel if BPF is allowed, and otherwise in the collector
    Auto,
    /// In the kernel, with unwind tables
    Kernel,
    /// In the collector, from copies of the stack; needs no privileges
    User,
    /// By frame pointers only
    Fp,
}

impl From<UnwindArg> for Unwind {
    fn from(value: UnwindArg) -> Self {
        match value {
            UnwindArg::Auto => Self::Auto,
            UnwindArg::Kernel => Self::Kernel,
            UnwindArg::User => Self::User,
            UnwindArg::Fp => Self::FramePointers,
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    // Of an MPI job's ranks, the first speaks for all.
    let is_quiet = args.quiet || own_job().get("rank").is_some_and(|rank| rank != "0");
    if is_quiet {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let settings = args.settings()?;
    let target = settings.target.clone();
    let mut supervisor = args.user.supervisor()?;
    let path = destination::expand(&args.output.unwrap_or_else(default_output))?;
    let opened = Output::create(&path).and_then(|output| Ok((output, Session::open(settings)?)));
    let (output, mut session) = match opened {
        Ok(opened) => opened,
        Err(error) => return target::run_all_the_same(&target, &mut supervisor, error),
    };
    if local_ranks().is_some() {
        session.meta.labels.extend(own_job());
    }
    for note in &session.meta.notes {
        log::info!("{note}");
    }

    let merges = args.interval.is_none();
    let recorded = record(session, output, &mut supervisor, merges, is_quiet);
    let recorded = match recorded {
        Err(error) if !supervisor.has_started() => {
            return target::run_all_the_same(&target, &mut supervisor, error);
        }
        other => other,
    };
    match &recorded {
        Ok(path) if !is_quiet => {
            if let Err(error) = summarize(path) {
                log::warn!("no summary: {error:#}");
            }
        }
        Err(error) if supervisor.is_running() => log::warn!("{error:#}"),
        _ => {}
    }
    wait_for_command(&mut supervisor, recorded.map(drop))
}

impl Args {
    fn settings(&self) -> Result<Settings> {
        self.event_files.load()?;
        let mut events = events::to_sample(&self.events)?;
        if events.is_empty() {
            events.push(EventSpec::parse("cpu-clock")?);
        }
        for event in &mut events {
            event.period = event.period.or(self.period);
        }
        let mut counters = events::parse(&self.count)?;
        if !self.no_hardware_counters {
            counters.add_usable_sockets();
        }
        let target = self.target.resolve()?;
        Ok(Settings {
            unwind: self.unwind_mode(&target),
            target,
            adaptive: self.frequency.is_none() && events.iter().all(|event| event.period.is_none()),
            events,
            counters,
            calls: self.calls.clone(),
            regions: Some(self.regions.clone()),
            off_cpu: self.off_cpu,
            memory: self.memory,
            io: self.io,
            measures_loops: !self.no_loops,
            counts_steps: !self.no_steps,
            counts_run_delay: true,
            hardware_counters: !self.no_hardware_counters,
            estimates_counters: false,
            window: None,
            frequency: self.frequency.unwrap_or(DEFAULT_FREQUENCY),
            interval: self.interval.unwrap_or(DEFAULT_INTERVAL),
            // Waking up is most of what the collector costs without BPF.
            intervals_per_reading: if self.interval.is_some() { 1 } else { 3 },
            delay: self.delay,
            duration: self.duration,
            table_memory: self.table_memory,
            most_threads: self.max_threads,
            separates_batches: false,
        })
    }

    /// The mode that was asked for, except that `auto` does without BPF among many ranks.
    fn unwind_mode(&self, target: &Target) -> Unwind {
        let needs_bpf = !self.calls.is_empty()
            || !self.regions.is_empty()
            || self.memory
            || self.io
            || !matches!(target, Target::Command(_));
        let wanted = self.call_graph.unwrap_or(self.unwind);
        if wanted == UnwindArg::Auto && local_ranks() > Some(MOST_RANKS) && !needs_bpf {
            return Unwind::AmongRanks;
        }
        wanted.into()
    }
}

/// Lets the command finish, whatever became of the recording, and exits as it did. The recording's
/// failure decides the status only if the command succeeded, and never if it was a mere shortage.
fn wait_for_command(supervisor: &mut Supervisor, recorded: Result<()>) -> Result<()> {
    if supervisor.is_running() {
        log::info!("the recording is over; waiting for the command to end");
    }
    match supervisor.wait()? {
        Some(status) if recorded.as_ref().err().is_none_or(is_shortage) || !status.success() => {
            if let Err(error) = recorded {
                log::error!("{error:#}");
            }
            exit_like(status)
        }
        _ => recorded,
    }
}

/// Runs the session into `output`, and returns the name that the file has got. With `merges`, a long
/// run has its steady intervals merged.
fn record(
    mut session: Session,
    mut output: Output,
    supervisor: &mut Supervisor,
    merges: bool,
    quiet: bool,
) -> Result<PathBuf> {
    session.start(supervisor)?;
    let is_command = supervisor.is_running();
    if let Err(error) = output.keep() {
        log::warn!("{error:#}");
    }
    let path = output.path().to_owned();
    let unwritable = || format!("can't write {}; what it holds so far is readable", path.display());
    let recorder =
        Recorder::new(output, &session.meta, session.pace(), merges).with_context(unwritable)?;
    let mut progress = Progress::new(!quiet);
    let ran = session.run(supervisor, |unnamed| {
        progress.show(&unnamed.batch.accounts, &path);
        recorder.add(unnamed)
    });
    progress.clear();
    // Other ranks may still be running, and so may a target that palpatine didn't start.
    let is_machine_free =
        is_command && !supervisor.is_running() && local_ranks().is_none_or(|ranks| ranks == 1);
    recorder.finish(is_machine_free).with_context(unwritable)?;
    ran.map(|()| path)
}

/// A recording with more stacks than this, each caller counting as one, gets only its first line.
/// Loading it would take more memory than recording it did.
const MOST_SUMMED_STACKS: u64 = 1 << 20;

/// Prints a short report of the recording to standard error, unless it went to a pipe.
fn summarize(path: &Path) -> Result<()> {
    let file = fs::metadata(path)?;
    if file.is_file() {
        let screen = Screen::of(io::stderr());
        let mut text = Vec::new();
        let outline = Outline::of(File::open(path)?);
        if outline.is_some_and(|outline| outline.stacks > MOST_SUMMED_STACKS) {
            let no_time = Interval { start: u64::MAX, end: u64::MAX };
            let accounts_only = store::read(File::open(path)?, no_time)?;
            view::report::accounts(&mut text, &accounts_only, screen)?;
        } else {
            view::report::brief(&mut text, &load::file(path)?, screen)?;
        }
        view::report::how_to_read(&mut text, path, file.len())?;
        io::stderr().write_all(&text)?;
    }
    Ok(())
}
