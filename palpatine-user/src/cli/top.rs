//! `palpatine top`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};
use palpatine_capture::{Session, Settings, Supervisor, Target, Unwind, exit_like};
use palpatine_objects::symbols::Symbolizer;

use super::events;
use super::target::TargetArgs;
use crate::view::top;

/// Where a command's output goes, since the screen is taken.
const LOG: &str = "palpatine-top.log";

#[derive(clap::Args)]
#[command(
    override_usage = "palpatine top [OPTIONS] [-- COMMAND... | -p PID[,PID] | -G CGROUP | -a]"
)]
#[command(mut_group("target", |group| group.required(false)))]
pub struct Args {
    /// Samples a second on each busy CPU
    #[arg(short = 'F', long = "freq", value_name = "HZ", default_value_t = 199, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    frequency: u64,
    /// The event to sample [default: cpu-clock]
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
        unwind: Unwind::Auto,
        table_memory: 32 << 20,
        ..Settings::plain(target)?
    };
    if !args.events.is_empty() {
        settings.events = events::distinct(&args.events)?;
    }
    let mut supervisor = args.user.supervisor()?;
    let mut session = Session::open(settings)?;
    if is_command {
        start_aside(&mut session, &mut supervisor)
    } else {
        session.start(&mut supervisor)
    }?;

    let ((requests, unnamed), (named, updates), meta) =
        (mpsc::channel(), mpsc::channel(), session.meta.clone());
    let level = log::max_level();
    log::set_max_level(log::LevelFilter::Off);
    std::thread::spawn(move || {
        let mut symbolizer = Symbolizer::default();
        unnamed
            .into_iter()
            .try_for_each(|(batch, request)| named.send((batch, symbolizer.resolve(request))).ok())
    });
    let screen = std::thread::spawn(move || {
        let shown = top::show(meta, &updates);
        // Leaving is the same as Ctrl-C, which the command gets too.
        if !matches!(shown, Ok(top::End::TargetEnded)) {
            kill(Pid::this(), Signal::SIGINT).ok();
        }
        shown
    });
    let ran = session.run(&mut supervisor, move |batch, request| {
        // Once the screen has gone, the end is on its way.
        requests.send((batch, request)).ok();
        Ok(())
    });
    let shown = screen.join().map_err(|_| anyhow!("the screen failed"));
    log::set_max_level(level);
    ran.and(shown?.context("can't draw on the terminal"))?;
    match supervisor.wait()? {
        Some(status) => exit_like(status),
        None => Ok(()),
    }
}

/// Starts the command with those of its streams that are the terminal led elsewhere.
fn start_aside(session: &mut Session, supervisor: &mut Supervisor) -> Result<()> {
    let [input, output, errors] = [
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stdout().as_fd().try_clone_to_owned()?,
        io::stderr().as_fd().try_clone_to_owned()?,
    ];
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
