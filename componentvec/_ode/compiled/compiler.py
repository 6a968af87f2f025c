"""Building C with the system's compiler."""

from __future__ import annotations

import ctypes
import math
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import weakref
from pathlib import Path

#: The most lines of source for each level. Optimizing takes about five times as long.
_LEVELS = {"-O1": 30_000, "-O0": math.inf}
# Without fused operations, a member has the same bits in any lane. Without hidden names, a call
# could go to a function of the same name in the C library, such as `step`.
_FLAGS = ["-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden", "-w", "-pipe", "-shared"]


def command() -> list[str]:
    """Return the compiler and its options. Those in `CC` come last, and so prevail."""
    text = os.environ.get("CC") or "cc"
    name, *given = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text) or [""]
    if shutil.which(name) is None:
        raise RuntimeError(
            f"the compiled solver needs a C compiler, and found no {name!r}. Install GCC or Clang, "
            "name one in the environment variable CC, or use solve_ivp with compile=False"
        )
    if os.name == "nt":  # GCC cannot align the stack for AVX there
        return [name, *_FLAGS, "-static-libgcc", *given]
    native = ["-march=native"] if platform.machine() == "x86_64" else []
    return [name, *_FLAGS, "-fPIC", *native, *given]


def load(source: str) -> ctypes.CDLL:
    """Compile a library and load it. Its files go at once, and its memory with the result."""
    name, *options = command()
    level = next(level for level, lines in _LEVELS.items() if source.count("\n") <= lines)
    # Windows cannot delete a library that is loaded.
    with tempfile.TemporaryDirectory(prefix="componentvec-", ignore_cleanup_errors=True) as folder:
        file, target = Path(folder, "model.c"), Path(folder, "model.so")
        file.write_text(source, encoding="ascii")
        done = subprocess.run(
            [name, level, *options, file, "-o", target, "-lm"],
            capture_output=True,
            errors="replace",
            env=os.environ | {"TMPDIR": folder},  # a compiler that is killed leaves its own files
        )
        if done.returncode:
            raise RuntimeError(f"the C compiler {name!r} failed.\n{done.stderr[-2000:]}")
        try:
            library = ctypes.CDLL(str(target))
        except OSError as error:
            raise RuntimeError(
                f"the compiled solver could not be loaded: {error}. If {Path(folder).parent} is "
                "mounted noexec, name another folder in the environment variable TMPDIR"
            ) from None
    if os.name == "posix":
        handle = ctypes.c_void_p(library._handle)
        weakref.finalize(library, ctypes.CDLL(None).dlclose, handle).atexit = False
    return library
