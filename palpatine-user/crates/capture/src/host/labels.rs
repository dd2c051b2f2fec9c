//! A process's labels: what its cgroup says of it, and the job variables in its environment.

use std::fs;
use std::rc::Rc;
use std::sync::LazyLock;

use palpatine_profile::Labels;
use rustc_hash::FxHashMap;

use crate::host::cgroup;
use crate::host::procfs;

/// The only environment variables that are recorded, by label. The first one that is set counts:
/// a launcher's own comes before the batch system's, which `mpirun` may pass on unchanged.
const JOB_VARIABLES: [(&str, &[&str]); 3] = [
    ("job", &["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"]),
    ("task", &["SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX"]),
    (
        "rank",
        &[
            "OMPI_COMM_WORLD_RANK",
            "PMIX_RANK",
            "PMI_RANK",
            "PALS_RANKID",
            "FLUX_TASK_RANK",
            "SLURM_PROCID",
        ],
    ),
];
/// Longer values are no job's, and any user can set them.
const LONGEST_VALUE: usize = 64;
/// Cgroups whose labels are remembered.
const REMEMBERED: usize = 4096;

/// What the collector shares with a process doesn't tell that process from the others.
static OWN_SERVICE: LazyLock<Option<String>> = LazyLock::new(|| {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    service(&own_job().into_iter().chain(of_cgroups(&cgroups)).collect())
});

/// This process's own job, task and rank.
pub fn own_job() -> Labels {
    of_variables(|name| std::env::var(name).ok())
}

/// How many ranks a launcher has started on this machine, if this process is one of them.
pub fn local_ranks() -> Option<u32> {
    own_job().contains_key("rank").then(|| {
        let count = |name| std::env::var(name).ok()?.split(['(', ',']).next()?.parse().ok();
        [
            "OMPI_COMM_WORLD_LOCAL_SIZE",
            "MPI_LOCALNRANKS",
            "PALS_LOCAL_SIZE",
            "SLURM_STEP_TASKS_PER_NODE",
        ]
        .into_iter()
        .find_map(count)
        .unwrap_or(1)
    })
}

fn of_variables(get: impl Fn(&str) -> Option<String>) -> Labels {
    // A batch script has the variables of rank 0 too, without being one.
    let is_script =
        || get("SLURM_STEP_ID").is_none() && get("ENVIRONMENT").is_some_and(|kind| kind == "BATCH");
    let value = |name: &&str| {
        get(name)
            .filter(|value| (1..=LONGEST_VALUE).contains(&value.len()))
            .filter(|_| *name != "SLURM_PROCID" || !is_script())
    };
    JOB_VARIABLES
        .iter()
        .filter_map(|(label, names)| Some((label.to_string(), names.iter().find_map(value)?)))
        .collect()
}

/// Who a process is. A child starts with its parent's.
#[derive(Clone, Default)]
pub struct Identity {
    job: Rc<Labels>,
    place: Rc<Labels>,
    /// The ids of its cgroup and its user, once the kernel programs have given them.
    ids: Option<(u64, u32)>,
    /// Whether the process was there, but its environment not yet.
    pub is_stale: bool,
}

impl Identity {
    /// Takes in what `/proc` says, unless the process has gone.
    pub fn read(&mut self, pid: u32, with_cgroups: bool) {
        let Some(folder) = procfs::folder(pid) else { return };
        let environment = procfs::environment(&folder);
        self.is_stale = environment.as_ref().is_some_and(Vec::is_empty);
        if let Some(bytes) = environment.filter(|bytes| !bytes.is_empty()) {
            self.job = Rc::new(of_variables(|name| {
                let value = bytes
                    .split(|byte| *byte == 0)
                    .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
                Some(String::from_utf8_lossy(value).into_owned())
            }));
        }
        if with_cgroups
            && let Ok(cgroups) = fs::read_to_string(folder.join("cgroup"))
            && (self.place.is_empty() || !is_relative(&cgroups))
        {
            self.place = Rc::new(of_cgroups(&cgroups));
        }
    }

    pub fn is_known(&self) -> bool {
        self.ids.is_some()
    }

    pub fn labels(&self) -> Labels {
        let mut labels = Labels::clone(&self.job);
        labels.extend(Labels::clone(&self.place));
        labels.extend(self.ids.map(|(_, user)| ("uid".into(), user.to_string())));
        let service = service(&labels)
            .filter(|own| self.place.contains_key("cgroup") && Some(own) != OWN_SERVICE.as_ref());
        labels.extend(service.map(|service| ("service".into(), service)));
        labels
    }
}

/// The labels of cgroups by id. They serve the processes that are gone before `/proc` is read.
#[derive(Default)]
pub struct Places(FxHashMap<u64, Option<Rc<Labels>>>);

impl Places {
    /// Notes the ids that the kernel saw a process with. Returns whether they are new.
    pub fn update(&mut self, identity: &mut Identity, pid: u32, ids: (u64, u32)) -> bool {
        let old = identity.ids.replace(ids);
        if old.is_none_or(|old| old.0 != ids.0)
            && let Some(place) = self.find(pid, ids.0)
        {
            identity.place = place;
        }
        old != Some(ids)
    }

    fn find(&mut self, pid: u32, id: u64) -> Option<Rc<Labels>> {
        if self.0.len() >= REMEMBERED {
            self.0.clear();
        }
        // `/proc` also has the version 1 cgroups, but the process may have moved on since.
        let live = procfs::folder(pid)
            .and_then(|folder| fs::read_to_string(folder.join("cgroup")).ok())
            .filter(|text| {
                !is_relative(text) && cgroup::id_in(text).is_none_or(|found| found == id)
            });
        if let Some(text) = live {
            self.0.insert(id, Some(Rc::new(of_cgroups(&text))));
        }
        let search =
            || Some(Rc::new(of_cgroups(&format!("0::/{}", cgroup::path_of(id)?.display()))));
        self.0.entry(id).or_insert_with(search).clone()
    }
}

/// In a cgroup namespace, as in a pod, `/proc` gives the cgroups outside it as paths from ours.
fn is_relative(cgroups: &str) -> bool {
    cgroups.lines().any(|line| line.starts_with("0::/.."))
}

/// `cgroups` is the text of `/proc/PID/cgroup`.
pub fn of_cgroups(cgroups: &str) -> Labels {
    let paths = || cgroups.lines().rev().filter_map(|line| line.splitn(3, ':').nth(2));
    let parts = || paths().flat_map(|path| path.rsplit('/'));
    let container = parts().find_map(|part| {
        let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
        (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| &id[..12])
    });
    // A user's own manager holds everything on their desktop.
    let unit = parts().find(|part| part.ends_with(".service") && !part.starts_with("user@"));
    [
        ("cgroup", paths().find(|path| *path != "/").or(paths().next())),
        ("container_id", container),
        ("job", parts().find_map(|part| part.strip_prefix("job_"))),
        ("unit", unit),
    ]
    .into_iter()
    .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
    .collect()
}

/// The container, else the job, else the unit. `None` if the process goes by its name.
fn service(labels: &Labels) -> Option<String> {
    let unit = || Some(labels.get("unit")?.trim_end_matches(".service").to_owned());
    let job = || Some(format!("job {}", labels.get("job")?));
    labels.get("container_id").cloned().or_else(job).or_else(unit)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_most_specific_owner_names_it() {
        let id = "0123456789abcdef".repeat(4);
        for (cgroups, service) in [
            (
                format!("0::/kubepods.slice/kubepods-pod1.slice/cri-containerd-{id}.scope"),
                Some("0123456789ab"),
            ),
            (
                format!("4:memory:/docker/{id}\n0::/system.slice/containerd.service"),
                Some("0123456789ab"),
            ),
            (
                "0::/system.slice/slurmstepd.scope/job_812/step_0/user/task_0".into(),
                Some("job 812"),
            ),
            ("0::/system.slice/postgresql.service".into(), Some("postgresql")),
            (
                "0::/user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn-1.scope"
                    .into(),
                None,
            ),
        ] {
            assert_eq!(super::service(&super::of_cgroups(&cgroups)).as_deref(), service);
        }
    }
}
