//! AMD's `rocprofv3`: where it is, which ROCm it belongs to, and how it is run.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::collectives;
use super::find::{self, Torch};
use crate::formats::load;
use crate::support::files::files_under;
use crate::trace::{Agent, Process, Tables};

pub const MISSING: &str = "rocprofv3 is not on PATH, under ROCM_PATH or in /opt/rocm/bin. Cure: install ROCm's rocprofiler-sdk, or put its folder on PATH";
/// The device through which ROCm reaches every GPU.
pub const DEVICE: &str = "/dev/kfd";
/// rocprofv3 sets this for the programs that it runs.
pub const RUNNING_VARIABLE: &str = "ROCP_TOOL_LIBRARIES";
/// The folder for its unfinished files.
pub(super) const FOLDER_VARIABLE: &str = "ROCPROF_TMPDIR";
/// How many hardware queues HIP spreads a GPU's streams over.
pub(super) const QUEUES_VARIABLE: &str = "GPU_MAX_HW_QUEUES";
pub(super) const LISTING: &str = "rocprofv3 -L";
/// The package in which AMD's own wheels bring a whole ROCm, rocprofv3 included.
const WHEEL_ROCM: &str = "_rocm_sdk_core";

pub struct Rocprofv3 {
    pub path: PathBuf,
    /// What `--version` prints, on one line.
    pub version: String,
    /// Its ROCm's version, where that is known.
    pub rocm: Option<String>,
    /// It writes only CSV, and a kernel carries no range's id.
    pub is_before_7: bool,
}

impl Rocprofv3 {
    pub fn find(torch: Option<&Torch>) -> Option<Self> {
        let path = locate(torch)?;
        let answer = super::ask(&path, "--version")
            .ok()
            .filter(|answer| answer.0);
        let words: Vec<&str> = answer
            .iter()
            .flat_map(|(_, text)| text.split_whitespace())
            .collect();
        let field = |name: &str| {
            let pair = words.windows(2).find(|pair| pair[0] == name);
            pair.map(|pair| pair[1].to_owned())
        };
        let rocm = field("rocm_version:").or_else(|| {
            let file = path
                .canonicalize()
                .ok()?
                .parent()?
                .with_file_name(".info/version");
            Some(fs::read_to_string(file).ok()?.trim().to_owned())
        });
        Some(Self {
            is_before_7: answer.is_none()
                || rocm.as_ref().is_some_and(|rocm| rocm.starts_with("6.")),
            version: match &answer {
                Some(_) => words.join(" "),
                None => format!("no --version; ROCm {}", rocm.as_deref().unwrap_or("6")),
            },
            rocm,
            path,
        })
    }

    /// Says why `torch` may not run under this rocprofv3, and the cure.
    pub fn clash(&self, torch: &Torch) -> Option<String> {
        let hip = torch.hip.as_deref()?;
        let libraries: Vec<_> = fs::read_dir(torch.folder.join("lib"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name())
            .collect();
        let has = |start: &str| {
            let mut names = libraries.iter();
            names.any(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        let is_other_release = |rocm: &str| rocm.split('.').take(2).ne(hip.split('.').take(2));
        let bundled = if torch.folder.with_file_name(WHEEL_ROCM).is_dir() {
            (!self.path.starts_with(torch.folder.ancestors().nth(4)?)).then_some("a whole ROCm")?
        } else if has("librocprofiler-sdk.so") {
            "its own rocprofiler-sdk"
        } else if has("libamdhip64.so") && self.rocm.as_deref().is_none_or(is_other_release) {
            "its own ROCm libraries"
        } else {
            return None;
        };
        Some(format!(
            "the torch in {} bundles {bundled} (HIP {hip}), and {} loads those of another installation (ROCm {}). \
             With two ROCms in one process, the program can hang, abort or see no GPU. \
             Cure: use a torch that was built against this ROCm, or the rocprofv3 that came with the wheel",
            torch.folder.display(),
            self.path.display(),
            self.rocm.as_deref().unwrap_or("of unknown version"),
        ))
    }

    /// Refuses a counter that no GPU here has: rocprofv3 itself only warns.
    pub(super) fn check(&self, counters: &[String]) -> Result<()> {
        let (true, listing) = super::ask(&self.path, "-L")? else {
            return Ok(());
        };
        ensure!(
            listing.contains("Description"),
            "--counters needs a GPU, and `{LISTING}` lists none that has counters. Cure: see that `rocminfo` shows one"
        );
        // The layout differs between versions, but each counter's name ends a line.
        let ends = listing
            .lines()
            .filter_map(|line| line.rsplit([':', ' ', '\t']).find(|word| !word.is_empty()));
        let known: Vec<&str> = ends.collect::<BTreeSet<_>>().into_iter().collect();
        let is_known = |counter: &&String| known.contains(&counter.as_str());
        match counters.iter().find(|counter| !is_known(counter)) {
            Some(counter) => Err(super::unknown_counter(counter, &known, LISTING)),
            None => Ok(()),
        }
    }

    /// All before the command. Each process gets files of its own in `folder`.
    pub(super) fn arguments(&self, folder: &Path, request: &super::Request) -> Vec<OsString> {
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
        words.extend(request.allocations.then_some("--memory-allocation-trace"));
        let waiting = format!("^{}", collectives::kernel_pattern());
        if !request.counters.is_empty() {
            words.extend(["--kernel-exclude-regex", &waiting, "--pmc"]);
        }
        words.extend(request.counters.iter().map(String::as_str));
        let format = if self.is_before_7 { "csv" } else { "rocpd" };
        words.extend(["--output-format", format, "-o", "%pid%", "-d"]);
        let words = words.into_iter().map(OsString::from);
        words.chain([folder.into(), "--".into()]).collect()
    }
}

/// The one that came with `torch` goes first, as it cannot clash.
pub(super) fn locate(torch: Option<&Torch>) -> Option<PathBuf> {
    let own = torch.and_then(|torch| {
        let prefix = torch.folder.ancestors().nth(4)?;
        find::runnable(prefix.join("bin/rocprofv3"))
            .filter(|_| torch.folder.with_file_name(WHEEL_ROCM).is_dir())
    });
    own.or_else(|| find::tool("rocprofv3", "ROCM_PATH", "/opt/rocm"))
}

/// Whether we have CAP_PERFMON or CAP_SYS_ADMIN, with which rocprofv3 locks a GPU for counting.
pub(super) fn has_permission() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << 38 | 1 << 21) != 0)
}

/// The files that rocprofv3 left in `folder`, by process id.
pub(super) fn files(folder: &Path) -> Result<BTreeMap<u64, Vec<PathBuf>>> {
    let mut files: BTreeMap<u64, Vec<PathBuf>> = BTreeMap::new();
    for file in files_under(folder)? {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let is_output = name.ends_with(".db") || name.ends_with(".csv");
        if let Some(Ok(pid)) = name.split('_').next().map(str::parse).filter(|_| is_output) {
            files.entry(pid).or_default().push(file);
        }
    }
    files.retain(|_, files| !files.iter().all(|file| lists_agents(file)));
    Ok(files)
}

fn lists_agents(file: &Path) -> bool {
    file.to_string_lossy().ends_with("_agent_info.csv")
}

/// One process's files.
pub(super) fn read(files: &[PathBuf]) -> Result<(Process, Tables)> {
    let (agents, records): (Vec<_>, Vec<_>) =
        files.iter().cloned().partition(|file| lists_agents(file));
    let mut trace = load::read(&records, &[])?;
    ensure!(trace.processes.len() == 1, "it holds several processes");
    let mut process = trace.processes.remove(0);
    for file in agents {
        let listed =
            listed_agents(&file).with_context(|| format!("cannot read {}", file.display()))?;
        process.agents.extend(listed);
    }
    Ok((process, trace.tables))
}

fn listed_agents(file: &Path) -> Result<BTreeMap<u32, Agent>> {
    let mut agents = BTreeMap::new();
    for row in csv::Reader::from_path(file)?.deserialize() {
        let row: BTreeMap<String, String> = row?;
        let cell = |name: &str| row.get(name).cloned().unwrap_or_default();
        let agent = Agent {
            is_gpu: cell("Agent_Type") == "GPU",
            name: cell("Name"),
            product: cell("Product_Name"),
        };
        agents.insert(
            cell("Node_Id").parse().context("a Node_Id is no number")?,
            agent,
        );
    }
    Ok(agents)
}
