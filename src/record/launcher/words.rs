//! Fills in what the user's words leave open: the keys in the output folder's name, and a script's Python.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use regex::bytes::Regex;

use super::run_id::origin;
use crate::protocol::settings;
use crate::support::programs;
use crate::support::terminal::warn;

/// Replaces `%rank%`, `%hostname%` and `%env{NAME}%`. All other text stays as it is.
pub fn expand(folder: &Path) -> Result<PathBuf> {
    let keys = Regex::new(r"(?-u)%(?:rank|hostname|env\{([^}]*)\})%")?;
    let text = folder.as_os_str().as_bytes();
    let (mut expanded, mut done) = (Vec::new(), 0);
    for key in keys.captures_iter(text) {
        let value = match key.get(1).map(|name| OsStr::from_bytes(name.as_bytes())) {
            Some(name) => match env::var_os(name).filter(|value| !value.is_empty()) {
                Some(value) => value.into_vec(),
                None => bail!(
                    "the output folder {} needs the variable {}, which is empty or not set",
                    folder.display(),
                    name.display()
                ),
            },
            None if &key[0] == b"%rank%" => settings::rank().unwrap_or(0).to_string().into(),
            None => rustix::system::uname().nodename().to_bytes().into(),
        };
        let place = key.get_match();
        expanded.extend([&text[done..place.start()], &value].concat());
        done = place.end();
    }
    expanded.extend(&text[done..]);
    Ok(OsString::from_vec(expanded).into())
}

/// `%rank%` is our own rank, so a launcher below us puts all its ranks into one folder.
pub fn check_ranks(folder: &Path, databases: &[PathBuf]) {
    let own = settings::rank().unwrap_or(0).to_string();
    let ranks = databases
        .iter()
        .flat_map(|file| origin(file, Duration::ZERO));
    if folder.to_string_lossy().contains("%rank%") && ranks.flat_map(|it| it.1).any(|it| it != own)
    {
        warn(&format!(
            "all ranks are in the folder of rank {own}, and each database says which it holds. For a folder each, put the launcher before optrace"
        ));
    }
}

/// A command that starts with a Python script, and not with a program, gets a Python.
pub fn with_python(command: Vec<OsString>) -> Result<Vec<OsString>> {
    let script = Path::new(&command[0]);
    let names_its_python = |file| {
        let mut start = [0; 2];
        File::open(file).is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
            && start == *b"#!"
    };
    if script.extension() != Some("py".as_ref())
        || !script.is_file()
        || programs::find(script).is_some_and(names_its_python)
    {
        return Ok(command);
    }
    let python = (["python", "python3"].into_iter().find_map(programs::find))
        .with_context(|| format!("PATH has no python or python3 to run {}", script.display()))?;
    Ok([vec![python.into()], command].concat())
}
