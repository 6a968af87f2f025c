"""The private names in the pickles of release c707419, which must load for good.

A pickle imports a module by name and takes an attribute from it. So each module that has gone gets
an empty stand-in, which imports today's object when it is asked for it.
"""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

# For each old module: today's module, and the names that are found there.
_MOVED = {
    "_axis": {"._axis.layout": "Axis group"},
    "_create": {"": "full getaxis getdata pack replace zeros zeros_like"},
    "_frame": {"": "to_frame"},
    "_list": {"": "ComponentList", "._legacy.containers": "restore"},
    "_matrix": {"": "ComponentMatrix"},
    "_place": {"._packing.places": "Place"},
    "_plot": {"": "plot"},
    "_shortcuts": {"._legacy.containers": "_Unlisted"},
    "_solvers.bridge": {"._legacy.solvers": "Bridge"},
    "_solvers.compiled": {"._legacy.solvers": "CompiledRhs"},
    "_solvers.flat": {
        "": "flat_function flat_rhs",
        "._legacy.solvers": "_Function _InPlaceRhs _Rhs",
    },
    "_solvers.inputs": {"._legacy.solvers": "ReadAhead _Group"},
    "_solvers.outputs": {"._legacy.solvers": "Layout"},
    "_solvers.report": {"._legacy.solvers": "_Operator"},
    "_solvers.results": {"": "Fit Result", "._legacy.solvers": "Solution"},
    "_struct": {"": "Struct", "._legacy.containers": "_Field _Scope"},
    "_vector": {"": "ComponentVector"},
    "torch._bind": {".torch": "bind grad unbind UnboundCopy"},
}
_RENAMED = {"_Copied": "UnboundCopy"}
_STILL_PACKAGES = ("_axis", "_matrix", "_vector")


def _find(old: str, name: str) -> Any:
    name = _RENAMED.get(name, name)
    for module, names in _MOVED[old].items():
        if name in names.split():
            return getattr(import_module(f"componentvec{module}"), name)
    raise AttributeError(f"module 'componentvec.{old}' has no attribute {name!r}")


for _old in _MOVED:
    _name = f"componentvec.{_old}"
    _module = import_module(_name) if _old in _STILL_PACKAGES else ModuleType(_name)
    vars(sys.modules.setdefault(_name, _module))["__getattr__"] = partial(_find, _old)
