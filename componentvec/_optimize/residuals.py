"""A least-squares residual as SciPy needs it: real, and without its missing entries."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._axis.paths import MAX_DEPTH
from .._backends import Array
from .._callbacks.matrices import dense
from .._derivatives.columns import multiply
from .._packing.trees import Packed, is_record, items_of
from .naming import name_result
from .searched import SearchedFunction


class Residual(SearchedFunction):
    """SciPy sees the real parts and then the imaginary ones, less those that were dropped."""

    #: The entries that are NaN or masked at the start.
    dropped: Array
    #: What SciPy sees, as positions among the parts, or None if that is all of a real residual.
    kept: Array | None = None
    #: What SciPy sees at the start.
    at_start: Array

    def prepare(self, nan_policy: str) -> None:
        """Call the function at the start, and settle which entries count."""
        if nan_policy not in ("raise", "omit"):
            raise ValueError(f"{self.op}: nan_policy must be 'raise' or 'omit', got {nan_policy!r}")
        fun, start = self.fun, self.space.start
        result = self.first_call(
            lambda: self.result(self.bridge.argument(self.space.expand(start)))
        )

        def flat(fill: float) -> Array:
            self.fun = lambda *args, **kwargs: _unmasked(result, fill)
            return self.evaluate(start)[0].ravel()

        self.may_be_complex = True
        value = flat(np.nan)
        has_masks = _unmasked(result, 0) is not result
        counted = flat(0) if has_masks else value
        self.fun = partial(_call_unmasked, fun) if has_masks else fun
        self.may_be_complex = np.iscomplexobj(value)
        if self.may_be_complex and self.jac == "cs":
            raise ValueError(f"{self.op}: jac='cs' needs a real residual")

        wrong = np.isinf(counted) if nan_policy == "omit" else ~np.isfinite(counted)
        if np.count_nonzero(wrong):
            i = int(wrong.argmax())
            hint = "; nan_policy='omit' drops missing data" if np.isnan(value[i]) else ""
            raise ValueError(
                f"{self.op}: the residual {self.label(i)} is {value[i]} at the start, and "
                f"{wrong.sum()} of {len(value)} are not finite{hint}"
            )
        self.dropped = np.isnan(value)
        if (count := np.count_nonzero(self.dropped)) == len(value):
            raise ValueError(f"{self.op}: no residual is left to fit")
        if self.may_be_complex or count:
            self.kept = np.flatnonzero(np.tile(~self.dropped, 1 + self.may_be_complex))
        self.at_start = self.narrow(value)
        # In reverse mode, a NaN in a dropped entry can reach the derivatives of all the others.
        if self.autodiff and count:
            self.autodiff = bool(np.isfinite(self.exact_derivative(start)).all())

    def __call__(self, z: Array) -> Any:
        value = self.evaluate(z)[0].ravel()
        if self.kept is None:
            return value
        if (back := self.dropped & ~np.isnan(value)).any():
            raise ValueError(
                f"{self.op}: the residual {self.label(int(back.argmax()))} was dropped because it "
                "was NaN or masked at the start, but now has a value. So it was the model that "
                "failed there, and no datum is missing; choose another start"
            )
        return self.narrow(value)

    def narrow(self, rows: Any) -> Any:
        """Turn the residual, or a matrix with a row for each entry, into what SciPy sees."""
        if self.kept is None:
            return rows
        if self.may_be_complex:
            if sparse.issparse(rows):
                rows = sparse.vstack([rows.real, rows.imag])
            else:
                rows = np.concatenate([dense(rows).real, dense(rows).imag])
        return rows[self.kept] if isinstance(rows, np.ndarray) else multiply(self._picker(), rows)

    def widen(self, rows: Any) -> Any:
        """Undo `narrow`. Dropped rows are NaN, or in a sparse matrix, empty."""
        if self.kept is None:
            return rows
        size = len(self.dropped)
        if isinstance(rows, np.ndarray):
            parts = np.full((size * (1 + self.may_be_complex), *rows.shape[1:]), np.nan)
            parts[self.kept] = rows
        else:
            parts = multiply(self._picker().T.tocsr(), rows)
        return parts[:size] + 1j * parts[size:] if self.may_be_complex else parts

    def narrow_pattern(self, pattern: Any) -> Any:
        pattern = sparse.csr_array(pattern != 0, dtype=float)
        return self.narrow(pattern * (1 + 1j) if self.may_be_complex else pattern)

    def _picker(self) -> Any:
        count = len(self.dropped) * (1 + self.may_be_complex)
        return sparse.eye_array(count, format="csr")[self.kept]

    def carry(self, jacobian: Any, z: Array) -> Any:
        return self.narrow(super().carry(jacobian, z))

    def real_parts(self, data: Array) -> Array:
        flat = super().real_parts(data)
        return flat if self.kept is None else flat[self.kept]

    def named(self, found: Any) -> Any:
        whole = {name: self.widen(found[name]) for name in ("fun", "jac") if name in found}
        return name_result({**found, **whole}, self.space, self.rows)


def _call_unmasked(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _unmasked(fun(*args, **kwargs), np.nan)


def _unmasked(tree: Any, fill: float, depth: int = 0) -> Any:
    """Return a result with its masked entries filled in, or itself if it has no masked array."""
    if isinstance(tree, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(tree), fill, tree.data)
    if isinstance(tree, Packed | np.ndarray) or depth > MAX_DEPTH:
        return tree
    given = list(items_of(tree) or ())
    parts = [_unmasked(part, fill, depth + 1) for _, part in given]
    if all(new is old for new, (_, old) in zip(parts, given, strict=True)):
        return tree
    return dict(zip([key for key, _ in given], parts, strict=True)) if is_record(tree) else parts
