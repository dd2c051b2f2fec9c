//! Loads the programs that walk stacks again whenever a process needs one more runtime's walker.
//!
//! So the verifier sees only the walkers that are used. The first versions stay attached, and hand
//! their events over, as [`walking`] describes.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, bail, ensure};
use aya::Ebpf;
use aya::maps::{Map, ProgramArray};
use aya::programs::{Program, ProgramFd};
use palpatine_common::config::walking;
use palpatine_common::runtimes::RuntimeKind;

use crate::host::sys;

/// The map with the set of runtimes that a version walks.
const RUNTIMES: &str = ".rodata.runtimes";
/// Each program that walks stacks, the array that its successor goes to, and its index there.
const WALKING: [(&str, &str, u32); walking::COUNT as usize] = [
    ("on_sample", "LATER_SAMPLERS", walking::SAMPLES),
    ("after_fault", "LATER_SAMPLERS", walking::FAULTS),
    ("on_wait", "LATER_HOOKS", walking::WAITS),
    ("on_waking", "LATER_HOOKS", walking::WAKERS),
    ("on_transfer", "LATER_HOOKS", walking::TRANSFERS),
    ("on_mapping", "LATER_HOOKS", walking::MAPPINGS),
];

pub struct Successors {
    /// Whether this kernel can have any.
    are_possible: bool,
    /// The bits of the runtimes that have been asked for, and of those that are walked.
    tried: u32,
    walked: u32,
    /// The programs that have been loaded again, as they were at first.
    first_versions: HashMap<&'static str, ProgramFd>,
}

impl Successors {
    pub fn new(are_possible: bool) -> Self {
        // The first versions walk Python already.
        Self {
            are_possible,
            tried: RuntimeKind::Python.bit(),
            walked: 0,
            first_versions: HashMap::new(),
        }
    }

    /// The version of a program that is to be attached, if it has a successor.
    pub fn first_version(&self, name: &str) -> Option<BorrowedFd<'_>> {
        Some(self.first_versions.get(name)?.as_fd())
    }

    /// Gives each loaded program a successor that walks this runtime too. Only the first call for a
    /// runtime does anything, or fails.
    pub fn add_walker(&mut self, runtime: RuntimeKind, ebpf: &mut Ebpf) -> Result<()> {
        if self.tried & runtime.bit() != 0 {
            return Ok(());
        }
        self.tried |= runtime.bit();
        ensure!(self.are_possible, "its walker needs Linux 6.0 on arm64");
        let Some(Map::Array(set)) = ebpf.map(RUNTIMES) else {
            bail!("`{RUNTIMES}` is not an array")
        };
        sys::replace_constant(set.fd().as_fd(), self.walked | runtime.bit())?;
        for (name, array, index) in WALKING {
            let program =
                ebpf.program_mut(name).with_context(|| format!("there is no `{name}`"))?;
            if !self.first_versions.contains_key(name) {
                // A program of a source that is off was never loaded.
                let Ok(first) = program.fd() else { continue };
                self.first_versions.insert(name, first.try_clone()?);
            }
            let successor = load_again(program).context("the kernel refused its walker")?;
            let array = ebpf.map_mut(array).with_context(|| format!("there is no `{array}`"))?;
            ProgramArray::try_from(array)?.set(index, &successor, 0)?;
        }
        self.walked |= runtime.bit();
        Ok(())
    }
}

fn load_again(program: &mut Program) -> Result<ProgramFd> {
    // Unloading only closes a descriptor, and fails if the last load did.
    match program {
        Program::PerfEvent(sampler) => {
            sampler.unload().ok();
            sampler.load()?;
        }
        Program::RawTracePoint(hook) => {
            hook.unload().ok();
            hook.load()?;
        }
        _ => bail!("a program that walks stacks is neither a sampler nor a hook"),
    }
    Ok(program.fd()?.try_clone()?)
}
