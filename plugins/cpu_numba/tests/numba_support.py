"""Runs a tuned kernel directly, so that it cannot decline unseen, beside the reference."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import ctorch
from ctorch.dispatch import OPS, registry
from ctorch.frontend.calling.calls import call
from ctorch_cpu_numba import KERNELS
from ctorch_cpu_numba.codegen import simd, tasks
from ctorch_cpu_numba.kernels.conv import (
    choose,
    correlation,
    direct,
    filter_gradient,
    geometry,
    small_images,
    winograd,
)
from ctorch_cpu_numba.kernels.elementwise import derived, pointwise, reductions
from ctorch_cpu_numba.kernels.layers import few_queries, layer_norm, recurrence
from ctorch_cpu_numba.kernels.loops import maps, reduce
from ctorch_cpu_numba.kernels.matmul import blocks, gemm, thin
from ctorch_cpu_numba.runtime import pool, processor

TOLERANCE = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-12}
# The half types are added in float32, so only the result's own rounding shows.
TOLERANCE |= {ctorch.bfloat16.numpy: 2**-8 + 1e-5, ctorch.float16.numpy: 2**-11 + 1e-5}

# With blocks this small, small shapes cross every kind of edge, on several threads.
SMALL_BLOCKS = [
    (tasks, "TASK_CYCLES", 1),
    (pointwise, "SMALLEST", 1),
    (pointwise, "SMALLEST_PLAIN", 1),
    (reductions, "SMALLEST", 1),
    (maps, "BLOCK_ELEMENTS", 256),
    (reduce, "BLOCK_ELEMENTS", 64),
    (reduce, "KEPT_COLUMNS", 64),
    (blocks, "DEPTH_BYTES", 128),
    (processor, "second_level_bytes", lambda: 32 << 10),
    (gemm, "CHUNK_DEPTH", 16),
    (gemm, "SMALL_RESULT", 1000),
    (blocks, "UNIT_CYCLES", 500),
    (blocks, "MOST_WIDENED_ROWS", 30),
    (thin, "SUMS_BYTES", 512),
    (few_queries, "SHORTEST_CHUNK", 32),
    (gemm, "LEAST_REDUCED", 16),
    (correlation, "SLAB_TAPS", 18),
    (correlation, "BAND_BYTES", 2048),
    (correlation, "FEWEST_PIXELS", 70),
    (correlation, "FILTERS_TOGETHER", 8),
    (filter_gradient, "SLAB_BYTES", 256),
    (filter_gradient, "UNITS", 4),
    (direct, "CELLS", 40),
    (direct, "SLAB_BYTES", 2048),
    (geometry, "CHUNK_CYCLES", 4),
    (winograd, "GRADIENT_CELLS", 10),
    (derived, "SMALLEST_COMPARED", 1),
    (small_images, "PACKED_BYTES", 32 << 10),
    (layer_norm, "CHUNK_ROWS", 3),
    (recurrence, "MOST_SEQUENCES", 8),
]


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = pool.size()
    tasks.set_num_threads(count)
    try:
        yield
    finally:
        tasks.set_num_threads(before)


@contextmanager
def preferring(*methods):
    """Serve by the first of these that can, or as usual if there are none."""
    with pytest.MonkeyPatch.context() as patch:
        if methods:
            patch.setattr(choose, "_cycles", lambda *given: [*methods, given[-1]].index(given[-1]))
        tasks.forget_plans()
        yield
    tasks.forget_plans()


@pytest.fixture(
    params=[("AVX512", "f4"), ("AVX2", "f4"), ("NEON", "f4"), ("AVX2", "f8")], ids="-".join
)
def dtype(request: pytest.FixtureRequest) -> Iterator[np.dtype[Any]]:
    """Each vector width in turn: LLVM makes any of them run on any host.

    Only the unit "HOST" has instructions that need the processor, such as AVX512-BF16.
    """
    unit, code = request.param
    with pytest.MonkeyPatch.context() as patch, threads(3):
        if unit != "HOST":
            patch.setattr(simd, "vector_unit", lambda: getattr(simd, unit))
        for module, name, value in SMALL_BLOCKS:
            patch.setattr(module, name, value)
        yield np.dtype(code)


def on(*units: tuple[str, str]) -> Any:
    """Run a test with these values of the fixture `dtype`, in place of its usual ones."""
    return pytest.mark.parametrize("dtype", units, indirect=True, ids="-".join)


def examples(count: int) -> settings:
    return settings(
        max_examples=count,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


# Hypothesis favours the smallest sizes; shapes drawn from a seed spread evenly over the edges.
generators = st.integers(0, 2**32).map(np.random.default_rng)


def pick(rng: np.random.Generator, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def sizes(rng: np.random.Generator, *limits: int) -> tuple[int, ...]:
    return tuple(int(rng.integers(1, limit + 1)) for limit in limits)


def scattered(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    """The values, perhaps permuted, stepped or unaligned in memory, with NaN all around."""
    rank = values.ndim
    order = pick(rng, np.arange(rank), rng.permutation(rank))
    steps = [pick(rng, 1, 1, 1, 1, 2) for _ in range(rank)]
    shape = [values.shape[axis] * step for axis, step in zip(order, steps, strict=True)]
    margin = 64 + pick(rng, 0, 0, 1)
    memory = np.full(int(np.prod(shape)) * values.itemsize + 2 * margin, 0xFF, np.uint8)
    whole = memory[margin:-margin].view(values.dtype).reshape(shape)
    view = whole[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view[...] = values
    return view


def operand(rng: np.random.Generator, dtype: Any, *shape: int) -> np.ndarray:
    """Normal values in a random layout, read-only, now and then broadcast along an axis."""
    distinct = [1 if rng.random() < 0.05 else size for size in shape]
    return np.broadcast_to(scattered(rng, rng.standard_normal(distinct).astype(dtype)), shape)


def tuned(op: str, *arguments: Any, **keywords: Any) -> Any:
    kernel = KERNELS.get(op) or derived.derive_kernel(OPS[op]).function
    result = kernel(*arguments, **keywords)
    assert result is not NotImplemented, f"{op} declined"
    return result


def widened(argument: Any) -> Any:
    """A copy of the arrays in an argument, with the reals in float64."""
    if isinstance(argument, list):
        return [widened(each) for each in argument]
    if isinstance(argument, np.ndarray):
        return np.array(argument, np.float64 if argument.dtype in TOLERANCE else None)
    return argument


def reference(op: str, *arguments: Any) -> Any:
    """The op on the NumPy plugin alone. Arrays that it writes to are changed in place."""

    def lend(argument: Any) -> Any:
        if isinstance(argument, list):
            return [lend(each) for each in argument]
        return ctorch.from_numpy(argument) if isinstance(argument, np.ndarray) else argument

    with registry.without("cpu_numba"):
        results = call(OPS[op], *map(lend, arguments))
    return tuple(None if each is None else each.numpy() for each in as_tuple(results))


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def assert_close(got: np.ndarray, expected: np.ndarray) -> None:
    """Equal up to rounding, on the scale of the largest finite value, or of 1."""
    assert isinstance(got, np.ndarray)
    assert got.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    allowed = TOLERANCE.get(got.dtype, 0) * scale
    np.testing.assert_allclose(widened(got), expected, rtol=0, atol=allowed)


def check(op: str, *arguments: Any) -> Any:
    """Compare every result with the reference's in float64, and return the kernel's."""
    results = tuned(op, *arguments)
    arrays = [each for each in arguments if isinstance(each, np.ndarray)]
    real_dtypes = [next((each for each in arrays if each.dtype in TOLERANCE), arrays[0]).dtype]
    pairs = zip(as_tuple(results), reference(op, *map(widened, arguments)), strict=True)
    for got, expected in pairs:
        if expected is None:
            assert got is None
            continue
        assert_close(got, expected)
        assert got.dtype in (real_dtypes if expected.dtype.kind == "f" else [expected.dtype])
        assert not any(np.may_share_memory(got, array) for array in arrays)
        if got.itemsize == 2:  # Statistics that follow a result of a half type are float32.
            real_dtypes.append(np.dtype(np.float32))
    return results
