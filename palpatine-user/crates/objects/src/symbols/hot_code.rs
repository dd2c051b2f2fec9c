//! Chooses the functions whose machine code a recording keeps, so that it can be annotated without
//! the binary, and reads that code.

use std::collections::BTreeMap;
use std::ops::Range;

use palpatine_profile::{BinaryId, Body, BodyLine, Function, FunctionId, Symbols};
use rustc_hash::FxHashMap;

use super::native::Native;
use super::symbol::Call;
use super::tables::SymbolTables;

/// The share of all samples so far that makes a function hot.
const HOT_SHARE: f64 = 0.005;
/// The samples that a hot function needs during a run, or the first few samples would all qualify.
const HOT_SAMPLES: u64 = 10;
/// The samples that a hot function needs once the run is over, so that a short run keeps code too.
const HOT_SAMPLES_AT_END: u64 = 2;
/// The bytes of the largest function whose code is kept.
const LARGEST_BODY: u64 = 256 << 10;

/// Where a function's machine code is.
#[derive(Clone, Copy)]
pub struct FunctionCode {
    pub function: FunctionId,
    pub binary: BinaryId,
    /// The file offset of the first instruction.
    offset: u64,
    size: u64,
}

/// A function whose code could be kept, and hasn't been yet.
struct Candidate {
    code: FunctionCode,
    samples: u64,
}

impl Candidate {
    fn is_hot(&self, least_samples: u64, total_samples: u64) -> bool {
        self.samples >= least_samples && self.samples as f64 >= total_samples as f64 * HOT_SHARE
    }
}

/// Counts samples by function, and hands each function out once, when it becomes hot.
#[derive(Default)]
pub struct HotFunctions {
    candidates: FxHashMap<FunctionId, Candidate>,
    total_samples: u64,
    /// The functions whose code has been kept, by their binary and their first offset.
    kept: BTreeMap<(BinaryId, u64), FunctionCode>,
}

impl HotFunctions {
    /// Starts to count for a new function, if it has code of its own and of a size that can be
    /// kept.
    pub fn track(&mut self, id: FunctionId, function: &Function) {
        let Function { binary: Some(binary), offset, size, .. } = *function else { return };
        if (1..=LARGEST_BODY).contains(&size) {
            let code = FunctionCode { function: id, binary, offset, size };
            self.candidates.insert(id, Candidate { code, samples: 0 });
        }
    }

    /// Starts to count from nothing, since all functions will be defined anew.
    pub fn forget_counts(&mut self) {
        self.candidates.clear();
        self.total_samples = 0;
    }

    /// Adds to the total that shares are taken of. It covers samples in unnamed code too.
    pub fn add_to_total(&mut self, samples: u64) {
        self.total_samples += samples;
    }

    /// Counts samples for a function, and returns its code's place if they make it hot.
    pub fn count(&mut self, function: FunctionId, samples: u64) -> Option<FunctionCode> {
        let candidate = self.candidates.get_mut(&function)?;
        candidate.samples += samples;
        if !candidate.is_hot(HOT_SAMPLES, self.total_samples) {
            return None;
        }
        self.candidates.remove(&function).map(|candidate| candidate.code)
    }

    pub fn note_kept(&mut self, code: FunctionCode) {
        self.kept.insert((code.binary, code.offset), code);
    }

    /// The function with kept code that holds a file offset, and its extent.
    pub fn kept_at(&self, binary: BinaryId, offset: u64) -> Option<(FunctionId, Range<u64>)> {
        let (_, code) = self.kept.range((binary, 0)..=(binary, offset)).next_back()?;
        let extent = code.offset..code.offset.saturating_add(code.size);
        extent.contains(&offset).then_some((code.function, extent))
    }

    /// The functions that are hot only by the lower bar for a finished run, in the order of their
    /// ids.
    pub fn hot_at_end(&self) -> Vec<FunctionCode> {
        let mut hot: Vec<FunctionCode> = (self.candidates.values())
            .filter(|candidate| candidate.is_hot(HOT_SAMPLES_AT_END, self.total_samples))
            .map(|candidate| candidate.code)
            .collect();
        hot.sort_unstable_by_key(|code| code.function);
        hot
    }
}

impl FunctionCode {
    /// Adds the instructions and their source lines to `new`, unless the file can't be read any
    /// more.
    pub fn keep(&self, binary: &mut Native, tables: &mut SymbolTables, new: &mut Symbols) {
        let Some(bytes) = binary.code(self.offset, self.size) else { return };
        let mut lines = Vec::new();
        if innermost_call(binary, self.offset).source.is_some() {
            for start in instruction_starts(&bytes) {
                let call = innermost_call(binary, self.offset + start);
                let source = call.source.map(|path| tables.source(path, new));
                lines.push(BodyLine { offset: start as u32, source, number: call.line });
            }
        }
        lines.dedup_by_key(|line| (line.source, line.number));
        new.bodies.push((self.function, Body { bytes, lines }));
    }
}

/// The call that has the instruction's own source line, or an empty one if the offset has no name.
fn innermost_call(binary: &mut Native, offset: u64) -> Call {
    binary.find(offset).and_then(|mut symbol| symbol.calls.pop()).unwrap_or_default()
}

/// The index in `code` of each instruction, for this machine's architecture.
fn instruction_starts(code: &[u8]) -> Vec<u64> {
    const ARM64_INSTRUCTION_BYTES: usize = 4;
    if cfg!(target_arch = "x86_64") {
        let decoder = iced_x86::Decoder::new(64, code, iced_x86::DecoderOptions::NONE);
        decoder.into_iter().map(|instruction| instruction.ip()).collect()
    } else {
        (0..code.len() as u64).step_by(ARM64_INSTRUCTION_BYTES).collect()
    }
}
