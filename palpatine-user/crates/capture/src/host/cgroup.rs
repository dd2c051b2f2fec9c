//! Version 2 cgroups.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::host::cpus;
use crate::host::procfs;

static MOUNT: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    String::from_utf8_lossy(&mounts).lines().find_map(|line| {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [_, path, "cgroup2", ..] => Some(path.replace("\\040", " ").into()),
            _ => None,
        }
    })
});

/// Where the hierarchy is mounted. On hybrid systems that is beside the version 1 mounts.
pub fn mount() -> Option<&'static Path> {
    MOUNT.as_deref()
}

/// The id of the version 2 cgroup that the text of `/proc/PID/cgroup` names.
pub fn id_in(cgroups: &str) -> Option<u64> {
    Cgroup::named_in(cgroups)?.id().ok()
}

/// The path below the mount of the cgroup with this id.
pub fn path_of(id: u64) -> Option<PathBuf> {
    let mount = mount()?;
    let found = tree(mount).find(|folder| fs::metadata(folder).is_ok_and(|own| own.ino() == id))?;
    Some(found.strip_prefix(mount).ok()?.to_owned())
}

/// A folder and all those below it.
fn tree(top: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut pending = vec![top.to_owned()];
    std::iter::from_fn(move || {
        let folder = pending.pop()?;
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        pending.extend(entries.filter(is_folder).map(|entry| entry.path()));
        Some(folder)
    })
}

#[derive(Clone)]
pub struct Cgroup {
    pub folder: PathBuf,
}

impl Cgroup {
    /// `name` is a path in the hierarchy, as `/proc/PID/cgroup` gives it, or the cgroup's folder.
    pub fn find(name: &Path) -> Result<Self> {
        let mount = mount()
            .context("no cgroup2 file system is mounted; mount one, or choose processes with -p")?;
        let is_cgroup = |path: &Path| {
            path.is_dir()
                && statfs(path).is_ok_and(|fs| fs.filesystem_type() == CGROUP2_SUPER_MAGIC)
        };
        let inside = mount.join(name.strip_prefix("/").unwrap_or(name));
        let folder = if is_cgroup(name) { name } else { &inside };
        ensure!(
            is_cgroup(folder),
            "there is no cgroup {} under {}; `grep ^0:: /proc/PID/cgroup` shows a process's (version 1 cgroups can't be used)",
            name.display(),
            mount.display(),
        );
        Ok(Self { folder: folder.canonicalize()? })
    }

    pub fn of(pid: u32) -> Option<Self> {
        Self::named_in(&fs::read_to_string(procfs::folder(pid)?.join("cgroup")).ok()?)
    }

    fn named_in(cgroups: &str) -> Option<Self> {
        let path = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
        Some(Self { folder: mount()?.join(path) })
    }

    /// The kernel's id for it.
    pub fn id(&self) -> Result<u64> {
        Ok(fs::metadata(&self.folder)?.ino())
    }

    pub fn holds(&self, pid: u32) -> bool {
        Self::of(pid).is_some_and(|own| own.folder.starts_with(&self.folder))
    }

    /// The processes in it and below it.
    pub fn processes(&self) -> Vec<u32> {
        let mut pids = Vec::new();
        for folder in tree(&self.folder) {
            let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            // Those outside our PID namespace are listed as 0.
            pids.extend(
                list.lines().filter_map(|pid| pid.parse::<u32>().ok()).filter(|pid| *pid != 0),
            );
        }
        pids
    }

    /// Its CPUs, or those of the nearest cgroup above it that has the cpuset controller.
    pub fn cpus(&self) -> Option<Vec<usize>> {
        self.folder.ancestors().find_map(|folder| cpus::read(folder.join("cpuset.cpus.effective")))
    }
}
