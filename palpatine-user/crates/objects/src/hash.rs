//! The hash from which the ids of binaries are made.

use palpatine_common::mix;

/// Folds `bytes` into `seed`. Recordings and databases store ids that come from it, and compare
/// them across hosts and versions, so its results must never change.
pub fn hash_bytes(seed: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(seed, |hash, byte| mix(hash, u64::from(*byte)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_ids_stay_the_same() {
        assert_eq!(super::hash_bytes(1, b"libc.so.6"), 0x67da_5663_093f_5bd6);
    }
}
