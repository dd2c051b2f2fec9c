//! Damages the BPF object inside a binary, to show that the tests notice.

use object::{Architecture, Object, ObjectSection, SectionKind};

const INSTRUCTION_BYTES: usize = 8;
/// The first half of a call of a helper. The second half is the helper's number.
const CALL_HELPER: [u8; 4] = [0x85, 0, 0, 0];
/// A number that no kernel gives to a helper.
pub const UNKNOWN_HELPER: u32 = 32_767;

/// Makes every call of a helper in the embedded object call [`UNKNOWN_HELPER`]. The object still
/// parses and relocates, so it is the kernel's verifier that rejects it.
pub fn call_unknown_helpers(binary: &mut [u8]) {
    let mut changed = 0;
    for range in bpf_code(binary) {
        for instruction in binary[range].chunks_exact_mut(INSTRUCTION_BYTES) {
            if instruction.starts_with(&CALL_HELPER) {
                instruction[CALL_HELPER.len()..].copy_from_slice(&UNKNOWN_HELPER.to_le_bytes());
                changed += 1;
            }
        }
    }
    assert!(changed > 0, "the binary holds no BPF object that calls a helper");
}

/// Where the code sections of the embedded BPF objects are, as offsets into the binary.
fn bpf_code(binary: &[u8]) -> Vec<std::ops::Range<usize>> {
    let mut ranges = Vec::new();
    // An embedded object is aligned, so that it can be parsed in place.
    for start in (0..binary.len()).step_by(8) {
        if binary[start] == 0x7f
            && let Ok(object) = object::File::parse(&binary[start..])
            && object.architecture() == Architecture::Bpf
        {
            for section in object.sections().filter(|section| section.kind() == SectionKind::Text) {
                let (offset, size) = section.file_range().unwrap();
                let first = start + offset as usize;
                ranges.push(first..first + size as usize);
            }
        }
    }
    ranges
}
