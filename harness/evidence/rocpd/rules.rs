//! What holds in every database that optrace writes by itself, whatever the program.
//!
//! rocpd says many things twice, and has columns for which CUDA has nothing. Other tools read either
//! copy, and show those columns.

/// Each is a claim, and a view with a condition that no row of it may meet.
#[rustfmt::skip]
pub const RULES: [(&str, &str); 14] = [
    ("each queue is named after its id",
     "rocpd_info_queue WHERE name IS NOT iif(id, 'Queue ' || id, 'Default Queue')"),
    ("each stream is named after its id",
     "rocpd_info_stream WHERE name IS NOT iif(id, 'Stream ' || id, 'Default Stream')"),
    ("each thread has its process's parent",
     "rocpd_info_thread t JOIN rocpd_info_process p USING (guid) WHERE (t.ppid, t.tid) IS NOT (p.ppid, t.id)"),
    ("the process starts before its first range, and ends after its last",
     "processes WHERE (init, fini) IS NOT (start, end) OR start <= 0
        OR start > (SELECT min(start) FROM rocpd_region) OR end < (SELECT max(end) FROM rocpd_region)"),
    ("the host is agent 0, GPU N is agent N+1, and each has one name",
     "rocpd_info_agent WHERE (absolute_index, logical_index, type_index, uuid, model_name, product_name, user_name)
        IS NOT (id, id, max(id - 1, 0), 0, '', name, name)
        OR (type, vendor_name, name = 'CPU') IS NOT (iif(id, 'GPU', 'CPU'), iif(id, 'NVIDIA', 'CPU'), id = 0)"),
    ("each range is a roctxThreadRangeA of the category MARKER_CORE_RANGE_API",
     "regions WHERE category IS NOT 'CUDA_RUNTIME_API'
        AND (category, name) IS NOT ('MARKER_CORE_RANGE_API', 'roctxThreadRangeA')"),
    ("no event has an external correlation id",
     "rocpd_event WHERE correlation_id IS NOT 0"),
    ("each kernel is a KERNEL_DISPATCH on a GPU, with its stream's queue, no new name, and one id",
     "kernels WHERE (category, agent_type, queue_id, region, parent_stack_id)
        IS NOT ('KERNEL_DISPATCH', 'GPU', stream_id, '', stack_id)"),
    ("no two kernels share a dispatch id",
     "kernels GROUP BY guid, dispatch_id HAVING count(*) > 1"),
    ("a grid is a whole number of blocks",
     "kernels WHERE ifnull(grid_x % workgroup_x + grid_y % workgroup_y + grid_z % workgroup_z, 1)"),
    ("a kernel's code object is on its GPU",
     "kernels k LEFT JOIN code_objects c ON (c.guid, c.id) = (k.guid, k.code_object_id)
        WHERE (c.agent_abs_index, c.uri) IS NOT (k.agent_abs_index, '')"),
    ("a symbol's static sizes, and its counts of AMD's other registers, are 0",
     "kernel_symbols WHERE (group_segment_size, private_segment_size, sgpr_count, accum_vgpr_count)
        IS NOT (0, 0, 0, 0)"),
    ("each copy is a MEMORY_COPY with its stream's queue, no new name, no addresses, and one id",
     "memory_copies WHERE (category, queue_id, region_name, src_address, dst_address, parent_stack_id)
        IS NOT ('MEMORY_COPY', stream_id, '', 0, 0, stack_id)"),
    ("a copy's name says between which agents it runs",
     "memory_copies WHERE name != 'MEMORY_FILL' AND name != replace(replace(
        'MEMORY_COPY_' || src_agent_type || '_TO_' || dst_agent_type, 'CPU', 'HOST'), 'GPU', 'DEVICE')"),
];

/// The same, of what release 0.1.0 did not write.
#[rustfmt::skip]
pub const LATER_RULES: [(&str, &str); 4] = [
    ("the schema's version is 3.0.0, as a whole and in its parts",
     "rocpd_metadata WHERE tag LIKE 'schema_version%'
        AND value != iif(tag = 'schema_version', '3.0.0', iif(tag LIKE '%major', '3', '0'))"),
    ("an agent's extdata repeats its columns",
     "rocpd_info_agent WHERE json_extract(extdata, '$.name', '$.product_name', '$.vendor_name', '$.model_name',
          '$.type', '$.id.handle', '$.node_id', '$.logical_node_id', '$.logical_node_type_id', '$.gpu_index',
          '$.size', '$.runtime_visibility')
        IS NOT json_array(name, name, vendor_name, '', 1 + (id > 0), id + 1, id, id, type_index, id - 1,
          312, json_object('hip', 1, 'hsa', 1, 'rccl', 1, 'rocdecode', 1))"),
    ("an agent's extdata has all 118 fields, without any of which AMD's converters fail",
     "rocpd_info_agent WHERE (SELECT count(key) FROM json_tree(extdata)) < 118"),
    ("an agent's extdata has 0 for each detail of the hardware",
     "rocpd_info_agent a, json_tree(a.extdata) t WHERE t.atom != 0 AND t.path NOT LIKE '%runtime_visibility%'
        AND t.key NOT IN ('name', 'product_name', 'vendor_name', 'model_name', 'type', 'handle', 'node_id',
          'logical_node_id', 'logical_node_type_id', 'gpu_index', 'size')"),
];

/// The process's columns, under the names that the workload gives these facts.
pub const FACTS: &str = "SELECT json_object('pid', '' || p.pid, 'parent pid', '' || p.ppid, \
    'command', p.command, 'host', n.hostname, 'system', n.system_name, 'system release', n.release, \
    'system version', n.version, 'hardware', n.hardware_name, \
    'GPU', (SELECT name FROM rocpd_info_agent a WHERE a.guid = p.guid AND a.absolute_index = 1)) \
    FROM rocpd_info_process p JOIN rocpd_info_node n USING (guid) WHERE p.guid = ?";
