//! Which service a process is part of: its container, else its systemd unit or Slurm job.

use std::fs;
use std::sync::LazyLock;

use super::procfs;

/// What the collector shares with a process doesn't tell that process from the others.
static OWN: LazyLock<Option<String>> =
    LazyLock::new(|| named_in(&fs::read_to_string("/proc/self/cgroup").ok()?));

/// `None` if the process has gone. Inside, `None` if it goes by its name.
pub fn of(pid: u32) -> Option<Option<String>> {
    let cgroups = fs::read_to_string(procfs::folder(pid)?.join("cgroup")).ok()?;
    Some(named_in(&cgroups).filter(|service| Some(service) != OWN.as_ref()))
}

/// `cgroups` is the text of `/proc/PID/cgroup`.
fn named_in(cgroups: &str) -> Option<String> {
    let parts = || {
        cgroups
            .lines()
            .rev()
            .filter_map(|line| line.splitn(3, ':').nth(2))
            .flat_map(|path| path.rsplit('/'))
    };
    let container = |part: &str| {
        let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
        (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .then(|| id[..12].to_owned())
    };
    let job = |part: &str| Some(format!("job {}", part.strip_prefix("job_")?));
    // A user's own manager holds everything on their desktop.
    let unit = |part: &str| {
        part.strip_suffix(".service").filter(|unit| !unit.starts_with("user@")).map(str::to_owned)
    };
    parts().find_map(container).or_else(|| parts().find_map(job)).or_else(|| parts().find_map(unit))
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
            assert_eq!(super::named_in(&cgroups).as_deref(), service);
        }
    }
}
