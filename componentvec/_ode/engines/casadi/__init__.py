"""The traced engine: CasADi interprets a recorded model, so no Python runs during the steps."""

from .engine import solve

__all__ = ["solve"]
