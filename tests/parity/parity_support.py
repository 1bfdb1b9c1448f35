"""Writing edge cases, on which a NumPy-backed, PyTorch-spelled framework tends to go wrong.

Each case takes the framework module `T` and returns plain values; test_parity.py runs
it under PyTorch and under ctorch. Only cases marked `@raises` are meant to
raise. Calls wrapped in `refused` are meant to raise too, and report how they did.
"""

import os
import tempfile

import numpy as np

CASES = {}
NAN, INF = float("nan"), float("inf")


def case(fn):
    CASES[fn.__name__] = fn
    return fn


def raises(kind):
    """Mark a case whose last line is meant to raise `kind`."""

    def mark(fn):
        fn.raises = kind
        return fn

    return mark


def refused(fn):
    """The builtin classes of what `fn` raises. PyTorch refuses every call passed here."""
    try:
        fn()
    except Exception as exc:
        return {"raised": [c.__name__ for c in type(exc).__mro__ if c.__module__ == "builtins"]}
    return {"raised": []}


def refused_or_equal(fn, expected):
    """Where refusing and computing the right answer are both fine: only a wrong answer is not."""
    try:
        result = fn()
    except (RuntimeError, ValueError, BufferError):
        return True
    return result.tolist() == expected


def val(t, tolerance=None):
    """A tensor's dtype name, shape and values. `tolerance` is (relative, absolute)."""
    dtype = str(t.dtype).rpartition(".")[2]
    values = np.array(t.detach().tolist(), dtype=np.float64 if "float" in dtype else np.int64)
    return {"dtype": dtype, "values": values.reshape(tuple(t.shape)), "tolerance": tolerance}


def vals(*tensors, tolerance=None):
    return [val(t, tolerance) for t in tensors]


def data(T, *shape, seed=0, grad=False):
    """The same float32 numbers in [-1, 1) for every framework."""
    array = np.random.RandomState(seed).uniform(-1, 1, shape).astype(np.float32)
    return T.tensor(array, requires_grad=grad)


def leaf(T, values):
    return T.tensor(values, requires_grad=True)


def through(T, out, *leaves, tolerance=None):
    """`out`, then each leaf's gradient for an uneven weighting of `out`."""
    weights = data(T, *out.shape, seed=99).to(out.dtype) + 2
    return vals(out, *T.autograd.grad((out * weights).sum(), leaves), tolerance=tolerance)


def filled(T, module):
    """Give a module's parameters the same numbers for every framework."""
    with T.no_grad():
        for i, p in enumerate(module.parameters()):
            p.copy_(data(T, *p.shape, seed=50 + i))
    return module


def reloaded(T, obj):
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "saved.pt")
        T.save(obj, path)
        return T.load(path)


def is_pytorch(T):
    return T.Tensor.__module__ == "torch"
