//! Rules from rows of x86-64's call frame information.

use std::ops::Range;

use gimli::{
    CfaRule, EndianSlice, LittleEndian, Operation, Register, RegisterRule, UnwindExpression,
    UnwindTableRow,
};
use palpatine_common::unwind::{Kind, Rule, register};

use super::trace;
use crate::elf::Elf;
use crate::unwind_info::encode::Rows;

type Row = UnwindTableRow<usize>;
type Op<'a> = Operation<EndianSlice<'a, LittleEndian>>;
/// Gives the operations of one of a row's expressions, or `None` if it is malformed.
type ParseExpression<'p, 'a> = &'p dyn Fn(UnwindExpression<usize>) -> Option<Vec<Op<'a>>>;

const PLT_ENTRY_BYTES: u64 = 16;
const MOST_PLT_ENTRIES: usize = 1 << 20;

/// Adds the rules for `span`, which are the addresses that `row` describes in `function`.
pub fn add_rules(
    elf: &Elf,
    function: &Range<u64>,
    span: Range<u64>,
    row: &Row,
    parse: ParseExpression,
    rows: &mut Rows,
) {
    if let CfaRule::Expression(expression) = row.cfa()
        && let Some(operations) = parse(*expression)
        && let Some(after_push) = plt_push_end(&operations)
    {
        add_plt_rules(span, after_push, rows);
        return;
    }
    add_rule(elf, function, span, rule(row, parse).unwrap_or(Rule::UNSUPPORTED), rows);
}

/// Adds the rule that `function`'s entry has for `span`, unless its code shows that to be wrong.
#[inline]
pub fn add_rule(elf: &Elf, function: &Range<u64>, span: Range<u64>, rule: Rule, rows: &mut Rows) {
    // Assembly often declares a frame and then describes nothing that it does.
    if span == *function && rule == Rule::ENTRY && trace::makes_frame(elf, function) {
        trace::add_rules(elf, span, rows);
    } else {
        rows.add(span, rule);
    }
}

/// A row as a rule, or `None` if no rule can express it.
fn rule(row: &Row, parse: ParseExpression) -> Option<Rule> {
    let return_in = match row.register(gimli::X86_64::RA) {
        None | Some(RegisterRule::Undefined) => return Some(Rule::ROOT),
        Some(RegisterRule::Offset(-8)) => register::COUNT,
        // `vfork` pops its return address into a register, since the child shares the stack.
        Some(RegisterRule::Register(holder)) => general_register(holder)?,
        Some(_) => return None,
    };
    let cfa = cfa_rule(row, parse)?;

    // A rule has one base for both slots. If the two differ, `rbp` is kept and `rbx` is lost.
    let bp = slot(row, register::BP, parse);
    let bx = slot(row, register::BX, parse);
    let slots_from_bp = bp.or(bx).is_some_and(|slot| slot.is_from_bp);
    let offset = |slot: Option<Slot>| match slot {
        Some(slot) if slot.is_from_bp == slots_from_bp => slot.offset,
        _ => Rule::UNCHANGED,
    };
    Some(Rule {
        return_in,
        bp_slot: offset(bp),
        bx_slot: offset(bx),
        slots_from_bp: slots_from_bp.into(),
        ..cfa
    })
}

/// A register's DWARF number, if it is one of the general registers.
fn general_register(Register(number): Register) -> Option<u8> {
    u8::try_from(number).ok().filter(|number| *number < register::COUNT)
}

/// A rule that says only how to compute the CFA.
fn cfa_rule(row: &Row, parse: ParseExpression) -> Option<Rule> {
    let direct = |base: Register, offset: i64| {
        Some(Rule::offset(general_register(base)?, offset.try_into().ok()?))
    };
    let operations = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => return direct(register, offset),
        CfaRule::Expression(expression) => parse(expression)?,
    };
    let [Operation::RegisterOffset { register, offset, .. }, rest @ ..] = &operations[..] else {
        return None;
    };
    let rule = direct(*register, *offset)?;
    // A function that realigns its stack stores the old stack pointer, and the CFA is loaded from
    // there.
    match rest {
        [] => Some(rule),
        [Operation::Deref { size: 8, .. }] => Some(Rule { kind: Kind::INDIRECT, ..rule }),
        [Operation::Deref { size: 8, .. }, Operation::PlusConstant { value }] => {
            Some(Rule { kind: Kind::INDIRECT, addend: (*value).try_into().ok()?, ..rule })
        }
        _ => None,
    }
}

/// Where on the stack a register of the caller is saved.
#[derive(Clone, Copy)]
struct Slot {
    offset: i16,
    /// Whether the offset is from `rbp`, as GCC has it in realigned frames, or else from the CFA.
    is_from_bp: bool,
}

/// `None` if the register isn't saved, or not in a way that a rule can express.
fn slot(row: &Row, saved: u8, parse: ParseExpression) -> Option<Slot> {
    match row.register(Register(saved.into()))? {
        RegisterRule::Offset(offset) => {
            Some(Slot { offset: offset.try_into().ok()?, is_from_bp: false })
        }
        RegisterRule::Expression(expression) => match parse(expression)?[..] {
            [Operation::RegisterOffset { register: gimli::X86_64::RBP, offset, .. }] => {
                Some(Slot { offset: offset.try_into().ok()?, is_from_bp: true })
            }
            _ => None,
        },
        _ => None,
    }
}

/// For `cfa = rsp + 8 + (((rip & 15) >= N) << 3)`, gives N.
///
/// GNU ld describes a whole PLT with this one expression. Each entry pushes the index of its
/// symbol, and N is how far into the entry that push ends.
fn plt_push_end(operations: &[Op]) -> Option<u64> {
    use Operation::{And, Ge, Plus, RegisterOffset, Shl, UnsignedConstant as Constant};
    match operations {
        [
            RegisterOffset { offset: 8, .. },
            RegisterOffset { offset: 0, .. },
            Constant { value: 15 },
            And,
            Constant { value },
            Ge,
            Constant { value: 3 },
            Shl,
            Plus,
        ] => Some(PLT_ENTRY_BYTES.min(*value)),
        _ => None,
    }
}

/// Adds two plain rules for each entry of a PLT: one up to `after_push` bytes into it, and one
/// after.
fn add_plt_rules(plt: Range<u64>, after_push: u64, rows: &mut Rows) {
    for entry in plt.step_by(PLT_ENTRY_BYTES as usize).take(MOST_PLT_ENTRIES) {
        let pushed = entry.saturating_add(after_push);
        rows.add(entry..pushed, Rule::ENTRY);
        rows.add(pushed..entry.saturating_add(PLT_ENTRY_BYTES), Rule::offset(register::SP, 16));
    }
}
