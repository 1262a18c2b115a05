#!/bin/bash
# The step of action.yml that runs the harness. That file describes the variables.
set -euo pipefail

# An artifact loses its permissions.
for program in "$PROGRAMS"/optrace{,-coverage}; do
    [ -x "$program" ] || chmod +x "$program"
done
words=$(xargs --no-run-if-empty printf '%s\n' <<<"$ARGS")
flags=()
[ -z "$words" ] || mapfile -t flags <<<"$words"
flags+=(--report-json "$REPORT.json" --junit "$REPORT.xml" --report-html "$REPORT.html")
[ -z "$MERGE" ] || flags+=(--merge "$MERGE"/*.json)

status=0
"$PROGRAMS/optrace-coverage" "${flags[@]}" || status=$?
echo "status=$status" >>"$GITHUB_OUTPUT"
if [ "$FAIL" != false ] || [ "$status" = 2 ] || [ ! -s "$REPORT.json" ]; then
    exit "$status"
fi
