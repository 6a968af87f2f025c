"""The package as a whole: what importing it does, and its memory."""

import gc
import inspect
import os
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import componentvec as cv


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


def test_the_accelerator_is_built_and_can_be_turned_off(python, monkeypatch):
    off = os.environ.get("COMPONENTVEC_NO_EXTENSIONS") == "1"
    if "CI" in os.environ:  # elsewhere, there may be no compiler
        assert cv.accelerated is not off
    monkeypatch.setenv("COMPONENTVEC_NO_EXTENSIONS", "1")
    assert python("import componentvec; print(componentvec.accelerated)").strip() == "False"


def test_no_hook_outlasts_its_use(python):
    pytest.importorskip("jax")
    pytest.importorskip("torch")
    python("""
        import sys, componentvec as cv
        ours = lambda: [f for f in sys.meta_path if "componentvec" in type(f).__module__]
        assert ours()
        import jax
        assert not ours() and "exec_module" not in vars(jax.__loader__)
        assert len(jax.tree.leaves(cv.ComponentVector(a=1, b=2))[0]) == 2

        import torch, componentvec.torch as cvt
        from torch.optim.optimizer import _global_optimizer_pre_hooks as hooks
        assert not hooks
        cvt.bind(torch.nn.Linear(1, 1)), cvt.bind(torch.nn.Linear(1, 1))
        assert len(hooks) == 1
    """)


def test_a_large_axis_is_not_kept():
    axis = weakref.ref(cv.Axis({f"w{i}": () for i in range(5000)}))
    assert axis() is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_fork_while_another_thread_builds_axes(python):
    python("""
        import itertools, os, signal, threading, componentvec as cv
        def build():
            for i in itertools.count():
                cv.Axis({f"n{i}_{j}": () for j in range(3000)})
        threading.Thread(target=build, daemon=True).start()
        for i in range(40):
            if (child := os.fork()) == 0:
                signal.alarm(10)
                os._exit(cv.Axis(child=i).size != i)
            assert os.waitpid(child, 0)[1] == 0
    """)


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


@pytest.mark.parametrize("name", "Axis ComponentVector ComponentList ComponentMatrix Space".split())
def test_inspect_shows_the_true_source(name):
    method = next(m for m in vars(getattr(cv, name)).values() if inspect.isfunction(m))
    assert f"def {method.__name__}(" in inspect.getsource(method)
    assert inspect.getsource(cv) == Path(cv.__file__).read_text("utf-8")
