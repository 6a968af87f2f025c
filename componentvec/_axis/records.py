"""An axis as the record type of a compiled kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .regions import Node, Shape

if TYPE_CHECKING:
    from .layout import Axis


def record_dtype(axis: Axis, dtype: np.dtype[Any]) -> np.dtype[np.void]:
    def field(node: Node) -> tuple[np.dtype[Any], Shape]:
        if isinstance(node, tuple):
            return dtype, node
        if node._item is None:
            return record_dtype(node, dtype), ()
        base, shape = field(node._item)
        return base, (len(node._names), *shape)

    return np.dtype([(name, *field(node)) for name, (_, _, node) in axis._entries.items()])
