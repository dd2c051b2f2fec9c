//! What the kernel programs report by id, and the attributes of the causes of waits. `files` has those of files.

use palpatine_common::subjects::{WaitNote, wait_kind, waker};
use palpatine_objects::address_space::Address;
use palpatine_profile::{Labels, StackId, demangle, io, wait};

use super::aging::Aging;
use crate::process::files::load_bias;
use crate::process::image::Image;

/// A variable of up to this many bytes is one lock, which may have several futexes.
const LARGEST_LOCK: u64 = 64;

#[derive(Clone)]
pub enum Subject {
    /// The attributes of a read, a write or a sync.
    File(Labels),
    Wait(WaitNote),
}

#[derive(Default)]
pub struct Subjects {
    pub by_id: Aging<Subject>,
}

impl Subjects {
    /// The hash of the chain of a wait's waker, or 0.
    pub fn waker_chain(&mut self, id: u32) -> u64 {
        match self.by_id.get(id.into()) {
            Some(Subject::Wait(note)) => note.waker_stack.chain,
            _ => 0,
        }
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
