//! How well time steps are counted, and what counting them costs.

use anyhow::Result;
use palpatine_tests::Json;
use palpatine_tests::simulations::{MPIRUN, gromacs, lammps};

use super::cost::{self, Cost};
use super::profilers::{PALPATINE, Profiler};
use super::{Testbed, interleaved, median, print_header};

const HERTZ: u32 = 999;
const WITH_AND_WITHOUT: [Profiler; 2] = [PALPATINE, Profiler::Palpatine("--no-steps")];

pub fn run(testbed: &Testbed) -> Result<()> {
    cost_to_the_program(testbed)?;
    cost_to_the_collector(testbed)?;
    counts(testbed);
    Ok(())
}

/// A difference in wall time would drown in noise, so the program adds up its own interruptions.
fn cost_to_the_program(testbed: &Testbed) -> Result<()> {
    const ROUNDS: usize = 9;

    testbed.dir.compile("stolen");
    print_header("Step | Time in interruptions | With `--no-steps` | Cost of counting");
    for ms in [0.1, 0.5, 1.0, 10.0, 100.0] {
        let results = interleaved(ROUNDS, &WITH_AND_WITHOUT, |profiler| {
            testbed.dir.run(&testbed.script(
                profiler,
                HERTZ,
                &format!("taskset -c 0 ./stolen {ms}"),
            ));
            Ok(100.0 * testbed.printed_number()?)
        })?;
        let [with, without] = [&results[0], &results[1]].map(|rounds| median(rounds.clone()));
        let added =
            median(results[0].iter().zip(&results[1]).map(|(with, without)| with - without));
        println!("| {ms} ms | {with:.2}% | {without:.2}% | {added:.2}% |");
    }
    Ok(())
}

fn cost_to_the_collector(testbed: &Testbed) -> Result<()> {
    const ROUNDS: usize = 5;

    let dir = &testbed.dir;
    print_header(
        "Workload | Collector CPU s | With `--no-steps` | Once running, ms/s | With `--no-steps`",
    );
    for (title, workload) in [("LAMMPS", lammps(dir, 450)), ("GROMACS", gromacs(dir, 1600))] {
        let results = interleaved(ROUNDS, &WITH_AND_WITHOUT, |profiler| {
            cost::measure(dir, &testbed.script(profiler, HERTZ, &workload))
        })?;
        let cells = |figure: fn(&Cost) -> f64| {
            let [with, without] =
                [&results[0], &results[1]].map(|costs| median(costs.iter().map(figure)));
            format!("{with:.2} | {without:.2}")
        };
        println!(
            "| {title} | {} | {} |",
            cells(|cost| cost.cpu_seconds),
            cells(|cost| cost.steady_ms_per_second)
        );
    }
    Ok(())
}

/// Gives the command line for a number of steps.
type Command<'a> = dyn Fn(u32) -> String + 'a;

/// Each program runs for about 5 s, and then for six times as many steps.
fn counts(testbed: &Testbed) {
    let dir = &testbed.dir;
    dir.compile("steps");
    // GROMACS has a step 0 besides those that it is asked for.
    let programs: [(&str, u32, &Command); 8] = [
        ("LAMMPS", 300, &|steps| lammps(dir, steps)),
        ("LAMMPS, two ranks", 550, &|steps| format!("{MPIRUN} {}", lammps(dir, steps))),
        ("GROMACS", 1000, &|steps| gromacs(dir, steps - 1)),
        ("GROMACS, two ranks", 1500, &|steps| {
            format!(
                "{MPIRUN} {}",
                gromacs(dir, steps - 1).replace("gmx", "gmx_mpi").replace("-nt 1", "-ntomp 1")
            )
        }),
        ("Python", 250, &|steps| format!("python3 $W/steps.py for {steps} 20")),
        ("Planted, 1 ms", 5000, &|steps| format!("./steps even {steps} 1")),
        ("Planted, 30 ms", 170, &|steps| format!("./steps even {steps} 30")),
        ("Planted, 1 s", 5, &|steps| format!("./steps even {steps} 1000")),
    ];
    print_header("Program | Run s | Its own count | Found | Estimated of those | Error");
    for (title, short, command) in programs {
        for truth in [short, 6 * short] {
            let report = dir.record(&format!("-- {}", command(truth)));
            let steps = &report.json["iterations"][0];
            let found = steps["count"].number();
            println!(
                "| {title} | {:.0} | {truth} | {found} | {} | {:.2}% |",
                report.figure("duration_s"),
                steps["estimated"],
                100.0 * (found / f64::from(truth) - 1.0).abs()
            );
        }
    }
}
