name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - name: Install the oldest Rust that is supported
        run: |
          rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt
          rustup default 1.95.0
      - name: Allow user namespaces, which Ubuntu keeps from plain users
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the checks as root, since some need two users
        run: |
          sudo chown -R root: .
          sudo env PATH="$RUNNER_TEMP/bin:$PATH" RUSTUP_HOME="$HOME/.rustup" .ci/run
