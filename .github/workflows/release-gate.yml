# Green only if full sweeps on the CPU and on a GPU both say ship, and the self-test passes.
name: Release gate

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked --path .
      - run: optrace-coverage --self-test --device cpu
      - run: >-
          optrace-coverage --coverage-all --device cpu
          --baseline golden/baseline-cpu.toml --require-ship
          --report-json reports/cpu.json --junit reports/cpu.xml --report-html reports/cpu.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports-cpu
          path: reports
          overwrite: true

  gpu:
    uses: ./.github/workflows/nightly-gpu.yml
    with:
      require-ship: true
