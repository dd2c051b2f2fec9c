//! The target's program and libraries, in which probes can go.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use palpatine_objects::elf::Elf;
use palpatine_objects::paths::open_regular;
use palpatine_objects::privileges::INVOKER;

use crate::host::target::Target;
use crate::host::{procfs, sys};

/// How many words of a command are looked at for programs.
const MOST_WORDS: usize = 64;

pub fn open(file: &Path) -> Option<Arc<Elf>> {
    Elf::parse(open_regular(file).ok()?).map(Arc::new)
}

/// The file that `exec` would run for this word of a command.
fn on_path(program: &Path) -> Option<PathBuf> {
    let is_bare_name = program.components().count() == 1;
    let folders = std::env::var_os("PATH").filter(|_| is_bare_name).unwrap_or(".".into());
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// The command's program and those of its arguments that are programs too, or all that a running
/// target has mapped.
pub fn programs(target: &Target) -> Vec<PathBuf> {
    let Target::Command(words) = target else { return program_and_libraries(target) };
    let is_executable =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.mode() & 0o111 != 0);
    words
        .iter()
        .take(MOST_WORDS)
        .filter_map(|word| on_path(word.as_ref()))
        .filter(is_executable)
        .collect()
}

/// The target's program, and then its libraries. A cgroup or a machine has no one program.
pub fn program_and_libraries(target: &Target) -> Vec<PathBuf> {
    match target {
        Target::Command(words) => {
            let Some(word) = words.first() else { return Vec::new() };
            let Some(program) = on_path(word.as_ref()) else { return vec![word.into()] };
            let libraries = linked_libraries(&program);
            // After a launcher such as `mpirun`, an argument is the real program.
            let arguments = programs(target).into_iter().skip(1);
            let files = [program].into_iter().chain(arguments).chain(libraries);
            files.map(|path| path.canonicalize().unwrap_or(path)).collect()
        }
        Target::Processes(pids) => {
            pids.first().and_then(|pid| mapped_files(*pid)).unwrap_or_default()
        }
        Target::Cgroup(_) | Target::All => Vec::new(),
    }
}

/// The files that a process has mapped as code, as paths through its own root folder.
fn mapped_files(pid: u32) -> Option<Vec<PathBuf>> {
    let folder = procfs::live_folder(pid)?;
    let root = folder.join("root");
    let regions = procfs::regions(&folder).ok()?;
    Some(
        regions
            .iter()
            .filter_map(|region| Some(root.join(region.path.strip_prefix("/").ok()?)))
            .collect(),
    )
}

/// The libraries that `ldd` lists.
fn linked_libraries(program: &Path) -> Vec<PathBuf> {
    let mut ldd = Command::new("ldd");
    // It may run the program's own loader, which must not get root's rights.
    if let Some(invoker) = &*INVOKER {
        sys::run_as(&mut ldd, invoker);
    }
    let Ok(output) = ldd.arg(program).output() else { return Vec::new() };
    let path_in = |line: &str| {
        let (_name, rest) = line.split_once(" => ")?;
        let (path, _address) = rest.rsplit_once(" (")?;
        Some(PathBuf::from(path))
    };
    String::from_utf8_lossy(&output.stdout).lines().filter_map(path_in).collect()
}

/// Whether a process outside the target has the file mapped as code.
pub fn is_shared(file: &Path, target: &Target) -> bool {
    let inode = fs::metadata(file).map_or(0, |file| file.ino());
    let maps_it = |pid: u32| {
        let regions = procfs::live_folder(pid).and_then(|folder| procfs::regions(&folder).ok());
        regions.is_some_and(|regions| regions.iter().any(|region| region.inode == inode))
    };
    let in_target = target.running();
    procfs::processes().filter(|pid| !in_target.contains(pid)).any(maps_it)
}
