"""A buffer with an axis, and how a name becomes a view of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ._axis import Axis, locate
from ._backends import NUMPY, Array, Backend, backend_of
from ._dtypes import KINDS
from ._names import join

#: Names that the dot cannot give to a component. Plotting libraries probe for `values`.
RESERVED = frozenset(
    "data axis shape ndim size dtype device keys copy update to_dict to values".split()
)


class Named:
    """What vectors and lists share.

    Where views last, each is cached in the instance's ``__dict__`` under its own name, so that
    the next ``x.name`` runs no Python code. A child never refers to its parent, so there are no
    cycles, and a buffer is freed as soon as its last view is.

    Where views do not last, a group has no `_buffer` of its own. It holds the root and an offset,
    and cuts a new view whenever it is asked for one.

    The subclasses intercept assignment, and this class does not. So the quickest way to make one
    of them is to fill in a bare `Named` and then set its `__class__`.
    """

    __slots__ = ("__dict__", "__weakref__", "_axis", "_buffer")

    _buffer: Array
    _axis: Axis
    _backend: Backend = NUMPY
    _path = ""  # from the vector that it was read from, for messages
    _accumulates = False  # its leaves may be written through, as in `du.a += 1`, under autograd
    _within: tuple[Named, int] | None = None  # the root, and the offset in it
    #: The NumPy scalars that have been read, each as its buffer and its index.
    _scalars: Mapping[str, tuple[Array, int]] = {}

    # Set by the modules that define them, which import this one.
    _vector_class: ClassVar[type[Named]]
    _list_class: ClassVar[type[Named]]

    @property
    def _data(self) -> Array:
        if self._buffer is not None or self._within is None:
            return self._buffer
        root, offset = self._within
        return root._buffer[..., offset : offset + self._axis.size]

    @property
    def _axes(self) -> tuple[Axis | None, ...]:
        return (self._axis,)

    @classmethod
    def _rebuild(cls, data: Any, axes: Any, backend: Backend) -> Any:
        return wrap(data, axes[0], backend, cls)


def wrap(data: Array, axis: Axis, backend: Backend, cls: type[Named] | None = None) -> Any:
    """Put names on a buffer that is known to fit them."""
    cls = cls or axis._cls or Named._vector_class
    if backend is NUMPY:
        x = Named()
        x._buffer, x._axis, x.__class__ = data, axis, cls
    else:  # the way that `torch.compile` can follow
        x = object.__new__(cls)
        object.__setattr__(x, "_buffer", data)
        object.__setattr__(x, "_axis", axis)
        x.__dict__["_backend"] = backend
    return x


def check_buffer(data: Any, op: str) -> Backend:
    """Return the back end of an array that is fit to be a buffer."""
    backend = backend_of(data)
    if backend is None:
        raise TypeError(
            f"{op}: expected a NumPy, PyTorch, CuPy or JAX array to wrap, "
            f"got {type(data).__name__}; pack(tree, axis) copies a tree"
        )
    if backend.dtype_of(data) not in KINDS:
        raise TypeError(f"{op}: expected a plain numeric array, got {backend.dtype_of(data)}")
    return backend


def component(x: Named, name: str) -> Any:
    """Return the view of a name that is in the axis."""
    start, stop, node = x._axis._entries[name]
    backend = x._backend
    if backend.lasting_views:
        data = x._buffer
        if isinstance(node, tuple):
            value = backend.leaf(data, x._axis, start, stop, node, x)
            if isinstance(value, np.generic):  # a value, which would go stale
                if name not in RESERVED and name[0] != "_":
                    x.__dict__.setdefault("_scalars", {})[name] = data, start
                return value
        else:
            value = wrap(data[..., start:stop], node, backend, class_of(node))
            value.__dict__["_path"] = join(x._path, name)
        if name not in RESERVED and name[0] != "_":
            x.__dict__[name] = value
        return value

    root, offset = x._within or (x, 0)
    if isinstance(node, tuple):
        return backend.leaf(root._buffer, root._axis, offset + start, offset + stop, node, root)
    value = wrap(None, node, backend, class_of(node))
    state = value.__dict__
    state["_within"], state["_path"] = (root, offset + start), join(x._path, name)
    return value


def class_of(axis: Axis) -> type[Named]:
    return axis._cls or (Named._list_class if axis._numbered else Named._vector_class)


def has_name(axis: Axis, name: str) -> bool:
    """Tell whether `name` is a component, or a column of a list of equal groups."""
    if name in axis._entries:
        return True
    return axis._item is not None and not name.isdigit() and has_name(axis._item, name)


def child(x: Named, name: str) -> Any:
    """Return the view of a component or column that `has_name` has found."""
    axis, backend = x._axis, x._backend
    if backend.lasting_views and name[0] != "_" and name in x.__dict__:
        return x.__dict__[name]
    if name in axis._entries:
        return component(x, name)
    item, data = axis._item, x._data
    assert item is not None
    rows = data.reshape((*data.shape[:-1], len(axis._names), item.size))
    items = wrap(rows, item, backend)
    items.__dict__["_path"] = x._path
    column = child(items, name)
    if backend.lasting_views and name not in RESERVED and name[0] != "_":
        x.__dict__[name] = column
    return column


def at_path(x: Named, path: str) -> Any:
    """Return the view of a path."""
    found: Any = x
    for name in path.split("."):
        if not (isinstance(found, Named) and has_name(found._axis, name)):
            locate(x._axis, path, "read", x._path)  # raises, with the whole path
        found = child(found, name)
    return found


def children(x: Named) -> list[tuple[str, Any]]:
    """Return each top-level name with its view."""
    return [(name, child(x, name)) for name in x._axis._names]


def nested_views(x: Named) -> dict[str, Any]:
    """Return the views as plain dicts and lists."""

    def expand(value: Any) -> Any:
        if not isinstance(value, Named):
            return value
        views = nested_views(value)
        if value._axis._numbered and tuple(views) == tuple(map(str, range(len(views)))):
            return list(views.values())
        return views

    return {name: expand(value) for name, value in children(x)}
