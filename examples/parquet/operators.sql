-- The kernels that each operator launched itself, by layer.
SELECT layer, owner AS operator, count(*) AS kernels, sum(greatest(duration, 0)) AS gpu_ns
FROM owned_kernels
GROUP BY layer, owner
ORDER BY gpu_ns DESC, layer, operator;
