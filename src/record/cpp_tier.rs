//! Builds the C++ tier (`shim.cpp`) against one torch, once, and keeps it in the cache.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::support::{cache, files, programs};

const SOURCE: &str = include_str!("../agent/torch/shim.cpp");
const HEADERS: [(&str, &str); 2] = [
    (
        "shim_collectives.h",
        include_str!("../agent/torch/shim_collectives.h"),
    ),
    (
        "shim_restore.h",
        include_str!("../agent/torch/shim_restore.h"),
    ),
];
const FLAGS: &str = "-O2 -DNDEBUG -shared -fPIC -fno-plt -fvisibility=hidden";
/// Names the folder for built tiers. The launcher sets it, having checked that it is private.
pub const FOLDER_VARIABLE: &str = "OPTRACE_SHIM_DIR";

/// The path of the library for the torch in the folder `torch`.
pub fn build(torch: &Path, version: &str, cxx11_abi: u8) -> Result<PathBuf> {
    let folder =
        PathBuf::from(env::var_os(FOLDER_VARIABLE).context("not run under `optrace profile`")?);
    // A torch rebuilt in place keeps its version, but not its library's size and time.
    let stamp = fs::metadata(torch.join("lib/libtorch_cpu.so"))
        .map(|facts| format!("{} {}", facts.size(), facts.mtime()))
        .unwrap_or_default();
    let key = cache::key([
        SOURCE.as_bytes(),
        HEADERS.map(|header| header.1).concat().as_bytes(),
        torch.as_os_str().as_encoded_bytes(),
        version.as_bytes(),
        &[cxx11_abi],
        stamp.as_bytes(),
    ]);
    let library = folder.join(format!("shim-{key}.so"));
    cache::discard_if_shared(&library)?;
    if !library.exists() {
        let _lock = cache::lock(&library)?;
        if !library.exists() {
            let built = compile(torch, cxx11_abi, tempfile::tempdir_in(&folder)?.path())?;
            files::replace_unsynced(&library, 0o700, |out| out.write_all(&built))?;
        }
    }
    Ok(library)
}

/// The library's contents.
fn compile(torch: &Path, cxx11_abi: u8, scratch: &Path) -> Result<Vec<u8>> {
    let compiler = compiler()?;
    let name = &compiler[0];
    let (source, library) = (scratch.join("shim.cpp"), scratch.join("shim.so"));
    fs::write(&source, SOURCE)?;
    for (name, text) in HEADERS {
        fs::write(scratch.join(name), text)?;
    }
    let mut first_complaint = None;
    // The newest torch headers need C++20; old compilers have only C++17.
    for standard in ["c++20", "c++17"] {
        let flags = format!("-std={standard} {FLAGS} -D_GLIBCXX_USE_CXX11_ABI={cxx11_abi}");
        let mut words: Vec<PathBuf> = compiler[1..].iter().map(Into::into).collect();
        words.extend(flags.split(' ').map(Into::into));
        words.extend(["-isystem".into(), torch.join("include"), source.clone()]);
        words.extend(["-o".into(), library.clone(), "-L".into(), torch.join("lib")]);
        words.extend(["-ltorch_cpu", "-lc10"].map(Into::into));
        let (status, text) = programs::ask(&duct::cmd(name, words)).with_context(|| {
            format!("cannot run the C++ compiler `{name}`. Cure: install g++, or set CXX")
        })?;
        if status.success() {
            return Ok(fs::read(library)?);
        }
        let error = text.lines().find(|line| line.contains("error"));
        let line = error.or(text.lines().next());
        first_complaint.get_or_insert(line.map_or(status.to_string(), str::to_owned));
    }
    bail!(
        "`{name}` could not compile against {}: {}. Cure: set CXX to a compiler that this torch supports",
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
