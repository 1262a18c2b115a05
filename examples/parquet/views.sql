-- Views of all processes below a folder. First name it: SET VARIABLE folder = 'out';

-- The folder's name is neither a pattern nor a list of columns, whatever signs it has.
CREATE OR REPLACE TEMP MACRO files(name) AS
regexp_replace(getvariable('folder'), '[*?[]', '[\0]', 'g') || '/**/' || name || '.parquet';
CREATE OR REPLACE TEMP MACRO stored(name) AS TABLE
FROM read_parquet(files(name), union_by_name = true, hive_partitioning = false);

-- Each join would multiply the rows of a process that is there twice.
SELECT error('these files are of one process; remove all but one folder: ' || string_agg(filename, ', '))
FROM read_parquet(files('process'), union_by_name = true, hive_partitioning = false, filename = true)
GROUP BY process
HAVING count(*) > 1;

SELECT error('no part is finished yet; the first takes up to 10 s')
FROM stored('process')
HAVING max(parts) = 0;

CREATE OR REPLACE TEMP VIEW processes AS FROM stored('process');
CREATE OR REPLACE TEMP VIEW copies AS FROM stored('copies-*');
CREATE OR REPLACE TEMP VIEW allocations AS FROM stored('allocations-*');
CREATE OR REPLACE TEMP VIEW counters AS FROM stored('counters-*');
CREATE OR REPLACE TEMP VIEW memory AS FROM stored('memory-*');

CREATE OR REPLACE TEMP VIEW ranges AS
FROM stored('ranges-*') JOIN stored('paths-*') USING (process, path);

CREATE OR REPLACE TEMP VIEW kernels AS
FROM stored('kernels-*') JOIN stored('configs-*') USING (process, config);

-- As in `analyze`, the names of the modules' classes stand in for a layer that was not recorded.
CREATE OR REPLACE TEMP MACRO classes(marker) AS
nullif(array_to_string(regexp_extract_all(marker, 'nn\.Module\.([^/:]+)\.forward', 1), '.'), '');

-- Each kernel with the innermost range at its launch and with its layer, or with nulls. Both are found
-- by going outward: a launch may be a call of the runtime, and only a module's range names a layer.
CREATE OR REPLACE TEMP VIEW owned_kernels AS
WITH RECURSIVE outward AS (
    SELECT DISTINCT process, id, id AS next, NULL::BIGINT AS owner_id, NULL::VARCHAR AS layer
    FROM (SELECT process, unnest([launch, replayed_in]) AS id FROM stored('kernels-*'))
    UNION ALL
    SELECT process, outward.id,
        -- A backward node without its forward operator has no layer.
        if((details ->> 'unpaired') IS NULL, parent, 0),
        coalesce(owner_id, if(kind IN ('range', 'start_stop'), ranges.id, NULL)),
        coalesce(outward.layer, ranges.layer)
    FROM outward JOIN ranges USING (process)
    WHERE next <> 0 AND ranges.id = next AND (owner_id IS NULL OR outward.layer IS NULL)
), found AS (
    SELECT process, id, max(owner_id) AS owner_id, max(layer) AS layer FROM outward GROUP BY ALL
)
SELECT kernels.*, launcher.owner_id, ranges.name AS owner, marker,
    coalesce(nullif(launcher.layer, ''), classes(marker), nullif(replay.layer, '')) AS layer, details
FROM kernels
JOIN found AS launcher ON launcher.process = kernels.process AND launcher.id = launch
JOIN found AS replay ON replay.process = kernels.process AND replay.id = replayed_in
LEFT JOIN ranges ON ranges.process = kernels.process AND ranges.id = launcher.owner_id;
