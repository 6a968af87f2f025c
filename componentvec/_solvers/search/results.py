"""SciPy's result classes, with the types of the named fields."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

import numpy as np
from scipy.optimize import OptimizeResult
from scipy.sparse.linalg import LinearOperator

from ..._backends import Array
from ..._matrix.matrix import ComponentMatrix
from ..._public import public
from ..._vector.vector import ComponentVector

_V = TypeVar("_V", bound=ComponentVector)


@public
class Result(OptimizeResult, Generic[_V]):  # type: ignore[misc]
    """What an optimizer found. Every field of SciPy's result is here."""

    x: _V


@public
class Fit(Result[_V]):
    """A least-squares result, with the covariance and standard errors of `x`."""

    cov: ComponentMatrix
    stderr: _V


@public
class InverseHessian(LinearOperator):  # type: ignore[misc]
    """An operator with the `todense` that L-BFGS-B's `hess_inv` has."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner.dtype, inner.shape)
        self.inner = inner

    def _matvec(self, vector: Array) -> Array:
        return self.inner @ vector

    def todense(self) -> Array:
        return self.inner @ np.eye(self.shape[1])
