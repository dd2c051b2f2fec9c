//! The collector's part of `--io`: the attributes of each file, and the warnings of what isn't covered.

use std::collections::BTreeSet;

use palpatine_common::calls;
use palpatine_common::subjects::{FileHead, file_kind};
use palpatine_profile::io;

use super::subjects::{Subject, Subjects};

/// The warning for a target that has submitted asynchronous calls.
pub const SUBMISSIONS_WARNING: &str =
    "io_uring or AIO was used, and --io doesn't cover what it reads and writes";
/// The folders whose mapped files are the system's or are memory, and so no input or output.
const NO_DATA: [&str; 9] = [
    "/usr/",
    "/lib",
    "/etc/",
    "/dev/",
    "/proc/",
    "/sys/",
    "/run/",
    "/var/cache/",
    "/tmp/hsperfdata_",
];
/// How many mapped files are named in warnings.
const MOST_MAPPED: usize = 3;

#[derive(Default)]
pub struct Files {
    /// The paths of the mapped files that have been warned of.
    mapped: BTreeSet<String>,
}

impl Files {
    /// Makes a subject of a [`FileNote`](palpatine_common::subjects::FileNote), or returns a warning if that
    /// is of a mapped file.
    pub fn add(&mut self, note: &[u8], subjects: &mut Subjects) -> Option<String> {
        let (head, names) = note.split_at_checked(size_of::<FileHead>())?;
        let head: FileHead = bytemuck::pod_read_unaligned(head);
        let path = path_of(head.kind, names);
        let call = match head.call as u8 {
            calls::READ => "read",
            calls::WRITE => "write",
            calls::SYNC => io::SYNC,
            _ => return self.add_mapped(path),
        };
        let labels = [(io::PATH.into(), path), (io::CALL.into(), call.into())];
        subjects.by_id.insert(head.header.id, Subject::File(labels.into()));
        None
    }

    fn add_mapped(&mut self, path: String) -> Option<String> {
        let is_data =
            path.starts_with('/') && !NO_DATA.iter().any(|folder| path.starts_with(folder));
        if !is_data || self.mapped.len() > MOST_MAPPED || !self.mapped.insert(path.clone()) {
            return None;
        }
        Some(if self.mapped.len() > MOST_MAPPED {
            "more files were mapped into memory".into()
        } else {
            format!(
                "{path} was mapped into memory, and --io doesn't cover such reads and writes; \
                 --memory has the pages that they touch"
            )
        })
    }
}

/// `names` are those of the path from the innermost out, each ended by a zero byte.
fn path_of(kind: u32, names: &[u8]) -> String {
    let names = String::from_utf8_lossy(names);
    let mut names: Vec<&str> = names.split('\0').filter(|name| !name.is_empty()).collect();
    names.reverse();
    let own_name = names.last().copied().unwrap_or_default();
    match kind {
        file_kind::NAMED => format!("/{}", names.join("/")),
        file_kind::CUT_SHORT => format!("…/{}", names.join("/")),
        file_kind::SOCKET => format!("[socket {own_name}]"),
        file_kind::UNMOUNTED if own_name.is_empty() => "[pipe]".into(),
        file_kind::UNMOUNTED => format!("[{}]", own_name.trim_matches(['[', ']'])),
        _ => "[no one file]".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_put_together_from_its_end() {
        let paths = [
            (file_kind::NAMED, &b"a b\0\xff\0tmp\0"[..]),
            (file_kind::SOCKET, b"TCP\0"),
            (file_kind::UNMOUNTED, b"\0"),
            (file_kind::UNMOUNTED, b"[eventfd]\0"),
        ];
        assert_eq!(
            paths.map(|(kind, names)| path_of(kind, names)),
            ["/tmp/\u{fffd}/a b", "[socket TCP]", "[pipe]", "[eventfd]"]
        );
    }
}
