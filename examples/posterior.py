"""Sample the lynx and hare model with emcee, through a `Space`."""

import emcee
import numpy as np
from lynx_hare import PELTS, fit, simulate

import componentvec as cv

best = fit().x
start = cv.ComponentVector(best, noise=4)
space = cv.Space(start, log=True, bounds=(start / 10, start * 10))
lower, upper = space.bounds


def log_posterior(z):
    if not ((lower < z) & (z < upper)).all():
        return -np.inf
    p = space.decode(z)
    misfit = (simulate(p, engine="odeint").u - PELTS) / p.noise
    likelihood = -np.sum(misfit**2) / 2 - misfit.size * np.log(p.noise)
    # The prior is flat in the values themselves, and `log_det` carries that over to `z`.
    return likelihood + space.log_det(z) if np.isfinite(likelihood) else -np.inf


np.random.seed(0)  # emcee draws from NumPy's global generator
walkers = space.encode(start) + 0.01 * np.random.normal(size=(20, space.size))
sampler = emcee.EnsembleSampler(len(walkers), space.size, log_posterior)
sampler.run_mcmc(walkers, 400)

draws = space.decode(sampler.get_chain(discard=150))
low, middle, high = cv.reduce_batch(np.quantile, draws, [0.05, 0.5, 0.95])
for path in space.labels():
    print(f"{path:<11} {middle[path]:.3g}, and 90% from {low[path]:.3g} to {high[path]:.3g}")
