//! The private folder for a tool's files, which hold the whole environment.

use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use tempfile::TempDir;

use crate::record::tracers::rocprofv3;

/// How long processes that outlive the command get to end by themselves.
const GRACE: Duration = Duration::from_secs(2);

/// Dropping it removes the files, unless a process may still write there: rocprofv3 would make the
/// folder anew, and not for this user alone.
pub struct Folder {
    files: TempDir,
    /// Stands for it in an output folder whose file system has no permissions.
    stand_in: Option<TempDir>,
}

impl Folder {
    pub fn create(output: &Path, prefix: &str) -> io::Result<Self> {
        let make = |parent: &Path| {
            tempfile::Builder::new()
                .prefix(prefix)
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent)
        };
        let near = make(output)?;
        let is_private = near.path().metadata()?.permissions().mode() & 0o077 == 0;
        let (files, stand_in) = match is_private {
            true => (near, None),
            false => (make(&env::temp_dir())?, Some(near)),
        };
        Ok(Self { files, stand_in })
    }

    pub fn path(&self) -> &Path {
        self.files.path()
    }

    pub fn keep(&mut self) {
        self.files.disable_cleanup(true);
        (self.stand_in.iter_mut()).for_each(|folder| folder.disable_cleanup(true));
    }

    /// The processes that may still write here, once they have had a moment to end.
    pub fn wait_for_writers(&self) -> Vec<Writer> {
        let start = Instant::now();
        loop {
            let writers = self.writers();
            if writers.is_empty() || start.elapsed() > GRACE {
                return writers;
            }
            thread::sleep(GRACE / 50);
        }
    }

    /// Those that run under rocprofv3, whether they use PyTorch or not.
    fn writers(&self) -> Vec<Writer> {
        let name = rocprofv3::FOLDER_VARIABLE.as_bytes();
        let setting = [name, b"=", self.path().as_os_str().as_bytes()].concat();
        let writer = |process: PathBuf| {
            let pid = process.file_name()?.to_str()?.parse().ok()?;
            let environment = fs::read(process.join("environ")).ok()?;
            let mut settings = environment.split(|&byte| byte == 0);
            settings.find(|found| *found == setting)?;
            let descriptors = fs::read_dir(process.join("fd"))
                .into_iter()
                .flatten()
                .flatten();
            let mut open = descriptors.flat_map(|entry| fs::read_link(entry.path()));
            let has_records = open
                .any(|file| file == Path::new(rocprofv3::DEVICE) || file.starts_with(self.path()));
            Some(Writer { pid, has_records })
        };
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        processes.filter_map(|entry| writer(entry.path())).collect()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !self.writers().is_empty() {
            self.keep();
        }
    }
}

pub struct Writer {
    pub pid: u64,
    /// It has the GPU open, or has begun a file.
    pub has_records: bool,
}
