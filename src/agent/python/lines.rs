//! The lines of what is no scope of the Python tier's: operators, and calls that wait for the GPU.

use std::ops::ControlFlow;

use super::call_site::{CallSite, Finder};
use super::files::{self, Author};
use crate::cpython::{self, stack};
use crate::protocol::records::Attribute;
use crate::spool;

/// Each is `file:line`.
#[derive(Default)]
pub struct Lines {
    /// Outside the frameworks.
    innermost: Option<Vec<u8>>,
    user: Option<Vec<u8>>,
}

fn spell(file: &[u8], line: u32) -> Vec<u8> {
    [file, b":", line.to_string().as_bytes()].concat()
}

impl Lines {
    /// It never waits, and takes some microseconds.
    #[inline(never)]
    pub fn without_gil() -> Self {
        Self::of(None)
    }

    /// See [`stack::walk`].
    pub fn of(snapshot: Option<&[stack::Spot]>) -> Self {
        let mut lines = Self::default();
        stack::walk(snapshot, |path, line| {
            let (author, file) = files::identify(path);
            let is_wanted =
                author == Author::User || author == Author::Library && lines.innermost.is_none();
            let Some(line) = is_wanted.then(line).filter(|&line| line > 0) else {
                return ControlFlow::Continue(());
            };
            lines.innermost.get_or_insert_with(|| spell(file, line));
            if author != Author::User {
                return ControlFlow::Continue(());
            }
            lines.user = Some(spell(file, line));
            ControlFlow::Break(())
        });
        lines
    }

    /// It is faster, as it remembers each code's file and lines.
    pub fn with_gil() -> Self {
        let found = cpython::with_gil(|gil| {
            let sites = Finder::get()?.sites(gil, gil.current_frame(), Default::default());
            let spell = |site: CallSite| spell(site.file.bytes(), site.line);
            Some(Self {
                innermost: sites.innermost.map(spell),
                user: sites.user.map(spell),
            })
        });
        found.unwrap_or_default()
    }

    /// Gives them to this thread's next range or call.
    pub fn announce(self) {
        for (kind, line) in [
            (Attribute::Source, self.innermost),
            (Attribute::UserSource, self.user),
        ] {
            line.inspect(|line| spool::record_attribute(kind, line));
        }
    }

    /// The user's, or else a library's.
    pub fn best(self) -> Option<Vec<u8>> {
        self.user.or(self.innermost)
    }
}
