# Everything that needs no GPU. It runs on hosted runners only, so it is safe for any pull request.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CARGO_TERM_COLOR: always

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt && rustup default 1.100
      - run: cargo fmt --all --check
      - run: cargo clippy --workspace --all-targets --locked -- -D warnings
      - run: cargo doc --workspace --no-deps --lib --locked
        env:
          RUSTDOCFLAGS: -D warnings
      - uses: mamba-org/setup-micromamba@v2
      - name: Check the workflows
        run: |
          micromamba create --yes --prefix "$RUNNER_TEMP/tools" --channel conda-forge actionlint shellcheck
          PATH="$RUNNER_TEMP/tools/bin:$PATH" actionlint

  mock:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.100 --profile minimal && rustup default 1.100
      - run: cargo xtask test --report reports
      - run: cargo xtask mutants
      - name: Test the binding checker, and --ssh on loopback
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends openssh-server
          cargo test --package xtask --package xtask-bindgen -- --include-ignored
      - name: Exchange tensors with NumPy
        run: |
          python3 -m venv "$RUNNER_TEMP/numpy"
          "$RUNNER_TEMP/numpy/bin/pip" install 'numpy>=2.1'
          cargo build --workspace --example dlpack
          PYTHON="$RUNNER_TEMP/numpy/bin/python" cargo test --workspace --test examples -- --ignored dlpack::
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('reports/summary.md') != '' }}
        run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-mock
          path: reports

  candle:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt && rustup default 1.100
      - run: .ci/candle --all

  rocm-without-a-gpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.100 --profile minimal --component clippy && rustup default 1.100
      - run: .ci/rocm

  platforms:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.100 --profile minimal && rustup default 1.100
      - run: rustup target add x86_64-pc-windows-msvc aarch64-apple-darwin aarch64-unknown-linux-gnu
      - run: .ci/platforms --require-all

  releases:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install 1.100 --profile minimal && rustup default 1.100
      - run: .ci/releases
