//! Where each version of Ruby keeps what differs between them. Offsets are in bytes, and come from
//! each version's headers and accessor functions.

/// Where a class has its name, and a singleton class the object that it belongs to.
#[derive(Clone, Copy)]
pub enum ClassNames {
    /// In hidden instance variables, which are in a hash table.
    InTable,
    /// In hidden instance variables, whose order is given by the class's shape.
    ByShape,
    /// In fields at these offsets.
    InFields { path: u64, attached: u64 },
}

#[derive(Clone, Copy)]
pub struct Version {
    pub name: &'static str,
    /// The size of a control frame.
    pub frame_size: u32,
    /// `rb_thread_t.ec`.
    pub thread_context: u32,
    /// `insns_info` in the body of an instruction sequence.
    pub instruction_info: u64,
    /// Whether a short string has its length in its flags, and so its bytes 8 bytes earlier.
    pub has_length_in_flags: bool,
    /// The `ID`s up to this one are operators, and are their own serial numbers.
    pub last_operator: u64,
    /// The flag of a singleton class.
    pub singleton: u64,
    pub class_names: ClassNames,
}

const RUBY_3_3: Version = Version {
    name: "3.3",
    frame_size: 56,
    thread_context: 48,
    instruction_info: 112,
    has_length_in_flags: false,
    last_operator: 169,
    singleton: 0x1000,
    class_names: ClassNames::InFields { path: 152, attached: 128 },
};

pub static VERSIONS: [Version; 5] = [
    Version {
        name: "3.1",
        frame_size: 64,
        thread_context: 40,
        instruction_info: 120,
        has_length_in_flags: true,
        class_names: ClassNames::InTable,
        ..RUBY_3_3
    },
    Version { name: "3.2", frame_size: 64, class_names: ClassNames::ByShape, ..RUBY_3_3 },
    RUBY_3_3,
    Version { name: "3.4", singleton: 0x2000, ..RUBY_3_3 },
    Version {
        name: "4.0",
        last_operator: 171,
        singleton: 0x2000,
        class_names: ClassNames::InFields { path: 152, attached: 136 },
        ..RUBY_3_3
    },
];
