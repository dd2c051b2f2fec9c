//! Turns the bare errno of `perf_event_open` into a cause and a remedy.

use std::{fmt, io};

use super::support::{can_count, has_pmu};
use crate::events::spec::EventSpec;
use crate::host::command::StartError;
use crate::host::permissions;

/// A perf event didn't open. The message takes the place of the errno's own text, so the errno
/// isn't a `source`, which would be printed after it. [`errno`] finds it.
#[derive(Debug)]
struct OpenError {
    message: String,
    errno: Option<i32>,
}

impl fmt::Display for OpenError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for OpenError {}

/// The errno behind an error: that of an explained perf event, or of any system call in its chain.
pub fn errno(error: &anyhow::Error) -> Option<i32> {
    error.chain().find_map(|cause| {
        if let Some(error) = cause.downcast_ref::<OpenError>() {
            error.errno
        } else if let Some(error) = cause.downcast_ref::<StartError>() {
            error.errno()
        } else if let Some(error) = cause.downcast_ref::<io::Error>() {
            error.raw_os_error()
        } else {
            cause.downcast_ref::<nix::Error>().map(|errno| *errno as i32)
        }
    })
}

/// Whether an error comes from a lack of memory, descriptors or threads, so that less may work.
pub fn is_shortage(error: &anyhow::Error) -> bool {
    matches!(errno(error), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN))
}

/// Explains why rings of this many bytes in all couldn't be mapped.
pub fn explain_lock(error: &io::Error, bytes: usize) -> anyhow::Error {
    let message = format!(
        "can't lock {} KiB for perf's buffers ({error}); raise `ulimit -l` or kernel.perf_event_mlock_kb",
        bytes >> 10
    );
    // The kernel answers a request beyond the limit with EPERM.
    OpenError { message, errno: Some(libc::ENOMEM) }.into()
}

/// Explains why an event didn't open. `action` completes "can't ...", and `event` is the user's
/// event if it wasn't one of palpatine's own.
pub fn explain(error: io::Error, action: &str, event: Option<&EventSpec>) -> anyhow::Error {
    let message = format!("can't {action}: {}", diagnose(&error, event));
    OpenError { message, errno: error.raw_os_error() }.into()
}

/// Explains why a counter didn't open. If it was to join a leader, its group may be too large.
pub fn explain_member(error: io::Error, event: &EventSpec, has_leader: bool) -> anyhow::Error {
    let action = format!("count `{}`", event.name);
    let errno = error.raw_os_error();
    // A group that can never fit gives the same errno as a malformed event, but then the event
    // opens by itself.
    if has_leader && errno == Some(libc::EINVAL) && can_count(event) {
        let message = format!(
            "can't {action}: its group needs more counters than this CPU has; split the group"
        );
        return OpenError { message, errno }.into();
    }
    explain(error, &action, Some(event))
}

fn diagnose(error: &io::Error, event: Option<&EventSpec>) -> String {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => permissions::explain_perf_refusal(),
        Some(libc::ESRCH) => "the process has ended".into(),
        Some(libc::EMFILE | libc::ENFILE) => {
            "there are too few file descriptors; raise `ulimit -n`".into()
        }
        Some(libc::ENOSYS) => "this kernel or container has no perf events".into(),
        _ if event.is_some_and(EventSpec::needs_pmu) && !has_pmu() => String::from(
            "this machine has no hardware PMU, like most virtual machines; \
             use a software event such as cpu-clock",
        ),
        Some(libc::EINVAL) if event.is_some_and(EventSpec::is_slots_field) => String::from(
            "it can only be counted, in a group that `slots` leads; the preset `topdown` does that",
        ),
        Some(libc::EOPNOTSUPP | libc::EINVAL)
            if event.is_some_and(|event| event.precision != 0) =>
        {
            format!(
                "this CPU can't sample it so precisely ({error}); `:P` takes the most that it can"
            )
        }
        Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL) if event.is_some() => format!(
            "this CPU or kernel doesn't support it in this form ({error}); \
             `palpatine stat --list` shows the events"
        ),
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_errno_is_kept_but_not_printed() {
        let cause = || io::Error::from_raw_os_error(libc::EMFILE);
        let error = explain(cause(), "open", None).context("outer");
        assert_eq!(errno(&error), Some(libc::EMFILE));
        assert_eq!(
            format!("{error:#}"),
            "outer: can't open: there are too few file descriptors; raise `ulimit -n`"
        );
        assert_eq!(errno(&anyhow::Error::new(cause()).context("outer")), Some(libc::EMFILE));
    }
}
