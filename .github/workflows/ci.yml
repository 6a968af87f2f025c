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
    timeout-minutes: 45
    env:
      # PyPI's own build of PyTorch brings gigabytes of CUDA.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          # The last one becomes python3.
          python-version: |
            3.15
            3.11
      - run: .ci/run

  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
        python: ["3.11", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --editable ".[test]"
      # The install succeeds even if the accelerator does not compile.
      - run: python -c "import componentvec; assert componentvec.accelerated"
      - run: python examples/lynx_hare.py
      - run: python -m pytest -q --numprocesses 2 -m "not slow"

  gpu:
    if: inputs.gpu
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - name: Install, and insist that every library finds the GPU
        run: |
          python3 -m venv .venv
          # `dev` has the CuPy for CUDA 12, and PyPI's PyTorch is built for CUDA 13.
          .venv/bin/pip install torch --index-url https://download.pytorch.org/whl/cu126
          .venv/bin/pip install --editable ".[dev,cuda12]" "jax[cuda12]"
          for library in cupy torch jax; do
            .venv/bin/python -c "import componentvec as cv; assert cv.is_available('$library', 'cuda')"
          done
      - run: scripts/test -q
      - run: .venv/bin/python -m benchmarks loops device ensembles models construction

  wheels:
    if: inputs.wheels
    strategy:
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: python -m pip install cibuildwheel
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
