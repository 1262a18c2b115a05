//! Files that are damaged, missing, another's, or of a later release.

use std::fs;

use serde_json::json;

use super::first_process;
use crate::analysis::fixtures::{document, training};
use crate::analysis::support::{Folder, gzip};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_damaged_or_missing_file_is_named,
        a_later_version_is_refused_and_a_later_table_counted,
        other_parquet_files_and_unfinished_parts_are_passed_over,
    ]
}

const RANGES: &str = "ranges-000001.parquet";

/// With the folder of its process.
fn exported(pid: u64) -> (Folder, String) {
    let folder = Folder::with("in", document(&[training(4000).process(pid)]));
    folder.output("export in --format parquet -o out");
    let process = first_process(&folder);
    (folder, process)
}

/// The file with another text of that length in its footer, and with its checksum made anew.
fn edited(folder: &Folder, file: &str, old: &str, new: &str) -> Vec<u8> {
    let mut bytes = fs::read(folder.path(file)).unwrap();
    let seal = memchr::memmem::rfind(&bytes, b"optrace-crc32:").unwrap() + 14;
    for at in memchr::memmem::find_iter(&bytes.clone(), old) {
        bytes[at..][..old.len()].copy_from_slice(new.as_bytes());
    }
    bytes[seal..][..8].fill(b'0');
    let mut crc = flate2::Crc::new();
    crc.update(&bytes);
    bytes[seal..][..8].copy_from_slice(format!("{:08x}", crc.sum()).as_bytes());
    bytes
}

fn a_damaged_or_missing_file_is_named() {
    let (folder, process) = exported(100);
    let file = |name: &str| format!("{process}/{name}");
    let bytes = |name| fs::read(folder.path(&file(name))).unwrap();
    for name in [RANGES, "configs-000001.parquet", "process.parquet"] {
        let (whole, mut changed) = (bytes(name), bytes(name));
        changed[40] ^= 4;
        for (content, why) in [
            (&whole[..whole.len() / 2], "cut short"),
            (&[], "cut short"),
            (&changed, "its checksum is wrong"),
            (&whole[10..], "its checksum is wrong"),
        ] {
            folder.write(&file(name), content);
            folder.assert_refused("out", &[name, why]);
        }
        fs::remove_file(folder.path(&file(name))).unwrap();
        folder.assert_refused("out", &[&format!("lacks {name}")]);
        folder.write(&file(name), whole);
    }
    let packed = file("process.parquet.gz");
    folder.write(&packed, gzip(bytes("process.parquet")));
    folder.assert_refused("out", &["process.parquet.gz", "gunzip"]);
    fs::remove_file(folder.path(&packed)).unwrap();
    folder.assert_refused(&file(RANGES), &["one table of a process; name its folder"]);

    let (other, its_process) = exported(101);
    for (content, why) in [
        (
            edited(&folder, &file(RANGES), "thread", "threat"),
            "no column `thread`",
        ),
        (
            bytes("kernels-000001.parquet"),
            "it was written as kernels-000001.parquet",
        ),
        (
            fs::read(other.path(&its_process).join(RANGES)).unwrap(),
            "of another process",
        ),
    ] {
        folder.write(&file(RANGES), content);
        folder.assert_refused("out", &[RANGES, why]);
    }
}

fn a_later_version_is_refused_and_a_later_table_counted() {
    let (folder, process) = exported(100);
    let (kernels, ours) = (
        format!("{process}/kernels-000001.parquet"),
        folder.analyze("out"),
    );
    let later = edited(&folder, &kernels, "kernels-000001", "flights-000001");
    folder.write(&kernels.replace("kernels", "flights"), later);
    let unread = json!([{"flights": ours.0["ledger"]["kernels"]}]);
    assert_eq!(folder.analyze("out").ledger(&["unread"]), unread);

    let head = format!("{process}/process.parquet");
    let [now, later] = [1, 2].map(|version| format!("optrace.parquet\x18\x01{version}"));
    folder.write(&head, edited(&folder, &head, &now, &later));
    folder.assert_refused("out", &["Parquet format 2; upgrade optrace"]);
}

fn other_parquet_files_and_unfinished_parts_are_passed_over() {
    let (folder, process) = exported(100);
    let (whole, ranges) = (folder.analyze("out").0, format!("{process}/{RANGES}"));
    let foreign = edited(&folder, &ranges, "optrace.parquet", "someone.parquet");
    for name in ["train.parquet", "train-000001.parquet"] {
        folder.write(&format!("out/data/{name}"), &foreign);
        folder.assert_refused(&format!("out/data/{name}"), &["it is a Parquet file, but"]);
    }
    for name in ["ranges-000002.parquet", ".tmpAb12Cd"] {
        folder.take(&format!("{process}/{name}"), &folder.path(&ranges));
    }
    assert!(folder.analyze("out").0 == whole);

    folder.write("out/data/process.parquet", &foreign);
    let skipped = folder.analyze("out").ledger(&["skipped"]).to_string();
    assert_has(
        &skipped,
        "process.parquet: it is a Parquet file that optrace did not write",
    );
    folder.write(&ranges, &foreign);
    folder.assert_refused("out", &[RANGES, "optrace did not write"]);
}
