//! Runs every runtime's decoders on arbitrary memory, for the fuzzer and for a test.

use palpatine_common::runtimes::generated::{Origin, Sighting};
use palpatine_common::unwind::Cursor;

use super::{Fetcher, Memory, RUNTIMES};

/// Memory in which the same bytes come again and again, so that every pointer leads somewhere.
struct Repeated<'a>(&'a [u8]);

impl Memory for Repeated<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let Some(start) = address.checked_rem(self.0.len() as u64) else { return false };
        let Some(bytes) = self.0[start as usize..].get(..into.len()) else { return false };
        into.copy_from_slice(bytes);
        true
    }
}

/// Has every decoder take the bytes for a process's memory, and their start for a sighting and a stack.
pub fn decode_anything(bytes: &[u8]) {
    let memory = Repeated(bytes);
    let Some(start) = (&memory as &dyn Memory).bytes(0, size_of::<Sighting>()) else { return };
    let sighting: Sighting = bytemuck::pod_read_unaligned(&start);
    for mut decoder in RUNTIMES.iter().flat_map(|runtime| runtime.decoders(&memory)) {
        let mut cursor = Cursor::new(sighting.address, [sighting.hint; 16]);
        let mut stack = |address| (&memory as &dyn Memory).word(address);
        let mut found = sighting;
        decoder.step(
            &mut cursor,
            Origin::Generated,
            &mut Fetcher::new(&memory, &mut stack),
            &mut found,
        );
        for sighting in [sighting, found] {
            if let Some(code) = decoder.read_code(&sighting, &memory) {
                code.calls_at(sighting.position);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use palpatine_common::mix;

    /// Most words are small numbers or pointers, so that the decoders get some way into them.
    #[test]
    fn no_memory_makes_a_decoder_panic_or_hang() {
        for seed in 0..3000 {
            let word = |index: u64| {
                let random = mix(mix(seed, index), 1);
                let small = random >> 40 & 0x1ff;
                [
                    small,
                    small & 7,
                    small << 3 | 1,
                    small << 3,
                    small << 32,
                    u64::MAX - small,
                    random,
                    0,
                ][random as usize % 8]
            };
            let bytes: Vec<u8> = (0..512).flat_map(|index| word(index).to_le_bytes()).collect();
            super::decode_anything(&bytes);
        }
    }
}
