# The conformance suite on self-hosted GPU runners; docs/hardware-ci.md says how to add one.
# No trigger here may be one that a pull request can fire.
name: Hardware

on:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:
    inputs:
      profile:
        description: How thorough to be
        type: choice
        options: [quick, full, soak]
        default: full
      seed:
        description: The seed of a run to repeat
        type: string

permissions:
  contents: read

env:
  CARGO_TERM_COLOR: always

jobs:
  suite:
    # A JSON list such as ["rocm", "cuda"]. Where it is unset, as in a fork, nothing is queued.
    if: vars.GPU_BACKENDS != ''
    strategy:
      fail-fast: false
      matrix:
        backend: ${{ fromJSON(vars.GPU_BACKENDS) }}
    runs-on:
      group: gpu
      labels: [self-hosted, linux, "${{ matrix.backend }}"]
    timeout-minutes: 360
    env:
      BACKEND: ${{ matrix.backend }}
      PROFILE: ${{ inputs.profile || (github.event_name == 'schedule' && 'soak' || 'full') }}
      SEED: ${{ inputs.seed || format('{0}{1}', github.run_id, github.run_attempt) }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: cargo run --release --locked --package corral-cli -- info
      - name: Show the seed
        run: echo "::notice title=Seed::$SEED"
      - run: cargo xtask test --release --backend "$BACKEND" --profile "$PROFILE" --seed "$SEED" --report reports
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('reports/summary.md') != '' }}
        run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.backend }}
          path: reports
