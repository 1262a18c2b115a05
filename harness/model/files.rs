//! Reading and writing the harness's files. An error names the file, the place and the cause.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

#[derive(Deserialize)]
struct Versioned {
    schema: u32,
}

impl Versioned {
    fn check(self, path: &Path, known: u32) -> Result<()> {
        let cure = match self.schema > known {
            true => "upgrade optrace to read it",
            false => "optrace no longer reads that, so make it anew",
        };
        let (file, schema) = (path.display(), self.schema);
        ensure!(schema == known, "{file} is in format {schema}; {cure}");
        Ok(())
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8(bytes).map_err(|error| {
        let place = damaged_at(path, error.as_bytes(), error.utf8_error().valid_up_to());
        anyhow!("{place}: it is not UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn damaged(path: &Path) -> String {
    format!("{} is damaged", path.display())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).with_context(|| damaged(path))
}

/// For a file with a `schema`, which is looked at first: a later format may have other fields.
pub fn read_versioned_json<T: DeserializeOwned>(path: &Path, known: u32) -> Result<T> {
    read_json::<Versioned>(path)?.check(path, known)?;
    read_json(path)
}

/// `text` is what `path` holds. It must have a `schema`.
pub fn parse_toml<T: DeserializeOwned>(text: &str, path: &Path, known: u32) -> Result<T> {
    let place = |error: toml::de::Error| {
        let place = damaged_at(path, text, error.span().map_or(0, |span| span.start));
        anyhow!("{place}: {}", error.message())
    };
    let table = toml::de::DeTable::parse(text).map_err(place)?;
    let whole = toml::de::Deserializer::from;
    Versioned::deserialize(whole(table.clone()))
        .map_err(place)?
        .check(path, known)?;
    T::deserialize(whole(table)).map_err(place)
}

/// `FILE is damaged: line 3`, for a byte of the file's text.
pub fn damaged_at(path: &Path, text: impl AsRef<[u8]>, offset: usize) -> String {
    let line = text.as_ref()[..offset].split(|&byte| byte == b'\n').count();
    format!("{}: line {line}", damaged(path))
}

/// Reads a JSON value per line. A process that was killed may leave its last line unfinished.
pub fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let mut values = Vec::new();
    for (index, line) in read_text(path)?
        .split_inclusive('\n')
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty())
    {
        match serde_json::from_str(line) {
            Ok(value) => values.push(value),
            Err(error) if error.is_eof() && !line.ends_with('\n') => {}
            Err(error) => {
                return Err(error).with_context(|| {
                    format!("line {} of {} is damaged", index + 1, path.display())
                });
            }
        }
    }
    Ok(values)
}

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    optrace::support::files::replace(path, 0o666, |out| out.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    let digest = Sha256::digest(bytes);
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A number that depends on the text alone, on every machine and in every release.
pub fn stable_hash(text: &str) -> u64 {
    let digest = Sha256::digest(text);
    u64::from_be_bytes(digest[..8].try_into().expect("a digest has 32 bytes"))
}
