"""An ensemble on a CUDA device. The stand-in for CuPy runs the same kernel on the host."""

import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter

import numpy as np
import pytest
from ensemble_models import START, YEARS, blowing_up, column, predation, rates, release
from nvrtc_compiler import compile_with_nvrtc
from scipy.special import erf

import componentvec as cv
from benchmarks import pollu
from componentvec._ode.compiled import kernel
from componentvec._ode.compiled.source import source

pytestmark = pytest.mark.slow
TIGHT = {"engine": "casadi", "compile": True, "rtol": 1e-9, "atol": 1e-12}


@pytest.fixture
def gpu(cuda):
    if cuda.label == "cupy-stand-in" and (sys.platform != "linux" or not shutil.which("g++")):
        pytest.skip("no g++ here")
    if cuda.name == "torch" and not cv.is_available("cupy"):
        pytest.skip("no cupy on cuda:0 here")
    return cuda


def check_against_the_host(gpu, fun, span, start, args, rtol=1e-6, **options):
    def home(x):
        return x.to("cpu", backend="numpy") if isinstance(x, cv.ComponentVector) else x

    options = {"t_eval": YEARS, **TIGHT, **options}
    found = cv.solve_ensemble(fun, span, start, args=args, **options)
    expected = cv.solve_ensemble(fun, span, home(start), args=tuple(map(home, args)), **options)
    gpu.check(found.u, expected.u.data, rtol=rtol)
    np.testing.assert_array_equal(gpu.host(found.success), expected.success, strict=True)
    return found


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_each_precision(gpu, dtype):
    p = rates(70).to(dtype=dtype, **gpu.options)
    rtol = max(1e-6, np.finfo(dtype).eps)
    found = check_against_the_host(gpu, predation, (0, 10), START, (p,), rtol)
    assert gpu.host(found.u).dtype == dtype


@pytest.mark.parametrize(
    "options",
    [
        {"jumps": {0: {"hare": 1}, 4: {"lynx": 2}, 4.5: {}, 10: {"hare": 3}}},
        {"jumps": {3 * 0.1: {"lynx": 1}, 0.3: {"lynx": 2}}, "t_eval": [0.3, 2, 2, 7]},
        {"span": (10, 0), "t_eval": [9, 9, 1]},
        {"t_eval": []},
        {"jumps": {2: release}},
        {"t_eval": [[1, 1, 4], [], [9]], "jumps": [{1: {"hare": 1}, 5: {}}, {2: {}}, {}]},
        {"atol": {"lynx": 1e-11, "hare": 1e-9}, "max_step": 0.3},
    ],
    ids=["doses", "rounded", "backward", "no times", "function", "own", "options"],
)
def test_times_and_jumps(gpu, options):
    options = {"span": (0, 10), **options}
    check_against_the_host(
        gpu, predation, start=START, args=(rates(3).to(**gpu.options),), **options
    )


def test_a_short_infusion_and_max_step(gpu):
    def infusion(t, u, p):
        return {"c": np.where((t > 5) & (t < 5.1), 10, 0) - p.k * u.c}

    p = column("k", [0.1]).to(**gpu.options)
    for options in ({"jumps": {5: {}, 5.1: {}}}, {"max_step": 0.05}):
        found = cv.solve_ensemble(
            infusion, (0, 10), {"c": 0}, t_eval=[10], args=(p,), **TIGHT, **options
        )
        gpu.check(found.u.c, [[100 * (np.exp(-0.49) - np.exp(-0.5))]], rtol=1e-6)


@pytest.mark.parametrize("way", [1, -1])
def test_the_defaults_suit_each_member(gpu, way):
    def fun(t, u, p):
        on = (way * t > p.begin) & (way * t < p.begin + 1e-4)
        return {"T": 0, "c": way * (p.rate * on - 0.1 * u.c), "n": way * 0.4 * (way * t - 12) * u.n}

    p = cv.pack({"begin": [0, 4, 23], "rate": [1e-12, 1, 1e12]}, cv.Axis(begin=(), rate=()))
    found = cv.solve_ensemble(
        fun, (0, 24 * way), {"T": 300, "c": 0, "n": 1e-9}, t_eval=[24 * way],
        args=(p.to(**gpu.options),), engine="casadi",
    )  # fmt: skip
    expected = 10 * p.rate * np.expm1(1e-5) * np.exp(-0.1 * (24 - p.begin))
    gpu.check(found.u.c[:, 0], expected, rtol=1e-5)
    gpu.check(found.u.n[:, 0], [1e-9] * 3, rtol=1e-5)


@pytest.mark.parametrize(("method", "end"), [(None, 2), ("Rosenbrock", 2), ("RK45", np.nan)])
def test_a_stiff_member_is_solved_or_soon_fails(gpu, method, end):
    args = (column("k", [1, 1e12]).to(**gpu.options),)
    found = cv.solve_ensemble(
        lambda t, u, p: p.k * (2 - u), (0, 1), {"x": 1}, t_eval=[1], args=args, engine="casadi",
        method=method,
    )  # fmt: skip
    gpu.check(found.u.x[:, 0], [2 - np.exp(-1), end], rtol=1e-6)


@pytest.mark.parametrize("method", [None, "Rosenbrock"])
def test_pollu(gpu, method):
    p = (pollu.RATES * np.array([[1], [1.1]])).to(**gpu.options)
    options = {"t_eval": [60], "inplace": True, "method": method, "atol": None}
    found = check_against_the_host(gpu, pollu.kinetics, (0, 60), pollu.START, (p,), **options)
    gpu.check(found.u.y1[0], [pollu.PUBLISHED_Y1], rtol=1e-7)


def test_a_compiled_solver_is_one_launch_and_needs_no_c_compiler(gpu, monkeypatch):
    p, options = rates(3), {"t_eval": [[1, 2], [], [3]], "jumps": [{1: release}, {}, {2: {}}]}
    expected = cv.compile_ivp(predation, (0, 9), START, args=(p,), **options)(START, p).data
    monkeypatch.setenv("CC", "no-such-compiler")
    solve = cv.compile_ivp(predation, (0, 9), START, args=(p.to(**gpu.options),), **options)
    gpu.check(solve(START, p.to(**gpu.options)), expected, rtol=1e-7)
    gpu.check(solve(gpu.vector(START), p), expected, rtol=1e-7)


def test_broadcast_and_strided_inputs(gpu):
    def scaled(t, u, factor, p, shared, on_host):
        return cv.pack(predation(t, u, p)) * (factor * shared.m * on_host.m)

    wide = gpu.array(np.repeat(rates(6).data, 2, axis=1))
    p = cv.ComponentVector(wide[::2, ::2], rates().axis)
    starts = cv.ComponentVector(
        gpu.array([[[35, 4]], [[20, 9]]], "float32"), cv.Axis(hare=(), lynx=())
    )
    args = (0.5, p, gpu.vector(m=4), cv.ComponentVector(m=0.25))
    found = check_against_the_host(gpu, scaled, (0, 10), starts, args)
    assert found.u.shape == (2, 3, 6, 2)
    check_against_the_host(gpu, scaled, (0, 10), starts[0, 0], args)


@pytest.mark.filterwarnings("ignore:solve_ensemble")  # the host's
def test_members_that_fail(gpu):
    starts = column("x", [1, 1, np.nan, 1, 1]).to(**gpu.options)
    p = column("k", [0.1, 1, 0.1, 0.2, 0.4]).to(**gpu.options)
    found = check_against_the_host(gpu, blowing_up, (0, 3), starts, (p,), t_eval=[0, 0.5, 2])
    assert gpu.host(found.success).tolist() == [True, False, False, True, False]


@pytest.mark.filterwarnings("ignore:solve_ensemble")
@pytest.mark.parametrize("max_nfev", [None, 3000])
def test_a_member_that_needs_many_steps(gpu, max_nfev):
    def forced(t, u, p):
        return {"x": -p.k * (u.x - np.sin(t))}

    args, options = (column("k", [1, 1e4, 2]).to(**gpu.options),), {"max_nfev": max_nfev}
    options["method"] = "RK45"
    found = check_against_the_host(gpu, forced, (0, 2), {"x": 0}, args, t_eval=[1e-3, 2], **options)
    assert gpu.host(found.success).tolist() == [True, max_nfev is None, True]


@pytest.mark.parametrize("batch", [(0,), (2, 0), ()])
def test_an_empty_batch_and_none(gpu, batch):
    args = (rates(*batch).to(**gpu.options),)
    check_against_the_host(gpu, predation, (0, 10), gpu.vector(START), args)


@pytest.mark.parametrize("count", [1, 300])
def test_it_is_one_launch_and_fetches_nothing(gpu, count):
    if gpu.label != "cupy-stand-in":
        pytest.skip("only the stand-in counts launches")
    start, p = gpu.vector(START) if count > 1 else START, rates(count).to(**gpu.options)
    gpu.module.transfers.clear()
    cv.solve_ensemble(predation, (0, 10), start, t_eval=YEARS, args=(p,), jumps={1: {}}, **TIGHT)
    assert gpu.module.transfers == {"launches": 1, "to device": 1}


def test_what_cannot_run_there_is_refused(gpu):
    def solve(fun=predation, start=START, **options):
        args = (rates(2).to(**gpu.options),)
        cv.solve_ensemble(fun, (0, 1), start, t_eval=[1], args=args, **TIGHT, **options)

    with pytest.raises(TypeError, match="(?s)cannot record.*vectors in args as symbols"):
        solve(jumps={0.5: lambda t, u, p: {"hare": max(u.hare, 1)}})
    with pytest.raises(TypeError, match="takes no executor"), ThreadPoolExecutor() as pool:
        solve(executor=pool)
    with pytest.raises(TypeError, match="(?s)cannot record.*vectors in args as symbols"):
        solve(lambda t, u, p: u if p.hare.birth > 0 else -u)
    with pytest.raises(TypeError, match="vectors in args as symbols"):
        solve(lambda t, u, p: u if type(p.hare.birth) is np.float64 else -u)
    with pytest.raises(TypeError, match="no complex"):
        solve(start={"z": 1j})
    with pytest.raises(ValueError, match="KiB on the GPU, and this card has room"):
        solve(lambda t, u, p: -u, {"field": np.ones(2000)})


def everything(t, u, p):
    functions = np.exp, np.log1p, np.expm1, np.tanh, np.arcsinh, np.sign, np.floor, abs, erf
    some = np.fmax(u.x, t) + np.hypot(u.x, p.k) + u.x % p.k + u.x**p.k + u.x**3 + (t > p.k)
    return {"x": np.maximum(some, np.arctan2(t, u.x)) + sum(f(u.x) for f in functions)}


MODELS = {
    "every operation": (everything, {"x": 1}, column("k", [1]), False),
    "POLLU": (pollu.kinetics, pollu.START, np.stack([pollu.RATES]), True),
    "a field": (
        lambda t, u, p: p.k * (u.v.mean() - u),
        {"v": np.ones(120)},
        column("k", [1]),
        False,
    ),
}


@pytest.mark.parametrize("card", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", MODELS)
def test_nvrtc_takes_the_kernel_and_its_frame_is_as_counted(stand_in, monkeypatch, name, card):
    (fun, start, p, inplace), sources = MODELS[name], []
    monkeypatch.setattr(kernel, "source", lambda *a: sources.append(source(*a)) or sources[0])
    monkeypatch.setattr(stand_in.module, "RawKernel", lambda *_: lambda *_: None)
    monkeypatch.setattr(kernel, "built", lambda make, *key: make(*key))
    options = {"args": (p.to(**stand_in.options),), "inplace": inplace, "engine": "casadi"}
    cv.solve_ensemble(fun, (0, 1), start, t_eval=[1], **options)
    text, frame = sources[0]
    ptx, log = compile_with_nvrtc(text, f"-arch={card}", "--ptxas-options=-v")
    # The callers of each function. With recursion, ptxas would declare too small a stack.
    bodies = re.findall(
        r"\.(?:func|entry) +(?:\([^)]*\) *)?(\w+)[^;{]*\{(.*?)\n\}", ptx.decode(), re.S
    )
    calls = {name: re.findall(r"call\.uni\s+(?:\(\w+\),\s+)?(\w+)", body) for name, body in bodies}
    assert len(calls["solve"]) > 0
    TopologicalSorter(calls).prepare()
    declared = sum(map(int, re.findall(r"(\d+) bytes stack frame", log)))
    assert frame / 2 < declared <= kernel.SPILLS * frame
