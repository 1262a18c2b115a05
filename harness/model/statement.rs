//! What a scenario says that its trace and its output must be, as
//! `workloads/scenario_programs/faults/statement.py` writes it.

use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Statement {
    pub ranges: Vec<Stated>,
    pub output: Vec<String>,
    pub partial: bool,
    /// For the profiler, and for the program under it.
    pub flags: Vec<String>,
    pub arguments: Vec<String>,
    /// A text that the profiler's files must not hold, and the most that they may take.
    pub secret: Option<String>,
    pub most_bytes: Option<u64>,
    /// No kernel takes longer.
    pub most_kernel_ns: Option<u64>,
    /// The records of `--memory`, as lines.
    #[serde(default)]
    pub memory: Vec<String>,
    /// Of the process that wrote it.
    pub pid: u64,
}

/// The ranges at one path.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Stated {
    /// The frames' names, with ` / ` between them. A first frame `*` stands for any frames.
    pub path: String,
    pub calls: u64,
    /// Those inside them, but outside any deeper path that is stated.
    pub kernels: Option<u64>,
    pub unfinished: u64,
    pub paused_at: Option<String>,
}
