//! Reads the names of one Ruby process's methods.

use std::ops::Range;

use palpatine_common::runtimes::generated::Sighting;
use palpatine_common::runtimes::ruby::{self, Layout};
use palpatine_common::runtimes::{Reader, RuntimeKind, RuntimeLayout};

use super::objects::Objects;
use super::versions::Version;
use super::{GENERATED_FRAME, lines};
use crate::runtimes::named::{Function, Instructions};
use crate::runtimes::{Code, Fetcher, Instance, Memory};

/// In the body of an instruction sequence: the name of its method. That of a block ends with it.
const BASE_LABEL: u16 = 72;
/// The table of names comes this long after the count of its names.
const COUNT_TO_NAMES: usize = 2;

/// Where the interpreter's variables are.
pub struct Globals {
    /// All that have an initial value.
    pub data: Range<u64>,
    /// `ruby_current_vm_ptr`.
    pub vm: u64,
}

pub struct Process {
    title: String,
    version: &'static Version,
    globals: Globals,
    /// The address of the variable with the table of names, once it has been found.
    names: Option<u64>,
}

impl Process {
    pub fn new(title: String, version: &'static Version, globals: Globals) -> Self {
        Self { title, version, globals, names: None }
    }

    fn objects<'a>(&self, memory: &'a dyn Memory, names: u64) -> Objects<'a> {
        Objects { memory, version: self.version, names, vm: self.globals.vm }
    }

    /// The table has no exported symbol. It is the one in which the `ID` of `+` has that name.
    fn find_names(&self, memory: &dyn Memory) -> Option<u64> {
        let start = self.globals.data.start & !7;
        let data = memory.bytes(start, self.globals.data.end.checked_sub(start)? as usize)?;
        let (words, _) = data.as_chunks();
        let is_count = |word: &[u8; 8]| (256..1 << 28).contains(&u64::from_le_bytes(*word));
        let counts = words.iter().enumerate().filter(|(_, word)| is_count(word));
        let mut variables = counts.map(|(index, _)| start + 8 * (index + COUNT_TO_NAMES) as u64);
        variables
            .find(|names| self.objects(memory, *names).name(b'+'.into()).as_deref() == Some("+"))
    }
}

impl Instance for Process {
    fn title(&self) -> String {
        self.title.clone()
    }

    fn layout(&self) -> RuntimeLayout {
        let layout = Layout {
            frame_size: self.version.frame_size,
            thread_context: self.version.thread_context,
            generated_frame_size: GENERATED_FRAME.unwrap_or(0).into(),
        };
        RuntimeLayout::new(RuntimeKind::Ruby, &layout)
    }

    fn read_code(&mut self, sighting: &Sighting, memory: &dyn Memory) -> Option<Box<dyn Code>> {
        self.names = self.names.or_else(|| self.find_names(memory));
        let objects = self.objects(memory, self.names?);
        let prefix = objects.prefix(sighting.detail).unwrap_or_default();
        if sighting.check == 0 {
            let name = prefix + &objects.name(sighting.subject)?;
            return Some(Box::new(Function { name, file: None }));
        }
        let code = read_sequence(&objects, sighting.subject, &prefix)?;
        let check = ruby::fetch_body(sighting.subject, &mut Fetcher::without_stack(memory));
        (check == sighting.check).then(|| Box::new(code) as _)
    }
}

/// `prefix` goes before the name of the method, as in `block in Array#each`.
fn read_sequence(objects: &Objects, sequence: u64, prefix: &str) -> Option<Instructions> {
    let memory = objects.memory;
    let mut body = Fetcher::without_stack(memory);
    ruby::fetch_body(sequence, &mut body);
    let label = objects.string(body.field(ruby::LABEL))?;
    let method = objects.string(body.field(BASE_LABEL))?;
    let name = match label.strip_suffix(&method) {
        Some(nesting) => format!("{nesting}{prefix}{method}"),
        None => label,
    };
    // With a real path that differs, the two are in an array. Code from a string has none.
    let path = body.field(ruby::PATH);
    let real_path = || objects.string(objects.element(path, 1)?);
    let given_path = || objects.string(objects.element(path, 0)?);
    let file = objects.string(path).or_else(real_path).or_else(given_path)?;

    let info = memory.word_at(sequence, ruby::BODY)?.wrapping_add(objects.version.instruction_info);
    let mut lines = lines::read(memory, info, body.field(ruby::LENGTH) as u32)?;
    // A frame's position is that of its next instruction, unless it is yet to begin.
    for (start, _) in lines.iter_mut().skip(1) {
        *start += 1;
    }
    lines.push((ruby::NO_POSITION as u32, 0));
    Some(Instructions { function: Function { name, file: Some(file) }, lines })
}
