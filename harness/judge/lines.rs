//! Checks each range's source lines against those that Python's tracing found in the reference.

use std::collections::HashMap;

use super::details::{Recorded, expect, forwards};
use super::pairing::Pairing;
use super::reference::USER_SCOPE;
use crate::evidence::Range;
use crate::model::{CaseLog, Checks, Event, Failure, Subject};

const UNTRACED: &str = "source lines other than markers', where dynamo runs";
const AFTER_A_STALL: &str = "optrace.after a stall";
/// optrace notes a stall of a millisecond or more.
const SHORTEST_STALL_NS: u64 = 900_000;

fn base_name(line: &str) -> &str {
    line.rsplit('/').next().unwrap_or(line)
}

/// One case's lines, as the reference knows them.
pub struct Lines<'a> {
    pub logged: &'a CaseLog,
    pub recorded: Recorded,
}

impl Lines<'_> {
    pub fn check(&self, pairing: &Pairing, checks: &mut Checks) -> Result<(), Failure> {
        let (scopes, forwards) = (&pairing.profiled.scopes, forwards(pairing));
        // By scope: the two lines that it has or is in, and whether it is an operator or inside one.
        let (mut lines, mut in_operator): (Vec<[Option<&str>; 2]>, Vec<bool>) = Default::default();
        for (index, scope) in scopes.iter().enumerate() {
            let range = scope.range;
            let is_inside = scope.parent.is_some_and(|outer| in_operator[outer]);
            let is_outermost = range.extdata.has("overload") && !is_inside;
            in_operator.push(is_inside || is_outermost);
            match (forwards.get(&index), pairing.event_of[index]) {
                (Some(&forward), _) => expect_both(range, lines[forward])?,
                (_, None) => self.check_marker(range)?,
                (_, Some(event)) if is_outermost && self.recorded.lines => {
                    checks.note(Subject::OperatorLines, self.check_event(range, event)?);
                }
                (_, Some(event)) if event.scope == USER_SCOPE && self.recorded.causes => {
                    checks.note(Subject::UserLines, self.check_event(range, event)?);
                }
                _ => expect_both(range, [None; 2])?,
            }
            let location = &*range.marker.own().location;
            let location = (scope.is_python() && !location.ends_with(":0")).then_some(location);
            let [source, user] = pairing.outer(index).map_or([None; 2], |outer| lines[outer]);
            let own = ["source", "user_source"].map(|key| range.extdata.text(key));
            lines.push(match forwards.get(&index) {
                None => [own[0].or(location).or(source), own[1].or(user)],
                Some(_) if pairing.forward.contains_key(&index) => own,
                // The engine's sums of gradients are no part of the forward operator.
                Some(_) => [source, user],
            });
        }
        for (scope, event) in pairing
            .asynchronous()
            .filter(|it| it.0.range.extdata.has("source"))
        {
            self.check_event(scope.range, event)?;
        }
        if self.logged.is_whole()
            && self.logged.lines.is_empty()
            && (self.recorded.lines || self.recorded.causes)
        {
            checks.leave_out(UNTRACED, Some(&self.logged.case));
        }
        self.check_stalls(pairing)
    }

    /// Another library can stand between the workload and torch. Its lines are not traced.
    fn is_a_librarys(&self, line: &str) -> bool {
        let file = base_name(line).rsplit_once(':').map(|(file, _)| file);
        self.logged.libraries.iter().any(|it| Some(&**it) == file)
    }

    /// A library that the user imports can be their own code.
    fn is_imported(&self, line: &str) -> bool {
        !self.logged.imported.is_empty() && self.is_a_librarys(line)
    }

    /// The runner's lines between two cases are not traced, and neither are the tracer's own.
    fn may_have_run(&self, line: &str) -> bool {
        let untraced = ["running.py:", "lines.py:", "machine.py:"];
        self.logged.lines.is_empty()
            || self.logged.lines.iter().any(|it| it == line)
            || untraced
                .iter()
                .any(|file| base_name(line).starts_with(file))
            || self.is_a_librarys(line)
    }

    /// Returns whether the reference knows the event's line.
    pub fn check_event(&self, range: &Range, event: &Event) -> Result<bool, Failure> {
        let line = event.line.and_then(|line| self.logged.lines.get(line));
        self.check_at(range, line.map(String::as_str))
    }

    pub fn check_at(&self, range: &Range, line: Option<&str>) -> Result<bool, Failure> {
        if self.logged.lines.is_empty() {
            return Ok(false);
        }
        let expected = match range.extdata.text("source") {
            Some(source) if self.is_a_librarys(source) => Some(source),
            _ if self.recorded.causes => line,
            _ => line.map(base_name),
        };
        let is_inside = expected != line && range.extdata.has("source");
        let imported =
            (range.extdata.text("user_source")).filter(|it| is_inside && self.is_imported(it));
        let user = imported.or(line).filter(|_| self.recorded.causes);
        expect_both(range, [expected, user]).map(|()| true)
    }

    /// The Python tier's two lines spell out the marker's location, which `python_tier` checks.
    fn check_marker(&self, range: &Range) -> Result<(), Failure> {
        let location = &*range.marker.own().location;
        if !self.recorded.causes || location.ends_with(":0") {
            return expect_both(range, [None; 2]);
        }
        let (source, user) = (
            range.extdata.text("source"),
            range.extdata.text("user_source"),
        );
        let line = self
            .logged
            .lines
            .iter()
            .find(|line| base_name(line) == location);
        let is_traced =
            |line: &str| self.logged.lines.iter().any(|it| it == line) || self.is_imported(line);
        match line {
            Some(line) => expect_both(range, [(line != location).then_some(line), Some(line)]),
            None if source.is_some_and(|it| base_name(it) != location) => {
                expect(range, "source", Some(location))
            }
            None if self.logged.lines.is_empty() => Ok(()),
            None if self.is_a_librarys(location) && user.is_none_or(is_traced) => Ok(()),
            None => Err(Failure::field(
                range.name(),
                "location",
                "a line that ran",
                location,
            )),
        }
    }

    /// A stall is sampled, so only one that the workload makes on purpose has a known line. If the
    /// machine is busy, the sampler can miss it in some of the rounds.
    fn check_stalls(&self, pairing: &Pairing) -> Result<(), Failure> {
        let (mut last_start, mut was_found) = (HashMap::new(), false);
        for range in pairing.profiled.scopes.iter().map(|scope| scope.range) {
            let (before, stall) = (
                last_start.insert(range.thread, range.start),
                range.extdata.text("stalled_at"),
            );
            let is_the_known = stall.is_some() && stall == self.logged.stall.as_deref();
            was_found |= is_the_known;
            let is_misplaced = is_the_known && range.name() != AFTER_A_STALL;
            if is_misplaced || before.is_some_and(|before| range.start - before < SHORTEST_STALL_NS)
            {
                expect(range, "stalled_at", None)?;
            } else if let Some(line) = stall.filter(|&line| !self.may_have_run(line)) {
                return Err(Failure::field(
                    range.name(),
                    "stalled_at",
                    "a line that ran",
                    line,
                ));
            }
        }
        match &self.logged.stall {
            Some(line) if self.recorded.causes && !was_found => {
                Err(Failure::field(AFTER_A_STALL, "stalled_at", line, "none"))
            }
            _ => Ok(()),
        }
    }
}

fn expect_both(range: &Range, [source, user]: [Option<&str>; 2]) -> Result<(), Failure> {
    expect(range, "source", source).and_then(|()| expect(range, "user_source", user))
}
