"""What SciPy's `loss` makes of a residual."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from .._backends import Array


class Weighed(NamedTuple):
    cost: float
    #: The factors that SciPy gives the rows of the Jacobian that it returns.
    bends: Array
    #: With these on the rows, a plain sum of squares has the gradient of the cost.
    weights: Array


def weigh(value: Array, options: dict[str, Any]) -> Weighed:
    ones, loss = np.ones_like(value), options.get("loss", "linear")
    if loss == "linear" or not np.isfinite(value).all():
        with np.errstate(over="ignore"):
            return Weighed(float(value @ value) / 2, ones, ones)
    # With the identity for a Jacobian, a run of no steps shows what the loss does to each row.
    seen = optimize.least_squares(
        lambda _: value.copy(), ones, lambda _: sparse.eye_array(len(value), format="csr"),
        loss=loss, f_scale=options.get("f_scale", 1.0), max_nfev=1,
    )  # fmt: skip
    slopes = np.divide(seen.grad, value, out=ones, where=value != 0)
    return Weighed(seen.cost, seen.jac.diagonal(), np.sqrt(np.maximum(slopes, 0)))
