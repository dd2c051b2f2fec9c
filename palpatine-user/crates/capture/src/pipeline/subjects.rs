//! The files and the causes of waits that the kernel programs report by id.

use std::collections::BTreeSet;

use palpatine_common::calls;
use palpatine_common::subjects::{FileHead, WaitNote, file_kind, wait_kind, waker};
use palpatine_objects::address_space::Address;
use palpatine_profile::{Labels, StackId, demangle, io, wait};

use super::aging::Aging;
use crate::process::files::load_bias;
use crate::process::image::Image;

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
/// A variable of up to this many bytes is one lock, which may have several futexes.
const LARGEST_LOCK: u64 = 64;

#[derive(Clone)]
pub enum Subject {
    File { path: String, call: &'static str },
    Wait(WaitNote),
}

#[derive(Default)]
pub struct Subjects {
    pub by_id: Aging<Subject>,
    mapped: BTreeSet<String>,
}

impl Subjects {
    /// Takes in a [`FileNote`](palpatine_common::subjects::FileNote). Returns a warning if that is of
    /// a mapped file.
    pub fn add_file(&mut self, note: &[u8]) -> Option<String> {
        let (head, names) = note.split_at_checked(size_of::<FileHead>())?;
        let head: FileHead = bytemuck::pod_read_unaligned(head);
        let path = path_of(head.kind, names);
        let call = match head.call as u8 {
            calls::READ => "read",
            calls::WRITE => "write",
            calls::SYNC => io::SYNC,
            _ => return self.add_mapped(path),
        };
        self.by_id.insert(head.header.id, Subject::File { path, call });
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

    /// The hash of the chain of a wait's waker, or 0.
    pub fn waker_chain(&mut self, id: u32) -> u64 {
        match self.by_id.get(id.into()) {
            Some(Subject::Wait(note)) => note.waker_stack.chain,
            _ => 0,
        }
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

/// The attributes of a wait in `image`, with the stack of its waker if that is a thread of the target.
pub fn wait_labels(note: &WaitNote, stack: Option<StackId>, image: &Image) -> Labels {
    let kind = match note.kind {
        wait_kind::LOCK => wait::LOCK,
        wait_kind::CONDITION => wait::CONDITION,
        wait_kind::PIPE => "pipe",
        wait_kind::NETWORK | wait_kind::POLL => "network",
        wait_kind::FILE => "file",
        wait_kind::PAGE_FAULT => "page fault",
        wait_kind::TIMER => "timer",
        wait_kind::CHILD => wait::CHILD,
        _ => "other",
    };
    let remark = match note.waker {
        waker::TIMER => Some(wait::BY_TIMER),
        waker::KERNEL => Some("[interrupt or kernel thread]"),
        waker::EXIT => Some("[exit of a child or thread]"),
        waker::OUTSIDER => Some("[another process]"),
        _ => None,
    };
    let futex = (note.futex != 0)
        .then(|| variable_at(note.futex, image).unwrap_or_else(|| format!("{:#x}", note.futex)));
    let labels = [
        (wait::KIND, Some(kind.to_owned())),
        (wait::FUTEX, futex),
        (wait::WAKER, remark.map(String::from)),
        (wait::WAKER_STACK, stack.map(|stack| stack.index().to_string())),
    ];
    labels.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// Takes from a subject's attributes what has no bound on its values.
pub fn make_coarse(labels: &mut Labels) {
    labels.remove(wait::WAKER_STACK);
    for (name, remark) in [(io::PATH, "[other files]"), (wait::FUTEX, "[other locks]")] {
        if let Some(value) = labels.get_mut(name) {
            *value = remark.into();
        }
    }
}

/// The static variable at an address. A binary's variables come after its code, and before the next one's.
fn variable_at(address: u64, image: &Image) -> Option<String> {
    let code = image
        .space
        .mappings()
        .take_while(|code| code.addresses.start <= Address(address))
        .last()?;
    let file = code.file.as_ref()?;
    let own_address = address.wrapping_sub(load_bias(code)?);
    if own_address >= file.elf()?.memory_end {
        return None;
    }
    let (addresses, symbol) = file.variables()?.find(own_address)?;
    let name = demangle(&symbol);
    Some(match own_address - addresses.start {
        offset if offset == 0 || addresses.end - addresses.start <= LARGEST_LOCK => name,
        offset => format!("{name}+{offset:#x}"),
    })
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
