//! The command line: one short file a command.

mod agent;
mod annotate;
mod detection;
mod diff;
mod doctor;
mod events;
mod export;
mod load;
mod manual;
mod messages;
mod migrate;
mod phases;
mod record;
mod report;
mod serve;
mod settings;
mod source;
mod stat;
mod target;
mod top;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use palpatine_capture::{self as capture, StartError};

/// A profiler that finds the phases of a program, and where each one spends its time
#[derive(Parser)]
#[command(name = "palpatine", version, max_term_width = 100)]
#[command(after_help = "Start with: palpatine record -- PROGRAM; palpatine report")]
struct Cli {
    /// Print diagnostics, the kernel programs' too
    #[arg(short, long, global = true, display_order = 100)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a command, running processes, a cgroup or the whole machine
    Record(record::Args),
    /// Count events, without sampling
    Stat(stat::Args),
    /// Show totals, metrics, where the time went and what to try
    Report(report::Args),
    /// Show the phases that a program went through
    Phases(phases::Args),
    /// Show the instructions of the hot functions
    Annotate(annotate::Args),
    /// Compare two sources
    Diff(diff::Args),
    /// Write a source as a page, a flame graph, or for another tool
    Export(export::Args),
    /// Show a source's page in a browser
    Serve(serve::Args),
    /// Watch processes, their phases and their hottest functions live [default target: -a]
    Top(top::Args),
    /// Profile every process all the time, into a local store and a fleet's back ends
    Agent(Box<agent::Args>),
    /// Create or upgrade a fleet's tables in ClickHouse
    Migrate(migrate::Args),
    /// Show what this kernel, CPU and user allow, and how to get the rest
    Doctor(doctor::Args),
    /// Print a script that completes palpatine's arguments in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page; read it with `palpatine man | man -l -`
    Man,
}

/// A gate such as `--fail-above` has tripped.
#[derive(Debug)]
struct Tripped(String);

impl std::fmt::Display for Tripped {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for Tripped {}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    messages::install(cli.verbose);
    capture::survive_truncation();
    // With `setcap`, any user could otherwise have any file read.
    let captures = matches!(
        cli.command,
        Command::Record(_)
            | Command::Stat(_)
            | Command::Top(_)
            | Command::Agent(_)
            | Command::Doctor(_)
    );
    if !captures && !nix::unistd::geteuid().is_root() {
        capture::drop_capabilities()
            .unwrap_or_else(|error| log::debug!("can't drop capabilities: {error}"));
    }
    let outcome = match cli.command {
        Command::Record(args) => record::run(args),
        Command::Stat(args) => stat::run(args),
        Command::Report(args) => report::run(&args),
        Command::Annotate(args) => annotate::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Phases(args) => phases::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Serve(args) => serve::run(args),
        Command::Agent(args) => agent::run(&args),
        Command::Migrate(args) => migrate::run(args),
        Command::Top(args) => top::run(&args),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man(),
        Command::Doctor(args) => doctor::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) if error.is::<Tripped>() => {
            log::error!("{error}");
            ExitCode::from(3)
        }
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::from(error.downcast_ref().map_or(1, StartError::exit_code))
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Runs `write` on a buffered standard output.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    Ok(write(&mut out).and_then(|()| out.flush())?)
}
