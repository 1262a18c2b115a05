-- Each process with its kernels, the busiest first, and whether it is known to lack records.
WITH sums AS (
    SELECT process, count(*) AS kernels, sum(greatest(duration, 0)) AS kernel_ns
    FROM kernels
    GROUP BY process
)
SELECT rank, host, pid, coalesce(kernels, 0) AS kernels, coalesce(kernel_ns, 0) AS kernel_ns,
    NOT finished OR dropped > 0 OR problems <> '[]' AS partial
FROM processes LEFT JOIN sums USING (process)
ORDER BY kernel_ns DESC, rank;
