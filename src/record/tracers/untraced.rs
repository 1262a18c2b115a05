//! Stands in where optrace records no GPU work, and tells each database why.

use std::path::Path;

use anyhow::Result;

use super::appender::Appender;
use super::{Properties, Request, Tracer};
use crate::protocol::settings::Detail;

pub enum Untraced {
    /// The user has started a tool of their own around us.
    UsersTool,
    /// A tool is needed, and this says that it is not there.
    Missing(&'static str),
}

impl Tracer for Untraced {
    fn properties(&self, _: &Request) -> Properties {
        Properties {
            details: &[Detail::OutsideTracer],
            ..Properties::default()
        }
    }

    fn add_work(&self, _: &Path, _: u8, to: &mut Appender) -> Result<Option<String>> {
        match self {
            Self::UsersTool => to.common.warnings.push(
                "the GPU's work is left to another tool, and is not in this trace".to_owned(),
            ),
            Self::Missing(why) => {
                (to.common.problems).push(format!("GPU kernels are not recorded: {why}"));
            }
        }
        for target in to.targets([])? {
            to.add(target, |_| Default::default());
        }
        Ok(None)
    }
}
