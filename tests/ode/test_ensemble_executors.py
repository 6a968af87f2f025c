"""An ensemble on threads, on processes and on a cluster."""

import multiprocessing
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from ensemble_models import START, YEARS, blowing_up, column, predation, raising, rates, release

import componentvec as cv
from componentvec._ode.ensembles import spreading

slow = pytest.mark.slow


@contextmanager
def cluster():
    distributed = pytest.importorskip("dask.distributed")
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", **options) as client:
        yield client.get_executor()


EXECUTORS = {
    "threads": lambda: ThreadPoolExecutor(2),
    "processes": lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn")),
    "dask": cluster,
}


@pytest.fixture(
    scope="module",
    params=["threads", pytest.param("processes", marks=slow), pytest.param("dask", marks=slow)],
)
def executor(request):
    with EXECUTORS[request.param]() as made:
        yield made


@pytest.mark.parametrize(
    "engine", ["scipy", "odeint", "cyrk", "casadi", pytest.param("compiled", marks=slow)]
)
def test_every_executor_gives_the_serial_members(executor, engine):
    pytest.importorskip({"cyrk": "CyRK", "scipy": "scipy", "odeint": "scipy"}.get(engine, "casadi"))
    options = {"engine": "casadi", "compile": True} if engine == "compiled" else {"engine": engine}
    options |= {"t_eval": YEARS, "args": (rates(2, 70),), "jumps": {3: release}}
    serial = cv.solve_ensemble(predation, (0, 10), START, **options)
    spread = cv.solve_ensemble(predation, (0, 10), START, executor=executor, **options)
    np.testing.assert_array_equal(spread.u.data, serial.u.data)
    assert spread.success.all()


def test_failures_are_counted_once(executor):
    options = {"t_eval": [2], "args": (column("k", [0, 0, 1, 0, 1]),), "executor": executor}
    with pytest.warns(RuntimeWarning, match="2 of 5 members failed. The first is member 2") as got:
        found = cv.solve_ensemble(blowing_up, (0, 2), {"x": 1}, **options)
    assert len(got) == 1
    np.testing.assert_array_equal(found.u.x[:, 0], [1, 1, np.nan, 1, np.nan])


class Watched(ThreadPoolExecutor):
    def __init__(self):
        super().__init__(2)
        self.futures, self.most = [], 0

    def submit(self, *args):
        self.futures.append(super().submit(*args))
        self.most = max(self.most, sum(not future.done() for future in self.futures))
        return self.futures[-1]


def test_a_workers_exception_reaches_the_caller(executor):
    args = (column("k", range(500)), ArithmeticError)
    with pytest.raises(ArithmeticError, match="as asked") as caught:
        cv.solve_ensemble(raising, (0, 1), START, t_eval=[1], args=args, executor=executor)
    assert "solve_ensemble: this came from member 7" in caught.value.__notes__
    assert executor.submit(abs, -1).result(timeout=60) == 1


@pytest.mark.parametrize("error", [ArithmeticError, KeyboardInterrupt])
def test_an_exception_leaves_nothing_running(error):
    args = (column("k", range(500)), error)
    with Watched() as pool:
        with pytest.raises(error):
            cv.solve_ensemble(raising, (0, 1), START, t_eval=[1], args=args, executor=pool)
        assert all(future.done() for future in pool.futures)
    assert sum(future.cancelled() for future in pool.futures) > len(pool.futures) / 2


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_ctrl_c_leaves_nothing_running(python):
    python(f"""
        import sys; sys.path[:0] = {sys.path!r}
        from ode.test_ensemble_executors import interrupted
        interrupted()
    """)


def interrupted():
    def fun(t, u, p):
        if p.k == 8 and t == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.001)
        return -u

    signal.signal(signal.SIGINT, signal.default_int_handler)
    args = (column("k", range(500)),)
    with Watched() as pool:
        with pytest.raises(KeyboardInterrupt):
            cv.solve_ensemble(fun, (0, 1), START, t_eval=[1], args=args, executor=pool)
        assert all(future.done() for future in pool.futures)
    assert any(future.cancelled() for future in pool.futures)


def test_an_executor_holds_only_so_many_chunks(monkeypatch):
    monkeypatch.setattr(spreading, "_IN_FLIGHT", 3)
    args = (column("k", range(8, 28)), None)
    with Watched() as pool:
        found = cv.solve_ensemble(raising, (0, 1), START, t_eval=[1], args=args, executor=pool)
    assert (pool.most, len(pool.futures)) == (3, 20)
    assert np.ptp(found.u.hare) == 0


def test_the_bar_counts_members(executor, capsys):
    pytest.importorskip("tqdm")
    options = {"t_eval": [1], "args": (rates(3, 50),), "executor": executor, "progress": True}
    cv.solve_ensemble(predation, (0, 1), START, **options)
    assert "150/150" in capsys.readouterr().err


SCRIPT = """
import multiprocessing, os
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
import numpy as np
import componentvec as cv

RATE = 1

def decay(t, u, p):
    return -RATE * p.k * u

def dying(t, u, p):
    return os._exit(1) if p.k > 1.1 else -u

if __name__ == "__main__":
    RATE, p = 2, cv.pack({"k": np.linspace(1, 2, 20_000)}, cv.Axis(k=()))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for fun, some in (decay, p[:4]), (dying, p):
            try:
                cv.solve_ensemble(fun, (0, 1), {"x": 1}, t_eval=[1], args=(some,), executor=pool)
            except (BrokenExecutor, RuntimeError) as error:
                print(error)
"""


@slow
def test_workers_that_lack_a_global_or_are_killed(python, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    lacking, killed = python(None, "script.py").splitlines()
    assert "reads a global that the workers lack" in lacking
    assert "terminated abruptly" in killed
