# A full sweep in shards, on self-hosted runners with the label `gpu`. They need an NVIDIA GPU,
# Python 3.10 or later and a C++ compiler, and must all have the same GPU, driver and Python.
name: Nightly GPU sweep

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
  workflow_call:
    inputs:
      require-ship:
        description: Fail unless the release verdict is ship
        type: boolean
        default: false

permissions:
  contents: read

env:
  COVERAGE_SEED: ${{ github.run_number }}

jobs:
  # Built once: the merge refuses shards whose profilers have different hashes.
  build:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked --path . --root programs
      - uses: actions/upload-artifact@v4
        with:
          name: programs
          path: programs/bin
          overwrite: true

  shard:
    needs: build
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        index: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: programs
          path: ${{ runner.temp }}/bin
      # The merge decides, as only it applies the waivers. This job fails if it has no report.
      - name: Run one shard
        id: shard
        uses: ./
        with:
          programs: ${{ runner.temp }}/bin
          args: >-
            --coverage-all --device cuda --shard ${{ matrix.index }}/${{ strategy.job-total }}
            --keep '${{ runner.temp }}/kept'
          report: ${{ runner.temp }}/shard-${{ matrix.index }}
          fail: "false"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.index }}
          path: ${{ runner.temp }}/shard-*.json
          overwrite: true
      - name: Keep the traces of a shard that did not pass
        uses: actions/upload-artifact@v4
        if: always() && steps.shard.outputs.status != '0'
        with:
          name: traces-${{ matrix.index }}
          path: ${{ runner.temp }}/kept
          if-no-files-found: ignore
          overwrite: true

  self-test:
    needs: build
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: programs
          path: ${{ runner.temp }}/bin
      - uses: ./
        with:
          programs: ${{ runner.temp }}/bin
          args: --self-test --device cuda

  merge:
    needs: [build, shard]
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: programs
          path: bin
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
          merge-multiple: true
      - name: Merge, and compare with the baseline
        uses: ./
        with:
          programs: bin
          args: --baseline golden/baseline-cuda.toml ${{ inputs.require-ship && '--require-ship' || '' }}
          merge: shards
          report: reports/cuda
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports-cuda
          path: reports
          overwrite: true
