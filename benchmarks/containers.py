"""Wrapping, reading, packing and arithmetic, beside hand slicing and the peers."""

import itertools
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import componentvec as cv
from componentvec import ComponentVector

from .measure import compare, heading, optional, race, row, spell, start_comparisons


def layers(count: int = 100, dtype: str = "float64", convert: Callable = np.asarray) -> dict:
    rng = np.random.default_rng(0)
    shapes = {"W": (32, 32), "b": 32}
    return {
        f"layer{i}": {
            name: convert(rng.random(shape).astype(dtype)) for name, shape in shapes.items()
        }
        for i in range(count)
    }


def by_hand(tree: dict) -> np.ndarray:
    return np.concatenate([leaf.ravel() for group in tree.values() for leaf in group.values()])


def run() -> None:
    torch, optree = optional("torch"), optional("optree.integrations.numpy")
    start_comparisons()
    _access()
    _packing(torch, optree)
    _scale()
    _peers(torch, optree)


def _access() -> None:
    x, small = ComponentVector(layers()), ComponentVector(a=np.ones(600), b=np.ones((20, 20)))
    names = {
        **{"ComponentVector": ComponentVector, "exp": np.exp, "x": x, "y": x.data, "axis": x.axis},
        **{"u": small, "v": small.copy(), "a": small.data, "b": small.data.copy()},
        "p": ComponentVector(g={"b": 1}),
    }
    one_slice = "one `y[a:b].reshape(…)`", "y[1056:2080].reshape(32, 32)"
    for case in [
        ("wrap a buffer", "ComponentVector(y, axis)", *one_slice, 1),
        ("wrap, then a first read", "ComponentVector(y, axis).layer1.W", *one_slice, 3.5),
        ("repeated read of `x.layer.W`", "x.layer1.W", *one_slice, 0.3),
        ("read a nested scalar", "p.g.b", "`y[i]`", "y[0]", 1.2),
        ('`x["g.b"] = 2.0`', 'p["g.b"] = 2.0', "`y[i] = 2.0`", "y[0] = 2.0", 3),
        ("`x + y`, 1,000 values", "u + v", "bare arrays", "a + b", 1.6),
        ("`2 * x`, 1,000 values", "2 * u", "bare arrays", "2 * a", 1.6),
        ("`x + array`, 1,000 values", "u + b", "bare arrays", "a + b", 1.8),
        ("`np.exp(x)`, 1,000 values", "exp(u)", "bare arrays", "exp(a)", 2),
    ]:
        compare(*case, names=names)


def _packing(torch: Any, optree: Any) -> None:
    tree = layers()
    axis = ComponentVector(tree).axis
    for dtype in ("float64", "float32"):
        names = {"pack": cv.pack, "by_hand": by_hand, "tree": layers(dtype=dtype), "axis": axis}
        work = f"pack with a known axis, {dtype}"
        compare(
            work,
            "pack(tree, axis)",
            "hand ravel and concatenate",
            "by_hand(tree)",
            0.7,
            names=names,
        )
    if torch:
        tensors = layers(dtype="float32", convert=torch.from_numpy)
        flat = [leaf for group in tensors.values() for leaf in group.values()]
        compare(
            "the same on PyTorch",
            lambda: cv.pack(tensors, axis),
            "`parameters_to_vector`",
            lambda: torch.nn.utils.parameters_to_vector(flat),
            1,
        )
    if optree:
        compare(
            "construct, inferring the axis",
            lambda: ComponentVector(tree),
            "optree `tree_ravel`",
            lambda: optree.tree_ravel(tree),
            0.4,
        )
    fresh = (f"new{i}" for i in itertools.count())
    compare(
        "first construction of a new layout",
        lambda: ComponentVector({**tree, next(fresh): np.ones(1)}),
        "a layout seen before",
        lambda: ComponentVector({**tree, "old": np.ones(1)}),
    )


def _scale() -> None:
    big = {f"w{i}": np.ones((250, 500)) for i in range(48)}
    buffer = ComponentVector(big).data
    compare(
        "construct 6 million values in 48 leaves",
        lambda: ComponentVector(big),
        "one `copy()`",
        buffer.copy,
        1.15,
    )
    many, few = layers(10_000), layers(1000)
    compare(
        "construct with 10,000 groups",
        lambda: ComponentVector(many),
        "with 1,000",
        lambda: ComponentVector(few),
        15,
        rounds=15,
    )
    long, short = (cv.zeros(cv.Axis(balls=[{"pos": 3, "m": ()}] * n)) for n in (100_000, 10))
    compare(
        "wrap and read a column of 100,000 records",
        lambda: ComponentVector(long.data, long.axis).balls.pos,
        "of 10",
        lambda: ComponentVector(short.data, short.axis).balls.pos,
    )

    def start(module: str) -> Callable[[], object]:
        # With -E it keeps its bytecode, as an installed package does.
        return lambda: subprocess.run([sys.executable, "-E", "-c", f"import {module}"], check=True)

    compare(
        "start Python and import", start("componentvec"), "NumPy alone", start("numpy"), rounds=9
    )


def _peers(torch: Any, optree: Any) -> None:
    """Each library flattens the tree, and reaches one leaf of a flat array, as its docs advise."""
    jax_util, tensordict = optional("jax.flatten_util"), optional("tensordict")
    tree = layers(dtype="float32")
    works = {}

    def ours(tree: dict, wait: Callable = lambda array: array) -> tuple[Callable, Callable]:
        x = ComponentVector(tree)
        data, axis = x.data, x.axis
        return lambda: wait(ComponentVector(tree).data), lambda: wait(
            ComponentVector(data, axis).layer1.W
        )

    def ravel(function: Callable, tree: dict, wait: Callable) -> tuple[Callable, Callable]:
        flat, unravel = function(tree)
        return lambda: wait(function(tree)[0]), lambda: wait(unravel(flat)["layer1"]["W"])

    works["componentvec", "NumPy"] = ours(tree)
    if optree:
        works["optree `tree_ravel`", "NumPy"] = ravel(optree.tree_ravel, tree, id)
    if torch:
        tensors, utils = layers(dtype="float32", convert=torch.from_numpy), torch.nn.utils
        parameters = [leaf.clone() for group in tensors.values() for leaf in group.values()]
        flat = utils.parameters_to_vector(parameters)
        works["componentvec", "PyTorch"] = ours(tensors)
        works["`parameters_to_vector`", "PyTorch"] = (
            lambda: utils.parameters_to_vector(parameters),
            lambda: utils.vector_to_parameters(flat, parameters),
        )
        if tensordict:
            # `consolidate` makes the one buffer. Nothing names a flat tensor made elsewhere.
            packed = tensordict.TensorDict(tensors)
            works["tensordict `consolidate`", "PyTorch"] = packed.consolidate, None
    if jax_util:
        jax = sys.modules["jax"]
        arrays, wait = layers(dtype="float32", convert=jax.numpy.asarray), jax.block_until_ready
        works["componentvec", "JAX"] = ours(arrays, wait)
        works["`ravel_pytree`", "JAX"] = ravel(jax_util.ravel_pytree, arrays, wait)

    heading("library", "arrays", "tree to flat", "flat to one named leaf")
    times = iter(race(*[work for pair in works.values() for work in pair if work], rounds=15))
    for label, pair in works.items():
        row(*label, *[spell(next(times)) if work else "" for work in pair])
