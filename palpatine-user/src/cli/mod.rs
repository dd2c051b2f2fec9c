//! The command line: a file for each command, and one for each set of flags that several share.
//!
//! The doc comments on commands and their arguments are the text of `--help` and of the manual.

mod agent;
mod annotate;
mod ceilings;
mod changes;
mod destination;
mod detection;
mod diff;
mod doctor;
mod events;
mod export;
mod interruption;
mod manual;
mod messages;
mod metrics;
mod migrate;
mod own;
mod perf;
mod phases;
mod record;
mod report;
mod scaling;
mod serve;
mod settings;
mod source;
mod stat;
mod target;
mod top;
mod values;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::{env, fmt};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use palpatine_capture::{self as capture, StartError};

/// The exit status for an error. Clap exits with 2 on wrong usage.
const EXIT_ERROR: u8 = 1;
/// The exit status when a gate has tripped, which a script can tell from an error.
const EXIT_TRIPPED: u8 = 3;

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
    /// Show the phases and the time steps that a program went through
    Phases(phases::Args),
    /// Show the instructions of the hot functions
    Annotate(annotate::Args),
    /// Compare two sources
    Diff(diff::Args),
    /// Find the moments at which a service's cost moved, and why
    Changes(changes::Args),
    /// Compare runs of one program with different numbers of ranks or threads
    Scaling(scaling::Args),
    /// Write a source as a page, a flame graph, or for another tool
    Export(export::Args),
    /// Show a source's page in a browser
    Serve(serve::Args),
    /// Watch processes, their phases and their hottest functions live [default target: -a]
    Top(top::Args),
    /// Profile every process all the time, into a local store and a fleet's back ends
    Agent(Box<agent::Args>),
    /// Create or upgrade a fleet's tables in ClickHouse, and bring their rollups up to date
    Migrate(migrate::Args),
    /// Show what this kernel, CPU and user allow, and how to get the rest
    Doctor(doctor::Args),
    /// Print a script that completes palpatine's arguments in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page; read it with `palpatine man | man -l -`
    Man,
}

impl Command {
    /// Whether it measures, and so may need the capabilities that `setcap` has given the binary.
    fn captures(&self) -> bool {
        matches!(
            self,
            Self::Record(_) | Self::Stat(_) | Self::Top(_) | Self::Agent(_) | Self::Doctor(_)
        )
    }

    fn run(self) -> Result<()> {
        match self {
            Self::Record(args) => record::run(args),
            Self::Stat(args) => stat::run(args),
            Self::Report(args) => report::run(&args),
            Self::Phases(args) => phases::run(&args),
            Self::Annotate(args) => annotate::run(&args),
            Self::Diff(args) => diff::run(&args),
            Self::Changes(args) => changes::run(&args),
            Self::Scaling(args) => scaling::run(&args),
            Self::Export(args) => export::run(&args),
            Self::Serve(args) => serve::run(&args),
            Self::Top(args) => top::run(&args),
            Self::Agent(args) => agent::run(&args),
            Self::Migrate(args) => migrate::run(args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Completions { shell } => manual::completions(Cli::command(), shell),
            Self::Man => manual::man(Cli::command()),
        }
    }
}

/// The error of a gate such as `--fail-above`. It holds the message for the user.
#[derive(Debug)]
struct Tripped(String);

impl fmt::Display for Tripped {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for Tripped {}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| exit_for_usage(error));
    messages::install(cli.verbose);
    capture::survive_truncation();
    // With `setcap`, any user could otherwise have any file read.
    if !cli.command.captures()
        && !nix::unistd::geteuid().is_root()
        && let Err(error) = capture::drop_capabilities()
    {
        log::debug!("can't drop capabilities: {error}");
    }
    match cli.command.run() {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has seen all that it wanted.
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{error:#}");
            exit_status(&error).into()
        }
    }
}

/// Prints the help or what is wrong with the arguments, and exits as the parser would.
fn exit_for_usage(error: clap::Error) -> ! {
    let arguments: Vec<String> =
        env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    match perf::explain(&error, &arguments) {
        Some(message) => clap::Error::raw(error.kind(), message + "\n").exit(),
        None => error.exit(),
    }
}

fn exit_status(error: &anyhow::Error) -> u8 {
    if error.is::<Tripped>() {
        return EXIT_TRIPPED;
    }
    error.downcast_ref().map_or(EXIT_ERROR, StartError::exit_code)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Runs `write` on a buffered standard output.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out)?;
    Ok(out.flush()?)
}
