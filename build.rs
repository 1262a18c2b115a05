//! Compiles the agent and lists the Python files and recipes, so that the executables can carry them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let root = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("set by cargo"));
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("set by cargo"));
    compile_agent(&out);
    for (folder, ending, listing) in [
        ("src/agent/inject", "py", "injected_files.rs"),
        ("workloads", "py", "workload_files.rs"),
        ("workloads/recipes", "toml", "recipe_files.rs"),
        ("golden/cuda", "gz", "golden_cuda.rs"),
        ("golden/scenarios", "gz", "golden_scenarios.rs"),
    ] {
        list_files(&root.join(folder), ending, &out.join(listing));
    }
}

fn compile_agent(out: &Path) {
    for source in ["src/agent", "src/protocol"] {
        println!("cargo::rerun-if-changed={source}");
    }
    println!("cargo::rustc-check-cfg=cfg(agent)");
    let mut rustc = Command::new(env::var_os("RUSTC").expect("set by cargo"));
    rustc
        .args(["src/agent/lib.rs", "--crate-name=optrace_agent"])
        .args(["--crate-type=cdylib", "--edition=2024", "--cfg=agent"])
        .args(["-Copt-level=3", "-Clto", "-Ccodegen-units=1"])
        .args(["-Cpanic=abort", "-Cstrip=symbols"])
        // Threads and exit handlers point into the library, so it must never be unloaded.
        .arg("-Clink-arg=-Wl,-z,nodelete")
        .arg("--target")
        .arg(env::var_os("TARGET").expect("set by cargo"))
        .arg("-o")
        .arg(out.join("liboptrace_agent.so"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc can be started");
    assert!(status.success(), "the agent did not compile");
}

/// Writes a Rust slice of (relative path, contents), one entry per such file under `folder`.
fn list_files(folder: &Path, ending: &str, listing: &Path) {
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut entries = String::new();
    for file in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let file = file.expect("source folders are readable");
        let (name, path) = (file.relative_path(), file.path());
        if path.extension().is_some_and(|found| found == ending) {
            entries += &format!("({name:?}, include_bytes!({path:?}) as &[u8]),\n");
        }
    }
    fs::write(listing, format!("&[\n{entries}]")).expect("OUT_DIR is writable");
}
