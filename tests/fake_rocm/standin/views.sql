-- The data views that tests query, with their main columns.

CREATE VIEW regions AS
SELECT r.id, r.guid, c.string AS category, n.string AS name, r.nid, p.pid, t.tid, r.start, r.end,
    r.end - r.start AS duration, r.event_id, e.stack_id, e.parent_stack_id,
    e.correlation_id AS corr_id, e.extdata, e.call_stack, e.line_info
FROM rocpd_region r
JOIN rocpd_event e ON e.id = r.event_id
JOIN rocpd_string c ON c.id = e.category_id
JOIN rocpd_string n ON n.id = r.name_id
JOIN rocpd_info_process p ON p.id = r.pid
JOIN rocpd_info_thread t ON t.id = r.tid;

CREATE VIEW samples AS
SELECT s.id, s.guid, c.string AS category, n.string AS name, k.nid, k.pid, k.tid, s.timestamp,
    s.event_id, e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id, e.extdata
FROM rocpd_sample s
JOIN rocpd_track k ON k.id = s.track_id
JOIN rocpd_event e ON e.id = s.event_id
JOIN rocpd_string c ON c.id = e.category_id
JOIN rocpd_string n ON n.id = k.name_id;

CREATE VIEW kernels AS
SELECT d.id, d.guid, t.tid, c.string AS category, r.string AS region, s.display_name AS name,
    d.nid, p.pid, a.absolute_index AS agent_abs_index, d.kernel_id, d.dispatch_id, d.stream_id,
    d.queue_id, q.name AS queue, d.start, d.end, d.end - d.start AS duration,
    d.grid_size_x AS grid_x, d.workgroup_size_x AS workgroup_x, e.stack_id, e.parent_stack_id,
    e.correlation_id AS corr_id
FROM rocpd_kernel_dispatch d
JOIN rocpd_event e ON e.id = d.event_id
JOIN rocpd_string c ON c.id = e.category_id
JOIN rocpd_string r ON r.id = d.region_name_id
JOIN rocpd_info_kernel_symbol s ON s.id = d.kernel_id
JOIN rocpd_info_agent a ON a.id = d.agent_id
JOIN rocpd_info_queue q ON q.id = d.queue_id
JOIN rocpd_info_process p ON p.id = d.pid
JOIN rocpd_info_thread t ON t.id = d.tid;

CREATE VIEW memory_copies AS
SELECT m.id, m.guid, c.string AS category, m.nid, m.pid, m.tid, m.start, m.end,
    m.end - m.start AS duration, n.string AS name, m.stream_id, m.size, e.stack_id,
    e.parent_stack_id, e.correlation_id AS corr_id
FROM rocpd_memory_copy m
JOIN rocpd_event e ON e.id = m.event_id
JOIN rocpd_string c ON c.id = e.category_id
JOIN rocpd_string n ON n.id = m.name_id;

CREATE VIEW counters_collection AS
SELECT min(v.id) AS id, d.guid, d.dispatch_id, d.kernel_id, d.event_id, e.correlation_id,
    e.stack_id, e.parent_stack_id, d.pid, d.tid, d.agent_id, s.display_name AS kernel_name,
    i.name AS counter_name, i.expression, i.id AS counter_id, sum(v.value) AS value, d.start,
    d.end, i.is_derived, d.end - d.start AS duration
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc i ON i.id = v.pmc_id
JOIN rocpd_event e ON e.id = v.event_id
JOIN rocpd_kernel_dispatch d ON d.event_id = v.event_id
JOIN rocpd_info_kernel_symbol s ON s.id = d.kernel_id
GROUP BY d.dispatch_id, i.name;
