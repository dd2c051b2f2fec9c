//! The step from one frame to its caller.
//!
//! The CFA (canonical frame address) is the caller's `rsp`. Compilers compute it from `rsp` or
//! `rbp`, and glibc's lazy binding from `rbx`, so these three are followed through all frames.
//! On arm64, `sp` and `x29` take the places of `rsp` and `rbp`.

use bytemuck::{Pod, Zeroable};

use super::Ending;
use crate::in_user;
use crate::runtimes::generated::Origin;

pub(crate) const ARM64: bool = cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64"));

/// A return address without its pointer authentication code, given addresses of up to 48 bits.
#[inline(always)]
pub(crate) const fn stripped(address: u64) -> u64 {
    if ARM64 { address & ((1 << 48) - 1) } else { address }
}

/// x86-64's DWARF register numbers.
pub mod register {
    /// Where arm64's `x30` is kept.
    pub const LINK: u8 = 0;
    pub const BX: u8 = 3;
    pub const BP: u8 = 6;
    pub const SP: u8 = 7;
    /// Where Go keeps the running goroutine.
    pub const R14: u8 = 14;
    /// Where interpreters keep their place. On arm64, `x22`, `x20`, `x19` and `x28` are put here.
    pub const HOTSPOT_BYTECODE: u8 = 13;
    pub const V8_BYTECODE: u8 = 12;
    pub const V8_OFFSET: u8 = 9;
    pub const PHP_INSTRUCTION: u8 = 15;
    /// The number of general registers, and the column of the return address.
    pub const COUNT: u8 = 16;
}

/// How a [`Rule`] finds the caller. Not an enum, because it is read straight from a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(u8);

impl Kind {
    /// No unwind information: `cfa = rbp + 16`, `rbp' = *rbp`, if `rbp` is plausible.
    pub const FRAME_POINTER: Self = Self(0);
    /// `cfa = base + offset`.
    pub const OFFSET: Self = Self(1);
    /// `cfa = *(base + offset) + addend`: the function realigned its stack.
    pub const INDIRECT: Self = Self(2);
    /// The signal trampoline: `rsp` points at a `ucontext_t` that holds all registers.
    pub const SIGNAL: Self = Self(3);
    /// The thread's first frame.
    pub const ROOT: Self = Self(4);
    /// `cfa = rbp + 16`, wherever that is.
    pub const STACK_SWITCH: Self = Self(5);
    /// The unwind information says something that the other kinds can't express.
    pub const UNSUPPORTED: Self = Self(6);
    /// arm64: `cfa = base + offset`. The return address is in `x30`, or at `cfa + addend`, and `x29`
    /// is saved relative to that place.
    pub const LINKED: Self = Self(7);
    /// Go's runtime has left a goroutine's stack for its thread's, and keeps no frame pointer back to
    /// it. `offset` is that of `curg` in the runtime's `m`.
    pub const GOROUTINE: Self = Self(8);
}

/// How to get from an instruction to the frame of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    pub kind: Kind,
    /// The register that the CFA is computed from.
    pub base: u8,
    /// The register that holds the return address (as in `vfork`), or [`register::COUNT`] if it
    /// is at `cfa - 8`.
    pub return_in: u8,
    /// If not 0, the slots below are relative to `rbp`, and otherwise to the CFA.
    pub slots_from_bp: u8,
    pub offset: i32,
    pub addend: i32,
    /// Where the caller's `rbp` and `rbx` are saved, or [`Rule::UNCHANGED`].
    pub bp_slot: i16,
    pub bx_slot: i16,
}

impl Rule {
    /// The slot of a register that the function doesn't save.
    pub const UNCHANGED: i16 = i16::MIN;
    /// The rule at a function's first instruction.
    pub const ENTRY: Self = Self::offset(register::SP, 8);
    /// The rule at a function's first instruction on arm64, and anywhere in a leaf without a frame.
    pub const LEAF: Self =
        Self { kind: Kind::LINKED, return_in: register::LINK, ..Self::offset(register::SP, 0) };
    /// The guess for code without unwind information.
    pub const FRAME_POINTER: Self =
        Self { kind: Kind::FRAME_POINTER, bp_slot: -16, ..Self::offset(register::BP, 16) };
    /// The same for code that is in no file. The step doesn't use the `addend` that marks it.
    pub const GENERATED: Self = Self { addend: 1, ..Self::FRAME_POINTER };
    /// As `FRAME_POINTER`, but the caller's frame may be on another stack.
    pub const STACK_SWITCH: Self = Self { kind: Kind::STACK_SWITCH, ..Self::FRAME_POINTER };
    pub const SIGNAL: Self = Self { kind: Kind::SIGNAL, ..Self::ENTRY };
    pub const ROOT: Self = Self { kind: Kind::ROOT, ..Self::ENTRY };
    pub const UNSUPPORTED: Self = Self { kind: Kind::UNSUPPORTED, ..Self::ENTRY };

    /// Where code is whose rule is to follow the frame pointer.
    #[inline(always)]
    pub const fn origin(&self) -> Origin {
        if self.addend == Self::GENERATED.addend { Origin::Generated } else { Origin::File }
    }

    /// `cfa = base + offset`, with no register saved.
    pub const fn offset(base: u8, offset: i32) -> Self {
        Self {
            kind: Kind::OFFSET,
            base,
            return_in: register::COUNT,
            slots_from_bp: 0,
            offset,
            addend: 0,
            bp_slot: Self::UNCHANGED,
            bx_slot: Self::UNCHANGED,
        }
    }
}

/// A callee-saved register. Most frames save it and few use it, so it is read only when needed.
#[derive(Clone, Copy)]
#[repr(C)]
struct Saved {
    value: u64,
    /// If not 0, `value` is out of date and the register is at this stack address.
    slot: u64,
}

impl Saved {
    /// Notes that the caller's value is saved at `from + slot`, if the rule has a slot for it.
    #[inline(always)]
    fn restore(&mut self, from: u64, slot: i16, sp: u64) {
        let address = from.wrapping_add_signed(i64::from(slot));
        // In an epilogue, the table still names slots that were already popped.
        if slot != Rule::UNCHANGED && address >= sp {
            self.slot = address;
        }
    }

    #[inline(always)]
    fn get(&mut self, read: &mut impl FnMut(u64) -> Option<u64>) -> Result<u64, Ending> {
        if self.slot != 0 {
            self.value = read(self.slot).ok_or(Ending::Unreadable)?;
            self.slot = 0;
        }
        Ok(self.value)
    }
}

/// A position in a stack.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Cursor {
    /// An address inside the frame's current instruction. In a caller that is the return address
    /// less one, since the return address may belong to the next line or function.
    pub address: u64,
    sp: u64,
    bp: Saved,
    bx: Saved,
    /// Not 0 in the innermost frame, the only one whose other registers are known.
    innermost: u32,
    /// Not 0 if the last step followed the frame pointer.
    chained: u32,
    /// The innermost frame's general registers, by DWARF number.
    pub registers: [u64; register::COUNT as usize],
}

impl Cursor {
    /// Where a signal's frame holds the interrupted registers.
    const CONTEXT_BP: u64 = if ARM64 { 544 } else { 120 };
    const CONTEXT_BX: u64 = 128;
    const CONTEXT_LINK: u64 = 552;
    const CONTEXT_SP: u64 = if ARM64 { 560 } else { 160 };
    const CONTEXT_IP: u64 = if ARM64 { 568 } else { 168 };

    /// A cursor at the innermost frame, given the general registers by DWARF number.
    pub fn new(ip: u64, registers: [u64; register::COUNT as usize]) -> Self {
        let none = Saved { value: 0, slot: 0 };
        let mut cursor =
            Self { address: 0, sp: 0, bp: none, bx: none, innermost: 0, chained: 0, registers };
        cursor.restart(ip);
        cursor
    }

    /// A cursor that knows only the instruction and the stack pointer, as `/proc/PID/syscall` does.
    pub fn without_registers(ip: u64, sp: u64) -> Self {
        let mut registers = [0; register::COUNT as usize];
        registers[register::SP as usize] = sp;
        Self::new(ip, registers)
    }

    /// Goes to the innermost frame, once [`Cursor::registers`] are filled in.
    #[inline(always)]
    pub fn restart(&mut self, ip: u64) {
        self.address = ip;
        self.sp = self.registers[register::SP as usize];
        self.bp = Saved { value: self.registers[register::BP as usize], slot: 0 };
        self.bx = Saved { value: self.registers[register::BX as usize], slot: 0 };
        self.innermost = 1;
        self.chained = 0;
    }

    /// The stack pointer in the present frame.
    #[inline(always)]
    pub fn stack_pointer(&self) -> u64 {
        self.sp
    }

    /// Whether the present frame is the one that was interrupted.
    #[inline(always)]
    pub fn is_innermost(&self) -> bool {
        self.innermost != 0
    }

    /// Moves to a caller that a language runtime has found, which has this stack pointer and frame pointer.
    #[inline(always)]
    pub fn return_to(&mut self, return_address: u64, sp: u64, bp: u64) {
        self.address = return_address.wrapping_sub(1);
        self.sp = sp;
        self.bp = Saved { value: bp, slot: 0 };
        self.innermost = 0;
        self.chained = 0;
    }

    /// The frame pointer in the present frame, unless it was saved where `read` can't reach.
    #[inline(always)]
    pub fn frame_pointer(&mut self, read: &mut impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        self.bp.get(read).ok()
    }

    /// Moves to the caller, given the rule at [`Cursor::address`]. `read` gives the 8 bytes at a
    /// stack address.
    #[inline(always)]
    pub fn step(
        &mut self,
        rule: &Rule,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Ending> {
        match rule.kind {
            Kind::OFFSET | Kind::INDIRECT | Kind::FRAME_POINTER | Kind::STACK_SWITCH => {
                let is_switch = rule.kind == Kind::STACK_SWITCH;
                let left = self.leave_call(rule, read);
                left.map_err(|ending| if is_switch { Ending::StackSwitch } else { ending })?
            }
            Kind::GOROUTINE if !ARM64 => {
                self.leave_for_goroutine(rule, read).ok_or(Ending::StackSwitch)?
            }
            Kind::LINKED if ARM64 => self.leave_linked(rule, read)?,
            Kind::SIGNAL => self.leave_signal(read)?,
            Kind::ROOT => return Err(Ending::Complete),
            _ => return Err(Ending::Unsupported),
        }
        // An interrupted function may not have saved its return address.
        self.innermost = u32::from(ARM64 && rule.kind == Kind::SIGNAL);
        self.chained = u32::from(rule.kind == Kind::FRAME_POINTER);
        Ok(())
    }

    /// The step out of a frame whose return address lies just below its CFA, or in a register.
    #[inline(always)]
    fn leave_call(
        &mut self,
        rule: &Rule,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Ending> {
        let base = match rule.base {
            register::SP => self.sp,
            register::BP => self.bp.get(read)?,
            register::BX => self.bx.get(read)?,
            other => self.scratch(other)?,
        };
        let guessing = rule.kind == Kind::FRAME_POINTER;
        if guessing {
            // The ABI ends the chain with a null `rbp`, but it can be null by chance in code that
            // keeps no chain.
            if base == 0 && self.chained != 0 {
                return Err(Ending::Complete);
            }
            if base < self.sp || base & 7 != 0 {
                return Err(Ending::NoFramePointer);
            }
        }
        if rule.kind == Kind::STACK_SWITCH {
            self.sp = base;
        }
        let mut cfa = base.wrapping_add_signed(i64::from(rule.offset));
        if rule.kind == Kind::INDIRECT {
            cfa = read(cfa).ok_or(Ending::Unreadable)?.wrapping_add_signed(i64::from(rule.addend));
        }
        let return_address = if rule.return_in < register::COUNT {
            self.scratch(rule.return_in)?
        } else {
            let failure = if guessing { Ending::NoFramePointer } else { Ending::Unreadable };
            read(cfa.wrapping_sub(8)).ok_or(failure)?
        };
        let address = stripped(return_address).wrapping_sub(1);
        if !in_user(address) {
            return Err(if guessing { Ending::NoFramePointer } else { Ending::UnknownCode });
        }
        let slots = if rule.slots_from_bp == 0 { cfa } else { self.bp.get(read)? };
        self.bp.restore(slots, rule.bp_slot, self.sp);
        self.bx.restore(slots, rule.bx_slot, self.sp);
        self.address = address;
        self.sp = cfa;
        Ok(())
    }

    /// The step of [`Kind::LINKED`].
    #[inline(always)]
    fn leave_linked(
        &mut self,
        rule: &Rule,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Ending> {
        let addend = i64::from(rule.addend);
        // A frame record says nothing of the frame's size, so after one `sp` is only a lower bound.
        let cfa = if self.chained != 0 && rule.bp_slot == -8 {
            self.bp.get(read)?.wrapping_add_signed(8 - addend)
        } else {
            let base = if rule.base == register::SP { self.sp } else { self.bp.get(read)? };
            base.wrapping_add_signed(rule.offset.into())
        };
        let slot = cfa.wrapping_add_signed(addend);
        let return_address = if rule.return_in == register::LINK {
            self.scratch(register::LINK)?
        } else {
            read(slot).ok_or(Ending::Unreadable)?
        };
        self.address = stripped(return_address).checked_sub(1).ok_or(Ending::UnknownCode)?;
        self.bp.restore(slot, rule.bp_slot, self.sp);
        self.sp = cfa;
        Ok(())
    }

    /// The step of [`Kind::GOROUTINE`], to where the thread's goroutine was stopped. A thread that has
    /// none is in the scheduler, and goes on in its own stack.
    #[inline(always)]
    fn leave_for_goroutine(
        &mut self,
        rule: &Rule,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<()> {
        /// The offsets of `m`, `sched.sp` and `sched.pc` in a `g`. An `m` starts with its `g0`.
        const THREAD: u64 = 48;
        const SAVED_SP: u64 = 56;
        const SAVED_PC: u64 = 64;

        // Only C code gives this register other values, and then the check fails.
        let system = self.registers[register::R14 as usize];
        let thread = read(system.wrapping_add(THREAD))?;
        if read(thread)? != system {
            return None;
        }
        let goroutine = match read(thread.wrapping_add_signed(rule.offset.into()))? {
            0 => system,
            current => current,
        };
        self.sp = read(goroutine.wrapping_add(SAVED_SP))?;
        self.address = read(goroutine.wrapping_add(SAVED_PC))?.wrapping_sub(1);
        self.bp = Saved { value: 0, slot: 0 };
        // The register has served, and a second such frame would lead here again.
        self.registers[register::R14 as usize] = 0;
        in_user(self.address).then_some(())
    }

    /// The step from a signal's trampoline to the code that the signal interrupted.
    #[inline(always)]
    fn leave_signal(&mut self, read: &mut impl FnMut(u64) -> Option<u64>) -> Result<(), Ending> {
        let context = self.sp;
        self.bp.slot = context.wrapping_add(Self::CONTEXT_BP);
        if ARM64 {
            self.registers[register::LINK as usize] =
                read(context.wrapping_add(Self::CONTEXT_LINK)).ok_or(Ending::Unreadable)?;
        } else {
            self.bx.slot = context.wrapping_add(Self::CONTEXT_BX);
        }
        self.sp = read(context.wrapping_add(Self::CONTEXT_SP)).ok_or(Ending::Unreadable)?;
        // The interrupted instruction itself, not a return address.
        self.address = read(context.wrapping_add(Self::CONTEXT_IP)).ok_or(Ending::Unreadable)?;
        if in_user(self.address) { Ok(()) } else { Err(Ending::UnknownCode) }
    }

    /// A register that calls don't preserve, and that so only the innermost frame knows.
    #[inline(always)]
    fn scratch(&self, number: u8) -> Result<u64, Ending> {
        if self.innermost == 0 {
            return Err(Ending::Unsupported);
        }
        Ok(self.registers[usize::from(number % register::COUNT)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cursor(sp: u64, bp: u64) -> Cursor {
        let mut registers = [0; 16];
        registers[7] = sp;
        registers[6] = bp;
        registers[5] = 0x5001;
        Cursor::new(0x1000, registers)
    }

    fn step(cursor: &mut Cursor, rule: Rule, memory: &[(u64, u64)]) -> Result<(u64, u64), Ending> {
        cursor.step(&rule, &mut |at| memory.iter().find(|m| m.0 == at).map(|m| m.1))?;
        Ok((cursor.address, cursor.sp))
    }

    #[test]
    fn a_saved_frame_pointer_serves_the_caller() {
        let memory = [(0x108, 0x200), (0x110, 0x2001), (0x208, 0x3001)];
        let mut at = cursor(0x100, 77);
        let saves_bp = Rule { bp_slot: -16, ..Rule::offset(register::SP, 24) };
        assert_eq!(step(&mut at, saves_bp, &memory), Ok((0x2000, 0x118)));
        assert_eq!(step(&mut at, Rule::FRAME_POINTER, &memory), Ok((0x3000, 0x210)));
    }

    #[test]
    fn a_popped_slot_is_not_read() {
        let memory = [(0x100, 0x2001), (0x208, 0x3001)];
        let mut at = cursor(0x100, 0x200);
        assert_eq!(
            step(&mut at, Rule { bp_slot: -16, ..Rule::ENTRY }, &memory),
            Ok((0x2000, 0x108))
        );
        assert_eq!(step(&mut at, Rule::FRAME_POINTER, &memory), Ok((0x3000, 0x210)));
    }

    #[test]
    fn a_null_frame_pointer_is_the_root_only_at_the_end_of_a_chain() {
        assert_eq!(
            step(&mut cursor(0x100, 0), Rule::FRAME_POINTER, &[]),
            Err(Ending::NoFramePointer)
        );
        let memory = [(0x200, 0), (0x208, 0x2001)];
        let mut at = cursor(0x100, 0x200);
        assert!(step(&mut at, Rule::FRAME_POINTER, &memory).is_ok());
        assert_eq!(step(&mut at, Rule::FRAME_POINTER, &memory), Err(Ending::Complete));
    }

    #[test]
    fn scratch_registers_serve_only_the_innermost_frame() {
        let vfork = Rule { return_in: 5, ..Rule::offset(register::SP, 0) };
        let mut at = cursor(0x100, 0);
        assert_eq!(step(&mut at, vfork, &[]), Ok((0x5000, 0x100)));
        assert_eq!(step(&mut at, vfork, &[]), Err(Ending::Unsupported));
    }

    #[test]
    fn a_null_return_address_is_not_a_root() {
        assert_eq!(
            step(&mut cursor(0x100, 0), Rule::ENTRY, &[(0x100, 0)]),
            Err(Ending::UnknownCode)
        );
    }
}
