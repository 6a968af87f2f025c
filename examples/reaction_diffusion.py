"""A stiff Brusselator on 5,000 cells, with a sparsity pattern written by name.

The dense Jacobian would take 800 MB. The pattern is four sparse blocks.
"""

import numpy as np
from scipy import sparse

import componentvec as cv
from componentvec import ComponentVector

CELLS = 5000
x = np.linspace(0, 1, CELLS + 2)[1:-1]
p = ComponentVector(a=1, b=3, diffusion=0.02 * (CELLS + 1) ** 2)


def laplacian(field, edge):
    return np.diff(field, 2, prepend=edge, append=edge)


def brusselator(t, state, change, p):
    u, v = state.u, state.v
    reaction = u * u * v - p.b * u
    change.u = p.a - u + reaction + p.diffusion * laplacian(u, p.a)
    change.v = -reaction + p.diffusion * laplacian(v, p.b / p.a)


same_cell = sparse.eye_array(CELLS)
neighbours = same_cell + sparse.eye_array(CELLS, k=1) + sparse.eye_array(CELLS, k=-1)
pattern = {
    ("u", "u"): neighbours,
    ("v", "v"): neighbours,
    ("u", "v"): same_cell,
    ("v", "u"): same_cell,
}

start = ComponentVector(u=1 + np.sin(2 * np.pi * x), v=np.full(CELLS, 3.0))
sol = cv.solve_ivp(
    brusselator,
    (0, 10),
    start,
    "BDF",
    [10],
    args=(p,),
    inplace=True,
    jac_sparsity=pattern,
)
assert sol.success, sol.message
print(f"{sol.nfev} evaluations and {sol.njev} Jacobians")
print(f"at t = 10, u runs from {sol.u[-1].u.min():.3f} to {sol.u[-1].u.max():.3f}")
