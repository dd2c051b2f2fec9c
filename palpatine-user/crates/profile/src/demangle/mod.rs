//! Linker names as people write them.

mod dlang;

use cpp_demangle::{DemangleOptions, Symbol};

/// C++, Rust and D names lose their parameters, return type and hash, as in `perf report`.
pub fn demangle(symbol: &str) -> String {
    let (symbol, suffix) = match symbol.split_once('@') {
        Some((symbol, "plt")) => (symbol, "@plt"),
        // The rest is a symbol version.
        Some((symbol, version)) if version.trim_start_matches('@').starts_with("GLIBC") => {
            (symbol, "")
        }
        _ => (symbol, ""),
    };
    let name = rust(symbol)
        .or_else(|| cpp(symbol))
        .or_else(|| dlang::demangle(symbol))
        .or_else(|| fortran(symbol));
    name.unwrap_or_else(|| symbol.to_owned()) + suffix
}

fn rust(symbol: &str) -> Option<String> {
    let mangled = symbol.starts_with("_R") || symbol.starts_with("_ZN");
    Some(format!("{:#}", rustc_demangle::try_demangle(symbol).ok().filter(|_| mangled)?))
}

fn cpp(symbol: &str) -> Option<String> {
    // Without this check a C function named `f` would read as the type `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
}

/// Module procedures as gfortran, Intel Fortran and Flang name them.
fn fortran(symbol: &str) -> Option<String> {
    let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    let (module, procedure) = gnu().or_else(intel).or_else(flang)?;
    (!module.is_empty() && !module.starts_with('_')).then(|| format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_language_reads_as_its_source() {
        for (symbol, name) in [
            ("_ZN9LAMMPS_NS9PairLJCut7computeEii", "LAMMPS_NS::PairLJCut::compute"),
            ("_Z3sumIdET_PKS0_m", "sum<double>"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("__solver_MOD_relax", "solver::relax"),
            ("solver_mp_relax_", "solver::relax"),
            ("_D4demo6Solver4stepMFiZm", "demo.Solver.step"),
            ("_D4demo__T3sumTdZQhFNaNbNiNfAdZd", "demo.sum!(double).sum"),
            ("_D4demo5outerFiZ5innerMFNaZi.constprop.0", "demo.outer.inner"),
            ("_D4demo__T3fixVii3TAyaZQnFZv", "demo.fix!(3, immutable(char)[]).fix"),
            ("_DTi16_D4demo6Solver4stepMFiZm", "demo.Solver.step"),
            ("_Dmain", "D main"),
            ("_DYNAMIC", "_DYNAMIC"),
            ("_D9short", "_D9short"),
            ("_Znwm@plt", "operator new@plt"),
            ("exp@@GLIBC_2.29", "exp"),
            ("dgemm_", "dgemm_"),
            ("f", "f"),
            ("_Z", "_Z"),
        ] {
            assert_eq!(super::demangle(symbol), name);
        }
    }
}
