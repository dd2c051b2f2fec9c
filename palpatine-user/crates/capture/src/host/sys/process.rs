//! This process's own capabilities and signal actions.

use std::io;

use nix::errno::Errno;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

/// Gives up the capabilities of a binary that has had `setcap`. Capabilities belong to a thread, so
/// this must come before any other thread starts.
pub fn drop_capabilities() -> io::Result<()> {
    const LINUX_CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    const THIS_THREAD: u32 = 0;
    let header = [LINUX_CAPABILITY_VERSION_3, THIS_THREAD];
    // The effective, permitted and inheritable sets have two words each.
    let empty_sets = [0u32; 6];
    // SAFETY: the call reads a header of two words and six words of sets, which outlive it.
    let result = unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), empty_sets.as_ptr()) };
    Errno::result(result)?;
    Ok(())
}

/// Gives a signal its default action, which undoes an inherited "ignore".
pub fn reset_action(signal: Signal) {
    // SAFETY: the default action runs none of our code. The call fails only for SIGKILL and
    // SIGSTOP.
    unsafe { signal::signal(signal, SigHandler::SigDfl) }.ok();
}

/// Whether a signal is ignored, as SIGHUP is under `nohup`.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes the lost pages of a mapped file read as zeros.
///
/// Reading a page past the end of a file raises SIGBUS. blazesym maps the files that it reads, so
/// anyone could otherwise end the collector by truncating one.
pub fn survive_truncation() {
    let handler = SigHandler::SigAction(replace_lost_page);
    let action = SigAction::new(handler, SaFlags::SA_SIGINFO, SigSet::empty());
    // SAFETY: the handler makes only plain system calls. The call can't fail for SIGBUS.
    unsafe { signal::sigaction(Signal::SIGBUS, &action) }.ok();
}

/// Maps zeros over the page that faulted, so that the read succeeds when it is tried again. Any
/// other SIGBUS ends the process as usual.
extern "C" fn replace_lost_page(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`. The page belongs to a file that is mapped for
    // reading, so what is put there breaks nothing that the file's writer couldn't.
    unsafe {
        let size = libc::getauxval(libc::AT_PAGESZ) as usize;
        let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        let is_replaced = (*info).si_code == libc::BUS_ADRERR
            && libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED;
        if !is_replaced {
            reset_action(Signal::SIGBUS);
            libc::raise(libc::SIGBUS);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;

    use crate::host::sys::Shared;

    #[test]
    fn a_truncated_mapping_reads_as_zeros() {
        let mut file = palpatine_objects::paths::file_in_memory().unwrap();
        file.write_all(&[7; 1 << 17]).unwrap();
        let mapped = Shared::<u8>::map(file.as_fd(), 1 << 17).unwrap();
        super::survive_truncation();
        file.set_len(1).unwrap();
        assert_eq!(mapped.read::<u8>(0, 0), 7);
        assert_eq!(mapped.read::<u8>(100_000, 0), 0);
    }
}
