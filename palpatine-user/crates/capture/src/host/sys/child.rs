//! What a child does between `fork` and `exec`.
//!
//! Another thread may have held a lock at the `fork`, such as the allocator's. So each hook gets
//! what it needs beforehand, and only makes system calls. Hooks run in the order of their adding.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{setgid, setgroups, setuid};
use palpatine_objects::privileges::Invoker;

/// A process's `RLIMIT_NOFILE`.
#[derive(Clone, Copy)]
pub struct DescriptorLimit {
    /// The limit in force.
    pub soft: u64,
    /// How far the process may raise the soft limit.
    pub hard: u64,
}

/// Gives the command the signal mask and the descriptor limit that palpatine was started with.
pub fn restore_in_child(command: &mut Command, mask: SigSet, limit: DescriptorLimit) {
    let restore = move || {
        setrlimit(Resource::RLIMIT_NOFILE, limit.soft, limit.hard)?;
        mask.thread_set_mask()?;
        Ok(())
    };
    // SAFETY: the hook makes two plain system calls, and allocates nothing.
    unsafe { command.pre_exec(restore) };
}

/// Makes the command run as the user who called `sudo`, with that user's groups.
pub fn run_as(command: &mut Command, invoker: &Invoker) {
    let user = invoker.user;
    let group = invoker.group;
    let groups = invoker.groups();
    let change_user = move || {
        // The user comes last, since only root may change the groups.
        setgroups(&groups)?;
        setgid(group)?;
        setuid(user)?;
        Ok(())
    };
    // SAFETY: in the child's one thread, these are plain system calls that allocate nothing.
    unsafe { command.pre_exec(change_user) };
}

/// Makes the child send its pid over `channel`, in native byte order, and wait for one byte. If
/// that is 0, the child fails instead of calling `exec`.
pub fn hold_before_exec(command: &mut Command, mut channel: UnixStream) {
    let wait = move || {
        channel.write_all(&std::process::id().to_ne_bytes())?;
        let mut answer = [0];
        channel.read_exact(&mut answer)?;
        if answer == [0] { Err(io::Error::from_raw_os_error(libc::ECANCELED)) } else { Ok(()) }
    };
    // SAFETY: the hook's calls are async-signal-safe, and allocate nothing.
    unsafe { command.pre_exec(wait) };
}

/// The most bytes that a child which has ended, or one that it has waited for, had resident. It must
/// not have been waited for yet, and stays so.
///
/// `getrusage` would also count the children of whatever ran in this process before palpatine, such as
/// the compilers of `cargo run`. Only the raw system call takes a `rusage`.
pub fn peak_of_ended(pid: u32) -> Option<u64> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: zeros are valid for both structures, which outlive the call that fills them in.
    let (result, usage) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let mut usage: libc::rusage = std::mem::zeroed();
        let result =
            libc::syscall(libc::SYS_waitid, libc::P_PID, pid, &raw mut info, flags, &raw mut usage);
        (result, usage)
    };
    (result == 0).then_some(1024 * usage.ru_maxrss as u64)
}
