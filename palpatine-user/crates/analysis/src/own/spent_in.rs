//! Says in a few words what a call out of the user's code does.

use std::rc::Rc;

use palpatine_profile::origin::{C_LIBRARIES, OPENMP_LIBRARIES};
use palpatine_profile::{BinaryKind, Code, FunctionId, IdVec, Language, Line, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ownership::{Ownership, is_julia};
use super::scripts;
use crate::balance::mpi_call_name;
use crate::fortran::{Statement, Statements};
use crate::names::{stable_library, starts_with_any};
use crate::services::{Direction, Service};

/// How much a function tells of the work that it is a part of.
enum Clue {
    /// It says what is done, whatever it calls.
    Certain(Rc<str>),
    /// It only counts if nothing that it calls says more.
    Weak(Rc<str>),
}

/// What each of the `stacks` does below its innermost own call, unless it ends in that call.
pub(super) fn describe_stacks(
    code: &Code,
    ownership: &Ownership,
    stacks: &FxHashSet<StackId>,
) -> FxHashMap<StackId, Rc<str>> {
    let services = Service::of_all(code);
    let statements = Statements::new(code, &services, stacks.iter().copied());
    let clues: IdVec<FunctionId, Clue> =
        services.enumerate().map(|(id, service)| clue(code, id, *service)).collect();
    let describe = |stack: StackId| -> Option<Rc<str>> {
        let foreign: Vec<&Line> =
            code.calls(stack).take_while(|line| !ownership.is_own(line)).collect();
        if let Some((entry, statement)) = statements.of(stack)
            && entry + 1 == foreign.len()
        {
            return Some(transfer(statement).into());
        }
        // The outermost call is the one that the user's code made.
        let mut outermost_first = foreign.iter().rev().map(|line| &clues[line.function]);
        let certain = outermost_first.clone().find(|clue| matches!(clue, Clue::Certain(_)));
        let (Clue::Certain(words) | Clue::Weak(words)) =
            certain.or_else(|| outermost_first.next())?;
        Some(words.clone())
    };
    stacks.iter().filter_map(|stack| Some((*stack, describe(*stack)?))).collect()
}

fn transfer(statement: Statement) -> &'static str {
    match statement.direction {
        direction if statement.is_formatted => formatted(direction),
        Direction::Output => "Fortran output",
        Direction::Input => "Fortran input",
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
        Some(Service::FortranTransfer(_)) | None => {}
    }
    let name = code.names[function].as_str();
    let is_named = !code.functions[function].symbol.is_empty();
    if let Some(call) = mpi_call_name(code, function) {
        return certain(&call);
    }
    let Some(binary) = code.binary_of(function) else { return weak(name) };
    if let Some(package) = scripts::package(binary) {
        return certain(&package);
    }
    if let Some(language) = binary.runtime_of() {
        return weak(language.runtime());
    }
    match binary.kind() {
        BinaryKind::Kernel => weak("the kernel"),
        BinaryKind::Script if binary.path.starts_with("<frozen importlib") => {
            certain("importing modules")
        }
        BinaryKind::Script if scripts::is_built_in(binary) => {
            weak(&format!("the built-in `{name}`"))
        }
        BinaryKind::Script => certain(&format!(
            "{}'s standard library",
            binary.language().map_or("the language", Language::name)
        )),
        // Numba's wrappers have the function's own name after theirs.
        BinaryKind::Anonymous if is_named => {
            certain(&format!("the compiled `{}`", name.rsplit("::").next().unwrap_or(name)))
        }
        BinaryKind::Anonymous => weak("generated code"),
        BinaryKind::File if is_julia(binary) => weak("Julia's runtime or standard library"),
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
        BinaryKind::File => weak(&format!("`{name}`")),
    }
}
