"""Maps between sets of values, with their inverses and the volumes that they change."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ctorch
from ctorch import Size, Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.utils import (
    _diagonal,
    _identity_like,
    _sum_rightmost,
    broadcast_all,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)
from ctorch.nn import functional as F


class Transform:
    """A map from `domain` to `codomain`. A subclass defines `_call` and `_inverse`.

    With `cache_size=1` the latest pair of values is kept, so that inverting it is exact. With 0
    nothing is kept, and other sizes are refused.
    """

    bijective: bool = False
    domain: Any
    codomain: Any

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._latest: tuple[Any, Any] = (None, None)

    @property
    def event_dim(self) -> int:
        """The number of trailing dimensions that are mapped together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("event_dim: differs between .domain and .codomain; read it there")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse map."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 where the map increases and -1 where it decreases, for a map of single numbers."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same map with another `cache_size`."""
        twin = copy.copy(self)
        Transform.__init__(twin, cache_size)
        return twin

    def __call__(self, x: Tensor) -> Tensor:
        return self._latest[1] if x is self._latest[0] else self._kept(x, self._call(x))[1]

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of the factor by which the map stretches volumes at `x`, given `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of the result, for an input of `shape`."""
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of the input, for a result of `shape`."""
        return shape

    def __eq__(self, other: object) -> bool:
        """Maps of one class are equal if their settings are."""
        if self is other or type(self) is not type(other) or type(self).__module__ != __name__:
            return self is other
        names = vars(self).keys() - {"_cache_size", "_latest", "domain", "codomain"}
        return self.domain.event_dim == other.domain.event_dim and all(
            _same(getattr(self, name), getattr(other, name)) for name in names
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _inverse")

    def _inv_call(self, y: Tensor) -> Tensor:
        return self._latest[0] if y is self._latest[1] else self._kept(self._inverse(y), y)[0]

    def _kept(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._latest = (x, y)
        return x, y


def _same(first: Any, second: Any) -> bool:
    equal = first == second
    return bool(equal.all() if isinstance(equal, Tensor) else equal)


class _InverseTransform(Transform):
    def __init__(self, original: Transform) -> None:
        super().__init__()
        self._original, self.bijective = original, original.bijective
        self.domain, self.codomain = original.codomain, original.domain

    @property
    def inv(self) -> Transform:
        return self._original

    @property
    def sign(self) -> Any:
        return self._original.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._original.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self._original._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._original(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._original.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._original.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._original.forward_shape(shape)


def _with_event_dim(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra else constraint


class ComposeTransform(Transform):
    """The maps `parts`, one after another."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        event_dim = gained = 0  # an event must hold what each part maps together
        for part in parts:
            event_dim = max(event_dim, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        self.domain = _with_event_dim(parts[0].domain, event_dim) if parts else constraints.real
        self.codomain = (
            _with_event_dim(parts[-1].codomain, event_dim + gained) if parts else constraints.real
        )

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform(self.parts, cache_size)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        return self.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        batch_ndim = x.ndim - self.domain.event_dim
        total = x.new_zeros(x.shape[:batch_ndim])
        event_dim = self.domain.event_dim
        for position, part in enumerate(self.parts, 1):
            mapped = y if position == len(self.parts) else part(x)
            extra = event_dim - part.domain.event_dim
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, mapped), extra)
            x, event_dim = mapped, part.codomain.event_dim + extra
        return total

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.inv.forward_shape(shape)


identity_transform = ComposeTransform([])
"""The transform that leaves its input as it is."""


class IndependentTransform(Transform):
    """`base_transform`, with `reinterpreted_batch_ndims` more dimensions to each event."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform, self.bijective = base_transform, base_transform.bijective
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = self.base_transform.log_abs_det_jacobian(x, y)
        return _sum_rightmost(each, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.base_transform.inverse_shape(shape)


class ReshapeTransform(Transform):
    """Reshapes the last dimensions from `in_shape` to `out_shape`."""

    bijective = True

    def __init__(
        self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(f"ReshapeTransform: {in_shape} and {out_shape} differ in size")
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return _with_ending(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return _with_ending(shape, self.out_shape, self.in_shape)


def _with_ending(shape: Sequence[int], old: Size, new: Size) -> Size:
    start = len(shape) - len(old)
    if start < 0 or tuple(shape[start:]) != old:
        raise ValueError(f"ReshapeTransform: the shape {list(shape)} does not end in {list(old)}")
    return Size((*shape[:start], *new))


class _Increasing(Transform):
    """An increasing map of single numbers."""

    bijective = True
    domain: Any = constraints.real
    sign: Any = 1


class ExpTransform(_Increasing):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Increasing):
    """`sigmoid(x)`, which is kept strictly between 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


def _inside_unit_interval(values: Tensor) -> Tensor:
    limits = ctorch.finfo(values.dtype)
    return values.clamp(limits.tiny, 1 - limits.eps)


class SoftplusTransform(_Increasing):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)


class TanhTransform(_Increasing):
    """`tanh(x)`. Give it `cache_size=1`, since a result that rounds to 1 cannot be inverted."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + F.logsigmoid(2 * x) + F.logsigmoid(-2 * x)


class CumulativeDistributionTransform(_Increasing):
    """The `cdf` of `distribution`."""

    codomain = constraints.unit_interval

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class PowerTransform(Transform):
    """`x ** exponent`, for positive numbers."""

    bijective = True
    domain = codomain = constraints.positive

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Tensor:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.exponent.abs().log() + (self.exponent - 1).xlogy(x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ctorch.broadcast_shapes(shape, self.exponent.shape)

    inverse_shape = forward_shape


class AffineTransform(Transform):
    """`loc + scale * x`, for events of `event_dim` dimensions."""

    bijective = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _with_event_dim(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else int(np.sign(self.scale))

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        shapes = [each.shape for each in (self.loc, self.scale) if isinstance(each, Tensor)]
        return ctorch.broadcast_shapes(shape, *shapes)

    inverse_shape = forward_shape


class AbsTransform(Transform):
    """`abs(x)`."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(Transform):
    """`softmax(x, -1)`, which is not one to one. `StickBreakingTransform` is."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """From n numbers to n + 1 probabilities: each breaks a share off what is left of a stick."""

    bijective = True
    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        log_share, log_left = self._breaks(x)
        return (F.pad(log_share, (0, 1)) + F.pad(log_left, (1, 0))).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        left = y[..., 1:].flip(-1).cumsum(-1).flip(-1).clamp(min=ctorch.finfo(y.dtype).tiny)
        return y[..., :-1].log() - left.log() + self._centre(left)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        log_share, log_left = self._breaks(x)
        return (log_share + log_left).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-1], shape[-1] - 1))

    def _centre(self, x: Tensor) -> Tensor:
        """The offsets that make zeros give equal probabilities."""
        return ctorch.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _breaks(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithms of each share, and of what is left after it."""
        log_odds = x - self._centre(x)
        return F.logsigmoid(log_odds), F.logsigmoid(-log_odds).cumsum(-1)


class CorrCholeskyTransform(Transform):
    """From n (n - 1) / 2 numbers to the Cholesky factor of an n x n correlation matrix."""

    bijective = True
    domain, codomain = constraints.real_vector, constraints.corr_cholesky

    def _call(self, x: Tensor) -> Tensor:
        partial = vec_to_tril_matrix(x.tanh(), -1)
        return (partial + _identity_like(partial)) * (self._log_left(x) / 2).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        left = y.square().flip(-1).cumsum(-1).flip(-1)
        return (tril_matrix_to_vec(y, -1) / tril_matrix_to_vec(left, -1).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        stretch = tril_matrix_to_vec(self._log_left(x), -1) / 2
        return (stretch + TanhTransform().log_abs_det_jacobian(x, x)).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        size = (1 + math.isqrt(1 + 8 * shape[-1])) // 2
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))

    def _log_left(self, x: Tensor) -> Tensor:
        """The logarithm of what the earlier elements of a row leave of its squared length."""
        each = vec_to_tril_matrix(TanhTransform().log_abs_det_jacobian(x, x), -1)
        return each.cumsum(-1) - each


class LowerCholeskyTransform(Transform):
    """From any square matrix to a lower triangular one with a positive diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return ctorch.diag_embed(_diagonal(x).exp()) + x.tril(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return ctorch.diag_embed(_diagonal(y).log()) + y.tril(-1)


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """From any square matrix to a positive definite one."""

    codomain: Any = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = super()._call(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(ctorch.linalg.cholesky(y))


class _Piecewise(Transform):
    """A map for each piece of a tensor along `dim`."""

    _split: Callable[[Tensor], Sequence[Tensor]]
    _join: Callable[[list[Tensor]], Tensor]

    def __init__(self, tseq: Sequence[Transform], dim: int, cache_size: int) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.bijective = all(each.bijective for each in self.transforms)

    def _call(self, x: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._split(x), strict=True)
        return self._join([transform(piece) for transform, piece in pairs])

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._split(y), strict=True)
        return self._join([transform.inv(piece) for transform, piece in pairs])

    def _volumes(self, x: Tensor, y: Tensor) -> list[Tensor]:
        pieces = zip(self.transforms, self._split(x), self._split(y), strict=True)
        return [transform.log_abs_det_jacobian(*pair) for transform, *pair in pieces]


class CatTransform(_Piecewise):
    """The maps `tseq`, each on a piece along `dim`, of `lengths` that are by default all 1."""

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.cat([each.domain for each in tseq], dim, lengths)
        self.codomain = constraints.cat([each.codomain for each in tseq], dim, lengths)
        self.lengths = self.domain.lengths

    def _split(self, value: Tensor) -> Sequence[Tensor]:
        return value.split(self.lengths, self.dim)

    def _join(self, pieces: list[Tensor]) -> Tensor:
        return ctorch.cat(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        volumes = [
            _sum_rightmost(volume, self.event_dim - transform.event_dim)
            for transform, volume in zip(self.transforms, self._volumes(x, y), strict=True)
        ]
        dim = self.dim % x.ndim
        is_in_event = dim >= x.ndim - self.event_dim
        return ctorch.stack(volumes).sum(0) if is_in_event else ctorch.cat(volumes, dim)


class StackTransform(_Piecewise):
    """The maps `tseq`, each on one index along `dim`."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([each.domain for each in tseq], dim)
        self.codomain = constraints.stack([each.codomain for each in tseq], dim)

    def _split(self, value: Tensor) -> Sequence[Tensor]:
        return value.unbind(self.dim)

    def _join(self, pieces: list[Tensor]) -> Tensor:
        return ctorch.stack(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._join(self._volumes(x, y))
