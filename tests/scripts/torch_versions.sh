#!/usr/bin/env bash
# Judges 100 cases on the CPU under each given torch: by default the oldest that optrace supports,
# the one that it is developed on, and the newest on PyPI. Each takes about 5 GB under target/.
set -euo pipefail
cd "$(dirname "$0")/../.."

(($#)) || set -- 2.6.0 2.11.0 newest
harness=${OPTRACE_COVERAGE:-}
if [[ -z $harness ]]; then
    cargo build --locked --bins
    harness=target/debug/optrace-coverage
fi
status=0
for version; do
    folder=target/torch/$version
    wanted=torch==$version
    [[ $version != newest ]] || wanted=torch
    [[ -x $folder/bin/pip ]] || python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet --upgrade --no-cache-dir "$wanted" numpy
    "$folder/bin/python" -c 'import torch; print("torch", torch.__version__)'
    "$harness" --python "$folder/bin/python" --device cpu --coverage-seed 7 --coverage-n 100 |
        grep -E '^(FAIL|Summary)' || status=1
done
exit $status
