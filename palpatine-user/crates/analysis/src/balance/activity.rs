//! Whether a stack computes, or is inside a parallel runtime.

use palpatine_profile::origin::{MPI_LIBRARIES, OPENMP_LIBRARIES};
use palpatine_profile::{Code, FunctionId, IdVec, Node, StackId};

use crate::names::starts_with_any;

/// The label that holds a process's MPI rank.
pub const RANK: &str = "rank";
/// A rank or thread that runs for less than this share of the busiest one's time is taken for a
/// helper, and isn't compared.
pub(super) const HELPER_SHARE: f64 = 0.05;
const SYSTEM_LIBRARIES: &[&str] = &["libc.so", "libc-2", "libpthread", "[vdso]"];
/// A runtime that is linked statically has no library of its own, and is known by its functions.
const MPI_FUNCTIONS: &[&str] = &["MPI_", "PMPI_"];
const OPENMP_FUNCTIONS: &[&str] = &["GOMP_", "gomp_", "__kmp", "kmp_"];

/// What a rank or a thread spends its time on.
#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    /// The program's own work.
    Computing,
    /// Communicating, or waiting for another rank.
    Mpi,
    /// Sharing out work, or waiting for another thread.
    OpenMp,
}

impl Activity {
    /// Every activity, in the order in which they are shown.
    pub const ALL: [Self; 3] = [Self::Computing, Self::Mpi, Self::OpenMp];

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Computing => "computing",
            Self::Mpi => "mpi",
            Self::OpenMp => "openmp",
        }
    }

    /// `None` for the kernel and the C library, which work for whoever calls them.
    pub(super) fn of_function(code: &Code, function: FunctionId) -> Option<Self> {
        let in_library = |prefixes| starts_with_any(code.library_of(function), prefixes);
        let is_named = |prefixes| {
            starts_with_any(&code.names[function], prefixes) && !code.is_script(function)
        };
        if in_library(MPI_LIBRARIES) || is_named(MPI_FUNCTIONS) {
            Some(Self::Mpi)
        } else if in_library(OPENMP_LIBRARIES) || is_named(OPENMP_FUNCTIONS) {
            Some(Self::OpenMp)
        } else if code.in_kernel(function) || in_library(SYSTEM_LIBRARIES) {
            None
        } else {
            Some(Self::Computing)
        }
    }

    /// [`Self::of_function`] for every function.
    pub(super) fn of_functions(code: &Code) -> IdVec<FunctionId, Option<Self>> {
        code.functions.ids().map(|function| Self::of_function(code, function)).collect()
    }

    /// The activity of every stack.
    ///
    /// OpenMP's runtime calls the program's own code, so the innermost function decides. MPI's
    /// hardly does, so whatever runs inside an MPI call counts as MPI.
    pub(crate) fn of_stacks(code: &Code) -> IdVec<StackId, Self> {
        let of_functions = Self::of_functions(code);
        if !of_functions.iter().any(|activity| matches!(activity, Some(Self::Mpi | Self::OpenMp))) {
            return code.nodes.map(|_| Self::Computing);
        }
        let mut of_stacks: IdVec<StackId, Self> = Vec::with_capacity(code.nodes.len()).into();
        for node in &code.nodes {
            let mut activity = Self::Computing;
            if let Node::Call { parent, frame } = *node {
                activity = of_stacks[parent];
                for line in code.lines[frame].iter().rev() {
                    if activity != Self::Mpi {
                        activity = of_functions[line.function].unwrap_or(activity);
                    }
                }
            }
            of_stacks.push(activity);
        }
        of_stacks
    }
}
