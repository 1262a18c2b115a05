//! Analyses a large job a file at a time, where that gives the same as reading it whole.

use std::path::PathBuf;

use anyhow::Result;

use crate::analyze::{self, Analysis, Filter};
use crate::formats::load::parts::Parts;
use crate::record::collector::{has_abandoned_spools, has_spools};
use crate::record::tracers;
use crate::trace::{Roofs, Trace};

/// The outline and the analysis of a large job, if it can be read a file at a time.
pub fn analyze_in_parts(
    paths: &[PathBuf],
    roofs: Option<&Roofs>,
    filter: &Filter,
    steady: bool,
) -> Result<Option<(Trace, Analysis)>> {
    let is_running = paths.iter().any(|path| has_spools(path));
    if !is_running {
        return analyze_files(paths, roofs, filter, steady);
    } else if paths.iter().any(|path| has_abandoned_spools(path)) {
        return Ok(None);
    }
    // Only a reading of the whole allows for a database that is unborn, or a process that has none yet.
    let found = analyze_files(paths, roofs, filter, steady).unwrap_or(None);
    Ok(found.filter(|(_, analysis)| analysis.ledger.is_partial()))
}

fn analyze_files(
    paths: &[PathBuf],
    roofs: Option<&Roofs>,
    filter: &Filter,
    steady: bool,
) -> Result<Option<(Trace, Analysis)>> {
    let Some(parts) = Parts::of(paths)? else {
        return Ok(None);
    };
    let read = |number| {
        let mut part = parts.read(number)?;
        part.roofs = roofs.map_or(part.roofs, |it| vec![it.clone()]);
        Ok(part)
    };
    let Some((mut outline, analysis)) =
        analyze::parts::analyze(parts.count(), read, filter, steady)?
    else {
        return Ok(None);
    };
    let problems = |trace: &Trace| -> usize {
        (trace.processes.iter().map(|it| it.about.problems.len())).sum()
    };
    let (known, files) = (problems(&outline), outline.files.iter());
    let folders = files
        .map(|file| file.with_file_name("."))
        .chain(paths.iter().cloned());
    let folders = folders.collect();
    tracers::flag_unjoined(&mut outline, folders);
    let is_whole = problems(&outline) == known && parts.add_up_to(&outline);
    Ok(is_whole.then_some((outline, analysis)))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};
    use tempfile::TempDir;

    use super::*;
    use crate::analyze::text::overview;
    use crate::analyze::views::Layout;
    use crate::cli::load::load;
    use crate::formats::export::{Export, Format};
    use crate::protocol::note::Topic;
    use crate::record::collector::run::Run;

    const RANKS: u64 = 30;
    const LATE: u64 = 17;

    /// In torch.profiler's layout, where times are microseconds.
    fn event(
        category: &str,
        name: &str,
        pid: u64,
        [start, length]: [u64; 2],
        args: Value,
    ) -> Value {
        json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": pid, "ts": start, "dur": length, "args": args})
    }

    /// Each step has a product, an operator that only some ranks run, a host sync and an all-reduce.
    fn rank(rank: u64) -> Vec<Value> {
        let (pid, mut events) = (100 + rank, Vec::new());
        let delay = if rank == LATE { 3000 } else { 0 };
        for step in 0..6 {
            let start = 10_000 * step + rank;
            let name = format!("ProfilerStep#{step}");
            events.push(event(
                "user_annotation",
                &name,
                pid,
                [start, 10_000],
                json!({}),
            ));
            let launches = [
                ("aten::mm", "gemm", [100, 2000 + delay]),
                (
                    ["aten::sin", "aten::cos"][rank as usize % 2],
                    "wave",
                    [2200 + delay, 100],
                ),
                (
                    "nccl:all_reduce",
                    "ncclDevKernel_AllReduce",
                    [2400 + delay, 4000 - delay],
                ),
            ];
            for (place, (operator, kernel, [after, length])) in (1..).zip(launches) {
                let args = json!({
                    "External id": 10 * step + place, "device": 0, "stream": 7,
                    "Input Dims": [[64, 64], [64, 64]], "Input type": ["float", "float"],
                    "Process Group Name": "all", "Group size": RANKS,
                });
                events.push(event(
                    "cpu_op",
                    operator,
                    pid,
                    [start + 20 * place, 10],
                    args.clone(),
                ));
                events.push(event("kernel", kernel, 0, [start + after, length], args));
            }
            let sync = "cudaDeviceSynchronize";
            events.push(event(
                "cuda_runtime",
                sync,
                pid,
                [start + 90, 6400],
                json!({}),
            ));
        }
        events
    }

    /// A loop without GPU work, whose steps are not the job's.
    fn helper(pid: u64) -> Vec<Value> {
        let turn = |turn: u64| {
            event(
                "user_annotation",
                "fetch",
                pid,
                [900 * turn, 800],
                json!({}),
            )
        };
        (0..5).map(turn).collect()
    }

    fn write(folder: &TempDir, name: &str, rank: u64, events: &[Value]) {
        let trace = json!({"distributedInfo": {"rank": rank}, "traceEvents": events});
        fs::write(folder.path().join(name), trace.to_string()).unwrap();
    }

    /// Helpers are read before and after the ranks, and those not in the order of their numbers.
    fn job() -> TempDir {
        let folder = TempDir::new().unwrap();
        (0..RANKS).for_each(|it| write(&folder, &format!("m{it}.json"), it, &rank(it)));
        write(&folder, "a.json", 4, &helper(7));
        write(&folder, "z.json", 5, &helper(8));
        fs::write(folder.path().join("log.txt"), "no trace").unwrap();
        folder
    }

    fn shown((trace, analysis): &(Trace, Analysis)) -> String {
        let mut json = Vec::new();
        analyze::json::write(analysis, &mut json).unwrap();
        let layout = Layout {
            all: true,
            top: None,
            sort: None,
        };
        let overview = overview::render(analysis, &layout);
        format!(
            "{:?}\n{overview}{}",
            trace.files,
            String::from_utf8(json).unwrap()
        )
    }

    #[test]
    fn the_parts_give_what_the_whole_does() {
        let folder = job();
        let paths = [folder.path().to_owned()];
        for (steady, ranks) in [(false, vec![]), (true, vec![]), (true, vec![4, 9, LATE])] {
            let filter = Filter {
                ranks,
                ..Filter::default()
            };
            let parts = analyze_in_parts(&paths, None, &filter, steady)
                .unwrap()
                .unwrap();
            assert!(parts.0.processes.iter().all(|it| it.regions.is_empty()));
            let late = &parts.1.exchange.stragglers[0];
            assert_eq!((late.rank, &*late.what), (Some(LATE), "aten::mm"));
            let trace = load(&paths).unwrap();
            let whole = match steady {
                true => Analysis::of_steady(&trace, &filter),
                false => Analysis::of(&trace, &filter),
            };
            let [parts, whole] = [&parts, &(trace, whole)].map(shown);
            let difference = similar::TextDiff::from_lines(&whole, &parts);
            assert!(parts == whole, "{}", difference.unified_diff());
        }
    }

    #[test]
    fn a_running_job_is_read_in_parts_only_if_that_shows_it_as_partial() {
        let folder = job();
        let paths = [folder.path().to_owned()];
        let is_in_parts = || {
            analyze_in_parts(&paths, None, &Filter::default(), false)
                .unwrap()
                .is_some()
        };
        let description = serde_json::from_value(json!({"id": "run", "standby": false})).unwrap();
        let mut run = Run::create(folder.path(), &description).unwrap();
        assert!(!is_in_parts());
        let file = folder.path().join("m0.json");
        let mut trace = load(std::slice::from_ref(&file)).unwrap();
        trace.processes[0]
            .about
            .problems
            .push("unfinished".to_owned());
        let export = Export::new(Format::Rocpd, &file.with_extension("db"), &[]).unwrap();
        export.write(&mut trace, &Default::default()).unwrap();
        fs::remove_file(file).unwrap();
        assert!(is_in_parts());
        run.keep();
        drop(run);
        assert!(!is_in_parts());
    }

    #[test]
    fn parts_that_depend_on_each_other_are_left_to_be_read_whole() {
        let is_declined = |change: &dyn Fn(&TempDir)| {
            let folder = job();
            change(&folder);
            let paths = [folder.path().to_owned()];
            (analyze_in_parts(&paths, None, &Filter::default(), false).unwrap()).is_none()
        };
        assert!(is_declined(&|folder| write(
            folder,
            "copy.json",
            3,
            &rank(3)
        )));
        // No process has enough of these names to fold them, but the job has.
        assert!(is_declined(&|folder| {
            for shard in 0..5 {
                let name = format!("shard {shard}");
                let range = event("user_annotation", &name, 20 + shard, [0, 9], json!({}));
                write(folder, &format!("{name}.json"), shard, &[range]);
            }
        }));
        let on_gpus = |uuids: [&str; 2]| {
            is_declined(&|folder| {
                for (rank, uuid) in uuids.into_iter().enumerate() {
                    let file = folder.path().join(format!("m{rank}.json"));
                    let mut trace = load(std::slice::from_ref(&file)).unwrap();
                    let process = &mut trace.processes[0];
                    let agent = trace.tables.activity(&process.work[0]).agent;
                    process
                        .about
                        .notes
                        .push((Topic::Gpu, format!("{agent} {uuid}")));
                    let export = Export::new(Format::Rocpd, &file.with_extension("db"), &[]);
                    export
                        .unwrap()
                        .write(&mut trace, &Default::default())
                        .unwrap();
                    fs::remove_file(file).unwrap();
                }
            })
        };
        assert!(on_gpus(["one", "one"]) && !on_gpus(["one", "other"]));
    }
}
