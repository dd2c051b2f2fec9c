//! Opens perf events, and explains why one won't open.

use std::io;

use anyhow::anyhow;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag};

use crate::events::records;
use crate::events::spec::EventSpec;
use crate::host::facts;
use crate::host::procfs;

/// The most stack that the kernel copies into a sample.
pub const STACK_COPY: u32 = 65_528;

/// Monotonic nanoseconds: the clock of perf records and of `bpf_ktime_get_ns`.
pub fn now() -> u64 {
    let time = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC);
    time.map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}

/// A disabled event on this thread. `kernel` says whether we may observe the kernel.
pub fn counter(event: &EventSpec, kernel: bool) -> Builder<'static> {
    let mut builder = Builder::new(Software::DUMMY);
    let exclude_kernel = event.exclude_kernel || !kernel;
    // Some PMUs, such as `msr`, refuse every exclusion.
    builder.exclude_kernel(exclude_kernel).exclude_user(event.exclude_user);
    builder.exclude_hv(exclude_kernel || event.exclude_user);
    let attributes = builder.attrs_mut();
    attributes.type_ = event.kind;
    (attributes.config, attributes.config1, attributes.config2) = event.config.into();
    builder
}

/// How often a sampled event overflows.
#[derive(Clone, Copy)]
pub enum Rate {
    /// After this many events.
    Period(u64),
    /// The kernel adjusts the period to reach this many a second.
    Frequency(u64),
}

impl Rate {
    pub fn of(event: &EventSpec, frequency: u64) -> Self {
        match event.period {
            Some(period) => Self::Period(period),
            None if event.is_clock() => Self::Period(1_000_000_000 / frequency),
            None => Self::Frequency(frequency),
        }
    }

    pub fn slowed(self, times: u32) -> Self {
        match self {
            Self::Period(period) => Self::Period(period * u64::from(times)),
            Self::Frequency(frequency) => Self::Frequency((frequency / u64::from(times)).max(1)),
        }
    }

    /// The period if it is fixed, and otherwise 0.
    pub fn fixed(self) -> u64 {
        match self {
            Self::Period(period) => period,
            Self::Frequency(_) => 0,
        }
    }
}

/// A disabled sampler whose records [`records::parse`] can read.
pub fn sampler(event: &EventSpec, rate: Rate, kernel: bool) -> Builder<'static> {
    let mut builder = counter(event, kernel);
    with_stack(&mut builder);
    // The idle task is never a target. Only clocks are sure to support leaving it out.
    builder.exclude_idle(event.is_clock());
    builder.attrs_mut().set_precise_ip(event.precision.into());
    match rate {
        // With the period in its samples, a software event would overflow every time.
        Rate::Period(period) => builder.sample_period(period),
        Rate::Frequency(frequency) => {
            builder.sample_frequency(frequency).sample(SampleFlag::PERIOD)
        }
    };
    builder
}

/// A disabled event that a kernel program can write a number to, and with it a copy of the stack.
pub fn copier() -> Builder<'static> {
    let mut builder = Builder::new(Software::BPF_OUTPUT);
    with_stack(&mut builder).exclude_kernel(false).sample(SampleFlag::RAW).sample_period(1);
    builder
}

fn with_stack<'a>(builder: &'a mut Builder<'static>) -> &'a mut Builder<'static> {
    timed(builder).sample(SampleFlag::IP | SampleFlag::REGS_USER | SampleFlag::STACK_USER);
    builder.sample_regs_user(records::REGISTERS).sample_stack_user(STACK_COPY)
}

/// A disabled event that counts nothing, to own a ring or to carry side-band records.
pub fn dummy() -> Builder<'static> {
    let mut builder = Builder::new(Software::DUMMY);
    timed(&mut builder);
    builder
}

/// A disabled event that reports forks, exits, names and executable mappings.
pub fn side_band() -> Builder<'static> {
    let mut builder = dummy();
    builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
    builder
}

fn timed<'a>(builder: &'a mut Builder<'static>) -> &'a mut Builder<'static> {
    builder.sample(SampleFlag::IDENTIFIER | SampleFlag::TID | SampleFlag::TIME);
    builder.sample_id_all(true).clockid(Clock::MONOTONIC)
}

/// Whether this user may observe what the kernel does for a process.
pub fn may_observe_kernel() -> bool {
    dummy().exclude_kernel(false).build().is_ok()
}

/// The cause of a failure to open `what`, and the remedy.
pub fn explain(error: io::Error, what: &str, event: Option<&EventSpec>) -> anyhow::Error {
    let cause = match error.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => facts::perf_permission(),
        libc::ESRCH => "the process has ended".to_owned(),
        libc::EMFILE | libc::ENFILE => "there are too few file descriptors; raise `ulimit -n`".to_owned(),
        libc::ENOSYS => "this kernel or container has no perf events".to_owned(),
        _ if event.is_some_and(EventSpec::needs_pmu) && !facts::has_pmu() => {
            "this machine has no hardware PMU, like most virtual machines; use a software event such as cpu-clock".to_owned()
        }
        libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL if event.is_some() => {
            format!("this CPU or kernel doesn't support it in this form ({error}); `palpatine stat --list` shows the events")
        }
        _ => error.to_string(),
    };
    anyhow!("can't {what}: {cause}")
}

/// The same for a counter, which may be one too many for its group.
pub fn explain_member(error: io::Error, event: &EventSpec, has_leader: bool) -> anyhow::Error {
    if has_leader && error.raw_os_error() == Some(libc::EINVAL) && facts::can_count(event) {
        return anyhow!(
            "can't count `{}`: its group needs more counters than this CPU has; split the group",
            event.name
        );
    }
    explain(error, &format!("count `{}`", event.name), Some(event))
}

/// Refuses a rate at which the kernel would throttle the sampler, and so skew the weights.
pub fn check_frequency(frequency: u64) -> anyhow::Result<()> {
    let limit =
        procfs::setting("perf_event_max_sample_rate").map_or(u64::MAX, |limit| limit as u64);
    anyhow::ensure!(
        frequency <= limit,
        "{frequency} Hz is above this kernel's limit of {limit} Hz; lower -F, or raise kernel.perf_event_max_sample_rate"
    );
    Ok(())
}
