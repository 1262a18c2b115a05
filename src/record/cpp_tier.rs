//! Builds the C++ tier (`shim.cpp`) against one torch, once, and keeps it in the cache.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::support::cache;

const SOURCE: &str = include_str!("../agent/torch/shim.cpp");
const HEADER: &str = include_str!("../agent/torch/shim_restore.h");
/// Names the folder for built tiers. The launcher sets it, having checked that it is private.
pub const FOLDER_VARIABLE: &str = "OPTRACE_SHIM_DIR";

pub struct Torch {
    pub folder: PathBuf,
    pub version: String,
    pub cxx11_abi: u8,
}

/// The path of the built library.
pub fn build(torch: &Torch) -> Result<PathBuf> {
    let folder =
        PathBuf::from(env::var_os(FOLDER_VARIABLE).context("not run under `optrace profile`")?);
    // A torch rebuilt in place keeps its version, but not its library's size and time.
    let stamp = fs::metadata(torch.folder.join("lib/libtorch_cpu.so"))
        .map(|facts| format!("{} {}", facts.size(), facts.mtime()))
        .unwrap_or_default();
    let key = cache::key([
        SOURCE.as_bytes(),
        HEADER.as_bytes(),
        torch.folder.as_os_str().as_bytes(),
        torch.version.as_bytes(),
        &[torch.cxx11_abi],
        stamp.as_bytes(),
    ]);
    let library = folder.join(format!("shim-{key}.so"));
    cache::discard_if_shared(&library)?;
    if !library.exists() {
        let _lock = cache::lock(&library)?;
        if !library.exists() {
            let scratch = tempfile::tempdir_in(&folder)?;
            let built = compile(torch, scratch.path())?;
            fs::set_permissions(&built, fs::Permissions::from_mode(0o700))?;
            fs::rename(built, &library)?;
        }
    }
    Ok(library)
}

fn compile(torch: &Torch, scratch: &Path) -> Result<PathBuf> {
    let compiler = compiler()?;
    let (source, library) = (scratch.join("shim.cpp"), scratch.join("shim.so"));
    fs::write(&source, SOURCE)?;
    fs::write(scratch.join("shim_restore.h"), HEADER)?;
    let mut first_complaint = None;
    // The newest torch headers need C++20; old compilers have only C++17.
    for standard in ["-std=c++20", "-std=c++17"] {
        let mut arguments: Vec<OsString> = compiler[1..].iter().map(Into::into).collect();
        arguments.extend(
            [
                standard,
                "-O2",
                "-DNDEBUG",
                "-shared",
                "-fPIC",
                "-fno-plt",
                "-fvisibility=hidden",
            ]
            .map(Into::into),
        );
        arguments.push(format!("-D_GLIBCXX_USE_CXX11_ABI={}", torch.cxx11_abi).into());
        arguments.extend([
            "-isystem".into(),
            torch.folder.join("include").into(),
            source.clone().into(),
        ]);
        arguments.extend([
            "-o".into(),
            library.clone().into(),
            "-L".into(),
            torch.folder.join("lib").into(),
        ]);
        arguments.extend(["-ltorch_cpu", "-lc10"].map(Into::into));
        let result = duct::cmd(&compiler[0], arguments)
            .stderr_to_stdout()
            .stdout_capture()
            .unchecked()
            .run()
            .with_context(|| {
                format!(
                    "cannot run the C++ compiler `{}`. Cure: install g++, or set CXX",
                    compiler[0]
                )
            })?;
        if result.status.success() {
            return Ok(library);
        }
        first_complaint.get_or_insert_with(|| {
            let text = String::from_utf8_lossy(&result.stdout);
            let line = text
                .lines()
                .find(|line| line.contains("error"))
                .or(text.lines().next());
            line.map_or_else(|| result.status.to_string(), str::to_owned)
        });
    }
    bail!(
        "`{}` could not compile against {}: {}. Cure: set CXX to a compiler that this torch supports",
        compiler[0],
        torch.folder.display(),
        first_complaint.unwrap_or_default()
    )
}

/// The compiler and its leading arguments: `CXX` may be `ccache g++`.
pub fn compiler() -> Result<Vec<String>> {
    let chosen =
        shell_words::split(&env::var("CXX").unwrap_or_default()).context("cannot read CXX")?;
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let path = env::var_os("PATH").unwrap_or_default();
    ["c++", "g++", "clang++"]
        .into_iter()
        .find(|name| env::split_paths(&path).any(|folder| folder.join(name).is_file()))
        .map(|name| vec![name.to_owned()])
        .context("no C++ compiler (c++, g++, clang++) is on PATH. Cure: install g++, or set CXX")
}
