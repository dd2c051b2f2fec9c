//! The language that a loop is written in, and how it was compiled.

use palpatine_loops::decode::Architecture;

use crate::loops::Study;
use crate::source_language::Language;

/// What a remedy has to know of a loop's build.
pub(super) struct Build<'a> {
    pub language: Language,
    /// The words of `DW_AT_producer` that are flags. Only GCC writes them down by default.
    flags: Vec<&'a str>,
    architecture: Architecture,
    checks_bounds: bool,
    /// Whether the code uses nothing newer than SSE, on a CPU that has AVX2.
    pub is_for_older_cpu: bool,
}

impl<'a> Build<'a> {
    /// `file` is the loop's source file.
    pub fn of(study: &Study<'a>, file: Option<&str>) -> Self {
        let producer = study.function.producer.as_deref().unwrap_or_default();
        let symbol = &study.profile.code.functions[study.function.function].symbol;
        let has_avx2 = study.machine.is_some_and(|machine| machine.vector_bytes > 16);
        Self {
            language: Language::of(file, symbol, producer),
            flags: producer.split(' ').filter(|word| word.starts_with('-')).collect(),
            architecture: study.routine().architecture,
            checks_bounds: study.routine().checks_bounds(study.sampled.id),
            is_for_older_cpu: has_avx2
                && study.count(|instruction| instruction.is_legacy_vector) != 0,
        }
    }

    fn last_flag(&self, prefix: &str) -> Option<&'a str> {
        self.flags.iter().copied().rfind(|flag| flag.starts_with(prefix))
    }

    /// The flags that matter for speed, as in ``it was built with `-O2 -march=x86-64` ``.
    pub fn description(&self) -> Option<String> {
        let known: Vec<&str> =
            ["-O", "-march=", "-mcpu="].iter().filter_map(|p| self.last_flag(p)).collect();
        let with = (!known.is_empty()).then(|| format!(" with `{}`", known.join(" ")));
        match (with, self.is_for_older_cpu) {
            (with, true) => Some(format!(
                "it was built{} for an older CPU than this one, which has AVX2",
                with.unwrap_or_default()
            )),
            (with, false) => Some(format!("it was built{}", with?)),
        }
    }

    /// The flags for vectors that the build lacks, or may lack, as in `-O3 -march=native`.
    pub fn missing_flags(&self) -> Option<String> {
        let is_rust = self.language == Language::Rust;
        let has_level = is_rust || matches!(self.last_flag("-O"), Some("-O3" | "-Ofast"));
        let has_target = self.last_flag("-march=").is_some_and(|flag| !flag.contains("x86-64"));
        let target = match self.architecture {
            Architecture::X86_64
                if !self.is_for_older_cpu && (has_target || self.flags.is_empty()) =>
            {
                None
            }
            _ if is_rust => Some("-C target-cpu=native"),
            Architecture::X86_64 => Some("-march=native"),
            Architecture::Arm64 => self.last_flag("-mcpu=").is_none().then_some("-mcpu=native"),
        };
        let flags: Vec<&str> = (!has_level).then_some("-O3").into_iter().chain(target).collect();
        (!flags.is_empty()).then(|| flags.join(" "))
    }

    /// How to have the compiler vectorize a loop whose iterations are independent.
    pub fn vectorize(&self) -> String {
        let promise = match self.language {
            Language::C => {
                "mark the arrays `restrict`, or put `#pragma omp simd` before the loop (with `-fopenmp-simd`)"
            }
            Language::Cpp => {
                "mark the arrays `__restrict`, or put `#pragma omp simd` before the loop (with `-fopenmp-simd`)"
            }
            Language::Fortran => {
                "declare the arrays `contiguous`, or put `!$omp simd` before the loop (with `-fopenmp-simd`)"
            }
            Language::Rust if !self.checks_bounds => {
                "take the slices as separate `&mut` and `&` arguments of a function, so that they can't overlap"
            }
            Language::Rust => {
                "iterate over slices with `zip`, so that the loop has no bounds checks"
            }
            Language::Other => "tell the compiler that the arrays don't overlap",
        };
        match self.missing_flags() {
            Some(flags) => format!("build with `{flags}`; if the loop stays as it is, {promise}"),
            None => promise.to_owned(),
        }
    }

    /// How to split a reduction by `operator`, such as `+` or `max`.
    pub fn split_reduction(&self, operator: &str) -> String {
        let flags = self.missing_flags().map(|flags| format!("{flags} ")).unwrap_or_default();
        match self.language {
            Language::C | Language::Cpp => format!(
                "keep the result in a local variable `s`, put `#pragma omp simd reduction({operator}:s)` before the loop, and build with `{flags}-fopenmp-simd`; if the loop stays scalar, keep 4 partial results by hand"
            ),
            Language::Fortran => format!(
                "keep the result in a scalar `s`, put `!$omp simd reduction({operator}:s)` before the loop, and build with `{flags}-fopenmp-simd`; if the loop stays scalar, keep 4 partial results by hand"
            ),
            Language::Rust => "go through `chunks_exact(8)` with an array of 8 partial results, and combine them at the end".into(),
            Language::Other => "keep 4 or 8 partial results, and combine them at the end".into(),
        }
    }

    /// The index that an innermost loop should run over.
    pub fn fastest_index(&self) -> &'static str {
        match self.language {
            Language::Fortran => "the first index",
            Language::C | Language::Cpp | Language::Rust => "the last index",
            Language::Other => "neighbouring elements",
        }
    }

    /// How to make a trip count known to the compiler.
    pub fn constant(&self) -> &'static str {
        match self.language {
            Language::C => "a constant (an `enum` or a macro)",
            Language::Cpp => "a constant (`constexpr` or a template argument)",
            Language::Fortran => "a `parameter`",
            Language::Rust => "a constant (a const generic, or an array's length)",
            Language::Other => "a constant",
        }
    }

    pub fn prefetch(&self) -> &'static str {
        match self.language {
            Language::C | Language::Cpp => " with `__builtin_prefetch`",
            _ => "",
        }
    }
}
