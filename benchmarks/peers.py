"""A problem, for the fastest other solvers that we know. Each takes a tolerance."""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from componentvec import ComponentVector

from .problems import AXON, Problem


def on_jax(problem: Problem, adjoint: Any = None) -> Callable[[Any, Any], Any]:
    """Return diffrax's solve, as a function of the parameters and `rtol`."""
    import diffrax
    import jax.numpy as jnp

    def derivative(t: Any, y: Any, p: Any) -> Any:
        if problem is AXON:
            return jnp.stack(problem.by_hand(t, y, p, jnp.exp))
        du = SimpleNamespace()  # JAX's arrays cannot be written
        problem.fun(
            t, ComponentVector(y, problem.start.axis), du, ComponentVector(p, problem.p.axis)
        )
        return jnp.stack([getattr(du, name) for name in problem.start.axis.labels()])

    def solve(p: Any, rtol: Any) -> Any:
        method = diffrax.Kvaerno5() if problem.is_stiff else diffrax.Dopri8()
        return diffrax.diffeqsolve(
            diffrax.ODETerm(derivative), method,
            0, problem.t[-1], None, problem.start.data, p, saveat=diffrax.SaveAt(ts=problem.t),
            stepsize_controller=diffrax.PIDController(rtol, problem.options(rtol)["atol"]),
            max_steps=4096, throw=False, adjoint=adjoint or diffrax.RecursiveCheckpointAdjoint(),
        ).ys  # fmt: skip

    return solve


def diffrax(problem: Problem) -> Callable[[float, Any], Callable[[], Any]]:
    import jax

    one, many = jax.jit(solve := on_jax(problem)), jax.jit(jax.vmap(solve, (0, None)))

    def solver(rtol: float, p: Any) -> Callable[[], Any]:
        def work() -> np.ndarray:
            with jax.enable_x64():
                return np.asarray((many if p.ndim > 1 else one)(p, rtol))

        return work

    return solver


def heyoka(problem: Problem) -> Callable[[float, Any], Callable[[], Any]]:
    """It has no stiff method. A batch goes through its SIMD lanes."""
    import heyoka as hy

    y, start = hy.make_vars(*[f"y{i}" for i in range(problem.start.size)]), problem.start.data
    p = [hy.par[i] for i in range(problem.p.size)]
    rates = problem.by_hand(0, y, p, hy.exp) if problem is AXON else _lynx(y, p)
    system, width = list(zip(y, rates, strict=True)), hy.recommended_simd_size()
    starts, grid = (np.tile(a[:, None], width) for a in (start, problem.t))

    @cache
    def integrator(rtol: float, is_batch: bool) -> Any:
        if is_batch:
            return hy.taylor_adaptive_batch(system, starts, tol=rtol)
        return hy.taylor_adaptive(system, start, tol=rtol)

    def solver(rtol: float, p: Any) -> Callable[[], Any]:
        steps = integrator(rtol, p.ndim > 1)

        def one() -> Any:
            steps.time, steps.state[:], steps.pars[:] = 0, start, p
            return steps.propagate_grid(problem.t)[-1]

        def many() -> Any:
            found = []
            for some in p.reshape(-1, width, p.shape[1]):
                steps.set_time(0.0)
                steps.state[:], steps.pars[:] = starts, some.T
                found.append(steps.propagate_grid(grid)[-1])
            return np.concatenate(found, -1).transpose(2, 0, 1)

        return many if p.ndim > 1 else one

    return solver


def _lynx(y: Any, p: Any) -> list[Any]:
    return [y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])]
