"""Fit the Lotka-Volterra model to the Hudson's Bay Company's pelt counts, 1900 to 1920.

Give a file name, such as fit.png, to draw the fit there. That needs the `plot` extra.
"""

import sys

import numpy as np

import componentvec as cv
from componentvec import ComponentVector

YEARS = np.arange(1900, 1921)
# Thousands of pelts bought by the Hudson's Bay Company in each year.
PELTS = cv.pack(
    {
        "hare": [30, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22, 25.4, 27.1,
                 40.3, 57, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7],
        "lynx": [4, 6.1, 9.8, 35.2, 59.4, 41.7, 19, 13, 8.3, 9.1, 7.4,
                 8, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6],
    },
    cv.Axis(hare=(), lynx=()),
)  # fmt: skip

GUESS = ComponentVector(
    hare={"birth": 0.5, "eaten": 0.025}, lynx={"death": 0.8, "fed": 0.025}, start=PELTS[0]
)


def predation(t: float, u: ComponentVector, du: ComponentVector, p: ComponentVector) -> None:
    du.hare = u.hare * (p.hare.birth - p.hare.eaten * u.lynx)
    du.lynx = u.lynx * (p.lynx.fed * u.hare - p.lynx.death)


def simulate(p: ComponentVector, times: np.ndarray = YEARS, engine: str = "scipy"):
    return cv.solve_ivp(
        predation, (1900, 1920), p.start, t_eval=times, args=(p,), inplace=True, engine=engine
    )


def residual(p: ComponentVector) -> ComponentVector:
    return simulate(p).u - PELTS


def fit():
    return cv.least_squares(residual, GUESS, log=True)


def draw(p: ComponentVector, file: str) -> None:
    ax = cv.plot(simulate(p, np.linspace(1900, 1920, 400)))
    for name, colour in zip(PELTS.keys(), ("C0", "C1"), strict=True):
        ax.plot(YEARS, PELTS[name], "o", color=colour)
    ax.set(xlabel="year", ylabel="pelts (thousands)", xticks=YEARS[::5])
    ax.figure.set_size_inches(7, 3.2)
    ax.figure.savefig(file, dpi=110)


if __name__ == "__main__":
    result = fit()
    print(f"sum of squares {2 * result.cost:.4f}")
    for path in result.x.axis.labels():
        print(f"{path:<11} {result.x[path]:>10.6g} +- {result.stderr[path]:.4g}")
    if len(sys.argv) > 1:
        draw(result.x, sys.argv[1])
