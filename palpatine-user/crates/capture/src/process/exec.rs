//! How far an `execve` has got, as its side-band records tell.
//!
//! `execve` first replaces the memory, then reports the new name, then maps the program, its loader
//! and the vDSO, and only at its very end sets the registers. perf hands over the old ones all that time.

use std::ops::Range;

use palpatine_objects::address_space::{Address, AddressSpace};

/// The code that the kernel mapped for a program, which is all that it can run until it maps more.
struct InitialCode {
    ranges: Vec<Range<Address>>,
    /// When the program first mapped something by itself.
    until: u64,
}

/// The `execve` that began an image.
#[derive(Default)]
pub struct Exec {
    /// When it mapped the vDSO, which is the last thing that it maps.
    vdso_time: Option<u64>,
    /// `None` while that is all the code in the address space.
    initial_code: Option<InitialCode>,
}

impl Exec {
    /// Notes the record of a mapping, before `space` takes it in.
    pub fn note_mapping<F>(&mut self, is_vdso: bool, time: u64, space: &AddressSpace<F>) {
        if self.vdso_time.is_none() {
            self.vdso_time = is_vdso.then_some(time);
        } else if self.initial_code.is_none() {
            let ranges = space.mappings().map(|mapping| mapping.addresses.clone()).collect();
            self.initial_code = Some(InitialCode { ranges, until: time });
        }
    }

    /// Whether a thread in the kernel, whose user instruction was at `address`, was still in this call.
    pub fn was_running<F>(&self, address: Address, time: u64, space: &AddressSpace<F>) -> bool {
        if self.vdso_time.is_some_and(|mapped| time < mapped) {
            return true;
        }
        // The present mappings can't tell: without address randomization, the loader puts the C
        // library just where the old program had it.
        match &self.initial_code {
            Some(code) => {
                time < code.until && !code.ranges.iter().any(|range| range.contains(&address))
            }
            None => space.lookup(address, time).is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use palpatine_objects::address_space::{FileOffset, Mapping};

    use super::*;

    #[test]
    fn an_address_in_a_library_that_is_mapped_later_is_the_old_programs() {
        let [loader, vdso, libc] = [0x1000, 0x2000, 0x3000].map(Address);
        let mut exec = Exec::default();
        let mut space = AddressSpace::<()>::default();
        for (time, start) in [(10, loader), (20, vdso), (40, libc)] {
            // The collector may have read only the records so far.
            assert!(exec.was_running(libc, time - 5, &space));
            exec.note_mapping(start == vdso, time, &space);
            let addresses = start..Address(start.0 + 0x100);
            space.map(Mapping { addresses, offset: FileOffset(0), file: None }, time);
        }
        let was_running =
            |address| [15, 30, 45].map(|time| exec.was_running(address, time, &space));
        assert_eq!(was_running(libc), [true, true, false]);
        assert_eq!(was_running(loader), [true, false, false]);
    }
}
