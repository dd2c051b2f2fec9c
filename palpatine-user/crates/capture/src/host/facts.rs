//! What this machine is, and what it allows this user.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use nix::sys::utsname::uname;

use crate::events::perf;
use crate::events::spec::EventSpec;
use crate::host::cpus;
use crate::host::procfs;

const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
const CAP_BPF: u32 = 39;

fn has_capability(number: u32) -> bool {
    let effective = procfs::status(Path::new("/proc/self"), "CapEff");
    effective
        .and_then(|bits| u64::from_str_radix(&bits, 16).ok())
        .is_some_and(|bits| bits >> number & 1 != 0)
}

pub fn may_use_bpf() -> bool {
    has_capability(CAP_SYS_ADMIN) || (has_capability(CAP_BPF) && has_capability(CAP_PERFMON))
}

/// The command that gives palpatine all it needs: BPF, perf events, kernel names, and other
/// users' mappings and files.
pub fn setcap_line() -> String {
    let program = std::env::current_exe().unwrap_or_else(|_| "palpatine".into());
    format!(
        "sudo setcap cap_bpf,cap_perfmon,cap_syslog,cap_sys_ptrace,cap_dac_read_search+ep {}",
        program.display()
    )
}

/// Why perf events were refused, and the remedy.
pub fn perf_permission() -> String {
    match procfs::setting("perf_event_paranoid") {
        Some(level @ 3..) if has_capability(CAP_PERFMON) && !has_capability(CAP_SYS_ADMIN) => format!(
            "kernel.perf_event_paranoid is {level}, at which CAP_PERFMON isn't enough; run `sudo sysctl kernel.perf_event_paranoid=2`, or grant CAP_SYS_ADMIN"
        ),
        _ if has_capability(CAP_PERFMON) || has_capability(CAP_SYS_ADMIN) => {
            "permission denied, though palpatine has CAP_PERFMON; a seccomp filter, a security module or a user namespace forbids it".into()
        }
        Some(level @ 3..) => format!(
            "kernel.perf_event_paranoid is {level}, which forbids all profiling without privileges; run `sudo sysctl kernel.perf_event_paranoid=2`, or use sudo"
        ),
        _ => format!(
            "permission denied: without privileges only the user-mode work of your own processes can be observed; use sudo, or run `{}`",
            setcap_line()
        ),
    }
}

/// Whether this user can count the event on a process.
pub fn can_count(event: &EventSpec) -> bool {
    perf::counter(event, perf::may_observe_kernel()).build().is_ok()
}

pub fn has_pmu() -> bool {
    EventSpec::parse("instructions").is_ok_and(|event| can_count(&event))
}

pub fn kernel_release() -> String {
    uname().map(|names| names.release().to_string_lossy().into_owned()).unwrap_or_default()
}

/// Why BPF must not be used on this kernel, if that is so. It is the one thing that can't be probed.
pub fn kernel_hazard() -> Option<String> {
    let names = uname().ok()?;
    let signature = fs::read_to_string("/proc/version_signature").unwrap_or_default();
    let described =
        format!("{} {} {signature}", names.release().display(), names.version().display());
    can_lock_up(&described).then(|| {
        format!(
            "Linux {} can lock up when BPF reads user stacks; upgrade to 6.1.37, 6.3.11 or later",
            names.release().display()
        )
    })
}

/// With hardened usercopy, `copy_from_user_nofault` took a lock that an interrupt may find held.
/// Debian and Ubuntu give the upstream version after a release that stays at `.0`.
fn can_lock_up(description: &str) -> bool {
    let version = |word: &str| {
        let mut numbers = word.split(['.', '-', '+']).map(str::parse::<u32>);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    let mut versions = description.split_whitespace().filter_map(version);
    let Some(release) = versions.next() else { return false };
    let upstream = versions
        .filter(|other| (other.0, other.1) == (release.0, release.1))
        .fold(release, Ord::max);
    ((5, 19, 0)..(6, 1, 37)).contains(&upstream) || ((6, 2, 0)..(6, 3, 11)).contains(&upstream)
}

/// The facts that a recording keeps of its host.
pub fn labels() -> BTreeMap<String, String> {
    let first = first_cpu();
    let cpu = |name: &str| first.get(name).cloned();
    let id = || {
        Some(format!(
            "{}-{}-{}-{}",
            cpu("vendor_id")?,
            cpu("cpu family")?,
            cpu("model")?,
            cpu("stepping")?
        ))
    };
    let id = || id().or_else(|| Some(format!("{}-{}", cpu("CPU implementer")?, cpu("CPU part")?)));
    let labels = [
        ("host", uname().ok().map(|names| names.nodename().to_string_lossy().into_owned())),
        ("kernel", Some(kernel_release())),
        ("arch", Some(std::env::consts::ARCH.to_owned())),
        ("cpu_model", cpu("model name")),
        ("cpu_id", id()),
        ("cpus", cpus::online().ok().map(|cpus| cpus.len().to_string())),
    ];
    labels.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// The first entry of `/proc/cpuinfo`. Reading them all is slow on large machines.
fn first_cpu() -> BTreeMap<String, String> {
    use std::io::{BufRead, BufReader};
    let lines =
        fs::File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
    let field = |line: String| {
        line.split_once(':').map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
    };
    lines.map_while(|line| field(line.ok()?)).collect()
}

#[cfg(test)]
mod tests {
    use super::can_lock_up;

    #[test]
    fn the_upstream_version_decides() {
        assert!(can_lock_up("6.1.25-37.47.amzn2023.x86_64 #1 SMP"));
        assert!(can_lock_up("6.1.0-6-amd64 #1 SMP PREEMPT_DYNAMIC Debian 6.1.15-1 (2023-03-05)"));
        assert!(!can_lock_up(
            "6.1.0-37-amd64 #1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)"
        ));
        assert!(!can_lock_up("5.14.0-427.el9.x86_64 #1 SMP"));
        assert!(!can_lock_up("6.8.0-45-generic #45~22.04.1-Ubuntu SMP"));
    }
}
