//! Which MPI function a stack is in, and which line of the program called it.

use palpatine_profile::{Code, FunctionId, IdVec, Line, Node, Profile, StackId};

use super::activity::{Activity, RANK};
use crate::table::{MPI_CALL, MPI_SITE};

/// The value of [`MPI_CALL`] outside MPI.
pub const NOT_IN_MPI: &str = "[not in MPI]";
/// The value of [`MPI_CALL`] in MPI's own threads and in the launcher, and where the function that
/// the program called has jumped to another and so left the stack.
const UNNAMED: &str = "[other MPI]";

/// How the bindings of Open MPI and MPICH start a function's name, in lower case.
const PREFIXES: [&str; 3] = ["pmpir_", "pmpi_", "mpi_"];
/// How the Fortran bindings of Open MPI and MPICH end a function's name.
const SUFFIXES: [&str; 3] = ["_f08ts", "_f08", "_f"];

/// The standard's name for a function of MPI's interface, whichever language's binding it is.
pub(crate) fn mpi_call_name(code: &Code, function: FunctionId) -> Option<String> {
    let is_mpi = Activity::of_function(code, function) == Some(Activity::Mpi);
    standard_name(&code.names[function]).filter(|_| is_mpi)
}

fn standard_name(name: &str) -> Option<String> {
    let name = name.trim_end_matches("@plt").trim_end_matches('_').to_ascii_lowercase();
    // `MPI_Init` and `MPI_Finalize` may jump to inner functions of nearly the same names.
    let name = ["ompi_mpi_", "mpii_"].iter().fold(name, |name, inner| {
        let is_edge =
            name.strip_prefix(inner).is_some_and(|rest| ["init", "finalize"].contains(&rest));
        if is_edge { name.replacen(inner, "mpi_", 1) } else { name }
    });
    let unsuffixed = SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix));
    // Open MPI's inner functions start with `ompi_` too, but lack the suffix.
    let of_open_mpi = unsuffixed.and_then(|name| name.strip_prefix("ompi_"));
    let name = unsuffixed.unwrap_or(&name);
    let bare =
        of_open_mpi.or_else(|| PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)))?;
    let (first, rest) = bare.split_at_checked(1)?;
    Some(format!("MPI_{}{rest}", first.to_ascii_uppercase()))
}

/// The outermost call into MPI of a stack.
#[derive(Clone, Copy)]
pub(crate) struct MpiCall {
    /// `None` until the stack reaches a function of the interface.
    pub function: Option<FunctionId>,
    pub caller: Option<Line>,
}

/// For each stack, its call into MPI if it has one.
pub(crate) fn mpi_calls(code: &Code) -> IdVec<StackId, Option<MpiCall>> {
    let is_mpi = Activity::of_functions(code).map(|activity| *activity == Some(Activity::Mpi));
    let is_named: IdVec<FunctionId, bool> = is_mpi
        .enumerate()
        .map(|(id, is_mpi)| *is_mpi && mpi_call_name(code, id).is_some())
        .collect();
    // mpi4py's functions stand between a Python line and MPI.
    let is_binding = code.binaries.map(|binary| binary.path.contains("/mpi4py/"));
    let is_caller = |line: &Line| {
        let binary = code.functions[line.function].binary;
        !binary.is_some_and(|binary| is_binding[binary])
            && !code.library_of(line.function).contains("python")
    };

    let mut calls: IdVec<StackId, Option<MpiCall>> = IdVec::default();
    let mut callers: IdVec<StackId, Option<Line>> = IdVec::default();
    for node in &code.nodes {
        let mut call = None;
        let mut caller = None;
        if let Node::Call { parent, frame } = *node {
            call = calls[parent];
            caller = callers[parent];
            for line in code.lines[frame].iter().rev() {
                if call.is_none() && is_mpi[line.function] {
                    call = Some(MpiCall { function: None, caller });
                }
                match &mut call {
                    Some(call) if is_named[line.function] => {
                        _ = call.function.get_or_insert(line.function)
                    }
                    None if is_caller(line) => caller = Some(*line),
                    _ => {}
                }
            }
        }
        calls.push(call);
        callers.push(caller);
    }
    calls
}

/// Gives every sample the attribute [`MPI_CALL`], and those in a call [`MPI_SITE`] too. `place`
/// words a calling line. Returns whether any sample is in an MPI call.
pub fn label_mpi_calls(profile: &mut Profile, place: impl Fn(&Code, Line) -> String) -> bool {
    let code = &profile.code;
    let calls = mpi_calls(code);
    let mut labels: IdVec<StackId, Option<(String, Option<String>)>> = calls.map(|_| None);
    for sample in &profile.data.samples {
        if let Some(call) = calls[sample.stack] {
            let has_rank =
                labels[sample.stack].is_none() && profile.label(sample.thread, RANK).is_some();
            labels[sample.stack].get_or_insert_with(|| {
                match call.function.and_then(|function| mpi_call_name(code, function)) {
                    Some(name) => (name, call.caller.map(|line| place(code, line))),
                    None => (
                        UNNAMED.into(),
                        call.caller.filter(|_| has_rank).map(|line| place(code, line)),
                    ),
                }
            });
        }
    }
    profile.label_samples(MPI_CALL, |sample| {
        Some(labels[sample.stack].as_ref().map_or(NOT_IN_MPI, |(name, _)| name))
    });
    profile.label_samples(MPI_SITE, |sample| labels[sample.stack].as_ref()?.1.as_ref());
    labels.iter().flatten().any(|(name, _)| name != UNNAMED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_binding_has_the_standards_name() {
        for name in [
            "PMPI_Comm_rank",
            "MPI_Comm_rank@plt",
            "mpi_comm_rank_",
            "PMPI_COMM_RANK",
            "ompi_comm_rank_f",
            "mpi_comm_rank_f08_",
            "pmpir_comm_rank_f08ts_",
        ] {
            assert_eq!(standard_name(name).as_deref(), Some("MPI_Comm_rank"), "{name}");
        }
        assert_eq!(standard_name("ompi_request_default_wait"), None);
        assert_eq!(standard_name("MPIR_Allreduce"), None);
    }
}
