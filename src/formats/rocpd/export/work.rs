//! The rows of a process's kernels, copies and allocations, with their symbols and counters.

use anyhow::Result;
use rusqlite::{ToSql, params};

use super::{ONLY, TableSet};
use crate::formats::identity::{Symbols, counters_by_work};
use crate::trace::counter::is_summable;
use crate::trace::rename::Renames;
use crate::trace::{ALLOCATIONS, Interner, WorkKind};

impl TableSet<'_> {
    pub(super) fn work(&mut self, kernel_rename: bool) -> Result<()> {
        const COMMON: &str = "tid, start, end, queue_id, stream_id, event_id";
        let (process, tables) = (self.process, self.tables);
        let (mut symbols, counters_of, mut counters) = (
            Symbols::of(process, tables),
            counters_by_work(process),
            Interner::default(),
        );
        let renames = Renames::new(process, tables, kernel_rename);
        for (index, work) in process.work.iter().enumerate() {
            let (activity, (external, rename)) =
                (tables.activity(work), renames.of(index).unwrap_or_default());
            let event = self.event(
                activity.kind.domain().name(),
                [work.id, work.id, external],
                "{}",
            )?;
            let common = [
                work.thread.into(),
                work.time.start,
                work.time.end,
                activity.queue,
                activity.stream,
                event,
            ];
            let (name, agent, shape) = (
                &*tables.texts[activity.name],
                activity.agent.into(),
                activity.shape,
            );
            match activity.kind {
                WorkKind::Kernel => {
                    let own = [
                        agent,
                        symbols.id(activity),
                        work.number,
                        self.string(rename),
                        shape.lds,
                        shape.scratch,
                    ];
                    let columns = format!(
                        "{COMMON}, agent_id, kernel_id, dispatch_id, region_name_id, group_segment_size, private_segment_size, \
                         grid_size_x, grid_size_y, grid_size_z, workgroup_size_x, workgroup_size_y, workgroup_size_z"
                    );
                    self.insert_numbers(
                        "kernel_dispatch",
                        &columns,
                        &[&common[..], &own, &shape.grid, &shape.workgroup].concat(),
                    )?;
                }
                WorkKind::Copy | WorkKind::Fill => {
                    let own = [
                        agent,
                        activity.source.into(),
                        self.string(name),
                        self.string(""),
                        activity.bytes,
                    ];
                    let columns = format!(
                        "{COMMON}, dst_agent_id, src_agent_id, name_id, region_name_id, size"
                    );
                    self.insert_numbers("memory_copy", &columns, &[&common[..], &own].concat())?;
                }
                WorkKind::Allocation | WorkKind::Scratch => {
                    let known = ALLOCATIONS.iter().find(|known| known.0 == name);
                    let level = known.map_or(
                        if activity.kind == WorkKind::Scratch {
                            "SCRATCH"
                        } else {
                            "REAL"
                        },
                        |known| known.2,
                    );
                    let numbers: Vec<_> = common
                        .into_iter()
                        .chain([agent, activity.bytes, work.number])
                        .map(u64::cast_signed)
                        .collect();
                    let action = known.map(|known| known.1);
                    let values: Vec<&dyn ToSql> = numbers
                        .iter()
                        .map(|number| number as _)
                        .chain([&action as _, &level as _])
                        .collect();
                    self.insert_own(
                        "memory_allocate",
                        &format!("{COMMON}, agent_id, size, address, type, level"),
                        &values,
                    )?;
                }
            }
            for (name, value) in counters_of(index) {
                let counter = counters.add((name, activity.agent)).index() as i64 + 1;
                self.insert(
                    "pmc_event",
                    "event_id, pmc_id, value",
                    params![event.cast_signed(), counter, value],
                )?;
            }
        }

        for (id, &(name, agent)) in counters.iter() {
            let unit = tables
                .units
                .get(&name)
                .map_or("", |&unit| &tables.texts[unit]);
            let name = &*tables.texts[name];
            let kind = if is_summable(name) { "ABS" } else { "RELATIVE" };
            self.insert_own(
                "info_pmc",
                "id, agent_id, target_arch, name, symbol, units, value_type",
                params![id.index() as i64 + 1, agent, "GPU", name, name, unit, kind],
            )?;
        }
        if let Some((gpu, _)) = process.agents.iter().find(|(_, agent)| agent.is_gpu) {
            self.insert_own(
                "info_code_object",
                "id, agent_id, uri",
                params![ONLY, gpu, ""],
            )?;
        }
        for (id, &(name, symbol, registers)) in symbols.0.iter() {
            let [vector, accumulator, scalar] =
                [registers.vector, registers.accumulator, registers.scalar].map(u64::cast_signed);
            let columns = "id, code_object_id, display_name, kernel_name, arch_vgpr_count, accum_vgpr_count, sgpr_count";
            let values = params![
                id.index() as i64 + 1,
                ONLY,
                &*tables.texts[name],
                &*tables.texts[symbol],
                vector,
                accumulator,
                scalar
            ];
            self.insert_own("info_kernel_symbol", columns, values)?;
        }
        Ok(())
    }
}
