//! What this process is allowed to do, and how a user gets more.

use crate::host::procfs;

/// Each value is the capability's bit in a set, from `linux/capability.h`.
#[derive(Clone, Copy)]
enum Capability {
    /// Includes `DacReadSearch`.
    DacOverride = 1,
    DacReadSearch = 2,
    IpcLock = 14,
    SysPtrace = 19,
    /// Includes `Perfmon`, `Bpf` and `CheckpointRestore`, which Linux 5.8 and 5.9 split off from it.
    SysAdmin = 21,
    Perfmon = 38,
    Bpf = 39,
    CheckpointRestore = 40,
}

impl Capability {
    fn is_held(self) -> bool {
        procfs::own_capabilities() & (1 << self as u32) != 0
    }
}

/// Whether this process has the capabilities to load tracing programs.
pub fn may_use_bpf() -> bool {
    Capability::SysAdmin.is_held() || (Capability::Bpf.is_held() && Capability::Perfmon.is_held())
}

/// Whether the kernel lets this process lock any amount of memory for perf's rings.
pub fn may_lock_any_memory() -> bool {
    Capability::IpcLock.is_held() || procfs::setting("perf_event_paranoid") == Some(-1)
}

/// Each capability that this process lacks for other users' processes, and what is lost without it.
pub fn lacks_for_other_processes() -> Vec<String> {
    use Capability::{CheckpointRestore, DacOverride, DacReadSearch, SysAdmin, SysPtrace};
    let needs: [(&[Capability], &str, &str); 3] = [
        (&[SysPtrace], "CAP_SYS_PTRACE", "other users' processes have no names and no callers"),
        (
            &[DacReadSearch, DacOverride],
            "CAP_DAC_READ_SEARCH",
            "other users' private programs, and their Java and JavaScript, have no names",
        ),
        (
            &[CheckpointRestore, SysAdmin],
            "CAP_CHECKPOINT_RESTORE",
            "a library that was upgraded or deleted while in use has no names and no callers",
        ),
    ];
    let lacks = needs.into_iter().filter(|(any, ..)| !any.iter().any(|one| one.is_held()));
    lacks.map(|(_, name, loss)| format!("without {name}, {loss}")).collect()
}

/// The command that gives palpatine all it needs: BPF, perf events, kernel names, and other
/// users' mappings and files.
pub fn setcap_line() -> String {
    let program = std::env::current_exe().unwrap_or_else(|_| "palpatine".into());
    let all =
        "cap_bpf,cap_perfmon,cap_syslog,cap_sys_ptrace,cap_dac_read_search,cap_checkpoint_restore";
    format!("sudo setcap {all}+ep {}", program.display())
}

/// The likely reason why `perf_event_open` denied permission, and the remedy.
pub fn explain_perf_refusal() -> String {
    let has_perfmon = Capability::Perfmon.is_held();
    let has_admin = Capability::SysAdmin.is_held();
    // Levels from 3 up are a patch of Debian and others, and refuse every event.
    match procfs::setting("perf_event_paranoid") {
        Some(level @ 3..) if has_perfmon && !has_admin => format!(
            "kernel.perf_event_paranoid is {level}, at which CAP_PERFMON isn't enough; \
             run `sudo sysctl kernel.perf_event_paranoid=2`, or grant CAP_SYS_ADMIN"
        ),
        _ if has_perfmon || has_admin => String::from(
            "permission denied, though palpatine has CAP_PERFMON; \
             a seccomp filter, a security module or a user namespace forbids it",
        ),
        Some(level @ 3..) => format!(
            "kernel.perf_event_paranoid is {level}, which forbids all profiling without \
             privileges; run `sudo sysctl kernel.perf_event_paranoid=2`, or use sudo"
        ),
        _ => format!(
            "permission denied: without privileges only the user-mode work of your own processes \
             can be observed; use sudo, or run `{}`",
            setcap_line()
        ),
    }
}
