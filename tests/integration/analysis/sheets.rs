//! How much of a view `analyze` shows, in which order, and as which file.

use super::fixtures::{ODD_NAME, training};
use super::support::Folder;
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing: rows_are_sorted_and_cut, a_file_is_whole_or_untouched]
}

fn rows_are_sorted_and_cut() {
    let folder = Folder::with("in", training(4000).json());
    let column = |flags: &str, column| {
        folder.output(&format!("analyze in -o out.csv {flags}"));
        folder.column("out.csv", column)
    };
    for (flags, name, cells) in [
        ("--by kernel --top 2", "gpu_ns", &["24000", "2000"][..]),
        (
            "--by kernel --sort name --top 3",
            "short_name",
            &["'-odd;kernel", "fuse", "gemm"],
        ),
        ("--sort mean --top 1", "per_call_ns", &["7000"]),
        ("--sort own --top 3", "own_ns", &["12000", "12000", "2000"]),
        (
            "--by layer --sort own --top 3",
            "layer",
            &["blocks", "blocks.0", "blocks.1"],
        ),
        (
            "--by layer --sort name",
            "layer",
            &["(no layer)", "Net", "blocks", "blocks.0", "blocks.1"],
        ),
        (
            "--by layer --layer blocks.0",
            "backward_ns",
            &["14000", "14000"],
        ),
        (
            "--by layer --layer 'b*.1' --layer Net",
            "gpu_ns",
            &["4000", "4000", "0"],
        ),
    ] {
        assert_eq!(column(flags, name), cells, "{flags}");
    }
    assert!(column("", "path").contains(&format!("'{ODD_NAME}")));
    assert_has(
        &folder.output("analyze in --by kernel --top 2"),
        "3 more lines not shown",
    );
    for usage in [
        "--top 0",
        "--by layer --sort calls",
        "--by layer,kernel --format csv",
    ] {
        assert_eq!(
            folder.run(&format!("analyze in {usage}")).status,
            2,
            "{usage}"
        );
    }
}

fn a_file_is_whole_or_untouched() {
    let folder = Folder::with("in", training(4000).json());
    for (name, format) in [("a.txt", "text"), ("a.json", "json"), ("a.html", "html")] {
        assert_eq!(folder.output(&format!("analyze in -o {name}")), "");
        assert!(folder.read(name) == folder.output(&format!("analyze in --format {format}")));
    }
    let before = (folder.list("."), folder.read("a.txt"));
    assert_eq!(folder.run("analyze missing -o a.txt").status, 1);
    assert_has(
        &folder.run("analyze in -o in").stderr,
        "would replace its input",
    );
    assert_eq!((folder.list("."), folder.read("a.txt")), before);
}
