-- What optrace adds to an analysis database.

CREATE TABLE optrace_process (process_id INTEGER PRIMARY KEY, format INTEGER NOT NULL, about JSON NOT NULL, agents JSON NOT NULL);

CREATE TABLE optrace_operator (
    operator_id INTEGER PRIMARY KEY,
    path TEXT NOT NULL, name TEXT NOT NULL, overload TEXT, shapes TEXT, dtypes TEXT, layer TEXT, line TEXT,
    is_backward INTEGER NOT NULL, calls INTEGER NOT NULL, host_ns INTEGER NOT NULL,
    flops REAL, bytes REAL, modelled_ns INTEGER
);

CREATE TABLE optrace_marker (marker_id INTEGER PRIMARY KEY, category TEXT NOT NULL, function TEXT, text TEXT NOT NULL, extdata JSON NOT NULL);

CREATE TABLE optrace_range (
    process_id INTEGER NOT NULL REFERENCES optrace_process,
    marker_id INTEGER NOT NULL REFERENCES optrace_marker,
    counts TEXT, stack_id INTEGER NOT NULL, parent_stack_id INTEGER NOT NULL, thread_id INTEGER NOT NULL,
    start_timestamp INTEGER NOT NULL, end_timestamp INTEGER NOT NULL
);

CREATE TABLE optrace_launch (launch_id INTEGER PRIMARY KEY, extdata JSON NOT NULL);

-- A kernel has its times in compute_dispatch.
CREATE TABLE optrace_work (
    process_id INTEGER NOT NULL REFERENCES optrace_process,
    launch_id INTEGER NOT NULL REFERENCES optrace_launch,
    dispatch_uuid INTEGER REFERENCES compute_dispatch,
    operator_id INTEGER REFERENCES optrace_operator,
    stack_id INTEGER NOT NULL, replayed_in INTEGER, thread_id INTEGER NOT NULL, number INTEGER NOT NULL,
    start_timestamp INTEGER, end_timestamp INTEGER
);

CREATE TABLE optrace_counter_name (counter_id INTEGER PRIMARY KEY, name TEXT NOT NULL, unit TEXT);

CREATE TABLE optrace_counter (
    dispatch_uuid INTEGER NOT NULL REFERENCES compute_dispatch,
    counter_id INTEGER NOT NULL REFERENCES optrace_counter_name,
    value REAL NOT NULL
);

CREATE VIEW optrace_dispatch_view AS
SELECT dispatch_uuid, kernel_uuid, kernel_name, process_id, about ->> 'rank' AS rank,
    max(d.end_timestamp - d.start_timestamp, 0) AS duration_ns, operator_id, name AS operator, path, layer, line, is_backward
FROM optrace_work JOIN compute_dispatch d USING (dispatch_uuid) JOIN compute_kernel USING (kernel_uuid)
JOIN optrace_process USING (process_id) LEFT JOIN optrace_operator USING (operator_id);

CREATE VIEW optrace_operator_view AS
SELECT o.*, coalesce(dispatch_count, 0) AS dispatch_count, coalesce(duration_ns_sum, 0) AS duration_ns_sum
FROM optrace_operator o LEFT JOIN (
    SELECT operator_id, count(*) AS dispatch_count, sum(max(d.end_timestamp - d.start_timestamp, 0)) AS duration_ns_sum
    FROM optrace_work JOIN compute_dispatch d USING (dispatch_uuid) GROUP BY operator_id
) USING (operator_id);

CREATE VIEW optrace_layer_view AS
SELECT layer, sum(dispatch_count) AS dispatch_count, sum(duration_ns_sum) AS duration_ns_sum,
    sum(duration_ns_sum * is_backward) AS backward_ns, sum(flops) AS flops, sum(bytes) AS bytes, sum(modelled_ns) AS modelled_ns
FROM optrace_operator_view GROUP BY layer;
