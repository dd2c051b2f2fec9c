//! The project's own tasks: `cargo xtask TASK`.

mod bench;
mod debian;
mod ebpf;
mod shell;
mod test;
mod tools;
mod vm;

use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Install what the tests need, and run them
    Test {
        /// Also run the slow checks
        #[arg(long)]
        all: bool,
    },
    /// Only install what the tests need
    Tools,
    /// Check formatting and run clippy, on the kernel programs too
    Lint,
    /// Rebuild the committed BPF objects
    Ebpf,
    /// Record on Debian's 6.1 and 6.12 kernels in QEMU
    Vm {
        /// Run the hardware path on an emulated Arm PMU instead; it cross-compiles first
        #[arg(long)]
        arm64: bool,
    },
    /// Measure palpatine beside its peers; needs root
    Bench {
        /// Only these parts
        parts: Vec<bench::Part>,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Test { all } => test::run(all),
        Task::Tools => {
            test::prepare();
            Ok(())
        }
        Task::Lint => test::lint(),
        Task::Ebpf => ebpf::rebuild(),
        Task::Vm { arm64: false } => vm::x86_64::run(),
        Task::Vm { arm64: true } => vm::arm64::run(),
        Task::Bench { parts } => bench::run(&parts),
    }
}
