//! Which files are the machinery that programs run on, or come from packages, by their paths.

use crate::Language;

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
/// How the names of compiled languages' runtime libraries start. Each [`Language`] knows its own.
const LANGUAGE_LIBRARIES: &[&str] = &[
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libgfortran",
    "libquadmath",
    "libifcore",
    "libflang",
    "libjulia",
    "libLLVM",
];

/// Whether a file of this name belongs to a language, to OpenMP or to MPI, wherever it is installed.
pub fn is_runtime_library(name: &str) -> bool {
    let lists = [C_LIBRARIES, LANGUAGE_LIBRARIES, OPENMP_LIBRARIES, MPI_LIBRARIES];
    let is_library = name.contains(".so") || name.starts_with('[');
    let of_scripts = Language::ALL.iter().map(|language| language.library());
    let mut prefixes = lists.into_iter().flatten().copied().chain(of_scripts);
    is_library && prefixes.any(|prefix| name.starts_with(prefix))
}

/// How the paths of the system's files start. Programs that users install go to `/usr/local/bin`.
const SYSTEM_PATHS: &[&str] = &[
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/lib",
    "/usr/share/",
    "/usr/include/",
    "/usr/local/go/",
    "/usr/local/cuda",
    "/bin/",
    "/sbin/",
    "/lib/",
    "/lib64/",
    "/snap/",
    "/nix/store/",
    "/gnu/store/",
    "/opt/intel/",
    "/opt/nvidia/",
    "/opt/cray/",
    "/opt/rocm",
    "/opt/conda/",
    "/rustc/",
    "/rust/deps/",
    "<frozen ",
    "<internal:",
    "node:",
    "<__array_function__ ",
    "[",
];
/// Parts of the paths that package managers and toolchains install to, wherever their root is. Each
/// [`Language`] has further ones.
const PACKAGE_FOLDERS: &[&str] = &[
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/rustlib/",
    "/.cargo/registry/",
    "/.cargo/git/",
    "/pkg/mod/",
    "/.julia/",
    "/share/julia/",
    "/opt/spack/",
    "/easybuild/software/",
    "/.conda/",
    "/.pixi/",
    "/anaconda3/",
    "/miniconda3/",
    "/miniforge3/",
    "/micromamba/envs/",
    "/vcpkg_installed/",
    "/.conan2/",
];

/// Whether a binary or a source file belongs to the system, a package or a toolchain.
pub fn is_installed(path: &str) -> bool {
    let of_scripts = Language::ALL.iter().flat_map(|language| language.package_folders());
    SYSTEM_PATHS.iter().any(|start| path.starts_with(start))
        || PACKAGE_FOLDERS.iter().chain(of_scripts).any(|folder| path.contains(folder))
}
