//! Measures a torch that the agent does not know, with `layout.cpp`, and keeps the row in the cache.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::support::{cache, files, programs};

const SOURCE: &str = include_str!("../agent/torch/layout.cpp");
/// The last two leave out what the headers define and the program does not use, which needs torch.
const FLAGS: &str = "-w -DNDEBUG -fno-access-control -ffunction-sections -Wl,--gc-sections";
/// Names the folder for the rows. The launcher sets it, having checked that it is private.
pub const FOLDER_VARIABLE: &str = "OPTRACE_LAYOUT_DIR";

/// The row of the torch in the folder `torch`.
pub fn measure(torch: &Path, version: &str, cxx11_abi: u8) -> Result<Vec<u8>> {
    let folder =
        PathBuf::from(env::var_os(FOLDER_VARIABLE).context("not run under `optrace profile`")?);
    // A torch rebuilt in place keeps its version, but not its library's size and time.
    let stamp = fs::metadata(torch.join("lib/libtorch_cpu.so"))
        .map(|facts| format!("{} {}", facts.size(), facts.mtime()))
        .unwrap_or_default();
    let key = cache::key([
        SOURCE.as_bytes(),
        torch.as_os_str().as_encoded_bytes(),
        version.as_bytes(),
        &[cxx11_abi],
        stamp.as_bytes(),
    ]);
    let file = folder.join(format!("layout-{key}"));
    cache::discard_if_shared(&file)?;
    if !file.exists() {
        let _lock = cache::lock(&file)?;
        if !file.exists() {
            let scratch = tempfile::tempdir_in(&folder)?;
            let program = compile(torch, cxx11_abi, scratch.path())?;
            let (status, row) = programs::ask(&duct::cmd!(program))?;
            ensure!(status.success(), "measuring it failed: {status}: {row}");
            files::replace_unsynced(&file, 0o600, |out| out.write_all(row.as_bytes()))?;
        }
    }
    Ok(fs::read(file)?)
}

/// The program's path.
fn compile(torch: &Path, cxx11_abi: u8, scratch: &Path) -> Result<PathBuf> {
    let compiler = compiler()?;
    let name = &compiler[0];
    let (source, program) = (scratch.join("layout.cpp"), scratch.join("layout"));
    fs::write(&source, SOURCE)?;
    let mut first_complaint = None;
    // The newest torch headers need C++20; old compilers have only C++17.
    for standard in ["c++20", "c++17"] {
        let flags = format!("-std={standard} {FLAGS} -D_GLIBCXX_USE_CXX11_ABI={cxx11_abi}");
        let mut words: Vec<PathBuf> = compiler[1..].iter().map(Into::into).collect();
        words.extend(flags.split(' ').map(Into::into));
        words.extend(["-isystem".into(), torch.join("include"), source.clone()]);
        words.extend(["-o".into(), program.clone()]);
        let (status, text) = programs::ask(&duct::cmd(name, words)).with_context(|| {
            format!("cannot run the C++ compiler `{name}`. Cure: install g++, or set CXX")
        })?;
        if status.success() {
            return Ok(program);
        }
        let error = text.lines().find(|line| line.contains("error"));
        let line = error.or(text.lines().next());
        first_complaint.get_or_insert(line.map_or(status.to_string(), str::to_owned));
    }
    bail!(
        "`{name}` could not compile against {}: {}. Cure: update optrace, or set CXX to a compiler that this torch supports",
        torch.display(),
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
    ["c++", "g++", "clang++"]
        .into_iter()
        .find(|name| programs::find(name).is_some())
        .map(|name| vec![name.to_owned()])
        .context("no C++ compiler (c++, g++, clang++) is on PATH. Cure: install g++, or set CXX")
}
