"""How many standard problems each optimizer solves, in random units.

The problems and their least sums of squares are from Moré, Garbow and Hillstrom (1981), "Testing
unconstrained optimization software", ACM TOMS 7, 17-41.
"""

import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy import arange, array, cos, exp, sin, sqrt
from scipy import optimize

import componentvec as cv

from .measure import Effort, heading, row


class Problem(NamedTuple):
    name: str
    residual: Any
    start: Any
    least: float = 0


def _helix(x: Any) -> Any:
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0] < 0)
    return [10 * (x[2] - 10 * turn), 10 * (np.hypot(x[0], x[1]) - 1), x[2]]


def _wood(x: Any) -> Any:
    a, b, c, d = x
    return [
        10 * (b - a * a),
        1 - a,
        sqrt(90) * (d - c * c),
        1 - c,
        sqrt(10) * (b + d - 2),
        (b - d) / sqrt(10),
    ]


def _watson(x: Any) -> Any:
    powers = (arange(1, 30)[:, None] / 29) ** arange(len(x))
    slopes = powers[:, :-1] @ (arange(1, len(x)) * x[1:])
    return [*(slopes - (powers @ x) ** 2 - 1), x[0], x[1] - x[0] ** 2 - 1]


def _boundary(x: Any) -> Any:
    t = arange(1, 11) / 11
    return -np.diff(np.pad(x, 1), 2) + (x + t + 1) ** 3 / 242


def _variable(x: Any) -> Any:
    total = arange(1, len(x) + 1) @ (x - 1)
    return [*(x - 1), total, total**2]


def _chebyquad(x: Any) -> Any:
    orders = arange(1, len(x) + 1)
    means = np.polynomial.chebyshev.chebvander(2 * x - 1, len(x)).mean(0)[1:]
    return means + (orders % 2 == 0) / (orders**2 - 1 + orders % 2)


_I = arange(1.0, 34)
_TEN, _15, _T13, _T20 = _I[:10], _I[:15], _I[:13] / 10, _I[:20] / 5
_GULF = 25 + (-50 * np.log(_TEN / 100)) ** (2 / 3)
# fmt: off
_BARD = array([.14, .18, .22, .25, .29, .32, .35, .39, .37, .58, .73, .96, 1.34, 2.1, 4.39])
_BELL = array([.0009, .0044, .0175, .054, .1295, .242, .3521, .3989, .3521, .242, .1295, .054,
               .0175, .0044, .0009])
_MEYER = array([34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744, 8261, 7030, 6005, 5147, 4427,
                3820, 3307, 2872])
_ENZYME = array([.1957, .1947, .1735, .16, .0844, .0627, .0456, .0342, .0323, .0235, .0246])
_U = array([4, 2, 1, .5, .25, .167, .125, .1, .0833, .0714, .0625])
_OSBORNE = array([.844, .908, .932, .936, .925, .908, .881, .85, .818, .784, .751, .718, .685, .658,
                  .628, .603, .58, .558, .538, .522, .506, .49, .478, .467, .457, .448, .438, .431,
                  .424, .42, .414, .411, .406])
PROBLEMS = [
    Problem("Rosenbrock", lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1]),
    Problem("Freudenstein and Roth", lambda x: x[0] + array(
        [-13 + ((5 - x[1]) * x[1] - 2) * x[1], -29 + ((x[1] + 1) * x[1] - 14) * x[1]]), [.5, -2],
        48.98425),
    Problem("Powell, badly scaled",
            lambda x: [1e4 * x[0] * x[1] - 1, exp(-x[0]) + exp(-x[1]) - 1.0001], [0, 1]),
    Problem("Brown, badly scaled", lambda x: [x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2], [1, 1]),
    Problem("Beale", lambda x: [1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** arange(1, 4)), [1, 1]),
    Problem("Jennrich and Sampson", lambda x: 2 + 2 * _TEN - exp(_TEN * x[0]) - exp(_TEN * x[1]),
            [.3, .4], 124.362),
    Problem("helical valley", _helix, [-1, 0, 0]),
    Problem("Bard", lambda x: _BARD - x[0] - _15 / (
        (16 - _15) * x[1] + np.minimum(_15, 16 - _15) * x[2]), [1, 1, 1], 8.21487e-3),
    Problem("Gaussian", lambda x: x[0] * exp(-x[1] * ((8 - _15) / 2 - x[2]) ** 2 / 2) - _BELL,
            [.4, 1, 0], 1.12793e-8),
    Problem("Meyer", lambda x: x[0] * exp(x[1] / (45 + 5 * _I[:16] + x[2])) - _MEYER,
            [.02, 4000, 250], 87.9458),
    Problem("Gulf", lambda x: exp(-abs(_GULF - x[1]) ** x[2] / x[0]) - _TEN / 100, [5, 2.5, .15]),
    Problem("Box", lambda x: exp(-_TEN * x[0] / 10) - exp(-_TEN * x[1] / 10)
            - x[2] * (exp(-_TEN / 10) - exp(-_TEN)), [0, 10, 20]),
    Problem("Powell, singular", lambda x: [
        x[0] + 10 * x[1], sqrt(5) * (x[2] - x[3]), (x[1] - 2 * x[2]) ** 2,
        sqrt(10) * (x[0] - x[3]) ** 2], [3, -1, 0, 1]),
    Problem("Wood", _wood, [-3, -1, -3, -1]),
    Problem("Kowalik and Osborne", lambda x: _ENZYME - x[0] * (_U**2 + _U * x[1]) / (
        _U**2 + _U * x[2] + x[3]), [.25, .39, .415, .39], 3.07505e-4),
    Problem("Brown and Dennis", lambda x: (x[0] + _T20 * x[1] - exp(_T20)) ** 2 + (
        x[2] + x[3] * sin(_T20) - cos(_T20)) ** 2, [25, 5, -5, -1], 85822.2),
    Problem("Osborne", lambda x: _OSBORNE - x[0] - x[1] * exp(-10 * (_I - 1) * x[3])
            - x[2] * exp(-10 * (_I - 1) * x[4]), [.5, 1.5, -1, .01, .02], 5.46489e-5),
    Problem("Biggs", lambda x: x[2] * exp(-_T13 * x[0]) - x[3] * exp(-_T13 * x[1])
            + x[5] * exp(-_T13 * x[4]) - exp(-_T13) + 5 * exp(-10 * _T13) - 3 * exp(-4 * _T13),
            [1, 2, 1, 1, 1, 1]),
    Problem("Watson", _watson, [0] * 6, 2.28767e-3),
    Problem("penalty", lambda x: [*(sqrt(1e-5) * (x - 1)), x @ x - .25], [1, 2, 3, 4], 2.24997e-5),
    Problem("variably dimensioned", _variable, 1 - _TEN / 10),
    Problem("trigonometric", lambda x: 10 - cos(x).sum() + _TEN * (1 - cos(x)) - sin(x), [.1] * 10,
            2.79506e-5),
    Problem("Brown, almost linear", lambda x: [*(x[:-1] + x.sum() - 11), x.prod() - 1], [.5] * 10),
    Problem("boundary value", _boundary, _TEN / 11 * (_TEN / 11 - 1)),
    Problem("Broyden, tridiagonal", lambda x: (3 - 2 * x) * x - np.pad(x, 1)[:-2]
            - 2 * np.pad(x, 1)[2:] + 1, [-1] * 10),
    Problem("linear, rank 1", lambda x: _TEN * (_I[:5] @ x) - 1, [1] * 5, 90 / 42),
    Problem("Chebyquad", _chebyquad, _I[:7] / 8),
]
# fmt: on
METHODS = {
    "least_squares": [None, "trf", "dogbox", "lm"],
    "minimize": [None, "L-BFGS-B", "Nelder-Mead"],
    "root": [None, "hybr", "lm"],
}


def solve(optimizer: str, method: Any, problem: Problem, seed: int) -> tuple[str, int]:
    """Say how one run ends, and count its calls. Values and residuals get units of 1e-9 to 1e9."""
    rng, start, calls = np.random.default_rng(seed), array(problem.start, float), []
    units = 10 ** rng.uniform(-9, 9, len(start))
    gains = 10 ** rng.uniform(-9, 9, len(start) if optimizer == "root" else 1)

    def plain(x: Any) -> Any:
        return array(problem.residual(x))

    def function(p: Any) -> Any:
        calls.append(1)
        residual = gains * plain(p.x / units)
        return residual @ residual if optimizer == "minimize" else residual

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        options = {"method": method} if method else {}
        found = getattr(cv, optimizer)(function, {"x": start * units}, **options)
        x = found.x.x / units
        cost = np.sum(plain(x) ** 2)
        nothing = 1e-15 * max(np.sum(plain(start) ** 2), 1000)
        is_least = cost <= (1.0001 * problem.least if optimizer != "root" else 0) + nothing
        if not found.success:
            return "failed", len(calls)
        if is_least or optimizer == "root":
            return "right" if is_least else "wrong", len(calls)
        # Another minimum is one from which SciPy gains nothing, in the problem's own good units.
        nearby = x * (1 + 1e-4 * rng.standard_normal(len(x)))
        again = optimize.least_squares(plain, nearby, "3-point", x_scale="jac", gtol=None)
    return "another minimum" if 2 * again.cost >= cost * (1 - 1e-4) else "wrong", len(calls)


def problems(optimizer: str) -> list[Problem]:
    """`root` gets the square ones."""
    sizes = [(len(p.residual(array(p.start, float))), len(p.start)) for p in PROBLEMS]
    return [p for p, (m, n) in zip(PROBLEMS, sizes, strict=True) if optimizer != "root" or m == n]


def run() -> None:
    ends = "right", "another minimum", "failed", "wrong"
    heading("optimizer", "method", "runs", *ends, "median calls")
    for optimizer, methods in METHODS.items():
        for method in methods[:1] if Effort.quick else methods:
            seeds = range(1 if Effort.quick else 20)
            found = [solve(optimizer, method, p, s) for p in problems(optimizer) for s in seeds]
            counts = Counter(end for end, _ in found)
            calls = int(np.median([calls for _, calls in found]))
            row(optimizer, method or "default", len(found), *(counts[end] for end in ends), calls)
