//! Whether the way in which a process ended makes its trace partial.

use crate::protocol::note::ENDED_ABRUPTLY;
use crate::support::terminal::count;

#[derive(Clone, Copy, Default)]
pub struct Ending {
    pub is_live: bool,
    /// Its own collector is gone.
    pub is_recovered: bool,
    /// It reached an orderly exit.
    pub has_finished: bool,
    /// SIGTERM ended it, after all its GPU records were written.
    pub was_terminated: bool,
    /// It is a worker of a pool or of a DataLoader.
    pub is_worker: bool,
    /// See [`super::attribution::Attribution::may_be_dismissed`].
    pub may_be_dismissed: bool,
    /// It has no open range.
    pub is_idle: bool,
    /// Records that it dropped, launches that were never answered, and faults in our hooks.
    pub unwritten: u64,
    pub unanswered: u64,
    pub faults: u64,
}

impl Ending {
    pub fn problems(self) -> impl Iterator<Item = String> {
        let tell = |number, noun, what| (number > 0).then(|| count(number, noun) + what);
        let all = [
            self.problem().map(str::to_owned),
            tell(self.unwritten, "record", " dropped inside the process"),
            tell(
                self.faults,
                "fault",
                " in optrace's hooks cost markers or details",
            ),
            tell(self.unanswered, "kernel", " launched but never reported"),
        ];
        all.into_iter().flatten()
    }

    fn problem(self) -> Option<&'static str> {
        let was_dismissed = self.is_idle && self.may_be_dismissed;
        if self.was_terminated {
            let lost_nothing =
                self.is_worker && self.is_idle && self.unwritten + self.unanswered == 0;
            (!lost_nothing && !was_dismissed).then_some("the process was ended by SIGTERM")
        } else if self.has_finished {
            None
        } else if self.is_live && self.is_recovered {
            Some("optrace has ended, and the process is still running")
        } else if self.is_live {
            Some("the process was still running when the command ended")
        } else {
            (!was_dismissed).then_some(ENDED_ABRUPTLY)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Ending;

    #[test]
    fn only_an_idle_worker_that_lost_nothing_is_whole_after_sigterm() {
        let problem = |change: fn(&mut Ending)| {
            let mut ending = Ending {
                was_terminated: true,
                is_worker: true,
                is_idle: true,
                ..Ending::default()
            };
            change(&mut ending);
            ending.problem()
        };
        let terminated = Some("the process was ended by SIGTERM");
        assert_eq!(problem(|_| {}), None);
        assert_eq!(problem(|it| it.is_worker = false), terminated);
        assert_eq!(problem(|it| it.is_idle = false), terminated);
        assert_eq!(problem(|it| it.unwritten = 1), terminated);
        assert_eq!(problem(|it| it.unanswered = 1), terminated);
        let killed = problem(|it| it.was_terminated = false);
        assert!(killed.unwrap().contains("ended abruptly"));
        let dismissed = problem(|it| (it.was_terminated, it.may_be_dismissed) = (false, true));
        assert_eq!(dismissed, None);
    }
}
