//! The project's own tasks: `cargo xtask TASK`.

mod bench;
mod debian;
mod dist;
mod ebpf;
mod fuzz;
mod lint;
mod released;
mod shell;
mod skips;
mod slow_tools;
mod test;
mod toolchain;
mod tools;
mod vm;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Install what the tests need, and run them; with CI set, most skips are failures
    Test {
        /// Also run the slow checks
        #[arg(long)]
        all: bool,
    },
    /// Only install what the tests need
    Tools {
        /// Also what the slow checks need
        #[arg(long)]
        all: bool,
    },
    /// Check formatting, clippy, the page's scripts, the public library's documentation and the crates' dependencies
    Lint,
    /// Rebuild the committed BPF objects
    Ebpf,
    /// Record on Debian's 5.10, 6.1 and 6.12 kernels in QEMU
    Vm {
        /// Run the hardware path on an emulated Arm PMU instead; it cross-compiles first
        #[arg(long)]
        arm64: bool,
        /// Run the end-to-end tests in the guests instead, or those whose names hold one of these
        #[arg(long, value_name = "FILTER", num_args = 0.., conflicts_with = "arm64")]
        suite: Option<Vec<String>>,
        /// Only 6.1 or 6.12
        #[arg(long, requires = "suite")]
        kernel: Option<String>,
    },
    /// Build the tarball and the Debian package into target/dist, and try each
    Dist,
    /// Fuzz the parsers; findings and the corpus go to target/fuzz
    Fuzz {
        /// Only these targets
        targets: Vec<String>,
        /// For each target
        #[arg(long, default_value_t = 180)]
        seconds: u32,
    },
    /// Measure palpatine beside its peers; needs root
    Bench {
        /// Only these parts
        parts: Vec<bench::Part>,
    },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> anyhow::Result<()> {
    match task {
        Task::Test { all } => test::run(all),
        Task::Tools { all } => {
            tools::install_all();
            if all {
                tools::fetch_for_slow_tests();
            }
            Ok(())
        }
        Task::Lint => lint::run(),
        Task::Dist => dist::run(),
        Task::Fuzz { targets, seconds } => fuzz::run(&targets, seconds),
        Task::Ebpf => ebpf::rebuild(),
        Task::Vm { suite: Some(filters), kernel, .. } => {
            vm::suite::run(kernel.as_deref(), &filters)
        }
        Task::Vm { arm64: false, .. } => vm::x86_64::run(),
        Task::Vm { arm64: true, .. } => vm::arm64::run(),
        Task::Bench { parts } => bench::run(&parts),
    }
}
