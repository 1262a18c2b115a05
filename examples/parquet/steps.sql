-- The host's time from the end of each optimizer step to the end of the next.
SELECT rank, pid, row_number() OVER run - 1 AS step,
    start + duration - lag(start + duration) OVER run AS wall_ns
FROM ranges JOIN processes USING (process)
WHERE name LIKE 'optimizer.%.step'
WINDOW run AS (PARTITION BY process ORDER BY start)
QUALIFY wall_ns IS NOT NULL
ORDER BY rank, pid, step;
