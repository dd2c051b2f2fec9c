//! The kinds of [`Code`] and of [`Instance`] that several runtimes share.

use palpatine_common::runtimes::RuntimeLayout;
use palpatine_common::runtimes::names::Name;
use palpatine_objects::symbols::Call;

use super::{Code, Instance};

/// A runtime whose notes hold all its names, so that nothing is read from its process.
pub struct SelfDescribing {
    pub title: String,
    pub layout: RuntimeLayout,
}

impl Instance for SelfDescribing {
    fn title(&self) -> String {
        self.title.clone()
    }

    fn layout(&self) -> RuntimeLayout {
        self.layout
    }
}

/// A function whose frames have their line as their position.
#[derive(Clone)]
pub struct Function {
    pub name: String,
    /// `None` for a built-in.
    pub file: Option<String>,
}

impl Code for Function {
    fn calls_at(&self, position: u64) -> Vec<Call> {
        vec![call(&self.name, self.file.as_deref(), position as u32)]
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.file.as_ref().map_or(0, String::len)
    }
}

/// One place in generated code: its calls, from the innermost out.
pub struct Place(pub Vec<Call>);

impl Code for Place {
    fn calls_at(&self, _: u64) -> Vec<Call> {
        self.0.clone()
    }

    fn size(&self) -> usize {
        let text = |call: &Call| call.symbol.len() + call.source.as_ref().map_or(0, String::len);
        self.0.iter().map(|call| size_of::<Call>() + text(call)).sum()
    }
}

/// A function whose frames have the index of an instruction as their position.
#[derive(Clone)]
pub struct Instructions {
    pub function: Function,
    /// From each index on, its line holds. They are sorted.
    pub lines: Vec<(u32, u32)>,
}

impl Instructions {
    /// The call at an index. Its line is 0 if the index is before the first.
    pub fn call_at(&self, index: u64) -> Call {
        let started = self.lines.partition_point(|(start, _)| u64::from(*start) <= index);
        let line = self.lines[..started].last().map_or(0, |(_, line)| *line);
        call(&self.function.name, self.function.file.as_deref(), line)
    }
}

impl Code for Instructions {
    fn calls_at(&self, position: u64) -> Vec<Call> {
        vec![self.call_at(position)]
    }

    fn size(&self) -> usize {
        self.function.size() + size_of_val(&self.lines[..])
    }
}

pub fn call(name: &str, file: Option<&str>, line: u32) -> Call {
    Call { symbol: name.into(), source: file.map(String::from), line, ..Call::default() }
}

pub fn text_of(name: &Name) -> String {
    String::from_utf8_lossy(name.used()).into_owned()
}
