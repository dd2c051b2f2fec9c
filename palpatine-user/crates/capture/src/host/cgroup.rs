//! The cgroups of version 2, which can be targets and which label processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::host::{cpus, procfs};

/// Where the version 2 hierarchy is mounted. On hybrid systems that is beside the version 1 mounts,
/// and not on `/sys/fs/cgroup` itself.
pub fn mount() -> Option<&'static Path> {
    static MOUNT: LazyLock<Option<PathBuf>> = LazyLock::new(|| procfs::mount_point("cgroup2"));
    MOUNT.as_deref()
}

/// The path below the mount of the cgroup with this [id](Cgroup::id). It searches the whole
/// hierarchy, so remember the answer.
pub fn path_of(id: u64) -> Option<PathBuf> {
    let mount = mount()?;
    let has_id = |folder: &PathBuf| fs::metadata(folder).is_ok_and(|found| found.ino() == id);
    let folder = subtree(mount).find(has_id)?;
    Some(folder.strip_prefix(mount).ok()?.to_owned())
}

/// A cgroup of the version 2 hierarchy.
#[derive(Clone)]
pub struct Cgroup {
    /// The cgroup's absolute path in the file system.
    pub folder: PathBuf,
}

impl Cgroup {
    /// The cgroup that a user names: by its folder, or by its path in the hierarchy, as
    /// `/proc/PID/cgroup` gives it.
    pub fn find(name: &Path) -> Result<Self> {
        let mount = mount()
            .context("no cgroup2 file system is mounted; mount one, or choose processes with -p")?;
        let below_mount = mount.join(name.strip_prefix("/").unwrap_or(name));
        let folder = if is_cgroup(name) { name } else { &below_mount };
        ensure!(
            is_cgroup(folder),
            "there is no cgroup {} under {}; `grep ^0:: /proc/PID/cgroup` shows a process's \
             (version 1 cgroups can't be used)",
            name.display(),
            mount.display(),
        );
        Ok(Self { folder: folder.canonicalize()? })
    }

    /// The cgroup that a process is in.
    pub fn of(pid: u32) -> Option<Self> {
        Self::listed_in(&procfs::cgroups(&procfs::folder(pid)?)?)
    }

    /// The version 2 cgroup in the text of `/proc/PID/cgroup`. Its line has hierarchy 0 and no
    /// controllers.
    pub fn listed_in(cgroups: &str) -> Option<Self> {
        let path = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
        Some(Self { folder: mount()?.join(path) })
    }

    /// The id that kernel programs know the cgroup by, which is the inode number of its folder.
    pub fn id(&self) -> Result<u64> {
        Ok(fs::metadata(&self.folder)?.ino())
    }

    /// Whether the process is in this cgroup or in one below it.
    pub fn holds(&self, pid: u32) -> bool {
        Self::of(pid).is_some_and(|cgroup| cgroup.folder.starts_with(&self.folder))
    }

    /// The processes in this cgroup and in those below it.
    pub fn processes(&self) -> Vec<u32> {
        let mut pids = Vec::new();
        for folder in subtree(&self.folder) {
            let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            let listed = list.lines().filter_map(|pid| pid.parse::<u32>().ok());
            // Processes outside our PID namespace are listed as 0.
            pids.extend(listed.filter(|pid| *pid != 0));
        }
        pids
    }

    /// The cgroup's CPUs, or those of the nearest one above it that has the cpuset controller.
    pub fn cpus(&self) -> Option<Vec<usize>> {
        self.folder.ancestors().find_map(|folder| cpus::read(folder.join("cpuset.cpus.effective")))
    }
}

fn is_cgroup(path: &Path) -> bool {
    path.is_dir() && statfs(path).is_ok_and(|mount| mount.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

/// A folder and all those below it. Cgroups come and go, so one that can't be read counts as empty.
fn subtree(top: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut pending = vec![top.to_owned()];
    std::iter::from_fn(move || {
        let folder = pending.pop()?;
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            }
        }
        Some(folder)
    })
}
