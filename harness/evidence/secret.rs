//! Looks for a secret in a trace's file.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use memchr::memmem;
use parquet::file::reader::{FileReader, SerializedFileReader};

/// Parquet's pages are unpacked, as an export could mask what they hold.
pub fn is_in(file: &Path, secret: &str) -> Result<bool> {
    let holds = |bytes: &[u8]| memmem::find(bytes, secret.as_bytes()).is_some();
    let mut is_found = holds(&fs::read(file)?);
    if file.extension().is_some_and(|ending| ending == "parquet") {
        let reader = SerializedFileReader::new(File::open(file)?)?;
        for index in 0..reader.num_row_groups() {
            let group = reader.get_row_group(index)?;
            for column in 0..group.num_columns() {
                for page in group.get_column_page_reader(column)? {
                    is_found |= holds(page?.buffer());
                }
            }
        }
    }
    Ok(is_found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_found_in_a_packed_page() {
        let file = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("golden/parquet-1/host_711_results/paths-000001.parquet");
        let text = "aten::addmm";
        assert_eq!(
            memmem::find(&fs::read(&file).unwrap(), text.as_bytes()),
            None
        );
        assert!(is_in(&file, text).unwrap());
        assert!(!is_in(&file, "hunter2").unwrap());
    }
}
