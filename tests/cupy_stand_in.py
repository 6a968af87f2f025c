"""A strict imitation of CuPy over NumPy, so that the CuPy module's logic runs without a GPU.

It refuses what CuPy refuses: host arrays as operands or values, implicit conversion to the host,
0-d inputs to `concatenate`, and work on an array that is not on the current device. It has CuPy's
gaps too: index arrays wrap around, `solve` does not broadcast, and it has no `vecdot` or `where=`.
It has two devices, and counts transfers and launches. Passing against it is not a GPU run.
"""

import ctypes
import operator
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import numpy as np

transfers = Counter()
stream = SimpleNamespace(is_capturing=lambda: False, synchronize=lambda: None)
_current = [0]


class Device:
    __hash__ = None
    #: Those of an H100.
    attributes = MappingProxyType({"MultiProcessorCount": 132, "MaxThreadsPerMultiProcessor": 2048})
    mem_info = 80 * 10**9, 80 * 10**9

    def __init__(self, id=None):
        self.id = _current[-1] if id is None else id

    def __enter__(self):
        _current.append(self.id)

    def __exit__(self, *_):
        _current.pop()

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"


cuda = SimpleNamespace(
    Device=Device,
    is_available=lambda: True,
    runtime=SimpleNamespace(getDeviceCount=lambda: 2),
    get_current_stream=lambda: stream,
)


def _operand(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_operand, value))
    if isinstance(value, ndarray):
        if value.device.id != _current[-1]:
            raise ValueError(f"the array is on device {value.device.id}, not on the current one")
        return value._host
    if isinstance(value, np.ndarray) or hasattr(value, "_axes"):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _result(value):
    if isinstance(value, tuple):
        return tuple(map(_result, value))
    return ndarray(np.asarray(value), _current[-1])


def _kernel(function):
    def launch(*args, **kwargs):
        transfers["launches"] += 1
        options = {key: _operand(value) for key, value in kwargs.items()}
        return _result(function(*_operand(args), **options))

    return launch


def _index(index, shape):
    parts = [_operand(part) if isinstance(part, ndarray) else part for part in index]
    if parts and isinstance(parts[0], list | np.ndarray) and np.asarray(parts[0]).dtype.kind == "i":
        parts[0] = np.asarray(parts[0]) % shape[0]
    return tuple(parts)


class ndarray:
    __hash__ = None
    __array_priority__ = 100

    def __init__(self, host, device):
        self._host, self.device = host, Device(device)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "dtype", "size", "nbytes", "flags", "strides"):
            return getattr(self._host, name)
        if name in ("sum", "max", "all"):
            return lambda *args: _kernel(getattr(np, name))(self, *args)
        raise AttributeError(name)

    def _view(self, host):
        if host.size and not np.may_share_memory(host, self._host):
            _kernel(id)(self)  # a copy is a kernel
        return ndarray(host, self.device.id)

    def reshape(self, *shape):
        return self._view(self._host.reshape(*shape))

    def ravel(self):
        return self.reshape(-1)

    def swapaxes(self, *axes):
        return self._view(self._host.swapaxes(*axes))

    def diagonal(self, *args):
        return self._view(self._host.diagonal(*args))

    @property
    def T(self):
        return self._view(self._host.T)

    def __getitem__(self, index):
        index = _index(index if isinstance(index, tuple) else (index,), self.shape)
        return self._view(self._host[index if any(i is ... for i in index) else (*index, ...)])

    def __setitem__(self, index, value):
        if isinstance(value, list | tuple):
            raise ValueError("a sequence cannot be used for fill")
        transfers["launches"] += 1
        index = _index(index if isinstance(index, tuple) else (index,), self.shape)
        _operand(self)[index] = _operand(value)

    def astype(self, dtype, copy=True):
        return self if dtype == self.dtype and not copy else _kernel(np.array)(self, dtype)

    def copy(self):
        transfers["launches"] += 1
        return _result(self._host.copy())

    @property
    def data(self):
        return SimpleNamespace(ptr=self._host.ctypes.data)

    def __dlpack__(self, **options):
        assert min(self.strides, default=0) >= 0, "PyTorch would abort"
        return self._host.__dlpack__(**options)

    def get(self):
        transfers["to host"] += 1
        transfers["values to host"] += self.size
        return self._host.copy()

    def __reduce__(self):
        return asarray, (self.get(),)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if any(hasattr(value, "_axes") for value in args):
            return NotImplemented
        if ufunc is np.vecdot or "where" in kwargs:
            raise TypeError("CuPy does not have this")
        return _kernel(getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        if not all(t in (ndarray, np.ndarray) for t in types):
            return NotImplemented
        return _kernel(function)(*args, **kwargs)


def _define(name, ufunc):
    # CuPy's operators go through NumPy's ufuncs when the other side has `__array_ufunc__`.
    def in_place(self, other):
        transfers["launches"] += 1
        ufunc(_operand(self), _operand(other), out=self._host)
        return self

    setattr(ndarray, f"__{name}__", lambda self, other: ufunc(self, other))
    setattr(ndarray, f"__r{name}__", lambda self, other: ufunc(other, self))
    setattr(ndarray, f"__i{name}__", in_place)


for _name, _ufunc in {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift, "eq": np.equal, "ne": np.not_equal},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
}.items():
    _define(_name, _ufunc)
for _name in ("neg", "pos", "abs", "invert"):
    setattr(ndarray, f"__{_name}__", _kernel(getattr(operator, _name)))


def asarray(host, blocking=False):
    transfers["to device"] += 1
    return _result(np.array(host))


def from_dlpack(array):
    return ndarray(np.from_dlpack(array._host), array.device.id)


def broadcast_to(array, shape):
    return ndarray(np.broadcast_to(array._host, shape), array.device.id)


def concatenate(arrays, axis=0, out=None):
    if not all(isinstance(array, ndarray) and array.ndim for array in arrays):
        raise TypeError("only cupy arrays with dimensions can be concatenated")
    dtypes = {array.dtype for array in (*arrays, *([] if out is None else [out]))}
    at_once = len(arrays) > 8 and len(dtypes) == 1
    transfers["launches"] += 1 if at_once else len(arrays) - 1  # or its table of pointers
    return _kernel(np.concatenate)(arrays, axis, out=out)


def empty(shape, dtype):
    return _result(np.full(shape, 77, dtype))


class RawKernel:
    """The host's C++ compiler builds the kernel, and its threads run one after another."""

    START = """
        #include <math.h>
        #define __global__
        struct Index { int x; } threadIdx, blockIdx, blockDim;
    """

    def __init__(self, source, name):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            target = Path(folder, "kernel.so")
            flags = "-x c++ - -w -shared -fPIC -fno-builtin -Wl,-Bsymbolic -o".split()
            subprocess.run(
                ["g++", *flags, target], input=self.START + source, text=True, check=True
            )
            self.library = ctypes.CDLL(str(target))
        self.function = self.library[name]

    def __call__(self, grid, block, arguments):
        transfers["launches"] += 1
        values = [
            ctypes.c_void_p(_operand(a).ctypes.data)
            if isinstance(a, ndarray)
            else ctypes.c_int64(a)
            for a in arguments
        ]
        at = [ctypes.c_int.in_dll(self.library, n) for n in ("blockDim", "blockIdx", "threadIdx")]
        for i, j in np.ndindex(*grid, *block):
            at[0].value, at[1].value, at[2].value = block[0], i, j
            self.function(*values)


def _solve(matrix, right):
    if matrix.shape[:-2] != right.shape[:-2]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
    return np.linalg.solve(matrix, right)


zeros, zeros_like, stack, outer = map(_kernel, (np.zeros, np.zeros_like, np.stack, np.outer))
exp, log, where, copyto = map(_kernel, (np.exp, np.log, np.where, np.copyto))
linalg = SimpleNamespace(solve=_kernel(_solve), inv=_kernel(np.linalg.inv))
