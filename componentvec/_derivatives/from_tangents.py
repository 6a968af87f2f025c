"""The Hessian of a function whose solves give their sensitivities."""

from __future__ import annotations

import numpy as np

from .._backends import Array
from .curvature import UNCOUPLED
from .differences import Derivative, Differences
from .prober import Prober
from .sensitivities import TangentProber

#: A gradient is first differenced as if its rounding were that of the function to this power. Its
#: true one is 2/3, which would choose steps so wide that they cost a Hessian two digits.
PRECISION = 3 / 4


def hessian_at(prober: TangentProber, z: Array) -> Derivative:
    """Return differences of the gradient, since a tangent has no curvature."""

    def gradient(at: Array) -> Array:
        return Differences(prober).entries(at, prober(at)).matrix[0]

    def differences(eps: float) -> Derivative:
        outer = Prober(gradient, eps, prober.start, (prober.lower, prober.upper), prober.logged)
        return Differences(outer).entries(z, here)

    # The error of a gradient seldom changes nearby, so at first only its rounding counts as noise.
    here, error = gradient(z), prober.least_error
    found = differences(prober.eps**PRECISION)
    if (found.doubtful & found.doubtful.T).any():
        pairs = zip(differences(max(error, prober.eps)), found, strict=True)
        found = Derivative(*(np.where(found.doubtful, new, old) for new, old in pairs))

    # Each entry off the diagonal has been measured twice.
    matrix, errors, doubtful, steps = found
    errors = np.where(doubtful, np.fmax(errors, abs(matrix)), errors)
    matrix = np.where(errors <= errors.T, matrix, matrix.T)
    matrix = (matrix + matrix.T) / 2  # for those whose errors are equal
    errors = np.maximum(np.minimum(errors, errors.T), error * abs(matrix))
    bends = np.sqrt(abs(np.diag(matrix)))
    doubtful = doubtful & doubtful.T & ~(errors <= UNCOUPLED**2 * np.outer(bends, bends))
    return Derivative(matrix, errors, doubtful, np.diag(steps))
