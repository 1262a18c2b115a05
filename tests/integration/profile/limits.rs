//! Limits of the machine and of the trace: open files, disk space, and reading a running job.

pub fn all() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
