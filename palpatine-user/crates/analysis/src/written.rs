//! Functions' names as their authors wrote them. Text shows these; JSON and exports keep the
//! demangled symbols, which scripts depend on.

use std::collections::BTreeMap;

use palpatine_profile::origin::C_LIBRARIES;
use palpatine_profile::{Binary, BinaryKind, Code, FunctionId, Line};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::balance::{mpi_call_name, region_holders};
use crate::names::{stable, starts_with_any};
use crate::own::is_julia;
use crate::source_language::Language;

/// How compilers mark the function that they make of an OpenMP region's body.
const OUTLINED_MARKS: [&str; 3] = ["._omp_fn.", ".omp_outlined", ".omp_task_entry"];
/// The suffixes of glibc's variants of a function for one kind of CPU.
const CPU_VARIANTS: [&str; 10] =
    ["_avx", "_evex", "_sse", "_ssse3", "_erms", "_fma", "_sve", "_simd", "_generic", "_a64fx"];
/// How glibc starts its inner names for public functions, in the order in which they are stripped.
const GLIBC_PREFIXES: [&str; 9] =
    ["__GI_", "__libc_", "__isoc99_", "__isoc23_", "__ieee754_", "__new_", "_IO_new_", "___", "__"];
/// The public functions of stdio, which glibc also calls `_IO_NAME`.
const STDIO: [&str; 9] =
    ["fwrite", "fread", "fputs", "fgets", "fflush", "puts", "fopen", "fclose", "putc"];

/// The written name of each function of a profile whose name differs from it.
#[derive(Default)]
pub struct WrittenNames {
    by_name: BTreeMap<String, String>,
}

impl WrittenNames {
    /// For the functions of one profile.
    pub fn new(code: &Code) -> Self {
        let mut names = Self::default();
        names.add(code);
        names
    }

    /// Adds the functions of another profile.
    pub fn add(&mut self, code: &Code) {
        let fortran = fortran_functions(code);
        for (id, name) in code.names.enumerate() {
            let written = written(code, id, fortran.contains(&id));
            if written != *name && !written.is_empty() {
                // A comparison has the name without the compiler's suffixes.
                if stable(name) != written {
                    self.by_name.insert(stable(name).into(), written.clone());
                }
                self.by_name.insert(name.clone(), written);
            }
        }
        self.add_parallel_regions(code);
    }

    /// Names each outlined body after the function and the line that hold it.
    fn add_parallel_regions(&mut self, code: &Code) {
        let is_outlined =
            |id: FunctionId| OUTLINED_MARKS.iter().any(|mark| code.names[id].contains(mark));
        if !code.functions.ids().any(is_outlined) {
            return;
        }
        let holders = region_holders(code, is_outlined);
        let mut first_lines: FxHashMap<FunctionId, Line> = FxHashMap::default();
        for line in code.lines.iter().flatten().filter(|line| is_outlined(line.function)) {
            let first = first_lines.entry(line.function).or_insert(*line);
            if line.number != 0 && (first.number == 0 || line.number < first.number) {
                *first = *line;
            }
        }

        let mut regions: FxHashMap<&str, Option<String>> = FxHashMap::default();
        for (body, first) in first_lines {
            let name = code.names[body].as_str();
            let holder = holders.get(&body);
            // GCC and newer Clangs start the body's name with its holder's.
            let stem = OUTLINED_MARKS
                .iter()
                .find_map(|mark| name.split_once(mark))
                .map_or("", |(stem, _)| stem);
            let stem = stem.trim_end_matches(" [clone ");
            let function = holder.map_or(stem, |holder| &code.names[holder.function]);
            let function = self.of(function);
            // A body's first instruction has the directive's line. Only hot functions have their code.
            let entry = code.bodies.get(&body).and_then(|body| body.lines.first());
            let entry = entry.filter(|entry| entry.number != 0 && entry.source == first.source);
            let line = Line { number: entry.map_or(first.number, |entry| entry.number), ..first };
            let place = match code.source_path(line.source).filter(|_| line.number != 0) {
                Some(path) => {
                    format!("at {}:{}", path.rsplit('/').next().unwrap_or(path), line.number)
                }
                None => name
                    .rsplit(['.', ']'])
                    .find(|part| part.parse::<u32>().is_ok())
                    .unwrap_or("0")
                    .to_owned(),
            };
            let written =
                (!function.is_empty()).then(|| format!("{function} (parallel region {place})"));
            // Clang's names repeat in each source file.
            regions
                .entry(name)
                .and_modify(|old| _ = old.take_if(|old| Some(&*old) != written.as_ref()))
                .or_insert(written);
        }
        for (name, written) in regions {
            match written {
                Some(written) => self.by_name.insert(name.into(), written),
                None => self.by_name.remove(name),
            };
        }
    }

    /// The written name of the function that is called `name`. Any other text stays as it is.
    pub fn of<'a>(&'a self, name: &'a str) -> &'a str {
        self.by_name.get(name).map_or(name, String::as_str)
    }

    /// Each name that differs, with the written one.
    pub fn all(&self) -> &BTreeMap<String, String> {
        &self.by_name
    }

    /// [`Self::of`] for a phase, whose name may go on with remarks in brackets.
    pub fn of_phase(&self, name: &str) -> String {
        let ends = name.match_indices(" (").map(|(at, _)| at).chain([name.len()]);
        let known =
            ends.filter_map(|end| Some((self.by_name.get(&name[..end])?, &name[end..]))).last();
        known.map_or_else(|| name.to_owned(), |(written, rest)| format!("{written}{rest}"))
    }
}

fn written(code: &Code, function: FunctionId, is_fortran: bool) -> String {
    let name = code.names[function].as_str();
    if code.in_kernel(function)
        || code.is_script(function)
        || code.functions[function].symbol.is_empty()
    {
        return name.into();
    }
    if let Some(call) = mpi_call_name(code, function).filter(|_| name.starts_with("PMPI_")) {
        return call;
    }
    let is_generated = |binary: &Binary| binary.kind() == BinaryKind::Anonymous || is_julia(binary);
    if code.binary_of(function).is_some_and(is_generated) {
        return of_generated(name).into();
    }
    let name = stable(name);
    if starts_with_any(code.library_of(function), C_LIBRARIES) {
        return of_glibc(name).into();
    }
    match name {
        "MAIN__" | "_QQmain" => "main program",
        _ if is_fortran => name.strip_suffix('_').unwrap_or(name),
        _ => name,
    }
    .into()
}

fn of_glibc(name: &str) -> &str {
    // These have no public name that would say more.
    if name.starts_with("__libc_start") {
        return name;
    }
    let bare =
        GLIBC_PREFIXES.iter().fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
    let bare = bare.strip_prefix("_IO_").filter(|public| STDIO.contains(public)).unwrap_or(bare);
    let variant = CPU_VARIANTS.iter().filter_map(|suffix| bare.find(suffix)).min();
    &bare[..variant.filter(|_| bare != name).unwrap_or(bare.len())]
}

/// Julia lists `kernel` as `julia_kernel_11`, and Numba as `__main__::kernel`.
fn of_generated(name: &str) -> &str {
    let of_julia = || {
        let (function, serial) =
            name.strip_prefix("julia_").or(name.strip_prefix("japi1_"))?.rsplit_once('_')?;
        serial.parse::<u64>().is_ok().then_some(function)
    };
    of_julia().or(name.strip_prefix("__main__::")).unwrap_or(name)
}

/// The functions that a Fortran compiler has named, with an underscore at the end.
///
/// Without source lines, the shape of the name has to do: all in lower case, in a program that has
/// other signs of Fortran or in a library of linear algebra.
fn fortran_functions(code: &Code) -> FxHashSet<FunctionId> {
    let has_shape = |name: &str| {
        let bare = stable(name)
            .strip_suffix('_')
            .filter(|bare| !bare.ends_with('_') && !bare.starts_with('_'));
        bare.is_some_and(|bare| {
            bare.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_')
        })
    };
    let is_fortran_source = |path: &str| Language::of(Some(path), "", "") == Language::Fortran;
    let has_runtime =
        code.names.iter().any(|name| name == "MAIN__" || name.starts_with("_gfortran"));
    let is_fortran = |line: &Line| {
        let library = code.library_of(line.function);
        library.contains("blas")
            || library.contains("lapack")
            || code.source_path(line.source).map_or(has_runtime, is_fortran_source)
    };
    let lines = code.lines.iter().flatten().filter(|line| has_shape(&code.names[line.function]));
    lines.filter(|line| is_fortran(line)).map(|line| line.function).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sampled;

    #[test]
    fn glibc_and_julia_lose_their_decorations() {
        for (name, written) in [
            ("___pthread_mutex_lock", "pthread_mutex_lock"),
            ("__GI___libc_write", "write"),
            ("__memmove_avx_unaligned_erms", "memmove"),
            ("__GI__IO_fwrite", "fwrite"),
            ("__ieee754_exp_fma", "exp"),
            ("_int_malloc", "_int_malloc"),
        ] {
            assert_eq!(of_glibc(name), written);
        }
        assert_eq!(
            ["julia_heat_step!_112", "julia_init"].map(of_generated),
            ["heat_step!", "julia_init"]
        );
    }

    #[test]
    fn only_fortran_loses_its_underscore() {
        let names = |stack| WrittenNames::new(&sampled(&[(stack, 1)]).code);
        assert_eq!(names("MAIN__;dump_").of("dump_"), "dump");
        assert_eq!(names("MAIN__;dump_").of_phase("dump_ (waiting)"), "dump (waiting)");
        assert_eq!(names("main;flush_").of("flush_"), "flush_");
    }
}
