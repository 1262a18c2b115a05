//! The sentence that ends a run: what it proved, and what to do next.

use optrace::support::terminal::count;

use super::Report;
use crate::gate::Advice;
use crate::model::{Device, Exit, Family, Gate, Kind, Status, Tool};

impl Report {
    /// A sample was never meant to decide on a release, so its text does not say that it could not.
    pub fn is_a_clean_sample(&self) -> bool {
        self.exit() == Exit::Passed && !self.outcome.is_full_sweep()
    }

    pub fn conclusion(&self) -> String {
        let result = match self.exit() {
            Exit::Passed => "passed",
            Exit::Inconclusive | Exit::Environment => "INCONCLUSIVE",
            _ => "FAILED",
        };
        format!(
            "Result: {result}{}: {}; {}.",
            self.limit(),
            self.proved(),
            self.next()
        )
    }

    fn limit(&self) -> String {
        let setup = &self.outcome.setup;
        match setup.method.tool {
            _ if self.exit() != Exit::Passed => String::new(),
            _ if self.is_by_overlap() => ", by the overlap rule only".to_owned(),
            Tool::Optrace if setup.device == Device::Cpu => ", for operators only".to_owned(),
            Tool::Optrace => String::new(),
            tool => format!(
                ", for what {} promises only ({})",
                tool.name(),
                tool.promised(setup.device).join(", ")
            ),
        }
    }

    fn proved(&self) -> String {
        let passed = |kind| {
            let cases = self.outcome.with_status(Status::Pass);
            cases.filter(|case| case.kind == kind).count()
        };
        let mut cases = count(passed(Kind::Aten), "operator");
        if let Some(variants @ 1..) = super::variants::passed(&self.outcome) {
            cases += &format!(" with {}", count(variants, "variant"));
        }
        let structural = count(passed(Kind::Structural), "structural case");
        cases += &match passed(Kind::Scenario) {
            _ if self.outcome.setup.library.is_some() => {
                format!(" of {}", self.outcome.setup.namespaces())
            }
            0 => format!(" and {structural}"),
            scenarios => format!(", {structural} and {}", count(scenarios, "scenario")),
        };
        if self.outcome.setup.program.is_some() {
            let operators = self
                .outcome
                .with_status(Status::Pass)
                .map(|case| case.operators);
            let (operators, processes) = (
                count(operators.sum::<usize>(), "operator"),
                passed(Kind::Program),
            );
            cases = format!("{operators} in {processes} of the program's processes");
        }
        let failed = self.outcome.with_status(Status::Fail).count();
        let but = match (failed, self.comparison.waived.len()) {
            (0, _) => String::new(),
            (_, 0) => format!(", but not on {}", count(failed, "case")),
            (_, waived) => format!(", but not on {} ({waived} waived)", count(failed, "case")),
        };
        let mut names = self.outcome.cases.iter().map(|case| &case.name);
        let truth = match names.any(|name| Family::of(name) == Some(Family::Fault)) {
            true => "torch.profiler, or with what a scenario states,",
            false => "torch.profiler",
        };
        format!("the profiler agreed with {truth} on {cases}{but}")
    }

    fn next(&self) -> String {
        let setup = &self.outcome.setup;
        match (
            self.breaches.first().map(|it| it.gate),
            self.release.verdict,
        ) {
            (Some(Gate::NoFailures), _) => {
                "start with the first failure's rerun command".to_owned()
            }
            (Some(Gate::Ship), _) | (None, Advice::Inconclusive)
                if self.outcome.is_full_sweep() =>
            {
                "read under Release why that is not enough to ship".to_owned()
            }
            (Some(Gate::Ship) | None, _) if setup.shard.is_some() => {
                "join the reports of all shards with --merge".to_owned()
            }
            (Some(Gate::Ship) | None, _) if setup.library.is_some() => {
                "before a release, also run --coverage-all without --namespace".to_owned()
            }
            (None, Advice::Ship) if setup.method.tool != Tool::Optrace => {
                "it may ship on those promises, and nothing under `unchecked` is proved".to_owned()
            }
            (None, Advice::Ship) => "this build may ship".to_owned(),
            (Some(Gate::Ship) | None, _) => {
                "before a release, run every case with --coverage-all".to_owned()
            }
            (Some(gate), _) => format!(
                "mend what the gate {} reports above, and run again",
                gate.name()
            ),
        }
    }
}
