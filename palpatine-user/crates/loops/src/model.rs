//! A small model of a core: how long each operation takes, and how many it can start in a cycle.
//!
//! It gives a floor, for data that is in the first cache and branches that are predicted. The
//! figures are the vendors' published ones, rounded. Latencies that were measured replace them.

use palpatine_profile::Machine;

use crate::instruction::{Flow, Instruction, Operation};

/// One design of core. Latencies are in cycles.
#[derive(Clone, Copy, Debug)]
pub struct Core {
    /// How many instructions, loads, stores and floating-point operations it can start in a cycle.
    pub width: f64,
    pub loads: f64,
    pub stores: f64,
    pub float_units: f64,
    pub add: f64,
    pub multiply: f64,
    pub multiply_add: f64,
    /// For double precision.
    pub divide: f64,
    /// The cycles that a division in double precision keeps the divider busy.
    pub divide_interval: f64,
    /// The bytes that the divider works on at once.
    pub divider_bytes: u32,
    pub integer_divide: f64,
}

const SKYLAKE: Core = Core {
    width: 4.0,
    loads: 2.0,
    stores: 1.0,
    float_units: 2.0,
    add: 4.0,
    multiply: 4.0,
    multiply_add: 4.0,
    divide: 14.0,
    divide_interval: 4.0,
    divider_bytes: 16,
    integer_divide: 32.0,
};
const ICE_LAKE: Core = Core { width: 5.0, stores: 2.0, integer_divide: 14.0, ..SKYLAKE };
const GOLDEN_COVE: Core = Core { width: 6.0, loads: 3.0, float_units: 3.0, add: 2.0, ..ICE_LAKE };
const ZEN_2: Core = Core {
    width: 5.0,
    float_units: 4.0,
    add: 3.0,
    multiply: 3.0,
    multiply_add: 5.0,
    divide: 13.0,
    divide_interval: 4.5,
    divider_bytes: 32,
    integer_divide: 24.0,
    ..SKYLAKE
};
const ZEN_3: Core =
    Core { width: 6.0, loads: 3.0, stores: 2.0, multiply_add: 4.0, integer_divide: 12.0, ..ZEN_2 };
const NEOVERSE_N: Core = Core {
    add: 2.0,
    multiply: 3.0,
    divide: 15.0,
    divide_interval: 7.0,
    divider_bytes: 8,
    integer_divide: 12.0,
    ..SKYLAKE
};
const NEOVERSE_V: Core =
    Core { width: 8.0, loads: 3.0, stores: 2.0, float_units: 4.0, ..NEOVERSE_N };
/// Stands for any core where the machine isn't known. Its divider takes the widest vector at once.
pub(crate) const WIDE_CORE: Core = Core { divider_bytes: 64, ..GOLDEN_COVE };

/// The cycles of a load from the first cache, and of one that takes its value from a recent store.
pub const LOAD_LATENCY: f64 = 5.0;

/// The part of a core that a loop keeps busiest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    FrontEnd,
    Loads,
    Stores,
    FloatingPoint,
    Divider,
}

/// How fast a core can get through some instructions if none has to wait for another.
#[derive(Clone, Copy, Debug)]
pub struct Throughput {
    pub cycles: f64,
    pub unit: Unit,
}

impl Core {
    /// The model for a recording's machine. A design that isn't known gets its vendor's newest.
    pub fn of(machine: &Machine) -> Self {
        let mut core = Self::named(&machine.cpu_id);
        if let Some(ceilings) = &machine.ceilings {
            core.add = ceilings.add_cycles.round().clamp(1.0, 10.0);
            core.divide = ceilings.divide_cycles.round().clamp(4.0, 60.0);
        }
        core
    }

    /// `cpu_id` is as in `GenuineIntel-6-85-7` or `0x41-0xd0c`.
    pub fn named(cpu_id: &str) -> Self {
        let fields: Vec<&str> = cpu_id.split('-').collect();
        let number = |index: usize| fields.get(index).and_then(|field| field.parse::<u32>().ok());
        match (fields[0], number(1), number(2)) {
            ("GenuineIntel", Some(6), Some(106 | 108 | 125 | 126 | 140 | 141 | 167)) => ICE_LAKE,
            ("GenuineIntel", Some(6), Some(..=142 | 158 | 165 | 166)) => SKYLAKE,
            ("AuthenticAMD" | "HygonGenuine", Some(..=24), _) => ZEN_2,
            ("AuthenticAMD", ..) => ZEN_3,
            ("0x41", ..) if matches!(fields.get(1), Some(&("0xd40" | "0xd4f" | "0xd84"))) => {
                NEOVERSE_V
            }
            (implementer, ..) if implementer.starts_with("0x") => NEOVERSE_N,
            _ => GOLDEN_COVE,
        }
    }

    /// The cycles from an instruction's inputs to its result, without any load.
    pub fn latency(&self, instruction: &Instruction) -> f64 {
        match instruction.operation {
            Operation::Move => 0.0,
            Operation::Integer | Operation::VectorInteger | Operation::Shuffle => 1.0,
            Operation::IntegerMultiply | Operation::X87 => 3.0,
            Operation::IntegerDivide => self.integer_divide,
            Operation::FloatAdd => self.add,
            Operation::FloatMultiply | Operation::FloatExtreme | Operation::FloatOther => {
                self.multiply
            }
            Operation::MultiplyAdd => self.multiply_add,
            Operation::FloatDivide | Operation::SquareRoot => {
                self.divide * division_scale(instruction)
            }
            Operation::Pause | Operation::Unknown => 1.0,
        }
    }

    /// The cycles that an instruction keeps the divider busy.
    pub fn divider_cycles(&self, instruction: &Instruction) -> f64 {
        match instruction.operation {
            Operation::IntegerDivide => self.integer_divide / 2.0,
            Operation::FloatDivide | Operation::SquareRoot => {
                let parts =
                    (instruction.lanes * instruction.element_bytes).div_ceil(self.divider_bytes);
                self.divide_interval * division_scale(instruction) * f64::from(parts.max(1))
            }
            _ => 0.0,
        }
    }

    /// The busiest unit decides. No loop turns more than once a cycle.
    pub fn throughput<'a>(
        &self,
        instructions: impl Iterator<Item = &'a Instruction> + Clone,
    ) -> Throughput {
        let count = |is_counted: fn(&Instruction) -> bool| {
            instructions.clone().filter(|instruction| is_counted(instruction)).count() as f64
        };
        // A conditional branch is issued together with its comparison.
        let issued = count(|i| !matches!(i.flow, Flow::Branch { .. }));
        let gathered =
            instructions.clone().filter_map(|i| i.access.as_ref()).filter(|a| a.is_gather);
        let float = count(|i| i.operation.is_float() || i.operation == Operation::FloatOther);
        let demands = [
            (Unit::Divider, instructions.clone().map(|i| self.divider_cycles(i)).sum()),
            (Unit::FloatingPoint, float / self.float_units),
            (Unit::Loads, (count(Instruction::loads) + 4.0 * gathered.count() as f64) / self.loads),
            (Unit::Stores, count(Instruction::stores) / self.stores),
            (Unit::FrontEnd, (issued / self.width).max(1.0)),
        ];
        let busiest = demands.into_iter().reduce(|a, b| if b.1 > a.1 { b } else { a });
        let (unit, cycles) = busiest.unwrap_or((Unit::FrontEnd, 1.0));
        Throughput { cycles, unit }
    }
}

/// A division's time against one in double precision.
fn division_scale(instruction: &Instruction) -> f64 {
    let for_precision = if instruction.element_bytes == 4 { 0.75 } else { 1.0 };
    let for_operation = if instruction.operation == Operation::SquareRoot { 1.4 } else { 1.0 };
    for_precision * for_operation
}
