"""The real library, loaded into this process and called as C would call it."""

import atexit
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from ctorch._capi import boundary, build, sources
from ctorch.dispatch import dtype_from_numpy
from ctorch.frontend.tensor import Tensor

ffi = pytest.importorskip("cffi").FFI()
ffi.cdef(build.declarations_in(sources.DLPACK_HEADER) + build.declarations_in(sources.HEADER))
NULL = ffi.NULL


@cache
def library():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    build.build(folder)
    return ffi.dlopen(str(folder / "libctorch.so"))


def constant(name):
    return getattr(library(), f"CTORCH_{name.upper()}")


def status_of(name, *arguments):
    encoded = [str(each).encode() if isinstance(each, str | Path) else each for each in arguments]
    return getattr(library(), f"ctorch_{name}")(*encoded)


def last_error():
    return ffi.string(library().ctorch_last_error()).decode()


def ok(name, *arguments):
    assert status_of(name, *arguments) == 0, last_error()


def get(name, *arguments):
    """The result that a function gives in its last parameter."""
    result = ffi.new(ffi.typeof(getattr(library(), f"ctorch_{name}")).args[-1])
    ok(name, *arguments, result)
    return result[0]


def fails(status, message, name, *arguments):
    assert status_of(name, *arguments) == constant(f"ERROR_{status}"), last_error()
    assert re.match(f"(?s)ctorch_{name}: .*{message}", last_error()), last_error()


def handles(count=1):
    return ffi.new("ctorch_tensor *[]", count)


def tensor(values, device="cpu", requires_grad=False):
    array = values if isinstance(values, np.ndarray) else np.array(values, np.float32)
    code, data = constant(dtype_from_numpy(array.dtype).name), array.tobytes()
    handle = get("tensor_from_host", data, len(data), code, array.shape, array.ndim, device)
    ok("tensor_set_requires_grad", handle, requires_grad)
    return handle


def values(handle):
    shape, ndim = ffi.new("int64_t[8]"), ffi.new("size_t *")
    ok("tensor_shape", handle, shape, 8, ndim)
    code = get("tensor_dtype", handle)
    data = ffi.new("char[]", 4096)
    ok("tensor_to_host", handle, code, data, len(data))
    return np.ndarray(
        list(shape[0 : ndim[0]]), behind(handle).dtype.numpy, ffi.buffer(data)
    ).tolist()


def behind(handle):
    return boundary.held(Tensor, int(ffi.cast("uintptr_t", handle)), "handle")


_alive = []  # what arguments point to


def _kept(kind, content):
    _alive.append(ffi.new(kind, content))
    return _alive[-1]


def text(value):
    return _kept("char[]", str(value).encode())


def _arg(value):
    match value:
        case bool() | int():
            return {"kind": constant(f"ARG_{type(value).__name__}"), "integer": value}
        case float():
            return {"kind": constant("ARG_FLOAT"), "real": value}
        case str():
            return {"kind": constant("ARG_STRING"), "pointer": text(value)}
        case np.dtype():
            return {"kind": constant("ARG_DTYPE"), "integer": constant(value.name)}
        case tuple():
            pointer = _kept("int64_t[]", value)
            return {"kind": constant("ARG_INTS"), "pointer": pointer, "integer": len(value)}
        case list() | dict():
            pointer, count = args(*value) if isinstance(value, list) else args(**value)
            return {"kind": constant("ARG_LIST"), "pointer": pointer, "integer": count}
    return {} if value is None else {"kind": constant("ARG_TENSOR"), "pointer": value}


def args(*positional, **named):
    """A `ctorch_arg` array and its length."""
    fields = [*map(_arg, positional), *({**_arg(v), "name": text(k)} for k, v in named.items())]
    return _kept("ctorch_arg[]", fields), len(fields)


def call(name, *positional, results=1, **named):
    made = handles(results)
    ok("call", name, *args(*positional, **named), made, results)
    return made[0] if results == 1 else list(made)
