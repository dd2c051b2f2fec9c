//! The PMUs that the kernel describes in sysfs.
//!
//! Each has a folder, in which `format/` says where a term such as `umask` goes in the `config`
//! fields, and `events/` has aliases for lists of such terms.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::events::spec::PmuType;
use crate::host::cpus;

/// The folder that has a folder for each PMU.
pub const DEVICES: &str = "/sys/bus/event_source/devices";

/// A PMU's folder. It needn't exist, and then has no terms and no events.
pub struct Pmu {
    pub folder: PathBuf,
}

impl Pmu {
    /// The PMUs in `devices`, which is [`DEVICES`] outside tests.
    pub fn all(devices: &Path) -> impl Iterator<Item = Self> + use<> {
        entries(devices).map(|entry| Self { folder: entry.path() })
    }

    /// The PMU of this machine that has this name.
    pub fn named(name: &str) -> Self {
        Self { folder: Path::new(DEVICES).join(name) }
    }

    pub fn name(&self) -> &OsStr {
        self.folder.file_name().unwrap_or_default()
    }

    pub fn pmu_type(&self) -> Result<PmuType> {
        Ok(PmuType(fs::read_to_string(self.folder.join("type"))?.trim().parse()?))
    }

    /// Whether it counts for a whole socket, like a memory controller's. Such a PMU has a `cpumask`
    /// with the CPUs to open its events on.
    pub fn is_uncore(&self) -> bool {
        self.folder.join("cpumask").exists()
    }

    /// The CPUs to open the events of an [uncore](Self::is_uncore) PMU on: one for each socket.
    pub fn socket_cpus(&self) -> Vec<usize> {
        cpus::read(self.folder.join("cpumask")).unwrap_or_default()
    }

    /// Whether it counts in the cores.
    pub fn is_core(&self) -> bool {
        self.name() == "cpu" || self.folder.join("cpus").exists()
    }

    /// The CPUs that it serves, if it is the PMU of one kind of core.
    pub fn cpus(&self) -> Option<Vec<usize>> {
        cpus::read(self.folder.join("cpus"))
    }

    /// The bits that a term fills, such as `config:0-7,32-35`.
    pub fn format(&self, term: &str) -> Option<String> {
        fs::read_to_string(self.folder.join("format").join(term)).ok()
    }

    pub fn has_alias(&self, name: &str) -> bool {
        self.folder.join("events").join(name).is_file()
    }

    /// The terms that an alias stands for, such as `event=0xcd,umask=0x1`.
    pub fn alias(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.join("events").join(name)).ok()
    }

    /// The names of its aliases. Files such as `NAME.scale` and `NAME.unit` only describe one.
    pub fn alias_names(&self) -> impl Iterator<Item = String> + use<> {
        entries(&self.folder.join("events"))
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|name| !name.contains('.'))
    }
}

/// What can be read of a folder.
fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
