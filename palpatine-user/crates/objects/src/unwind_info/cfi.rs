//! Rules from DWARF call frame information.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, FrameDescriptionEntry,
    LittleEndian, Operation, Register, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, UnwindTableRow, Vendor,
};
use palpatine_common::unwind::{Kind, Rule, register};

use super::encode::Rows;
use super::{PATIENCE, arm64, trace};
use crate::elf::Elf;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = FrameDescriptionEntry<Bytes<'a>>;

const PLT_ENTRY: u64 = 16;

/// Adds the rules of `.eh_frame` and, if `debug_frame` is set, of `.debug_frame`.
pub fn rows(elf: &Elf, debug_frame: bool, rows: &mut Rows, functions: &mut Vec<Range<u64>>) {
    let vendor = if elf.is_arm64 { Vendor::AArch64 } else { Vendor::Default };
    if let Some((address, bytes)) = elf.eh_frame() {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut section = EhFrame::new(&bytes, LittleEndian);
        section.set_vendor(vendor);
        section_rows(elf, &section, &bases, rows, functions);
    }
    if debug_frame && let Some(bytes) = elf.contents(".debug_frame") {
        let mut section = DebugFrame::new(&bytes, LittleEndian);
        section.set_vendor(vendor);
        section_rows(elf, &section, &BaseAddresses::default(), rows, functions);
    }
}

pub fn functions(elf: &Elf) -> Vec<Range<u64>> {
    let mut functions = Vec::new();
    if let Some((address, bytes)) = elf.eh_frame() {
        let bases = BaseAddresses::default().set_eh_frame(address);
        each(&EhFrame::new(&bytes, LittleEndian), &bases, |fde| functions.push(range(fde)));
    }
    if let Some(bytes) = elf.contents(".debug_frame") {
        each(&DebugFrame::new(&bytes, LittleEndian), &BaseAddresses::default(), |fde| {
            functions.push(range(fde))
        });
    }
    functions
}

fn range(fde: &Fde) -> Range<u64> {
    fde.initial_address()..fde.end_address()
}

/// Visits each function's entry, up to the first that is malformed.
fn each<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    mut visit: impl FnMut(&Fde<'a>),
) {
    let (mut entries, start) = (section.entries(bases), std::time::Instant::now());
    while let Ok(Some(entry)) = entries.next()
        && start.elapsed() < PATIENCE
    {
        // Linkers leave the entries of discarded functions at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(S::cie_from_offset)
            && fde.initial_address() != 0
        {
            visit(&fde);
        }
    }
}

fn section_rows<'a, S: UnwindSection<Bytes<'a>>>(
    elf: &Elf,
    section: &S,
    bases: &BaseAddresses,
    rows: &mut Rows,
    functions: &mut Vec<Range<u64>>,
) {
    let mut context = UnwindContext::new();
    each(section, bases, |fde| {
        let function = range(fde);
        functions.push(function.clone());
        if fde.is_signal_trampoline() {
            return rows.add(function, Rule::SIGNAL);
        }
        let operations = |expression: UnwindExpression<usize>| {
            let mut parsed = expression.get(section).ok()?.operations(fde.cie().encoding());
            let mut operations = Vec::new();
            // None that we can follow is longer.
            while let Some(operation) = parsed.next().ok()?
                && operations.len() < 16
            {
                operations.push(operation);
            }
            Some(operations)
        };
        let mut done = function.start;
        if let Ok(mut table) = fde.rows(section, bases, &mut context) {
            while let Ok(Some(row)) = table.next_row()
                && !rows.is_full()
            {
                let span = row.start_address()..row.end_address().min(function.end);
                done = span.end;
                if elf.is_arm64 {
                    rows.add(span, arm64::rule(row).unwrap_or(Rule::UNSUPPORTED));
                    continue;
                }
                if let CfaRule::Expression(expression) = row.cfa()
                    && let Some(pushed_from) =
                        operations(*expression).as_deref().and_then(plt_threshold)
                {
                    plt_rows(span, pushed_from, rows);
                    continue;
                }
                let rule = rule(row, &operations).unwrap_or(Rule::UNSUPPORTED);
                // Assembly often declares a frame and then describes nothing that it does.
                if rule == Rule::ENTRY && span == function && trace::moves_stack(elf, &function) {
                    trace::rows(elf, span, rows);
                } else {
                    rows.add(span, rule);
                }
            }
        }
        rows.add(done..function.end, Rule::UNSUPPORTED);
    });
}

type Operations<'a> = Option<Vec<Operation<Bytes<'a>>>>;

fn rule<'a>(
    row: &UnwindTableRow<usize>,
    operations: &impl Fn(UnwindExpression<usize>) -> Operations<'a>,
) -> Option<Rule> {
    let number =
        |register: Register| u8::try_from(register.0).ok().filter(|n| *n < register::COUNT);
    let return_in = match row.register(Register(register::COUNT.into())) {
        None | Some(RegisterRule::Undefined) => return Some(Rule::ROOT),
        Some(RegisterRule::Offset(-8)) => register::COUNT,
        Some(RegisterRule::Register(holder)) => number(holder)?,
        Some(_) => return None,
    };
    let offset_rule = |base, offset: i64| {
        Some(Rule { return_in, ..Rule::offset(number(base)?, offset.try_into().ok()?) })
    };
    let mut rule = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => offset_rule(register, offset)?,
        CfaRule::Expression(expression) => {
            let operations = operations(expression)?;
            let (Operation::RegisterOffset { register, offset, .. }, rest) =
                operations.split_first()?
            else {
                return None;
            };
            let rule = offset_rule(*register, *offset)?;
            match rest {
                [] => rule,
                [Operation::Deref { size: 8, .. }] => Rule { kind: Kind::INDIRECT, ..rule },
                [Operation::Deref { size: 8, .. }, Operation::PlusConstant { value }] => {
                    Rule { kind: Kind::INDIRECT, addend: (*value).try_into().ok()?, ..rule }
                }
                _ => return None,
            }
        }
    };

    // A slot is an offset, and whether that is from `rbp`, as GCC has it in realigned frames.
    let slot = |number: u8| match row.register(Register(number.into()))? {
        RegisterRule::Offset(offset) => Some((i16::try_from(offset).ok()?, false)),
        RegisterRule::Expression(expression) => match operations(expression)?[..] {
            [Operation::RegisterOffset { register, offset, .. }]
                if register.0 == u16::from(register::BP) =>
            {
                Some((i16::try_from(offset).ok()?, true))
            }
            _ => None,
        },
        _ => None,
    };
    let (bp, bx) = (slot(register::BP), slot(register::BX));
    let from_bp = bp.or(bx).is_some_and(|slot| slot.1);
    let usable = |slot: Option<(i16, bool)>| {
        slot.filter(|slot| slot.1 == from_bp).map_or(Rule::UNCHANGED, |slot| slot.0)
    };
    (rule.bp_slot, rule.bx_slot, rule.slots_from_bp) = (usable(bp), usable(bx), from_bp.into());
    Some(rule)
}

/// For `cfa = rsp + 8 + ((rip & 15) >= N) << 3`, which GNU ld writes for a PLT, gives N.
fn plt_threshold(operations: &[Operation<Bytes>]) -> Option<u64> {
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
        ] => Some(PLT_ENTRY.min(*value)),
        _ => None,
    }
}

fn plt_rows(span: Range<u64>, pushed_from: u64, rows: &mut Rows) {
    const MOST_ENTRIES: usize = 1 << 20;
    for entry in span.step_by(PLT_ENTRY as usize).take(MOST_ENTRIES) {
        let pushed = entry.saturating_add(pushed_from);
        rows.add(entry..pushed, Rule::ENTRY);
        rows.add(pushed..entry.saturating_add(PLT_ENTRY), Rule::offset(register::SP, 16));
    }
}
