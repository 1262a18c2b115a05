//! The values that flags take.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use clap::ValueEnum;

use crate::record::tracers::Vendor;

/// Lets a flag take an enum that knows nothing of clap. Each variant gets a name, and may get a help.
macro_rules! name_variants {
    ($type:ty: $($variant:ident $name:literal $($help:literal)?,)+) => {
        impl clap::ValueEnum for $type {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),+]
            }

            fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
                Some(match self {
                    $(Self::$variant => clap::builder::PossibleValue::new($name)$(.help($help))?,)+
                })
            }
        }
    };
}
pub(super) use name_variants;

#[derive(Clone, Copy, ValueEnum)]
pub enum TextOrJson {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Gpu {
    /// By the command's torch, or else by the machine's GPU
    Auto,
    /// NVIDIA: CUPTI, or ncu for counters
    Cuda,
    /// AMD: rocprofv3
    Rocm,
}

impl Gpu {
    pub fn vendor(self) -> Option<Vendor> {
        match self {
            Self::Auto => None,
            Self::Cuda => Some(Vendor::Cuda),
            Self::Rocm => Some(Vendor::Rocm),
        }
    }
}

pub fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn percent(text: &str) -> Result<f64> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(percent) if percent >= 0.0 && percent.is_finite() => Ok(percent),
        _ => bail!("expected a percentage, such as 99.5"),
    }
}

pub fn size(text: &str) -> Result<u64> {
    let size: ByteSize = (text.parse())
        .map_err(|_| anyhow!("expected a number and a unit, such as 500MB or 2GiB"))?;
    ensure!(
        size >= ByteSize::mb(1),
        "the least is 1MB, as an empty database takes half of that"
    );
    Ok(size.as_u64())
}
