//! The program that `cargo xtask fuzz` builds. `FUZZ_TARGET` chooses what it runs.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<String> =
    LazyLock::new(|| std::env::var("FUZZ_TARGET").unwrap_or_default());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| palpatine::fuzz::run(&TARGET, bytes));
