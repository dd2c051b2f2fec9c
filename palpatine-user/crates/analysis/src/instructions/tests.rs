//! The inner loop of a naive matrix product, as GNU as encodes it.

use proptest::prelude::*;

use super::hot::decode;
use super::*;
use crate::table::{Cost, Costs};

fn one_sample() -> Costs {
    vec![Cost { weight: 1, ..Cost::default() }].into()
}

/// Decodes `bytes`, and checks their classes and the strides in their only loop.
fn check(arch: &str, bytes: &[u8], classes: &[Class], strides: &[Stride]) -> Vec<Instruction> {
    let mut instructions = decode(arch, 0x1000, bytes);
    assert_eq!(
        instructions.iter().map(|instruction| instruction.class).collect::<Vec<_>>(),
        classes,
        "{instructions:#?}"
    );
    instructions[1].self_cost = one_sample();
    let [found] = &loops::innermost(&instructions)[..] else { panic!("{instructions:#?}") };
    assert_eq!(found.accesses.iter().map(|access| access.stride).collect::<Vec<_>>(), strides);
    instructions
}

#[test]
fn x86_64() {
    use Class::*;
    let bytes = [
        &[0xf2, 0x0f, 0x10, 0x00][..],   // movsd (%rax),%xmm0
        &[0xf2, 0x0f, 0x59, 0x02],       // mulsd (%rdx),%xmm0
        &[0x48, 0x83, 0xc0, 0x08],       // add $8,%rax
        &[0x48, 0x01, 0xca],             // add %rcx,%rdx
        &[0xc5, 0xfd, 0x58, 0xc1],       // vaddpd %ymm1,%ymm0,%ymm0
        &[0x75, 0xeb],                   // jne back
        &[0xf2, 0x0f, 0x51, 0xc0],       // sqrtsd %xmm0,%xmm0
        &[0xde, 0xc1, 0xf3, 0x90, 0xc3], // faddp; pause; ret
    ];
    let classes =
        [Memory, ScalarFloat, Other, Other, PackedFloat, Branch, Division, X87, Spin, Call];
    let instructions =
        check("x86_64", &bytes.concat(), &classes, &[Stride::Bytes(8), Stride::Variable]);
    assert_eq!((&*instructions[1].text, instructions[4].lanes), ("mulsd  (%rdx),%xmm0", 4));
}

#[test]
fn arm64() {
    use Class::*;
    let words = [
        0xfc40_8401u32, // ldr d1, [x0], #8
        0xfd40_0022,    // ldr d2, [x1]
        0x8b02_0021,    // add x1, x1, x2
        0x1f42_0020,    // fmadd d0, d1, d2, d0
        0x4e62_cc20,    // fmla v0.2d, v1.2d, v2.2d
        0x54ff_ff61,    // b.ne back
        0x1e61_1800,    // fdiv d0, d0, d1
        0xd65f_03c0,    // ret
    ];
    let classes = [Memory, Memory, Other, ScalarFloat, PackedFloat, Branch, Division, Call];
    let instructions = check(
        "aarch64",
        &words.map(u32::to_le_bytes).concat(),
        &classes,
        &[Stride::Bytes(8), Stride::Variable],
    );
    assert_eq!((&*instructions[5].text, instructions[4].lanes), ("b.ne 0x1000", 2));
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(100))]
    #[test]
    fn any_bytes_decode_in_order(
        bytes in prop::collection::vec(any::<u8>(), 4..2000),
        arch in prop::sample::select(&["x86_64", "aarch64"]),
    ) {
        let mut instructions = decode(arch, 0, &bytes);
        for instruction in &mut instructions {
            instruction.self_cost = one_sample();
        }
        prop_assert!(instructions.is_sorted_by(|a, b| a.address < b.address));
        for found in loops::innermost(&instructions) {
            prop_assert_eq!(found.weight, found.body.len() as f64);
        }
    }
}
