//! Answers the questions that measuring asks of a process, from its layouts and its binaries.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use palpatine_loops::decode::Architecture;
use palpatine_loops::measure::{Loaded, Object, Prepared, Process};
use palpatine_loops::routine::Routine;
use palpatine_objects::elf::Variables;
use palpatine_objects::symbols::Symbolizer;
use palpatine_profile::{BinaryId, FunctionId, demangle};
use rustc_hash::FxHashMap;

use super::observations::{CodeMapping, Layout, Observed};

/// The bytes of the largest function that is measured, and of all that are kept analysed.
const LARGEST_FUNCTION: u64 = 64 << 10;
const MOST_ANALYSED: u64 = 256 << 10;

/// A function that has been looked at.
struct Analysed {
    /// The file offset after its last byte.
    end: u64,
    /// `None` if it is too large or can't be read.
    code: Option<Rc<Prepared>>,
}

/// What has been learnt of the binaries, which holds for every process.
pub struct Knowledge {
    architecture: Architecture,
    /// By the file offset of their first instruction.
    functions: BTreeMap<(BinaryId, u64), Analysed>,
    analysed_bytes: u64,
    variables: FxHashMap<BinaryId, Variables>,
}

impl Knowledge {
    pub fn new(architecture: Architecture) -> Self {
        Self {
            architecture,
            functions: BTreeMap::new(),
            analysed_bytes: 0,
            variables: FxHashMap::default(),
        }
    }

    /// Forgets all if it has grown large. What is still hot will be analysed again.
    pub fn trim(&mut self) {
        if self.analysed_bytes > MOST_ANALYSED {
            *self = Self::new(self.architecture);
        }
    }

    fn known(&self, binary: BinaryId, offset: u64) -> Option<&Analysed> {
        let (_, before) = self.functions.range((binary, 0)..=(binary, offset)).next_back()?;
        (offset < before.end).then_some(before)
    }

    fn analyse(&mut self, mapping: &CodeMapping, extent: Range<u64>, symbolizer: &mut Symbolizer) {
        let size = extent.end - extent.start;
        let bytes =
            (size <= LARGEST_FUNCTION).then(|| symbolizer.code(mapping.binary, &extent)).flatten();
        let code = bytes.zip(mapping.elf.address_of(extent.start)).map(|(bytes, address)| {
            Rc::new(Prepared::new(Routine::new(self.architecture, address, &bytes)))
        });
        self.analysed_bytes += if code.is_some() { size } else { 1 };
        self.functions.insert((mapping.binary, extent.start), Analysed { end: extent.end, code });
    }
}

/// One process, as its batches of one window have seen it.
pub struct Inspector<'a> {
    pub batches: &'a [&'a Observed],
    pub symbolizer: &'a mut Symbolizer,
    pub knowledge: &'a mut Knowledge,
    /// The objects that were found, by their last address, with the layout that they are of.
    pub objects: BTreeMap<(usize, u64), Object>,
}

impl<'a> Inspector<'a> {
    /// The index of the batch that holds a time.
    fn batch_at(&self, time: u64) -> usize {
        let has_begun = |batch: &&Observed| batch.observations[0].snapshot.time <= time;
        self.batches.partition_point(has_begun).saturating_sub(1)
    }

    fn layout_at(&self, time: u64) -> &'a Layout {
        &self.batches[self.batch_at(time)].layout
    }

    /// The last mapping of code that starts at or below an address.
    fn code_below(&self, address: u64, time: u64) -> Option<&'a CodeMapping> {
        let code = &self.layout_at(time).code;
        code[..code.partition_point(|mapping| mapping.addresses.start <= address)].last()
    }

    /// The mapping that holds some code, and the code's file offset.
    fn locate(&self, address: u64, time: u64) -> Option<(&'a CodeMapping, u64)> {
        let mapping = self.code_below(address, time).filter(|m| m.addresses.contains(&address))?;
        Some((mapping, mapping.offset + (address - mapping.addresses.start)))
    }

    /// The recording's id for a hot function, and the compiler that made it if `wants_producer`.
    pub fn identify(
        &mut self,
        function: &Loaded,
        time: u64,
        wants_producer: bool,
    ) -> Option<(FunctionId, String)> {
        let start = function.code.routine.instructions.first()?.address.wrapping_add(function.bias);
        let (mapping, offset) = self.locate(start, time)?;
        let (id, _) = self.symbolizer.kept_function(mapping.binary, offset)?;
        let producer = wants_producer.then(|| self.symbolizer.producer(mapping.binary, offset));
        Some((id, producer.flatten().unwrap_or_default()))
    }

    /// A binary's variables come after its code, and before the next binary's.
    fn variable_at(&mut self, address: u64, time: u64) -> Option<Object> {
        let CodeMapping { bias, binary, elf, .. } = self.code_below(address, time)?;
        let own_address = Some(address.wrapping_sub(*bias)).filter(|own| *own < elf.memory_end)?;
        let variables =
            self.knowledge.variables.entry(*binary).or_insert_with(|| Variables::of(elf));
        let (addresses, symbol) = variables.find(own_address)?;
        Some(Object {
            name: demangle(&symbol).into(),
            addresses: addresses.start.wrapping_add(*bias)..addresses.end.wrapping_add(*bias),
            is_single: true,
        })
    }
}

impl Process for Inspector<'_> {
    fn hot_function_start(&mut self, address: u64, time: u64) -> Option<u64> {
        let (mapping, offset) = self.locate(address, time)?;
        let (_, extent) = self.symbolizer.kept_function(mapping.binary, offset)?;
        Some(address - (offset - extent.start))
    }

    fn hot_function_at(&mut self, address: u64, time: u64) -> Option<Loaded> {
        let (mapping, offset) = self.locate(address, time)?;
        let (_, extent) = self.symbolizer.kept_function(mapping.binary, offset)?;
        if self.knowledge.known(mapping.binary, offset).is_none() {
            self.knowledge.analyse(mapping, extent, self.symbolizer);
        }
        let code = self.knowledge.known(mapping.binary, offset)?.code.clone()?;
        Some(Loaded { code, bias: mapping.bias })
    }

    fn function_at(&mut self, address: u64, time: u64) -> Option<Loaded> {
        let (mapping, offset) = self.locate(address, time)?;
        if self.knowledge.known(mapping.binary, offset).is_none() {
            let extent = self.symbolizer.function_extent(mapping.binary, offset);
            // An address without a function is remembered as one of a byte, which has no loops.
            let extent =
                extent.filter(|extent| extent.contains(&offset)).unwrap_or(offset..offset + 1);
            self.knowledge.analyse(mapping, extent, self.symbolizer);
        }
        let code = self.knowledge.known(mapping.binary, offset)?.code.clone()?;
        Some(Loaded { code, bias: mapping.bias })
    }

    fn object_at(&mut self, address: u64, time: u64) -> Option<Object> {
        let batch = self.batch_at(time);
        let next = self.objects.range((batch, address)..=(batch, u64::MAX)).next();
        if let Some((_, known)) = next.filter(|(_, known)| known.addresses.contains(&address)) {
            return Some(known.clone());
        }
        if let Some(variable) = self.variable_at(address, time) {
            self.objects.insert((batch, variable.addresses.end.wrapping_sub(1)), variable.clone());
            return Some(variable);
        }
        let mapping = self.layout_at(time).data.find(address)?;
        let object = Object {
            name: mapping.name().into(),
            addresses: mapping.addresses.clone(),
            is_single: mapping.is_single(),
        };
        // A mapping of a binary's own data has variables in it, which must still be looked for.
        let is_static = self.code_below(address, time).is_some_and(|code| {
            mapping.addresses.start.wrapping_sub(code.bias) < code.elf.memory_end
        });
        if !is_static {
            self.objects.insert((batch, object.addresses.end - 1), object.clone());
        }
        Some(object)
    }

    fn source_position(&mut self, address: u64, time: u64) -> Option<u64> {
        let (mapping, offset) = self.locate(address, time)?;
        let (line, column) = self.symbolizer.line_and_column(mapping.binary, offset)?;
        Some(u64::from(line) << 16 | u64::from(column))
    }
}
