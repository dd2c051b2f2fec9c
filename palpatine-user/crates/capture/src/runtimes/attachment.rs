//! The runtime of one process, from the moment at which its file is mapped.

use std::fs::File;
use std::io::ErrorKind;
use std::rc::Rc;

use bytemuck::Zeroable;
use palpatine_common::runtimes::RuntimeLayout;
use palpatine_common::runtimes::generated::{Outcome, Sighting};
use palpatine_common::unwind::{Ending, Rule};
use palpatine_objects::address_space::{Address, AddressSpace, Frame};

use super::{Code, Fetcher, Instance, Landmark, Landmarks, Obstacle, Runtime};
use crate::process::files::{MappedFile, Mapping, load_bias};
use crate::process::system::System;

/// How far a process's runtime can be read.
pub enum Status {
    Starting,
    Attached(Box<dyn Instance>),
    /// It can't be read, for the reason that this warning gives.
    Refused(String),
}

pub struct Attachment {
    pub runtime: &'static dyn Runtime,
    pub status: Status,
    file: Rc<MappedFile>,
    /// An address of the file's code in the process, and what turns the file's own into those.
    address: Address,
    load_bias: u64,
    memory: Option<File>,
}

impl Attachment {
    /// Brings the runtime of a process up to date with its mappings. It has at most one, and keeps
    /// the first that it was found to have.
    pub fn refresh(
        attachment: &mut Option<Self>,
        pid: u32,
        space: &AddressSpace<MappedFile>,
        system: &dyn System,
    ) {
        attachment.take_if(|old| !old.is_mapped(space));
        if attachment.is_none() {
            *attachment = Self::find(space);
        }
        if let Some(attachment) = attachment
            && matches!(attachment.status, Status::Starting)
        {
            attachment.status = attachment.attach(pid, system);
        }
    }

    fn find(space: &AddressSpace<MappedFile>) -> Option<Self> {
        space.mappings().find_map(|mapping| {
            let file = mapping.file.as_ref()?;
            Some(Self {
                runtime: file.runtime()?.0,
                status: Status::Starting,
                file: file.clone(),
                address: mapping.addresses.start,
                load_bias: load_bias(mapping)?,
                memory: None,
            })
        })
    }

    fn is_mapped(&self, space: &AddressSpace<MappedFile>) -> bool {
        let file = space.lookup(self.address, u64::MAX).and_then(|mapping| mapping.file.as_ref());
        file.is_some_and(|file| Rc::ptr_eq(file, &self.file))
    }

    fn attach(&mut self, pid: u32, system: &dyn System) -> Status {
        let build = match self.file.runtime() {
            Some((_, Ok(build))) => build,
            Some((_, Err(warning))) => return Status::Refused(warning.clone()),
            None => return Status::Starting,
        };
        if build.reads_memory() && self.memory.is_none() {
            match system.open_memory(pid) {
                Ok(memory) => self.memory = Some(memory),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Status::Refused(format!(
                        "{} shows its native frames only, since its memory may not be read; that \
                         needs root or CAP_SYS_PTRACE",
                        self.runtime.language().name()
                    ));
                }
                // It has ended, or descriptors are short at present.
                Err(_) => return Status::Starting,
            }
        }
        match build.attach(self.load_bias, &self.memory) {
            Ok(instance) => Status::Attached(instance),
            Err(Obstacle::Starting) => Status::Starting,
            Err(Obstacle::Unsupported(warning)) => Status::Refused(warning),
        }
    }

    /// What the kernel programs are to be told, if anything.
    pub fn layout(&self) -> Option<RuntimeLayout> {
        match &self.status {
            Status::Attached(instance) => Some(instance.layout()),
            // With an empty layout they ask for it again, once the runtime has generated code.
            Status::Starting if self.memory.is_some() && self.runtime.kind().generates_code() => {
                Some(RuntimeLayout::new(self.runtime.kind(), &0u64))
            }
            Status::Starting | Status::Refused(_) => None,
        }
    }

    /// Whether its groups of frames have no records on the native stack, and so go to the calls of
    /// its loop in their order.
    pub fn is_placed_by_order(&self) -> bool {
        self.landmarks().is_some() && !self.runtime.kind().generates_code()
    }

    fn landmarks(&self) -> Option<&Landmarks> {
        self.file.runtime()?.1.as_ref().ok()?.landmarks()
    }

    /// What the code at an address of a mapping is to the runtime.
    pub fn landmark(&self, mapping: &Mapping, address: Address) -> Landmark {
        let Some(landmarks) = self.landmarks() else { return Landmark::Plain };
        match &mapping.file {
            None => landmarks.at(None),
            Some(file) if Rc::ptr_eq(file, &self.file) => landmarks
                .at(file.elf().and_then(|elf| elf.address_of(mapping.offset_of(address).0))),
            Some(_) => Landmark::Plain,
        }
    }

    /// Whether the runtime is sure to have freed none of its functions and their code so far.
    pub fn has_freed_nothing(&self) -> bool {
        matches!(&self.status, Status::Attached(instance) if instance.has_freed_nothing(&self.memory))
    }

    /// Reads the names that a sighting points to. `None` if they aren't there, or not at present.
    pub fn read_code(&mut self, sighting: &Sighting) -> Option<Box<dyn Code>> {
        let Status::Attached(instance) = &mut self.status else { return None };
        instance.read_code(sighting, &self.memory)
    }

    /// Leaves a frame in a copy of a stack as the kernel programs would, unless it isn't the
    /// runtime's. If it gets a name, this has its sighting too.
    pub fn step(
        &self,
        frame: Frame,
        rule: &Rule,
    ) -> Option<(Result<(), Ending>, Option<Sighting>)> {
        let Status::Attached(instance) = &self.status else { return None };
        let mut reader = Fetcher::new(&self.memory, frame.reader);
        let mut sighting = Sighting::zeroed();
        match instance.step(frame.cursor, rule.origin(), &mut reader, &mut sighting) {
            Outcome::Foreign | Outcome::TooEarly => None,
            Outcome::Passed => Some((Ok(()), None)),
            Outcome::Sighted => Some((Ok(()), Some(sighting))),
            Outcome::Stuck => Some((Err(Ending::Unreadable), Some(sighting))),
        }
    }
}
