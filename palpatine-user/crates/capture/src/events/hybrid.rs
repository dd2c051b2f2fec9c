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
#[derive(PartialEq)]
pub struct CorePmu {
    /// Its folder's name in sysfs.
    pub name: String,
    pub pmu_type: PmuType,
    pub cpus: Vec<usize>,
}

/// A PMU for each kind of core, in the order of their types. Empty if all cores are alike.
pub struct CorePmus(Vec<CorePmu>);

impl CorePmus {
    fn read(devices: &Path) -> Self {
        let core_pmu = |pmu: Pmu| {
            let name = pmu.name().to_string_lossy().into_owned();
            let cpus = pmu.cpus()?;
            Some(CorePmu { name, pmu_type: pmu.pmu_type().ok()?, cpus })
        };
        let mut pmus: Vec<CorePmu> = Pmu::all(devices).filter_map(core_pmu).collect();
        pmus.sort_by_key(|pmu| pmu.pmu_type);
        Self(if pmus.len() > 1 { pmus } else { Vec::new() })
    }

    pub fn all(&self) -> &[CorePmu] {
        &self.0
    }

    /// The one kind of core that an event is limited to, if any.
    pub fn kind_of(&self, event: &EventSpec) -> Option<&CorePmu> {
        // A raw event goes to the PMU whose type is that of raw events.
        let pmu_type = event.core_pmu.unwrap_or(event.pmu);
        self.0.iter().find(|pmu| pmu.pmu_type == pmu_type)
    }

    /// The kinds of core that a group has to be opened on to follow a task everywhere. The single
    /// entry `None` means once, on no PMU in particular.
    pub fn of_group(&self, group: &[EventSpec]) -> Vec<Option<&CorePmu>> {
        // A group can't span PMUs, so one member that is limited to a kind ties all to that kind.
        if let Some(kind) = group.iter().find_map(|event| self.kind_of(event)) {
            return vec![Some(kind)];
        }
        if self.0.is_empty() || !group.iter().any(|event| event.pmu.is_generic()) {
            return vec![None];
        }
        self.0.iter().map(Some).collect()
    }

    /// Makes a generic event use the PMU of `cpu`. Returns false if the event belongs to another
    /// kind of core, and so can't be opened on this CPU.
    pub fn select_for_cpu(&self, builder: &mut Builder, event: &EventSpec, cpu: usize) -> bool {
        let of_cpu = self.0.iter().find(|pmu| pmu.cpus.contains(&cpu));
        if let Some(pmu) = of_cpu {
            select(builder, pmu.pmu_type);
        }
        self.kind_of(event).is_none_or(|kind| Some(kind) == of_cpu)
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
        let event = |name| EventSpec::parse(name).unwrap();
        let kinds_of = |event| -> Vec<_> {
            pmus.of_group(&[event]).iter().map(|kind| kind.map(|pmu| pmu.pmu_type.0)).collect()
        };
        let on_small_cores = EventSpec { core_pmu: Some(PmuType(10)), ..event("instructions") };
        assert_eq!(kinds_of(event("instructions")), [Some(4), Some(10)]);
        assert_eq!(kinds_of(on_small_cores.clone()), [Some(10)]);
        assert_eq!(kinds_of(event("r01c2")), [Some(4)]);
        assert_eq!(kinds_of(event("cs")), [None]);

        let config_on = |event: &EventSpec, cpu| {
            let mut builder = event.counter(Modes::UserAndKernel);
            pmus.select_for_cpu(&mut builder, event, cpu).then(|| builder.attrs().config)
        };
        assert_eq!(config_on(&event("instructions"), 5), Some((10 << 32) + 1));
        assert_eq!(config_on(&on_small_cores, 1), None);
        assert_eq!(config_on(&event("r01c2"), 1), Some(0x1c2));
        assert_eq!(config_on(&event("r01c2"), 5), None);
    }
}
