"""Optional libraries, imported when they are first needed."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def require(module: str, *extras: str) -> Any:
    """Import an optional library, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        library = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != library:
            raise
        choices = " or ".join(f"componentvec[{extra}]" for extra in extras)
        raise ModuleNotFoundError(
            f"this needs {library}, which comes with the extra {choices}", name=library
        ) from None
