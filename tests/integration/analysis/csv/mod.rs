//! CSV files.

mod converted;
mod damage;
mod joins;
mod saved_again;

use super::support::{Folder, pick};

pub fn all() -> Vec<libtest_mimic::Trial> {
    [converted::all, damage::all, joins::all, saved_again::all]
        .iter()
        .flat_map(|all| all())
        .collect()
}

const MARKERS: &str =
    "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
const KERNELS: &str =
    "Kind,Agent_Id,Thread_Id,Dispatch_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp";

/// `rows` are `text,pid,thread,id,start,end`.
fn markers(rows: &[&str]) -> String {
    rows.iter().fold(format!("{MARKERS}\n"), |text, row| {
        format!("{text}MARKER_CORE_RANGE_API,{row}\n")
    })
}

/// `rows` are `thread,dispatch,name,id,start,end`.
fn kernels(rows: &[&str]) -> String {
    rows.iter().fold(format!("{KERNELS}\n"), |text, row| {
        format!("{text}KERNEL_DISPATCH,Agent 1,{row}\n")
    })
}

fn run_of(markers: impl AsRef<[u8]>, kernels: impl AsRef<[u8]>) -> Folder {
    let folder = Folder::with("1_marker_api_trace.csv", markers);
    folder.write("1_kernel_trace.csv", kernels);
    folder
}

fn gpu_paths(folder: &Folder) -> serde_json::Value {
    pick(&folder.analyze(".").0["operators"], &["path", "gpu_ns"])
}
