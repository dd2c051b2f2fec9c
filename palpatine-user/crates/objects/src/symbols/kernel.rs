//! Names for kernel addresses, from `/proc/kallsyms`. This table takes a third of the memory of
//! blazesym's.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;

use super::symbol::{Call, Symbol};

/// kallsyms gives no sizes. An address this far past a symbol is in code that it doesn't list.
const LARGEST_FUNCTION: u64 = 128 << 10;

/// One symbol. Of several at one address, the one that is listed last sorts last, and names the
/// code. It is packed, since a kernel has over a hundred thousand.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(4))]
struct Function {
    address: u64,
    /// Where its name starts in [`Kernel::names`].
    name: u32,
}

/// The resolver for the running kernel, with the modules that were loaded when it was made.
pub struct Kernel {
    /// The address that offsets count from.
    base: u64,
    /// Sorted by address.
    functions: Vec<Function>,
    /// All names, each on a line, which spares an allocation for each.
    names: String,
}

impl Kernel {
    /// Reads the whole symbol list. If that fails, the resolver finds nothing.
    pub fn new(base: u64) -> Self {
        let mut functions = Vec::new();
        let mut names = String::new();
        for_each_function(|address, name| {
            functions.push(Function { address, name: names.len() as u32 });
            names.extend([name, "\n"]);
            ControlFlow::Continue(())
        });
        functions.sort_unstable();
        Self { base, functions, names }
    }

    /// The function at an offset from the base. Offsets wrap around for a module below the kernel.
    pub fn find(&self, offset: u64) -> Option<Symbol> {
        let address = self.base.wrapping_add(offset);
        let started = self.functions.partition_point(|function| function.address <= address);
        let function = self.functions[..started].last()?;
        if address - function.address >= LARGEST_FUNCTION {
            return None;
        }
        let name = self.names[function.name as usize..].lines().next()?;
        let start = function.address.wrapping_sub(self.base);
        Some(Symbol { start, size: 0, calls: vec![Call::named(name)] })
    }
}

/// The address of `_stext`, the start of the kernel's code, which differs from boot to boot.
///
/// It is `None` if the kernel hides its addresses from this user, which it does by listing zeros.
pub fn kernel_base() -> Option<u64> {
    let mut base = 0;
    for_each_function(|address, name| {
        if name != "_stext" {
            return ControlFlow::Continue(());
        }
        base = address;
        ControlFlow::Break(())
    });
    (base != 0).then_some(base)
}

/// Calls `visit` with each function's address and name. A list that can't be read counts as empty.
fn for_each_function(mut visit: impl FnMut(u64, &str) -> ControlFlow<()>) {
    let Ok(file) = File::open("/proc/kallsyms") else { return };
    let mut list = BufReader::with_capacity(1 << 16, file);
    let mut line = String::new();
    while let Ok(1..) = list.read_line(&mut line) {
        if let Some((address, name)) = parse_function(&line)
            && visit(address, name).is_break()
        {
            return;
        }
        line.clear();
    }
}

/// The address and the name in a line `ADDRESS TYPE NAME [MODULE]`, if it is a function's.
fn parse_function(line: &str) -> Option<(u64, &str)> {
    let mut fields = line.split_ascii_whitespace();
    let address = fields.next()?;
    let is_text_or_weak = matches!(fields.next()?, "t" | "T" | "w" | "W");
    let name = fields.next()?;
    // The padding before each function has a symbol of its own.
    if !is_text_or_weak || name.starts_with("__pfx_") {
        return None;
    }
    Some((u64::from_str_radix(address, 16).ok()?, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_functions_are_listed() {
        let of_module = parse_function("ffffffffc0001000 t ext4_read\t[ext4]\n");
        assert_eq!(of_module, Some((0xffff_ffff_c000_1000, "ext4_read")));
        assert_eq!(parse_function("ffffffff81000ff0 T __pfx_schedule\n"), None);
        assert_eq!(parse_function("ffffffff82000000 D jiffies\n"), None);
    }
}
