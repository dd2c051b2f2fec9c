//! Reads from `task_struct`.

use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_probe_read_kernel};
use palpatine_common::calls;

use crate::maps::{CONFIG, config};
use crate::verifier::{load, opaque};

/// The kernel's `MAX_PID_NS_LEVEL`.
const PID_LEVELS: u64 = 32;
/// How far up the cgroup tree the target is looked for. The verifier needs a bound.
const CGROUP_LEVELS: u32 = 32;
/// `struct upid` is `{ int nr; struct pid_namespace *ns; }`.
const UPID_SIZE: u64 = 16;
const UPID_NAMESPACE: u32 = 8;

/// The counters that the kernel keeps for every task.
pub struct Usage {
    /// The scheduler's `sum_exec_runtime`, in nanoseconds.
    pub cpu_time: u64,
    pub faults: u64,
    pub switches: u64,
    /// As in [`Thread::time_off_cpu`](palpatine_common::maps::Thread::time_off_cpu).
    pub time_off_cpu: u64,
    /// The bytes that its calls of `read`, `write` and the like have moved.
    pub transferred: [u64; 2],
}

/// The system call that a task is in.
pub struct SystemCall {
    /// One of [`calls`].
    pub kind: u8,
    pub arguments: [u64; 5],
}

/// The one of [`calls`] for a system call's number, which is negative outside any.
#[inline(always)]
pub fn kind_of_call(number: i64) -> u8 {
    let index = opaque(number as u64) as usize & (calls::NUMBERS - 1);
    match number {
        ..0 => calls::NONE,
        _ if number >= calls::NUMBERS as i64 => calls::OTHER,
        _ => load(&CONFIG.calls[index]),
    }
}

/// The two user registers that tell where a task is.
pub struct UserPosition {
    pub instruction: u64,
    pub stack_pointer: u64,
}

/// A `task_struct` that can be read.
pub trait Task: Copy {
    /// The 8 bytes at this offset.
    fn word(self, offset: u32) -> u64;

    #[inline(always)]
    fn usage(self) -> Usage {
        let cpu_time = self.word(config!(offsets.task_runtime));
        Usage {
            cpu_time,
            time_off_cpu: self.word(config!(offsets.task_updated)).wrapping_sub(cpu_time),
            faults: self.word(config!(offsets.task_minor_faults))
                + self.word(config!(offsets.task_major_faults)),
            switches: self.word(config!(offsets.task_voluntary_switches))
                + self.word(config!(offsets.task_involuntary_switches)),
            transferred: match config!(offsets.task_read) {
                0 => [0; 2],
                read => [self.word(read), self.word(config!(offsets.task_written))],
            },
        }
    }

    /// The address of the task's address space: 0 in a kernel thread and late in `exit`.
    #[inline(always)]
    fn mm(self) -> u64 {
        self.word(config!(offsets.task_mm))
    }
}

/// The running task, or one that a hook or a sweep is given. The verifier knows its type, so fields are plain loads, not helper calls.
#[derive(Clone, Copy)]
pub struct CurrentTask(pub *mut u8);

impl CurrentTask {
    #[inline(always)]
    pub fn get() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task_btf() }.cast())
    }
}

impl Task for CurrentTask {
    #[inline(always)]
    fn word(self, offset: u32) -> u64 {
        // SAFETY: the offset is a constant to the verifier, which checks it against BTF.
        unsafe { self.0.add(offset as usize).cast::<u64>().read_volatile() }
    }
}

/// Any task, by the address of its `task_struct`. Each read is a helper call.
#[derive(Clone, Copy)]
pub struct AnyTask(pub u64);

impl AnyTask {
    /// The scheduler's state of the task, which is 0 if it runs or could run.
    #[inline(always)]
    pub fn state(self) -> u64 {
        field::<u32>(self.0, config!(offsets.task_state)).into()
    }

    /// Whether it is running on some CPU. A kernel built for one CPU doesn't tell.
    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        config!(offsets.task_on_cpu) != 0 && field::<u8>(self.0, config!(offsets.task_on_cpu)) != 0
    }
}

impl Task for AnyTask {
    #[inline(always)]
    fn word(self, offset: u32) -> u64 {
        field(self.0, offset)
    }
}

/// A field of a kernel structure, or 0 if it can't be read.
#[inline(always)]
pub fn field<T: Default>(object: u64, offset: u32) -> T {
    let mut value = T::default();
    let address = object.wrapping_add(u64::from(offset)) as *const _;
    // The helper writes zeros if it fails. A test of its result would double the verifier's paths.
    // SAFETY: it writes only `value`, which is a number.
    unsafe { bpf_probe_read_kernel((&raw mut value).cast(), size_of::<T>() as u32, address) };
    value
}

/// The task's thread id in the collector's PID namespace, or 0 if it is outside.
///
/// `bpf_get_ns_current_pid_tgid` would fail for tasks in namespaces nested below that one.
#[inline(never)]
pub fn tid(task: u64) -> u32 {
    let pid: u64 = field(task, config!(offsets.task_pid));
    let deepest = u64::from(field::<u32>(pid, config!(offsets.pid_level)));
    for level in 0..=PID_LEVELS {
        if level > deepest {
            break;
        }
        let number = pid + u64::from(config!(offsets.pid_numbers)) + level * UPID_SIZE;
        let namespace: u64 = field(number, UPID_NAMESPACE);
        if field::<u32>(namespace, config!(offsets.namespace_inode)) == config!(pid_namespace) {
            return field(number, 0);
        }
    }
    0
}

/// The task's process id in the collector's PID namespace, or 0 if it is outside.
#[inline(always)]
pub fn pid(task: u64) -> u32 {
    tid(leader(task))
}

/// The main thread of the task's process.
#[inline(always)]
pub fn leader(task: u64) -> u64 {
    field(task, config!(offsets.task_leader))
}

/// Whether the task is in or below the target cgroup.
#[inline(never)]
pub fn in_cgroup(task: u64) -> bool {
    let set: u64 = field(task, config!(offsets.task_cgroups));
    let mut cgroup: u64 = field(set, config!(offsets.cgroups_default));
    for _ in 0..CGROUP_LEVELS {
        if cgroup == 0 {
            break;
        }
        let node: u64 = field(cgroup, config!(offsets.cgroup_node));
        if field::<u64>(node, config!(offsets.node_id)) == config!(cgroup) {
            return true;
        }
        // `self.parent` points at the parent's `self`, which is the first member of a cgroup.
        cgroup = field(cgroup, config!(offsets.cgroup_parent));
    }
    false
}
