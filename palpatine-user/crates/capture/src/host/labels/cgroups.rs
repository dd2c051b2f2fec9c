//! The container, job and systemd unit that the paths of a process's cgroups reveal.

use palpatine_profile::Labels;

/// Hexadecimal digits in a container's full id.
const CONTAINER_ID_LENGTH: usize = 64;
/// Digits that are kept of a container's id, as `docker ps` shows it.
const SHORT_ID_LENGTH: usize = 12;

/// The labels `cgroup`, `container_id`, `job` and `unit`, from the text of `/proc/PID/cgroup`.
pub fn of_cgroups(cgroups: &str) -> Labels {
    // The version 2 hierarchy has the last line, and is asked first. Within a path, the innermost
    // cgroup is asked first.
    let paths = || cgroups.lines().rev().filter_map(|line| line.splitn(3, ':').nth(2));
    let names = || paths().flat_map(|path| path.rsplit('/'));
    let labels = [
        ("cgroup", paths().find(|path| *path != "/").or(paths().next())),
        ("container_id", names().find_map(container_id)),
        ("job", names().find_map(|name| name.strip_prefix("job_"))),
        ("unit", names().find(|name| is_service_unit(name))),
    ];
    labels.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}

/// The short id in a cgroup's name such as `ID`, `docker-ID.scope` or
/// `pod.slice:cri-containerd:ID`.
fn container_id(name: &str) -> Option<&str> {
    let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    let is_id = id.len() == CONTAINER_ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| &id[..SHORT_ID_LENGTH])
}

/// A user's own manager, `user@UID.service`, doesn't count: it holds everything on their desktop.
fn is_service_unit(name: &str) -> bool {
    name.ends_with(".service") && !name.starts_with("user@")
}

/// Whether the text of `/proc/PID/cgroup` names a cgroup outside our cgroup namespace, as when we
/// run in a pod. Such a path leads there from our own cgroup, and lacks the names above that.
pub fn is_outside_namespace(cgroups: &str) -> bool {
    cgroups.lines().any(|line| line.starts_with("0::/.."))
}

/// The service of a process with these labels: its container, else its job, else its unit. `None`
/// if it has none of those, and so goes by its name.
pub fn service(labels: &Labels) -> Option<String> {
    if let Some(container) = labels.get("container_id") {
        return Some(container.clone());
    }
    if let Some(job) = labels.get("job") {
        return Some(format!("job {job}"));
    }
    Some(labels.get("unit")?.trim_end_matches(".service").to_owned())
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
