//! Writes under a temporary name and then renames, so that a failed export leaves nothing behind.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

pub struct Destination {
    /// What it holds is moved beside `target`.
    staging: TempDir,
    target: PathBuf,
    /// A pipe or a device, which must be written to and not replaced.
    is_stream: bool,
}

impl Destination {
    /// If `out` is a folder, or ends in a slash, the file goes into it under `usual_name`.
    pub fn file(out: &Path, usual_name: &str, inputs: &[PathBuf]) -> Result<Self> {
        let is_folder = out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/");
        let target = match out {
            _ if out == "-" => PathBuf::from("/dev/stdout"),
            _ if is_folder => out.join(usual_name),
            _ => out.to_owned(),
        };
        let destination = if target == Path::new("/dev/stdout")
            || fs::metadata(&target).is_ok_and(|old| !old.is_file() && !old.is_dir())
        {
            Self {
                staging: TempDir::with_prefix("optrace-")?,
                target,
                is_stream: true,
            }
        } else {
            Self::beside(target)?
        };
        destination.spare(inputs)?;
        Ok(destination)
    }

    /// Files of an earlier export would be read together with the new ones, so the folder must be empty.
    pub fn folder(out: &Path) -> Result<Self> {
        if out.exists() {
            ensure!(
                fs::read_dir(out)?.next().is_none(),
                "the folder is not empty; name a new one"
            );
        }
        let destination = Self::beside(out.to_owned())?;
        fs::create_dir(destination.draft())?;
        Ok(destination)
    }

    fn beside(target: PathBuf) -> Result<Self> {
        // A link keeps pointing where it did.
        let target = fs::canonicalize(&target).or_else(|_| std::path::absolute(&target))?;
        let folder = target
            .parent()
            .filter(|_| target.file_name().is_some())
            .context("it has no name")?;
        fs::create_dir_all(folder)?;
        Ok(Self {
            staging: TempDir::with_prefix_in(".optrace-export-", folder)?,
            target,
            is_stream: false,
        })
    }

    /// Refuses to replace one of `inputs`.
    pub fn spare(&self, inputs: &[PathBuf]) -> Result<()> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let target = identity(&self.target).filter(|_| !self.is_stream);
        match inputs
            .iter()
            .find(|input| target.is_some() && identity(input) == target)
        {
            Some(input) => bail!("the export would replace its input {}", input.display()),
            None => Ok(()),
        }
    }

    pub fn target(&self) -> &Path {
        &self.target
    }

    /// Where to write. Files beside this one come along.
    pub fn draft(&self) -> PathBuf {
        self.staging
            .path()
            .join(self.target.file_name().unwrap_or_default())
    }

    pub fn commit(self) -> Result<PathBuf> {
        self.deliver().with_context(|| cannot_write(&self.target))?;
        Ok(self.target)
    }

    fn deliver(&self) -> Result<()> {
        let entries = fs::read_dir(self.staging.path())?.map(|entry| Ok(entry?.path()));
        let mut companions = entries.collect::<io::Result<Vec<_>>>()?;
        companions.retain(|path| *path != self.draft());
        if self.is_stream {
            ensure!(
                companions.is_empty(),
                "the export has several files, and needs a folder"
            );
            let mut draft = File::open(self.draft())?;
            let is_stdout = self.target == Path::new("/dev/stdout");
            let copied = if is_stdout && io::stdout().is_terminal() {
                let text = io::read_to_string(draft)
                    .context("the export is not text, and would garble the terminal")?;
                crate::support::terminal::print(&text)
            } else if is_stdout {
                io::copy(&mut draft, &mut io::stdout().lock()).map(drop)
            } else {
                let mut stream = File::options().write(true).open(&self.target)?;
                io::copy(&mut draft, &mut stream).map(drop)
            };
            return match copied {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
                _ => Ok(()),
            };
        }
        // Folders first: only they can be refused, and then nothing has been replaced.
        companions.sort_by_key(|path| !path.is_dir());
        for path in companions {
            let name = path.file_name().unwrap_or_default();
            let new = self.target.with_file_name(name);
            fs::rename(&path, &new)
                .with_context(|| format!("{} is in the way; remove it", new.display()))?;
        }
        Ok(fs::rename(self.draft(), &self.target)?)
    }
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
