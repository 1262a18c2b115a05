//! What the user asks of `optrace attach`.

use std::path::PathBuf;
use std::time::Duration;

use crate::protocol::settings::Detail;

pub const POLL_PERIOD: Duration = Duration::from_millis(10);
pub const OWNER_ONLY: &str = "only a job's own user can attach to it";

pub struct Settings {
    pub pid: u32,
    pub duration: Duration,
    pub output: Option<PathBuf>,
    pub max_size: Option<u64>,
    pub details: Vec<Detail>,
}
