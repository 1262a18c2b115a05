//! The ways in which rocprofv3 writes CSV, and people save it again.

use serde_json::json;

use super::{gpu_paths, kernels, markers, run_of};
use crate::analysis::support::{Folder, essence, gzip, pick};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        files_saved_again_give_the_same_result,
        rocprofv3s_unescaped_quotes_are_read,
        rounded_timestamps_are_named,
    ]
}

fn rewritten(
    text: &str,
    delimiter: u8,
    quoting: csv::QuoteStyle,
    reorder: fn(&mut Vec<&str>),
) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new()
        .delimiter(delimiter)
        .quote_style(quoting)
        .from_writer(Vec::new());
    for row in csv::ReaderBuilder::new()
        .has_headers(false)
        .from_reader(text.as_bytes())
        .records()
    {
        let row = row.unwrap();
        let mut cells: Vec<_> = row.iter().collect();
        reorder(&mut cells);
        writer.write_record(cells).unwrap();
    }
    writer.into_inner().unwrap()
}

fn files_saved_again_give_the_same_result() {
    use csv::QuoteStyle::{Always, Necessary};
    let clean = [
        markers(&[
            "\"café, \"\"a\"\"; b\",7,7,1,1520113899312225,1520113899319991",
            "inner,7,7,2,1520113899313001,1520113899314002",
        ]),
        kernels(&[
            "7,1,\"f<1, 2>(int)\",2,1520113899315003,1520113899315504",
            "7,2,g,3,1520113899325003,1520113899325104",
        ]),
    ];
    let expected = essence(run_of(&clean[0], &clean[1]).analyze("."));
    assert_eq!(
        pick(&expected["operators"], &["path", "gpu_ns"]),
        json!([
            [["café, \"a\"; b"], 501],
            [["café, \"a\"; b", "inner"], 501]
        ])
    );
    fn header(text: &str, change: fn(&str) -> String) -> Vec<u8> {
        let (header, rest) = text.split_once('\n').unwrap();
        format!("{}\n{rest}", change(header)).into()
    }
    type Save = fn(&str) -> Vec<u8>;
    let ways: [(&str, Save); 16] = [
        ("BOM", |text| format!("\u{feff}{text}").into()),
        ("CRLF", |text| text.replace('\n', "\r\n").into()),
        ("CR", |text| text.replace('\n', "\r").into()),
        ("no last line end", |text| text.trim_end().into()),
        ("UTF-16", |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        }),
        ("Windows-1252", |text| {
            text.chars().map(|character| character as u8).collect()
        }),
        ("semicolons", |text| {
            rewritten(text, b';', Necessary, |_| {})
        }),
        ("tabs", |text| rewritten(text, b'\t', Always, |_| {})),
        ("reordered", |text| {
            rewritten(text, b',', Necessary, |cells| cells.reverse())
        }),
        ("empty columns", |text| {
            rewritten(text, b',', Necessary, |cells| cells.extend(["", ""]))
        }),
        ("upper case", |text| header(text, str::to_uppercase)),
        ("spaces", |text| {
            header(text, |header| {
                header.to_lowercase().replace('_', " ").replace(',', ", ")
            })
        }),
        ("blank rows", |text| text.replace('\n', "\n\n,,,,\n").into()),
        ("title", |text| {
            format!("[Run 3] \"MI300\", kernels\n\nsep=,\n{text}").into()
        }),
        ("header twice", |text| {
            header(text, |header| format!("{header}\n{header}"))
        }),
        ("gzip", |text| gzip(text)),
    ];
    for (way, save) in ways {
        assert!(
            essence(run_of(save(&clean[0]), save(&clean[1])).analyze(".")) == expected,
            "{way}"
        );
    }
    let renamed = Folder::with("a.txt", &clean[1]);
    renamed.write("b", &clean[0]);
    assert_eq!(essence(renamed.analyze(".")), expected);
    assert_eq!(essence(renamed.analyze("a.txt ./b")), expected);
}

fn rocprofv3s_unescaped_quotes_are_read() {
    let folder = run_of(
        markers(&[
            r#""step {"a": 1, "b": "c"}",7,7,1,10,20"#,
            "\"5\"\",7,7,2,30,40",
        ]),
        kernels(&[r#"7,1,"operator"" _x(char const*, int) "y"",1,15,18"#]),
    );
    assert_eq!(
        gpu_paths(&folder),
        json!([[[r#"step {"a": 1, "b": "c"}"#], 3], [["5\""], 0]])
    );
    assert_eq!(
        folder.analyze(".").0["kernels"][0]["name"],
        r#"operator"" _x(char const*, int) "y""#
    );
}

fn rounded_timestamps_are_named() {
    Folder::with("in", kernels(&["7,1,k,1,1.52011E+15,1.52011E+15"])).assert_refused(
        "in",
        &["line 2", "Start_Timestamp", "spreadsheet has rounded"],
    );
    let rows = [1, 2, 3].map(|n| format!("7,{n},k,{n},15201138993122{n}0,15201138993123{n}0"));
    let analysis = Folder::with("in", kernels(&rows.each_ref().map(|row| &**row))).analyze("in");
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "a spreadsheet may have rounded them",
    );
}
