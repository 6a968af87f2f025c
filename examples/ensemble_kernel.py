"""Evaluate the right-hand side of a whole ensemble in one launch, with names inside the kernel."""

import numpy as np

import componentvec as cv

STATE = cv.Axis(hare=(), lynx=())
RATES = cv.Axis(hare={"birth": (), "eaten": ()}, lynx={"death": (), "fed": ()})
SOURCE = (
    STATE.c_struct("State", "float64")
    + RATES.c_struct("Rates", "float64")
    + """
extern "C" __global__ void predation(const State *u, const Rates *p, State *du, long long n) {
    long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    du[i].hare = u[i].hare * (p[i].hare.birth - p[i].hare.eaten * u[i].lynx);
    du[i].lynx = u[i].lynx * (p[i].lynx.fed * u[i].hare - p[i].lynx.death);
}
"""
)


def predation(u, p):
    """A kernel reads its buffers as they lie, so each must be contiguous and in float64."""
    import cupy

    du, n = cv.zeros_like(u), len(u)
    kernel = cupy.RawKernel(SOURCE, "predation")
    kernel((-(-n // 128),), (128,), (u.data, p.data, du.data, np.int64(n)))
    return du


def main():
    rng = np.random.default_rng(0)
    u, p = (cv.ComponentVector(rng.random((1000, ax.size)), ax).to("cuda") for ax in (STATE, RATES))
    du, u, p = (x.to("cpu") for x in (predation(u, p), u, p))
    np.testing.assert_allclose(du.lynx, u.lynx * (p.lynx.fed * u.hare - p.lynx.death), atol=1e-15)
    print(f"{len(du)} members in one launch; the first has hare' = {du[0].hare:.4f}")


if __name__ == "__main__":
    main()
