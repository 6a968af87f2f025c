"""The two containers, each read and written by its own library."""

from __future__ import annotations

import errno
import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from .._axis.regions import Shape
from .._backends import Array, Backend
from .._extras import require


class Stored(NamedTuple):
    """An open file: its metadata, the shape and dtype of each array, and a way to read one."""

    metadata: str | bytes | None
    arrays: dict[str, tuple[Shape, str]]
    read: Callable[[str], Array]


class Format(NamedTuple):
    suffix: str
    holds: Callable[[str], bool]
    write: Callable[[Path, Iterable[tuple[str, Array]], Backend, str], None]
    open: Callable[[Path, str | None], AbstractContextManager[Stored]]


# No path starts or ends with a dot, so neither of these keys can be a leaf's.
_NPZ_METADATA = ".componentvec"
_RESERVED, _ESCAPED = "__metadata__", "__metadata__."

# Deflate cannot shrink data by more than this.
_BEST_COMPRESSION = 1032


def _write_npz(
    path: Path, leaves: Iterable[tuple[str, Array]], backend: Backend, text: str
) -> None:
    # `np.savez` takes names as keywords, so it cannot store leaves called "file" or "allow_pickle".
    def store(name: str, array: Array) -> None:
        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            npy.write_array(member, array, allow_pickle=False)

    with zipfile.ZipFile(path, "w") as archive:
        for name, leaf in leaves:
            store(name, np.asarray(backend.to_host(leaf)))
        store(_NPZ_METADATA, np.array(text.encode()))


@contextmanager
def _open_npz(path: Path, backend: str | None) -> Iterator[Stored]:
    def read(name: str) -> Array:
        with archive.open(f"{name}.npy") as member:
            array = npy.read_array(member, allow_pickle=False)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    length = os.path.getsize(path)
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {}
            for entry in archive.infolist():
                name = entry.filename.removesuffix(".npy")
                if name == entry.filename or name in arrays:
                    raise ValueError(f"{entry.filename!r} is not an array, or is stored twice")
                arrays[name] = _npy_header(archive, entry, length)
            metadata = read(_NPZ_METADATA).tobytes() if arrays.pop(_NPZ_METADATA, None) else None
            yield Stored(metadata, arrays, read)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # a seek before the start
            raise
        raise ValueError(f"it is truncated, damaged or not an .npz file ({error})") from None


def _npy_header(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, length: int) -> tuple[Shape, str]:
    if entry.flag_bits & 1:
        raise ValueError(f"{entry.filename!r} is encrypted")
    with archive.open(entry) as member:
        first = npy.read_magic(member) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
            member
        )
        size = member.tell() + math.prod(shape) * dtype.itemsize
    if dtype.hasobject:
        return shape, "object"
    ratio = 1 if entry.compress_type == zipfile.ZIP_STORED else _BEST_COMPRESSION
    if size != entry.file_size or size > ratio * min(entry.compress_size, length):
        raise ValueError(
            f"{entry.filename!r} claims the shape {shape}, which its data does not fill"
        )
    return shape, dtype.name


_CODES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"}
_CODES |= {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}
_CODES |= {f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
_CODES |= {f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)}


def _write_safetensors(
    path: Path, leaves: Iterable[tuple[str, Array]], backend: Backend, text: str
) -> None:
    tensors = {_ESCAPED if name == _RESERVED else name: backend.export(v) for name, v in leaves}
    library = require(f"safetensors.{backend.safetensors}", "safetensors")
    # Transformers refuses a file that has metadata but does not say whose layout it follows.
    library.save_file(tensors, path, metadata={"componentvec": text, "format": "pt"})


@contextmanager
def _open_safetensors(path: Path, backend: str | None) -> Iterator[Stored]:
    library = require("safetensors", "safetensors")

    def read(name: str) -> Array:
        # NumPy has no bfloat16 of its own. JAX brings one, and PyTorch has its own reader.
        key = _ESCAPED if name == _RESERVED else name
        if arrays[name][1] != "bfloat16" or backend == "jax":
            return file.get_tensor(key)
        require("torch", "torch")
        with library.safe_open(path, "pt") as tensors:
            return tensors.get_tensor(key)

    os.stat(path)  # a missing file is the usual error, whichever format it would have had
    try:
        with library.safe_open(path, "numpy") as file:
            arrays = {}
            for key in sorted(file.keys(), key=_natural):
                entry = file.get_slice(key)
                code = entry.get_dtype()
                name = _RESERVED if key == _ESCAPED else key
                arrays[name] = tuple(entry.get_shape()), _CODES.get(code, code)
            yield Stored((file.metadata() or {}).get("componentvec"), arrays, read)
    except library.SafetensorError as error:
        raise ValueError(f"it is truncated, damaged or not a .safetensors file ({error})") from None


def _natural(path: str) -> list[Any]:
    """Sort "h.2" before "h.10". This format keeps no order of its own."""
    parts = re.split("([0-9]+)", path)
    return [(len(part), part) if i % 2 else part for i, part in enumerate(parts)]


NPZ = Format(".npz", lambda dtype: dtype != "bfloat16", _write_npz, _open_npz)
SAFETENSORS = Format(
    ".safetensors", lambda dtype: dtype in _CODES.values(), _write_safetensors, _open_safetensors
)


def format_of(path: Path, op: str) -> Format:
    for known in (NPZ, SAFETENSORS):
        if path.name.lower().endswith(known.suffix):
            return known
    raise ValueError(f"{op}: {str(path)!r} must end in .npz or .safetensors")
