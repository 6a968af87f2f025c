"""`Space`: the optimizers' map between named values and a flat search space, for anyone's use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from .._axis.layout import Axis
from .._axis.paths import is_integer, listing
from .._backends import NUMPY, Array, Backend, get_backend
from .._callbacks.bridge import to_host
from .._callbacks.inputs import as_flat
from .._containers.container import wrap
from .._containers.vector import ComponentVector
from .._packing.copying import pack_new
from .._packing.labelled import check_order, is_series
from .._packing.places import Place
from .._packing.reading import match
from .._packing.trees import is_record
from .._public import public
from .coordinates import Coordinates

_V = TypeVar("_V", bound=ComponentVector)
_OP = "Space"


@public
class Space(Generic[_V]):
    """The map between a whole named vector and the flat array that a sampler or optimizer moves.

    Fixed values are left out of that array. A free value ``x`` is ``log(x)`` there if it is under
    `log`, and otherwise ``x / scale``.

    Parameters
    ----------
    start : ComponentVector or mapping
        Gives the names, and the values that are fixed.
    bounds, fixed, log, scale : optional
        As in `least_squares`.

    Examples
    --------
    >>> space = cv.Space({"k": 1.0, "v": 20.0, "n": 3.0}, fixed="n", log="k", scale={"v": 10})
    >>> space.labels()
    ['k', 'v']
    >>> space.decode([0.0, 5.0]).to_dict(builtin=True)
    {'k': 1.0, 'v': 50.0, 'n': 3.0}
    """

    __slots__ = ("_search",)

    def __init__(
        self,
        start: _V | Mapping[str, Any],
        *,
        bounds: Any = None,
        fixed: Any = None,
        log: Any = None,
        scale: Any = None,
    ) -> None:
        self._search = Coordinates(start, _OP, bounds, fixed, log, scale, pairs=False)

    @property
    def size(self) -> int:
        """The number of free values."""
        return len(self._search.free)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The lower and the upper bounds in the search space, as two NumPy arrays."""
        return self._search.lower.copy(), self._search.upper.copy()

    def labels(self) -> list[str]:
        """Return the label of each free value.

        Examples
        --------
        >>> space = cv.Space({"k": 1.0}, log="k", bounds={"k": (0.1, 10)})
        >>> space.labels()
        ['k']
        """
        labels = self._search.axis.labels()
        return [labels[i] for i in self._search.free]

    def encode(self, x: Any) -> Array:
        """Return the point of the search space for a whole vector, or the points for a batch.

        Parameters
        ----------
        x : ComponentVector or mapping
            Matched by name. The result is on its back end.

        Examples
        --------
        >>> space = cv.Space({"k": 1.0}, log="k", bounds={"k": (0.1, 10)})
        >>> space.encode({"k": 1})
        array([0.])
        """
        search, op = self._search, f"{_OP}.encode"
        data, backend = pack_new(match(x, search.axis, op), op)
        data, backend = as_flat(data, search.axis, op)
        if backend.has_values(data):
            values = to_host(data)[..., search.free]
            wrong = (values < 0).reshape(-1, self.size).any(0) & search.logged
            if wrong.any():
                name = search.label(wrong.argmax())
                raise ValueError(f"{op}: {name!r} is on a log scale, so it cannot be negative")
        z = backend.call(data, search.contract, data, backend)
        return backend.cast(z, backend.dtype_of(data))

    def decode(self, z: Any) -> _V:
        """Return the whole vector at a point of the search space. It is differentiable.

        Parameters
        ----------
        z : array of shape (..., size)
            One point or a batch. The result is on its back end.

        Examples
        --------
        >>> space = cv.Space({"k": 1.0}, log="k", bounds={"k": (0.1, 10)})
        >>> space.decode([[0.0], [1.0]]).k.round(3)
        array([1.   , 2.718])
        """
        search = self._search
        z, backend = self._points(z, "decode")
        data = backend.cast(backend.call(z, search.expand, z, backend), backend.dtype_of(z))
        x: _V = wrap(backend.copy(z) if data is z else data, search.axis, backend)
        return x

    def log_det(self, z: Any) -> Array:
        """Return log |dx/dz|, which a sampler adds to a log density that is written in ``x``.

        Parameters
        ----------
        z : array of shape (..., size)
            One point or a batch.

        Examples
        --------
        >>> space = cv.Space({"k": 1.0}, log="k", bounds={"k": (0.1, 10)})
        >>> print(space.log_det([2.0]))
        2.0
        """
        z, backend = self._points(z, "log_det")
        logged, constant = np.flatnonzero(self._search.logged), np.log(self._search.units).sum()
        return backend.call(z, lambda: z[..., logged].sum(-1) + float(constant))

    def sample(self, n: int, rng: Any = None) -> _V:
        """Return a batch of whole vectors that fills the bounds evenly in the search space.

        It is a Latin hypercube: each value's range is cut into `n` parts, and each is hit once.

        Parameters
        ----------
        n : int
            The number of vectors.
        rng : int or numpy.random.Generator, optional
            The seed.

        Examples
        --------
        >>> space = cv.Space({"k": 1.0}, log="k", bounds={"k": (0.1, 10)})
        >>> space.sample(5, rng=0).k.shape
        (5,)
        """
        search, op = self._search, f"{_OP}.sample"
        if not is_integer(n) or n < 0:
            raise ValueError(f"{op}: n must be a count, got {n!r}")
        search.require_bounds(op)
        rng = np.random.default_rng(rng)
        parts = rng.permuted(np.broadcast_to(np.arange(n)[:, None], (n, self.size)), axis=0)
        shares = (parts + rng.random(parts.shape)) / max(n, 1)
        x: _V = search.vector(search.lower + shares * (search.upper - search.lower))
        return x

    def _points(self, z: Any, method: str) -> tuple[Array, Backend]:
        op = f"{_OP}.{method}"
        if is_record(z):
            raise TypeError(f"{op}: expected a flat point of the search space; encode(x) gives one")
        if is_series(z) and set(z.index) == set(labels := self.labels()):
            z = z[labels].to_numpy()
        elif is_series(z):
            check_order(z, self.labels(), op)
        return as_flat(z, Axis(z=self.size), op)

    def __getstate__(self) -> dict[str, Any]:
        search = self._search
        backend, device, dtype = search.bridge.place
        start = wrap(search.whole, search.axis, NUMPY)
        return {"start": start, "place": (backend.name, device, dtype), **search.settings()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        bounds, fixed, log, scale = (state[name] for name in ("bounds", "fixed", "log", "scale"))
        self._search = Coordinates(state["start"], _OP, bounds, fixed, log, scale, pairs=False)
        name, device, dtype = state["place"]
        self._search.bridge.settle(Place(get_backend(name), device, dtype))

    def __repr__(self) -> str:
        names = listing(map(self._search.label, range(self.size)))
        return f"Space({self.size} of {self._search.axis.size} values are free: {names})"


def space_of(search: Coordinates) -> Space[Any]:
    space = object.__new__(Space)
    space._search = search
    return space
