"""The engine that stays on the device, beside torchdiffeq and SciPy."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate, sparse

import componentvec as cv

from .measure import Effort, compare, optional, row, start_comparisons

PLACES = [("numpy", "cpu"), ("torch", "cpu"), ("cupy", "cuda"), ("torch", "cuda")]
END = 1.0


def library(backend: str) -> Any:
    return np if backend == "numpy" else optional(backend)


def laplacian(xp: Any, field: Any) -> Any:
    total = xp.roll(field, 1, 0) + xp.roll(field, -1, 0)
    return total + xp.roll(field, 1, 1) + xp.roll(field, -1, 1) - 4 * field


def brusselator(xp: Any, diffusion: float, a: Any, b: Any) -> tuple[Any, Any]:
    reaction = a * a * b
    return (
        1 + reaction - 4.4 * a + diffusion * laplacian(xp, a),
        3.4 * a - reaction + diffusion * laplacian(xp, b),
    )


def fields(side: int) -> Any:
    wave = np.sin(2 * np.pi * np.arange(side) / side)
    return cv.ComponentVector(a=1.5 + np.outer(wave, wave), b=3 + np.add.outer(wave, wave) / 2)


def solve(start: Any, diffusion: float, method: str, rtol: float) -> Any:
    def rates(t: float, u: Any) -> Any:
        return dict(zip("ab", brusselator(xp, diffusion, u.a, u.b), strict=True))

    xp, options = (
        library(type(start.data).__module__),
        {"rtol": rtol, "atol": rtol, "engine": "device"},
    )
    return cv.solve_ivp(rates, (0, END), start, method, [END], **options).u[0].to("cpu")


def _as_exact(work: Any, exact: Any, error: float) -> Any:
    """Return the work at the loosest tolerance, in half decades, that has at most this error."""
    for rtol in 10 ** np.arange(-3, -10, -0.5):
        if abs(np.asarray(work(float(rtol)).data) - exact).max() <= error:
            break
    return partial(work, float(rtol))


def _beside_torchdiffeq(side: int, target: float, device: str) -> None:
    torch, torchdiffeq = optional("torch"), optional("torchdiffeq")
    start = fields(side).to(backend="torch", device=device)
    times = torch.tensor([0, END], dtype=torch.float64, device=device)

    def theirs() -> Any:
        def rates(t: Any, y: Any) -> Any:
            return torch.stack(brusselator(torch, 0.5, *y))

        state = start.data.reshape(2, side, side)
        return torchdiffeq.odeint(rates, state, times, rtol=1e-6, atol=1e-6)[-1].cpu()

    exact = np.asarray(solve(start, 0.5, "DOP853", 1e-10).data)
    error = abs(theirs().numpy().ravel() - exact).max()
    ours = _as_exact(partial(solve, start, 0.5, "RK45"), exact, error)
    work = f"Brusselator, {2 * side**2:,} states, PyTorch on {device}"
    compare(work, ours, "torchdiffeq at equal error", theirs, target, rounds=3 if side > 99 else 21)
    with torch.profiler.profile(profile_memory=True) as profile:
        ours()
    changes = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    peak = np.cumsum([e.nbytes() for e in sorted(changes, key=lambda e: e.start_ns())]).max()
    row(work + ", peak memory", "one state", "", "", f"{peak / start.data.nbytes:.0f}×", "18×")


def _stiff(side: int, places: list[tuple[str, str]]) -> None:
    start, diffusion = fields(side), 0.02 * side**2
    ring = sparse.diags_array([1.0] * 5, offsets=[1 - side, -1, 0, 1, side - 1], shape=(side, side))
    pattern = sparse.kronsum(ring, ring), sparse.eye_array(side**2)
    pattern = sparse.block_array([pattern, pattern[::-1]])

    def theirs() -> Any:
        def rates(t: float, y: Any) -> Any:
            return np.ravel(brusselator(np, diffusion, *y.reshape(2, side, side)))

        options = {"rtol": 1e-4, "atol": 1e-4, "jac_sparsity": pattern}
        return integrate.solve_ivp(rates, (0, END), start.data, "BDF", [END], **options).y[:, 0]

    exact = solve(start, diffusion, "RKC", 1e-9).data
    error = abs(theirs() - exact).max()
    for backend, device in places:
        moved = start.to(backend=backend, device=device)
        ours = _as_exact(partial(solve, moved, diffusion, "RKC"), exact, error)
        work = f"stiff field, {2 * side**2:,} states, RKC, {backend} on {device}"
        compare(work, ours, "SciPy's sparse BDF at equal error", theirs, 0.15, rounds=1)


def _deblurring(side: int, backend: str, device: str) -> None:
    def blur(image: Any) -> Any:
        return image + 0.125 * laplacian(xp, image)

    def cost(p: Any) -> tuple[Any, Any]:
        misfit = blur(p.image) - seen
        return (misfit * misfit).sum() / 2, {"image": blur(misfit)}

    rng, xp = np.random.default_rng(0), library(backend)
    truth = np.kron(rng.random((side // 10,) * 2) < 0.5, np.ones((10, 10)))
    both = cv.ComponentVector(image=truth, noise=rng.normal(0, 0.05, truth.shape))
    both = both.to(backend=backend, device=device)
    seen, start = blur(both.image) + both.noise, 0 * both[["image"]] + 0.5
    fit = partial(cv.minimize, cost, start, jac=True, bounds={"image": (0, 1)})
    theirs = partial(fit, method="L-BFGS-B", options={"maxiter": 20})
    reached, costs = theirs().fun, []
    fit(
        engine="device", options={"maxiter": 40}, callback=lambda x: costs.append(float(cost(x)[0]))
    )
    steps = 1 + sum(value > reached for value in costs)
    ours = partial(fit, engine="device", options={"maxiter": steps})
    work = f"deblurring, {side**2:,} values, {backend} on {device}"
    compare(work, ours, 'method="L-BFGS-B", to the same cost', theirs, 0.35, rounds=1)


def run() -> None:
    places = [place for place in PLACES if cv.is_available(*place)]
    start_comparisons()
    for backend, device in places:
        if backend == "torch" and optional("torchdiffeq"):
            for count, target in [(1e6, 0.45), (1e3, 0.8)][Effort.quick :]:
                _beside_torchdiffeq(math.isqrt(int(count / 2)), target, device)
    _stiff(16 if Effort.quick else 128, places)
    for place in places:
        _deblurring(50 if Effort.quick else 1000, *place)
