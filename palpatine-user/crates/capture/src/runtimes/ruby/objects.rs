//! Reads Ruby's strings, arrays, symbols and classes.

use super::versions::{ClassNames, Version};
use crate::runtimes::Memory;

/// The bits of an object's flags that give its type, and the types.
const TYPE: u64 = 0x1f;
const CLASS: u64 = 2;
const MODULE: u64 = 3;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
/// A string has this flag if its bytes are elsewhere, and an array if its elements are not.
const STORAGE: u64 = 0x2000;
/// The table of names is an array of arrays, each for this many `ID`s, with two elements for each.
const IDS_IN_ARRAY: u64 = 512;
/// No more instance variables of a class are looked at.
const MOST_VARIABLES: u64 = 256;

/// The objects of one process.
pub struct Objects<'a> {
    pub memory: &'a dyn Memory,
    pub version: &'a Version,
    /// The address of the variable that holds the table of names.
    pub names: u64,
    /// The address of `ruby_current_vm_ptr`, which only 3.2 needs.
    pub vm: u64,
}

impl Objects<'_> {
    /// The flags of a value that is an object in the heap, and of this type.
    fn flags(&self, value: u64, wanted: u64) -> Option<u64> {
        if value & 7 != 0 || value < 4096 {
            return None;
        }
        self.memory.word(value).filter(|flags| flags & TYPE == wanted)
    }

    pub fn string(&self, value: u64) -> Option<String> {
        let flags = self.flags(value, STRING)?;
        let memory = self.memory;
        if flags & STORAGE != 0 {
            memory.text(memory.word_at(value, 24)?, memory.word_at(value, 16)?)
        } else if self.version.has_length_in_flags {
            memory.text(value.wrapping_add(16), flags >> 14 & 0x1f)
        } else {
            memory.text(value.wrapping_add(24), memory.word_at(value, 16)?)
        }
    }

    pub fn element(&self, array: u64, index: u64) -> Option<u64> {
        let flags = self.flags(array, ARRAY)?;
        let (start, length) = if flags & STORAGE != 0 {
            (array.wrapping_add(16), flags >> 15 & 0x7f)
        } else {
            (self.memory.word_at(array, 32)?, self.memory.word_at(array, 16)?)
        };
        self.memory.word_at(start, index.wrapping_mul(8)).filter(|_| index < length)
    }

    /// The name that an `ID` stands for.
    pub fn name(&self, id: u64) -> Option<String> {
        let serial = if id > self.version.last_operator { id >> 4 } else { id };
        let array = self.element(self.memory.word(self.names)?, serial / IDS_IN_ARRAY)?;
        self.string(self.element(array, serial % IDS_IN_ARRAY * 2)?)
    }

    /// What comes before the name of a method of this class or module, such as `Array#` or `File.`.
    /// `None` if it has no name.
    pub fn prefix(&self, owner: u64) -> Option<String> {
        let is_singleton =
            self.flags(owner, CLASS).is_some_and(|flags| flags & self.version.singleton != 0);
        if !is_singleton {
            return Some(self.path(owner)? + "#");
        }
        let attached = match self.version.class_names {
            ClassNames::InFields { attached, .. } => self.memory.word_at(owner, attached),
            _ => self.hidden_variable(owner, "__attached__"),
        };
        Some(self.path(attached?)? + ".")
    }

    fn path(&self, class: u64) -> Option<String> {
        self.flags(class, CLASS).or_else(|| self.flags(class, MODULE))?;
        let path = match self.version.class_names {
            ClassNames::InFields { path, .. } => self.memory.word_at(class, path),
            _ => self.hidden_variable(class, "__classpath__"),
        };
        // A class inside an anonymous one has that one's address in its path.
        self.string(path?).filter(|path| !path.starts_with("#<"))
    }

    fn hidden_variable(&self, class: u64, name: &str) -> Option<u64> {
        let is_wanted = |id: u64| self.name(id).is_some_and(|found| found == name);
        match self.version.class_names {
            ClassNames::ByShape => self.variable_by_shape(class, is_wanted),
            _ => self.variable_in_table(class, is_wanted),
        }
    }

    fn variable_in_table(&self, class: u64, is_wanted: impl Fn(u64) -> bool) -> Option<u64> {
        /// A class's extension, the table in that, and its entries with the index behind the last.
        const EXTENSION: u64 = 24;
        const TABLE: u64 = 8;
        const END: u64 = 40;
        const ENTRIES: u64 = 48;
        /// An entry has a hash, a key and a value.
        const ENTRY_BYTES: u64 = 24;

        let memory = self.memory;
        let table = memory.word_at(memory.word_at(class, EXTENSION)?, TABLE)?;
        let first = memory.word_at(table, ENTRIES)?;
        let count = memory.word_at(table, END)?.min(MOST_VARIABLES);
        let mut entries = (0..count).map(|index| first.wrapping_add(index * ENTRY_BYTES));
        let entry = entries.find(|entry| memory.word_at(*entry, 8).is_some_and(&is_wanted))?;
        memory.word_at(entry, 16)
    }

    /// A shape is its parent with one more variable.
    fn variable_by_shape(&self, class: u64, is_wanted: impl Fn(u64) -> bool) -> Option<u64> {
        /// The machine's array of shapes, and a class's array of values.
        const SHAPES: u64 = 376;
        const VALUES: u64 = 32;
        /// A shape's variable, how many variables it has, its parent, and its size.
        const VARIABLE: u64 = 8;
        const COUNT: u64 = 16;
        const PARENT: u64 = 28;
        const SHAPE_BYTES: u64 = 32;

        let memory = self.memory;
        let shapes = memory.word_at(memory.word(self.vm)?, SHAPES)?;
        let mut id = (memory.word(class)? >> 32) as u32;
        for _ in 0..MOST_VARIABLES {
            let shape = shapes.wrapping_add(u64::from(id) * SHAPE_BYTES);
            let index = memory.u32_at(shape, COUNT)?.checked_sub(1)?;
            if is_wanted(memory.word_at(shape, VARIABLE)?) {
                return memory.word_at(memory.word_at(class, VALUES)?, 8 * u64::from(index));
            }
            id = memory.u32_at(shape, PARENT)?;
        }
        None
    }
}
