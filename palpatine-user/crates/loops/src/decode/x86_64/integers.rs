//! The results of the few instructions that compilers compute addresses and count iterations with.

use iced_x86::{Instruction as Decoded, Mnemonic, OpKind};

use super::{STACK_POINTER, address_of, operand};
use crate::instruction::{Assignment, Expression, Register, Sum};

const RAX: Register = Register(0);

/// Whether it computes with 32 bits.
pub fn is_narrow(decoded: &Decoded) -> bool {
    operand_bytes(decoded, 0) == 4
}

fn operand_bytes(decoded: &Decoded, index: u32) -> usize {
    match decoded.op_kind(index) {
        OpKind::Memory => decoded.memory_size().size(),
        _ if decoded.op_register(index).is_gpr() => decoded.op_register(index).size(),
        _ => 0,
    }
}

/// An operand that is an immediate, or an integer of 32 or 64 bits.
fn value(decoded: &Decoded, index: u32) -> Option<Sum> {
    if index >= decoded.op_count() {
        return None;
    }
    match decoded.try_immediate(index) {
        Ok(number) if is_narrow(decoded) => Some(Sum::constant((number as i32).into())),
        Ok(number) => Some(Sum::constant(number as i64)),
        Err(_) if operand_bytes(decoded, index) >= 4 => operand(decoded, index).map(Sum::of),
        Err(_) => None,
    }
}

/// `None` for any other instruction. Overflow is ignored, as the compiler may ignore it.
pub fn assignments(decoded: &Decoded) -> Option<Vec<Assignment>> {
    let moved_stack = |bytes| {
        Assignment::sum(STACK_POINTER, Sum::of(STACK_POINTER).plus(Sum::constant(bytes), 1))
    };
    let mnemonic = decoded.mnemonic();
    if mnemonic == Mnemonic::Cdqe {
        return Some(vec![Assignment::sum(RAX, Sum::of(RAX))]);
    }
    let first = value(decoded, 0)?;
    let second = || value(decoded, 1);
    if mnemonic == Mnemonic::Push {
        return Some(vec![Assignment::sum(Register::MEMORY, first), moved_stack(-8)]);
    }

    let destination = operand(decoded, 0)?;
    let has_equal_operands = operand(decoded, 1) == Some(destination);
    let sets_flags = |sum: Sum| {
        vec![Assignment::sum(destination, sum.clone()), Assignment::sum(Register::FLAGS, sum)]
    };
    let sets = |value: Expression| vec![Assignment { register: destination, value }];
    let shift_count = || decoded.try_immediate(1).ok().map(|count| count as u32 % 64);
    Some(match mnemonic {
        Mnemonic::Pop => {
            vec![Assignment::sum(destination, Sum::of(Register::MEMORY)), moved_stack(8)]
        }
        Mnemonic::Cmp => vec![Assignment::sum(Register::FLAGS, first.plus(second()?, -1))],
        Mnemonic::Test if has_equal_operands => vec![Assignment::sum(Register::FLAGS, first)],
        Mnemonic::Add => sets_flags(first.plus(second()?, 1)),
        Mnemonic::Sub => sets_flags(first.plus(second()?, -1)),
        Mnemonic::Inc => sets_flags(first.plus(Sum::constant(1), 1)),
        Mnemonic::Dec => sets_flags(first.plus(Sum::constant(1), -1)),
        Mnemonic::Neg => sets_flags(first.times(-1)),
        Mnemonic::Xor if has_equal_operands => sets_flags(Sum::constant(0)),
        Mnemonic::Not => sets(Expression::Sum(Sum::constant(-1).plus(first, -1))),
        Mnemonic::Mov | Mnemonic::Movsxd => sets(Expression::Sum(second()?)),
        Mnemonic::Lea => sets(Expression::Sum(narrowed(address_of(decoded), decoded))),
        Mnemonic::Shl | Mnemonic::Sal => sets(Expression::Sum(first.times(1 << shift_count()?))),
        Mnemonic::Shr | Mnemonic::Sar => sets(Expression::Shift(first, shift_count()?)),
        Mnemonic::And => sets(Expression::And(first, second()?)),
        Mnemonic::Imul => {
            let addend = Sum::default();
            match value(decoded, 2) {
                Some(third) => {
                    sets(Expression::Product { first: second()?, second: third, addend })
                }
                None => sets(Expression::Product { first, second: second()?, addend }),
            }
        }
        _ => return None,
    })
}

/// A displacement in an address of 32 bits is signed too.
fn narrowed(mut address: Sum, decoded: &Decoded) -> Sum {
    if is_narrow(decoded) {
        address.constant = (address.constant as i32).into();
    }
    address
}
