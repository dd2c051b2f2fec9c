//! Keeps a process's labels up to date, from `/proc` and from what the kernel programs see.

use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use palpatine_profile::Labels;
use rustc_hash::FxHashMap;

use super::cgroups::{is_outside_namespace, of_cgroups, service};
use super::job;
use crate::host::cgroup::{self, Cgroup};
use crate::host::procfs;

/// The collector's own unit or job. Commands started from its shell inherit it, so it can't name a
/// service.
static OWN_SERVICE: LazyLock<Option<String>> = LazyLock::new(|| {
    let cgroups = procfs::cgroups(Path::new(procfs::OWN_FOLDER)).unwrap_or_default();
    let mut labels = job::own_job();
    labels.extend(of_cgroups(&cgroups));
    service(&labels)
});

/// The ids that the kernel programs saw a task with.
#[derive(Clone, Copy, PartialEq)]
pub struct TaskIds {
    /// The [id](Cgroup::id) of its version 2 cgroup.
    pub cgroup: u64,
    /// The id of its user.
    pub uid: u32,
}

/// Whose a process is: its job, its cgroups and its user. A child starts with a clone of its
/// parent's, which copies no labels.
#[derive(Clone, Default)]
pub struct Identity {
    job_labels: Rc<Labels>,
    cgroup_labels: Rc<Labels>,
    /// `None` until the kernel programs have reported the process, and so always without BPF.
    ids: Option<TaskIds>,
    /// Whether the last [`read`](Self::read) found an empty environment, and is worth repeating.
    /// The kernel reports an `exec` before it has set the new environment up.
    pub is_stale: bool,
}

impl Identity {
    /// Takes the job from the process's environment, and its cgroups' labels if `with_cgroups`.
    /// What can't be read, as when the process is gone, stays as it was.
    pub fn read(&mut self, pid: u32, with_cgroups: bool) {
        let Some(folder) = procfs::folder(pid) else { return };
        let environment = procfs::environment(&folder);
        self.is_stale = environment.as_ref().is_some_and(Vec::is_empty);
        if let Some(environment) = environment
            && !environment.is_empty()
        {
            self.job_labels = Rc::new(job::of_environment(&environment));
        }
        // A path that leads out of our namespace is incomplete, but better than none.
        if with_cgroups
            && let Some(cgroups) = procfs::cgroups(&folder)
            && (self.cgroup_labels.is_empty() || !is_outside_namespace(&cgroups))
        {
            self.cgroup_labels = Rc::new(of_cgroups(&cgroups));
        }
    }

    /// Takes in the ids that the kernel programs saw the process with. Returns whether they differ
    /// from the last ones, and so whether its labels may have changed.
    pub fn observe(&mut self, pid: u32, ids: TaskIds, cache: &mut CgroupLabelCache) -> bool {
        let previous = self.ids.replace(ids);
        let has_moved = previous.is_none_or(|previous| previous.cgroup != ids.cgroup);
        if has_moved && let Some(labels) = cache.labels(ids.cgroup, pid) {
            self.cgroup_labels = labels;
        }
        previous != Some(ids)
    }

    /// Whether the kernel programs have reported the process's ids.
    pub fn is_known(&self) -> bool {
        self.ids.is_some()
    }

    /// All of the process's labels. A job that its cgroup names overrides the environment's.
    pub fn labels(&self) -> Labels {
        let mut labels = Labels::clone(&self.job_labels);
        labels.extend(Labels::clone(&self.cgroup_labels));
        if let Some(ids) = self.ids {
            labels.insert("uid".into(), ids.uid.to_string());
        }
        // A job alone makes no service: the process's cgroup has to be known as well.
        if self.cgroup_labels.contains_key("cgroup")
            && let Some(service) = service(&labels)
            && Some(&service) != OWN_SERVICE.as_ref()
        {
            labels.insert("service".into(), service);
        }
        labels
    }
}

/// The labels of cgroups by id. They serve the processes that are gone before `/proc` is read.
#[derive(Default)]
pub struct CgroupLabelCache {
    /// `None` for a cgroup that was searched for in vain, so that the search isn't repeated.
    by_id: FxHashMap<u64, Option<Rc<Labels>>>,
}

impl CgroupLabelCache {
    /// The most cgroups that are remembered. Then the cache starts afresh.
    const CAPACITY: usize = 4096;

    /// The labels of a cgroup in which the process `pid` was seen.
    fn labels(&mut self, cgroup_id: u64, pid: u32) -> Option<Rc<Labels>> {
        if self.by_id.len() >= Self::CAPACITY {
            self.by_id.clear();
        }
        if let Some(labels) = labels_from_member(cgroup_id, pid) {
            self.by_id.insert(cgroup_id, Some(Rc::new(labels)));
        }
        let search = || labels_from_hierarchy(cgroup_id).map(Rc::new);
        self.by_id.entry(cgroup_id).or_insert_with(search).clone()
    }
}

/// Asks `/proc`, which is the better source since it also has the version 1 cgroups. `None` if the
/// process has ended, has moved to another cgroup, or is outside our cgroup namespace.
fn labels_from_member(cgroup_id: u64, pid: u32) -> Option<Labels> {
    let cgroups = procfs::cgroups(&procfs::folder(pid)?)?;
    if is_outside_namespace(&cgroups) {
        return None;
    }
    let current_id = Cgroup::listed_in(&cgroups).and_then(|cgroup| cgroup.id().ok());
    current_id.is_none_or(|id| id == cgroup_id).then(|| of_cgroups(&cgroups))
}

/// Searches the mounted hierarchy, which works for as long as the cgroup exists.
fn labels_from_hierarchy(cgroup_id: u64) -> Option<Labels> {
    let path = cgroup::path_of(cgroup_id)?;
    Some(of_cgroups(&format!("0::/{}", path.display())))
}
