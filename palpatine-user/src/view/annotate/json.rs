//! An annotation as JSON and CSV. Both hold every instruction.

use std::io::{self, Write};

use palpatine_analysis::instructions::{Annotated, Instruction, vectorization};
use serde::Serialize;
use serde_json::Value;

use super::sources::SourceFiles;
use super::view::{View, hot_loops};
use crate::view::csv;
use crate::view::quantities::address;
use crate::view::schema::{NameMap, weights};

/// The JSON of `annotate`.
#[derive(Serialize)]
pub struct AnnotationJson {
    /// The hottest first.
    functions: Vec<FunctionJson>,
}

/// Each event's weight by the address of an instruction, for those that have any.
pub type InstructionCosts = NameMap<NameMap<u64>>;

impl AnnotationJson {
    pub fn costs(self) -> InstructionCosts {
        let all = self.functions.into_iter().flat_map(|function| function.instructions);
        all.filter(|instruction| instruction.self_cost.has_any())
            .map(|instruction| (instruction.address, instruction.self_cost))
            .collect()
    }
}

/// A function whose machine code the source holds.
#[derive(Serialize)]
struct FunctionJson {
    /// Demangled.
    name: String,
    /// The file name of its binary.
    library: String,
    /// Each event's weight in its code, with whatever is inlined into it.
    #[serde(rename = "self")]
    self_cost: NameMap<u64>,
    /// The share of its samples that each class of instructions is to blame for, the largest first.
    estimated_mix: NameMap<f64>,
    /// The share of its floating-point operations that are packed, or null if it has hardly any.
    estimated_vectorization: Option<f64>,
    /// The innermost loops that have 5% of its samples or more, the hottest first.
    loops: Vec<LoopJson>,
    /// In the order of their addresses.
    instructions: Vec<InstructionJson>,
}

/// A loop that has no other inside it.
#[derive(Serialize)]
struct LoopJson {
    /// The address of its first instruction.
    first: String,
    /// The address of its last instruction, which jumps back.
    last: String,
    /// Its share of the function's samples.
    share: f64,
}

/// A machine instruction, whether or not it has samples.
#[derive(Serialize)]
struct InstructionJson {
    /// In hexadecimal, and in the binary's own address space, as objdump shows it.
    address: String,
    /// Its disassembly.
    text: String,
    /// The path of its source file, or null without debug information.
    file: Option<String>,
    /// Its source line, or null.
    line: Option<u32>,
    /// Each event's weight in the samples that point at it. Skid is not corrected here.
    #[serde(rename = "self")]
    self_cost: NameMap<u64>,
    /// One of the keys of `estimated_mix`.
    class: &'static str,
    /// Only for a load or a store in a loop, other than of a local variable.
    #[serde(flatten)]
    access: Option<AccessJson>,
    /// Only the page has it, and only for an instruction that has a `file`.
    #[serde(flatten)]
    source: Option<SourceJson>,
}

/// The fields that a load or a store has in addition. What wasn't measured is left out.
#[derive(Serialize)]
struct AccessJson {
    /// How its address moves: `fixed`, `constant`, `indexed` or `chased`.
    access: &'static str,
    /// The bytes that it moves by in an iteration of the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    stride_bytes: Option<i64>,
    /// The variable or the mapping that it goes to most often, as `report --by data` names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<String>,
}

/// The field that the page's instructions have in addition.
#[derive(Serialize)]
struct SourceJson {
    /// The text of the line, or null if it can't be read on this machine.
    source: Option<String>,
}

impl View<'_> {
    /// What the source itself holds. No file is read for it.
    pub fn json(&self) -> AnnotationJson {
        AnnotationJson { functions: self.functions.iter().map(|f| self.function_json(f)).collect() }
    }

    /// The JSON for the page, which also has the text of each instruction's source line.
    pub fn json_with_sources(&self) -> AnnotationJson {
        let mut json = self.json();
        let mut files = SourceFiles::default();
        let entries = json.functions.iter_mut().flat_map(|function| &mut function.instructions);
        let instructions = self.functions.iter().flat_map(|function| &function.instructions);
        for (entry, instruction) in entries.zip(instructions) {
            if let Some(file) = self.file(instruction) {
                let source = files.line(file, instruction.line).map(str::to_owned);
                entry.source = Some(SourceJson { source });
            }
        }
        json
    }

    fn function_json(&self, function: &Annotated) -> FunctionJson {
        let code = &self.profile.code;
        let instructions = &function.instructions;
        let loops = hot_loops(function).map(|hot_loop| LoopJson {
            first: address(instructions[hot_loop.body.start].address),
            last: address(instructions[hot_loop.body.end - 1].address),
            share: function.share(hot_loop.weight),
        });
        let mix = function.mix().into_iter().map(|part| (part.class.name(), part.share));
        FunctionJson {
            name: code.names[function.function].clone(),
            library: code.library_of(function.function).to_owned(),
            self_cost: weights(&self.profile.meta.events, &function.self_cost),
            estimated_mix: mix.collect(),
            estimated_vectorization: vectorization([function]),
            loops: loops.collect(),
            instructions: instructions.iter().map(|i| self.instruction_json(i)).collect(),
        }
    }

    fn instruction_json(&self, instruction: &Instruction) -> InstructionJson {
        InstructionJson {
            address: address(instruction.address),
            text: instruction.text.clone(),
            file: self.file(instruction).map(str::to_owned),
            line: known_line(instruction),
            self_cost: weights(&self.profile.meta.events, &instruction.self_cost),
            class: instruction.class.name(),
            access: instruction.access.as_ref().map(|note| AccessJson {
                access: note.pattern.name(),
                stride_bytes: note.stride,
                object: note.object.clone(),
            }),
            source: None,
        }
    }

    /// Writes one row for each instruction, with a column of weights for each event.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut header =
            Vec::from(["function", "address", "text", "class", "file", "line"].map(String::from));
        header.extend(self.profile.meta.events.iter().map(|event| format!("self {}", event.name)));
        header.extend(["access", "stride_bytes", "object"].map(String::from));
        let rows = self.functions.iter().flat_map(|function| {
            function.instructions.iter().map(|instruction| self.csv_row(function, instruction))
        });
        csv(out, header, rows)
    }

    fn csv_row(&self, function: &Annotated, instruction: &Instruction) -> Vec<Value> {
        let mut row = vec![
            self.profile.code.names[function.function].as_str().into(),
            address(instruction.address).into(),
            instruction.text.as_str().into(),
            instruction.class.name().into(),
            self.file(instruction).into(),
            known_line(instruction).into(),
        ];
        row.extend(instruction.self_cost.iter().map(|cost| Value::from(cost.weight)));
        let note = instruction.access.as_ref();
        row.push(note.map(|note| note.pattern.name()).into());
        row.push(note.and_then(|note| note.stride).into());
        row.push(note.and_then(|note| note.object.as_deref()).into());
        row
    }
}

fn known_line(instruction: &Instruction) -> Option<u32> {
    (instruction.line != 0).then_some(instruction.line)
}
