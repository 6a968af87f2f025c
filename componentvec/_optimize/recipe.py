"""What `profile` and `propagate` need to know of how a fit was made."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._backends import Array


class Directions(NamedTuple):
    """What the data determine, in the search space. See `covariance.Inverse`."""

    root: Array
    null: Array
    norms: Array
    tilt: float


class Recipe(NamedTuple):
    #: The options that refits must share with the fit: its method, and its way of differentiating.
    options: dict[str, Any]
    #: The degrees of freedom of the variance, or None if that was not estimated.
    dof: int | None = None
    is_robust: bool = False
    #: The data have no noise, so the cost is only rounding.
    is_exact: bool = False
    #: The steps for differences, if noise in the model made them unusual.
    steps: Array | None = None
    directions: Directions | None = None

    def stored(self) -> dict[str, Any]:
        """Return what a pickle holds, which names no private class."""
        slopes = None if self.steps is None else {"steps": self.steps}
        directions = self.directions and self.directions._asdict()
        facts = {"dof": self.dof, "robust": self.is_robust, "exact": self.is_exact}
        return {**self.options, **facts, "slopes": slopes, "directions": directions}

    @classmethod
    def read(cls, stored: dict[str, Any]) -> Recipe:
        names = "method", "nan_policy", "jac", "jac_sparsity", "diff_step"
        slopes, directions = stored.get("slopes"), stored.get("directions")
        return cls(
            {name: stored[name] for name in names if name in stored},
            stored.get("dof"),
            stored.get("robust", False),
            stored.get("exact", False),
            slopes["steps"] if slopes else None,
            Directions(**directions) if directions else None,
        )
