//! The names of D, by the grammar in the "Name Mangling" part of its ABI.
//!
//! A name is a list of parts with their lengths. Types come between the parts, as the parameters of
//! an enclosing function and the arguments of a template, so they have to be read too.

/// How deep types may nest.
const DEEPEST: u32 = 64;
/// How many bytes are read for one name. References can repeat them exponentially.
const MOST_READ: usize = 16 << 10;
/// The letters that start a function's type, one for each calling convention.
const CONVENTIONS: &[u8] = b"FUWVRY";
/// The basic types from `a` to `w`.
const BASIC_TYPES: [&str; 23] = [
    "char",
    "bool",
    "creal",
    "double",
    "real",
    "float",
    "byte",
    "ubyte",
    "int",
    "ireal",
    "uint",
    "long",
    "ulong",
    "typeof(null)",
    "ifloat",
    "idouble",
    "cfloat",
    "cdouble",
    "short",
    "ushort",
    "wchar",
    "void",
    "dchar",
];

/// The name without its parameters, or `None` unless it is one of D.
pub fn demangle(symbol: &str) -> Option<String> {
    if symbol == "_Dmain" {
        return Some("D main".into());
    }
    // A thunk moves `this` by some bytes, and goes on to the function whose symbol follows.
    let thunk = symbol.strip_prefix("_DTi").map(|rest| rest.trim_start_matches(char::is_numeric));
    let symbol = thunk.unwrap_or(symbol);
    let mut parser = Parser { text: symbol.as_bytes(), at: 0, depth: 0, read: 0 };
    parser.eat("_D").then(|| parser.qualified_name())?
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    depth: u32,
    read: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        let taken = self.rest().get(..length)?;
        self.at += length;
        self.read += length;
        Some(taken)
    }

    fn letter(&mut self) -> Option<u8> {
        Some(self.take(1)?[0])
    }

    /// Moves past `start` if that comes next.
    fn eat(&mut self, start: &str) -> bool {
        self.rest().starts_with(start.as_bytes()) && self.take(start.len()).is_some()
    }

    fn take_while(&mut self, is_wanted: fn(&u8) -> bool) -> Option<&'a str> {
        let length = self.rest().iter().take_while(|byte| is_wanted(byte)).count();
        str::from_utf8(self.take(length)?).ok()
    }

    fn number(&mut self) -> Option<usize> {
        self.take_while(u8::is_ascii_digit)?.parse().ok()
    }

    /// Runs a rule that may lead back to itself.
    fn nested(&mut self, rule: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        self.depth += 1;
        let result = (self.depth <= DEEPEST && self.read <= MOST_READ).then(|| rule(self));
        self.depth -= 1;
        result?
    }

    /// Where the reference after a `Q` points. It is a distance in base 26, whose last digit is in
    /// lower case.
    fn reference(&mut self) -> Option<usize> {
        let from = self.at - 1;
        let mut distance = 0usize;
        loop {
            let digit = self.letter().filter(u8::is_ascii_alphabetic)?;
            let value = usize::from(digit.to_ascii_lowercase() - b'a');
            distance = distance.checked_mul(26)?.checked_add(value)?;
            if digit.is_ascii_lowercase() {
                return from.checked_sub(distance);
            }
        }
    }

    /// Runs `rule` on what the reference after a `Q` points to.
    fn follow(&mut self, rule: fn(&mut Self) -> Option<String>) -> Option<String> {
        let target = self.reference()?;
        let after = std::mem::replace(&mut self.at, target);
        let result = self.nested(rule);
        self.at = after;
        result
    }

    /// Whether another part of a name follows. A reference to one points at its length.
    fn is_at_part(&mut self) -> bool {
        let start = self.at;
        let target = if self.eat("Q") { self.reference() } else { Some(start) };
        self.at = start;
        let is_template = self.rest().starts_with(b"__T") || self.rest().starts_with(b"__U");
        is_template || target.and_then(|at| self.text.get(at)).is_some_and(u8::is_ascii_digit)
    }

    fn qualified_name(&mut self) -> Option<String> {
        let mut parts = Vec::new();
        while self.is_at_part() {
            // A scope without a name has the length 0.
            if !self.eat("0") {
                parts.push(self.nested(Self::part)?);
            }
            // A function's parameters belong to the name only if something is nested in it.
            let start = self.at;
            self.eat("M");
            if self.parameters().is_none() || !self.is_at_part() {
                self.at = start;
            }
        }
        (!parts.is_empty()).then(|| parts.join("."))
    }

    fn part(&mut self) -> Option<String> {
        if self.eat("Q") {
            return self.follow(Self::part);
        }
        // Old compilers put the length before a template too.
        let length = self.number();
        if self.eat("__T") || self.eat("__U") {
            let name = self.nested(Self::part)?;
            let mut arguments = Vec::new();
            while !self.eat("Z") {
                arguments.push(self.nested(Self::template_argument)?);
            }
            return Some(format!("{name}!({})", arguments.join(", ")));
        }
        Some(String::from_utf8_lossy(self.take(length?)?).into_owned())
    }

    fn template_argument(&mut self) -> Option<String> {
        self.eat("H");
        match self.letter()? {
            b'T' => self.kind(),
            b'V' => {
                let is_map = self.peek() == Some(b'H');
                self.kind()?;
                self.value(is_map)
            }
            b'S' => self.symbol(),
            b'X' => self.part(),
            _ => None,
        }
    }

    /// A name, or a whole mangled symbol with its type.
    fn symbol(&mut self) -> Option<String> {
        if !self.eat("_D") {
            return self.qualified_name();
        }
        let name = self.qualified_name()?;
        if !self.eat("Z") {
            self.eat("M");
            self.kind()?;
        }
        Some(name)
    }

    /// A function's type up to its result, with the modifiers of `this` before it.
    fn parameters(&mut self) -> Option<String> {
        while ["x", "y", "O", "Ng"].iter().any(|modifier| self.eat(modifier)) {}
        self.letter().filter(|letter| CONVENTIONS.contains(letter))?;
        // These are `pure`, `nothrow` and the like. The other letters start a parameter.
        while matches!(self.rest(), [b'N', b'a'..=b'f' | b'i' | b'j' | b'l' | b'm', ..]) {
            self.at += 2;
        }
        let mut parameters = Vec::new();
        while !["X", "Y", "Z"].iter().any(|end| self.eat(end)) {
            while ["M", "Nk", "I", "J", "K", "L"].iter().any(|storage| self.eat(storage)) {}
            parameters.push(self.kind()?);
        }
        Some(parameters.join(", "))
    }

    /// A type.
    fn kind(&mut self) -> Option<String> {
        self.nested(|parser| {
            if parser.peek().is_some_and(|letter| CONVENTIONS.contains(&letter)) {
                let parameters = parser.parameters()?;
                return Some(format!("{}({parameters})", parser.kind()?));
            }
            Some(match parser.letter()? {
                letter @ b'a'..=b'w' => BASIC_TYPES[usize::from(letter - b'a')].into(),
                b'z' => if parser.letter()? == b'i' { "cent" } else { "ucent" }.into(),
                b'x' => format!("const({})", parser.kind()?),
                b'y' => format!("immutable({})", parser.kind()?),
                b'O' => format!("shared({})", parser.kind()?),
                b'N' => match parser.letter()? {
                    b'g' => format!("inout({})", parser.kind()?),
                    b'h' => format!("__vector({})", parser.kind()?),
                    _ => "noreturn".into(),
                },
                b'A' => format!("{}[]", parser.kind()?),
                b'G' => format!("{1}[{0}]", parser.number()?, parser.kind()?),
                b'H' => format!("{1}[{0}]", parser.kind()?, parser.kind()?),
                b'P' => format!("{}*", parser.kind()?),
                b'D' => format!("{} delegate", parser.kind()?),
                b'B' => format!("({})", parser.list(1, Self::kind)?),
                b'C' | b'S' | b'E' | b'T' => parser.qualified_name()?,
                b'Q' => parser.follow(Self::kind)?,
                _ => return None,
            })
        })
    }

    /// A number of entries, and then that many times `each` items.
    fn list(&mut self, each: usize, item: fn(&mut Self) -> Option<String>) -> Option<String> {
        let items = 0..self.number()?.checked_mul(each)?;
        Some(items.map(|_| self.nested(item)).collect::<Option<Vec<_>>>()?.join(", "))
    }

    /// A template's constant. That of an associative array `is_map`, and has a key in each entry.
    fn value(&mut self, is_map: bool) -> Option<String> {
        if self.peek()?.is_ascii_digit() || self.eat("i") {
            return self.take_while(u8::is_ascii_digit).map(str::to_owned);
        }
        let element = |parser: &mut Self| parser.value(false);
        Some(match self.letter()? {
            b'n' => "null".into(),
            b'N' => format!("-{}", self.take_while(u8::is_ascii_digit)?),
            b'e' => self.real()?,
            b'c' => format!("{}+{}i", self.real()?, self.eat("c").then(|| self.real())??),
            b'a' | b'w' | b'd' => format!("{:?}", self.string()?),
            b'A' => format!("[{}]", self.list(1 + usize::from(is_map), element)?),
            b'S' => format!("({})", self.list(1, element)?),
            b'f' => self.symbol()?,
            _ => return None,
        })
    }

    /// A floating-point number, in hexadecimal and with a binary exponent.
    fn real(&mut self) -> Option<String> {
        if let Some(special) = ["NAN", "INF", "NINF"].into_iter().find(|name| self.eat(name)) {
            return Some(special.into());
        }
        let sign = |parser: &mut Self| if parser.eat("N") { "-" } else { "" };
        let negative = sign(self);
        let (first, fraction) = self.take_while(u8::is_ascii_hexdigit)?.split_at_checked(1)?;
        self.eat("P").then_some(())?;
        Some(format!("{negative}0x{first}.{fraction}p{}{}", sign(self), self.number()?))
    }

    /// A length, an underscore, and two hexadecimal digits for each byte.
    fn string(&mut self) -> Option<String> {
        let length = self.number()?;
        self.eat("_").then_some(())?;
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let bytes: Option<Vec<u8>> =
            self.take(length.checked_mul(2)?)?.chunks(2).map(byte).collect();
        Some(String::from_utf8_lossy(&bytes?).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn any_symbol_is_read_or_left(symbol in "_D(4demo|__T|Q[A-C]?[a-z]|[0-9]|[A-Za-z_é]){0,30}") {
            prop_assert!(super::demangle(&symbol).is_none_or(|name| name.len() < 1 << 20));
        }
    }
}
