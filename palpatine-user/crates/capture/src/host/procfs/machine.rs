//! The files that describe the whole machine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use procfs::{FromRead, Meminfo, MountEntry};

/// The value of the sysctl `kernel.NAME`. The `procfs` crate has none of those for perf events.
pub fn setting(name: &str) -> Option<i64> {
    fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).ok()?.trim().parse().ok()
}

/// The bytes that programs can still take without swapping.
pub fn available_memory() -> Option<u64> {
    Meminfo::from_file("/proc/meminfo").ok()?.mem_available
}

/// How many processes the kernel has killed for memory, in any cgroup.
pub fn memory_kills() -> Option<u64> {
    let text = fs::read_to_string("/proc/vmstat").ok()?;
    text.lines().find_map(|line| line.strip_prefix("oom_kill "))?.parse().ok()
}

/// The bytes of the machine's memory.
pub fn installed_memory() -> Option<u64> {
    Some(Meminfo::from_file("/proc/meminfo").ok()?.mem_total)
}

/// Where the first file system of this type is mounted.
pub fn mount_point(file_system: &str) -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    find_mount(&String::from_utf8_lossy(&mounts), file_system)
}

fn find_mount(mounts: &str, file_system: &str) -> Option<PathBuf> {
    // Each line is parsed alone, so that an odd mount elsewhere can't hide the wanted one.
    let mut entries =
        mounts.lines().filter_map(|line| Vec::<MountEntry>::from_read(line.as_bytes()).ok()?.pop());
    let mount = entries.find(|mount| mount.fs_vfstype == file_system)?;
    // The crate undoes each of the kernel's escapes but that of a space.
    Some(mount.fs_file.replace("\\040", " ").into())
}

/// The fields of the first CPU in `/proc/cpuinfo`. The `procfs` crate would read those of every
/// CPU, which is slow on large machines, and cuts a value at its first colon.
pub fn first_cpu() -> BTreeMap<String, String> {
    let mut fields = BTreeMap::new();
    let Ok(file) = File::open("/proc/cpuinfo") else { return fields };
    for line in BufReader::new(file).lines().map_while(Result::ok) {
        // An empty line ends each CPU's entry.
        let Some((name, value)) = line.split_once(':') else { break };
        fields.insert(name.trim().to_owned(), value.trim().to_owned());
    }
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mount_is_found_past_a_malformed_one() {
        let mounts = "C: /mnt/c 9p rw,path=Program Files 0 0\nnone /my\\040groups cgroup2 rw 0 0\n";
        assert_eq!(super::find_mount(mounts, "cgroup2"), Some("/my groups".into()));
    }
}
