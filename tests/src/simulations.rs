//! Debian's simulation codes: optimized, stripped and without frame pointers. The function for each
//! writes its input and returns the command that runs it.

use crate::{Folded, Workdir};

/// Two ranks on this machine, over shared memory.
pub const MPIRUN: &str = "env OMPI_MCA_btl=self,vader mpirun --allow-run-as-root --oversubscribe \
    --mca oob_tcp_if_include lo --bind-to none -n 2";

/// LAMMPS's own `melt` example, with eight times as many atoms.
pub fn lammps(dir: &Workdir, steps: u32) -> String {
    let example = r#""$(dpkg -L lammps-examples | grep '/melt/in.melt$')""#;
    let edits = format!("s/block 0 10 0 10 0 10/block 0 20 0 20 0 20/; s/^run.*/run {steps}/");
    dir.run(&format!("sed '{edits}' {example} > in.melt{steps}"));
    format!("lmp -in in.melt{steps} -log none")
}

/// A section's average seconds, from LAMMPS's table of `SECTION | min | avg | max | ...`.
pub fn lammps_timer(log: &str, section: &str) -> f64 {
    let line = log.lines().find(|line| line.starts_with(section) && line.contains('|')).unwrap();
    line.split('|').nth(2).unwrap().trim().parse().unwrap()
}

/// The HPC Challenge on one rank, with matrices of this order.
pub fn hpcc(dir: &Workdir, order: u32) -> String {
    let example = r#""$(dpkg -L hpcc | grep _hpccinf.txt)""#;
    dir.run(&format!(
        r"sed -E 's/^1000( +Ns)/{order}\1/; s/^2( +[PQ]s)/1\1/' {example} > hpccinf.txt"
    ));
    "hpcc".into()
}

/// GROMACS on a 3.7 nm box of SPC/E water, with PME.
pub fn gromacs(dir: &Workdir, steps: u32) -> String {
    let topology = [
        r#"#include "oplsaa.ff/forcefield.itp""#,
        r#"#include "oplsaa.ff/spce.itp""#,
        "[ system ]",
        "water",
        "[ molecules ]",
    ];
    let parameters = [
        "dt = 0.001",
        &format!("nsteps = {steps}"),
        "coulombtype = PME",
        "tcoupl = v-rescale",
        "tc-grps = System",
        "tau-t = 0.1",
        "ref-t = 300",
    ];
    dir.write("water.top", topology.join("\n") + "\n");
    dir.write("md.mdp", parameters.join("\n") + "\n");
    dir.run(
        "gmx -nobackup solvate -cs spc216 -box 3.7 -o water.gro -p water.top
        gmx -nobackup grompp -f md.mdp -c water.gro -p water.top -o md.tpr -maxwarn 2",
    );
    "gmx -nobackup mdrun -s md.tpr -nt 1".into()
}

/// The share of `cg.py`'s samples in NumPy that have the right Python callers. Its one matrix
/// product is known by its native frames, and all else of NumPy must at least be below the script.
pub fn right_python_callers(folded: &Folded) -> f64 {
    let expected_callers = |stack: &str| {
        if stack.contains("gemv") {
            Some("<module> (cg.py:34);solve (cg.py:21);")
        } else if stack.contains("_multiarray_umath") {
            Some("<module> (cg.py:")
        } else {
            None
        }
    };
    let in_numpy = folded.share(|stack| expected_callers(stack).is_some());
    let right = folded
        .share(|stack| expected_callers(stack).is_some_and(|callers| stack.contains(callers)));
    right / in_numpy
}
