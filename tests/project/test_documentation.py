"""Every example runs: those in the docstrings, in the manual, and in examples/."""

import doctest
import importlib
import inspect
import pydoc
import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

import componentvec as cv

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def check_docstring(thing):
    """Every public class, function and method has an example, and describes its parameters."""
    text = inspect.getdoc(thing)
    assert "\nExamples\n--------\n>>> " in text, thing
    described = " ".join(re.findall(r"^(\S[^:\n]*)", text.partition("Parameters\n")[2], re.M))
    if thing not in (cv.ComponentList, cv.Struct):
        for name in set(inspect.signature(thing).parameters) - {"self", "_declared"}:
            assert name in re.findall(r"\w+", described), (thing, name)
    for name in vars(thing) if isinstance(thing, type) else ():
        if name[0] != "_" and inspect.isfunction(getattr(thing, name)):
            check_docstring(getattr(thing, name))


def test_help_shows_nothing_private():
    for cls in (cv.ComponentVector, cv.ComponentMatrix, cv.ComponentList, cv.Struct):
        assert not re.search(r"componentvec\._|object object|= method", pydoc.render_doc(cls))


@pytest.mark.parametrize("module", ["componentvec", "componentvec.torch"])
def test_docstrings(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("torchdiffeq" if "torch" in module else "scipy")
    package = importlib.import_module(module)
    runner = doctest.DocTestRunner(optionflags=FLAGS)
    names = {"np": np, "cv": cv}
    if "torch" in module:
        torch = importlib.import_module("torch")
        names |= {"torch": torch, "nn": torch.nn, "cvt": package}
    for name in set(package.__all__) - {"accelerated"}:
        check_docstring(getattr(package, name))
        for test in doctest.DocTestFinder().find(getattr(package, name), name, False, names):
            needs = set(
                re.findall(r"(?:import|from) (\w+)", "".join(e.source for e in test.examples))
            )
            needs |= {"pandas"} if "frame" in name else set()
            if all(map(importlib.util.find_spec, needs)):
                assert not runner.run(test).failed, test.name
    assert runner.tries > 5


@pytest.mark.parametrize(
    "page", [pytest.param(p, id=p.name, marks=[slow] * p.name.startswith("guide")) for p in PAGES]
)
def test_manual(page, tmp_path, python):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    blocks = "\n".join(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL))
    assert "```python" not in text, "write examples as sessions, so that they run"
    for library in set(re.findall(r">>> (?:import|from) (\w+)", blocks)):
        pytest.importorskip(library)
    shutil.copy(ROOT / "docs/pelts.csv", tmp_path)
    (tmp_path / "page.txt").write_text(blocks, encoding="utf-8")
    # In `__main__`, as a reader would type them, so that declared classes can be pickled.
    python(f"""
        import doctest, sys
        sys.exit(doctest.testfile("page.txt", False, optionflags={FLAGS}, encoding="utf-8").failed)
    """)


def test_lynx_and_hare_match_hand_indexed_scipy(python):
    first, *rows = python(None, ROOT / "examples/lynx_hare.py").splitlines()
    estimates, errors = np.array([row.split()[1::2] for row in rows], float).T
    assert first == "sum of squares 594.7446"
    # From unweighted least squares in hand-indexed SciPy, with DOP853 at tolerances of 1e-11.
    expected = [0.481199, 0.0248318, 0.926018, 0.0275330, 34.9143, 3.86187]
    np.testing.assert_allclose(estimates, expected, rtol=2e-5)
    np.testing.assert_allclose(
        errors, [0.03509, 0.001638, 0.07311, 0.002093, 1.577, 0.5891], rtol=5e-4
    )


@pytest.mark.parametrize(
    ("script", "library", "expected"),
    [
        ("coupled", "scipy", "speed: 40"),
        ("reaction_diffusion", "scipy", "from 0.430 to 0.999"),
        ("doses", "scipy", "13 h: 3.1037"),
        ("derived", "scipy", "period       9.41 +- 0.10"),
        pytest.param("posterior", "emcee", "hare.birth  0.4", marks=slow),
        pytest.param("nuts", "numpyro", "hare.birth  0.4", marks=slow),
        pytest.param("study", "pandas", "60 subjects", marks=slow),
        ("cma_search", "cma", "frequency: 3"),
        pytest.param("network_lbfgs", "torch", "mean squared error", marks=slow),
        pytest.param("universal_torch", "torchdiffeq", "friction 0.2 ", marks=slow),
        pytest.param("universal_jax", "diffrax", "friction 0.20", marks=slow),
    ],
)
def test_examples(python, script, library, expected):
    if not importlib.util.find_spec(library):
        pytest.skip(f"no {library} here")
    assert expected in python(None, ROOT / f"examples/{script}.py")


@slow
def test_the_pytorch_example_trains_as_plain_code_does(python):
    pytest.importorskip("torchdiffeq")
    python(f"""
        import sys, torchdiffeq
        sys.path.insert(0, {str(ROOT / "examples")!r})
        from universal_torch import *
        p = cvt.parameters(net=net, friction=0)
        train([p.data], lambda: misfit(p), 3, 3)
        friction = torch.zeros((), device=device, requires_grad=True)
        def plain(t, y):
            return torch.cat([y[2:], net(y[:2, None])[:, 0] - friction * y[2:]])
        def loss():
            path = torchdiffeq.odeint(plain, start.data, times, method="rk4")
            return (path - observed.data).square().mean()
        train([*net.parameters(), friction], loss, 3, 3)
        torch.testing.assert_close(p.data, cvt.parameters(net=net, friction=friction).data)
    """)


@slow
def test_the_jax_example_trains_as_plain_code_does(python):
    pytest.importorskip("diffrax")
    python(f"""
        import sys
        sys.path.insert(0, {str(ROOT / "examples")!r})
        from universal_jax import *
        arrays, static = eqx.partition(net, eqx.is_array)
        def plain(t, y, p):
            force = jax.vmap(eqx.combine(p[0], static))(y[:2])
            return jnp.concatenate([y[2:], force - p[1] * y[2:]])
        def loss(p):
            return jnp.mean((solve(plain, start.data, p) - observed.data) ** 2)
        p, q = cv.ComponentVector(net=cv.from_pytree(net), friction=0), (arrays, jnp.zeros(()))
        for optimizer in (optax.adam(0.05), optax.lbfgs()):
            p, q = train(p, misfit, optimizer, 3), train(q, loss, optimizer, 3)
        assert p.friction != 0 and jnp.allclose(p.data, cv.from_pytree(q).data)
    """)


@slow
def test_executors_give_the_serial_results(python):
    pytest.importorskip("dask.distributed")
    script = ROOT / "examples/parallel_fits.py"
    serial = python(None, script, "serial")
    assert "594.74" in serial
    assert python(None, script) == python(None, script, "dask") == serial


@slow
def test_the_torchrun_example(python, loopback):
    pytest.importorskip("torch")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    script = ROOT / "examples/data_parallel.py"
    assert "2 processes" in python(None, "-m", "torch.distributed.run", *options, script)


def test_the_manual_lists_every_public_name_and_pointwise_function():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert not [name for name in cv.__all__ if f"componentvec.{name}" not in reference]
    pytest.importorskip("torch")
    cvt = importlib.import_module("componentvec.torch")
    assert not [name for name in cvt.__all__ if f"componentvec.torch.{name}" not in reference]
    from componentvec._backends.torch.functions import POINTWISE

    listed = (ROOT / "docs/pytorch.md").read_text(encoding="utf-8").rpartition(":\n")[2]
    assert set(re.findall(r"`(\w+)`", listed)) == POINTWISE
