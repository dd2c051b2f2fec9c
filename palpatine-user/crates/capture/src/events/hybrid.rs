//! CPUs with several kinds of core, each with a PMU of its own.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use perf_event::Builder;

use crate::events::spec::{CACHE, DEVICES, EventSpec, HARDWARE};
use crate::host::cpus;

/// Each PMU's type and CPUs. Empty unless there are several.
pub struct Kinds(Vec<(u32, Vec<usize>)>);

pub static KINDS: LazyLock<Kinds> = LazyLock::new(|| Kinds::read(Path::new(DEVICES)));

impl Kinds {
    fn read(devices: &Path) -> Self {
        let kind = |pmu: fs::DirEntry| {
            let text = |name| fs::read_to_string(pmu.path().join(name)).ok();
            Some((text("type")?.trim().parse().ok()?, cpus::parse(text("cpus")?.trim())?))
        };
        let mut kinds: Vec<_> =
            fs::read_dir(devices).into_iter().flatten().flatten().filter_map(kind).collect();
        kinds.sort();
        Self(if kinds.len() > 1 { kinds } else { Vec::new() })
    }

    /// The PMUs that a group has to be opened on to follow a task everywhere; `None` for any.
    pub fn of_group<'a>(
        &self,
        events: impl IntoIterator<Item = &'a EventSpec> + Clone,
    ) -> Vec<Option<u32>> {
        let named =
            self.0.iter().find(|kind| events.clone().into_iter().any(|event| event.kind == kind.0));
        match named {
            Some(kind) => vec![Some(kind.0)],
            None if self.0.is_empty()
                || !events.into_iter().any(|event| is_generic(event.kind)) =>
            {
                vec![None]
            }
            None => self.0.iter().map(|kind| Some(kind.0)).collect(),
        }
    }

    /// Points an event at the PMU of `cpu`. Returns false if it belongs to another kind of core.
    pub fn aim(&self, builder: &mut Builder, cpu: usize) -> bool {
        let (own, kind) = (
            self.0.iter().find(|kind| kind.1.contains(&cpu)).map(|kind| kind.0),
            builder.attrs().type_,
        );
        choose(builder, own);
        own == Some(kind) || self.0.iter().all(|other| other.0 != kind)
    }
}

fn is_generic(kind: u32) -> bool {
    kind == HARDWARE || kind == CACHE
}

/// A generic event names its PMU in the high half of its `config`.
pub fn choose(builder: &mut Builder, pmu: Option<u32>) {
    let attributes = builder.attrs_mut();
    if let Some(pmu) = pmu.filter(|_| is_generic(attributes.type_)) {
        attributes.config = attributes.config & 0xffff_ffff | u64::from(pmu) << 32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::perf;

    #[test]
    fn a_generic_event_opens_on_each_kind_of_core() {
        let devices = tempfile::tempdir().unwrap();
        for (name, kind, cpus) in [("cpu_core", "4", "0-3"), ("cpu_atom", "10", "4-7")] {
            fs::create_dir(devices.path().join(name)).unwrap();
            [("type", kind), ("cpus", cpus)].iter().for_each(|(file, text)| {
                fs::write(devices.path().join(name).join(file), text).unwrap()
            });
        }
        let kinds = Kinds::read(devices.path());
        let [generic, raw, software] =
            ["instructions", "r01c2", "cs"].map(|name| EventSpec::parse(name).unwrap());
        assert_eq!(
            [&generic, &raw, &software].map(|event| kinds.of_group([event])),
            [vec![Some(4), Some(10)], vec![Some(4)], vec![None]]
        );
        let mut builder = perf::counter(&generic, true);
        assert!(kinds.aim(&mut builder, 5) && builder.attrs().config == (10 << 32) + 1);
        assert_eq!([1, 5].map(|cpu| kinds.aim(&mut perf::counter(&raw, true), cpu)), [true, false]);
    }
}
