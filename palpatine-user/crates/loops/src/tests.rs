//! Small functions as GNU as encodes them, with snapshots whose registers the tests compute.

use std::rc::Rc;

use bytemuck::Zeroable;
use palpatine_common::mix;
use palpatine_common::snapshot::Snapshot;
use palpatine_profile::MeasuredLoop;
use proptest::prelude::*;

use crate::chains::Chain;
use crate::decode::Architecture;
use crate::flow::LoopId;
use crate::measure::{Loaded, Object, Observation, Prepared, Process, measure};
use crate::model::Core;
use crate::routine::{Pattern, Routine};

const START: u64 = 0x1000;
const PERIOD: u64 = 1_000_000;
const VECTOR: u64 = 0x1000_0000;
const MATRIX: u64 = 0x2000_0000;

/// The products of a vector with each column of a square matrix.
const COLUMNS_X86_64: [&[u8]; 16] = [
    &[0x45, 0x31, 0xc0],             //    xor    %r8d,%r8d
    &[0x48, 0x89, 0xf0],             // 1: mov    %rsi,%rax
    &[0x4e, 0x8d, 0x0c, 0xc2],       //    lea    (%rdx,%r8,8),%r9
    &[0x4c, 0x8d, 0x14, 0xfe],       //    lea    (%rsi,%rdi,8),%r10
    &[0x66, 0x0f, 0xef, 0xc0],       //    pxor   %xmm0,%xmm0
    &[0xf2, 0x0f, 0x10, 0x08],       // 2: movsd  (%rax),%xmm1
    &[0xf2, 0x41, 0x0f, 0x59, 0x09], //    mulsd  (%r9),%xmm1
    &[0x48, 0x83, 0xc0, 0x08],       //    add    $8,%rax
    &[0x49, 0x01, 0xc9],             //    add    %rcx,%r9
    &[0xf2, 0x0f, 0x58, 0xc1],       //    addsd  %xmm1,%xmm0
    &[0x4c, 0x39, 0xd0],             //    cmp    %r10,%rax
    &[0x75, 0xe7],                   //    jne    2b
    &[0x49, 0xff, 0xc0],             //    inc    %r8
    &[0x49, 0x39, 0xf8],             //    cmp    %rdi,%r8
    &[0x7c, 0xd0],                   //    jl     1b
    &[0xc3],                         //    ret
];
const COLUMNS_ARM64: [u32; 16] = [
    0xd280_0004, //    mov   x4, #0
    0xaa01_03e5, // 1: mov   x5, x1
    0x8b04_0c46, //    add   x6, x2, x4, lsl #3
    0xd280_0007, //    mov   x7, #0
    0x2f00_e400, //    movi  d0, #0
    0xfc40_84a1, // 2: ldr   d1, [x5], #8
    0xfd40_00c2, //    ldr   d2, [x6]
    0x8b03_00c6, //    add   x6, x6, x3
    0x9100_04e7, //    add   x7, x7, #1
    0x1f42_0020, //    fmadd d0, d1, d2, d0
    0xeb00_00ff, //    cmp   x7, x0
    0x54ff_ff41, //    b.ne  2b
    0x9100_0484, //    add   x4, x4, #1
    0xeb00_009f, //    cmp   x4, x0
    0x54ff_fe6b, //    b.lt  1b
    0xd65f_03c0, //    ret
];
/// In both, the inner loop's first instruction, and the one after the matrix's pointer has moved on.
const INNER_HEAD: usize = 5;
const SAMPLED: usize = 9;

fn columns(architecture: Architecture) -> Routine {
    let bytes = match architecture {
        Architecture::X86_64 => COLUMNS_X86_64.concat(),
        Architecture::Arm64 => COLUMNS_ARM64.map(u32::to_le_bytes).concat(),
    };
    Routine::new(architecture, START, &bytes)
}

/// A process with one function, and nothing known of its data.
struct OneFunction(Loaded);

impl Process for OneFunction {
    fn hot_function_start(&mut self, _: u64, _: u64) -> Option<u64> {
        Some(self.0.code.routine.instructions[0].address)
    }

    fn hot_function_at(&mut self, _: u64, _: u64) -> Option<Loaded> {
        Some(self.0.clone())
    }

    fn function_at(&mut self, _: u64, _: u64) -> Option<Loaded> {
        Some(self.0.clone())
    }

    fn object_at(&mut self, _: u64, _: u64) -> Option<Object> {
        None
    }

    fn source_position(&mut self, _: u64, _: u64) -> Option<u64> {
        None
    }
}

/// Measures snapshots that come one period apart. `fill` is given the number of each.
fn measure_loops(routine: Routine, fill: impl Fn(u64, &mut Snapshot)) -> Vec<MeasuredLoop> {
    let observe = |number: u64| {
        let mut snapshot = Snapshot { time: number * PERIOD, ..Snapshot::zeroed() };
        fill(number, &mut snapshot);
        Observation { snapshot: Box::new(snapshot), period: Some(PERIOD), burst: 0 }
    };
    let observations: Vec<Observation> = (0..200).map(observe).collect();
    let mut process = OneFunction(Loaded { code: Rc::new(Prepared::new(routine)), bias: 0 });
    let measured = measure(&Vec::from_iter(&observations), &mut process);
    measured.into_iter().flat_map(|(_, measurement)| measurement.loops).collect()
}

/// Measures [`columns`] on a matrix of `n` by `n`, which is called again and again. `iterations`
/// gives how many have been done at each snapshot.
fn measure_columns(
    architecture: Architecture,
    n: u64,
    iterations: impl Fn(u64) -> u64,
) -> MeasuredLoop {
    let routine = columns(architecture);
    let address = routine.instructions[SAMPLED].address;
    let mut loops = measure_loops(routine, |number, snapshot| {
        let column = iterations(number) / n % n;
        let next_row = iterations(number) % n + 1;
        let in_vector = VECTOR + 8 * next_row;
        let in_matrix = MATRIX + 8 * (n * next_row + column);
        let registers: &[u64] = match architecture {
            Architecture::X86_64 => {
                &[in_vector, MATRIX, 8 * n, 0, VECTOR, n, 0, 0, column, in_matrix, VECTOR + 8 * n]
            }
            Architecture::Arm64 => {
                &[n, VECTOR, MATRIX, 8 * n, column, in_vector, in_matrix, next_row]
            }
        };
        snapshot.address = address;
        snapshot.registers[..registers.len()].copy_from_slice(registers);
    });
    assert_eq!(loops.len(), 1);
    loops.remove(0)
}

#[test]
fn a_nest_is_measured_from_its_outer_counter() {
    for architecture in [Architecture::X86_64, Architecture::Arm64] {
        let measured = measure_columns(architecture, 20_000, |number| number * 700_123);
        assert_eq!(measured.trip_count, Some(20_000.0));
        assert_eq!(measured.footprint, Some(8.0 * 20_000.0 * 20_001.0));
        let strides: Vec<_> =
            measured.accesses.iter().map(|a| (a.stride, &a.outer_strides[..])).collect();
        assert_eq!(strides, [(Some(8), &[0][..]), (Some(160_000), &[8][..])]);
        assert!((measured.rate.unwrap() / 700_123e3 - 1.0).abs() < 0.001, "{measured:?}");
    }
}

#[test]
fn a_counter_that_wraps_between_samples_gives_no_rate() {
    // A call takes 0.9 periods, so the counters seem to creep forwards at a tenth of their speed.
    let creeping = measure_columns(Architecture::X86_64, 500, |number| {
        number * 275_000 + mix(1, number) % 2000
    });
    assert_eq!((creeping.trip_count, creeping.rate), (Some(500.0), None));
    let jumping = measure_columns(Architecture::X86_64, 100, |number| mix(1, number) >> 8);
    assert_eq!((jumping.trip_count, jumping.rate), (Some(100.0), None));
}

#[test]
fn equal_passes_whose_first_turns_are_seldom_sampled_keep_their_length() {
    let bytes = [
        &[0x31, 0xc0][..],               //    xor   %eax,%eax
        &[0x85, 0xf6],                   //    test  %esi,%esi
        &[0x74, 0x03],                   //    je    1f
        &[0x48, 0x8b, 0x02],             //    mov   (%rdx),%rax
        &[0xf2, 0x0f, 0x10, 0x0c, 0x01], // 1: movsd (%rcx,%rax),%xmm1
        &[0x48, 0x83, 0xc0, 0x08],       //    add   $8,%rax
        &[0x48, 0x39, 0xf8],             //    cmp   %rdi,%rax
        &[0x75, 0xf2, 0xc3],             //    jne   1b; ret
    ];
    // The bound is 16 turns from 0, and `done` gives each snapshot's turns from there.
    let trip_count = |done: fn(u64) -> u64| {
        let routine = Routine::new(Architecture::X86_64, START, &bytes.concat());
        let address = routine.instructions[4].address;
        let loops = measure_loops(routine, |number, snapshot| {
            snapshot.address = address;
            snapshot.registers[..6].copy_from_slice(&[8 * done(number), 0, VECTOR, 0, 0, 8 * 16]);
        });
        loops[0].trip_count.unwrap()
    };
    let skewed = trip_count(|number| if number % 50 == 0 { 0 } else { 3 + mix(1, number) % 13 });
    assert_eq!(skewed, 16.0);
    let triangular = trip_count(|number| (mix(1, number) % 16).max(mix(2, number) % 16));
    assert!((9.0..12.0).contains(&triangular), "{triangular}");
}

fn longest_chain(routine: &Routine, id: LoopId) -> Chain {
    let body: Vec<usize> = routine.graph.own_instructions(id).collect();
    Chain::longest(routine, &body, &Core::named("GenuineIntel-6-85-7"))
}

#[test]
fn a_sum_is_a_reduction() {
    for architecture in [Architecture::X86_64, Architecture::Arm64] {
        let routine = columns(architecture);
        let chain = longest_chain(&routine, routine.graph.loop_of(INNER_HEAD).unwrap());
        assert_eq!(
            (chain.cycles, &chain.members[..], chain.is_reduction),
            (4.0, &[SAMPLED][..], true)
        );
    }
}

#[test]
fn a_value_is_followed_through_an_array() {
    let bytes = [
        &[0xf2, 0x0f, 0x10, 0x0f][..],   // 1: movsd (%rdi),%xmm1
        &[0xf2, 0x0f, 0x59, 0xc8],       //    mulsd %xmm0,%xmm1
        &[0xf2, 0x0f, 0x11, 0x4f, 0x08], //    movsd %xmm1,8(%rdi)
        &[0x48, 0x83, 0xc7, 0x08],       //    add   $8,%rdi
        &[0x48, 0x39, 0xf7],             //    cmp   %rsi,%rdi
        &[0x75, 0xea, 0xc3],             //    jne   1b; ret
    ];
    let chain =
        longest_chain(&Routine::new(Architecture::X86_64, START, &bytes.concat()), LoopId::FIRST);
    assert_eq!((chain.cycles, chain.is_stored, chain.is_reduction), (9.0, true, false));
}

#[test]
fn a_list_is_chased() {
    // 1: ldr x0, [x0]; cbnz x0, 1b; ret
    let bytes = [0xf940_0000u32, 0xb5ff_ffe0, 0xd65f_03c0].map(u32::to_le_bytes).concat();
    let routine = Routine::new(Architecture::Arm64, START, &bytes);
    assert_eq!(routine.pattern(0), Some(Pattern::Chased));
    assert_eq!(routine.architecture.disassemble(START, &bytes)[1], "cbnz x0, 0x1000");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: proptest::test_runner::RngSeed::Fixed(14),
        ..ProptestConfig::default()
    })]

    /// Random bytes seldom make a loop, so these are real ones with some bytes changed.
    #[test]
    fn no_code_and_no_registers_cause_a_panic(
        is_arm64: bool,
        changes in prop::collection::vec((0..52usize, any::<u8>()), 0..6),
        values in prop::collection::vec(prop_oneof![0..9u64, any::<u64>(), Just(1 << 63), Just(u64::MAX)], 7),
    ) {
        let architecture = if is_arm64 { Architecture::Arm64 } else { Architecture::X86_64 };
        let mut bytes = if is_arm64 { COLUMNS_ARM64.map(u32::to_le_bytes).concat() } else { COLUMNS_X86_64.concat() };
        for (at, byte) in changes {
            bytes[at] = byte;
        }
        let routine = Routine::new(architecture, START, &bytes);
        prop_assert_eq!(architecture.disassemble(START, &bytes).len(), routine.instructions.len());
        let addresses: Vec<u64> = routine.instructions.iter().map(|instruction| instruction.address).collect();
        let loops = measure_loops(routine, |number, snapshot| {
            snapshot.address = addresses[number as usize % addresses.len()];
            snapshot.tid = number as u32 % 2;
            for (index, register) in (0..).zip(&mut snapshot.registers) {
                *register = values[mix(number / 4, index) as usize % values.len()];
            }
        });
        for figure in loops.iter().flat_map(|found| [found.trip_count, found.rate, found.footprint]).flatten() {
            prop_assert!(figure.is_finite() && figure >= 0.0, "{loops:?}");
        }
    }
}

#[test]
fn a_loop_in_a_cycle_with_two_entries_is_not_counted_by_the_loop_around_that() {
    let code = |second_entry: [u8; 2]| {
        let instructions: [&[u8]; 11] = [
            &[0x85, 0xff], // 1: test %edi,%edi
            &second_entry, //    je   4f, or nothing
            &[0x31, 0xc0], // 2: xor  %eax,%eax
            &[0xff, 0xc0], // 3: inc  %eax
            &[0x39, 0xf8], //    cmp  %edi,%eax
            &[0x75, 0xfa], //    jne  3b
            &[0xff, 0xce], // 4: dec  %esi
            &[0x75, 0xf4], //    jne  2b
            &[0xff, 0xca], //    dec  %edx
            &[0x75, 0xec], //    jne  1b
            &[0xc3],
        ];
        let routine = Routine::new(Architecture::X86_64, START, &instructions.concat());
        routine.is_loop_unconditional(routine.graph.loop_of(3).unwrap())
    };
    assert_eq!([code([0x66, 0x90]), code([0x74, 0x08])], [true, false]);
}
