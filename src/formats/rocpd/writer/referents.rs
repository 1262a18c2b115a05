//! The rows that records refer to: strings, threads, agents, queues, streams, symbols and counters.

use anyhow::Result;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Writer;
use crate::formats::rocpd::agent::AgentRecord;
use crate::trace::Registers;
use crate::trace::counter::is_summable;

/// A view drops a row whose referent is missing. These have ids that come in no order, so after
/// [`Writer::resume`] one may be there already.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Referent {
    Thread(i64),
    Agent(i64),
    Queue(i64),
    Stream(i64),
}

impl Writer {
    pub(super) fn string(&mut self, text: &str) -> Result<i64> {
        if let Some(&id) = self.known.strings.get(text) {
            return Ok(id);
        }
        let id = self.execute("INSERT INTO rocpd_string$ (string) VALUES (?)", [text])?;
        self.known.strings.insert(text.to_owned(), id);
        Ok(id)
    }

    pub(super) fn thread(&mut self, thread: u64) -> Result<i64> {
        let (id, known) = (thread.cast_signed(), &mut self.known);
        if known.referents.insert(Referent::Thread(id)) {
            let values = [id, known.node, known.parent_pid, known.pid];
            self.execute("INSERT OR IGNORE INTO rocpd_info_thread$ (id, nid, ppid, pid, tid) VALUES (?1, ?2, ?3, ?4, ?1)", values)?;
        }
        Ok(id)
    }

    pub(super) fn queue(&mut self, id: u64) -> Result<i64> {
        let sql =
            "INSERT OR IGNORE INTO rocpd_info_queue$ (id, nid, pid, name) VALUES (?, ?, ?, ?)";
        self.lane(Referent::Queue, "Queue", sql, id.cast_signed())
    }

    pub(super) fn stream(&mut self, id: u64) -> Result<i64> {
        let sql =
            "INSERT OR IGNORE INTO rocpd_info_stream$ (id, nid, pid, name) VALUES (?, ?, ?, ?)";
        self.lane(Referent::Stream, "Stream", sql, id.cast_signed())
    }

    fn lane(
        &mut self,
        referent: fn(i64) -> Referent,
        kind: &str,
        sql: &'static str,
        id: i64,
    ) -> Result<i64> {
        if self.known.referents.insert(referent(id)) {
            let name = match id {
                0 => format!("Default {kind}"),
                _ => format!("{kind} {}", id.cast_unsigned()),
            };
            let (node, pid) = (self.known.node, self.known.pid);
            self.execute(sql, params![id, node, pid, name])?;
        }
        Ok(id)
    }

    /// Writes an agent, in place of any with its index.
    pub fn agent(&mut self, agent: &AgentRecord) -> Result<()> {
        self.known
            .referents
            .insert(Referent::Agent(agent.index.into()));
        let (node, pid, extdata) = (self.known.node, self.known.pid, agent.json().to_string());
        self.execute(
            "INSERT OR REPLACE INTO rocpd_info_agent$ (id, nid, pid, type, absolute_index, logical_index, type_index, \
             uuid, name, model_name, vendor_name, product_name, user_name, extdata) \
             VALUES (?1, ?2, ?3, ?4, ?1, ?1, ?5, 0, ?6, '', ?7, ?8, ?8, ?9)",
            params![agent.index, node, pid, agent.kind(), agent.type_index, agent.name, agent.vendor, agent.product, extdata],
        )
        .map(drop)
    }

    /// Gives the id of a new symbol. An agent's kernels share one code object.
    pub fn symbol(
        &mut self,
        agent: i64,
        symbol: &str,
        display: &str,
        registers: Registers,
    ) -> Result<i64> {
        let (node, pid) = (self.known.node, self.known.pid);
        let [vector, accumulator, scalar] =
            [registers.vector, registers.accumulator, registers.scalar].map(u64::cast_signed);
        self.execute(
            "INSERT OR IGNORE INTO rocpd_info_code_object$ (id, nid, pid, agent_id, uri) VALUES (?1, ?2, ?3, ?1, '')",
            [agent, node, pid],
        )?;
        self.execute(
            "INSERT INTO rocpd_info_kernel_symbol$ (nid, pid, code_object_id, kernel_name, display_name, \
             group_segment_size, private_segment_size, arch_vgpr_count, accum_vgpr_count, sgpr_count) \
             VALUES (?, ?, ?, ?, ?, 0, 0, ?, ?, ?)",
            params![node, pid, agent, symbol, display, vector, accumulator, scalar],
        )
    }

    /// Gives the id of a new counter of an agent.
    pub fn counter(&mut self, agent: i64, name: &str, unit: &str) -> Result<i64> {
        let (node, pid) = (self.known.node, self.known.pid);
        let kind = if is_summable(name) { "ABS" } else { "RELATIVE" };
        self.execute(
            "INSERT INTO rocpd_info_pmc$ (nid, pid, agent_id, target_arch, name, symbol, units, value_type) \
             VALUES (?1, ?2, ?3, 'GPU', ?4, ?4, ?5, ?6)",
            params![node, pid, agent, name, unit, kind],
        )
    }
}
