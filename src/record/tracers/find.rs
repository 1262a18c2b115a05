//! Finds programs, and the torch that a command would import, without running anything.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use rustix::fs::{Access, access};

use crate::support::files::listing;
use crate::support::{programs, text};

/// A torch, as its files describe it.
pub struct Torch {
    /// The package's own.
    pub folder: PathBuf,
    /// The version of HIP that it was built for, if it is a ROCm torch.
    pub hip: Option<String>,
}

impl Torch {
    pub fn at(folder: &Path) -> Option<Self> {
        let text = fs::read_to_string(folder.join("version.py")).ok()?;
        let hip = text.lines().find_map(|line| {
            let (name, value) = line.split_once('=')?;
            let version = value.split(['\'', '"']).nth(1)?;
            (name.split(':').next()?.trim() == "hip").then(|| version.to_owned())
        });
        Some(Self {
            folder: folder.to_owned(),
            hip,
        })
    }

    /// The one on `PYTHONPATH`, in this interpreter's installation, or in the user's.
    pub fn of(python: &Path) -> Option<Self> {
        let prefix = python.parent()?.parent()?;
        let settings = fs::read_to_string(prefix.join("pyvenv.cfg"));
        let is_isolated =
            settings.is_ok_and(|text| !text.contains("include-system-site-packages = true"));
        let mut prefixes = vec![prefix.to_owned()];
        let real = python.canonicalize().ok()?;
        if !is_isolated {
            let base = real.parent()?.parent()?;
            prefixes.extend(env::home_dir().map(|home| home.join(".local")));
            prefixes.extend([base.join("local"), base.to_owned()]);
        }
        // A prefix may serve several versions, and the real file's name mostly tells ours.
        let own = real.file_name()?.to_string_lossy().into_owned();
        let is_ours =
            |name: &str| name.starts_with(if own.contains('.') { &own } else { "python" });
        let libraries = (prefixes.iter())
            .flat_map(|prefix| ["lib", "lib64"].map(|name| prefix.join(name)))
            .flat_map(listing);
        let installed = libraries
            .filter(|entry| is_ours(&entry.file_name().to_string_lossy()))
            .flat_map(|entry| {
                ["site", "dist"].map(|kind| entry.path().join(format!("{kind}-packages")))
            });
        let listed = env::var_os("PYTHONPATH").unwrap_or_default();
        env::split_paths(&listed)
            .chain(installed)
            .find_map(|folder| Self::at(&folder.join("torch")))
    }
}

/// The Python that `program` is, or that its first line names.
pub fn interpreter(program: &OsStr) -> Option<PathBuf> {
    let is_python = |path: &Path| {
        let name = path.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b"python")
    };
    let file = programs::find(program)?;
    if is_python(&file) {
        return Some(file);
    }
    let mut head = Vec::new();
    let opened = fs::File::open(&file).ok()?;
    opened.take(512).read_to_end(&mut head).ok()?;
    let head = text::decode(&head);
    let mut words = head.strip_prefix("#!")?.lines().next()?.split_whitespace();
    programs::find(words.find(|word| is_python(Path::new(word)))?)
}

/// The usual Pythons on `PATH`.
pub fn pythons() -> impl Iterator<Item = PathBuf> {
    ["python3", "python"].into_iter().filter_map(programs::find)
}

/// A vendor's tool: on `PATH`, in the installation that `variable` names, or in the `usual` one.
pub fn tool(name: &str, variable: &str, usual: &str) -> Option<PathBuf> {
    let homes = env::var_os(variable).into_iter().chain([usual.into()]);
    let places = homes.map(|home| Path::new(&home).join("bin").join(name));
    iter::once(name.into())
        .chain(places)
        .find_map(programs::find)
}

pub fn may_open(device: &str) -> rustix::io::Result<()> {
    access(device, Access::READ_OK | Access::WRITE_OK)
}
