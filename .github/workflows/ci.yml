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
    # The tests install Debian's packages, and make namespaces and containers of their own.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - run: rustup component add clippy rustfmt
      - name: Allow user namespaces, which the host's Ubuntu keeps from plain users
        run: echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - name: Run the checks as root, since some need two users
        run: |
          chown -R root: .
          PATH="$RUNNER_TEMP/bin:$PATH" .ci/run
