//! In a run with variants, gives each failed overload a script that stands alone.

use std::collections::BTreeMap;
use std::path::Path;

use optrace::support::terminal::say;

use crate::model::{CaseResult, Failure, Outcome, Script, Status, TOGETHER, VARIANT, files};
use crate::run::{Session, folder};

const MOST_SCRIPTS: usize = 100;

/// The name of a failure's script, and the calls that it makes.
fn smallest(case: &CaseResult) -> Option<(String, String)> {
    let varied = case.variants.as_ref()?;
    let with = |labels: &str| format!("{}{VARIANT}{labels}", case.name);
    Some(match case.verdict.failures().first()? {
        Failure::Variant { label: Some(label) } => (with(label), with(label)),
        Failure::Variant { label: None } => {
            let all = [&varied.passed[..], &varied.not_judged].concat();
            (with(TOGETHER), with(&all.join(&VARIANT.to_string())))
        }
        _ => (case.name.clone(), case.name.clone()),
    })
}

/// No verdict is lost for want of a script.
pub fn write(session: &Session, outcome: &Outcome) {
    let failed = outcome.with_status(Status::Fail).filter_map(smallest);
    let calls: BTreeMap<_, _> = failed.take(MOST_SCRIPTS).collect();
    if !calls.is_empty()
        && let Err(error) = session.write_scripts(&outcome.setup, &calls)
    {
        say(&format!("optrace-coverage: {error:#}"));
    }
}

/// Adds those that the run's folder has.
pub fn attach(run: &Path, outcome: &mut Outcome) {
    for case in &mut outcome.cases {
        if let (Some((name, _)), Some(varied)) = (smallest(case), &mut case.variants) {
            let file = run.join(folder::SCRIPTS).join(name + ".py");
            varied.script = files::read_text(&file).ok().map(|source| Script {
                path: file.display().to_string(),
                source,
            });
        }
    }
}
