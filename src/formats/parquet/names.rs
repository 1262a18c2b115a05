//! What a process's folder and its files are called.

use std::path::Path;

/// It says which parts are finished, and so is written after them.
pub const PROCESS_FILE: &str = "process.parquet";

/// The names for a process's folder, of which it takes the first that is free: pids come round again.
pub fn folders(host: Option<&str>, pid: Option<u64>) -> impl Iterator<Item = String> + use<> {
    const MOST_CHARACTERS: usize = 100;
    let is_plain = |sign: &char| sign.is_ascii_alphanumeric() || "-._".contains(*sign);
    let signs = host.unwrap_or_default().chars().filter(is_plain);
    let host: String = signs.take(MOST_CHARACTERS).collect();
    // A hidden folder would not be searched.
    let stem = match (host.trim_start_matches('.'), pid.unwrap_or(0)) {
        ("", pid) => pid.to_string(),
        (host, pid) => format!("{host}_{pid}"),
    };
    (1_u64..).map(move |attempt| match attempt {
        1 => format!("{stem}_results"),
        _ => format!("{stem}-{attempt}_results"),
    })
}

/// Whether a process has this folder under one of the names of [`folders`].
pub fn is_process_folder(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"_results") && path.join(PROCESS_FILE).exists()
}

pub fn table_file(table: &str, part: u64) -> String {
    format!("{table}-{part:06}.parquet")
}

/// The table and the part, if [`table_file`] gives this file's name.
pub fn table_and_part(file: &Path) -> Option<(&str, u64)> {
    let name = file.file_name()?.to_str()?;
    let (table, part) = name.strip_suffix(".parquet")?.split_once('-')?;
    let part = part.parse().ok()?;
    (table_file(table, part) == name).then_some((table, part))
}

pub fn is_process_file(file: &Path) -> bool {
    file.ends_with(PROCESS_FILE)
}

/// For a table's file, or one that is still being written: the file with which it is read.
pub fn process_file_of(file: &Path) -> Option<std::path::PathBuf> {
    let is_a_draft = file.file_name()?.as_encoded_bytes().starts_with(b".tmp");
    (is_a_draft || table_and_part(file).is_some()).then(|| file.with_file_name(PROCESS_FILE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_host_leads_out_of_the_folder_or_hides_it() {
        let names: Vec<_> = folders(Some("../../a b/é"), Some(7)).take(2).collect();
        assert_eq!(names, ["ab_7_results", "ab_7-2_results"]);
        assert_eq!(folders(None, None).next().unwrap(), "0_results");
    }

    #[test]
    fn only_our_own_spelling_names_a_table() {
        let parse = |name| table_and_part(Path::new(name));
        assert_eq!(parse("a/ranges-000012.parquet"), Some(("ranges", 12)));
        assert_eq!(parse("a-1234567.parquet"), Some(("a", 1_234_567)));
        for name in [
            "ranges-12.parquet",
            "train-00000-of-00002.parquet",
            "a-000001",
        ] {
            assert_eq!(parse(name), None);
        }
    }
}
