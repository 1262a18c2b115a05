#!/usr/bin/env bash
# A full sweep as a Slurm job array, and its merge. DIR is a new folder that all nodes share, and
# optrace-coverage must be on PATH. Further arguments go to optrace-coverage, and DEVICE can name
# another device than cuda.
#
#   array=$(sbatch --parsable --array=1-4 --gpus=1 .ci/sweep.sbatch shard DIR)
#   sbatch --dependency="afterany:$array" .ci/sweep.sbatch merge DIR --baseline FILE --require-ship
#
#SBATCH --job-name=optrace-coverage
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=30
# Early enough for the harness to write its reports.
#SBATCH --signal=B:TERM@60
set -euo pipefail

step=${1:?give shard or merge}
out=${2:?give a folder for the reports}
shift 2

case $step in
shard)
    index=${SLURM_ARRAY_TASK_ID:?submit this with --array=1-N}
    # All tasks of an array have its id, and so one seed. A task that is submitted again by itself
    # needs COVERAGE_SEED and SHARDS as they were.
    exec optrace-coverage --coverage-all --device "${DEVICE:-cuda}" \
        --coverage-seed "${COVERAGE_SEED:-$SLURM_ARRAY_JOB_ID}" \
        --shard "$index/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" \
        --report-json "$out/shard-$index.json" "$@"
    ;;
merge)
    exec optrace-coverage --report-json "$out/report.json" --junit "$out/report.xml" \
        --report-html "$out/report.html" "$@" --merge "$out"/shard-*.json
    ;;
*)
    echo "$0: the step is shard or merge, not $step" >&2
    exit 2
    ;;
esac
