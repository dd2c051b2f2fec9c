//! Which of this architecture's system calls are of each kind.

use libc::*;
use palpatine_common::calls::{self, NUMBERS};

const KINDS: &[(u8, &[c_long])] = &[
    (
        calls::READ,
        &[SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_preadv2, SYS_recvfrom, SYS_recvmsg],
    ),
    (
        calls::WRITE,
        &[
            SYS_write,
            SYS_pwrite64,
            SYS_writev,
            SYS_pwritev,
            SYS_pwritev2,
            SYS_sendto,
            SYS_sendmsg,
            SYS_vmsplice,
        ],
    ),
    (calls::READ_MESSAGES, &[SYS_recvmmsg]),
    (calls::WRITE_MESSAGES, &[SYS_sendmmsg]),
    (calls::COPY, &[SYS_splice, SYS_copy_file_range]),
    (calls::SYNC, &[SYS_fsync, SYS_fdatasync, SYS_syncfs]),
    (calls::SYNC_ALL, &[SYS_sync, SYS_msync]),
    (calls::SUBMIT, &[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_submit, SYS_io_getevents]),
    (calls::MAP, &[SYS_mmap]),
    (calls::UNMAP, &[SYS_munmap]),
    (calls::REMAP, &[SYS_mremap]),
    (calls::ADVISE, &[SYS_madvise]),
    (calls::BREAK, &[SYS_brk]),
    (calls::LOCK_MEMORY, &[SYS_mlock, SYS_mlock2]),
    (calls::FUTEX, &[SYS_futex]),
    (calls::SLEEP, &[SYS_nanosleep, SYS_clock_nanosleep]),
    (calls::AWAIT_CHILD, &[SYS_wait4, SYS_waitid, SYS_clone, SYS_clone3]),
    (calls::POLL, &[SYS_ppoll, SYS_pselect6, SYS_epoll_pwait, SYS_epoll_pwait2]),
    (calls::CONNECT, &[SYS_accept, SYS_accept4, SYS_connect]),
    (
        calls::METADATA,
        &[
            SYS_openat,
            SYS_openat2,
            SYS_close,
            SYS_newfstatat,
            SYS_statx,
            SYS_getdents64,
            SYS_unlinkat,
            SYS_mkdirat,
            SYS_renameat2,
            SYS_ftruncate,
            SYS_fallocate,
            SYS_shmdt,
            SYS_flock,
            SYS_fcntl,
        ],
    ),
];

/// The calls that only some architectures have, or that the crate `libc` lacks.
#[cfg(target_arch = "x86_64")]
const OWN_KINDS: &[(u8, &[c_long])] = &[
    (calls::SEND_FILE, &[SYS_sendfile]),
    (calls::SYNC, &[SYS_sync_file_range]),
    (calls::AWAIT_CHILD, &[SYS_vfork]),
    (calls::POLL, &[SYS_poll, SYS_select, SYS_epoll_wait]),
    (
        calls::METADATA,
        &[
            SYS_open,
            SYS_creat,
            SYS_stat,
            SYS_lstat,
            SYS_unlink,
            SYS_mkdir,
            SYS_rename,
            SYS_renameat,
        ],
    ),
];

/// `sendfile`, `sync_file_range` and `renameat`, by the numbers of `asm-generic/unistd.h`.
#[cfg(not(target_arch = "x86_64"))]
const OWN_KINDS: &[(u8, &[c_long])] =
    &[(calls::SEND_FILE, &[71]), (calls::SYNC, &[84]), (calls::METADATA, &[38])];

/// The kind for each number.
pub fn kinds() -> [u8; NUMBERS] {
    let mut table = [calls::OTHER; NUMBERS];
    for (kind, numbers) in KINDS.iter().chain(OWN_KINDS) {
        for number in *numbers {
            table[*number as usize] = *kind;
        }
    }
    table
}
