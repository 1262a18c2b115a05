//! What records the GPU's work: CUPTI inside our agent, `rocprofv3` on AMD, or `ncu` for counters on
//! NVIDIA. The last two run around the command and see our live ranges, and their records are added
//! to our databases at the end.

mod appender;
mod collectives;
mod cupti;
pub mod find;
mod join;
pub mod ncu;
pub mod rocprofv3;
mod session;
mod sets;
#[cfg(test)]
mod tests;
mod untraced;
mod vendor;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::protocol::settings::{Detail, SELECTION_VARIABLE, Window};
use crate::record::collector::Store;
use crate::support::programs;
use appender::Appender;
pub use session::{Exit, GRACE, Session, flag_unjoined};
pub use vendor::{Vendor, choose};

pub trait Tracer {
    fn properties(&self, request: &Request) -> Properties;

    /// Makes the command start under this tracer, which is to write into `folder`.
    fn prepare(&self, _launch: &mut Launch, _request: &Request, _folder: &Path) -> Result<()> {
        Ok(())
    }

    /// The processes that may still write into `folder`, each with whether it has any records.
    fn writers(&self, _folder: &Path) -> Vec<(u32, bool)> {
        Vec::new()
    }

    /// Adds what it left in `folder` to the databases, after the command has ended with `status`.
    /// Gives the reason, if there is one, why the counters cannot be used.
    fn add_work(&self, _folder: &Path, _status: u8, _to: &mut Appender) -> Result<Option<String>> {
        Ok(None)
    }
}

/// How a tracer differs from the others.
#[derive(Default)]
pub struct Properties {
    /// What the agent must do for it.
    pub details: &'static [Detail],
    /// What the processes do for it at the size limit; see [`crate::protocol::settings::allowance`].
    pub way_to_stop: u64,
    /// It cannot replay a kernel, so the command runs again for each group of counters.
    pub needs_a_run_per_pass: bool,
    /// The path and version of the program that runs around the command.
    program: Option<String>,
    /// Each process writes its own records as it ends.
    writes_at_exit: bool,
    /// The command that lists its counters.
    listing: &'static str,
    /// What more to say if counters were asked for, and no kernel came.
    if_no_kernel: &'static str,
}

/// What is to be recorded, besides operators and kernels.
#[derive(Default)]
pub struct Request {
    pub details: Vec<Detail>,
    /// Its times count from the command's start.
    pub window: Option<Window>,
    /// The counters, in groups that AMD's hardware can collect at once. Until a tracer has been
    /// chosen, they are as the user has grouped them, and may name sets.
    pub groups: Vec<Vec<String>>,
    /// All groups are collected in one run, each from only some launches.
    pub multiplexes: bool,
    /// Globs. If there are any, only the work inside the ranges that match is wanted.
    pub selection: Vec<String>,
    pub store: Store,
}

impl Request {
    fn counters(&self) -> Vec<String> {
        self.groups.concat()
    }

    fn counts(&self) -> bool {
        !self.groups.is_empty()
    }

    fn wants(&self, detail: Detail) -> bool {
        self.details.contains(&detail)
    }
}

/// How the command is started.
pub struct Launch {
    pub command: Vec<OsString>,
    pub variables: Vec<(&'static str, OsString)>,
    pub agent: PathBuf,
}

impl Launch {
    /// Puts a tool's `words` before the command.
    fn wrap(&mut self, mut words: Vec<OsString>, request: &Request) {
        let variables = &mut self.variables;
        if !request.selection.is_empty() {
            variables.push((SELECTION_VARIABLE, request.selection.join("\n").into()));
        }
        // The tools run Python themselves, which must not be recorded.
        words.push("/usr/bin/env".into());
        for (name, value) in variables.extract_if(.., |(name, _)| *name == "PYTHONPATH") {
            words.push([name.as_ref(), &*value].join("=".as_ref()));
        }
        // `env` would take such a name for one more variable.
        if self.command[0].as_encoded_bytes().contains(&b'=') {
            words.extend(["nice", "-n", "0"].map(Into::into));
        }
        self.command.splice(..0, words);
    }
}

/// Whether `program` with these `words` succeeds, and all that it prints.
fn ask(program: &Path, words: &[&str]) -> Result<(bool, String)> {
    let (status, text) = programs::ask(&duct::cmd(program, words))
        .with_context(|| format!("cannot run {}", program.display()))?;
    Ok((status.success(), text))
}
