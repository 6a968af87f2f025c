"""`compile_ivp`, and the solver that it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Generic, TypeVar

import numpy as np

from .._axis.layout import Axis
from .._axis.nodes import Shape
from .._backends import NUMPY, Array, backend_of
from .._backends.base import on_host
from .._callbacks.bridge import as_vector, to_device
from .._callbacks.gradients import NO_AUTODIFF
from .._containers.constructors import pack
from .._containers.container import Container, wrap
from .._containers.matrix import ComponentMatrix
from .._containers.vector import ComponentVector
from .._derivatives.sensitivities import is_wanted
from .._dtypes import KINDS, Kind
from .._errors import reported_as
from .._packing.places import Place, place_of
from .._packing.trees import is_record
from .._public import public
from .._tracing.recorder import Varying
from .._tracing.tape import Graph
from .compiled.arrays import OnArrays, broadcast
from .compiled.kernel import is_on_gpu, launch
from .compiled.solver import Solver
from .compiled.source import Model
from .ensembles.gpu import stand_in
from .posing import as_tuple
from .task import Prepared, Task
from .timetable import Timetable

_V = TypeVar("_V", bound=ComponentVector)
OP = "compile_ivp"
_DOUBLE = np.dtype(float)


@public
def compile_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    u0: _V | Mapping[str, Any],
    *,
    t_eval: Any,
    args: Any = (),
    method: Any = None,
    inplace: bool = False,
    jumps: Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | None = None,
    **options: Any,
) -> CompiledSolver[_V]:
    """Build a solver for one model with the C compiler, for when it is solved many times.

    The solver takes microseconds and batches. PyTorch and JAX can differentiate through it, and
    fits on NumPy get its exact sensitivities.

    Parameters
    ----------
    fun : callable
        The right-hand side, as in `solve_ivp`. It is recorded once, with symbols for the time, the
        state and the vectors in `args`.
    t_span : pair of floats
        The first and the last time.
    u0 : ComponentVector or mapping
        A start, of which only the names and shapes count.
    t_eval : array or list of arrays
        The times to report, or those of each member, as in `solve_ensemble`.
    args : tuple, optional
        More arguments for `fun` and the jumps. Of a vector, only the names and shapes count. All
        else is read now, once, as are globals and closures.
    method : {"DOP853", "RK45", "Rosenbrock"}, optional
        By default it is DOP853, and Rosenbrock where that proves stiff.
    inplace : bool
        As in `solve_ivp`.
    jumps : mapping or list of mappings, optional
        As in `solve_ensemble`. A jump that is a function is recorded too.
    **options
        ``rtol``, ``atol``, ``max_step`` and ``max_nfev``, as in `solve_ivp`.

    Returns
    -------
    callable
        ``solve(u0, *vectors)`` takes a start, and a vector for each vector in `args`. Their batch
        dimensions broadcast. It returns the named states, of shape ``(*batch, len(t_eval), n)``,
        on the inputs' back end and device. A solve that fails is NaN from there on.

    Examples
    --------
    >>> def decay(t, u, p):
    ...     return {"c": -p.k * u.c}
    >>> p = cv.ComponentVector(k=1)
    >>> solve = cv.compile_ivp(decay, (0, 2), {"c": 1}, t_eval=[1, 2], args=(p,))
    >>> solve({"c": 10}, 2 * p).c.round(3)
    array([1.353, 0.183])
    """
    if unknown := options.keys() - {"rtol", "atol", "max_step", "max_nfev"}:
        raise TypeError(f"{OP} has no {min(unknown)}; it takes rtol, atol, max_step and max_nfev")
    if is_record(args):
        raise TypeError(f"{OP}: args must be a tuple, as in args=(p,), got {type(args).__name__}")
    start, args = as_vector(u0, OP), as_tuple(args, OP)
    vectors = [start, *filter(_is_vector, args)]
    place = _place_of(vectors)
    with _explaining_autodiff():
        timetable = Timetable.read(t_span, t_eval, jumps, OP)
        task = Task(OP, fun, timetable, method, inplace, "casadi", options | {"compile": True})
        posed = task.pose(stand_in(start), tuple(stand_in(x) if _is_vector(x) else x for x in args))
        symbols = tuple(Varying(x._axis, type(x)) if _is_vector(x) else x for x in args)
        prepared = Prepared(task, posed, symbols)
    solver = prepared.solver(prepared.recording, sum(x._axis.size for x in vectors[1:]))
    if not is_on_gpu(place):
        solver.build(is_wide=solver.takes_lanes(len(timetable.entries)))
    constants = {i: x for i, x in enumerate(args) if not _is_vector(x)}
    return CompiledSolver(solver, [x._axis for x in vectors], timetable, constants)


@contextmanager
def _explaining_autodiff() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        if NO_AUTODIFF not in str(error) and "traced array" not in str(error):
            raise
        raise TypeError(
            f"{OP}: autodiff or jit follows a value that would be read only once: "
            "a closure, a time, a jump, or an argument that is no vector. Make it a part of a "
            "ComponentVector in args. A jump that is a function gets those too"
        ) from error


def _is_vector(value: Any) -> bool:
    return isinstance(value, Container) and not isinstance(value, ComponentMatrix)


@public
class CompiledSolver(Generic[_V]):
    """What `compile_ivp` returns. Threads may share it, and it pickles."""

    def __init__(
        self, solver: Solver, axes: list[Axis], timetable: Timetable, constants: dict[int, Any]
    ) -> None:
        """`constants` are the arguments that are no vectors, by their positions."""
        self._solver, self._axes, self._constants = solver, axes, constants
        self._timetable = timetable._replace(entries=[None] * len(timetable.entries))  # type: ignore[list-item]
        self._arrays = OnArrays(solver, timetable.t)

    def __getstate__(self) -> dict[str, Any]:
        """This is stored data, so it has only public types. `compiled/plan.py` writes the table.

        The arguments that were read once may not pickle, so of those only numbers are kept.
        """
        solver, (span, entries, listed, t) = self._solver, self._timetable
        return {
            "format": 1, "graph": tuple(solver.model.graph), "own": solver.model.own,
            "method": solver.model.method, "table": solver.table, "offsets": solver.offsets,
            "axes": self._axes, "span": span, "count": len(entries), "listed": listed, "t": t,
            "constants": {i: x if np.isscalar(x) else None for i, x in self._constants.items()},
        }  # fmt: skip

    def __setstate__(self, state: dict[str, Any]) -> None:
        model = Model(Graph(*state["graph"]), state["own"], state["method"])
        entries: list[Any] = [None] * state["count"]
        timetable = Timetable(state["span"], entries, state["listed"], state["t"])
        solver = Solver(model, state["table"], state["offsets"], timetable.rows)
        CompiledSolver.__init__(self, solver, state["axes"], timetable, state["constants"])

    def __repr__(self) -> str:
        return f"<compiled solver of {self._axes[0]!r}, at {self._solver.shape[0]} times>"

    def __call__(self, u0: _V | Mapping[str, Any], /, *vectors: Any) -> _V:
        given, axes, listed = (u0, *vectors), self._axes, self._timetable.listed
        arrays = _doubles(given, axes)
        if arrays is None and (arrays := _doubles(read := self._read(given), axes)) is None:
            return self._solve(read)  # type: ignore[no-any-return]
        numbers = [array.tobytes() for array in arrays if array.ndim == 1]
        if len(numbers) < len(arrays) or listed or is_wanted():
            states = self._arrays.states(arrays, self._batch(arrays))
        else:
            states = self._solver.solve_one(b"".join(numbers))
        return wrap(states, axes[0], NUMPY)  # type: ignore[no-any-return]

    def _batch(self, arrays: Sequence[Array]) -> Shape:
        shapes = [tuple(array.shape[:-1]) for array in arrays]
        try:
            shape = broadcast(shapes)
        except ValueError:
            found = " and ".join(map(str, shapes))
            raise ValueError(f"{OP}: the batch dimensions {found} do not broadcast") from None
        return self._timetable.batch(shape, OP)

    def _solve(self, vectors: list[Container]) -> Any:
        arrays, place = [x._data for x in vectors], _place_of(vectors)
        batch, backend = self._batch(arrays), place.backend

        def solve(arrays: Sequence[Array]) -> Array:
            """These are the vectors' own data, or what autodiff has made of that."""
            pairs = [(array, backend_of(array) or NUMPY) for array in arrays]
            shape = broadcast([batch, *[tuple(array.shape[:-1]) for array in arrays]])
            if is_on_gpu(place):
                return launch(self._solver, pairs, shape, place, OP)[0]
            return to_device(
                self._arrays.states([on_host(*pair) for pair in pairs], shape), place, OP
            )

        if not backend.autodiff:
            return wrap(solve(arrays), self._axes[0], backend)
        module = import_module(f".compiled.through_{backend.name}", __package__)
        return wrap(module.solve(self._arrays, solve, arrays, batch, place), self._axes[0], backend)

    def _read(self, given: tuple[Any, ...]) -> list[Container]:
        """Return the inputs as vectors, whose parts are matched by name."""
        axes, constants = self._axes, self._constants
        if constants and len(given) == len(axes) + len(constants):  # all of the args again
            for i, constant in constants.items():
                if not (
                    given[1 + i] is constant
                    or (np.isscalar(constant) and np.array_equal(given[1 + i], constant))
                ):
                    raise ValueError(
                        f"{OP}: args[{i}] is no vector, so it was read once and cannot change. To "
                        "vary it, make it a part of a ComponentVector"
                    )
            given = tuple(x for i, x in enumerate(given, -1) if i not in constants)
        if len(given) != len(axes):
            raise TypeError(
                f"{OP}: the solver takes a start and {len(axes) - 1} more, one for each vector in "
                f"args, but got {len(given) - 1} more. Other args were read once"
            )
        vectors = []
        for i, (x, axis) in enumerate(zip(given, axes, strict=True)):
            try:
                vectors.append(x if _is_vector(x) and x._axis == axis else pack(x, axis))
            except Exception:
                with reported_as(f"{OP}: {_name(i)}", "pack", KeyError, TypeError, ValueError):
                    raise
        return vectors


def _doubles(vectors: Sequence[Any], axes: list[Axis]) -> list[Array] | None:
    """Return the data, if these are vectors of doubles on NumPy with just these axes."""
    arrays = []
    for x, axis in zip(vectors, axes):  # noqa: B905
        if not (isinstance(x, ComponentVector) and x._backend is NUMPY and x._axis is axis):
            return None
        if (data := x._data).dtype is not _DOUBLE:
            return None
        arrays.append(data)
    return arrays if len(vectors) == len(axes) else None


def _name(i: int) -> str:
    return f"vector {i}" if i else "the start"


def _place_of(vectors: list[Container]) -> Place:
    """Vectors on NumPy follow the others."""
    places = {i: place_of(x._data, x._backend) for i, x in enumerate(vectors)}
    if any(KINDS[place.dtype] == Kind.COMPLEX for place in places.values()):
        raise TypeError(f"{OP} takes no complex values")
    others = {i: place for i, place in places.items() if place.backend is not NUMPY}
    if not others:
        return Place(NUMPY, "cpu", "float64")
    first = max(others, key=lambda i: others[i].device is not None)
    for i, place in others.items():
        if not others[first].holds(place):
            raise TypeError(
                f"{OP}: {_name(first)} is {others[first].where()} but {_name(i)} is "
                f"{place.where()}; bring them together with to()"
            )
    backend, floats = (
        others[first].backend,
        [p.dtype for p in others.values() if KINDS[p.dtype] == Kind.FLOAT],
    )
    return others[first]._replace(dtype=backend.promote(floats or [backend.default_float()]))
