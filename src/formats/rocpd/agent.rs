//! The record of a CPU or a GPU, as AMD's converters parse it from an agent's `extdata`.

use serde_json::{Value, json};

use crate::trace::Process;

/// The converters fail on a missing key, so the hardware's details, which we do not know, are 0.
const UNKNOWN: &str = "cpu_cores_count simd_count mem_banks_count caches_count io_links_count \
    cpu_core_id_base simd_id_base max_waves_per_simd lds_size_in_kb gds_size_in_kb num_gws wave_front_size \
    num_xcc cu_count array_count num_shader_banks simd_arrays_per_engine cu_per_simd_array simd_per_cu \
    max_slots_scratch_cu gfx_target_version vendor_id device_id location_id domain drm_render_minor \
    num_sdma_engines num_sdma_xgmi_engines num_sdma_queues_per_engine num_cp_queues max_engine_clk_ccompute \
    max_engine_clk_fcompute cu_per_engine max_waves_per_cu family_id workgroup_max_size grid_max_size \
    local_mem_size hive_id gpu_id";
const CAPABILITIES: &str = "HotPluggable HSAMMUPresent SharedWithGraphics QueueSizePowerOfTwo QueueSize32bit \
    QueueIdleEvent VALimit WatchPointsSupported WatchPointsTotalBits DoorbellType AQLQueueDoubleMap \
    DebugTrapSupported WaveLaunchTrapOverrideSupported WaveLaunchModeSupported \
    PreciseMemoryOperationsSupported DEPRECATED_SRAM_EDCSupport Mem_EDCSupport RASEventNotify ASICRevision \
    SRAM_EDCSupport SVMAPISupported CoherentHostAccess DebugSupportedFirmware";
/// Of AMD's C structure.
const STRUCT_BYTES: u32 = 312;

pub struct AgentRecord<'a> {
    /// Among all agents.
    pub index: u32,
    /// Among the CPUs, or among the GPUs.
    pub type_index: u32,
    pub is_gpu: bool,
    pub name: &'a str,
    pub product: &'a str,
    pub vendor: &'a str,
}

impl AgentRecord<'_> {
    pub fn kind(&self) -> &'static str {
        if self.is_gpu { "GPU" } else { "CPU" }
    }

    pub fn json(&self) -> Value {
        let zeros = |keys: &str| keys.split(' ').map(|key| (key, 0)).collect::<Value>();
        let bytes: Value = (0..16).map(|byte| (format!("value{byte}"), 0)).collect();
        let mut record = json!({
            "size": STRUCT_BYTES,
            "id": {"handle": handle(self.index)},
            "type": if self.is_gpu { 2 } else { 1 },
            "node_id": self.index,
            "logical_node_id": self.index,
            "logical_node_type_id": self.type_index,
            "gpu_index": if self.is_gpu { i64::from(self.type_index) } else { -1 },
            "name": self.name,
            "product_name": self.product,
            "vendor_name": self.vendor,
            "model_name": "",
            "runtime_visibility": {"hsa": 1, "hip": 1, "rccl": 1, "rocdecode": 1},
            "uuid": {"bytes": bytes},
            "sdma_fw_version": zeros("uCodeSDMA uCodeRes"),
            "fw_version": zeros("uCode Major Minor Stepping"),
            "capability": zeros(CAPABILITIES),
            "workgroup_max_dim": zeros("x y z"),
            "grid_max_dim": zeros("x y z"),
            "mem_banks": [],
            "caches": [],
            "io_links": [],
        });
        UNKNOWN.split(' ').for_each(|key| record[key] = 0.into());
        record
    }
}

/// How records name the agent with this index. 0 stands for none.
pub fn handle(index: u32) -> u64 {
    u64::from(index) + 1
}

/// The process's CPUs and GPUs, as AMD's formats describe them.
pub fn agents(process: &Process) -> impl Iterator<Item = AgentRecord<'_>> {
    process.agents.iter().map(|(&index, agent)| AgentRecord {
        index,
        type_index: process.type_index(index) as u32,
        is_gpu: agent.is_gpu,
        name: &agent.name,
        product: if agent.product.is_empty() {
            &agent.name
        } else {
            &agent.product
        },
        vendor: match &agent.name {
            _ if !agent.is_gpu => "CPU",
            name if name.starts_with("gfx") => "AMD",
            name if name.starts_with("NVIDIA") => "NVIDIA",
            _ => "",
        },
    })
}
