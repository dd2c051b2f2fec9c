//! The job, task and rank that batch systems and MPI launchers put into the environment.

use palpatine_profile::Labels;

/// The only environment variables that are recorded, by label. The first one that is set counts:
/// a launcher's own comes before the batch system's, which `mpirun` may pass on unchanged.
const JOB_VARIABLES: [(&str, &[&str]); 3] = [
    ("job", &["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"]),
    ("task", &["SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX"]),
    (
        "rank",
        &[
            "OMPI_COMM_WORLD_RANK",
            "PMIX_RANK",
            "PMI_RANK",
            "PALS_RANKID",
            "FLUX_TASK_RANK",
            "SLURM_PROCID",
        ],
    ),
];
/// The variables that give the number of ranks on this machine. The first usable one counts.
const LOCAL_SIZE_VARIABLES: [&str; 4] = [
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "PALS_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
];
/// The variables that number the ranks on this machine from 0. The first that is set counts.
const LOCAL_RANK_VARIABLES: [&str; 5] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "FLUX_TASK_LOCAL_ID",
    "SLURM_LOCALID",
];
/// The most bytes of a value. No real id is longer, and any user can set these variables.
const LONGEST_VALUE: usize = 64;

/// This process's own `job`, `task` and `rank` labels.
pub fn own_job() -> Labels {
    of_variables(|name| std::env::var(name).ok())
}

/// How many ranks a launcher has started on this machine, if this process is one of them.
pub fn local_ranks() -> Option<u32> {
    if !own_job().contains_key("rank") {
        return None;
    }
    // Slurm lists a count for each node, as in `4(x2),3`. The first stands for all.
    let leading_count = |name| std::env::var(name).ok()?.split(['(', ',']).next()?.parse().ok();
    Some(LOCAL_SIZE_VARIABLES.into_iter().find_map(leading_count).unwrap_or(1))
}

/// Whether this process measures what all ranks on its machine share: it is the first, or no rank.
pub fn speaks_for_node() -> bool {
    let Some(rank) = own_job().remove("rank") else { return true };
    let local_rank = LOCAL_RANK_VARIABLES.into_iter().find_map(|name| std::env::var(name).ok());
    local_rank.unwrap_or(rank) == "0"
}

/// The job labels in the bytes of `/proc/PID/environ`.
pub fn of_environment(environment: &[u8]) -> Labels {
    of_variables(|name| {
        let mut entries = environment.split(|byte| *byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    })
}

fn of_variables(variable: impl Fn(&str) -> Option<String>) -> Labels {
    // Slurm gives a batch script the variables of rank 0 too, though it is no rank.
    let is_batch_script = || {
        variable("SLURM_STEP_ID").is_none() && variable("ENVIRONMENT").as_deref() == Some("BATCH")
    };
    let usable_value = |name: &str| {
        let value = variable(name)?;
        let is_plausible = (1..=LONGEST_VALUE).contains(&value.len());
        (is_plausible && !(name == "SLURM_PROCID" && is_batch_script())).then_some(value)
    };
    let mut labels = Labels::new();
    for (label, names) in JOB_VARIABLES {
        if let Some(value) = names.iter().copied().find_map(usable_value) {
            labels.insert(label.to_owned(), value);
        }
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::of_environment;

    #[test]
    fn a_batch_script_has_a_job_but_no_rank() {
        let script = "SLURM_JOB_ID=7\0SLURM_PROCID=0\0ENVIRONMENT=BATCH\0";
        let labels = of_environment(script.as_bytes());
        assert_eq!(labels["job"], "7");
        assert!(!labels.contains_key("rank"));
        assert_eq!(of_environment(format!("{script}SLURM_STEP_ID=0\0").as_bytes())["rank"], "0");
        assert_eq!(of_environment(b"SLURM_PROCID=0\0PMIX_RANK=3\0")["rank"], "3");
    }
}
