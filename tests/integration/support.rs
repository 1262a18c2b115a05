//! Runs the two executables, and reads what they leave.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use duct::Expression;
use rusqlite::Connection;
use serde_json::Value;
use tempfile::TempDir;

pub const OPTRACE: &str = env!("CARGO_BIN_EXE_optrace");
pub const COVERAGE: &str = env!("CARGO_BIN_EXE_optrace-coverage");

/// The Python that the harness finds or sets up.
pub static PYTHON: LazyLock<String> =
    LazyLock::new(|| duct::cmd!(COVERAGE, "--print-python").read().unwrap());

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn shared_data() -> PathBuf {
    project("../shared/data/rocm")
}

pub fn has_gpu() -> bool {
    static FOUND: LazyLock<bool> =
        LazyLock::new(|| run(&duct::cmd!(&*PYTHON, script("has_gpu.py"))).status == 0);
    *FOUND
}

pub fn has_cuda_build() -> bool {
    let code = "import torch; assert torch.version.cuda";
    run(&duct::cmd!(&*PYTHON, "-c", code)).status == 0
}

pub fn script(name: &str) -> PathBuf {
    project("tests/scripts").join(name)
}

/// Compiles one of the tests' C++ files into a shared library.
pub fn build_library(source: &str, library: &Path) {
    let source = project(source);
    duct::cmd!(
        "c++",
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-o",
        library,
        source,
        "-ldl"
    )
    .run()
    .unwrap();
}

/// `train.py:23`, for the line of that script which holds `text`.
pub fn location(name: &str, text: &str) -> String {
    let index = fs::read_to_string(script(name))
        .unwrap()
        .lines()
        .position(|line| line.contains(text));
    format!("{name}:{}", index.unwrap() + 1)
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &Expression) -> Ran {
    let command = command
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env_remove("GITHUB_STEP_SUMMARY")
        .env("GLOO_SOCKET_IFNAME", "lo");
    let output = command
        .stdin_null()
        .stdout_capture()
        .stderr_capture()
        .unchecked()
        .run()
        .unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        status: output.status.code().expect("ended by a signal"),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// Gives a command the Python package and its program, straight from the checkout.
pub fn with_package(command: Expression) -> Expression {
    let folder = Path::new(OPTRACE).parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    command
        .env("PATH", path)
        .env("PYTHONPATH", project("python"))
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}

/// An output folder.
pub struct Out(pub TempDir);

impl Out {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("optrace 'test' ").unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn profile(&self, command: &[&str]) -> Expression {
        let own: [OsString; 4] = [
            "profile".into(),
            "-o".into(),
            self.path().into(),
            "--".into(),
        ];
        duct::cmd(
            OPTRACE,
            own.into_iter().chain(command.iter().map(Into::into)),
        )
    }

    pub fn profile_script(&self, name: &str, arguments: &[&str]) -> Expression {
        self.profile(&[&[&*PYTHON, script(name).to_str().unwrap()], arguments].concat())
    }

    /// Profiles a script that must succeed without a warning of ours.
    pub fn of(name: &str, arguments: &[&str]) -> Self {
        let out = Self::new();
        let ran = run(&out.profile_script(name, arguments));
        assert!(
            ran.status == 0 && !ran.stderr.contains("optrace: "),
            "{ran:#?}"
        );
        out
    }

    /// Roofs are left out, as they depend on the user's cache.
    pub fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path())
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|file| !file.to_string_lossy().ends_with(".roofs.json"))
            .collect()
    }

    /// The only file in the folder.
    pub fn database(&self) -> Connection {
        let files = self.files();
        assert_eq!(files.len(), 1, "{files:?}");
        Connection::open(&files[0]).unwrap()
    }

    pub fn messages(&self) -> Vec<String> {
        rows(
            &self.database(),
            "SELECT json_extract(extdata, '$.message') FROM regions ORDER BY start",
        )
    }

    pub fn analysis(&self) -> Analysis {
        Analysis::of(self.path())
    }

    /// The kernels at `path`, whose first name is that of one numbered range.
    pub fn kernels_in_one(&self, path: &[&str]) -> Value {
        let flags = ["--format", "json", "--operator", path[0]];
        let words = [&["analyze", self.path().to_str().unwrap()], &flags[..]].concat();
        let report = serde_json::from_str(&duct::cmd(OPTRACE, words).read().unwrap());
        Analysis(report.unwrap()).at(path)["kernels"].clone()
    }
}

/// Each row as its cells joined by `|`.
pub fn rows(connection: &Connection, sql: &str) -> Vec<String> {
    use rusqlite::types::Value::{Integer, Null, Real, Text};
    let mut statement = connection.prepare(sql).unwrap();
    let width = statement.column_count();
    let row = |row: &rusqlite::Row| {
        let cell = |index| match row.get_unwrap(index) {
            Text(text) => text,
            Integer(number) => number.to_string(),
            Real(number) => format!("{number:.6}"),
            Null => "NULL".to_owned(),
            other => format!("{other:?}"),
        };
        Ok((0..width).map(cell).collect::<Vec<_>>().join("|"))
    };
    statement
        .query_map([], row)
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

pub struct Analysis(pub Value);

impl Analysis {
    pub fn of(path: &Path) -> Self {
        Self(
            serde_json::from_str(
                &duct::cmd!(OPTRACE, "analyze", path, "--format", "json")
                    .read()
                    .unwrap(),
            )
            .unwrap(),
        )
    }

    pub fn operators(&self) -> &[Value] {
        self.0["operators"].as_array().unwrap()
    }

    pub fn find(&self, path: &[&str]) -> Option<&Value> {
        self.operators()
            .iter()
            .find(|row| row["path"] == serde_json::json!(path))
    }

    #[track_caller]
    pub fn at(&self, path: &[&str]) -> &Value {
        self.find(path).unwrap_or_else(|| {
            panic!(
                "no {path:?} among {:#?}",
                self.operators()
                    .iter()
                    .map(|row| row["path"].to_string())
                    .collect::<Vec<_>>()
            )
        })
    }

    pub fn ledger(&self, fields: &[&str]) -> Value {
        fields
            .iter()
            .map(|&field| self.0["ledger"][field].clone())
            .collect()
    }
}

/// The tests' torch with other headers, made of links.
pub struct OtherTorch {
    site: Out,
    cache: Out,
}

impl OtherTorch {
    /// A build that the table of layouts does not have.
    pub fn unknown() -> Self {
        Self::with_header(|text| text + "// another build\n")
    }

    /// `change` gives its `record_function.h`.
    pub fn with_header(change: impl FnOnce(String) -> String) -> Self {
        let (other, header) = (Self::without_headers(), "include/ATen/record_function.h");
        other.link_all_but("include", "ATen");
        other.link_all_but("include/ATen", "record_function.h");
        let text = fs::read_to_string(Self::real().join(header)).unwrap();
        fs::write(other.site.path().join("torch").join(header), change(text)).unwrap();
        other
    }

    pub fn without_headers() -> Self {
        let (site, cache) = (Out::new(), Out::new());
        let other = Self { site, cache };
        other.link_all_but("", "include");
        fs::create_dir_all(other.site.path().join("torch/include/ATen")).unwrap();
        other
    }

    fn real() -> &'static Path {
        const FIND: &str = "import importlib.util as u; print(u.find_spec('torch').origin)";
        static ORIGIN: LazyLock<String> =
            LazyLock::new(|| duct::cmd!(&*PYTHON, "-c", FIND).read().unwrap());
        Path::new(&*ORIGIN).parent().unwrap()
    }

    fn link_all_but(&self, folder: &str, name: &str) {
        let own = self.site.path().join("torch").join(folder);
        fs::create_dir_all(&own).unwrap();
        for entry in fs::read_dir(Self::real().join(folder)).unwrap().flatten() {
            if entry.file_name() != name {
                symlink(entry.path(), own.join(entry.file_name())).unwrap();
            }
        }
    }

    pub fn first_on_path(&self, command: &Expression) -> Expression {
        command.env("PYTHONPATH", self.site.path())
    }

    pub fn without_a_compiler(&self, command: &Expression) -> Expression {
        let command = self.first_on_path(command).env("CXX", "no-such-compiler");
        command.env("OPTRACE_CACHE_DIR", self.cache.path())
    }
}
