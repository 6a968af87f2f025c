"""Time componentvec beside hand-written code and its peers, and print Markdown tables."""

import argparse
import os
import platform
from importlib import import_module, metadata

SUITES = (
    "containers",
    "loops",
    "solvers",
    "fits",
    "standard",
    "engines",
    "device",
    "recorded",
    "gradients",
    "studies",
    "ensembles",
    "models",
    "construction",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}")
parser.add_argument("--quick", action="store_true", help="run everything briefly, as a check")
parser.add_argument("--plot", default="construction.png", help="where `construction` draws")
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"no suite called {unknown.pop()!r}")

installed = {d.name.lower(): d.version for d in metadata.distributions()}
libraries = """numpy scipy torch jax numba cyrk casadi lmfit iminuit diffrax heyoka optree
    tensordict transformers cupy-cuda12x cupy-cuda13x""".split()
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
print(", ".join(f"{name} {installed[name]}" for name in libraries if name in installed))

print("accelerator:", "on" if import_module("componentvec").accelerated else "off")

import_module("benchmarks.measure").Effort.quick = options.quick
for suite in options.suites or SUITES:
    print(f"\n## {suite}\n", flush=True)
    run = import_module(f"benchmarks.{suite}").run
    run(options.plot) if suite == "construction" else run()
