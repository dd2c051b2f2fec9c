//! The compiled language that a function was written in, which decides how its name and a remedy are worded.

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Language {
    C,
    Cpp,
    Fortran,
    Rust,
    /// Any other, or one that isn't known.
    Other,
}

impl Language {
    /// The language of a function, from what is known of its source file, its symbol and its
    /// `DW_AT_producer`. The last two may be empty.
    pub fn of(file: Option<&str>, symbol: &str, producer: &str) -> Self {
        let extension = file
            .and_then(|file| file.rsplit_once('.'))
            .map(|(_, extension)| extension.to_lowercase());
        match extension.as_deref() {
            Some("f" | "for" | "ftn" | "fpp" | "f77" | "f90" | "f95" | "f03" | "f08") => {
                Self::Fortran
            }
            Some("rs") => Self::Rust,
            Some("cc" | "cpp" | "cxx" | "hpp" | "hh" | "tcc") => Self::Cpp,
            _ if producer.contains("Fortran") || symbol.contains("_MOD_") || symbol == "MAIN__" => {
                Self::Fortran
            }
            _ if producer.contains("rustc") => Self::Rust,
            _ if producer.contains("C++") => Self::Cpp,
            Some("c" | "h") => Self::C,
            _ => Self::Other,
        }
    }
}
