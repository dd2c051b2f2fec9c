//! Runs the profiled command as if palpatine weren't there.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use palpatine_objects::privileges::Invoker;

use crate::host::sys;

/// Signals that ask a program to end.
const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
/// Others that are passed on. Batch systems warn of a time limit with these.
const NOTICES: [Signal; 6] = [
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGURG,
    Signal::SIGXCPU,
    Signal::SIGWINCH,
];

/// The command could not be started.
#[derive(Debug)]
pub struct StartError(OsString, io::Error);

impl StartError {
    /// As in a shell.
    pub fn exit_code(&self) -> u8 {
        if self.1.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl std::fmt::Display for StartError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let remedy = if self.exit_code() == 127 {
            "check its name and PATH"
        } else {
            "check that it is an executable file"
        };
        write!(out, "can't run `{}`: {}; {remedy}", self.0.display(), self.1)
    }
}

impl std::error::Error for StartError {}

/// Owns this process's signals, and the command if there is one.
pub struct Supervisor {
    pub signals: SignalFd,
    /// Variables to add to the command's.
    pub environment: Vec<(&'static str, &'static str)>,
    /// The user to run it as, if not ours.
    pub invoker: Option<&'static Invoker>,
    /// What the command is to inherit.
    mask: SigSet,
    descriptors: (u64, u64),
    child: Option<Child>,
    status: Option<ExitStatus>,
    /// When each request to end came.
    requests: Vec<std::time::Instant>,
}

impl Supervisor {
    /// Must come before any thread is started, since threads inherit the signal mask.
    pub fn new() -> Result<Self> {
        let mut handled: SigSet =
            ENDING.into_iter().chain(NOTICES).chain([Signal::SIGCHLD]).collect();
        let signals =
            SignalFd::with_flags(&handled, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        // With this blocked, a file size limit is an error to report, not the end of us.
        handled.add(Signal::SIGXFSZ);
        let mask = handled.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        sys::default_action(Signal::SIGCHLD);
        // There is an event for each CPU, and a descriptor for each mapped file.
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, descriptors.1, descriptors.1).ok();
        Ok(Self {
            signals,
            invoker: None,
            environment: Vec::new(),
            mask,
            descriptors,
            child: None,
            status: None,
            requests: Vec::new(),
        })
    }

    /// Returns once the command has called `exec`. Before that, `prepare` gets its pid.
    pub fn start(
        &mut self,
        words: &[OsString],
        prepare: Option<&mut (dyn FnMut(u32) -> Result<()> + Send)>,
    ) -> Result<()> {
        let (program, arguments) = words.split_first().context("no command is given")?;
        let mut command = Command::new(program);
        sys::restore_in_child(
            command.args(arguments).envs(self.environment.clone()),
            self.mask,
            self.descriptors,
        );
        if let Some(invoker) = self.invoker {
            sys::run_as(&mut command, invoker);
            if let Some(entry) = &invoker.entry {
                command
                    .env("HOME", &entry.dir)
                    .env("USER", &entry.name)
                    .env("LOGNAME", &entry.name);
            }
        }
        let child = std::thread::scope(|scope| {
            let mut helper = None;
            if let Some(prepare) = prepare {
                let (mut own, theirs) = UnixStream::pair()?;
                sys::hold_before_exec(&mut command, theirs);
                // `spawn` doesn't return while the child is held.
                helper = Some(scope.spawn(move || {
                    let mut pid = [0; 4];
                    let prepared = own
                        .read_exact(&mut pid)
                        .map_or(Ok(()), |()| prepare(u32::from_ne_bytes(pid)));
                    own.write_all(&[u8::from(prepared.is_ok())]).ok();
                    prepared
                }));
            }
            let child = command.spawn().map_err(|error| StartError(program.clone(), error));
            drop(command);
            helper.and_then(|helper| helper.join().ok()).transpose()?;
            anyhow::Ok(child?)
        })?;
        (self.child, self.status) = (Some(child), None);
        Ok(())
    }

    /// Whether the user has asked for an end.
    pub fn was_interrupted(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Deals with pending signals. Returns whether the recording should end: the command has, or
    /// the user asked for it. A command gets to end in its own time, unless the user insists.
    pub fn poll(&mut self) -> Result<bool> {
        while let Some(info) = self.signals.read_signal()? {
            let signal = Signal::try_from(info.ssi_signo as i32)?;
            if ENDING.contains(&signal) && !(signal == Signal::SIGHUP && sys::is_ignored(signal)) {
                self.requests.push(std::time::Instant::now());
            }
            // What the terminal sends goes to the whole process group, so the command has it too.
            if let Some(child) = &self.child
                && self.status.is_none()
                && signal != Signal::SIGCHLD
                && info.ssi_code != libc::SI_KERNEL
                && info.ssi_pid != child.id()
            {
                // It may have just ended, or changed its user.
                kill(Pid::from_raw(child.id() as i32), signal).ok();
            }
        }
        let Some(child) = &mut self.child else { return Ok(!self.requests.is_empty()) };
        self.status = child.try_wait()?;
        // `timeout` and Slurm send one request by two routes at once.
        let insists =
            matches!(self.requests[..], [first, .., last] if (last - first).as_millis() > 100);
        Ok(self.status.is_some() || insists)
    }

    pub fn is_running(&self) -> bool {
        self.child.is_some() && self.status.is_none()
    }

    /// Waits for the command, still passing signals on.
    pub fn wait(&mut self) -> Result<Option<ExitStatus>> {
        use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
        use std::os::fd::AsFd;
        self.poll()?;
        while self.is_running() {
            // An interrupted wait is simply made again.
            poll(&mut [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)
                .ok();
            self.poll()?;
        }
        Ok(self.status)
    }
}

/// Ends this process the way the command ended, so that a shell or a batch system sees that.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        // Our core would overwrite the command's. If any of this fails, the exit code below serves.
        setrlimit(Resource::RLIMIT_CORE, 0, 0).ok();
        nix::sys::prctl::set_dumpable(false).ok();
        sys::default_action(signal);
        SigSet::from(signal).thread_unblock().and_then(|()| raise(signal)).ok();
    }
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
