//! The profiler under test: a command that records a workload into a folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use optrace::foreign::ncu::{self, DURATION, FLAGS, Ncu};
use optrace::foreign::rocprofv3::{self, Rocprofv3, Torch};
use optrace::support::programs;

use super::folder::NCU_LOG;
use super::parquet;
use crate::model::files::sha256;
use crate::model::{Details, ProfilerIdentity, Tool};

/// ncu stops at every kernel, so it profiles only while the workload asks for it, and leaves the
/// caches as they are.
const NCU_FLAGS: &str = "--profile-from-start off --cache-control none";
/// Multiplexing collects all counters in one pass, so that the workload runs once.
const COMPUTE_FLAGS: &str = "profile -VVV -n optrace_coverage --no-roof \
    --experimental --torch-trace --iteration-multiplexing";

/// In a command, it stands for the run's Python.
pub const PYTHON: &str = "{python}";

/// How optrace keeps its records.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Store {
    #[default]
    Rocpd,
    Parquet,
}

pub struct Profiler {
    pub tool: Tool,
    store: Store,
    /// It is optrace, and its words are ours.
    pub takes_details: bool,
    /// `None` for torch.profiler, which the workload starts by itself.
    program: Option<PathBuf>,
    arguments: Vec<String>,
    /// The programs and scripts among its arguments: the first word may be a mere wrapper.
    wrapped: Vec<PathBuf>,
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn ncu() -> Result<(PathBuf, Vec<String>)> {
    let found = Ncu::find().context(ncu::MISSING)?;
    found.check()?;
    let own = format!("{NCU_FLAGS} --metrics {DURATION} --log-file {{out}}/{NCU_LOG}");
    Ok((
        found.path,
        [FLAGS.map(str::to_owned).into(), words(&own)].concat(),
    ))
}

fn rocprof_compute() -> Result<(PathBuf, Vec<String>)> {
    let root = env::var_os("ROCM_PATH").filter(|root| !root.is_empty());
    let root = root.map_or("/opt/rocm".into(), PathBuf::from);

    let program = programs::find("rocprof-compute")
        .or_else(|| programs::find(root.join("bin/rocprof-compute")))
        .with_context(|| {
            format!(
                "there is no `rocprof-compute` on PATH or in {}/bin. Install rocprofiler-compute, or set ROCM_PATH",
                root.display()
            )
        })?;
    let library = root.join("lib/rocprofiler-sdk/librocprofiler-sdk-tool.so");
    ensure!(
        library.is_file(),
        "there is no {}. Install rocprofiler-sdk, or set ROCM_PATH",
        library.display()
    );
    let mut arguments = words(COMPUTE_FLAGS);
    arguments.extend([
        "--rocprofiler-sdk-tool-path".to_owned(),
        library.display().to_string(),
    ]);
    arguments.extend(words("--output-directory {out} --"));
    Ok((program, arguments))
}

impl Profiler {
    pub fn installed(tool: Tool, store: Store, on_rocm: Option<&Path>) -> Result<Self> {
        let found = match tool {
            Tool::Optrace => return Self::optrace(store, on_rocm),
            Tool::RocprofCompute => rocprof_compute().map(|(path, words)| (Some(path), words)),
            Tool::EmitNvtx => ncu().map(|(path, words)| (Some(path), words)),
            Tool::TorchProfiler => Ok((None, Vec::new())),
            Tool::Described(_) => Err(anyhow!("its command is in its file; pass --profiler-spec")),
        };
        let (program, arguments) =
            found.with_context(|| format!("cannot run the profiler {}", tool.name()))?;
        Ok(Self {
            tool,
            store: Store::Rocpd,
            takes_details: false,
            program,
            arguments,
            wrapped: Vec::new(),
        })
    }

    fn optrace(store: Store, on_rocm: Option<&Path>) -> Result<Self> {
        if let Some(python) = on_rocm {
            Rocprofv3::find(Torch::of(python).as_ref()).context(rocprofv3::MISSING)?;
        }
        let flags = match (store, on_rocm) {
            (Store::Rocpd, None) => "",
            (Store::Rocpd, Some(_)) => "--gpu rocm",
            (Store::Parquet, None) => "--store parquet",
            (Store::Parquet, Some(_)) => bail!("optrace has no --store parquet on AMD"),
        };
        Ok(Self {
            tool: Tool::Optrace,
            store,
            takes_details: true,
            program: Some(parquet::optrace()?),
            arguments: words(&format!("profile {flags} -o {{out}} --")),
            wrapped: Vec::new(),
        })
    }

    pub fn from_words(tool: Tool, words: &[String]) -> Result<Self> {
        let (name, arguments) = words
            .split_first()
            .context("the profiler's command is empty")?;
        let program = programs::find(name).or((name == PYTHON).then(|| name.into()));
        let code = |word: &String| {
            let is_script = word.ends_with(".py") || word.ends_with(".sh");
            let script = PathBuf::from(word);
            programs::find(word).or((is_script && script.is_file()).then_some(script))
        };
        Ok(Self {
            tool,
            store: Store::Rocpd,
            takes_details: false,
            program: Some(program.with_context(|| {
                format!("cannot start the profiler: there is no program {name}")
            })?),
            arguments: arguments.to_vec(),
            wrapped: arguments.iter().filter_map(code).collect(),
        })
    }

    pub fn command(&self, out: &Path, details: Details) -> Vec<OsString> {
        let fill = |word: &String| {
            let pieces: Vec<_> = word.split("{out}").map(OsString::from).collect();
            pieces.join(out.as_os_str())
        };
        let mut arguments: Vec<_> = self.arguments.iter().map(fill).collect();
        if details == Details::On {
            arguments.splice(1..1, ["--shapes".into(), "--lines".into()]);
        }
        let program = self.program.iter().map(OsString::from);
        program.chain(arguments).collect()
    }

    /// Makes what its command has left in `out` readable. Returns how that went wrong.
    pub fn complete(&self, out: &Path) -> Option<String> {
        let exported = (self.store == Store::Parquet).then(|| parquet::export_all(out))?;
        (exported.err()).map(|error| format!("it left Parquet that cannot be exported: {error:#}"))
    }

    /// `None` for torch.profiler, which the release of torch names.
    pub fn identity(&self) -> Result<Option<ProfilerIdentity>> {
        let Some(program) = &self.program else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        let own = Some(program).filter(|it| it.as_os_str() != PYTHON);
        for file in own.into_iter().chain(&self.wrapped) {
            bytes
                .extend(fs::read(file).with_context(|| format!("cannot read {}", file.display()))?);
        }
        let name = program.file_name().unwrap_or_default().display();
        let arguments = optrace::support::secrets::mask_words(&self.arguments);
        Ok(Some(ProfilerIdentity {
            command: format!("{name} {}", shell_words::join(arguments)),
            sha256: sha256(bytes),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profiler(command: &str) -> Profiler {
        Profiler::from_words(Tool::Optrace, &words(command)).unwrap()
    }

    #[test]
    fn its_hash_covers_what_its_wrapper_runs() {
        let script = tempfile::NamedTempFile::with_suffix(".sh").unwrap();
        let command = format!("sh {} {{out}}", script.path().display());
        let [old, new] = ["old", "new"].map(|text| {
            fs::write(&script, text).unwrap();
            profiler(&command).identity().unwrap().unwrap().sha256
        });
        assert_ne!(old, new);
    }

    #[test]
    fn secrets_stay_out_of_its_identity() {
        let identity = profiler("sh --api-key hunter2 {out}")
            .identity()
            .unwrap()
            .unwrap();
        assert_eq!(identity.command, "sh --api-key '***' {out}");
    }

    #[test]
    fn its_command_gets_its_folder() {
        let command = profiler("sh --to={out}/x --").command("/o ut".as_ref(), Details::IfPresent);
        assert_eq!(command[1..], ["--to=/o ut/x", "--"]);
    }
}
