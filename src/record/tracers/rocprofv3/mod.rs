//! AMD's `rocprofv3`: where it is, which ROCm it belongs to, and how it is run.

pub(super) mod join;
mod output;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;

use super::appender::Appender;
use super::find::{self, Torch};
use super::sets::{Listed, is_set};
use super::{Launch, Properties, Request, Tracer, collectives};
use crate::protocol::settings::{Detail, allowance};
use crate::record::processes;
use crate::support::files::listing;
use crate::support::programs;
use crate::support::terminal::warn;

pub const MISSING: &str = "rocprofv3 is not on PATH, under ROCM_PATH or in /opt/rocm/bin. Cure: install ROCm's rocprofiler-sdk, or put its folder on PATH";
/// The device through which ROCm reaches every GPU.
pub const DEVICE: &str = "/dev/kfd";
/// rocprofv3 sets this for the programs that it runs.
pub const RUNNING_VARIABLE: &str = "ROCP_TOOL_LIBRARIES";
/// The folder for its unfinished files.
const FOLDER_VARIABLE: &str = "ROCPROF_TMPDIR";
/// How many hardware queues HIP spreads a GPU's streams over.
const QUEUES_VARIABLE: &str = "GPU_MAX_HW_QUEUES";
const LISTING: &str = "rocprofv3 -L";
/// rocprofv3 takes the next group of its list at each kernel. The list has this prime length, or else
/// each kernel would keep its group if a step's kernels were a multiple of the groups.
const TURNS: usize = 31;
/// The package in which AMD's own wheels bring a whole ROCm, rocprofv3 included.
const WHEEL_ROCM: &str = "_rocm_sdk_core";

pub struct Rocprofv3 {
    pub path: PathBuf,
    /// What `--version` prints, on one line.
    pub version: String,
    /// Why the torch that it was found for may not run under it, and the cure.
    pub clash: Option<String>,
    /// It writes only CSV, and a kernel carries no range's id.
    is_before_7: bool,
}

impl Rocprofv3 {
    pub fn find(torch: Option<&Torch>) -> Option<Self> {
        let path = locate(torch)?;
        let answer = super::ask(&path, &["--version"]).ok();
        let answer = answer.and_then(|(succeeded, text)| succeeded.then_some(text));
        let words: Vec<&str> = answer.iter().flat_map(|it| it.split_whitespace()).collect();
        let told = words.windows(2).find(|pair| pair[0] == "rocm_version:");
        let rocm = told.map(|pair| pair[1].to_owned()).or_else(|| {
            let real = path.canonicalize().ok()?;
            let file = real.parent()?.with_file_name(".info/version");
            Some(fs::read_to_string(file).ok()?.trim().to_owned())
        });
        Some(Self {
            is_before_7: answer.is_none()
                || rocm.as_ref().is_some_and(|rocm| rocm.starts_with("6.")),
            version: match &answer {
                Some(_) => words.join(" "),
                None => format!("no --version; ROCm {}", rocm.as_deref().unwrap_or("6")),
            },
            clash: torch.and_then(|torch| clash(torch, &path, rocm.as_deref())),
            path,
        })
    }

    /// Refuses what it cannot do. rocprofv3 itself only warns of a counter that no GPU here has.
    pub(super) fn accept(&self, request: &mut Request) -> Result<()> {
        ensure!(
            !(request.wants(Detail::Allocations) && self.is_before_7),
            "--allocations needs ROCm 7, and {} is ROCm 6's",
            self.path.display()
        );
        if !request.counts() {
            return Ok(());
        }
        ensure!(
            !(request.multiplexes && self.is_before_7),
            "--iteration-multiplexing needs ROCm 7, and {} is ROCm 6's",
            self.path.display()
        );
        ensure!(
            find::may_open(DEVICE) != Err(Errno::ACCESS),
            "this user has no permission to open {DEVICE}. Cure: join the group that owns it, mostly `render`"
        );
        let (succeeded, listing) = super::ask(&self.path, &["-L"])?;
        if !succeeded {
            ensure!(
                !request.counters().iter().any(|name| is_set(name)),
                "a set needs the GPU's list of counters, and `{LISTING}` failed: {}. Cure: name the counters",
                listing.trim()
            );
            return Ok(());
        }
        ensure!(
            listing.contains("Description"),
            "--counters needs a GPU, and `{LISTING}` lists none that has counters. Cure: see that `rocminfo` shows one"
        );
        // The layout differs between versions, but each counter's name ends a line.
        let ends = listing
            .lines()
            .filter_map(|line| line.rsplit([':', ' ', '\t']).find(|word| !word.is_empty()));
        let listed = Listed {
            names: ends.collect(),
            command: LISTING,
        };
        for name in request.counters() {
            ensure!(
                is_set(&name) || listed.names.contains(&*name),
                listed.unknown(&name)
            );
        }
        request.groups = listed.expand(&request.groups)?;
        Ok(())
    }
}

impl Tracer for Rocprofv3 {
    fn properties(&self, request: &Request) -> Properties {
        Properties {
            details: &[Detail::OutsideTracer, Detail::Roctx],
            // ROCm 7.0 aborts after a pause that stops its trace of kernels but not their counters.
            way_to_stop: match request.groups[..] {
                [] => allowance::PAUSE_ROCPROFV3,
                _ => 0,
            },
            needs_a_run_per_pass: true,
            program: Some(format!("{} ({})", self.path.display(), self.version)),
            writes_at_exit: true,
            listing: LISTING,
            if_no_kernel: " If rocprofv3 says that the request exceeds the hardware's capabilities, split the counters over several --counters.",
        }
    }

    /// Each process gets files of its own in `folder`.
    fn prepare(&self, launch: &mut Launch, request: &Request, folder: &Path) -> Result<()> {
        self.clash.iter().for_each(|clash| warn(clash));
        launch.variables.push((FOLDER_VARIABLE, folder.into()));
        // It runs a GPU's kernels one at a time, from whichever queue is ready first. Two ranks
        // could so each start another collective, and wait for each other.
        if env::var_os(QUEUES_VARIABLE).is_none() && request.counts() {
            launch.variables.push((QUEUES_VARIABLE, "1".into()));
        }
        // Only a launch's call shows that its kernel was lost, or that it was made inside the window.
        let mut words = vec![
            "--marker-trace",
            "--memory-copy-trace",
            "--hip-runtime-trace",
        ];
        // In ROCm 7.0 a pause stops this trace but not the counters, and the writer then aborts.
        // The counters' records describe their kernels too.
        words
            .extend((self.is_before_7 || request.selection.is_empty()).then_some("--kernel-trace"));
        words.extend((request.wants(Detail::Allocations)).then_some("--memory-allocation-trace"));
        let waiting = format!("^{}", collectives::kernel_pattern());
        if request.counts() {
            words.extend(["--kernel-exclude-regex", &waiting]);
        }
        if let [counters] = &request.groups[..] {
            words.push("--pmc");
            words.extend(counters.iter().map(String::as_str));
        }
        let format = if self.is_before_7 { "csv" } else { "rocpd" };
        words.extend(["--output-format", format, "-o", "%pid%", "-d"]);
        let mut all: Vec<OsString> = vec![self.path.clone().into()];
        if request.groups.len() > 1 {
            all.extend([
                "--input".into(),
                write_turns(&request.groups, folder)?.into(),
            ]);
        }
        all.extend(words.into_iter().map(Into::into));
        all.extend([folder.into(), "--".into()]);
        launch.wrap(all, request);
        Ok(())
    }

    /// All that run under it count, whether they use PyTorch or not. One has records if it has the
    /// GPU open, or has begun a file.
    fn writers(&self, folder: &Path) -> Vec<(u32, bool)> {
        let is_sign = |file: PathBuf| file == Path::new(DEVICE) || file.starts_with(folder);
        processes::heirs_of(FOLDER_VARIABLE, folder)
            .map(|pid| (pid, processes::open_files(pid).any(is_sign)))
            .collect()
    }

    fn add_work(&self, folder: &Path, status: u8, to: &mut Appender) -> Result<Option<String>> {
        output::add(self, folder, status, to)
    }
}

/// Gives the input file that makes rocprofv3 collect `groups` in turn.
fn write_turns(groups: &[Vec<String>], folder: &Path) -> Result<PathBuf> {
    let turns = Vec::from_iter(groups.iter().cycle().take(TURNS.max(groups.len())));
    let jobs = serde_json::json!({"jobs": [{"pmc_groups": turns, "pmc_group_interval": 1}]});
    let file = folder.join("groups.json");
    fs::write(&file, jobs.to_string())
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(file)
}

/// The one that came with `torch` goes first, as it cannot clash.
pub(super) fn locate(torch: Option<&Torch>) -> Option<PathBuf> {
    let own = torch.and_then(|torch| {
        let prefix = torch.folder.ancestors().nth(4)?;
        programs::find(prefix.join("bin/rocprofv3"))
            .filter(|_| torch.folder.with_file_name(WHEEL_ROCM).is_dir())
    });
    own.or_else(|| find::tool("rocprofv3", "ROCM_PATH", "/opt/rocm"))
}

/// Says why `torch` may not run under the rocprofv3 at `path`, and the cure.
fn clash(torch: &Torch, path: &Path, rocm: Option<&str>) -> Option<String> {
    let hip = torch.hip.as_deref()?;
    let has = |start: &str| {
        let mut names = listing(torch.folder.join("lib")).map(|entry| entry.file_name());
        names.any(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let is_other_release = |rocm: &str| rocm.split('.').take(2).ne(hip.split('.').take(2));
    let bundled = if torch.folder.with_file_name(WHEEL_ROCM).is_dir() {
        (!path.starts_with(torch.folder.ancestors().nth(4)?)).then_some("a whole ROCm")?
    } else if has("librocprofiler-sdk.so") {
        "its own rocprofiler-sdk"
    } else if has("libamdhip64.so") && rocm.is_none_or(is_other_release) {
        "its own ROCm libraries"
    } else {
        return None;
    };
    Some(format!(
        "the torch in {} bundles {bundled} (HIP {hip}), and {} loads those of another installation (ROCm {}). \
         With two ROCms in one process, the program can hang, abort or see no GPU. \
         Cure: use a torch that was built against this ROCm, or the rocprofv3 that came with the wheel",
        torch.folder.display(),
        path.display(),
        rocm.unwrap_or("of unknown version"),
    ))
}
