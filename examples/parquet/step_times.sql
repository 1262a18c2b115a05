-- For a run with --every: each rank's step times, by the thousand.
SELECT rank, pid, step // 1000 * 1000 AS first_step, count(*) AS steps,
    median(duration) FILTER (recorded = 'no') AS median_ns, max(duration) AS slowest_ns
FROM stored('steps-*') JOIN processes USING (process)
GROUP BY ALL
ORDER BY rank, pid, first_step;
