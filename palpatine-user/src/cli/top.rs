//! `palpatine top`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};
use palpatine_capture::{
    DebugInfo, Pipeline, Session, Settings, Supervisor, Target, Unwind, exit_like,
};
use palpatine_profile::Event;

use super::events;
use super::target::TargetArgs;
use crate::view::top;

/// Where a command's output goes, since the screen is taken.
const LOG: &str = "palpatine-top.log";
/// Batches that may wait for their names, and for the screen: a minute's worth.
const BACKLOG: usize = 100;

#[derive(clap::Args)]
#[command(
    override_usage = "palpatine top [OPTIONS] [-- COMMAND... | -p PID[,PID] | -G CGROUP | -a]"
)]
#[command(mut_group("target", |group| group.required(false)))]
pub struct Args {
    /// Samples a second on each busy CPU
    #[arg(short = 'F', long = "freq", value_name = "HZ", default_value_t = 199, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    frequency: u64,
    /// The event to sample, or one of those of record's --off-cpu, --memory and --io [default: cpu-clock]
    #[arg(short, long = "event", value_name = "EVENT")]
    events: Vec<String>,
    #[command(flatten)]
    user: super::target::UserArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; `palpatine record -d 5s` and `palpatine report` give the same as text"
    );
    let target = args.target.resolve()?;
    let is_command = matches!(target, Target::Command(_));
    let mut settings = Settings {
        frequency: args.frequency,
        interval: 50_000_000,
        hardware_counters: true,
        counts_run_delay: true,
        unwind: Unwind::Auto,
        separates_batches: true,
        ..Settings::plain(target)?
    };
    let flag = args.events.first().and_then(|name| Event::flag(name));
    settings.off_cpu = flag == Some("--off-cpu");
    settings.memory = flag == Some("--memory");
    settings.io = flag == Some("--io");
    let shown = args.events.first().filter(|_| flag.is_some()).cloned();
    if !args.events.is_empty() && shown.is_none() {
        settings.events = events::to_sample(&args.events)?;
    }
    let mut supervisor = args.user.supervisor()?;
    let mut session = Session::open(settings)?;
    if is_command {
        start_aside(&mut session, &mut supervisor)?;
    } else {
        session.start(&mut supervisor)?;
    }

    // A message would be drawn across the screen.
    let level = log::max_level();
    log::set_max_level(log::LevelFilter::Off);
    let outcome = show(session, shown, &mut supervisor);
    log::set_max_level(level);
    outcome?;
    match supervisor.wait()? {
        Some(status) => exit_like(status),
        None => Ok(()),
    }
}

/// Runs the session and draws it, until the target ends or the user leaves. Without an `event` it
/// shows the first.
fn show(session: Session, event: Option<String>, supervisor: &mut Supervisor) -> Result<()> {
    let (to_screen, updates) = mpsc::sync_channel(BACKLOG);
    let pipeline = Pipeline::start(DebugInfo::All, BACKLOG, move |mut batches| {
        batches.try_for_each(|named| to_screen.send(named).ok())
    })?;
    let meta = session.meta.clone();
    let screen = std::thread::spawn(move || {
        let shown = top::show(meta, event, &updates);
        // Leaving is the same as Ctrl-C, which the command gets too.
        if !matches!(shown, Ok(top::End::TargetEnded)) {
            kill(Pid::this(), Signal::SIGINT).ok();
        }
        shown
    });
    // The session drops the pipeline without waiting for it, since nobody needs the last names.
    let ran = session.run(supervisor, move |unnamed| {
        // Once the screen has gone, the end is on its way.
        pipeline.send(unnamed).ok();
        Ok(())
    });
    let shown = screen.join().map_err(|_| anyhow!("the screen failed"))?;
    ran?;
    shown.map(drop).context("can't draw on the terminal")
}

/// Starts the command with its streams led away from the terminal. A child inherits ours, so those
/// are replaced for that moment.
fn start_aside(session: &mut Session, supervisor: &mut Supervisor) -> Result<()> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let errors = io::stderr().as_fd().try_clone_to_owned()?;
    let log = File::options().create(true).append(true).open(LOG).with_context(|| {
        format!("can't write {LOG} for the command's output; start in another folder")
    })?;
    log::info!("the command's output goes to {LOG}");
    if input.is_terminal() {
        dup2_stdin(File::open("/dev/null")?)?;
    }
    if errors.is_terminal() {
        dup2_stderr(&log)?;
    }
    dup2_stdout(&log)?;
    let started = session.start(supervisor);
    dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(errors))?;
    started
}
