//! Runs `optrace` on files in a scratch folder.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use prost::Message;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Analysis, OPTRACE, Ran, assert_has, rows, run};

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("optrace ?#% ").unwrap())
    }

    pub fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write(name, content);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Copies a file in, under this name.
    pub fn take(&self, name: &str, file: &Path) {
        self.write(name, fs::read(file).unwrap());
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Runs `optrace` here. `words` are split as a shell would.
    pub fn run(&self, words: &str) -> Ran {
        run(&duct::cmd(OPTRACE, shell_words::split(words).unwrap()).dir(self.0.path()))
    }

    #[track_caller]
    pub fn output(&self, words: &str) -> String {
        let ran = self.run(words);
        assert_eq!(ran.status, 0, "{words}: {ran:#?}");
        ran.stdout
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.output(&format!("{words} --format json"))).unwrap()
    }

    #[track_caller]
    pub fn analyze(&self, words: &str) -> Analysis {
        Analysis(self.json(&format!("analyze {words}")))
    }

    /// `analyze` must refuse `name` with a message that has all of `parts`.
    #[track_caller]
    pub fn assert_refused(&self, name: &str, parts: &[&str]) {
        let ran = self.run(&format!("analyze {name}"));
        assert_eq!((ran.status, &*ran.stdout), (1, ""), "{ran:#?}");
        parts
            .iter()
            .chain([&name])
            .for_each(|part| assert_has(&ran.stderr, part));
    }

    /// Of each record of `list` in the JSON export of `name`, its marker if it has one, and our fields.
    pub fn own_fields(&self, name: &str, list: &str) -> Vec<(String, Value)> {
        let export = self.output(&format!("export {name} --format json -o -"));
        let export: Value = serde_json::from_str(&export).unwrap();
        let all = |list: &Value| list.as_array().unwrap().clone();
        let mut found = Vec::new();
        for process in all(&export["rocprofiler-sdk-tool"]) {
            let texts = all(&process["strings"]["marker_api"]);
            for record in all(&process["buffer_records"][list]) {
                let text = texts
                    .iter()
                    .find(|it| it["key"] == record["correlation_id"]["internal"]);
                let text = text.and_then(|it| it["value"].as_str()).unwrap_or_default();
                found.push((text.to_owned(), record["optrace"].clone()));
            }
        }
        found
    }

    /// The rows of a CSV file, each by its column names.
    pub fn rows(&self, name: &str) -> Vec<BTreeMap<String, String>> {
        ::csv::Reader::from_path(self.path(name))
            .unwrap()
            .deserialize()
            .map(Result::unwrap)
            .collect()
    }

    pub fn column(&self, name: &str, column: &str) -> Vec<String> {
        self.rows(name)
            .iter()
            .map(|row| row[column].clone())
            .collect()
    }
}

/// The ending of the names of a database's tables.
pub fn table_suffix(database: &rusqlite::Connection) -> String {
    let sql = "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'";
    rows(database, sql).remove(0)
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packer.write_all(bytes.as_ref()).unwrap();
    packer.finish().unwrap()
}

/// What the bundles of a Perfetto file hold.
pub fn perfetto_packets(file: &[u8]) -> Vec<u8> {
    #[derive(Message)]
    struct Trace {
        #[prost(message, repeated, tag = "1")]
        packets: Vec<Packet>,
    }
    #[derive(Message)]
    struct Packet {
        #[prost(bytes, tag = "50")]
        compressed_packets: Vec<u8>,
    }
    let mut all = Vec::new();
    for packet in Trace::decode(file).unwrap().packets {
        let mut unpacker = flate2::read::ZlibDecoder::new(&packet.compressed_packets[..]);
        unpacker.read_to_end(&mut all).unwrap();
    }
    all
}

/// Of each object in `list`, the values of `fields`.
pub fn pick(list: &Value, fields: &[&str]) -> Value {
    let row = |row: &Value| {
        fields
            .iter()
            .map(|field| {
                row.pointer(&format!("/{field}"))
                    .cloned()
                    .unwrap_or_default()
            })
            .collect::<Value>()
    };
    list.as_array().unwrap().iter().map(row).collect()
}

/// An analysis without what names its files, hosts and processes.
pub fn essence(Analysis(mut report): Analysis) -> Value {
    let strip = |ledger: &mut Value| {
        ledger["skipped"].take();
        for key in ["problems", "warnings"] {
            for note in ledger[key].as_array_mut().unwrap() {
                *note = note
                    .as_str()
                    .unwrap()
                    .split_once(": ")
                    .map_or("", |(_, rest)| rest)
                    .into();
            }
        }
    };
    strip(&mut report["ledger"]);
    let ranks = report["ranks"].as_array_mut().unwrap();
    for rank in ranks.iter_mut() {
        strip(&mut rank["ledger"]);
        rank["pids"].take();
    }
    ranks.sort_by_key(Value::to_string);
    let steps = report["steps"]["each"].as_array_mut().unwrap();
    steps.iter_mut().for_each(|step| drop(step["pid"].take()));
    steps.sort_by_key(Value::to_string);
    report
}

/// Shows the start of the difference, as whole reports are too long to read.
#[track_caller]
pub fn assert_same(report: &Value, expected: &Value, what: &str) {
    let [report, expected] = [report, expected].map(|report| format!("{report:#}"));
    let difference = similar::TextDiff::from_lines(&expected, &report)
        .unified_diff()
        .to_string();
    assert!(report == expected, "{what}:\n{difference:.2000}");
}

/// Each summary table's title, and its rows' cells.
pub fn tables(text: &str) -> Vec<(String, Vec<Vec<String>>)> {
    let table = |part: &str| {
        let rows = part.lines().filter(|line| line.starts_with("| ")).skip(1);
        let cells = |line: &str| {
            line.trim_matches('|')
                .split(" | ")
                .map(|cell| cell.trim().to_owned())
                .collect()
        };
        (
            part.lines().next().unwrap().to_owned(),
            rows.map(cells).collect(),
        )
    };
    text.split("ROCPROFV3 ").skip(1).map(table).collect()
}
