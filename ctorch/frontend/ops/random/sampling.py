"""Random tensors. Every random op is a pure function of a key and a counter.

`random_bits` gives the words of Philox4x64-10: element 4b + w is word w of the block with counter
(b + 1, `counter`, 0, 0). Checkpoints depend on this stream, so it never changes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Unpack

from ctorch.dispatch import (
    FLOAT_DTYPES,
    Shape,
    Spec,
    bool_,
    dtype,
    float32,
    float64,
    int64,
)
from ctorch.dispatch.dtypes import STORAGE_DTYPES, accumulation_dtype
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.limits import PRECISION, finfo, iinfo
from ctorch.frontend.calling.mutation import write
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.layouts import strided
from ctorch.frontend.core.memory_formats import in_layout_of, memory_format, preserve_format
from ctorch.frontend.core.size import SizeArgument, as_ints
from ctorch.frontend.ops.creation import (
    Options,
    empty_like,
    finished,
    new_spec,
    placement,
    shape_from,
)
from ctorch.frontend.ops.pointwise.declaring import broadcast_rule, pointwise
from ctorch.frontend.ops.random.generator import Generator, generator_for
from ctorch.frontend.ops.random.replay import draw
from ctorch.frontend.ops.reduction.sorting import ARGSORT
from ctorch.frontend.ops.shape.joining import stack
from ctorch.frontend.ops.shape.pairs import unpaired

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _bits_from_host(key: Tensor, counter: Tensor, shape: Shape) -> Tensor:
    if key.device is HOST:
        raise NotImplementedError("random_bits: the host's plugin must supply this kernel")
    return call(RANDOM_BITS, key.cpu(), counter.cpu(), shape).to(key.device)


RANDOM_BITS = Operation(
    "random_bits(key, counter; shape)",
    lambda key, counter, shape: new_spec(shape, int64),
    dtypes=(int64,),
    decomposition=_bits_from_host,
)


def _float_rule(key: Spec, counter: Spec, shape: Shape, dtype: dtype) -> Spec:
    if not dtype.is_floating_point:
        raise NotImplementedError(f"draws floats, not {dtype.name}; use randint() for integers")
    return new_spec(shape, dtype)


def _field(words: Tensor, end: int, width: int) -> Tensor:
    """The `width` bits of each word just below bit number `end`."""
    return words // (1 << end - width) & (1 << width) - 1


def _uniform(key: Tensor, counter: Tensor, shape: Shape, dtype: dtype) -> Tensor:
    """The top bits of a word (float64) or half word, low half first, as a fraction in [0, 1)."""
    count, width = math.prod(shape), PRECISION[dtype]
    if dtype is float64:
        fields = _field(call(RANDOM_BITS, key, counter, (count,)), 64, width)
    else:
        words = call(RANDOM_BITS, key, counter, ((count + 1) // 2,))
        fields = stack([_field(words, 32, width), _field(words, 64, width)], 1).view(-1)[:count]
    return (fields.to(dtype) * 2.0**-width).view(shape)


def _normal(key: Tensor, counter: Tensor, shape: Shape, dtype: dtype) -> Tensor:
    """Box-Muller: each pair of uniforms makes a pair of normals."""
    count = math.prod(shape)
    pairs = call(UNIFORM, key, counter, ((count + 1) // 2, 2), accumulation_dtype(dtype))
    radius, angle = (-2 * (1 - pairs[:, 0]).log()).sqrt(), math.tau * pairs[:, 1]
    values = stack([radius * angle.cos(), radius * angle.sin()], 1)
    return values.view(-1)[:count].to(dtype).view(shape)


UNIFORM = Operation(
    "uniform(key, counter; shape, dtype)", _float_rule, dtypes=(int64,), decomposition=_uniform
)
NORMAL = Operation(
    "normal(key, counter; shape, dtype)", _float_rule, dtypes=(int64,), decomposition=_normal
)


def _drawn(
    caller: str, op: Operation, shape: Shape, generator: Generator | None, options: Options
) -> Tensor:
    element, device = placement(caller, options)
    source = generator_for(caller, device, generator)
    if element in STORAGE_DTYPES:
        raise NotImplementedError(f"{caller}: cannot draw {element.name}; draw float32 and cast it")
    if not element.is_complex:
        return finished(draw(source, op, (), shape, element), options)
    parts = draw(source, op, (), (*shape, 2), element.to_real())
    return finished(unpaired(parts * math.sqrt(0.5) if op is NORMAL else parts), options)


def rand(
    *sizes: SizeArgument,
    size: SizeArgument | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers drawn uniformly from [0, 1). The two parts of a complex one are drawn apart.

    The shape and keywords are as for `zeros`. `generator` is the stream to draw from, by default
    the device's own, which `manual_seed` seeds.
    """
    return _drawn("rand", UNIFORM, shape_from("rand", sizes, size), generator, options)


def randn(
    *sizes: SizeArgument,
    size: SizeArgument | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers drawn from the normal distribution of mean 0 and variance 1.

    Each part of a complex one has half of that variance.

    The arguments are those of `rand`.
    """
    return _drawn("randn", NORMAL, shape_from("randn", sizes, size), generator, options)


def _whole_numbers(element: dtype) -> range:
    """The integers that `element` holds without a gap."""
    if element.is_floating_point or element.is_complex:
        end = round(2 / finfo(element).eps)
        return range(-end, end + 1)
    return range(2) if element is bool_ else range(iinfo(element).min, iinfo(element).max + 1)


def _held_bounds(element: dtype, low: int, high: int) -> tuple[int, int]:
    """[low, high), narrowed to ends that `element` holds, so that no draw is rounded out of it."""
    first, last, whole = low, high - 1, _whole_numbers(element)
    if element.is_floating_point:
        gaps = [1 << (abs(end) // whole[-1]).bit_length() for end in (first, last)]
        fits = max(-first, last) <= finfo(element).max
        first, last = first + -first % gaps[0], last - last % gaps[1]
    else:
        fits = first in whole and last in whole
    if not fits or first > last:
        raise RuntimeError(
            f"randint: {element.name} cannot hold all of [{low}, {high}); use a wider dtype"
        )
    return first, last + 1


def randint(
    low: int = 0,
    high: Any = None,
    size: SizeArgument | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Integers drawn uniformly from [low, high). `randint(high, size)` starts at 0.

    `size` is the shape, and the default dtype is int64. The keywords are those of `rand`.
    """
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    low, high = as_ints("randint", (low, high))
    if not -(1 << 63) <= low < high <= 1 << 63 or 1 << 63 < high - low < 1 << 64:
        raise RuntimeError(
            f"randint: [{low}, {high}) must hold between 1 and 2**63 int64 values, or all of them"
        )
    element, device = placement("randint", options, int64)
    low, high = _held_bounds(element, low, high)
    shape = as_ints("randint", (size,))
    words = draw(generator_for("randint", device, generator), RANDOM_BITS, (), shape)
    if high - low > 1 << 63:
        return finished(words.to(element), options)
    values = words & (1 << 63) - 1
    if high - low < 1 << 63:
        values = values.fmod(high - low)
    return finished((values + low).to(element), options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers from 0 to n - 1 in random order.

    The default dtype is int64. The keywords are those of `rand`.
    """
    element, device = placement("randperm", options, int64)
    shape = as_ints("randperm", [[n]])
    if shape[0] > _whole_numbers(element).stop:
        raise RuntimeError(
            f"randperm: {element.name} cannot hold every integer below {n}; use a wider dtype"
        )
    words = draw(generator_for("randperm", device, generator), RANDOM_BITS, (), shape)
    return finished(call(ARGSORT, words, 0).to(element), options)


def _drawn_like(
    draw: Callable[..., Tensor],
    input: Tensor,
    generator: Generator | None,
    format: memory_format,
    options: Options,
) -> Tensor:
    unset = empty_like(input, memory_format=format, **options).detach()
    if unset.layout is not strided:
        stored = unset.values()
        stored.copy_(_drawn_like(draw, stored, generator, format, {}))
        return finished(unset, options)
    values = draw(size=input.shape, generator=generator, dtype=unset.dtype, device=unset.device)
    return finished(values if unset.is_contiguous() else unset.copy_(values), options)


def rand_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    memory_format: memory_format = preserve_format,
    **options: Unpack[Options],
) -> Tensor:
    """`rand`, with the shape, layout, dtype and device of `input`.

    `generator` is as for `rand`, and the other keywords are those of `empty_like`.
    """
    return _drawn_like(rand, input, generator, memory_format, options)


def randn_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    memory_format: memory_format = preserve_format,
    **options: Unpack[Options],
) -> Tensor:
    """`randn`, with the shape, layout, dtype and device of `input`.

    The keywords are those of `rand_like`.
    """
    return _drawn_like(randn, input, generator, memory_format, options)


def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    memory_format: memory_format = preserve_format,
    **options: Unpack[Options],
) -> Tensor:
    """`randint`, with the shape, layout, dtype and device of `input`.

    The integers are from [low, high), or from [0, high) given one bound. The keywords are those of
    `rand_like`.
    """
    return _drawn_like(partial(randint, low, high), input, generator, memory_format, options)


def _lower_bound(caller: str, positional: Any, keywords: dict[str, Any]) -> Any:
    """PyTorch calls it `from`, which no Python signature can spell."""
    if unknown := keywords.keys() - {"from"}:
        raise TypeError(f"{caller}() got an unexpected keyword argument {min(unknown)!r}")
    return keywords.get("from", positional)


def uniform_(
    self: Tensor,
    low: float = 0.0,
    /,
    to: float = 1.0,
    *,
    generator: Generator | None = None,
    **keywords: float,
) -> Tensor:
    """Fill this tensor with numbers drawn uniformly from [low, to).

    As a keyword, `low` is called `from`. `generator` is as for `rand`.
    """
    low = _lower_bound("uniform_", low, keywords)
    if low > to:
        raise RuntimeError(f"uniform_: the range [{low}, {to}) is reversed")
    if self.is_complex():
        parts = self.new_empty(*self.shape, 2, dtype=self.dtype.to_real())
        return write("uniform_", self, unpaired(uniform_(parts, low, to, generator=generator)))
    values = rand(self.shape, generator=generator, dtype=self.dtype, device=self.device)
    if (low, to) != (0, 1):
        values = (values.to(accumulation_dtype(self.dtype)) * (to - low) + low).to(self.dtype)
        values = values.where(values < to, low)  # rounding may have reached the open end
    return write("uniform_", self, values)


def random_(
    self: Tensor,
    low: int | None = None,
    /,
    to: int | EllipsisType | None = ...,
    *,
    generator: Generator | None = None,
    **keywords: int,
) -> Tensor:
    """Fill this tensor with integers from [low, to), or [0, to) given one bound.

    With no bound, or with None for `to`, they reach as far as the dtype holds every integer. As a
    keyword, `low` is called `from`. `generator` is as for `rand`.
    """
    if to is ...:
        low, to = 0, low
    low = _lower_bound("random_", low, keywords) or 0
    to = _whole_numbers(self.dtype).stop if to is None else to
    values = randint(low, to, self.shape, generator=generator, dtype=self.dtype, device=self.device)
    return write("random_", self, values)


def normal_(
    self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill this tensor with normal draws of mean `mean` and standard deviation `std`.

    `generator` is as for `rand`.
    """
    if std < 0:
        raise RuntimeError(f"normal_: std cannot be negative, got {std}")
    values = randn(self.shape, generator=generator, dtype=self.dtype, device=self.device)
    return write("normal_", self, values * std + (mean * (1 + 1j) if self.is_complex() else mean))


def _dropout(input: Tensor, key: Tensor, counter: Tensor, p: float) -> tuple[Tensor, Tensor]:
    kept = call(UNIFORM, key, counter, input.shape, float32) >= p
    result = call(DROPOUT_BACKWARD, input, kept, p)
    # The mask lies in C order, and the rule promises the input's.
    return result if input.is_contiguous() else input._empty_like().copy_(result), kept


DROPOUT = Operation(
    "dropout(input, key, counter; p) -> (result, kept)",
    lambda input, key, counter, p: (broadcast_rule(input), Spec.dense(input.shape, bool_)),
    dtypes=FLOAT_DTYPES,
    gradient=(lambda grad, kept, p: call(DROPOUT_BACKWARD, grad, kept, p),),
    decomposition=_dropout,
    computes_in_float32=True,
)
DROPOUT_BACKWARD = pointwise(
    "dropout_backward(grad, kept; p)",
    dtypes=FLOAT_DTYPES,
    decomposition=lambda grad, kept, p: (
        grad * (kept.to(grad.dtype) * (1 / (1 - p) if p < 1 else 0))
    ),
)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In `training`, zero each element with probability `p`, and scale the rest by 1 / (1 - p).

    Otherwise it returns `input` itself. With `inplace`, the result is written into `input`.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: the probability must be between 0 and 1, got {p}")
    if not training or p == 0:
        return input
    output = draw(generator_for("dropout", input.device, None), DROPOUT, (input,), float(p))[0]
    return write("dropout", input, output) if inplace else in_layout_of(output, input)
