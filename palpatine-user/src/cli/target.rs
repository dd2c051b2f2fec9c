//! The arguments that say what to profile and where to put it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail};
use palpatine_capture::{Cgroup, Supervisor, Target, exit_like, is_shortage, own_job};
use palpatine_objects::privileges::INVOKER;

// What to measure. A doc comment here would become the help text of each command that uses it.
#[derive(clap::Args)]
#[group(id = "target", required = true, multiple = false)]
#[command(next_help_heading = "Target (choose one)")]
pub struct TargetArgs {
    /// Running processes, with the children that they start
    #[arg(short, long = "pid", value_name = "PID[,PID]", value_delimiter = ',')]
    pids: Vec<u32>,
    /// A version 2 cgroup, by its folder or its path below the mount
    #[arg(short = 'G', long)]
    cgroup: Option<PathBuf>,
    /// Every process in this PID namespace
    #[arg(short, long, alias = "all-cpus")]
    all: bool,
    /// A command to run, with its threads and children
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl TargetArgs {
    /// The chosen target, once it is known to exist. Where a command makes the choice optional, no
    /// choice means every process.
    pub fn resolve(&self) -> Result<Target> {
        if let Some(cgroup) = &self.cgroup {
            Ok(Target::Cgroup(Cgroup::find(cgroup)?))
        } else if self.all {
            Ok(Target::All)
        } else if !self.command.is_empty() {
            Ok(Target::Command(self.command.clone()))
        } else if !self.pids.is_empty() {
            Target::processes(self.pids.clone())
        } else {
            Ok(Target::All)
        }
    }
}

/// Returns the `error` that has kept a measurement from starting, unless that is a lack of memory or
/// descriptors and the target is a command. A job mustn't fail for its profiler's sake, so this then
/// runs the command unmeasured, and exits as it does.
pub fn run_all_the_same(target: &Target, supervisor: &mut Supervisor, error: Error) -> Result<()> {
    let Target::Command(words) = target else { return Err(error) };
    if !is_shortage(&error) {
        return Err(error);
    }
    log::warn!("the command runs, but nothing is measured: {error:#}");
    supervisor.environment.clear();
    supervisor.start(words, None)?;
    supervisor.wait()?.map_or(Ok(()), |status| exit_like(status))
}

// Whom to run a command as.
#[derive(clap::Args)]
pub struct UserArgs {
    /// Under sudo, run the command as root and not as the user who called sudo
    #[arg(long)]
    as_root: bool,
}

impl UserArgs {
    /// A supervisor that starts commands as the chosen user. Like [`Supervisor::new`], this must
    /// come before any thread is started.
    pub fn supervisor(&self) -> Result<Supervisor> {
        let mut supervisor = Supervisor::new()?;
        if !self.as_root {
            supervisor.invoker = INVOKER.as_ref();
        }
        Ok(supervisor)
    }
}

/// Expands `%h` (host), `%p` (pid), `%j` (job), `%r` (rank) and `%%` in the name of an output file.
/// Outside a job, the job and the rank are 0.
pub fn expand(pattern: &Path) -> Result<PathBuf> {
    let job = own_job();
    let job_label = |name: &str| job.get(name).map_or("0", String::as_str).to_owned();
    let mut path = Vec::new();
    // A path needn't be UTF-8, so this works on its bytes.
    let mut bytes = pattern.as_os_str().as_encoded_bytes().iter().copied();
    while let Some(byte) = bytes.next() {
        if byte != b'%' {
            path.push(byte);
            continue;
        }
        let value = match bytes.next() {
            Some(b'h') => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
            Some(b'p') => std::process::id().to_string(),
            Some(b'j') => job_label("job"),
            Some(b'r') => job_label("rank"),
            Some(b'%') => "%".into(),
            _ => bail!(
                "-o {} has an unknown placeholder; use %h, %p, %j, %r, or %% for a %",
                pattern.display()
            ),
        };
        // The job and the rank come from the environment, and mustn't lead into another folder.
        path.extend(value.replace('/', "_").bytes());
    }
    Ok(OsString::from_vec(path).into())
}
