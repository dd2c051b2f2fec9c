//! Asks the kernel what it allows, with system calls of our own. This shares no code with palpatine
//! or its libraries, so that their faults can't change the answers.

#![allow(unsafe_code, reason = "libc has no wrappers for `bpf`, `perf_event_open` and io_uring")]

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, io};

use nix::libc;
use nix::unistd::{AccessFlags, access};

use crate::OWN_CGROUP;

pub const EVENT_SOURCES: &str = "/sys/bus/event_source/devices";

const PERF_TYPE_HARDWARE: u32 = 0;
const PERF_TYPE_SOFTWARE: u32 = 1;
const PERF_TYPE_BREAKPOINT: u32 = 5;
const HW_BREAKPOINT_X: u32 = 4;
const PERF_COUNT_HW_INSTRUCTIONS: u64 = 1;
const PERF_COUNT_SW_CPU_CLOCK: u64 = 0;
const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 8;
const DISABLED: u64 = 1;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
const USER_ONLY: u64 = EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR;

const BPF_PROG_LOAD: libc::c_int = 5;
const BPF_PROG_TYPE_PERF_EVENT: u32 = 7;

/// The second version of `struct perf_event_attr`, which every kernel accepts.
#[repr(C)]
#[derive(Default)]
struct PerfEventAttr {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    wakeup_events: u32,
    breakpoint_type: u32,
    breakpoint_address: u64,
    breakpoint_length: u64,
}

/// The start of `union bpf_attr` for `BPF_PROG_LOAD`. The kernel takes the rest as zero.
#[repr(C)]
struct ProgLoadAttr {
    prog_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
}

/// Whose time an event watches.
enum Scope {
    ThisThread,
    /// Every process, on the CPU that the caller runs on.
    ThisCpu,
}

/// Closes the descriptor that a system call has just returned, or gives that call's error.
///
/// # Safety
///
/// `result` must be negative, or a descriptor that nothing else owns.
unsafe fn close_or_error(call: &str, result: libc::c_long) -> Result<(), String> {
    if result < 0 {
        return Err(format!("{call}: {}", io::Error::last_os_error()));
    }
    // SAFETY: the caller hands the descriptor over.
    drop(unsafe { OwnedFd::from_raw_fd(result as RawFd) });
    Ok(())
}

fn open_event(kind: u32, config: u64, flags: u64, scope: Scope) -> Result<(), String> {
    open(PerfEventAttr { kind, config, flags, ..PerfEventAttr::default() }, scope)
}

fn open(mut attr: PerfEventAttr, scope: Scope) -> Result<(), String> {
    const ANY: libc::c_int = -1;
    const NO_GROUP: libc::c_int = -1;
    attr.size = size_of::<PerfEventAttr>() as u32;
    attr.flags |= DISABLED;
    let (pid, cpu) = match scope {
        Scope::ThisThread => (0, ANY),
        Scope::ThisCpu => (ANY, nix::sched::sched_getcpu().unwrap() as libc::c_int),
    };
    // SAFETY: `attr` is as long as it says and outlives the call, which returns a new descriptor.
    unsafe {
        let call = libc::SYS_perf_event_open;
        let result = libc::syscall(call, &raw const attr, pid, cpu, NO_GROUP, PERF_FLAG_FD_CLOEXEC);
        close_or_error("perf_event_open", result)
    }
}

pub fn perf_events() -> Result<(), String> {
    open_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, USER_ONLY, Scope::ThisThread)
}

pub fn unprivileged_perf_events() -> Result<(), String> {
    let level = sysctl("kernel/perf_event_paranoid");
    require(level <= 2, &format!("kernel.perf_event_paranoid is {level}"))
}

pub fn kernel_samples() -> Result<(), String> {
    open_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, 0, Scope::ThisThread)
}

pub fn hardware_pmu() -> Result<(), String> {
    open_event(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, USER_ONLY, Scope::ThisThread)
}

pub fn breakpoints() -> Result<(), String> {
    let attr = PerfEventAttr {
        kind: PERF_TYPE_BREAKPOINT,
        flags: USER_ONLY,
        breakpoint_type: HW_BREAKPOINT_X,
        breakpoint_address: breakpoints as *const () as u64,
        breakpoint_length: if cfg!(target_arch = "x86_64") { 8 } else { 4 },
        ..PerfEventAttr::default()
    };
    open(attr, Scope::ThisThread)
}

/// The folder of this process's cgroup with the CPU controller, if cgroups below it can have quotas.
pub fn cpu_cgroup() -> Result<String, String> {
    let version_1 = "$(findmnt -nft cgroup -O cpu -o TARGET)$(sed -nE 's/^[0-9]+:cpu(,cpuacct)?://p' /proc/self/cgroup)";
    let script = format!(
        r#"if test -w "{version_1}/cpu.cfs_quota_us"; then echo -n "{version_1}"
        elif grep -qw cpu "{OWN_CGROUP}/cgroup.subtree_control"; then echo -n "{OWN_CGROUP}"; fi"#
    );
    let output = Command::new("bash").args(["-c", &script]).output();
    let folder =
        String::from_utf8_lossy(&output.map_err(|error| error.to_string())?.stdout).into_owned();
    require(!folder.is_empty(), "this cgroup can't hand the CPU controller down").map(|()| folder)
}

pub fn io_uring() -> Result<(), String> {
    let mut parameters = [0_u64; 15];
    // SAFETY: `parameters` has the size of a `struct io_uring_params`, and the result is new.
    unsafe {
        let result = libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr());
        close_or_error("io_uring_setup", result)
    }
}

/// Every test asks this, and the kernel's BTF is megabytes long, so the answer is kept.
pub fn bpf() -> Result<(), String> {
    static OUTCOME: LazyLock<Result<(), String>> = LazyLock::new(try_bpf);
    OUTCOME.clone()
}

fn try_bpf() -> Result<(), String> {
    load_trivial_program()?;
    open_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, 0, Scope::ThisCpu)?;
    let btf = Path::new("/sys/kernel/btf/vmlinux");
    exists(btf)?;
    // BTF names each helper that the kernel has. `bpf_loop`, from 5.17, is the newest one needed.
    let types = fs::read(btf).map_err(|error| error.to_string())?;
    let has_loop = String::from_utf8_lossy(&types).contains("BPF_FUNC_loop\0");
    require(has_loop, "the kernel has no bpf_loop")
}

/// Loads a perf event program that only returns 0.
fn load_trivial_program() -> Result<(), String> {
    const SET_R0_TO_0: [u8; 8] = [0xb7, 0, 0, 0, 0, 0, 0, 0];
    const EXIT: [u8; 8] = [0x95, 0, 0, 0, 0, 0, 0, 0];
    let program = [SET_R0_TO_0, EXIT];
    let attr = ProgLoadAttr {
        prog_type: BPF_PROG_TYPE_PERF_EVENT,
        instruction_count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        license: c"GPL".as_ptr() as u64,
    };
    // SAFETY: `attr` and what it points to outlive the call, which returns a new descriptor.
    unsafe {
        let size = size_of::<ProgLoadAttr>();
        close_or_error("bpf", libc::syscall(libc::SYS_bpf, BPF_PROG_LOAD, &raw const attr, size))
    }
}

pub fn kernel_addresses() -> Result<(), String> {
    let symbols = fs::read_to_string("/proc/kallsyms").map_err(|error| error.to_string())?;
    let is_hidden = |line: &str| line.starts_with("0000000000000000 ");
    require(!symbols.lines().all(is_hidden), "/proc/kallsyms hides them")
}

pub fn cgroups() -> Result<(), String> {
    let mounts = fs::read_to_string("/proc/self/mounts").map_err(|error| error.to_string())?;
    for line in mounts.lines() {
        let fields: Vec<&str> = line.split(' ').collect();
        if let [_, folder, "cgroup2", ..] = fields[..] {
            return access(folder, AccessFlags::W_OK).map_err(|error| format!("{folder}: {error}"));
        }
    }
    Err("version 2 is not mounted".into())
}

pub fn namespaces() -> Result<(), String> {
    let output = Command::new("unshare")
        .args(["--pid", "--fork", "--mount-proc", "--net", "true"])
        .output()
        .map_err(|error| format!("unshare: {error}"))?;
    require(output.status.success(), String::from_utf8_lossy(&output.stderr).trim())
}

/// How many mappings a workload may make, beside those that any process has.
pub fn room_for_mappings() -> i64 {
    sysctl("vm/max_map_count") - 1000
}

fn sysctl(name: &str) -> i64 {
    fs::read_to_string(format!("/proc/sys/{name}")).unwrap().trim().parse().unwrap()
}

pub(crate) fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

pub(crate) fn exists(path: &Path) -> Result<(), String> {
    require(path.exists(), &format!("{} is missing", path.display()))
}
