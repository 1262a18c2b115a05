-- The tables and views of rocprof-compute's schema 1.3.0.

CREATE TABLE compute_metadata (id INTEGER NOT NULL PRIMARY KEY, compute_version VARCHAR, git_version VARCHAR, schema_version VARCHAR);

CREATE TABLE compute_workload (
    workload_id INTEGER NOT NULL PRIMARY KEY,
    name VARCHAR, sub_name VARCHAR, sys_info_extdata JSON, roofline_bench_extdata JSON, profiling_config_extdata JSON
);

CREATE TABLE compute_kernel (
    kernel_uuid INTEGER NOT NULL PRIMARY KEY,
    workload_id INTEGER NOT NULL REFERENCES compute_workload (workload_id),
    kernel_name VARCHAR
);

CREATE TABLE compute_dispatch (
    dispatch_uuid INTEGER NOT NULL PRIMARY KEY,
    kernel_uuid INTEGER NOT NULL REFERENCES compute_kernel (kernel_uuid),
    dispatch_id INTEGER, gpu_id INTEGER, start_timestamp INTEGER, end_timestamp INTEGER
);

CREATE TABLE compute_pcsampling (
    pc_sampling_uuid INTEGER NOT NULL PRIMARY KEY,
    kernel_uuid INTEGER NOT NULL REFERENCES compute_kernel (kernel_uuid),
    source VARCHAR, instruction VARCHAR, count INTEGER, "offset" INTEGER, count_issue INTEGER, count_stall INTEGER, stall_reason JSON
);

CREATE TABLE compute_metric_definition (
    metric_uuid INTEGER NOT NULL PRIMARY KEY,
    workload_id INTEGER NOT NULL REFERENCES compute_workload (workload_id),
    name VARCHAR, metric_id VARCHAR, description TEXT, table_name VARCHAR, sub_table_name VARCHAR, unit VARCHAR
);

CREATE TABLE compute_kernel_metric_value (
    value_uuid INTEGER NOT NULL PRIMARY KEY,
    metric_uuid INTEGER NOT NULL REFERENCES compute_metric_definition (metric_uuid),
    kernel_uuid INTEGER NOT NULL REFERENCES compute_kernel (kernel_uuid),
    value_name VARCHAR, value FLOAT
);

CREATE TABLE compute_workload_metric_value (
    value_uuid INTEGER NOT NULL PRIMARY KEY,
    metric_uuid INTEGER NOT NULL REFERENCES compute_metric_definition (metric_uuid),
    workload_id INTEGER NOT NULL REFERENCES compute_workload (workload_id),
    value_name VARCHAR, value FLOAT
);

-- In both of these, total_flops is in GFLOP/s, and the others are FLOPs for each byte.
CREATE TABLE compute_kernel_roofline_data (
    roofline_uuid INTEGER NOT NULL PRIMARY KEY,
    kernel_uuid INTEGER NOT NULL REFERENCES compute_kernel (kernel_uuid),
    total_flops FLOAT, l1_cache_data FLOAT, l2_cache_data FLOAT, hbm_cache_data FLOAT
);

CREATE TABLE compute_workload_roofline_data (
    roofline_uuid INTEGER NOT NULL PRIMARY KEY,
    workload_id INTEGER NOT NULL REFERENCES compute_workload (workload_id),
    total_flops FLOAT, l1_cache_data FLOAT, l2_cache_data FLOAT, hbm_cache_data FLOAT
);

CREATE VIEW compute_kernel_view AS
WITH timed AS (SELECT kernel_uuid, end_timestamp - start_timestamp AS ns FROM compute_dispatch),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY kernel_uuid ORDER BY ns) AS place, count(*) OVER (PARTITION BY kernel_uuid) AS places
    FROM timed
)
SELECT kernel_uuid, workload_id, w.name AS workload_name, kernel_name, count(*) AS dispatch_count,
    sum(ns) AS duration_ns_sum, min(ns) AS duration_ns_min, max(ns) AS duration_ns_max,
    avg(CASE WHEN 2 * place BETWEEN places AND places + 2 THEN ns END) AS duration_ns_median, avg(ns) AS duration_ns_mean
FROM ranked JOIN compute_kernel USING (kernel_uuid) JOIN compute_workload w USING (workload_id)
GROUP BY kernel_uuid;

CREATE VIEW compute_kernel_metric_view AS
SELECT w.workload_id AS workload_id, w.name AS workload_name, kernel_uuid, kernel_name, metric_uuid, m.name AS metric_name,
    metric_id, description, table_name, sub_table_name, unit, value_uuid, value_name, value
FROM compute_kernel_metric_value JOIN compute_metric_definition m USING (metric_uuid) JOIN compute_kernel USING (kernel_uuid)
JOIN compute_workload w ON w.workload_id = m.workload_id;

CREATE VIEW compute_workload_metric_view AS
SELECT w.workload_id AS workload_id, w.name AS workload_name, metric_uuid, m.name AS metric_name,
    metric_id, description, table_name, sub_table_name, unit, value_uuid, value_name, value
FROM compute_workload_metric_value JOIN compute_metric_definition m USING (metric_uuid)
JOIN compute_workload w ON w.workload_id = m.workload_id;
