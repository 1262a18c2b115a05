-- The 21 data views of rocpd schema 3. In each, `x` is the table that gives one row per result.
-- Ids are unique only within a guid, so every join has both.

CREATE VIEW code_objects AS SELECT
    x.id, x.guid, x.nid, proc.pid, ag.absolute_index AS agent_abs_index, x.uri, x.load_base,
    x.load_size, x.load_delta, x.storage_type AS storage_type_str,
    json_extract(x.extdata, '$.size') AS code_object_size,
    json_extract(x.extdata, '$.storage_type') AS storage_type,
    json_extract(x.extdata, '$.memory_base') AS memory_base,
    json_extract(x.extdata, '$.memory_size') AS memory_size
FROM rocpd_info_code_object x
JOIN rocpd_info_agent ag ON ag.id = x.agent_id AND ag.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = x.pid AND proc.guid = x.guid;

CREATE VIEW kernel_symbols AS SELECT
    x.id, x.guid, x.nid, proc.pid, x.code_object_id, x.kernel_name, x.display_name,
    x.kernel_object, x.kernarg_segment_size, x.kernarg_segment_alignment, x.group_segment_size,
    x.private_segment_size, x.sgpr_count, x.arch_vgpr_count, x.accum_vgpr_count,
    json_extract(x.extdata, '$.size') AS kernel_symbol_size,
    json_extract(x.extdata, '$.kernel_id') AS kernel_id,
    json_extract(x.extdata, '$.kernel_code_entry_byte_offset') AS kernel_code_entry_byte_offset,
    json_extract(x.extdata, '$.formatted_kernel_name') AS formatted_kernel_name,
    json_extract(x.extdata, '$.demangled_kernel_name') AS demangled_kernel_name,
    json_extract(x.extdata, '$.truncated_kernel_name') AS truncated_kernel_name,
    json_extract(x.extdata, '$.kernel_address.handle') AS kernel_address
FROM rocpd_info_kernel_symbol x
JOIN rocpd_info_process proc ON proc.id = x.pid AND proc.guid = x.guid;

CREATE VIEW processes AS SELECT
    node.id AS nid, node.machine_id, node.system_name, node.hostname,
    node.release AS system_release, node.version AS system_version, x.guid, x.ppid, x.pid,
    x.init, x.start, x.end, x.fini, x.command
FROM rocpd_info_process x
JOIN rocpd_info_node node ON node.id = x.nid AND node.guid = x.guid;

CREATE VIEW threads AS SELECT
    node.id AS nid, node.machine_id, node.system_name, node.hostname,
    node.release AS system_release, node.version AS system_version, proc.guid, proc.ppid,
    proc.pid, x.tid, x.start, x.end, x.name
FROM rocpd_info_thread x
JOIN rocpd_info_process proc ON proc.id = x.pid AND proc.guid = x.guid
JOIN rocpd_info_node node ON node.id = x.nid AND node.guid = x.guid;

CREATE VIEW regions AS SELECT
    x.id, x.guid, cat.string AS category, label.string AS name, x.nid, proc.pid, th.tid,
    x.start, x.end, x.end - x.start AS duration, x.event_id, ev.stack_id, ev.parent_stack_id,
    ev.correlation_id AS corr_id, ev.extdata, ev.call_stack, ev.line_info
FROM rocpd_region x
JOIN rocpd_event ev ON ev.id = x.event_id AND ev.guid = x.guid
LEFT JOIN rocpd_string cat ON cat.id = ev.category_id AND cat.guid = x.guid
JOIN rocpd_string label ON label.id = x.name_id AND label.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = x.pid AND proc.guid = x.guid
JOIN rocpd_info_thread th ON th.id = x.tid AND th.guid = x.guid;

CREATE VIEW region_args AS SELECT
    x.id, x.guid, x.nid, proc.pid, arg.type, arg.name, arg.value
FROM rocpd_region x
JOIN rocpd_event ev ON ev.id = x.event_id AND ev.guid = x.guid
JOIN rocpd_arg arg ON arg.event_id = ev.id AND arg.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = x.pid AND proc.guid = x.guid;

CREATE VIEW samples AS SELECT
    x.id, x.guid, cat.string AS category, label.string AS name, track.nid, proc.pid, th.tid,
    x.timestamp, x.event_id, ev.stack_id, ev.parent_stack_id, ev.correlation_id AS corr_id,
    ev.extdata, ev.call_stack, ev.line_info
FROM rocpd_sample x
JOIN rocpd_event ev ON ev.id = x.event_id AND ev.guid = x.guid
LEFT JOIN rocpd_string cat ON cat.id = ev.category_id AND cat.guid = x.guid
JOIN rocpd_track track ON track.id = x.track_id AND track.guid = x.guid
LEFT JOIN rocpd_string label ON label.id = track.name_id AND label.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = track.pid AND proc.guid = x.guid
JOIN rocpd_info_thread th ON th.id = track.tid AND th.guid = x.guid;

CREATE VIEW sample_regions AS SELECT
    id, guid, category, name, nid, pid, tid, timestamp AS start, timestamp AS "END", 0 AS duration,
    event_id, stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
FROM samples;

CREATE VIEW regions_and_samples AS SELECT * FROM regions UNION ALL SELECT * FROM sample_regions;

CREATE VIEW kernels AS SELECT
    x.id, x.guid, th.tid, cat.string AS category, label.string AS region,
    sym.display_name AS name, x.nid, proc.pid, ag.absolute_index AS agent_abs_index,
    ag.logical_index AS agent_log_index, ag.type_index AS agent_type_index,
    ag.type AS agent_type, sym.code_object_id, x.kernel_id, x.dispatch_id, x.stream_id,
    x.queue_id, q.name AS queue, st.name AS stream, x.start, x.end, x.end - x.start AS duration,
    x.grid_size_x AS grid_x, x.grid_size_y AS grid_y, x.grid_size_z AS grid_z,
    x.workgroup_size_x AS workgroup_x, x.workgroup_size_y AS workgroup_y,
    x.workgroup_size_z AS workgroup_z, x.group_segment_size AS lds_size,
    x.private_segment_size AS scratch_size, sym.arch_vgpr_count AS vgpr_count,
    sym.accum_vgpr_count, sym.sgpr_count, sym.group_segment_size AS static_lds_size,
    sym.private_segment_size AS static_scratch_size, ev.stack_id, ev.parent_stack_id,
    ev.correlation_id AS corr_id
FROM rocpd_kernel_dispatch x
JOIN rocpd_event ev ON ev.id = x.event_id AND ev.guid = x.guid
LEFT JOIN rocpd_string cat ON cat.id = ev.category_id AND cat.guid = x.guid
JOIN rocpd_info_agent ag ON ag.id = x.agent_id AND ag.guid = x.guid
JOIN rocpd_string label ON label.id = x.region_name_id AND label.guid = x.guid
JOIN rocpd_info_kernel_symbol sym ON sym.id = x.kernel_id AND sym.guid = x.guid
JOIN rocpd_info_queue q ON q.id = x.queue_id AND q.guid = x.guid
LEFT JOIN rocpd_info_stream st ON st.id = x.stream_id AND st.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = q.pid AND proc.guid = x.guid
JOIN rocpd_info_thread th ON th.id = x.tid AND th.guid = x.guid;

CREATE VIEW pmc_info AS SELECT
    x.id, x.guid, x.nid, proc.pid, ag.absolute_index AS agent_abs_index, x.is_constant,
    x.is_derived, x.name, x.description, x.block, x.expression
FROM rocpd_info_pmc x
JOIN rocpd_info_agent ag ON ag.id = x.agent_id AND ag.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = x.pid AND proc.guid = x.guid;

CREATE VIEW pmc_events AS SELECT
    x.id, x.guid, x.pmc_id, ev.id AS event_id, cat.string AS category, sym.display_name AS name,
    k.nid, proc.pid, k.dispatch_id, k.start, k.end, k.end - k.start AS duration,
    pmc.name AS counter_name, x.value AS counter_value
FROM rocpd_pmc_event x
JOIN rocpd_event ev ON ev.id = x.event_id AND ev.guid = x.guid
LEFT JOIN rocpd_string cat ON cat.id = ev.category_id AND cat.guid = x.guid
JOIN rocpd_info_pmc pmc ON pmc.id = x.pmc_id AND pmc.guid = x.guid
JOIN rocpd_kernel_dispatch k ON k.event_id = x.event_id AND k.guid = x.guid
LEFT JOIN rocpd_info_kernel_symbol sym ON sym.id = k.kernel_id AND sym.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = k.pid AND proc.guid = x.guid;

CREATE VIEW events_args AS SELECT
    ev.id AS event_id, cat.string AS category, ev.stack_id, ev.parent_stack_id,
    ev.correlation_id, x.position AS arg_position, x.type AS arg_type, x.name AS arg_name,
    x.value AS arg_value, ev.call_stack, ev.line_info, x.extdata
FROM rocpd_arg x
JOIN rocpd_event ev ON ev.id = x.event_id AND ev.guid = x.guid
LEFT JOIN rocpd_string cat ON cat.id = ev.category_id AND cat.guid = x.guid;

CREATE VIEW stream_args AS SELECT
    x.id AS argument_id, x.event_id, x.position AS arg_position, x.type AS arg_type,
    x.value AS arg_value, json_extract(x.extdata, '$.stream_id') AS stream_id, st.nid, proc.pid,
    st.name AS stream_name, st.extdata
FROM rocpd_arg x
JOIN rocpd_info_stream st ON st.id = json_extract(x.extdata, '$.stream_id') AND st.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = st.pid AND proc.guid = x.guid
WHERE x.name = 'stream';

CREATE VIEW memory_copies AS SELECT
    x.id, x.guid, cat.string AS category, x.nid, proc.pid, th.tid, x.start, x.end,
    x.end - x.start AS duration, label.string AS name, region.string AS region_name,
    x.stream_id, x.queue_id, st.name AS stream_name, q.name AS queue_name, x.size,
    dst.name AS dst_device, dst.absolute_index AS dst_agent_abs_index,
    dst.logical_index AS dst_agent_log_index, dst.type_index AS dst_agent_type_index,
    dst.type AS dst_agent_type, x.dst_address, src.name AS src_device,
    src.absolute_index AS src_agent_abs_index, src.logical_index AS src_agent_log_index,
    src.type_index AS src_agent_type_index, src.type AS src_agent_type, x.src_address,
    ev.stack_id, ev.parent_stack_id, ev.correlation_id AS corr_id
FROM rocpd_memory_copy x
JOIN rocpd_event ev ON ev.id = x.event_id AND ev.guid = x.guid
LEFT JOIN rocpd_string cat ON cat.id = ev.category_id AND cat.guid = x.guid
JOIN rocpd_string label ON label.id = x.name_id AND label.guid = x.guid
LEFT JOIN rocpd_string region ON region.id = x.region_name_id AND region.guid = x.guid
JOIN rocpd_info_agent dst ON dst.id = x.dst_agent_id AND dst.guid = x.guid
JOIN rocpd_info_agent src ON src.id = x.src_agent_id AND src.guid = x.guid
LEFT JOIN rocpd_info_queue q ON q.id = x.queue_id AND q.guid = x.guid
LEFT JOIN rocpd_info_stream st ON st.id = x.stream_id AND st.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = x.pid AND proc.guid = x.guid
JOIN rocpd_info_thread th ON th.id = x.tid AND th.guid = x.guid;

CREATE VIEW memory_allocations AS SELECT
    x.id, x.guid, cat.string AS category, x.nid, proc.pid, th.tid, x.start, x.end,
    x.end - x.start AS duration, x.type, x.level, ag.name AS agent_name,
    ag.absolute_index AS agent_abs_index, ag.logical_index AS agent_log_index,
    ag.type_index AS agent_type_index, ag.type AS agent_type, x.address, x.size, x.queue_id,
    q.name AS queue_name, x.stream_id, st.name AS stream_name, ev.stack_id, ev.parent_stack_id,
    ev.correlation_id AS corr_id
FROM rocpd_memory_allocate x
JOIN rocpd_event ev ON ev.id = x.event_id AND ev.guid = x.guid
LEFT JOIN rocpd_string cat ON cat.id = ev.category_id AND cat.guid = x.guid
LEFT JOIN rocpd_info_agent ag ON ag.id = x.agent_id AND ag.guid = x.guid
LEFT JOIN rocpd_info_queue q ON q.id = x.queue_id AND q.guid = x.guid
LEFT JOIN rocpd_info_stream st ON st.id = x.stream_id AND st.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = x.pid AND proc.guid = x.guid
JOIN rocpd_info_thread th ON th.id = x.tid AND th.guid = x.guid;

CREATE VIEW scratch_memory AS SELECT
    x.id, x.guid, x.nid, proc.pid, x.type AS operation, ag.name AS agent_name,
    ag.absolute_index AS agent_abs_index, ag.logical_index AS agent_log_index,
    ag.type_index AS agent_type_index, ag.type AS agent_type, x.queue_id, th.tid,
    json_extract(x.extdata, '$.flags') AS alloc_flags, x.start, x.end,
    x.end - x.start AS duration, x.size, x.address, ev.correlation_id, ev.stack_id,
    ev.parent_stack_id, ev.correlation_id AS corr_id, cat.string AS category,
    ev.extdata AS event_extdata
FROM rocpd_memory_allocate x
JOIN rocpd_event ev ON ev.id = x.event_id AND ev.guid = x.guid
LEFT JOIN rocpd_string cat ON cat.id = ev.category_id AND cat.guid = x.guid
LEFT JOIN rocpd_info_agent ag ON ag.id = x.agent_id AND ag.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = x.pid AND proc.guid = x.guid
JOIN rocpd_info_thread th ON th.id = x.tid AND th.guid = x.guid
WHERE x.level = 'SCRATCH'
ORDER BY x.start;

CREATE VIEW counters_collection AS SELECT
    min(x.id) AS id, x.guid, k.dispatch_id, k.kernel_id, ev.id AS event_id, ev.correlation_id,
    ev.stack_id, ev.parent_stack_id, proc.pid, th.tid, k.agent_id,
    ag.absolute_index AS agent_abs_index, ag.logical_index AS agent_log_index,
    ag.type_index AS agent_type_index, ag.type AS agent_type, k.queue_id, k.grid_size_x,
    k.grid_size_y, k.grid_size_z, k.grid_size_x * k.grid_size_y * k.grid_size_z AS grid_size,
    sym.display_name AS kernel_name, label.string AS kernel_region, k.workgroup_size_x,
    k.workgroup_size_y, k.workgroup_size_z,
    k.workgroup_size_x * k.workgroup_size_y * k.workgroup_size_z AS workgroup_size,
    k.group_segment_size AS lds_block_size, k.private_segment_size AS scratch_size,
    sym.arch_vgpr_count AS vgpr_count, sym.accum_vgpr_count, sym.sgpr_count,
    pmc.name AS counter_name, pmc.symbol AS counter_symbol, pmc.component, pmc.description,
    pmc.block, pmc.expression, pmc.value_type, pmc.id AS counter_id, sum(x.value) AS value,
    k.start, k.end, pmc.is_constant, pmc.is_derived, k.end - k.start AS duration,
    cat.string AS category, k.nid, ev.extdata, sym.code_object_id
FROM rocpd_pmc_event x
JOIN rocpd_event ev ON ev.id = x.event_id AND ev.guid = x.guid
LEFT JOIN rocpd_string cat ON cat.id = ev.category_id AND cat.guid = x.guid
JOIN rocpd_info_pmc pmc ON pmc.id = x.pmc_id AND pmc.guid = x.guid
JOIN rocpd_kernel_dispatch k ON k.event_id = x.event_id AND k.guid = x.guid
JOIN rocpd_info_agent ag ON ag.id = k.agent_id AND ag.guid = x.guid
JOIN rocpd_info_kernel_symbol sym ON sym.id = k.kernel_id AND sym.guid = x.guid
LEFT JOIN rocpd_string label ON label.id = k.region_name_id AND label.guid = x.guid
JOIN rocpd_info_process proc ON proc.id = k.pid AND proc.guid = x.guid
JOIN rocpd_info_thread th ON th.id = k.tid AND th.guid = x.guid
GROUP BY x.guid, k.dispatch_id, pmc.name, k.agent_id;

-- In the two rankings, times are microseconds, and the mean is cut to whole nanoseconds first.
CREATE VIEW top_kernels AS SELECT
    sym.display_name AS name, count(*) AS total_calls,
    sum(x.end - x.start) / 1000.0 AS total_duration,
    sum(x.end - x.start) / count(*) / 1000.0 AS average,
    100.0 * sum(x.end - x.start) / sum(sum(x.end - x.start)) OVER () AS percentage
FROM rocpd_kernel_dispatch x
JOIN rocpd_info_kernel_symbol sym ON sym.id = x.kernel_id AND sym.guid = x.guid
GROUP BY sym.display_name
ORDER BY total_duration DESC;

CREATE VIEW top AS WITH timed (name, ns) AS (
    SELECT sym.display_name, x.end - x.start FROM rocpd_kernel_dispatch x
    JOIN rocpd_info_kernel_symbol sym ON sym.id = x.kernel_id AND sym.guid = x.guid
    UNION ALL
    SELECT label.string, x.end - x.start FROM rocpd_memory_copy x
    JOIN rocpd_string label ON label.id = x.name_id AND label.guid = x.guid
    UNION ALL
    SELECT label.string, x.end - x.start FROM rocpd_region x
    JOIN rocpd_string label ON label.id = x.name_id AND label.guid = x.guid
)
SELECT
    name, count(*) AS total_calls, sum(ns) / 1000.0 AS total_duration,
    sum(ns) / count(*) / 1000.0 AS average, 100.0 * sum(ns) / sum(sum(ns)) OVER () AS percentage
FROM timed
GROUP BY name
ORDER BY total_duration DESC;

CREATE VIEW busy AS WITH work (agent_id, guid, began, ended) AS (
    SELECT x.agent_id, x.guid, x.start, x.end FROM rocpd_kernel_dispatch x
    UNION ALL
    SELECT x.dst_agent_id, x.guid, x.start, x.end FROM rocpd_memory_copy x
), wall (ns) AS (SELECT max(ended) - min(began) FROM work)
SELECT
    x.agent_id, ag.type, sum(ended - began) AS GpuTime, wall.ns AS WallTime,
    1.0 * sum(ended - began) / wall.ns AS Busy
FROM work x, wall
JOIN rocpd_info_agent ag ON ag.id = x.agent_id AND ag.guid = x.guid
GROUP BY x.agent_id, x.guid;
