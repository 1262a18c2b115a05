//! Why a case failed. What is expected comes from torch.profiler or the workload, and what was got
//! from the profiler.

use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};

use super::Work;

const MOST_DIFF_LINES: usize = 60;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "check", rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Failure {
    NeverReached,
    /// The process ended inside the case. Without `how`, the profiler exited with 0.
    Ended { how: Option<String> },
    Raised { error: String },
    /// A gate says why.
    Unreadable,
    /// Of a profiler that leaves a file for each case.
    UnreadableCase { error: String },
    Results { expected: String, got: String },
    FallbackTier,
    /// The case's own range must be there once.
    CaseRanges { got: usize },
    NoKernels { expected: usize },
    /// Of a user's program.
    LostProcess,
    ExtraProcess,
    /// Where in a user's program the next failure lies.
    Place { range: String, layer: Option<String>, line: Option<String> },
    /// The smallest variant with the next failures. Without a label, they came only with all together.
    Variant { label: Option<String> },
    /// Each tree has a line for each operator.
    Operators { expected: String, got: String },
    /// The same trees, with a line for each piece of work too.
    GpuWork { expected: String, got: String },
    MissingWork { expected: Work },
    /// torch.profiler has it without a launch record, so that any owner would have done.
    MissingOrphan { expected: Work },
    /// torch.profiler has the launch, and neither side has the kernel.
    LostKernel { range: String },
    /// A line for each piece of work, with all but its stream and times.
    Launches { expected: String, got: String },
    /// The same lines, stream by stream in order of start.
    Streams { expected: String, got: String },
    /// A line for each call that waits for the GPU.
    Waits { expected: String, got: String },
    /// One value of a range or of some work.
    Field { of: String, field: String, expected: String, got: String },
    NoLength { what: String },
    KernelLength { expected: u64, got: u64 },
    /// In nanoseconds, from start to end.
    RangeTime { range: String, expected: (u64, u64), got: (u64, u64) },
    OutsideRun { range: String, expected: (u64, u64), got: (u64, u64) },
    CallTime { call: String, expected: (u64, u64), got: (u64, u64) },
    WorkTime { range: String, expected: (u64, u64), got: (u64, u64) },
    AsynchronousOwner { range: String },
    OwnerOutsideCase { work: Work, got: String },
    OwnerOutsideOperators { got: String },
    NoOwner { work: Work },
    Unclosed { range: String },
    Crossing { first: String, second: String },
    ParentId { range: String, expected: u64, got: u64 },
    /// The frames around a range, as `name@location`.
    Path { range: String, expected: Vec<String>, got: Vec<String> },
    Sentinel { range: String, got: String, depth: usize },
    Backend { range: String, expected: String, got: Option<String> },
    NoBackwardCall { range: String },
    NoCallRange,
    MissingMarker { expected: String },
    UnexpectedMarker { got: String },
    MarkerExtent { marker: String },
    MarkerLine { marker: String, expected: String, got: String },
    /// Lines of what a scenario states, such as its `ranges` or its `output`.
    Statement { subject: String, expected: String, got: String },
    /// The next failures are of this process of a scenario.
    InProcess { process: String },
    /// What would break a gate in a run of many cases.
    Whole { reason: String },
    /// Under the overlap rule.
    NoNamesake,
    NoCommonKernel { expected: Vec<String>, got: Vec<String> },
    /// A report of release 0.1.0 has only the words.
    Stated { reason: String },
}

/// Whose side a line of a failure's text shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Expected,
    Got,
}

impl Failure {
    pub fn field(of: &str, field: &str, expected: impl ToString, got: impl ToString) -> Self {
        Self::Field {
            of: of.to_owned(),
            field: field.to_owned(),
            expected: expected.to_string(),
            got: got.to_string(),
        }
    }

    /// Its first line can stand alone. Further lines are a process's output, or a message's own.
    pub fn summary(&self) -> String {
        use Failure::*;

        match self {
            NeverReached => "the workload never reached this case under the profiler".into(),
            Ended { how } => format!(
                "the workload ended in this case under the profiler: {}",
                how.as_deref().unwrap_or("the profiler exited with 0")
            ),
            Raised { error } => format!("it runs alone, but under the profiler it raised {error}"),
            Unreadable => "the profiler's trace cannot be read".into(),
            UnreadableCase { error } => format!("its trace cannot be read: {error}"),
            Results { expected, got } => {
                format!("under the profiler it computed {got}, and without one {expected}")
            }
            FallbackTier => "the C++ tier did not run".into(),
            CaseRanges { got: 0 } => "the profiler did not record the case's range".into(),
            CaseRanges { got } => format!("the profiler recorded the case's range {got} times"),
            NoKernels { expected } => {
                format!(
                    "the profiler has no kernel in this case, and torch.profiler has {expected}"
                )
            }
            LostProcess => "the profiler has no trace of this process".into(),
            ExtraProcess => "the program has this process only under the profiler".into(),
            Place { range, layer, line } => {
                let layer = layer.iter().map(|layer| format!(", in the layer {layer}"));
                let line = line.iter().map(|line| format!(", at {line}"));
                format!(
                    "the first difference is at {range}{}",
                    String::from_iter(layer.chain(line))
                )
            }
            Variant { label: Some(label) } => {
                format!("in the variant {label}, the smallest that fails:")
            }
            Variant { label: None } => "in its variants together, and in none alone:".into(),
            Operators { .. } => "the operator trees differ:".into(),
            GpuWork { .. } => "the GPU work differs:".into(),
            MissingWork { expected } => format!("the profiler lacks a {expected}"),
            MissingOrphan { expected } => format!(
                "the profiler lacks a {expected}, which torch.profiler saw without a launch record"
            ),
            LostKernel { range } => format!("{range} launched a kernel, and the profiler lacks it"),
            Waits { .. } => "the calls that wait for the GPU differ:".into(),
            CallTime { call, .. } => format!("the profiler's {call} does not lie within its range"),
            Launches { .. } => "the GPU work was launched otherwise:".into(),
            Streams { .. } => "the GPU work ran on other streams, or in another order:".into(),
            Field {
                of,
                field,
                expected,
                got,
            } => {
                format!("the profiler gives {of} the {field} `{got}` in place of `{expected}`")
            }
            NoLength { what } => format!("the profiler gives {what} no length"),
            KernelLength { expected, got } => format!(
                "a kernel that ran for {expected} ns by the GPU's own timer lasts {got} ns in the trace"
            ),
            RangeTime {
                range,
                expected,
                got,
            } => format!(
                "by the workload's clock {range} ran from {} to {} ns, and in the trace from {} to {}",
                expected.0, expected.1, got.0, got.1
            ),
            OutsideRun {
                range,
                expected,
                got,
            } => format!(
                "the program ran from {} to {} ns, and the trace has {range} from {} to {}",
                expected.0, expected.1, got.0, got.1
            ),
            WorkTime {
                range,
                expected,
                got,
            } => format!(
                "the profiler has GPU work of {range} at {} to {} ns, which is not between its launch and the case's end or a wait for it, {} to {}",
                got.0, got.1, expected.0, expected.1
            ),
            AsynchronousOwner { range } => {
                format!("the profiler gives GPU work to the asynchronous record {range}")
            }
            OwnerOutsideCase { work, got } => format!(
                "the profiler gives a {work}, which ran among the case's work, to {got} outside the case"
            ),
            OwnerOutsideOperators { got } => {
                format!("the profiler gives GPU work to {got}, outside any operator")
            }
            NoOwner { work } => {
                format!("the profiler has GPU work without an owner during the case: a {work}")
            }
            Unclosed { range } => format!("the profiler never closed {range}"),
            Crossing { first, second } => {
                format!("the profiler's {first} and {second} overlap without nesting")
            }
            ParentId {
                range,
                expected,
                got,
            } => format!(
                "the parent id of {range} is not that of the range around it: {got} in place of {expected}"
            ),
            Path { range, .. } => format!("the marker of {range} has the wrong frames around it:"),
            Sentinel { range, got, depth } => {
                format!("{range} has the sentinel {got} with {depth} frames around it")
            }
            Backend {
                range, expected, ..
            } => {
                format!("the marker of {range} does not end in |{expected}")
            }
            NoBackwardCall { range } => {
                format!("{range} runs outside any marker of a backward call")
            }
            NoCallRange => "the profiler did not record the range around the call".into(),
            MissingMarker { expected } => format!("the marker {expected} is missing"),
            UnexpectedMarker { got } => {
                format!("{got} has no C++ sentinel, and is no marker that this case can have")
            }
            MarkerExtent { marker } => {
                format!("the marker {marker} does not hold exactly its call")
            }
            MarkerLine {
                marker,
                expected,
                got,
            } => {
                format!("the marker {marker} is at {got}, but the call is at {expected}")
            }
            NoNamesake => "by the overlap rule, no marker has its name".into(),
            NoCommonKernel { got, .. } if got.is_empty() => {
                "by the overlap rule, its markers have no kernel".into()
            }
            NoCommonKernel { .. } => {
                "by the overlap rule, its markers have none of torch.profiler's kernels".into()
            }
            Statement { subject, .. } => format!("the scenario states other {subject}:"),
            InProcess { process } => format!("the trace of the process {process} is wrong:"),
            Stated { reason } | Whole { reason } => reason.clone(),
        }
    }

    /// The summary, and then how the two sides differ.
    pub fn lines(&self) -> Vec<(Tone, String)> {
        let summary = self.summary();
        let summary = summary.lines().map(|line| (Tone::Plain, line.to_owned()));
        let difference = match self {
            Self::Operators { expected, got }
            | Self::GpuWork { expected, got }
            | Self::Launches { expected, got }
            | Self::Waits { expected, got }
            | Self::Streams { expected, got } => diff("torch.profiler", expected, got),
            Self::Statement { expected, got, .. } => diff("scenario", expected, got),
            Self::Path { expected, got, .. } => vec![
                (Tone::Expected, format!("- {}", expected.join(" / "))),
                (Tone::Got, format!("+ {}", got.join(" / "))),
            ],
            _ => Vec::new(),
        };
        summary.chain(difference).collect()
    }
}

fn diff(truth: &str, expected: &str, got: &str) -> Vec<(Tone, String)> {
    let mut lines = vec![
        (Tone::Expected, format!("--- {truth}")),
        (Tone::Got, "+++ profiler".to_owned()),
    ];
    let diff = TextDiff::from_lines(expected, got);
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push((Tone::Plain, hunk.header().to_string()));
        for change in hunk.iter_changes() {
            let tone = match change.tag() {
                ChangeTag::Equal => Tone::Plain,
                ChangeTag::Delete => Tone::Expected,
                ChangeTag::Insert => Tone::Got,
            };
            let text = change.value().trim_end_matches('\n');
            lines.push((tone, format!("{}{text}", change.tag())));
        }
    }
    if lines.len() > MOST_DIFF_LINES {
        let more = lines.split_off(MOST_DIFF_LINES).len();
        lines.push((Tone::Plain, format!("... and {more} more lines")));
    }
    lines
}
