//! Findings in the instructions of a hot function. They need no PMU.

use std::ops::Range;

use palpatine_profile::Profile;
use palpatine_profile::units::{grouped, percent};

use super::{Finding, Place};
use crate::instructions::{Annotated, Class, Loop, Stride};

/// From this many bytes on, each turn of a loop takes a new cache line and skips the next.
const LARGE_STRIDE: u64 = 128;
/// A function of at most this many instructions is mostly call and return.
const SMALL: usize = 16;

struct Context<'a> {
    profile: &'a Profile,
    function: &'a Annotated,
    whole: f64,
}

pub fn findings(profile: &Profile, function: &Annotated, whole: f64) -> Vec<Finding> {
    let context = Context { profile, function, whole };
    // Time in the C library is its caller's to save.
    if super::overheads::is_runtime(&profile.code, function.function) {
        return context.spinning().into_iter().collect();
    }
    let mut findings: Vec<Finding> = [
        context.unoptimized(),
        context.x87(),
        context.divisions(),
        context.spinning(),
        context.small(),
    ]
    .into_iter()
    .flatten()
    .collect();
    if findings.is_empty() {
        // One finding for each kind: a compiler may have made several loops of one.
        for found in function
            .loops
            .iter()
            .filter_map(|hot| context.strided(hot).or_else(|| context.scalar(hot)))
        {
            match findings.iter_mut().find(|known| known.kind == found.kind) {
                Some(known) => known.share += found.share,
                None => findings.push(found),
            }
        }
    }
    if profile.code.library_of(function.function).starts_with("libblas") {
        findings.iter_mut().for_each(|finding| {
            finding.remedy =
                "this is the reference BLAS; link a tuned one, such as OpenBLAS, BLIS or MKL"
        });
    }
    findings
}

impl Context<'_> {
    fn place(&self, at: usize) -> Option<Place> {
        let instruction = &self.function.instructions[at];
        Some(Place {
            address: Some(instruction.address),
            ..Place::new(
                &self.profile.code,
                self.function.function,
                instruction.source,
                instruction.line,
            )
        })
    }

    fn quoted(&self, at: usize) -> String {
        format!(
            "`{}`",
            self.function.instructions[at].text.split_whitespace().collect::<Vec<_>>().join(" ")
        )
    }

    /// The blame of a class in some instructions, and the one that has most of it.
    fn blame(&self, class: Class, among: Range<usize>) -> Option<(f64, usize)> {
        let members = among.filter(|at| self.function.instructions[*at].class == class);
        let worst = members
            .clone()
            .max_by(|a, b| self.function.blamed(*a).total_cmp(&self.function.blamed(*b)))?;
        Some((members.map(|at| self.function.blamed(at)).sum(), worst))
    }

    /// The same in the whole function, if it is at least `part` of its time.
    fn dominant(&self, class: Class, part: f64) -> Option<(f64, usize)> {
        let found = self.blame(class, 0..self.function.instructions.len())?;
        (found.0 >= part * self.function.self_cost[palpatine_profile::EventId::FIRST].weight as f64)
            .then_some((found.0 / self.whole, found.1))
    }

    fn strided(&self, hot: &Loop) -> Option<Finding> {
        let is_large = |stride: Stride| {
            // An unrolled loop takes long steps, but reads all that lies between.
            let touched: u32 =
                hot.accesses.iter().filter(|other| other.1 == stride).map(|other| other.2).sum();
            // A lone loop with a stride for an argument, as in BLAS, mostly gets 1.
            let is_column = hot.is_nested
                || hot
                    .accesses
                    .iter()
                    .any(|other| matches!(other.1, Stride::Bytes(bytes) if bytes != 0));
            stride == Stride::Variable && is_column
                || stride == Stride::Indirect
                || matches!(stride, Stride::Bytes(bytes) if bytes.unsigned_abs() >= LARGE_STRIDE.max(4 * u64::from(touched)))
        };
        let strided: Vec<_> =
            hot.accesses.iter().filter(|access| is_large(access.1) && access.2 <= 16).collect();
        // The wait shows on the next few instructions, where the value is used.
        let is_waiting = |at: &usize| {
            strided.iter().any(|access| {
                (1..=3).contains(&((at + hot.body.len() - access.0) % hot.body.len()))
            })
        };
        let waiting: f64 = hot
            .body
            .clone()
            .filter(is_waiting)
            .map(|at| self.function.instructions[at].weight())
            .sum();
        let (at, stride, _) = **strided
            .iter()
            .max_by(|a, b| self.function.blamed(a.0).total_cmp(&self.function.blamed(b.0)))?;
        let step = match stride {
            Stride::Bytes(bytes) => format!("moves by {} bytes", grouped(bytes.unsigned_abs())),
            Stride::Indirect => "follows a new pointer, such as a row's,".into(),
            _ => "moves by a distance held in a register, such as a row's length,".into(),
        };
        // Several loads that fill one vector wait for each other, wherever the samples land.
        let is_gather = stride != Stride::Indirect
            && strided.len() >= 2
            && self.blame(Class::PackedFloat, hot.body.clone()).is_some();
        (waiting >= if is_gather { 0.0 } else { 0.3 } * hot.weight).then(|| Finding {
            kind: "strided_access",
            title: "A hot loop walks through memory with a large stride",
            evidence: format!("{} {step} in each turn, and {} of the loop's samples come just after it", self.quoted(at), percent(waiting / hot.weight)),
            place: self.place(at),
            remedy: "interchange the loops so that the innermost one runs along memory, or block them to fit the cache; keep a matrix in one flat array",
            share: hot.weight / self.whole,
            factor: 16.0,
        })
    }

    fn scalar(&self, hot: &Loop) -> Option<Finding> {
        let body = &self.function.instructions[hot.body.clone()];
        let count = |class| body.iter().filter(|instruction| instruction.class == class).count();
        let (scalar, (_, at)) =
            (count(Class::ScalarFloat), self.blame(Class::ScalarFloat, hot.body.clone())?);
        let is_single = body[at - hot.body.start]
            .text
            .split(' ')
            .next()
            .is_some_and(|name| name.ends_with("ss"));
        let (packed, streams) = (
            count(Class::PackedFloat),
            hot.accesses.iter().any(|access| access.1 != Stride::Bytes(0)),
        );
        if 2 * packed > scalar || count(Class::Call) != 0 || 5 * scalar < body.len() {
            return None;
        }
        let evidence = format!(
            "{scalar} of its {} instructions are scalar arithmetic, such as {}, and {packed} are packed",
            body.len(),
            self.quoted(at)
        );
        let (kind, title, remedy) = if streams {
            (
                "scalar_floating_point",
                "A hot loop computes one floating-point value at a time",
                "vectorize it, with FMA: -O3 -march=native, and `restrict` or `#pragma omp simd` (with `reduction` for a sum); then parallelize",
            )
        } else {
            (
                "dependency_chain",
                "A hot loop reads no array, so each turn waits for the last one's result",
                "split the dependency chain: unroll with several accumulators, or run independent problems side by side and vectorize across them",
            )
        };
        Some(Finding {
            kind,
            title,
            evidence,
            place: self.place(at),
            remedy,
            share: hot.weight / self.whole,
            factor: if is_single { 16.0 } else { 8.0 },
        })
    }

    fn unoptimized(&self) -> Option<Finding> {
        let instructions = &self.function.instructions;
        let is_local =
            |text: &str| text.contains("(%rbp)") && text.contains('-') || text.contains("[sp, #");
        // Optimized code spills too, but it doesn't load every variable for every use.
        let locals = instructions.iter().filter(|instruction| is_local(&instruction.text)).count();
        let has_saved_registers = instructions.iter().any(|instruction| {
            ["%r12", "%r13", "x20"].iter().any(|name| instruction.text.contains(name))
        });
        let hottest = (0..instructions.len())
            .max_by(|a, b| instructions[*a].weight().total_cmp(&instructions[*b].weight()))?;
        (!self.function.loops.is_empty()
            && !has_saved_registers
            && 5 * locals >= instructions.len())
        .then(|| Finding {
            kind: "unoptimized",
            title: "Hot code was built without optimization",
            evidence: format!(
                "{locals} of its {} instructions load or store a local variable",
                instructions.len()
            ),
            place: self.place(hottest),
            remedy: "build it with -O2 or -O3, keep -g, and record again",
            share: self.function.self_cost[palpatine_profile::EventId::FIRST].weight as f64
                / self.whole,
            factor: 20.0,
        })
    }

    fn divisions(&self) -> Option<Finding> {
        let (waiting, at) = self.dominant(Class::Division, 0.25)?;
        // Its latency shows all round its loop.
        let share = self
            .function
            .loops
            .iter()
            .find(|hot| hot.body.contains(&at))
            .map_or(0.0, |hot| hot.weight / self.whole)
            .max(waiting);
        Some(Finding {
            kind: "division",
            title: "Divisions or square roots hold the core up",
            evidence: format!(
                "{} of all samples wait for them, most for {}",
                percent(waiting),
                self.quoted(at)
            ),
            place: self.place(at),
            remedy: "hoist invariant ones out of the loop and multiply by the reciprocal; split long dependency chains, or unroll",
            share,
            factor: f64::INFINITY,
        })
    }

    fn x87(&self) -> Option<Finding> {
        let (share, at) = self.dominant(Class::X87, 0.25)?;
        Some(Finding {
            kind: "x87",
            title: "Hot code uses the x87 unit, which has no vectors",
            evidence: format!(
                "{} of all samples are on x87 instructions such as {}",
                percent(share),
                self.quoted(at)
            ),
            place: self.place(at),
            remedy: "drop `long double`; for an exact sum, use Kahan's or a pairwise one in `double`",
            share: self.function.self_cost[palpatine_profile::EventId::FIRST].weight as f64
                / self.whole,
            factor: 16.0,
        })
    }

    fn spinning(&self) -> Option<Finding> {
        let (_, at) = self.dominant(Class::Spin, 0.3).filter(|_| {
            !super::overheads::spins(&self.profile.code.names[self.function.function])
        })?;
        let share =
            self.function.self_cost[palpatine_profile::EventId::FIRST].weight as f64 / self.whole;
        Some(super::overheads::spinning(
            format!("{} of all samples are in a loop around {}", percent(share), self.quoted(at)),
            self.place(at),
            share,
        ))
    }

    fn small(&self) -> Option<Finding> {
        let Annotated { function, instructions, loops, self_cost: own } = self.function;
        let (share, is_own_code) = (
            own[palpatine_profile::EventId::FIRST].weight as f64 / self.whole,
            !super::overheads::is_runtime(&self.profile.code, *function),
        );
        let has_system_call = instructions.iter().any(|instruction| {
            instruction.text.starts_with("syscall") || instruction.text.starts_with("svc")
        });
        (instructions.len() <= SMALL && loops.is_empty() && is_own_code && !has_system_call && share >= 0.1).then(|| Finding {
            kind: "small_function",
            title: "A small function is called very often",
            evidence: format!("it has {} instructions and no loop, yet {} of all samples", instructions.len(), percent(share)),
            place: self.place(0),
            remedy: "let it be inlined (define it in the header, or use LTO), or batch the work of many calls into one",
            share,
            factor: f64::INFINITY,
        })
    }
}
