//! Recognises the kernels that palpatine's programs could lock up.

use std::fs;
use std::ops::Range;

use nix::sys::utsname::uname;

/// Why BPF must not be used on this kernel, if that is so. Everything else is found by trying it,
/// but here a try could hang the machine, so the version decides.
pub fn kernel_hazard() -> Option<String> {
    let names = uname().ok()?;
    let release = names.release().display();
    // Only Ubuntu has this file.
    let signature = fs::read_to_string("/proc/version_signature").unwrap_or_default();
    let description = format!("{release} {} {signature}", names.version().display());
    can_lock_up(&description).then(|| {
        format!(
            "Linux {release} can lock up when BPF reads user stacks; \
             upgrade to 6.1.37, 6.3.11 or later"
        )
    })
}

/// A kernel's version, ordered by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    major: u32,
    minor: u32,
    patch: u32,
}

impl Version {
    const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// The first three numbers of a word such as `6.1.0-37-amd64`.
    fn parse(word: &str) -> Option<Self> {
        let mut numbers = word.split(['.', '-', '+']);
        let mut next = || numbers.next()?.parse().ok();
        Some(Self { major: next()?, minor: next()?, patch: next()? })
    }
}

/// The upstream versions in which, with hardened usercopy, `copy_from_user_nofault` takes a lock
/// that an interrupt may find held.
const LOCKING_UP: [Range<Version>; 2] =
    [Version::new(5, 19, 0)..Version::new(6, 1, 37), Version::new(6, 2, 0)..Version::new(6, 3, 11)];

/// `description` starts with the kernel's release. Debian and Ubuntu keep that at `.0`, and give
/// the upstream version in a later word.
fn can_lock_up(description: &str) -> bool {
    let mut versions = description.split_whitespace().filter_map(Version::parse);
    let Some(release) = versions.next() else { return false };
    let upstream = versions
        .filter(|other| other.major == release.major && other.minor == release.minor)
        .fold(release, Ord::max);
    LOCKING_UP.iter().any(|affected| affected.contains(&upstream))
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
