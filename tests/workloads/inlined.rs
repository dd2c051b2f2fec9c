// Spends its time in a function that is inlined into another.
mod mesh {
    #[inline(always)]
    fn relax(state: u64) -> u64 {
        (state ^ (state >> 7)) % 1_000_000_007 * 31 + 1 // HOT
    }

    #[inline(never)]
    pub fn step(mut state: u64) -> u64 {
        for _ in 0..60_000_000 {
            state = relax(state);
        }
        state
    }
}

fn main() {
    println!("{}", mesh::step(std::env::args().count() as u64));
}
