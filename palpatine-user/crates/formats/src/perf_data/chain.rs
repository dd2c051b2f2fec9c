//! The call chains that the kernel puts in samples.

use linux_perf_data::linux_perf_event_reader::{CpuMode, SampleRecord};

/// `PERF_CONTEXT_MAX`. Entries of a call chain from here up aren't addresses, but mark whose
/// addresses follow.
const CONTEXT_MARKS: u64 = -4095_i64 as u64;
/// `PERF_CONTEXT_KERNEL`.
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
/// `PERF_CONTEXT_USER_DEFERRED`. A cookie follows, and a later record with it has the user's part.
const CONTEXT_DEFERRED: u64 = -640_i64 as u64;

/// An address of a stack: the sampled instruction, or the last byte of a call.
pub struct ChainEntry {
    pub address: u64,
    /// The address alone doesn't tell, since a 32-bit kernel isn't in the upper half of 64 bits.
    pub in_kernel: bool,
}

/// The entries of a sample's call chain as they are stored, with the marks of contexts.
fn raw_chain<'a>(sample: &'a SampleRecord) -> impl Iterator<Item = u64> + 'a {
    sample.callchain.iter().flat_map(|chain| (0..chain.len()).filter_map(|index| chain.get(index)))
}

/// The addresses that the kernel found for a sample, innermost first.
pub fn of_sample(sample: &SampleRecord) -> Vec<ChainEntry> {
    let present = raw_chain(sample).take_while(|entry| *entry != CONTEXT_DEFERRED);
    entries(present, sample.cpu_mode == CpuMode::Kernel)
}

/// The cookie of the record that will bring the user's part of a sample's chain, if it was deferred.
pub fn cookie(sample: &SampleRecord) -> Option<u64> {
    raw_chain(sample).skip_while(|entry| *entry != CONTEXT_DEFERRED).nth(1)
}

/// The addresses of a stored chain, which starts `in_kernel` or not unless a mark says otherwise.
pub fn entries(chain: impl Iterator<Item = u64>, mut in_kernel: bool) -> Vec<ChainEntry> {
    let mut entries = Vec::new();
    // All but the first address of a context are return addresses.
    let mut is_return_address = false;
    for entry in chain {
        if entry >= CONTEXT_MARKS {
            in_kernel = entry == CONTEXT_KERNEL;
            is_return_address = false;
            continue;
        }
        let address = if is_return_address { entry.saturating_sub(1) } else { entry };
        entries.push(ChainEntry { address, in_kernel });
        is_return_address = true;
    }
    entries
}

/// Whether the last context of a sample's call chain is the kernel, or without one, its CPU's mode.
pub fn ends_in_kernel(sample: &SampleRecord) -> bool {
    match raw_chain(sample).filter(|entry| *entry >= CONTEXT_MARKS).last() {
        Some(context) => context == CONTEXT_KERNEL,
        None => sample.cpu_mode == CpuMode::Kernel,
    }
}
