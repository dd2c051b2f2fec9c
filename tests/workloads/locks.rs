//! `hog` holds `LEDGER` for 4 ms at a time while `visit` wants it. It prints the nanoseconds that
//! `visit` waited.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

static LEDGER: Mutex<u32> = Mutex::new(0);
const ROUNDS: u32 = 100;

#[inline(never)]
fn hog() {
    for _ in 0..ROUNDS {
        let mut rounds = LEDGER.lock().unwrap();
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(4) {}
        *rounds += 1;
        drop(rounds);
        thread::sleep(Duration::from_millis(1));
    }
}

#[inline(never)]
fn visit() -> Duration {
    let mut waited = Duration::ZERO;
    loop {
        let start = Instant::now();
        let rounds = *LEDGER.lock().unwrap();
        waited += start.elapsed();
        if rounds == ROUNDS {
            return waited;
        }
        thread::sleep(Duration::from_micros(500));
    }
}

fn main() {
    let (holder, waiter) = (thread::spawn(hog), thread::spawn(visit));
    holder.join().unwrap();
    println!("{}", waiter.join().unwrap().as_nanos());
}
