//! CSV files, as rocprofv3 and rocprof-compute write them. Unlike rocprofv3, we escape quotes.

pub mod backend;
mod cells;
mod compute;
mod flat;
mod lanes;
mod rocprofv3;
mod sheet;
pub mod view;

use std::path::Path;

use anyhow::Result;

use super::read::rows::needs_apostrophe;
use crate::formats::identity::process_numbers;
use crate::support::threads;
use crate::trace::Trace;
use sheet::Sheet;

/// With `is_flat`, rocprof-compute's pair has flat markers, and is gzipped.
pub fn write(trace: &Trace, kernel_rename: bool, is_flat: bool, folder: &Path) -> Result<()> {
    let of_rocprofv3 = || {
        let mut numbered = trace.processes.iter().zip(process_numbers(trace));
        numbered.try_for_each(|(process, number)| {
            let sheet =
                |kind: &str, header| Sheet::new(folder, &format!("{number}_{kind}"), header);
            rocprofv3::write_regions(process, &trace.tables, &sheet)?;
            rocprofv3::write_work(process, &trace.tables, kernel_rename, &sheet)
        })
    };
    let of_compute = || match is_flat {
        true => compute::write_flat(trace, folder),
        false => compute::write_stacked(trace, folder),
    };
    threads::prepare();
    let (first, second) = rayon::join(of_rocprofv3, of_compute);
    first.and(second)
}

/// Text from the trace, which a spreadsheet must not run as a formula.
fn text(text: &str) -> String {
    if needs_apostrophe(text) {
        format!("'{text}")
    } else {
        text.to_owned()
    }
}
