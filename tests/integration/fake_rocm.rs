//! Builds the stand-in rocprofv3 of `tests/fake_rocm`, whose README says what it plays.

mod checks;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use duct::Expression;

use crate::support::{PYTHON, project};
pub use checks::all;

/// A folder like `/opt/rocm`, with `bin/rocprofv3` and `lib/librocprofiler-sdk-roctx.so`.
pub fn root() -> &'static Path {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
        let sources = sources();
        let mut hasher = DefaultHasher::new();
        (&sources, &*PYTHON, include_str!("fake_rocm.rs")).hash(&mut hasher);
        let parent = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let root = parent.join(format!("rocm-{:x}", hasher.finish()));
        if !root.exists() {
            let draft = tempfile::tempdir_in(parent).unwrap();
            build(draft.path(), &sources);
            // Another process may have built the same folder meanwhile.
            assert!(fs::rename(draft.path(), &root).is_ok() || root.exists());
        }
        root
    });
    &ROOT
}

/// The command, with the stand-in first on `PATH`.
pub fn on_path(command: &Expression) -> Expression {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [root().join("bin")]
        .into_iter()
        .chain(env::split_paths(&path));
    command.env("PATH", env::join_paths(folders).unwrap())
}

/// Each file's path within `tests/fake_rocm`, and its text.
fn sources() -> Vec<(PathBuf, String)> {
    let top = project("tests/fake_rocm");
    let mut sources: Vec<_> = [top.clone(), top.join("standin")]
        .iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .map(|path| {
            let text = fs::read_to_string(&path).unwrap();
            (path.strip_prefix(&top).unwrap().to_owned(), text)
        })
        .collect();
    sources.sort();
    sources
}

fn build(root: &Path, sources: &[(PathBuf, String)]) {
    for folder in ["bin", "lib", "libexec/standin", ".info"] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    let libexec = root.join("libexec");
    for (name, text) in sources {
        fs::write(libexec.join(name), text).unwrap();
    }
    fs::write(root.join(".info/version"), "7.2.0-stand-in\n").unwrap();

    let launcher = libexec.join("rocprofv3.py");
    let text = fs::read_to_string(&launcher).unwrap();
    fs::write(&launcher, format!("#!{}\n{text}", *PYTHON)).unwrap();
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755)).unwrap();
    symlink("../libexec/rocprofv3.py", root.join("bin/rocprofv3")).unwrap();

    let roctx = "librocprofiler-sdk-roctx.so";
    for words in [
        "-o ../lib/librocprofiler-sdk-tool.so tool.cpp process.cpp -ldl",
        &format!("-o ../lib/{roctx}.1 -Wl,-soname,{roctx}.1 roctx.cpp"),
    ] {
        let flags = ["-std=c++17", "-shared", "-fPIC", "-pthread"];
        duct::cmd("c++", flags.into_iter().chain(words.split(' ')))
            .dir(&libexec)
            .run()
            .unwrap();
    }
    symlink(format!("{roctx}.1"), root.join("lib").join(roctx)).unwrap();
}
