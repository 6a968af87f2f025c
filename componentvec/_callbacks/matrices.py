"""Reading a user's Jacobian, Hessian or sparsity pattern into a matrix that SciPy takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from .._axis.layout import Axis
from .._axis.nodes import Shape
from .._axis.regions import locate
from .._backends import Array
from .._containers.constructors import check_axis
from .._containers.matrix import ComponentMatrix
from .._packing.copying import pack_new
from .._packing.labelled import by_label, in_axis_order
from .._packing.reading import match
from .._packing.trees import as_leaf, is_record
from .._public import public
from .bridge import to_host
from .order import permutation


@public
def sparse_matrix(blocks: Mapping[tuple[Any, Any], Any], rows: Axis, cols: Axis) -> Any:
    """Put named blocks together into a SciPy sparse array, for any solver that takes one.

    Parameters
    ----------
    blocks : mapping
        ``{(row, column): block}``, where each side is a path, or None for all of it. A block is an
        array, a sparse matrix, or a number, which fills a block that is not square. Blocks left
        out are zero.
    rows, cols : Axis
        The names of each side.

    Returns
    -------
    scipy.sparse.csc_array

    Examples
    --------
    >>> ax = cv.Axis(k=(), v=2)
    >>> cv.sparse_matrix({("v", "v"): -np.eye(2), ("v", "k"): 3}, ax, ax).toarray()
    array([[ 0.,  0.,  0.],
           [ 3., -1.,  0.],
           [ 3.,  0., -1.]])
    """
    op = "sparse_matrix"
    check_axis(rows, op)
    check_axis(cols, op)
    if not isinstance(blocks, Mapping) or not all(isinstance(key, tuple) for key in blocks):
        raise TypeError(f"{op}: expected a mapping {{(row, column): block}}")
    # True marks a pattern, whose blocks may overlap.
    pattern = bool(blocks) and all(
        isinstance(block, bool) or str(getattr(block, "dtype", "")) == "bool"
        for block in blocks.values()
    )
    matrix = _from_blocks(blocks, rows, cols, rows.size, op, pattern)
    return matrix.astype(float) if pattern else matrix


def read_matrix(
    value: Any, rows: Axis | None, cols: Axis, height: int | None, op: str, *, pattern: bool = False
) -> Any:
    """Return a host array, a sparse matrix or a linear operator, in the order of the axes.

    Besides those, `value` may be a `ComponentMatrix`, a mapping ``{(row, column): block}``, or a
    vector or mapping of columns. `height` is the number of rows, if that is known.
    """
    if isinstance(value, ComponentMatrix):
        matrix = to_host(value.data)[..., permutation(value.rows, rows, op), :]
        matrix = np.ascontiguousarray(matrix[..., permutation(value.cols, cols, op)])
    elif isinstance(value, Mapping) and all(isinstance(key, tuple) for key in value):
        matrix = _from_blocks(value, rows, cols, height, op, pattern)
    elif is_record(value):
        matrix = np.atleast_2d(to_host(pack_new(match(value, cols, op), op)[0]))
    elif (cells := by_label(value, cols, op)) is not None:  # a gradient
        matrix = to_host(in_axis_order(cells, cols, op))[None]
    elif isinstance(value, LinearOperator):
        matrix = value
    elif sparse.issparse(value):
        matrix = value.copy()
    else:
        matrix = np.atleast_2d(_host_array(value, op))
    expected = (matrix.shape[0] if height is None else height, cols.size)
    if tuple(matrix.shape) != expected:
        raise ValueError(f"{op}: the matrix must have shape {expected}, got {tuple(matrix.shape)}")
    return matrix


def dense(matrix: Any) -> Array:
    if isinstance(matrix, LinearOperator):
        return matrix @ np.eye(matrix.shape[1])
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _host_array(value: Any, op: str) -> Array:
    if isinstance(value, list | tuple):
        return np.array([_host_array(item, op) for item in value])
    if as_leaf(value) is None:
        raise TypeError(f"{op}: expected a matrix, got {type(value).__name__}")
    return to_host(value)


def _from_blocks(
    blocks: Mapping[Any, Any],
    rows: Axis | None,
    cols: Axis,
    height: int | None,
    op: str,
    pattern: bool,
) -> Any:
    if height is None:
        raise TypeError(f"{op}: blocks need a known number of rows; give a whole matrix")
    found = [(np.empty(0), np.empty(0, np.intp), np.empty(0, np.intp))]
    for key, value in blocks.items():
        if len(key) != 2:
            raise ValueError(f"{op}: a block's key is (row, column), got {key!r}")
        down, row_shape = _side(key[0], rows, height, op)
        across, col_shape = _side(key[1], cols, cols.size, op)
        shape = (len(down), len(across))
        if isinstance(value, ComponentMatrix):
            inner = [
                None if k is None or a is None else a[k]
                for k, a in zip(key, (rows, cols), strict=True)
            ]
            first, second = (a if isinstance(a, Axis) else None for a in inner)
            value = to_host(value.data)[permutation(value.rows, first, op)]
            value = value[:, permutation(value.cols, second, op)]
        block = value if sparse.issparse(value) else _host_array(value, op)
        if block.shape not in ((), shape, row_shape + col_shape):
            raise ValueError(f"{op}: the block {key!r} must have shape {shape}, got {block.shape}")
        if not block.shape and not block:
            continue
        if not block.shape and not pattern and value is not True and shape[0] == shape[1] > 1:
            raise ValueError(
                f"{op}: a number for the {shape[0]} × {shape[1]} block {key!r} could mean its "
                "diagonal or all of it. Multiply it by scipy.sparse.eye_array(n), or use np.full"
            )
        entries = sparse.coo_array(block.reshape(shape) if block.shape else np.full(shape, block))
        entries.sum_duplicates()
        found.append((entries.data, down[entries.row], across[entries.col]))

    values, i, j = map(np.concatenate, zip(*found, strict=True))
    if max(height, cols.size) < 2**31:  # compiled solvers often take no wider index
        i, j = i.astype(np.int32), j.astype(np.int32)
    matrix = sparse.csc_array((values != 0 if pattern else values, (i, j)), (height, cols.size))
    matrix.sum_duplicates()
    if not pattern and matrix.nnz < len(values):
        raise ValueError(f"{op}: the blocks overlap, so some entry is given twice")
    return matrix


def _side(path: Any, axis: Axis | None, length: int, op: str) -> tuple[Array, Shape]:
    """Return the positions and shape of one side of a block. None is the whole dimension."""
    if path is None:
        return np.arange(length), (length,)
    if axis is None:
        raise KeyError(f"{op}: no component {path!r}; the result has no names, so use None")
    region = locate(axis, path, op)
    return region.positions().ravel(), region.shape
