"""Fit lynx and hare from many starts, and profile the best fit, in parallel.

It runs on a process pool. Give the argument "dask" for a local Dask cluster, or "serial".
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

from lynx_hare import GUESS, PELTS, simulate

import componentvec as cv

BOUNDS = (GUESS / 2, GUESS * 2)


def residual(p):
    return simulate(p, engine="odeint").u - PELTS


def fit_from(start):
    with warnings.catch_warnings(action="ignore"):  # poor starts are expected
        return cv.least_squares(residual, start, bounds=BOUNDS, log=True)


def main(executor=None):
    starts = cv.Space(GUESS, bounds=BOUNDS, log=True).sample(8, rng=0)
    fits = list((executor.map if executor else map)(fit_from, starts))
    print("sums of squares:", *(f"{2 * fit.cost:.2f}" for fit in fits))
    print(cv.profile(residual, min(fits, key=lambda fit: fit.cost), "hare", executor=executor))


if __name__ == "__main__":
    if "serial" in sys.argv:
        main()
    elif "dask" in sys.argv:
        from dask.distributed import Client

        with Client(n_workers=2, host="127.0.0.1", dashboard_address=None) as client:
            main(client.get_executor())
    else:
        with ProcessPoolExecutor() as pool:
            main(pool)
