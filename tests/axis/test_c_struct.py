"""`Axis.c_struct`, against real compilers."""

import math
import random
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from nvrtc_compiler import compile_with_nvrtc

import componentvec as cv
from componentvec import Axis

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples/ensemble_kernel.py")
DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
    complex64 complex128""".split()


def random_node(rng, depth):
    kind = rng.choice(["leaf", "leaf", "group", "list"] if depth else ["leaf"])
    if kind == "leaf":
        return tuple(rng.choice([0, 1, 2, 2, 3, 3]) for _ in range(rng.randrange(3)))
    if kind == "list":
        return [random_node(rng, depth - 1)] * rng.randint(1, 3)
    return {name: random_node(rng, depth - 1) for name in rng.sample("abcIW", rng.randint(1, 3))}


def assertions(dtype):
    """Return declarations, with an assertion on the offset of the last value of every leaf."""
    rng, size = random.Random(dtype), 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize
    lines = []
    for i in range(20):
        axis = Axis(x=random_node(rng, 4), k=(), y=random_node(rng, 3))
        lines += [axis.c_struct(f"S{i}", dtype), f"CHECK(sizeof(S{i}) == {axis.size * size});"]
        for path, shape in axis.shapes().items():
            if math.prod(shape):
                names = [*path.split("."), *(str(n - 1) for n in shape)]
                member = "".join(f"[{n}]" if n.isdigit() else f".{n}" for n in names)[1:]
                offset = (axis.slice(path).stop - 1) * size
                lines.append(f"CHECK(OFFSET(S{i}, {member}) == {offset});")
    return "\n".join(lines)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("compiler", "language"), [("gcc", "c"), ("g++", "c++")])
def test_every_offset(dtype, compiler, language):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler} here")
    start = """#include <assert.h>
        #include <stddef.h>
        #define CHECK(fact) static_assert(fact, #fact)
        #define OFFSET offsetof
    """
    command = [compiler, "-x", language, "-fsyntax-only", "-Wall", "-Werror", "-"]
    done = subprocess.run(command, input=start + assertions(dtype), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_nvrtc_takes_the_example_and_every_dtype():
    assert b".entry predation" in compile_with_nvrtc(EXAMPLE["SOURCE"])[0]
    for dtype in DTYPES:
        start = "#define CHECK(fact) static_assert(fact, #fact)\n"
        lines = [line for line in assertions(dtype).splitlines() if "OFFSET" not in line]
        assert compile_with_nvrtc(start + "\n".join(lines))[0]


@pytest.mark.skipif(not cv.is_available("cupy"), reason="no CUDA device for CuPy")
def test_the_example_on_cupy(capsys):
    EXAMPLE["main"]()
    assert "1000 members" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name", ["a;int b", "a\n", "a b", "2x", "é", "int", "class", "__x", "_X", "NULL", "a/*", "a[2]"]
)
def test_a_name_is_never_code(name):
    with pytest.raises(ValueError, match="cannot take the name 'g\\."):
        Axis(g={name: ()}).c_struct("S", float)
    with pytest.raises(ValueError, match="cannot take the name"):
        Axis(a=()).c_struct(name, float)


def test_layouts_that_c_cannot_spell():
    for axis in (Axis(g=[(2,), (3,)]), Axis(g={"1": 2, "0": 2})):
        with pytest.raises(ValueError, match="one layout, in order"):
            axis.c_struct("S", float)
    with pytest.raises(ValueError, match="empty"):
        Axis(a=0).c_struct("S", float)
