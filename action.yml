# Runs the harness as a step of any workflow. See docs/gate.md.
name: optrace coverage
description: Check a PyTorch profiler against torch.profiler, and write the reports and a summary

inputs:
  args:
    description: Flags of optrace-coverage, split as a shell would, with nothing expanded
    default: ""
  programs:
    description: A folder with optrace and optrace-coverage. Without it, cargo builds both from this action's source
    default: ""
  merge:
    description: A folder with the JSON reports of all shards, to join instead of running cases
    default: ""
  report:
    description: The path of the reports, to which .json, .xml and .html are added
    default: reports/coverage
  fail:
    description: Whether a status other than 0 fails the step. Wrong flags, and a run without a report, always do
    default: "true"

outputs:
  status:
    description: The exit status of optrace-coverage
    value: ${{ steps.run.outputs.status }}

runs:
  using: composite
  steps:
    - name: Build optrace
      if: inputs.programs == ''
      shell: bash
      run: cargo install --locked --force --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/optrace"
    - name: Run the harness
      id: run
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        PROGRAMS: ${{ inputs.programs || format('{0}/optrace/bin', runner.temp) }}
        MERGE: ${{ inputs.merge }}
        REPORT: ${{ inputs.report }}
        FAIL: ${{ inputs.fail }}
      run: bash "$GITHUB_ACTION_PATH/.github/run-harness.sh"
