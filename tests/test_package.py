"""The package as a whole: its surface, its imports and its memory."""

import ast
import gc
import sys
import weakref
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest

import componentvec as cv

PACKAGE = Path(cv.__file__).parent


def test_the_public_names():
    expected = """Axis ComponentList ComponentMatrix ComponentVector Struct differential_evolution
        flat_function flat_rhs full getaxis getdata is_available least_squares load minimize pack
        plot replace root save solve_ivp to_frame zeros zeros_like""".split()
    assert cv.__all__ == expected == [n for n in dir(cv) if n[0] != "_" and n != "torch"]
    assert all(callable(getattr(cv, name)) and getattr(cv, name).__doc__ for name in expected)
    public = [name for name in dir(cv.Axis) if name[0] != "_"]
    assert public == ["indices", "keys", "labels", "record_dtype", "shapes", "size", "slice"]


def test_importing_loads_only_numpy(python):
    code = """
        import sys, numpy
        before = set(sys.modules)
        import componentvec as cv
        repr(cv.ComponentVector(a=1) + 1)
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(loaded - sys.stdlib_module_names)
    """
    assert python(code).strip() == "{'componentvec'}"


def test_a_missing_library_names_its_extra(python):
    code = """
        import sys
        libraries = "torch cupy jax safetensors pandas matplotlib tqdm"
        sys.modules.update(dict.fromkeys(libraries.split()))
        import componentvec as cv
        x = cv.ComponentVector(a=1)
        assert not cv.is_available("torch")
        for attempt in (
            lambda: cv.torch, lambda: x.to("cuda"), lambda: x.to(backend="jax"),
            lambda: cv.save("x.safetensors", x), lambda: cv.to_frame(x), lambda: cv.plot(x),
            lambda: cv.minimize(sum, x, progress=True),
        ):
            try:
                attempt()
            except ImportError as error:
                print(str(error).split()[-1])
    """
    extras = "torch cuda13 jax safetensors pandas plot progress".split()
    assert python(code).split() == [f"componentvec[{extra}]" for extra in extras]


def test_imports_run_one_way():
    imports = {}
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE).with_suffix("").parts
        imports[parts[:-1] if parts[-1] == "__init__" else parts] = {
            (*parts[: len(parts) - node.level], *name.split("."))
            for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
            if isinstance(node, ast.ImportFrom) and node.level
            for name in ([node.module] if node.module else [alias.name for alias in node.names])
        }
    order = list(TopologicalSorter(imports).static_order())  # raises on a cycle
    layers = [("_axis",), ("_backends",), ("_vector",), ("_matrix",), ("_solvers", "ivp")]
    assert all(layer in order for layer in layers)
    assert ("_matrix",) not in imports["_vector",]


def test_dropping_a_vector_frees_its_buffer_at_once(lib):
    if lib.label == "cupy":
        pytest.skip("the stand-in covers this; a CuPy array may not take a weak reference")
    gc.disable()
    try:
        x = lib.vector(k=1, g={"v": [1, 2]}, items=[{"m": 1}] * 2)
        if lib.name == "torch":
            x.data.requires_grad_()
        views = [x.g.v, x.items.m, x.items[0].m, x.k, x.copy, repr(x)]
        if lib.mutable:
            x.k = x.items[0].m = 2.0
        buffer = weakref.ref(x.data)
        del x, views
        assert buffer() is None
    finally:
        gc.enable()


def test_throwaway_layouts_do_not_pile_up():
    def churn(start, stop):
        for i in range(start, stop):
            assert cv.ComponentVector({f"g{i}": {"v": ones}})[f"g{i}"].v.size == 2
        gc.collect()
        return sys.getallocatedblocks()

    ones = np.ones(2)
    early = churn(0, 1000)
    assert churn(1000, 100_000) - early < 1000
