//! The `perf_event_attr` of each kind of event that palpatine opens.
//!
//! Each builder describes a disabled event on the calling thread. The caller says what it observes
//! instead, and when it is enabled.

use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag};

use super::rate::Rate;
use crate::events::hybrid::{self, CORE_PMUS};
use crate::events::records;
use crate::events::spec::EventSpec;

/// The most bytes of stack that the kernel copies into a sample: the largest multiple of 8 that a
/// record's 16-bit size can hold.
pub const STACK_COPY: u32 = 65_528;

/// The CPU modes that may be observed. An event's own modifiers can narrow them further.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Modes {
    /// All that `perf_event_paranoid` 2 allows without privileges.
    UserOnly,
    UserAndKernel,
}

impl EventSpec {
    /// The event as a counter, which writes no records.
    pub(crate) fn counter(&self, modes: Modes) -> Builder<'static> {
        // The builder wants an event to start from. Its type and `config` are replaced.
        let mut builder = Builder::new(Software::DUMMY);
        let [config, config1, config2] = self.config;
        let attributes = builder.attrs_mut();
        attributes.type_ = self.pmu.0;
        attributes.config = config;
        attributes.config1 = config1;
        attributes.config2 = config2;

        let exclude_kernel = self.exclude_kernel || modes == Modes::UserOnly;
        builder.exclude_kernel(exclude_kernel).exclude_user(self.exclude_user);
        // Some PMUs, such as `msr`, refuse every exclusion. So the hypervisor is left out only
        // along with another mode.
        builder.exclude_hv(exclude_kernel || self.exclude_user).pinned(self.is_pinned);
        if let Some(kind) = CORE_PMUS.kind_of(self) {
            hybrid::select(&mut builder, kind.pmu_type);
        }
        builder
    }

    /// The event as a sampler, whose records have the user registers and a copy of the stack.
    pub(crate) fn sampler(&self, rate: Rate, modes: Modes) -> Builder<'static> {
        let mut builder = self.counter(modes);
        request_stack(&mut builder);
        // The idle task is never a target, but only clocks are sure to support leaving it out.
        builder.exclude_idle(self.is_clock());
        builder.attrs_mut().set_precise_ip(self.precision.into());
        match rate {
            // Samples don't get the period here: a software event would then overflow every time.
            Rate::Period(period) => builder.sample_period(period),
            Rate::Frequency(frequency) => {
                builder.sample_frequency(frequency).sample(SampleFlag::PERIOD)
            }
        };
        builder
    }
}

/// An event that a kernel program can write a number to. The kernel adds a copy of the stack.
pub fn copier() -> Builder<'static> {
    let mut builder = Builder::new(Software::BPF_OUTPUT);
    request_stack(&mut builder);
    builder.exclude_kernel(false).sample(SampleFlag::RAW).sample_period(1);
    builder
}

/// An event that counts nothing, to own a ring or to carry side-band records.
pub fn dummy() -> Builder<'static> {
    let mut builder = Builder::new(Software::DUMMY);
    request_origin(&mut builder);
    builder
}

/// An event that reports forks, exits, names and executable mappings.
pub fn side_band() -> Builder<'static> {
    let mut builder = dummy();
    builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
    builder
}

/// An event that reports all mappings, those of data too.
pub fn data_mappings() -> Builder<'static> {
    let mut builder = dummy();
    builder.mmap2(true).mmap_data(true);
    builder
}

/// Makes every record say which event, thread and time it is from. Events that share a ring need
/// the identifier to be told apart, and must have the same clock.
fn request_origin(builder: &mut Builder) {
    builder.sample(SampleFlag::IDENTIFIER | SampleFlag::TID | SampleFlag::TIME);
    builder.sample_id_all(true).clockid(Clock::MONOTONIC);
}

/// Makes samples carry their origin, and all that unwinding in user space needs.
fn request_stack(builder: &mut Builder) {
    request_origin(builder);
    builder.sample(SampleFlag::IP | SampleFlag::REGS_USER | SampleFlag::STACK_USER);
    builder.sample_regs_user(records::REGISTERS).sample_stack_user(STACK_COPY);
}
