//! Runs the profiled command as if palpatine weren't there.
//!
//! The command gets the signals that are sent to palpatine, and the signal mask and limits that
//! palpatine started with. Its end becomes palpatine's own.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use palpatine_objects::privileges::Invoker;

use crate::host::procfs::{self, TransferFile};
use crate::host::sys::{self, DescriptorLimit};

/// Signals that ask a program to end.
const STOP_SIGNALS: [Signal; 4] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
/// Signals that are only passed on to the command. Batch systems warn of a time limit with these.
const NOTICE_SIGNALS: [Signal; 6] = [
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGURG,
    Signal::SIGXCPU,
    Signal::SIGWINCH,
];
/// Requests to stop that are no more than this many milliseconds apart count as one. `timeout` and
/// Slurm send a single request by two routes at once.
const SAME_REQUEST_MS: u128 = 100;

/// Work to do on the command's process, given its pid, before that calls `exec`.
pub type BeforeExec<'a> = &'a mut (dyn FnMut(u32) -> Result<()> + Send);

/// The command could not be started.
#[derive(Debug)]
pub struct StartError {
    program: OsString,
    cause: io::Error,
}

impl StartError {
    /// The code that a shell exits with in this case: 127 if there is no such program, else 126.
    pub fn exit_code(&self) -> u8 {
        if self.is_not_found() { 127 } else { 126 }
    }

    pub(crate) fn errno(&self) -> Option<i32> {
        self.cause.raw_os_error()
    }

    fn is_not_found(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let remedy = if self.is_not_found() {
            "check its name and PATH"
        } else {
            "check that it is an executable file"
        };
        write!(out, "can't run `{}`: {}; {remedy}", self.program.display(), self.cause)
    }
}

impl std::error::Error for StartError {}

/// What a command had used at its end, with the children that it had waited for.
pub struct LastUsage {
    pub pid: u32,
    /// The bytes that they read and wrote.
    pub transferred: Option<[u64; 2]>,
    /// The most that any one of them had resident. The kernel counts the time before the `exec` too,
    /// so this is only known if it is more than palpatine had then.
    pub peak_resident: Option<u64>,
}

/// Owns this process's signals, and the command if there is one.
pub struct Supervisor {
    /// Becomes readable when [`poll`](Self::poll) has a signal to deal with.
    pub signals: SignalFd,
    /// Variables to add to the command's environment, as names and values.
    pub environment: Vec<(&'static str, OsString)>,
    /// The user to run the command as, if not ours.
    pub invoker: Option<&'static Invoker>,
    /// The signal mask that palpatine started with, for the command to inherit.
    original_mask: SigSet,
    /// The limit that palpatine started with, for the command to inherit.
    original_limit: DescriptorLimit,
    child: Option<Child>,
    /// The command's `/proc/PID/io`, which can't be opened any more once that has ended.
    transfers: Option<TransferFile>,
    /// What palpatine had resident when it started the command. The kernel's peak for that may be as
    /// large, from before its `exec`.
    own_resident: u64,
    last_usage: Option<LastUsage>,
    /// How the latest command ended, once it has.
    status: Option<ExitStatus>,
    /// When the user first asked for a stop.
    first_stop_request: Option<Instant>,
    /// Whether the user has asked again since.
    user_insists: bool,
}

impl Supervisor {
    /// Takes over this process's signals, and raises its descriptor limit. It must come before any
    /// thread is started, since threads inherit the signal mask.
    pub fn new() -> Result<Self> {
        let handled: SigSet =
            STOP_SIGNALS.into_iter().chain(NOTICE_SIGNALS).chain([Signal::SIGCHLD]).collect();
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let signals = SignalFd::with_flags(&handled, flags)?;
        // With SIGXFSZ blocked, a file size limit is an error to report and not the end of us.
        let blocked = handled | Signal::SIGXFSZ;
        let original_mask = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // If SIGCHLD stayed ignored, the kernel would reap the command and its status be lost.
        sys::reset_action(Signal::SIGCHLD);
        // Each event takes a descriptor on each CPU, and each mapped file takes one.
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok();
        Ok(Self {
            signals,
            environment: Vec::new(),
            invoker: None,
            original_mask,
            original_limit: DescriptorLimit { soft, hard },
            child: None,
            transfers: None,
            own_resident: 0,
            last_usage: None,
            status: None,
            first_stop_request: None,
            user_insists: false,
        })
    }

    /// Starts a program with its arguments, and returns once it has called `exec`. If `before_exec`
    /// fails, the program never runs.
    pub fn start(&mut self, words: &[OsString], before_exec: Option<BeforeExec>) -> Result<()> {
        let (program, arguments) = words.split_first().context("no command is given")?;
        let mut command = Command::new(program);
        command.args(arguments).envs(self.environment.iter().cloned());
        sys::restore_in_child(&mut command, self.original_mask, self.original_limit);
        if let Some(invoker) = self.invoker {
            sys::run_as(&mut command, invoker);
            if let Some(user) = &invoker.entry {
                command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
            }
        }
        let child = match before_exec {
            Some(before_exec) => spawn_held(command, before_exec)?,
            None => spawn(command)?,
        };
        self.transfers = TransferFile::open(child.id());
        self.own_resident = procfs::resident(std::process::id()).map_or(u64::MAX, |own| own.bytes);
        self.last_usage = None;
        self.child = Some(child);
        self.status = None;
        Ok(())
    }

    /// Whether any command has been started.
    pub fn has_started(&self) -> bool {
        self.child.is_some()
    }

    /// Whether a command has been started, and not yet been seen to end.
    pub fn is_running(&self) -> bool {
        self.child.is_some() && self.status.is_none()
    }

    /// Whether the user has asked for a stop.
    pub fn was_interrupted(&self) -> bool {
        self.first_stop_request.is_some()
    }

    /// Deals with pending signals, and returns whether the measurement should end.
    ///
    /// Without a command, it ends at the user's first request. A command gets to end in its own
    /// time, unless the user asks again.
    pub fn poll(&mut self) -> Result<bool> {
        while let Some(info) = self.signals.read_signal()? {
            let signal = Signal::try_from(info.ssi_signo as i32)?;
            if is_stop_request(signal) {
                let now = Instant::now();
                let first = *self.first_stop_request.get_or_insert(now);
                self.user_insists = (now - first).as_millis() > SAME_REQUEST_MS;
            }
            self.forward(signal, &info);
        }
        let Some(child) = &mut self.child else { return Ok(self.was_interrupted()) };
        let pid = child.id();
        // Its figures go when it is waited for, so this only looks.
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        if self.status.is_none()
            && waitid(Id::Pid(Pid::from_raw(pid as i32)), flags) != Ok(WaitStatus::StillAlive)
        {
            let transferred = self.transfers.take().and_then(|file| file.read());
            let peak_resident = sys::peak_of_ended(pid).filter(|peak| *peak > self.own_resident);
            self.status = child.try_wait()?;
            self.last_usage = Some(LastUsage { pid, transferred, peak_resident });
        }
        Ok(self.status.is_some() || self.user_insists)
    }

    /// `None` unless a command has ended.
    pub(crate) fn last_usage(&self) -> Option<&LastUsage> {
        self.last_usage.as_ref()
    }

    /// Passes a signal on to the command, unless the command has it already or is its sender.
    fn forward(&self, signal: Signal, info: &siginfo) {
        let Some(child) = &self.child else { return };
        // What the terminal sends comes from the kernel, and goes to the whole process group.
        let is_from_terminal = info.ssi_code == libc::SI_KERNEL;
        let is_from_command = signal == Signal::SIGCHLD || info.ssi_pid == child.id();
        if self.is_running() && !is_from_terminal && !is_from_command {
            // This fails if the command has just ended, or has changed its user.
            kill(Pid::from_raw(child.id() as i32), signal).ok();
        }
    }

    /// Sleeps until a signal is pending, but no longer than `timeout`. Returns false if the time
    /// ran out. An interrupted sleep returns true, which costs only a needless
    /// [`poll`](Self::poll).
    pub(crate) fn await_signal(&self, timeout: Option<Duration>) -> bool {
        let mut descriptors = [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        ppoll(&mut descriptors, timeout.map(Into::into), None) != Ok(0)
    }

    /// Waits for the command to end, still passing signals on. `None` if none was started.
    pub fn wait(&mut self) -> Result<Option<ExitStatus>> {
        self.poll()?;
        while self.is_running() {
            self.await_signal(None);
            self.poll()?;
        }
        Ok(self.status)
    }
}

/// A blocked signal is queued even if it is ignored, so `nohup` has to be honoured here.
fn is_stop_request(signal: Signal) -> bool {
    STOP_SIGNALS.contains(&signal) && !(signal == Signal::SIGHUP && sys::is_ignored(signal))
}

/// Takes the command by value, so that the descriptors of its hooks are closed on return.
fn spawn(mut command: Command) -> Result<Child, StartError> {
    let child = command.spawn();
    child.map_err(|cause| StartError { program: command.get_program().to_owned(), cause })
}

/// Starts the command, and holds its process back from `exec` while `before_exec` runs.
fn spawn_held(mut command: Command, before_exec: BeforeExec) -> Result<Child> {
    let (mut parent_end, child_end) = UnixStream::pair()?;
    sys::hold_before_exec(&mut command, child_end);
    let release_child = move || {
        let mut pid = [0; 4];
        let prepared = match parent_end.read_exact(&mut pid) {
            Ok(()) => before_exec(u32::from_ne_bytes(pid)),
            // The child failed before it was held, and `spawn` has the reason.
            Err(_) => Ok(()),
        };
        parent_end.write_all(&[u8::from(prepared.is_ok())]).ok();
        prepared
    };
    // `spawn` doesn't return before the `exec`, so another thread has to release the child.
    std::thread::scope(|scope| {
        let releaser = scope.spawn(release_child);
        let child = spawn(command);
        if let Ok(prepared) = releaser.join() {
            prepared?;
        }
        Ok(child?)
    })
}

/// Ends this process the way the command ended, so that a shell or a batch system sees that.
pub fn exit_like(status: ExitStatus) -> ! {
    /// A shell reports death by a signal as this plus the signal's number.
    const SIGNAL_EXIT_BASE: i32 = 128;
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        // Our core dump would overwrite the command's. If any step fails, the exit code serves.
        setrlimit(Resource::RLIMIT_CORE, 0, 0).ok();
        nix::sys::prctl::set_dumpable(false).ok();
        sys::reset_action(signal);
        SigSet::from(signal).thread_unblock().and_then(|()| raise(signal)).ok();
    }
    let signal_code = status.signal().map(|signal| SIGNAL_EXIT_BASE + signal);
    std::process::exit(status.code().or(signal_code).unwrap_or(1))
}
