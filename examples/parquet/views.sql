-- Views of all processes below a folder. First name it: SET VARIABLE folder = 'out';

CREATE OR REPLACE TEMP MACRO files(name) AS getvariable('folder') || '/**/' || name || '.parquet';
CREATE OR REPLACE TEMP MACRO stored(name) AS TABLE FROM read_parquet(files(name), union_by_name = true);

CREATE OR REPLACE TEMP VIEW processes AS FROM stored('process');
CREATE OR REPLACE TEMP VIEW copies AS FROM stored('copies-*');
CREATE OR REPLACE TEMP VIEW allocations AS FROM stored('allocations-*');
CREATE OR REPLACE TEMP VIEW counters AS FROM stored('counters-*');
CREATE OR REPLACE TEMP VIEW memory AS FROM stored('memory-*');

CREATE OR REPLACE TEMP VIEW ranges AS
FROM stored('ranges-*') JOIN stored('paths-*') USING (process, path);

CREATE OR REPLACE TEMP VIEW kernels AS
FROM stored('kernels-*') JOIN stored('configs-*') USING (process, config);

-- Each kernel with the innermost range at its launch, or with nulls. A launch may be a call of the
-- runtime, whose parents lead to that range.
CREATE OR REPLACE TEMP VIEW owned_kernels AS
WITH RECURSIVE owners AS (
    SELECT process, id, id AS owner_id, name AS owner, marker, layer, details
    FROM ranges WHERE kind IN ('range', 'start_stop')
    UNION ALL
    SELECT process, inside.id, owner_id, owner, owners.marker, owners.layer, owners.details
    FROM ranges AS inside JOIN owners USING (process)
    WHERE inside.parent = owners.id AND inside.kind NOT IN ('range', 'start_stop')
)
SELECT kernels.*, owners.* EXCLUDE (process, id)
FROM kernels LEFT JOIN owners ON owners.process = kernels.process AND owners.id = launch;
