-- The kernels by name, the longest in all first.
SELECT name, count(*) AS calls, sum(greatest(duration, 0)) AS total_ns
FROM kernels
GROUP BY name
ORDER BY total_ns DESC, name;
