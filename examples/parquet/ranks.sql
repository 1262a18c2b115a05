-- Each process with its kernels, the busiest first, and whether it is known to lack records.
WITH sums AS (
    SELECT process, count(*) AS kernels, sum(greatest(duration, 0)) AS kernel_ns
    FROM kernels
    GROUP BY process
), listed AS (
    -- The parts that --max-size has dropped are not missed.
    SELECT *, coalesce(try_cast(regexp_extract(notes, '\["dropped_parts","(\d+)"', 1) AS BIGINT), 0) AS shed
    FROM read_parquet(files('process'), union_by_name = true, hive_partitioning = false, filename = true)
), present AS (
    SELECT process, count(DISTINCT part) AS present_parts
    FROM (SELECT file, try_cast(regexp_extract(file, '(\d+)\.parquet$', 1) AS BIGINT) AS part FROM glob(files('*-*')))
    JOIN listed ON parse_dirpath(file) = parse_dirpath(filename)
    WHERE part > shed AND part <= parts
    GROUP BY process
)
SELECT rank, host, pid, coalesce(kernels, 0) AS kernels, coalesce(kernel_ns, 0) AS kernel_ns,
    NOT finished OR dropped > 0 OR problems <> '[]' OR coalesce(present_parts, 0) < parts - shed AS partial
FROM listed LEFT JOIN sums USING (process) LEFT JOIN present USING (process)
ORDER BY kernel_ns DESC, rank;
