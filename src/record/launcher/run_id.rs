//! Gives a run its id. The ranks of one job share it, though each has its own optrace, and a second
//! run into a folder gets another.

use std::env;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use crate::formats::{parquet, rocpd};
use crate::protocol::settings;
use crate::support::cache;
use crate::support::files::search;
use crate::support::terminal::warn;

/// How long the start waits for another rank to let us read its database.
const PATIENCE: Duration = Duration::from_secs(5);
/// Each group is set by one launcher, alike for all ranks of a job. The first names the job.
const JOB_VARIABLES: [&[&str]; 5] = [
    &[
        "TORCHELASTIC_RUN_ID",
        "TORCHELASTIC_RESTART_COUNT",
        "MASTER_ADDR",
        "MASTER_PORT",
    ],
    &[
        "OMPI_MCA_ess_base_jobid",
        "OMPI_MCA_orte_precondition_transports",
    ],
    &["PMIX_NAMESPACE"],
    &["PMI_KVSNAME"],
    &["SLURM_STEP_ID", "SLURM_JOB_ID"],
];

/// The id of this run. Warns if the folder holds another's databases.
pub fn choose(folder: &Path) -> String {
    let (job, rank) = (job_id(), settings::rank().map(|rank| rank.to_string()));
    let mut earlier = false;
    let mut repeated = false;
    let is_in_parquet = |it: &walkdir::DirEntry| parquet::names::is_process_folder(it.path());
    let in_parquet = search(folder, usize::MAX, is_in_parquet).unwrap_or_default();
    for file in rocpd::find(folder).into_iter().flatten().chain(in_parquet) {
        match job.as_ref().map(|job| (job, origin(&file, PATIENCE))) {
            Some((job, Ok((Some(run), theirs)))) if run == *job => repeated |= theirs == rank,
            // Another rank is writing it at this moment.
            Some((_, Err(_))) => {}
            _ => earlier = true,
        }
    }
    if earlier || repeated {
        warn(&format!(
            "{} already holds databases. They are kept, and `analyze` will add them to this run's",
            folder.display()
        ));
    }
    job.filter(|_| !repeated)
        .unwrap_or_else(|| uuid::Uuid::now_v7().to_string())
}

/// What the ranks of one job have in common, even where they cannot count as one run.
pub fn job_key() -> Option<String> {
    settings::rank().map(|_| job_id().unwrap_or_default())
}

fn job_id() -> Option<String> {
    settings::rank()?;
    let group = JOB_VARIABLES
        .into_iter()
        .find(|group| env::var_os(group[0]).is_some())?;
    let values: Vec<_> = group
        .iter()
        .map(|name| env::var_os(name).unwrap_or_default())
        .collect();
    Some(cache::key(
        values.iter().map(|value| value.as_encoded_bytes()),
    ))
}

/// The run and the rank that wrote a database.
pub fn origin(file: &Path, patience: Duration) -> anyhow::Result<(Option<String>, Option<String>)> {
    if file.is_dir() {
        let about = parquet::read::about(file)?;
        return Ok((about.run, about.rank.map(|rank| rank.to_string())));
    }
    let connection =
        Connection::open_with_flags(std::path::absolute(file)?, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.busy_timeout(patience)?;
    Ok(connection.query_row(
        "SELECT (SELECT value FROM rocpd_metadata WHERE tag = 'optrace.run'), \
         (SELECT value FROM rocpd_metadata WHERE tag = 'optrace.rank')",
        [],
        |row| Ok((row.get(0)?, row.get(1)?)),
    )?)
}
