//! CPUs with several kinds of core, such as Intel's P-cores and E-cores or Arm's big.LITTLE.
//!
//! Each kind has a PMU of its own, and a hardware event counts only while its task is on a core of
//! that PMU. To follow a task everywhere, a generic event is opened once for each.

use std::path::Path;
use std::sync::LazyLock;

use perf_event::Builder;

use crate::events::spec::{EventSpec, PmuType};
use crate::events::sysfs::{DEVICES, Pmu};

/// Where a generic event names its PMU in `config`: `PERF_PMU_TYPE_SHIFT`.
const PMU_TYPE_SHIFT: u32 = 32;

/// The PMUs of this machine's kinds of core.
pub static CORE_PMUS: LazyLock<CorePmus> = LazyLock::new(|| CorePmus::read(Path::new(DEVICES)));

/// The PMU of one kind of core.
struct CorePmu {
    pmu_type: PmuType,
    cpus: Vec<usize>,
}

/// A PMU for each kind of core, in the order of their types. Empty if all cores are alike.
pub struct CorePmus(Vec<CorePmu>);

impl CorePmus {
    fn read(devices: &Path) -> Self {
        let core_pmu =
            |pmu: Pmu| Some(CorePmu { pmu_type: pmu.pmu_type().ok()?, cpus: pmu.cpus()? });
        let mut pmus: Vec<CorePmu> = Pmu::all(devices).filter_map(core_pmu).collect();
        pmus.sort_by_key(|pmu| pmu.pmu_type);
        Self(if pmus.len() > 1 { pmus } else { Vec::new() })
    }

    /// The PMUs that a group has to be opened on to follow a task everywhere. The single entry
    /// `None` means once, on no PMU in particular.
    pub fn of_group(&self, group: &[EventSpec]) -> Vec<Option<PmuType>> {
        let types = self.0.iter().map(|pmu| pmu.pmu_type);
        // A group can't span PMUs, so one member in a PMU's own encoding ties all to that PMU.
        if let Some(named) = types.clone().find(|pmu| group.iter().any(|event| event.pmu == *pmu)) {
            return vec![Some(named)];
        }
        let has_generic_event = group.iter().any(|event| event.pmu.is_generic());
        if has_generic_event && !self.0.is_empty() { types.map(Some).collect() } else { vec![None] }
    }

    /// Makes a generic event use the PMU of `cpu`. Returns false if the event belongs to another
    /// kind of core, and so can't be opened on this CPU.
    pub fn select_for_cpu(&self, builder: &mut Builder, cpu: usize) -> bool {
        let of_event = PmuType(builder.attrs().type_);
        let of_cpu = self.0.iter().find(|pmu| pmu.cpus.contains(&cpu)).map(|pmu| pmu.pmu_type);
        if let Some(pmu) = of_cpu {
            select(builder, pmu);
        }
        let is_for_one_kind = self.0.iter().any(|pmu| pmu.pmu_type == of_event);
        !is_for_one_kind || of_cpu == Some(of_event)
    }
}

/// Makes a generic event use `pmu`, in place of any earlier choice. Other events stay as they are.
pub fn select(builder: &mut Builder, pmu: PmuType) {
    let attributes = builder.attrs_mut();
    if PmuType(attributes.type_).is_generic() {
        let event = attributes.config & ((1 << PMU_TYPE_SHIFT) - 1);
        attributes.config = event | (u64::from(pmu.0) << PMU_TYPE_SHIFT);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::events::perf::Modes;

    #[test]
    fn a_generic_event_opens_on_each_kind_of_core() {
        let devices = tempfile::tempdir().unwrap();
        for (name, pmu_type, cpus) in [("cpu_core", "4", "0-3"), ("cpu_atom", "10", "4-7")] {
            let folder = devices.path().join(name);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("type"), pmu_type).unwrap();
            fs::write(folder.join("cpus"), cpus).unwrap();
        }
        let pmus = CorePmus::read(devices.path());
        let pmus_of = |name| pmus.of_group(&[EventSpec::parse(name).unwrap()]);
        assert_eq!(pmus_of("instructions"), [Some(PmuType(4)), Some(PmuType(10))]);
        assert_eq!(pmus_of("r01c2"), [Some(PmuType(4))]);
        assert_eq!(pmus_of("cs"), [None]);

        let counter = |name| EventSpec::parse(name).unwrap().counter(Modes::UserAndKernel);
        let mut generic = counter("instructions");
        assert!(pmus.select_for_cpu(&mut generic, 5));
        assert_eq!(generic.attrs().config, (10 << 32) + 1);
        assert!(pmus.select_for_cpu(&mut counter("r01c2"), 1));
        assert!(!pmus.select_for_cpu(&mut counter("r01c2"), 5));
    }
}
