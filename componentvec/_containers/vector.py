"""`ComponentVector`: one buffer and one axis."""

from __future__ import annotations

from collections.abc import Iterator, KeysView
from typing import TYPE_CHECKING, Any, Self

from .. import _speedups
from .._axis.choosing import everything, select
from .._axis.layout import Axis, group
from .._axis.nodes import Shape
from .._axis.paths import Branch
from .._axis.regions import missing
from .._backends import Array
from .._packing.copying import pack_at, pack_new
from .._packing.labelled import by_label
from .._packing.places import convert, place_of
from .._packing.reading import infer
from .._packing.trees import is_record, items_of
from .._public import public
from .assignment import apply, assign, resolve
from .container import (
    RESERVED,
    Container,
    at_path,
    check_buffer,
    child,
    component,
    has_name,
    view,
    wrap,
)
from .dicts import as_dict
from .dispatch import Axes
from .gradient_guards import TRAINING, check_iteration, guarded_data
from .hints import hint
from .jax_nodes import register
from .operators import Arithmetic
from .positions import read_at, refuse_names, write_at
from .text import vector_html, vector_text

_OP = "ComponentVector"


class _Absent:
    def __repr__(self) -> str:
        return "..."


_ABSENT: Any = _Absent()


class _Unambiguous:
    """A method that steps aside, with an error, when a component has its name."""

    def __init__(self, method: Any) -> None:
        self.__func__, self.name = method, method.__name__

    def __get__(self, x: Container | None, cls: type) -> Any:
        return self.__func__ if x is None else self.__func__.__get__(_own(x, self.name), cls)


def _own(x: Container, name: str) -> Container:
    if name in x._axis._entries:
        raise AttributeError(name)  # Python now calls `__getattr__`, which explains
    return x


if TYPE_CHECKING:
    from typing import final as _unambiguous  # to a type checker, these are plain methods
else:
    _unambiguous = _Unambiguous


@public
class ComponentVector(Container, Arithmetic):
    """Nested, named, shaped parts in one flat buffer.

    ``x.a.b`` and ``x["a.b"]`` are views, and assigning to them writes in place. ``x[["a", "c"]]``
    copies those paths. Any other index goes to the buffer. Arithmetic keeps the names.

    Parameters
    ----------
    tree : mapping or vector or array, default: no parts
        Parts to copy, by name. Or with `axis`, an array of shape ``(..., axis.size)``, which is
        wrapped and not copied.
    axis : Axis, default: inferred
        The layout of that array.
    **components
        More parts to copy. Every keyword is a part; `pack` is the form that takes options.

    Examples
    --------
    >>> x = cv.ComponentVector(t=0.5, layer={"W": np.eye(2), "b": [1, 2]})
    >>> x.layer.b = 7
    >>> x.data
    array([0.5, 1. , 0. , 0. , 1. , 7. , 7. ])
    """

    __slots__ = ()

    def __new__(cls, tree: Any = _ABSENT, axis: Any = _ABSENT, /, **components: Any) -> Self:
        if axis is _ABSENT:
            return cls._from_tree(_extended(tree, components))
        if components:
            raise TypeError(f"{_OP}: wrapping takes no components, got {next(iter(components))!r}")
        return cls._from_buffer(tree, axis)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        register(cls)
        _speedups.adopt(cls)

    @classmethod
    def _from_tree(cls, tree: Any) -> Self:
        leaves = infer(tree, cls.__name__)
        data, backend = pack_new(leaves, cls.__name__)
        x: Self = wrap(data, cls._declare(leaves.axis), backend)
        return x

    @classmethod
    def _from_buffer(cls, data: Any, axis: Any) -> Self:
        if not isinstance(axis, Axis):
            raise TypeError(f"{_OP}: expected an Axis after the data, got {type(axis).__name__}")
        backend = check_buffer(data, _OP)
        if data.ndim == 0 or data.shape[-1] != axis.size:
            raise ValueError(
                f"{_OP}: the axis has {axis.size} values, so the data must have shape "
                f"(..., {axis.size}), got {tuple(data.shape)}"
            )
        x: Self = wrap(data, cls._declare(axis), backend)
        return x

    @classmethod
    def _declare(cls, axis: Axis) -> Axis:
        """Return `axis`, marked so that its vectors are of this class."""
        if cls is ComponentVector or axis._cls is cls:
            return axis
        for name in axis._names:
            if name not in RESERVED and hasattr(cls, name):
                raise TypeError(f"{cls.__name__}: the component {name!r} hides a class attribute")
        return group(axis._names, axis._nodes, cls)

    # Attributes. Each name here is lost to the dot, so the list never grows.

    @property
    def data(self) -> Array:
        """The buffer, of shape ``(..., axis.size)``. Assigning to it writes in place."""
        return guarded_data(_own(self, "data"))

    @data.setter
    def data(self, value: Any) -> None:
        if value is not self._data or not self._backend.mutable:
            write_at(self, ..., value)

    @property
    def axis(self) -> Axis:
        """The layout of the last dimension."""
        return _own(self, "axis")._axis

    @property
    def shape(self) -> Shape:
        """The shape of the buffer."""
        return tuple(_own(self, "shape")._data.shape)

    @property
    def ndim(self) -> int:
        """The number of dimensions of the buffer: 1, unless this is a batch."""
        return len(_own(self, "ndim")._data.shape)

    @property
    def size(self) -> int:
        """The number of values in the buffer, over all of a batch."""
        size = 1
        for length in _own(self, "size")._data.shape:
            size *= length
        return size

    @property
    def dtype(self) -> Any:
        """The dtype of the buffer."""
        return _own(self, "dtype")._data.dtype

    @property
    def device(self) -> Any:
        """The device of the buffer."""
        return _own(self, "device")._data.device

    @_unambiguous
    def keys(self) -> KeysView[str]:
        """Return the top-level names, so that ``dict(x)`` and ``f(**x)`` work.

        Examples
        --------
        >>> list(cv.ComponentVector(a=1, b=2).keys())
        ['a', 'b']
        """
        return self._axis.keys()

    @_unambiguous
    def copy(self) -> Self:
        """Return a vector with the same axis and a contiguous buffer of its own.

        Examples
        --------
        >>> x = cv.ComponentVector(a=1)
        >>> x.copy().a = 5
        >>> x.data
        array([1.])
        """
        found: Self | None = _speedups.attempt("copy", self)
        return self._like(self._backend.copy(self._data), self._axes) if found is None else found

    @_unambiguous
    def update(self, tree: Any = None, /, **named: Any) -> None:
        """Write just the paths given, in place. If one is refused, nothing is written.

        Parameters
        ----------
        tree : mapping, optional
            Values by path, column, label or pattern. The most specific one wins.
        **named
            More values.

        Examples
        --------
        >>> x = cv.ComponentVector(a=1, g={"v": [2, 3]})
        >>> x.update({"g.v[1]": 9}, a=0)
        >>> x.data
        array([0., 2., 9.])
        """
        if _speedups.attempt("update", self, tree, named):
            return
        op, where = "update", everything(self._axis, self._path)
        changes = resolve(where, partial_tree(tree, named, self._axis, op), op, complete=False)
        apply(self._data, self._backend, changes, op, fresh=False)

    @_unambiguous
    def to_dict(self, flat: bool = False, builtin: bool = False) -> dict[str, Any]:
        """Return the parts as views, in nested dicts and lists.

        Parameters
        ----------
        flat : bool
            Give one entry for each leaf, keyed by its path, as in a ``state_dict``.
        builtin : bool
            Give Python numbers and lists in place of views, for JSON, YAML or TOML.

        Examples
        --------
        >>> cv.ComponentVector(g={"v": [2, 3]}).to_dict(flat=True, builtin=True)
        {'g.v': [2.0, 3.0]}
        """
        return as_dict(self, flat=flat, builtin=builtin)

    @_unambiguous
    def to(self, device: Any = None, *, backend: str | None = None, dtype: Any = None) -> Self:
        """Return the vector in another place or dtype. Memory is shared where it can be.

        Parameters
        ----------
        device : str or int, optional
            NumPy's ``"cuda"`` is CuPy, and CuPy's ``"cpu"`` is NumPy.
        backend : {"numpy", "torch", "cupy", "jax"}, optional
            The library of the result.
        dtype : str or dtype, optional
            Its dtype.

        Examples
        --------
        >>> cv.ComponentVector(a=1).to(dtype="float32").data
        array([1.], dtype=float32)
        """
        here = self._data
        data, target = convert(here, self._backend, "to", backend, device, dtype)
        x: Self = self if data is here else wrap(data, self._axis, target)
        return x

    # Access by name

    def __getattr__(self, name: str) -> Any:
        if name[:1] == "_":
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if name in self._axis._entries and name not in RESERVED:
            return component(self, name)
        if name not in self._axis._entries and hasattr(type(self), name):
            return object.__getattribute__(self, name)  # a property failed: show its error
        self._check_dot(name)
        return child(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_component = name in self._axis._entries
        if is_component and name not in RESERVED and name[0] != "_":
            assign(self, name, value)
        elif not is_component and isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        else:
            self._check_dot(name)
            assign(self, name, value)

    def _check_dot(self, name: str) -> None:
        axis = self._axis
        if name in RESERVED and name in axis._entries:
            raise AttributeError(
                f"'.{name}' is ambiguous, because a component has that name. Use x[{name!r}] for "
                "the component; getdata(x) and getaxis(x) give the buffer and the axis"
            )
        if name in RESERVED and name != "values":
            raise AttributeError(f"{name!r} cannot be assigned")
        if not name or not has_name(axis, name):
            # With `name` set and `obj` not, Python adds no second suggestion of its own.
            raise AttributeError(
                missing(axis, name, self._path) + hint(name, self._buffer), name=name
            )
        if name[0] == "_" or name in RESERVED:
            raise AttributeError(f"the dot does not reach {name!r}; use x[{name!r}]")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return at_path(self, index)
        if _is_selection(index):
            return self._select(index)
        refuse_names(self, index)
        return read_at(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str):
            assign(self, index, value)
        elif _is_selection(index):
            chosen = self._select(index)
            chosen = chosen._like(self._backend.zeros_like(chosen._data), chosen._axes)
            write_at(chosen, ..., value)
            parts = select(self._axis, index, "assignment")
            ComponentVector.update(self, {part.path: chosen[part.path] for part in parts})
        else:
            refuse_names(self, index)
            write_at(self, index, value)

    def _select(self, paths: list[str]) -> Any:
        parts = Branch(
            (path, at_path(self, path) if path in self._axis else view(self, region, path))
            for path, region, _, _ in select(self._axis, paths, "index")
        )
        batch = tuple(self._data.shape[:-1])
        leaves = infer(parts, "index", batch)
        place = place_of(self._data, self._backend)
        return wrap(pack_at(leaves, place, batch, "index"), leaves.axis, self._backend)

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Any]:
        check_iteration(self, TRAINING)
        data, axis, backend = self._data, self._axis, self._backend
        return (row if data.ndim == 1 else wrap(row, axis, backend) for row in data)

    def __dir__(self) -> list[str]:
        names = [name for name in self._axis._names if name.isidentifier() and name[0] != "_"]
        return sorted({*dir(type(self)), *names} - (RESERVED & {*names}))

    def _ipython_key_completions_(self) -> list[str]:
        return list({**self._axis._entries, **self._axis.shapes()})

    # Copying, display and dispatch

    def __reduce__(self) -> tuple[Any, ...]:
        return ComponentVector, (self._backend.compact(self._data), self._axis)

    def __copy__(self) -> Self:
        return ComponentVector.copy(self)

    def __repr__(self) -> str:
        return vector_text(self)

    def _repr_html_(self) -> str:
        return vector_html(self)

    def _like(self, data: Array, axes: Axes) -> Self:
        assert axes[0] is not None
        x: Self = wrap(data, axes[0], self._backend)
        return x


Container._vector_class = ComponentVector
register(ComponentVector)


def _is_selection(index: Any) -> bool:
    return isinstance(index, list) and all(isinstance(path, str) for path in index)


def _extended(tree: Any, components: dict[str, Any]) -> Any:
    """Return the constructor's arguments as one tree."""
    if tree is _ABSENT:
        return components
    if not components or not is_record(tree):
        return tree
    items = items_of(tree) or ()
    extended = Branch([*items, *components.items()])
    extended.batch = getattr(items, "batch", ())
    return extended


def partial_tree(tree: Any, named: dict[str, Any], axis: Axis, op: str) -> Any:
    """Return the arguments of `update` or `replace` as one tree."""
    tree = by_label(tree, axis, op, whole=False) or tree
    if tree is not None and not is_record(tree):
        raise TypeError(f"{op}: expected a mapping of paths to values, got {type(tree).__name__}")
    return _extended(_ABSENT if tree is None else tree, named)
