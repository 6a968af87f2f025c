name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      gpu:
        description: Run the tests and benchmarks on a GPU
        type: boolean
      wheels:
        description: Build wheels
        type: boolean

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      # PyPI's own build of PyTorch brings gigabytes of CUDA.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last one becomes python3.
          python-version: |
            3.13
            3.11
      - run: .ci/run

  gpu:
    if: inputs.gpu
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - name: Install, and insist that every library finds the GPU
        run: |
          python3 -m venv .venv
          .venv/bin/pip install --editable ".[dev]" "jax[cuda12]"
          for library in cupy torch jax; do
            .venv/bin/python -c "import componentvec as cv; assert cv.is_available('$library', 'cuda')"
          done
      - run: scripts/test -q
      - run: .venv/bin/python -m benchmarks models construction

  wheels:
    if: inputs.wheels
    strategy:
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pipx run cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
