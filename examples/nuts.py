"""Sample the lynx and hare model with NumPyro's NUTS, with gradients through the compiled solver.

The posterior is that of posterior.py.
"""

import jax
import jax.numpy as jnp
import numpy as np
from lynx_hare import PELTS, YEARS, fit, predation
from numpyro.infer import MCMC, NUTS

import componentvec as cv

jax.config.update("jax_enable_x64", True)

start = cv.ComponentVector(fit().x, noise=4)
space = cv.Space(start.to(backend="jax"), log=True)
solve = cv.compile_ivp(
    predation, (1900, 1920), start.start, t_eval=YEARS, args=(start,), inplace=True
)


def sample(solve=solve, count=400):
    def potential(z):
        p = space.decode(z)
        misfit = (solve(p.start, p).data - PELTS.data) / p.noise
        likelihood = -jnp.sum(misfit**2) / 2 - misfit.size * jnp.log(p.noise)
        # The prior is flat in the values themselves, and `log_det` carries that over to `z`.
        return -likelihood - space.log_det(z)

    kernel = NUTS(potential_fn=potential, dense_mass=True, step_size=0.01)
    chain = MCMC(kernel, num_warmup=count, num_samples=count, progress_bar=False)
    chain.run(jax.random.key(0), init_params=jnp.asarray(space.encode(start)))
    return space.decode(chain.get_samples()).to(backend="numpy")


if __name__ == "__main__":
    low, middle, high = cv.reduce_batch(np.quantile, sample(), [0.05, 0.5, 0.95])
    for path in space.labels():
        print(f"{path:<11} {middle[path]:.3g}, and 90% from {low[path]:.3g} to {high[path]:.3g}")
