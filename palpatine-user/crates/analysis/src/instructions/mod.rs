//! Hot functions instruction by instruction, from the code that the recording holds.

mod arm64;
mod loops;
#[cfg(test)]
mod tests;
mod x86_64;

use rustc_hash::FxHashMap;

pub use self::loops::{Loop, Stride};
use super::table::{Cost, by_stack};
use palpatine_profile::{Profile, Segment};

#[derive(Clone, Copy, PartialEq, Eq, Debug, PartialOrd, Ord)]
pub enum Class {
    ScalarFloat,
    PackedFloat,
    /// Also square roots, of any type.
    Division,
    X87,
    Memory,
    Branch,
    Call,
    /// A hint that the thread is waiting.
    Spin,
    Other,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::ScalarFloat => "scalar FP",
            Self::PackedFloat => "packed FP",
            Self::Division => "division",
            Self::X87 => "x87",
            Self::Memory => "memory",
            Self::Branch => "branch",
            Self::Call => "call",
            Self::Spin => "spin",
            Self::Other => "other",
        }
    }
}

/// A sum of general registers, each times a factor, plus a constant.
#[derive(Clone, Default, Debug)]
struct Sum {
    terms: Vec<(u8, i64)>,
    constant: i64,
}

/// What a general register is set to.
#[derive(Clone, Debug)]
enum Value {
    Sum(Sum),
    Product(u8, u8),
    /// Whatever the instruction loads.
    Loaded,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: u64,
    pub text: String,
    pub class: Class,
    /// Floating-point values that it computes at once.
    pub lanes: u32,
    /// Where it may jump to.
    pub target: Option<u64>,
    /// Whether the next instruction can follow it.
    falls_through: bool,
    /// The address and the bytes that it loads or stores.
    access: Option<(Sum, u32)>,
    writes: Vec<(u8, Value)>,
    /// An index of the profile's sources, or none; and a line.
    pub source: Option<palpatine_profile::SourceId>,
    pub line: u32,
    /// For each event, of the samples that point at it.
    pub self_cost: crate::table::Costs,
}

impl Instruction {
    fn new(address: u64, text: String, class: Class) -> Self {
        Self {
            address,
            text,
            class,
            lanes: 0,
            target: None,
            falls_through: true,
            access: None,
            writes: Vec::new(),
            source: None,
            line: 0,
            self_cost: Default::default(),
        }
    }

    /// Of the first event.
    pub fn weight(&self) -> f64 {
        self.self_cost.first().map_or(0.0, |cost| cost.weight as f64)
    }
}

/// `arch` is as Rust names it. Code for another one gives nothing.
pub fn decode(arch: &str, address: u64, bytes: &[u8]) -> Vec<Instruction> {
    match arch {
        "x86_64" => x86_64::decode(address, bytes),
        "aarch64" => arm64::decode(address, bytes),
        _ => Vec::new(),
    }
}

pub struct Annotated {
    pub function: palpatine_profile::FunctionId,
    /// For each event, with what is inlined into the function.
    pub self_cost: crate::table::Costs,
    pub instructions: Vec<Instruction>,
    /// The innermost loops that have samples, hottest first.
    pub loops: Vec<Loop>,
}

/// A function that has samples in its own code, with those by file offset.
pub struct Hot {
    pub function: palpatine_profile::FunctionId,
    pub self_cost: crate::table::Costs,
    by_offset: FxHashMap<u64, Vec<Cost>>,
}

/// By falling cost.
pub fn hot_functions(profile: &Profile) -> Vec<Hot> {
    let (code, none) = (&profile.code, vec![Cost::default(); profile.meta.events.len()]);
    let mut functions: FxHashMap<palpatine_profile::FunctionId, Hot> = FxHashMap::default();
    for crate::table::StackCost { stack, event, cost } in by_stack(&profile.data.samples) {
        let Some(leaf) = code.stack(stack).next() else { continue };
        let Some(function) = code.lines[leaf].last().map(|line| line.function) else {
            continue;
        };
        let hot = functions.entry(function).or_insert_with(|| Hot {
            function,
            self_cost: none.clone().into(),
            by_offset: FxHashMap::default(),
        });
        hot.self_cost[event] += cost;
        hot.by_offset.entry(code.frames[leaf].offset).or_insert_with(|| none.clone())
            [event.index()] += cost;
    }
    let mut functions: Vec<Hot> = functions.into_values().collect();
    functions.sort_by_key(|hot| {
        (std::cmp::Reverse(hot.self_cost[palpatine_profile::EventId::FIRST].weight), hot.function)
    });
    functions
}

impl Hot {
    /// `None` if the recording doesn't hold its code.
    pub fn annotate(&self, profile: &Profile) -> Option<Annotated> {
        let code = &profile.code;
        let (body, start) =
            (code.bodies.get(&self.function)?, code.functions[self.function].offset);
        let address = Segment::address_of(&code.binary_of(self.function)?.segments, start)?;
        let mut instructions = decode(profile.meta.labels.get("arch")?, address, &body.bytes);
        for instruction in &mut instructions {
            let into = instruction.address.wrapping_sub(address);
            let place = body
                .lines
                .partition_point(|line| u64::from(line.offset) <= into)
                .checked_sub(1)
                .map(|at| body.lines[at]);
            (instruction.source, instruction.line) =
                place.map_or((None, 0), |line| (line.source, line.number));
            instruction.self_cost = vec![Cost::default(); self.self_cost.len()].into();
        }
        for (offset, costs) in &self.by_offset {
            let holder = instructions.partition_point(|instruction| {
                instruction.address.wrapping_sub(address) <= offset.wrapping_sub(start)
            });
            instructions
                .get_mut(holder.checked_sub(1)?)?
                .self_cost
                .iter_mut()
                .zip(costs)
                .for_each(|(own, cost)| *own += *cost);
        }
        let loops = loops::find(&instructions);
        Some(Annotated {
            function: self.function,
            self_cost: self.self_cost.clone(),
            instructions,
            loops,
        })
    }
}

pub struct ClassShare {
    pub class: Class,
    pub share: f64,
}

impl Annotated {
    /// The first event's weight that each instruction is to blame for. An interrupt is taken once
    /// the slow instruction has retired, so a sample mostly points at the one after it.
    pub fn blamed(&self, at: usize) -> f64 {
        let after = [at + 1].into_iter().chain(
            self.loops.iter().filter(|hot| hot.body.end == at + 1).map(|hot| hot.body.start),
        );
        after
            .chain([at])
            .filter(|sampled| self.culprit(*sampled) == Some(at))
            .map(|sampled| self.instructions[sampled].weight())
            .sum()
    }

    fn culprit(&self, sampled: usize) -> Option<usize> {
        // A division is slow enough to be interrupted itself.
        if self.instructions.get(sampled)?.class == Class::Division {
            return Some(sampled);
        }
        let last_of_loop = self
            .loops
            .iter()
            .find(|hot| hot.body.start == sampled && hot.body.len() > 1)
            .map(|hot| hot.body.end - 1);
        last_of_loop
            .or(sampled.checked_sub(1).filter(|before| self.instructions[*before].falls_through))
            .or(Some(sampled))
    }

    /// The blame of each class, largest first.
    pub fn mix(&self) -> Vec<ClassShare> {
        let mut classes = std::collections::BTreeMap::<Class, f64>::new();
        (0..self.instructions.len()).for_each(|at| {
            *classes.entry(self.instructions[at].class).or_default() += self.blamed(at)
        });
        let mut mix: Vec<_> = classes.into_iter().filter(|class| class.1 != 0.0).collect();
        mix.sort_by(|a, b| b.1.total_cmp(&a.1));
        mix.into_iter()
            .map(|(class, weight)| ClassShare { class, share: self.share(weight) })
            .collect()
    }

    pub fn share(&self, weight: f64) -> f64 {
        weight / self.self_cost[palpatine_profile::EventId::FIRST].weight.max(1) as f64
    }

    /// Floating-point operations in packed instructions, and in all. It is an estimate, in no unit:
    /// a block's samples over its length stand for how often it ran.
    pub fn operations(&self) -> [f64; 2] {
        let targets: std::collections::BTreeSet<u64> =
            self.instructions.iter().filter_map(|instruction| instruction.target).collect();
        let blocks = self.instructions.chunk_by(|a, b| {
            a.target.is_none() && a.falls_through && !targets.contains(&b.address)
        });
        blocks.fold([0.0; 2], |[packed, all], block| {
            let runs = block.iter().map(Instruction::weight).sum::<f64>() / block.len() as f64;
            let lanes = |least| {
                f64::from(
                    block
                        .iter()
                        .map(|instruction| instruction.lanes)
                        .filter(|lanes| *lanes >= least)
                        .sum::<u32>(),
                )
            };
            [packed + runs * lanes(2), all + runs * lanes(1)]
        })
    }
}

/// The estimated share of floating-point operations that are packed, if there are any.
pub fn vectorization<'a>(functions: impl IntoIterator<Item = &'a Annotated>) -> Option<f64> {
    let (mut packed, mut all, mut weight) = (0.0, 0.0, 0.0);
    for function in functions {
        let [own_packed, own_all] = function.operations();
        (packed, all, weight) = (
            packed + own_packed,
            all + own_all,
            weight + function.self_cost[palpatine_profile::EventId::FIRST].weight as f64,
        );
    }
    (all > 0.02 * weight).then(|| packed / all)
}
