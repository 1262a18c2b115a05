//! What a folder holds that is not read is named in the ledger.

use std::fs;
use std::os::unix::fs::symlink;

use super::support::Folder;
use crate::support::{assert_has, project};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing: a_link_to_a_folder_and_ncus_log_are_named]
}

fn a_link_to_a_folder_and_ncus_log_are_named() {
    let folder = Folder::new();
    for name in ["results.db.gz", "ncu.csv.gz"] {
        let bytes = fs::read(project("golden/ncu").join(name)).unwrap();
        folder.write(&format!("in/{name}"), bytes);
    }
    let other = project("golden/scenarios-0.1.0/attempts/0001/profile");
    symlink(other, folder.path("in/rank1")).unwrap();
    let ledger = folder.output("analyze in");
    assert_has(&ledger, "in/rank1: it is a link to a folder");
    assert_has(&ledger, "ncu.csv.gz: it holds the log of Nsight Compute");
    assert_eq!(folder.analyze("in").ledger(&["processes"])[0], 1);

    assert_eq!(folder.analyze("in in/rank1").ledger(&["processes"])[0], 2);
    assert!(!folder.output("analyze in in/rank1").contains("a link"));
}
