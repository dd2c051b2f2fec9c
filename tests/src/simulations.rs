//! Debian's simulation codes: optimized, stripped and without frame pointers.

use crate::{Bench, Folded};

/// One rank with one thread, and no network.
pub const ENVIRONMENT: [(&str, &str); 5] = [
    ("OMP_NUM_THREADS", "1"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("OMPI_MCA_ess_singleton_isolated", "1"),
    ("OMPI_MCA_btl", "self"),
    ("OMPI_MCA_pml", "ob1"),
];

/// Two ranks on this machine, over shared memory.
pub const MPIRUN: &str = "env OMPI_MCA_btl=self,vader mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --bind-to none -n 2";

/// Each function writes an input and returns the command that runs it.
pub fn lammps(bench: &Bench, steps: u32) -> String {
    let melt = r#""$(dpkg -L lammps-examples | grep '/melt/in.melt$')""#;
    bench.run(&format!("sed 's/block 0 10 0 10 0 10/block 0 20 0 20 0 20/; s/^run.*/run {steps}/' {melt} > in.melt{steps}"));
    format!("lmp -in in.melt{steps} -log none")
}

pub fn hpcc(bench: &Bench, size: u32) -> String {
    let example = r#""$(dpkg -L hpcc | grep _hpccinf.txt)""#;
    bench.run(&format!(
        r"sed -E 's/^1000( +Ns)/{size}\1/; s/^2( +[PQ]s)/1\1/' {example} > hpccinf.txt"
    ));
    "hpcc".into()
}

/// A 3.7 nm box of SPC/E water, with PME.
pub fn gromacs(bench: &Bench, steps: u32) -> String {
    bench.run(&format!(
        r#"printf '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n[ system ]\nwater\n[ molecules ]\n' > water.top
        printf 'dt = 0.001\nnsteps = {steps}\ncoulombtype = PME\ntcoupl = v-rescale\ntc-grps = System\ntau-t = 0.1\nref-t = 300\n' > md.mdp
        gmx -nobackup solvate -cs spc216 -box 3.7 -o water.gro -p water.top
        gmx -nobackup grompp -f md.mdp -c water.gro -p water.top -o md.tpr -maxwarn 2"#
    ));
    "gmx -nobackup mdrun -s md.tpr -nt 1".into()
}

/// The share of `cg.py`'s samples that have the right Python callers. Its one matrix product is
/// known by its native frames, and all else of NumPy must at least be below the script.
pub fn python_callers(folded: &Folded) -> f64 {
    let expected = |stack: &str| match () {
        () if stack.contains("gemv") => Some("<module> (cg.py:34);solve (cg.py:21);"),
        () if stack.contains("_multiarray_umath") => Some("<module> (cg.py:"),
        () => None,
    };
    folded.share(|stack| expected(stack).is_some_and(|callers| stack.contains(callers)))
        / folded.share(|stack| expected(stack).is_some())
}
