//! Checks the markers and layers of modules against Python's own stack in the reference.

use std::iter;

use crate::judge::profiled::Scope;
use crate::model::{CaseLog, Checks, Event, Failure, Subject};

/// The classes of the modules that were being called at an event, outermost first, and the last one's
/// path in the first if that is certain. `None` if the reference does not tell.
fn calls<'a>(logged: &'a CaseLog, event: &Event) -> Option<(&'a str, &'a str)> {
    let mut parts = logged.lines.get(event.line?)?.split('\t').skip(2);
    parts.next().zip(parts.next())
}

fn class<'a>(scope: &'a Scope) -> Option<&'a str> {
    let name = scope.name().strip_prefix("nn.Module.")?;
    name.strip_suffix(".forward").filter(|_| scope.is_python())
}

/// `scope` is that of an outermost operator, and `event` the reference's for it.
pub fn check(
    scopes: &[Scope],
    scope: usize,
    logged: &CaseLog,
    event: &Event,
    checks: &mut Checks,
) -> Result<(), Failure> {
    let Some((classes, path)) = calls(logged, event) else {
        return Ok(());
    };
    let outward = iter::successors(Some(scope), |&it| scopes[it].parent).map(|it| &scopes[it]);
    let mut markers: Vec<_> = outward.filter(|it| class(it).is_some()).collect();
    markers.reverse();
    let got = Vec::from_iter(markers.iter().copied().filter_map(class)).join(" ");
    if got != classes {
        return Err(Failure::field(
            &event.name,
            "markers of modules",
            classes,
            got,
        ));
    }
    let ([outermost, .., innermost], false) = (&markers[..], path.is_empty()) else {
        return Ok(());
    };
    let [prefix, got] = [outermost, innermost].map(|it| it.range.extdata.text("layer"));
    let expected = prefix.map_or(path.to_owned(), |prefix| format!("{prefix}.{path}"));
    checks.note(Subject::Layers, true);
    match got == Some(&*expected) {
        true => Ok(()),
        false => Err(Failure::field(
            innermost.name(),
            "layer",
            expected,
            got.unwrap_or("none"),
        )),
    }
}
