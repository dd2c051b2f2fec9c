//! Tells the user's code from that of the system, of packages and of standard libraries.

use palpatine_profile::origin::{is_installed, is_runtime_library};
use palpatine_profile::{
    Binary, BinaryKind, Code, FunctionId, IdVec, Line, Node, SourceId, StackId,
};

use super::scripts;
use crate::names::starts_with_any;

/// How the names of standard and runtime functions start that get linked into the user's binary.
const LINKED_IN: &[&str] = &[
    "std::",
    "__gnu_cxx::",
    "core::",
    "alloc::",
    "<std::",
    "<core::",
    "<alloc::",
    "runtime.",
    "__libc_",
    "_IO_",
    "_gfortran",
    "GOMP_",
    "gomp_",
    "__kmp",
    "PMPI_",
    "jfptr_",
];
/// The whole names of the start-up functions that get linked into the user's binary.
const STARTUP: &[&str] = &["_start", "_init", "_fini"];

/// Whether a binary is the program or the library that runs a language's scripts.
fn is_interpreter(binary: &Binary) -> bool {
    binary.runtime_of().is_some()
}

/// Whether a binary is Julia's launcher, its runtime or its precompiled standard library.
pub(crate) fn is_julia(binary: &Binary) -> bool {
    binary.name() == "julia" || binary.path.contains("/lib/julia/")
}

/// Whether a function is the kernel's, a system library's or a runtime's. Users can't change it, so its time is
/// its caller's to save.
pub(crate) fn is_runtime(code: &Code, function: FunctionId) -> bool {
    let is_system = |binary| {
        is_runtime_library(Binary::name(binary))
            || is_interpreter(binary)
            || scripts::is_built_in(binary)
    };
    code.in_kernel(function) || code.binary_of(function).is_some_and(is_system)
}

/// Which lines of a profile are the user's.
pub struct Ownership {
    /// Whether each function is the user's, provided that its line is in no foreign source.
    functions: IdVec<FunctionId, bool>,
    sources: IdVec<SourceId, Claim>,
}

/// What a source file says of the lines in it.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    Own,
    Foreign,
    /// The function decides.
    None,
}

impl Ownership {
    /// Own code is all that doesn't belong to the system, a package manager or a standard library.
    pub fn new(code: &Code) -> Self {
        let environments = environments(code);
        let is_foreign = |binary: &Binary| match binary.kind() {
            BinaryKind::Kernel => true,
            BinaryKind::Anonymous => false,
            BinaryKind::Script => scripts::is_foreign(binary),
            BinaryKind::File => {
                is_installed(&binary.path)
                    || is_runtime_library(binary.name())
                    || is_interpreter(binary)
                    || is_julia(binary)
                    || environments.iter().any(|folder| binary.path.starts_with(folder))
            }
        };
        let foreign = code.binaries.map(is_foreign);
        let functions = code.functions.enumerate().map(|(id, function)| {
            !function.binary.is_some_and(|binary| foreign[binary]) && !is_linked_in(&code.names[id])
        });
        let mut ownership =
            Self { functions: functions.collect(), sources: installed_sources(code) };
        ownership.drop_functions_without_lines(code);
        ownership
    }

    /// Own code is what `matches` by its function's name, its source file or its binary. Standard
    /// functions that were compiled into such a binary aren't.
    pub fn matching(code: &Code, matches: impl Fn(&str) -> bool) -> Self {
        let binaries = code.binaries.map(|binary| matches(&binary.path));
        let functions = code.functions.enumerate().map(|(id, function)| {
            let name = &code.names[id];
            let is_in_binary = function.binary.is_some_and(|binary| binaries[binary]);
            (is_in_binary && !is_linked_in(name)) || (!code.in_kernel(id) && matches(name))
        });
        let is_header = |path: &str| starts_with_any(path, &["/usr/include/", "/rustc/"]);
        let sources = code.sources.map(|path| {
            if matches(path) {
                Claim::Own
            } else if is_header(path) {
                Claim::Foreign
            } else {
                Claim::None
            }
        });
        Self { functions: functions.collect(), sources }
    }

    /// Where the user's code has lines, a function of the same binary without any was linked in from
    /// a library. Generated code that a script calls is charged to the calling line likewise.
    fn drop_functions_without_lines(&mut self, code: &Code) {
        let mut function_has_lines = code.functions.map(|_| false);
        let mut binary_has_own_lines = code.binaries.map(|_| false);
        for line in code.lines.iter().flatten().filter(|line| line.source.is_some()) {
            function_has_lines[line.function] = true;
            if let Some(binary) = code.functions[line.function].binary {
                binary_has_own_lines[binary] |= self.is_own(line);
            }
        }
        let has_scripts = code.binaries.iter().any(|binary| binary.kind() == BinaryKind::Script);
        for (id, function) in code.functions.enumerate().filter(|(id, _)| !function_has_lines[*id])
        {
            let Some(binary) = function.binary else { continue };
            let is_generated = code.binaries[binary].kind() == BinaryKind::Anonymous;
            if binary_has_own_lines[binary]
                || is_generated && (has_scripts || function.symbol.is_empty())
            {
                self.functions[id] = false;
            }
        }
    }

    /// Whether a call is in the user's code.
    pub fn is_own(&self, line: &Line) -> bool {
        match line.source.map_or(Claim::None, |source| self.sources[source]) {
            Claim::Own => true,
            Claim::Foreign => false,
            Claim::None => self.functions[line.function],
        }
    }

    /// For each stack, its innermost call that is the user's.
    pub fn innermost(&self, code: &Code) -> IdVec<StackId, Option<Line>> {
        let mut lines: IdVec<StackId, Option<Line>> = Vec::with_capacity(code.nodes.len()).into();
        for node in &code.nodes {
            lines.push(match *node {
                Node::Root(_) => None,
                Node::Call { parent, frame } => code.lines[frame]
                    .iter()
                    .copied()
                    .find(|line| self.is_own(line))
                    .or(lines[parent]),
            });
        }
        lines
    }
}

fn is_linked_in(name: &str) -> bool {
    starts_with_any(name, LINKED_IN) || STARTUP.contains(&name) || name.ends_with("@plt")
}

fn installed_sources(code: &Code) -> IdVec<SourceId, Claim> {
    code.sources.map(|path| if is_installed(path) { Claim::Foreign } else { Claim::None })
}

/// The `lib` folders that hold a language's runtime. Whatever its name, such a folder belongs to a
/// toolchain or an environment of packages.
fn environments(code: &Code) -> Vec<String> {
    let runtimes =
        code.binaries.iter().filter(|b| is_runtime_library(b.name()) || is_interpreter(b));
    let folders = runtimes.filter_map(|binary| {
        let (prefix, folder) = binary.path.rsplit_once('/')?.0.rsplit_once('/')?;
        // A JDK has its machine in a folder below its other libraries.
        if folder == "server" {
            return Some(prefix.into());
        }
        let is_shared_with_users = prefix == "/usr/local";
        (["lib", "lib64", "bin"].contains(&folder) && !is_shared_with_users)
            .then(|| format!("{prefix}/lib"))
    });
    folders.collect()
}
