//! What programs ask of libraries and of the kernel, told by the names of the functions that do it.

use palpatine_profile::{Code, FunctionId, IdVec};

use crate::names::starts_with_any;

/// The kernel's entry points, whose names vary with its version and the architecture.
const FAULT_HANDLERS: &[&str] =
    &["asm_exc_page_fault", "exc_page_fault", "do_page_fault", "handle_mm_fault", "page_fault"];
const SYSTEM_CALL_ENTRIES: &[&str] =
    &["entry_SYSCALL_64", "do_syscall_64", "el0_svc", "system_call_fastpath"];
/// The allocators' entry points, without any of [`LIBRARY_PREFIXES`].
const ALLOCATORS: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "free",
    "cfree",
    "memalign",
    "operator new",
    "operator delete",
    "rust_alloc",
    "runtime.mallocgc",
];
/// What glibc, jemalloc, tcmalloc and mimalloc put before their functions' names. They are stripped
/// in this order, which turns `__GI___libc_malloc` into `malloc`.
const LIBRARY_PREFIXES: &[&str] =
    &["__GI_", "_", "libc_", "IO_", "isoc99_", "isoc23_", "int_", "je_", "tc_", "mi_"];
const MATHS_LIBRARIES: &[&str] = &["libm.so", "libm-2"];

/// How the names of the functions that turn numbers into text start: C's, C++'s and gfortran's.
const WRITERS: &[&str] = &[
    "printf",
    "fprintf",
    "sprintf",
    "snprintf",
    "vfprintf",
    "vsprintf",
    "vsnprintf",
    "std::num_put",
    "std::ostream::_M_insert",
    "std::ostream::operator<<",
    "std::to_chars",
    "std::to_string",
    "std::__cxx11::to_string",
    "std::vformat",
    "formatted_transfer_scalar_write",
    "gfortrani_list_formatted_write",
];
/// How the names of the functions that turn text into numbers start.
const READERS: &[&str] = &[
    "scanf",
    "fscanf",
    "sscanf",
    "vfscanf",
    "strtod",
    "strtof",
    "strtol",
    "strtoul",
    "atof",
    "atoi",
    "std::num_get",
    "std::istream::_M_extract",
    "std::istream::operator>>",
    "std::from_chars",
    "formatted_transfer_scalar_read",
    "gfortrani_list_formatted_read",
];

/// Whether data leaves the program or enters it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    Output,
    Input,
}

/// Work that a program asks for, but that isn't its purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Service {
    Faults,
    SystemCalls,
    Allocation,
    Maths,
    /// Converting between numbers and text.
    Text(Direction),
    /// A part of a `read` or a `write` statement. Formatted and unformatted ones make the same calls.
    FortranTransfer(Direction),
}

impl Service {
    /// The service that a call of each function is, together with all that it calls.
    pub fn of_all(code: &Code) -> IdVec<FunctionId, Option<Self>> {
        code.functions.ids().map(|function| Self::of(code, function)).collect()
    }

    fn of(code: &Code, function: FunctionId) -> Option<Self> {
        let name = code.names[function].as_str();
        if code.is_script(function) {
            None
        } else if !code.in_kernel(function) {
            Self::of_library(name, code.library_of(function))
        } else if FAULT_HANDLERS.contains(&name) {
            Some(Self::Faults)
        } else {
            starts_with_any(name, SYSTEM_CALL_ENTRIES).then_some(Self::SystemCalls)
        }
    }

    pub fn of_library(name: &str, library: &str) -> Option<Self> {
        let bare =
            LIBRARY_PREFIXES.iter().fold(name, |name, prefix| name.trim_start_matches(prefix));
        // Streams have two spellings, and libc++ has a namespace of its own.
        let bare = bare
            .replace("std::__1::", "std::")
            .replace("basic_ostream<char, std::char_traits<char> >", "ostream")
            .replace("basic_istream<char, std::char_traits<char> >", "istream");
        if ALLOCATORS.contains(&bare.trim_end_matches("[]")) {
            Some(Self::Allocation)
        } else if starts_with_any(library, MATHS_LIBRARIES) {
            Some(Self::Maths)
        } else if is_one_of(&bare, WRITERS) {
            Some(Self::Text(Direction::Output))
        } else if is_one_of(&bare, READERS) {
            Some(Self::Text(Direction::Input))
        } else {
            fortran_direction(name).map(Self::FortranTransfer)
        }
    }
}

/// Whether `name` is one of `functions`, or one of the variants that libraries make of those.
fn is_one_of(name: &str, functions: &[&str]) -> bool {
    const VARIANTS: &[&str] = &["<", "::", "@", ".", "_chk", "_internal", "_l", "_fp"];
    let rests = functions.iter().filter_map(|function| name.strip_prefix(function));
    rests.into_iter().any(|rest| matches!(rest, "" | "l" | "d") || starts_with_any(rest, VARIANTS))
}

/// The direction of a call into gfortran's or Intel's runtime, if it is a part of a transfer.
fn fortran_direction(name: &str) -> Option<Direction> {
    let transfers =
        starts_with_any(name, &["_gfortran_transfer_", "_gfortran_st_read", "_gfortran_st_write"])
            || starts_with_any(
                name,
                &["for_write_seq", "for_write_int", "for_read_seq", "for_read_int"],
            );
    transfers.then(|| if name.contains("write") { Direction::Output } else { Direction::Input })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_are_known_in_each_spelling_and_lookalikes_are_not() {
        let output = Some(Service::Text(Direction::Output));
        for (name, service) in [
            ("___fprintf_chk", output),
            ("__vfprintf_internal", output),
            ("std::basic_ostream<char, std::char_traits<char> >::_M_insert<double>", output),
            ("__isoc99_fscanf", Some(Service::Text(Direction::Input))),
            ("__GI_____strtod_l_internal", Some(Service::Text(Direction::Input))),
            ("_gfortran_transfer_real", Some(Service::FortranTransfer(Direction::Input))),
            ("__GI___libc_malloc", Some(Service::Allocation)),
            ("printfield", None),
            ("strtok", None),
        ] {
            assert_eq!(Service::of_library(name, ""), service, "{name}");
        }
    }
}
