//! The requests to an open perf event that perf-event2 lacks.

use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

/// Sends `event`'s records to the ring of `owner`, which must be on the same CPU and clock.
pub fn share_ring(event: &impl AsRawFd, owner: &impl AsRawFd) -> io::Result<()> {
    const PERF_EVENT_IOC_SET_OUTPUT: libc::Ioctl = 0x2405;
    // SAFETY: this request takes a descriptor by value and touches none of our memory.
    let result =
        unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_SET_OUTPUT, owner.as_raw_fd()) };
    Errno::result(result)?;
    Ok(())
}

/// Changes an event's period, or its frequency if it was opened with one. The change doesn't reach
/// the copies that children have inherited.
pub fn set_rate(event: &impl AsRawFd, rate: u64) -> io::Result<()> {
    const PERF_EVENT_IOC_PERIOD: libc::Ioctl = 0x4008_2404;
    // SAFETY: this request reads one `u64`, which outlives the call.
    let result = unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_PERIOD, &raw const rate) };
    Errno::result(result)?;
    Ok(())
}

/// Enables a sampling event, and lets it overflow this many more times before it disables itself.
pub fn allow_overflows(event: &impl AsRawFd, more: u32) -> io::Result<()> {
    const PERF_EVENT_IOC_REFRESH: libc::Ioctl = 0x2402;
    // SAFETY: this request takes a number by value and touches none of our memory.
    let result = unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_REFRESH, u64::from(more)) };
    Errno::result(result)?;
    Ok(())
}
