//! The result of a run, which the text, the files and the trials each tell in their own way.

mod account;
mod conclusion;
mod families;
pub mod html;
pub mod json;
pub mod junit;
pub mod libtest;
pub mod markdown;
pub mod series;
pub mod text;
mod variants;

use optrace::support::terminal::count;

use crate::gate;
use crate::gate::{Baseline, Comparison, Decision, Demands, Release, Waiver};
use crate::model::{
    Breach, CaseResult, Device, Exit, Failure, Kind, Outcome, Pace, Rule, Side, Status, Tone, Tool,
};

pub struct Report {
    pub outcome: Outcome,
    pub comparison: Comparison,
    pub breaches: Vec<Breach>,
    pub release: Release,
}

impl Report {
    pub fn of(outcome: Outcome, baseline: Option<&Baseline>, demands: Demands) -> Self {
        let today = jiff::tz::Offset::UTC
            .to_datetime(jiff::Timestamp::now())
            .date();
        let Decision {
            comparison,
            breaches,
            release,
        } = gate::decide(&outcome, baseline, today, demands);
        Self {
            outcome,
            comparison,
            breaches,
            release,
        }
    }

    pub fn exit(&self) -> Exit {
        gate::exit(&self.breaches)
    }

    pub fn waiver(&self, case: &CaseResult) -> Option<&Waiver> {
        self.comparison.waived.get(&case.name)
    }

    /// `Summary: 100 ops — 91 PASS, 0 FAIL, 9 SKIP`.
    fn summary(&self) -> String {
        format!(
            "Summary: {} — {}{}",
            count(
                self.outcome.cases.len(),
                if self.outcome.setup.program.is_some() {
                    "case"
                } else {
                    "op"
                }
            ),
            self.outcome.totals(),
            if self.is_by_overlap() {
                " (by the overlap rule)"
            } else {
                ""
            }
        )
    }

    fn is_by_overlap(&self) -> bool {
        self.outcome.setup.method.rule == Rule::Overlap
    }

    /// What was run, and on what, as (label, text).
    fn facts(&self) -> Vec<(&'static str, String)> {
        let Outcome {
            setup,
            tracer,
            cases,
            ..
        } = &self.outcome;
        let cases = |kind| cases.iter().filter(|case| case.kind == kind).count();
        let kernels: usize = self
            .outcome
            .with_status(Status::Pass)
            .map(|case| case.kernels)
            .sum();
        let device = match setup.device {
            Device::Cpu => "cpu; there are no kernels, so only operators were checked".to_owned(),
            device if self.is_by_overlap() => format!(
                "{} ({})",
                device.name(),
                setup.gpu.as_deref().unwrap_or("unknown")
            ),
            device => format!(
                "{} ({}); {} matched{}",
                device.name(),
                setup.gpu.as_deref().unwrap_or("unknown"),
                count(kernels, "kernel"),
                if setup.program.is_some() {
                    ""
                } else {
                    " in the measured rounds"
                }
            ),
        };
        let scenarios = match cases(Kind::Scenario) {
            0 => String::new(),
            scenarios => format!(", and {}", count(scenarios, "scenario")),
        };
        let cases = format!(
            "{} of {} {} overloads and {} structural{scenarios}; budget {}",
            cases(Kind::Aten),
            setup.pool,
            setup.namespaces(),
            cases(Kind::Structural),
            setup.budget_name()
        );
        let versions = format!(
            "optrace {}, torch {}, Python {}",
            setup.optrace, setup.torch, setup.python
        );
        let profiler = setup
            .profiler
            .as_ref()
            .map(|it| format!("{} (sha256 {})", it.command, it.sha256));
        let tool = setup.method.tool;
        let promises = (tool != Tool::Optrace).then(|| {
            format!(
                "those of {}: {}",
                tool.name(),
                tool.promised(setup.device).join(", ")
            )
        });
        let overlap = "overlap: AMD's looser rule, by which one kernel name in common is enough";
        let unchecked = self.outcome.unchecked().join("; ");
        let stand_in = "the GPU's tracer was a stand-in, so this says nothing of real hardware";
        [
            ("seed", Some(setup.seed.to_string())),
            (
                "date",
                self.outcome.period.as_ref().map(ToString::to_string),
            ),
            ("versions", Some(versions)),
            (
                "library",
                setup
                    .library
                    .as_ref()
                    .map(|it| shell_words::join(it.flags())),
            ),
            ("profiler", profiler),
            ("promises", promises),
            ("verdict", self.is_by_overlap().then(|| overlap.to_owned())),
            ("unchecked", Some(unchecked).filter(|text| !text.is_empty())),
            (
                "warning",
                self.outcome.stand_in.then(|| stand_in.to_owned()),
            ),
            ("device", Some(device)),
            ("driver", setup.driver.clone()),
            ("tracer", tracer.clone()),
            ("overhead", self.outcome.checks.pace().map(overhead)),
            ("tier", Some(self.outcome.tier().to_owned())),
            ("cases", setup.program.is_none().then_some(cases)),
            ("variants", variants::fact(&self.outcome)),
            ("program", setup.program.clone()),
            ("shard", setup.shard.map(String::from)),
            ("baseline", self.comparison.baseline.clone()),
        ]
        .into_iter()
        .filter_map(|(label, text)| Some((label, text?)))
        .collect()
    }

    /// How the run differs from its baseline, as (heading, lines). Empty lists are left out.
    fn changes(&self) -> Vec<(&'static str, Vec<String>)> {
        let changes = &self.comparison;
        let lost = changes
            .no_longer_tested
            .iter()
            .map(|lost| format!("{} ({})", lost.name, lost.why));
        let waivers = |waivers: &[Waiver]| {
            waivers
                .iter()
                .map(|waiver| format!("{} ({waiver})", waiver.case))
                .collect()
        };
        let mut lists = vec![
            ("Newly failing", changes.newly_failing.clone()),
            ("No longer tested", lost.collect()),
            ("Expired waivers", waivers(&changes.expired_waivers)),
            (
                "Waivers that match no case",
                waivers(&changes.unmatched_waivers),
            ),
            (
                "Unexpected passes, whose waivers can go",
                changes.unexpected_passes.clone(),
            ),
            ("Newly passing", changes.newly_passing.clone()),
        ];
        lists.retain(|(_, lines)| changes.baseline.is_some() && !lines.is_empty());
        lists
    }

    /// All that there is to say of a failure but how to rerun it.
    fn failure_lines(&self, case: &CaseResult) -> Vec<(Tone, String)> {
        let flaky = case.flaky.map(|side| {
            let side = match side {
                Side::Reference => "torch.profiler's record",
                Side::Profiler => "the profiler's record",
                Side::Both => "both records",
            };
            format!("flaky: it passed in a fresh process, and {side} varied")
        });
        let notes = flaky
            .into_iter()
            .chain(self.waiver(case).map(Waiver::to_string))
            .chain(variants::notes(case));
        let failures = case.verdict.failures().iter().flat_map(Failure::lines);
        failures
            .chain(notes.map(|note| (Tone::Plain, note)))
            .collect()
    }

    fn failure_text(&self, case: &CaseResult) -> String {
        let lines = self.failure_lines(case).into_iter().map(|(_, line)| line);
        lines.collect::<Vec<_>>().join("\n")
    }
}

fn overhead(pace: Pace) -> String {
    let [own, reference] = pace.added().map(|ns| ns as f64 / 1e3);
    let flags = if pace.has_details {
        " with shapes and lines"
    } else {
        ""
    };
    let ratio = pace.ratio().map(|ratio| format!(", a ratio of {ratio:.2}"));
    format!(
        "to a step of {:.0} µs{flags}, the profiler adds {own:.0} µs and torch.profiler {reference:.0} µs{}",
        pace.plain_ns as f64 / 1e3,
        ratio.unwrap_or_default()
    )
}
