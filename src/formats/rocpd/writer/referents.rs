//! Writes each string, thread, agent, stream and symbol once, when a record first refers to it.

use anyhow::Result;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Writer;
use crate::formats::rocpd::agent::AgentRecord;
use crate::protocol::nesting::names::KernelName;
use crate::protocol::records::{HOST, Place};

/// The rows that others refer to. A view drops a row whose referent is missing. Their ids come in
/// no order, so after [`Writer::resume`] one may be there already.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Referent {
    Thread(i64),
    Agent(i64),
    Stream(i64),
}

fn described(place: Place, name: &str) -> AgentRecord<'_> {
    let is_gpu = place != HOST;
    AgentRecord {
        index: place.wrapping_add(1),
        type_index: if is_gpu { place } else { 0 },
        is_gpu,
        name,
        product: name,
        vendor: if is_gpu { "NVIDIA" } else { "CPU" },
    }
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

    pub(super) fn thread(&mut self, thread: i64) -> Result<i64> {
        if self.known.referents.insert(Referent::Thread(thread)) {
            let values = [
                thread,
                self.known.node,
                self.known.parent_pid,
                self.known.pid,
            ];
            self.execute("INSERT OR IGNORE INTO rocpd_info_thread$ (id, nid, ppid, pid, tid) VALUES (?1, ?2, ?3, ?4, ?1)", values)?;
        }
        Ok(thread)
    }

    /// The host is agent 0, and GPU N is agent N+1. A GPU's kernels share one code object.
    pub(super) fn agent(&mut self, place: Place) -> Result<i64> {
        let id = i64::from(place.wrapping_add(1));
        if self.known.referents.insert(Referent::Agent(id)) {
            let agent = described(place, if place == HOST { "CPU" } else { "GPU" });
            let (node, pid) = (self.known.node, self.known.pid);
            self.execute(
                "INSERT OR IGNORE INTO rocpd_info_agent$ (id, nid, pid, type, absolute_index, logical_index, type_index, uuid, \
                 name, model_name, vendor_name, product_name, user_name, extdata) \
                 VALUES (?1, ?2, ?3, ?4, ?1, ?1, ?5, 0, ?4, '', ?6, ?4, ?4, ?7)",
                params![id, node, pid, agent.kind(), agent.type_index, agent.vendor, agent.json().to_string()],
            )?;
            if place != HOST {
                self.execute("INSERT OR IGNORE INTO rocpd_info_code_object$ (id, nid, pid, agent_id, uri) VALUES (?1, ?2, ?3, ?1, '')", [id, node, pid])?;
            }
        }
        Ok(id)
    }

    pub(super) fn name_agent(&mut self, place: Place, name: &str) -> Result<()> {
        let (id, extdata) = (
            self.agent(place)?,
            described(place, name).json().to_string(),
        );
        self.execute(
            "UPDATE rocpd_info_agent$ SET name = ?1, product_name = ?1, user_name = ?1, extdata = ?2 WHERE id = ?3",
            params![name, extdata, id],
        )
        .map(drop)
    }

    /// CUDA has no queues apart from its streams, so each stream is also the queue with its id.
    pub(super) fn stream(&mut self, stream: u32) -> Result<i64> {
        let (id, node, pid) = (i64::from(stream), self.known.node, self.known.pid);
        if self.known.referents.insert(Referent::Stream(id)) {
            let name = |kind| {
                if id == 0 {
                    format!("Default {kind}")
                } else {
                    format!("{kind} {id}")
                }
            };
            self.execute(
                "INSERT OR IGNORE INTO rocpd_info_stream$ (id, nid, pid, name) VALUES (?, ?, ?, ?)",
                params![id, node, pid, name("Stream")],
            )?;
            self.execute(
                "INSERT OR IGNORE INTO rocpd_info_queue$ (id, nid, pid, name) VALUES (?, ?, ?, ?)",
                params![id, node, pid, name("Queue")],
            )?;
        }
        Ok(id)
    }

    pub(super) fn symbol(&mut self, name: &KernelName, agent: i64, registers: u32) -> Result<i64> {
        let by_agent = self.known.symbols.get(&name.symbol);
        if let Some(&id) = by_agent.and_then(|ids| ids.get(&agent)) {
            return Ok(id);
        }
        let (node, pid) = (self.known.node, self.known.pid);
        let id = self.execute(
            "INSERT INTO rocpd_info_kernel_symbol$ (nid, pid, code_object_id, kernel_name, display_name, \
             group_segment_size, private_segment_size, sgpr_count, arch_vgpr_count, accum_vgpr_count) \
             VALUES (?, ?, ?, ?, ?, 0, 0, 0, ?, 0)",
            params![node, pid, agent, name.symbol, name.display, registers],
        )?;
        self.known
            .symbols
            .entry(name.symbol.clone())
            .or_default()
            .insert(agent, id);
        Ok(id)
    }
}
