//! The profiler under test: a command that records a workload into a folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::fs::{Access, access};

use super::files::sha256;
use super::plan::ProfilerIdentity;

pub struct Profiler {
    program: PathBuf,
    arguments: Vec<String>,
    /// The programs and scripts among its arguments: the first word may be a mere wrapper.
    wrapped: Vec<PathBuf>,
}

fn on_path(name: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(name))
        .collect()
}

fn is_program(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

fn find_program(name: &str) -> Option<PathBuf> {
    let places = if name.contains('/') {
        vec![name.into()]
    } else {
        on_path(name)
    };
    places.into_iter().find(|path| is_program(path))
}

impl Profiler {
    /// `built` is the executable that `cargo test` made.
    pub fn optrace(built: Option<&Path>) -> Result<Self> {
        let beside = env::current_exe()
            .ok()
            .map(|own| own.with_file_name("optrace"));
        let mut places = built
            .map(Path::to_owned)
            .into_iter()
            .chain(beside)
            .chain(on_path("optrace"));
        Ok(Self {
            program: places
                .find(|path| is_program(path))
                .context("`optrace` is neither beside this program nor on PATH")?,
            arguments: ["profile", "-o", "{out}", "--"].map(str::to_owned).into(),
            wrapped: Vec::new(),
        })
    }

    pub fn from_words(words: &[String]) -> Result<Self> {
        let (name, arguments) = words
            .split_first()
            .context("the profiler's command is empty")?;
        let program = find_program(name);
        let code = |word: &String| {
            let is_script = word.ends_with(".py") || word.ends_with(".sh");
            let script = PathBuf::from(word);
            find_program(word).or((is_script && script.is_file()).then_some(script))
        };
        Ok(Self {
            program: program.with_context(|| {
                format!("cannot start the profiler: there is no program {name}")
            })?,
            arguments: arguments.to_vec(),
            wrapped: arguments.iter().filter_map(code).collect(),
        })
    }

    pub fn command(&self, out: &Path) -> Vec<OsString> {
        let fill = |word: &String| {
            let pieces: Vec<_> = word.split("{out}").map(OsString::from).collect();
            pieces.join(out.as_os_str())
        };
        let arguments = self.arguments.iter().map(fill);
        std::iter::once(self.program.clone().into())
            .chain(arguments)
            .collect()
    }

    pub fn identity(&self) -> Result<ProfilerIdentity> {
        let mut bytes = Vec::new();
        for file in std::iter::once(&self.program).chain(&self.wrapped) {
            bytes
                .extend(fs::read(file).with_context(|| format!("cannot read {}", file.display()))?);
        }
        let name = self.program.file_name().unwrap_or_default().display();
        Ok(ProfilerIdentity {
            command: format!("{name} {}", shell_words::join(&self.arguments)),
            sha256: sha256(bytes),
        })
    }
}
