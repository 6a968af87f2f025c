"""The rows and columns of a Jacobian, which may be dense, sparse or an operator."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from .._backends import Array


def column_norms(matrix: Any) -> Array:
    """Those of an operator are estimates, from its products with a few random vectors."""
    if isinstance(matrix, np.ndarray):
        return np.sqrt(np.add.reduce(matrix * matrix))
    if isinstance(matrix, LinearOperator):
        draws = np.random.default_rng(0).standard_normal((8, matrix.shape[0]))
        return np.sqrt(np.mean([matrix.rmatvec(draw) ** 2 for draw in draws], axis=0))
    return np.sqrt(np.ravel(matrix.multiply(matrix).sum(axis=0)))


def multiply(left: Any, right: Any) -> Any:
    """Multiply sparse matrices, or operators if either is one."""
    if isinstance(left, LinearOperator) or isinstance(right, LinearOperator):
        return aslinearoperator(left) @ aslinearoperator(right)
    return left @ right


def scale_rows(matrix: Any, factors: Array) -> Any:
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None]
    return multiply(sparse.diags_array(factors, format="csr"), matrix)


def scale_columns(matrix: Any, factors: Array) -> Any:
    if isinstance(matrix, np.ndarray):
        return matrix * factors
    return multiply(matrix, sparse.diags_array(factors, format="csr"))


def without(matrix: Any, columns: Array) -> Any:
    """Return the matrix with these columns emptied, even if they hold NaN."""
    if not np.count_nonzero(columns):
        return matrix
    if not sparse.issparse(matrix):
        return np.where(columns, 0, matrix)
    matrix = sparse.csr_array(matrix, copy=True)
    matrix.data[columns[matrix.indices]] = 0
    return matrix
