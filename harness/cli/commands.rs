//! The shell commands that the harness suggests.

use std::path::Path;

use super::options::{CASE_TIMEOUT, Options, Words};
use crate::model::{
    CaseResult, Details, Failure, Method, Outcome, Rule, Setup, Status, Tool, Variants, word,
};
use crate::run::Store;

impl Options {
    /// Gives each failed case the command that runs it alone.
    pub fn add_reruns(&self, program: &str, outcome: &mut Outcome) {
        for case in outcome
            .cases
            .iter_mut()
            .filter(|case| case.status() == Status::Fail)
        {
            case.rerun = Some(self.command(program, &outcome.setup, Some(case)));
        }
    }

    /// The shell command that repeats this run, or one case of it.
    pub fn command(&self, program: &str, setup: &Setup, case: Option<&CaseResult>) -> String {
        let mut words = vec!["--coverage-seed".to_owned(), setup.seed.to_string()];
        match (&setup.program, setup.budget) {
            (Some(command), _) => words.extend(["--program".to_owned(), command.clone()]),
            (_, Some(budget)) => words.extend(["--coverage-n".to_owned(), budget.to_string()]),
            (_, None) => words.push("--coverage-all".to_owned()),
        }
        let is_a_variants =
            |it: &CaseResult| matches!(it.verdict.failures(), [Failure::Variant { .. }, ..]);
        let variants_matter = setup.program.is_none() && case.is_none_or(is_a_variants);
        if variants_matter && setup.variants != Variants::usual(setup.budget, setup.method) {
            words.extend(["--variants".to_owned(), word(setup.variants)]);
        }
        words.extend(["--device".to_owned(), setup.device.name().to_owned()]);
        words.extend(setup.library.iter().flat_map(|it| it.flags()));
        let Method { tool, rule } = setup.method;
        if tool.own_spec().is_some() && self.profiler_spec.is_none() {
            words.extend([
                "--profiler-spec".to_owned(),
                format!("{}.toml", tool.name()),
            ]);
        } else if tool != Tool::default() && self.profiler_spec.is_none() {
            words.extend(["--profiler".to_owned(), tool.name()]);
        }
        if rule != Rule::default() {
            words.extend(["--verdict".to_owned(), word(rule)]);
        }
        words.extend(optrace::support::secrets::mask_words(&self.tools()));
        if let Some(case) = case.filter(|_| setup.program.is_none()) {
            // A single attempt would have them.
            words.extend(details_flag(
                (case.details == Details::Off).then_some(false),
            ));
            words.extend(["--exact".to_owned(), case.name.clone()]);
        } else {
            words.extend(details_flag(self.details));
            words.extend(setup.shard.map(|shard| format!("--shard={shard}")));
            words.extend(self.self_test.then(|| "--self-test".to_owned()));
            let libtest = &self.libtest;
            words.extend(libtest.skip.iter().map(|part| format!("--skip={part}")));
            words.extend(libtest.exact.then(|| "--exact".to_owned()));
            words.extend(libtest.filter.clone());
        }
        format!("{program} {}", shell_words::join(words))
    }

    /// The shell command that goes on with this run.
    pub fn resume_command(&self, program: &str, folder: &Path) -> String {
        let mut words = self.tools();
        words.extend(path_flags([
            ("--resume", Some(folder)),
            ("--baseline", self.baseline.as_deref()),
            ("--report-json", self.report_json.as_deref()),
            ("--junit", self.junit.as_deref()),
            ("--report-html", self.report_html.as_deref()),
        ]));
        words.extend(self.require_ship.then(|| "--require-ship".to_owned()));
        if let Some(most) = self.max_overhead {
            words.extend(["--max-overhead".to_owned(), most.to_string()]);
        }
        words.extend(details_flag(self.details));
        words.extend(self.bless.then(|| "--bless".to_owned()));
        if let Some(limit) = self.timeout {
            words.extend(["--timeout".to_owned(), limit.to_string()]);
        }
        if self.case_timeout != CASE_TIMEOUT {
            words.extend(["--case-timeout".to_owned(), self.case_timeout.to_string()]);
        }
        format!("{program} {}", shell_words::join(words))
    }

    /// The flags that choose the Python, the recipes and the profiler.
    fn tools(&self) -> Vec<String> {
        let mut words = path_flags([
            ("--python", self.python.as_deref()),
            ("--recipes", self.recipes.as_deref()),
            ("--profiler-spec", self.profiler_spec.as_deref()),
        ]);
        if let Some(Words(command)) = &self.profiler_cmd {
            words.extend(["--profiler-cmd".to_owned(), shell_words::join(command)]);
        }
        if self.store == Some(Store::Parquet) {
            words.extend(["--store", "parquet"].map(str::to_owned));
        }
        words
    }
}

fn details_flag(details: Option<bool>) -> impl Iterator<Item = String> {
    details
        .into_iter()
        .flat_map(|on| ["--details".to_owned(), on.to_string()])
}

fn path_flags<const N: usize>(flags: [(&str, Option<&Path>); N]) -> Vec<String> {
    let words =
        |(flag, path): (&str, Option<&Path>)| Some([flag.to_owned(), path?.display().to_string()]);
    flags.into_iter().filter_map(words).flatten().collect()
}
