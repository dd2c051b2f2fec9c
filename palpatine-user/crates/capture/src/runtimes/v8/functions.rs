//! The names of JavaScript's functions, and the lines of their scripts.

use std::rc::Rc;

use palpatine_common::runtimes::v8::check_function;
use palpatine_objects::symbols::Call;
use percent_encoding::percent_decode_str;
use rustc_hash::FxHashMap;

use super::heap::{Heap, Run};
use super::positions;
use crate::runtimes::Fetcher;
use crate::runtimes::named::{self, Instructions, call};

/// With this many functions known, or this many lines of scripts, all are forgotten.
const MOST_FUNCTIONS: usize = 4096;
const MOST_LINES: usize = 1 << 20;
/// A source is read in pieces of `PIECE` characters, up to `MOST_PIECES` of them.
const PIECE: u64 = 1 << 18;
const MOST_PIECES: usize = 256;

// These offsets are the same in all versions.
/// A script's source, its name, the line that it starts at, and its number.
const SOURCE: u64 = 8;
const NAME: u64 = 16;
const FIRST_LINE: u64 = 24;
const ID: u64 = 64;
/// A `ScopeInfo`'s first slot, and its number of variables.
const SLOTS: u64 = 8;
const VARIABLE_COUNT: u64 = 24;
/// From this many variables on, a scope has one table in the place of their names.
const MOST_LISTED_NAMES: u64 = 75;

struct Script {
    path: String,
    first_line: i32,
    /// The index of each character that ends a line.
    line_ends: Vec<u32>,
}

impl Script {
    fn line(&self, offset: u32) -> u32 {
        let before = self.line_ends.partition_point(|end| *end < offset) as u32;
        (before + 1).saturating_add_signed(self.first_line)
    }
}

/// What tells a script from the others, also from those of other workers.
#[derive(PartialEq, Eq, Hash)]
struct ScriptKey {
    id: i32,
    path: String,
    length: u64,
}

struct Function {
    name: String,
    /// `None` for a built-in.
    script: Option<Rc<Script>>,
}

/// What has been read so far.
#[derive(Default)]
pub struct Functions {
    /// By the address of the `SharedFunctionInfo`, and its check.
    known: FxHashMap<(u64, u64), Rc<Function>>,
    scripts: FxHashMap<ScriptKey, Rc<Script>>,
    lines: usize,
}

impl Functions {
    /// The call of a `SharedFunctionInfo` that is at an offset in its script.
    pub fn call(&mut self, function: u64, offset: Option<u32>, heap: &Heap) -> Option<Call> {
        let function = self.get(function, heap)?;
        let script = function.script.as_deref();
        let line = script.zip(offset).map_or(0, |(script, offset)| script.line(offset));
        Some(call(&function.name, script.map(|script| script.path.as_str()), line))
    }

    /// A function that the interpreter runs, with its lines by the positions of its frames.
    pub fn interpreted(
        &mut self,
        function: u64,
        bytecode: u64,
        heap: &Heap,
    ) -> Option<Instructions> {
        let engine = heap.engine;
        let Function { name, script } = &*self.get(function, heap)?;
        let script = script.as_ref()?;
        let bytecode = heap.typed(bytecode, engine.layout.bytecode_type)?;
        // The functions of Node's own modules have no table until a trace needs it.
        let table = heap
            .bytes(heap.field(bytecode, engine.version.bytecode_positions)?)
            .unwrap_or_default();
        // A frame's position counts from the array's tagged pointer.
        let first = engine.bytecode_start as i64 - 1;
        let entries = positions::entries(&table, engine.version.has_breakable_flag);
        let mut lines: Vec<(u32, u32)> = entries
            .filter_map(|(start, at)| {
                Some((first.saturating_add(start) as u32, script.line(at.offset()?)))
            })
            .collect();
        lines.dedup_by_key(|(_, line)| *line);
        let function = named::Function { name: name.clone(), file: Some(script.path.clone()) };
        Some(Instructions { function, lines })
    }

    fn get(&mut self, function: u64, heap: &Heap) -> Option<Rc<Function>> {
        let layout = &heap.engine.layout;
        let check_now =
            || check_function(layout, function, &mut Fetcher::without_stack(heap.memory));
        let check = Some(check_now()).filter(|check| *check != 0)?;
        if let Some(known) = self.known.get(&(function, check)) {
            return Some(known.clone());
        }
        if self.known.len() >= MOST_FUNCTIONS {
            self.known.clear();
        }
        if self.lines >= MOST_LINES {
            *self = Self::default();
        }
        let name = name_of(heap.field(function, layout.shared_name.into())?, heap)?;
        let holder = heap.field(function, layout.shared_script.into())?;
        let has_script = heap.type_of(holder)? == heap.engine.types.script;
        let script = if has_script { Some(self.script(holder, heap)?) } else { None };
        let found = (check_now() == check).then(|| Rc::new(Function { name, script }))?;
        self.known.insert((function, check), found.clone());
        Some(found)
    }

    fn script(&mut self, script: u64, heap: &Heap) -> Option<Rc<Script>> {
        let name = heap.field(script, NAME)?;
        heap.type_of(name)?;
        let name =
            heap.string(name).filter(|name| !name.is_empty()).unwrap_or_else(|| "(eval)".into());
        let path = match name.strip_prefix("file://") {
            Some(path) => percent_decode_str(path).decode_utf8_lossy().into_owned(),
            None => name,
        };
        let runs = || heap.runs(heap.field(script, SOURCE)?);
        let source = runs()?;
        let length = source.iter().map(|run| run.length).sum();
        let key = ScriptKey { id: heap.integer(script, ID)?, path: path.clone(), length };
        if let Some(known) = self.scripts.get(&key) {
            return Some(known.clone());
        }
        let line_ends = line_ends(&source, heap).filter(|_| runs().as_ref() == Some(&source))?;
        self.lines += line_ends.len() + path.len();
        let found =
            Rc::new(Script { path, first_line: heap.integer(script, FIRST_LINE)?, line_ends });
        self.scripts.insert(key, found.clone());
        Some(found)
    }
}

/// The name in a function's field for its name or its scope.
fn name_of(field: u64, heap: &Heap) -> Option<String> {
    const ANONYMOUS: &str = "(anonymous)";
    let named = |string: u64| heap.string(string).filter(|name| !name.is_empty());
    let is_small_integer = field & 1 == 0;
    if is_small_integer || heap.type_of(field)? != heap.engine.types.scope {
        return Some(named(field).unwrap_or_else(|| ANONYMOUS.into()));
    }
    // The variables' names and their kinds come first. Then come the function's name, a number, and
    // the name that V8 has inferred from what the function was assigned to.
    let variables = u64::try_from(heap.integer(field, VARIABLE_COUNT)?).ok()?;
    let names = if variables < MOST_LISTED_NAMES { variables } else { 1 };
    let slot = SLOTS + 8 * (heap.engine.first_variable + names + variables);
    let given = heap.field(field, slot)?;
    // A name that is being moved has no type, and isn't to be taken for none.
    if given & 1 != 0 {
        heap.type_of(given)?;
    }
    let inferred = || named(heap.field(field, slot + 16)?);
    Some(named(given).or_else(inferred).unwrap_or_else(|| ANONYMOUS.into()))
}

/// The indexes of the characters that end a source's lines.
fn line_ends(source: &[Run], heap: &Heap) -> Option<Vec<u32>> {
    let pieces = source
        .iter()
        .flat_map(|run| (0..run.length).step_by(PIECE as usize).map(|at| run.part(at, PIECE)));
    let mut ends = Vec::new();
    let mut index = 0u32;
    let mut previous = 0;
    for piece in pieces.take(MOST_PIECES) {
        for unit in piece.read(heap.memory)? {
            // A carriage return ends a line by itself, or with the line feed after it.
            if matches!(unit, 0x0d | 0x2028 | 0x2029) || unit == 0x0a && previous != 0x0d {
                ends.push(index);
            }
            previous = unit;
            index += 1;
        }
        if ends.len() > MOST_LINES {
            return None;
        }
    }
    Some(ends)
}
