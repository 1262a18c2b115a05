//! GPU work as torch.profiler and Nsight Systems describe it, in the terms of AMD's formats.

use std::borrow::Cow;

use anyhow::{Context, Result};

use crate::trace::{Activity, FILL_NAME, Tables, WorkKind};

/// One end of a copy.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Host,
    /// With its number, unless it is the device that ran the copy.
    Device(Option<u64>),
}

#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Kernel(&'a str),
    Copy {
        /// The source and the destination, if the trace tells them.
        ends: Option<[End; 2]>,
        has_pageable_end: bool,
    },
    Fill,
}

impl Operation<'_> {
    pub fn activity(self, device: u64, stream: u64, tables: &mut Tables) -> Result<Activity> {
        let gpu = End::Device(None);
        let word = |end| if end == End::Host { "HOST" } else { "DEVICE" };
        let (kind, name, [from, to]): (_, Cow<str>, _) = match self {
            Self::Kernel(name) => (WorkKind::Kernel, name.into(), [End::Host, gpu]),
            Self::Fill => (WorkKind::Fill, FILL_NAME.into(), [gpu; 2]),
            Self::Copy { ends: None, .. } => (WorkKind::Copy, "MEMORY_COPY_NONE".into(), [gpu; 2]),
            Self::Copy {
                ends: Some([from, to]),
                ..
            } => {
                let name = format!("MEMORY_COPY_{}_TO_{}", word(from), word(to));
                (WorkKind::Copy, name.into(), [from, to])
            }
        };
        // As in our databases, agent 0 is the host.
        let agent = |end| match end {
            End::Host => Ok(0),
            End::Device(other) => u32::try_from(other.unwrap_or(device).saturating_add(1))
                .context("its device is too large"),
        };
        let pageable = matches!(
            self,
            Self::Copy {
                has_pageable_end: true,
                ..
            }
        );
        Ok(Activity {
            agent: agent(to)?,
            source: agent(from)?,
            queue: stream,
            stream,
            pageable: pageable && [from, to] != [End::Host; 2],
            ..Activity::new(kind, tables.texts.text(&name))
        })
    }
}
