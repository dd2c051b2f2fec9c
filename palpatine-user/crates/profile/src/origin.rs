//! Which libraries are the machinery that programs run on, by their file names.

/// How the names of MPI's libraries start, with those of its process managers and transports.
pub const MPI_LIBRARIES: &[&str] = &[
    "libmpi",
    "libopen-pal",
    "libopen-rte",
    "mca_",
    "libpmi",
    "libucp",
    "libuct",
    "libfabric",
    "libpsm",
];
/// How the names of OpenMP's runtimes start.
pub const OPENMP_LIBRARIES: &[&str] = &["libgomp", "libomp", "libiomp", "libnvomp"];
/// How the names of the C library's parts start. Before glibc 2.34, they held its version.
pub const C_LIBRARIES: &[&str] = &[
    "libc.so",
    "libc-2",
    "libm.so",
    "libm-2",
    "libmvec",
    "libpthread",
    "ld-linux",
    "ld-musl",
    "ld-2",
    "[vdso]",
];
/// How the names of other languages' runtime libraries start.
const LANGUAGE_LIBRARIES: &[&str] = &[
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libgfortran",
    "libquadmath",
    "libifcore",
    "libflang",
    "libpython",
    "libjulia",
    "libLLVM",
    "libjvm",
];

/// Whether a file of this name belongs to a language, to OpenMP or to MPI, wherever it is installed.
pub fn is_runtime_library(name: &str) -> bool {
    let lists = [C_LIBRARIES, LANGUAGE_LIBRARIES, OPENMP_LIBRARIES, MPI_LIBRARIES];
    let is_library = name.contains(".so") || name.starts_with('[');
    is_library && lists.into_iter().flatten().any(|prefix| name.starts_with(prefix))
}
