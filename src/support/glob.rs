//! The one dialect of globs: that of Python's `fnmatch`, with case.

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet};

/// With no globs, everything matches.
#[derive(Default)]
pub struct Patterns(GlobSet);

impl Patterns {
    pub fn new(patterns: &[impl AsRef<str>]) -> Result<Self> {
        let globs = patterns.iter().map(|pattern| {
            // globset gives a meaning to braces and to `**`.
            let mut plain = pattern.as_ref().replace('{', "[{]").replace('}', "[}]");
            while plain.contains("**") {
                plain = plain.replace("**", "*");
            }
            let glob = GlobBuilder::new(&plain)
                .backslash_escape(false)
                .allow_unclosed_class(true)
                .build();
            glob.with_context(|| format!("`{}` is no valid pattern", pattern.as_ref()))
        });
        let globs: Vec<_> = globs.collect::<Result<_>>()?;
        Ok(Self(GlobSet::new(globs)?))
    }

    pub fn is_set(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn match_any(&self, texts: &[&str]) -> bool {
        !self.is_set() || texts.iter().any(|text| self.0.is_match(text))
    }
}
