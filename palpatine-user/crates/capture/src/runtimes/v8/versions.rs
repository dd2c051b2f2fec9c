//! Where each version of V8 keeps things.
//!
//! Its file exports most of that for debuggers, as constants named `v8dbg_*`. The rest is in a table.

use palpatine_common::runtimes::v8::Layout;

use palpatine_objects::elf::{Elf, NamedSymbols};
use palpatine_objects::unwind_info;

use crate::runtimes::{Candidate, Landmarks};

/// What the constants leave out. Offsets count from an object's tagged pointer less one.
#[derive(Clone, Copy)]
pub struct Version {
    number: [i32; 2],
    /// The bytes before the instructions, in the object that holds them.
    pub code_header: u64,
    /// Whether that object is an `InstructionStream` that points to its `Code`, and not the `Code` itself.
    pub has_streams: bool,
    /// In a `Code`: the bytes of its instructions, and its data for deoptimizing or its bytecode.
    /// The table of its positions comes next.
    pub code_size: u64,
    pub code_data: u64,
    /// The table of positions of a `BytecodeArray`.
    pub bytecode_positions: u64,
    /// The indexes in the data for deoptimizing: of the literals, and of the function. The
    /// positions of the inlined calls come after the function.
    pub literals_index: u64,
    pub function_index: u64,
    /// Whether a table of positions has two flags below each offset, and not one as its sign.
    pub has_breakable_flag: bool,
    /// Whether Maglev leaves the table of positions empty, so that its checkpoints have to do.
    pub needs_checkpoints: bool,
}

const NODE_18: Version = Version {
    number: [10, 2],
    code_header: 128,
    has_streams: false,
    code_size: 40,
    code_data: 16,
    bytecode_positions: 32,
    literals_index: 2,
    function_index: 6,
    has_breakable_flag: false,
    needs_checkpoints: false,
};
const NODE_20: Version =
    Version { number: [11, 3], code_header: 16, has_streams: true, code_size: 56, ..NODE_18 };
const NODE_22: Version = Version {
    number: [12, 4],
    code_header: 32,
    code_size: 52,
    code_data: 8,
    bytecode_positions: 24,
    ..NODE_20
};
const NODE_24: Version = Version {
    number: [13, 6],
    code_size: 56,
    literals_index: 3,
    function_index: 7,
    needs_checkpoints: true,
    ..NODE_22
};
const NODE_25: Version =
    Version { number: [14, 1], has_breakable_flag: true, needs_checkpoints: false, ..NODE_24 };
const NODE_26: Version = Version { number: [14, 6], ..NODE_25 };
const VERSIONS: [Version; 6] = [NODE_18, NODE_20, NODE_22, NODE_24, NODE_25, NODE_26];

/// The sizes of all bytecodes are in a table that no symbol is sure to name. It has a row for
/// operands of one, two and four bytes, and each starts with the prefixes and the breakpoints.
const SIZES_START: [u8; 11] = [1, 1, 1, 1, 1, 2, 3, 4, 5, 5, 6];
const WIDE_SIZES_START: [u8; 8] = [1, 1, 1, 1, 1, 3, 5, 7];

/// The instance types of objects.
pub struct Types {
    pub code: u16,
    /// That of the objects which hold instructions.
    pub instructions: u16,
    pub scope: u16,
    pub script: u16,
}

/// The V8 in one file.
pub struct Engine {
    pub title: String,
    pub version: Version,
    pub layout: Layout,
    pub types: Types,
    /// The first bytecode of a `BytecodeArray`.
    pub bytecode_start: u64,
    /// The index of a `ScopeInfo`'s first variable.
    pub first_variable: u64,
    /// The three rows of the sizes of bytecodes, or nothing.
    pub bytecode_sizes: Vec<u8>,
    pub landmarks: Landmarks,
}

impl Engine {
    /// `None` if the file holds no V8. An error is the warning for a build that can't be read.
    pub fn find(Candidate { elf, exports, .. }: &Candidate) -> Option<Result<Self, String>> {
        let value = |start: &str| {
            Some(i32::from_le_bytes(elf.bytes_at(exports.starting_with(start)?.start)?))
        };
        let constant = |name: &str| value(&format!("v8dbg_{name}"));
        let has_full_pointers = constant("SmiShiftSize\0")? == 31;
        let number =
            [value("_ZN2v88internal7Version6major_E")?, value("_ZN2v88internal7Version6minor_E")?];
        let title = format!("V8 {}.{}", number[0], number[1]);
        let version = VERSIONS.iter().find(|version| version.number == number && has_full_pointers);
        let engine = version.and_then(|version| Self::with_constants(&title, *version, constant));
        let Some(mut engine) = engine else {
            return Some(Err(format!(
                "{title} shows its native frames only; JavaScript's own are read in Node 18, 20, 22 \
                 and 24 to 26, without pointer compression"
            )));
        };
        let sizes = elf.constant_starting_with(&SIZES_START, 3 * 256).unwrap_or_default();
        if let Some(row) = memchr::memmem::find(&sizes, &WIDE_SIZES_START) {
            engine.bytecode_sizes = sizes.get(..3 * row).unwrap_or_default().into();
        }
        engine.landmarks = landmarks(elf);
        Some(Ok(engine))
    }

    /// `constant` gives the first whose name starts so. The rest of a name is a type, which varies.
    fn with_constants(
        title: &str,
        version: Version,
        constant: impl Fn(&str) -> Option<i32>,
    ) -> Option<Self> {
        let number = |name: &str| u16::try_from(constant(name)?).ok();
        let offset = |field: &str| number(&format!("class_{field}")).filter(|offset| *offset < 256);
        let instructions =
            if version.has_streams { "type_InstructionStream__" } else { "type_Code__" };
        Some(Self {
            title: title.into(),
            version,
            layout: Layout {
                function_shared: offset("JSFunction__shared__")?,
                shared_name: offset("SharedFunctionInfo__name_or_scope_info__")?,
                shared_script: offset("SharedFunctionInfo__script_")?,
                shared_type: number("type_SharedFunctionInfo__")?,
                bytecode_type: number("type_BytecodeArray__")?,
                reserved: [0; 3],
            },
            types: Types {
                code: number("type_Code__")?,
                instructions: number(instructions)?,
                scope: number("type_ScopeInfo__")?,
                script: number("type_Script__")?,
            },
            bytecode_start: offset("BytecodeArray__data__")?.into(),
            first_variable: number("scopeinfo_idx_first_vars")?.into(),
            bytecode_sizes: Vec::new(),
            landmarks: Landmarks::default(),
        })
    }

    /// Each version, with the same small number for all its types and offsets.
    #[cfg(any(test, feature = "fuzz"))]
    pub fn made_up() -> impl Iterator<Item = Self> {
        let engines = VERSIONS
            .into_iter()
            .filter_map(|version| Self::with_constants("", version, |_| Some(0)));
        engines.map(|engine| Self { bytecode_sizes: [SIZES_START; 3].concat(), ..engine })
    }
}

/// The handlers of bytecodes count for the function that they run. In a stripped file all built-ins
/// do, since they have neither names nor bounds. They lie together, without unwind information.
fn landmarks(elf: &Elf) -> Landmarks {
    let handlers = NamedSymbols::all(elf).all_like("Builtins_", "Handler");
    let folded =
        if handlers.is_empty() { Vec::from_iter(unwind_info::largest_gap(elf)) } else { handlers };
    Landmarks::folding_only(folded)
}
