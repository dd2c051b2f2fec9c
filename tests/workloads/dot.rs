//! Repeats a dot product through iterators, and prints what is true of that loop.

use std::hint::black_box;

#[inline(never)]
fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The nanoseconds that this thread has run for.
fn cpu_time() -> f64 {
    unsafe extern "C" {
        fn clock() -> i64;
    }
    1e3 * unsafe { clock() } as f64
}

fn main() {
    let n: usize = std::env::args().nth(1).unwrap().parse().unwrap();
    let a = vec![1.0; n];
    let b = vec![1e-3; n];
    let calls = 400_000_000 / n;
    let start = cpu_time();
    for _ in 0..calls {
        black_box(dot(black_box(&a), black_box(&b)));
    }
    let rate = 1e9 * (calls * n) as f64 / (cpu_time() - start);
    println!(
        r#"{{"trip_count": {n}, "stride_bytes": 4, "footprint_bytes": {}, "iterations_per_s": {rate}}}"#,
        8 * n
    );
}
