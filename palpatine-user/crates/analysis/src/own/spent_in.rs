//! Says in a few words what a call out of the user's code does.

use palpatine_profile::origin::{C_LIBRARIES, OPENMP_LIBRARIES};
use palpatine_profile::{BinaryKind, Code, FunctionId, IdVec, Line};

use super::ownership::is_interpreter;
use crate::balance::mpi_call_name;
use crate::names::{stable_library, starts_with_any};
use crate::services::{Direction, Service};

/// How much a function tells of the work that it is a part of.
enum Clue {
    /// It says what is done, whatever it calls.
    Certain(String),
    /// It is a part of a Fortran statement that may or may not convert text.
    Transfer(Direction),
    /// It only counts if nothing that it calls says more.
    Weak(String),
}

/// What each function of a profile tells.
pub(super) struct Clues {
    of_functions: IdVec<FunctionId, Clue>,
    converts_text: IdVec<FunctionId, bool>,
}

impl Clues {
    pub fn new(code: &Code) -> Self {
        let services: IdVec<FunctionId, _> =
            code.functions.ids().map(|id| Service::of(code, id)).collect();
        Self {
            of_functions: services
                .enumerate()
                .map(|(id, service)| clue(code, id, *service))
                .collect(),
            converts_text: services.map(|service| matches!(service, Some(Service::Text(_)))),
        }
    }

    /// Whether any of these calls converts between numbers and text.
    pub fn convert_text(&self, calls: &[Line]) -> bool {
        calls.iter().any(|line| self.converts_text[line.function])
    }

    /// What `calls` do, which go from the innermost out to the one that the user's code made.
    /// `is_formatted` says whether that line of the user's was ever seen to convert text.
    pub fn describe(&self, calls: &[Line], is_formatted: bool) -> Option<&str> {
        let mut weak = None;
        for line in calls.iter().rev() {
            match &self.of_functions[line.function] {
                Clue::Certain(words) => return Some(words),
                Clue::Transfer(direction) if is_formatted => return Some(formatted(*direction)),
                Clue::Transfer(Direction::Output) => return Some("Fortran output"),
                Clue::Transfer(Direction::Input) => return Some("Fortran input"),
                Clue::Weak(words) => weak = weak.or(Some(words.as_str())),
            }
        }
        weak
    }
}

fn formatted(direction: Direction) -> &'static str {
    match direction {
        Direction::Output => "formatted output",
        Direction::Input => "formatted input",
    }
}

fn clue(code: &Code, function: FunctionId, service: Option<Service>) -> Clue {
    let certain = |words: &str| Clue::Certain(words.into());
    let weak = |words: &str| Clue::Weak(words.into());
    match service {
        Some(Service::Faults) => return certain("page faults"),
        Some(Service::SystemCalls) => return certain("system calls"),
        Some(Service::Allocation) => return certain("memory allocation"),
        Some(Service::Maths) => return certain("the maths library"),
        Some(Service::Text(direction)) => return certain(formatted(direction)),
        Some(Service::FortranTransfer(direction)) => return Clue::Transfer(direction),
        None => {}
    }
    let name = code.names[function].as_str();
    let is_named = !code.functions[function].symbol.is_empty();
    if let Some(call) = mpi_call_name(code, function) {
        return Clue::Certain(call);
    }
    let Some(binary) = code.binary_of(function) else { return weak(name) };
    if let Some(package) = python_package(&binary.path) {
        return certain(package);
    }
    match binary.kind() {
        BinaryKind::Kernel => weak("the kernel"),
        BinaryKind::Script if binary.path.starts_with("<frozen importlib") => {
            certain("importing modules")
        }
        BinaryKind::Script => certain("Python's standard library"),
        // Numba's wrappers have the function's own name after theirs.
        BinaryKind::Anonymous if is_named => {
            Clue::Certain(format!("the compiled `{}`", name.rsplit("::").next().unwrap_or(name)))
        }
        BinaryKind::Anonymous => weak("generated code"),
        BinaryKind::File if is_interpreter(binary) => weak("the Python interpreter"),
        BinaryKind::File if starts_with_any(binary.name(), OPENMP_LIBRARIES) => {
            certain("the OpenMP runtime")
        }
        BinaryKind::File
            if starts_with_any(name, &["std::", "core::", "alloc::", "__gnu_cxx::"]) =>
        {
            weak("the standard library")
        }
        BinaryKind::File
            if starts_with_any(name.trim_start_matches('_'), &["memcpy", "memmove", "memset"]) =>
        {
            certain("copying or clearing memory")
        }
        BinaryKind::File if starts_with_any(binary.name(), C_LIBRARIES) => weak("the C library"),
        BinaryKind::File if binary.name().contains(".so") => certain(stable_library(binary.name())),
        BinaryKind::File => Clue::Weak(format!("`{name}`")),
    }
}

/// The Python package that a script or a library was installed with.
fn python_package(path: &str) -> Option<&str> {
    let (_, inside) = path.rsplit_once("-packages/")?;
    inside.split(['/', '.']).next().filter(|name| !name.is_empty())
}
