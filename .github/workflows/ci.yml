name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - name: Make room for several CUDA builds of torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.11
            3.12
            3.13
      - name: Keep the compiled physics kernels
        uses: actions/cache@v4
        with:
          path: ~/.cache/warp
          key: warp-${{ hashFiles('pyproject.toml') }}
      - run: bash .ci/run
