"""Sets of values, which say what a parameter or a sample may be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ctorch
from ctorch import Tensor
from ctorch.distributions.utils import _diagonal

_TOLERANCE = 1e-6


class Constraint:
    """A set of values, each of which spans the last `event_dim` dimensions of a tensor."""

    is_discrete: bool = False
    event_dim: int = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event of `value` is in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not define check()")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__.lstrip('_')}({fields})"


class _Dependent(Constraint):
    """A set that depends on other parameters, and so cannot be checked alone."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **attributes: Any) -> _Dependent:
        return _Dependent(**{**vars(self), **attributes})

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("check: a dependent constraint is known only to an instance")


class dependent_property(property, _Dependent):
    """A property that, on the class, reads as a dependent constraint with these attributes."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        property.__init__(self, fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Any) -> Any:  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: object) -> bool:
    """Whether `constraint` depends on other parameters."""
    return isinstance(constraint, _Dependent)


class independent(Constraint):
    """`base_constraint`, with `reinterpreted_batch_ndims` more dimensions to each event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"check: an event has {self.event_dim} dimensions, got {value.ndim}")
        is_valid = self.base_constraint.check(value)
        for _ in range(self.reinterpreted_batch_ndims):
            is_valid = is_valid.all(-1)
        return is_valid


class MixtureSameFamilyConstraint(Constraint):
    """The values that every component of a mixture allows."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return ~value.isnan()


class _LowerBounded(Constraint):
    def __init__(self, lower_bound: Tensor | float) -> None:
        self.lower_bound = lower_bound


class _Bounded(Constraint):
    def __init__(self, lower_bound: Tensor | float, upper_bound: Tensor | float) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound


class greater_than(_LowerBounded):
    """The numbers above `lower_bound`."""

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(_LowerBounded):
    """The numbers from `lower_bound` up."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    """The numbers below `upper_bound`."""

    def __init__(self, upper_bound: Tensor | float) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(_Bounded):
    """The numbers between the bounds, both included."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(_Bounded):
    """The numbers from `lower_bound` up to, but without, `upper_bound`."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(_Bounded):
    """The whole numbers between the bounds, both included."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value % 1 == 0) & (value >= self.lower_bound) & (value <= self.upper_bound)


class multinomial(Constraint):
    """Vectors of counts that add up to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: Tensor | float) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _OneHot(Constraint):
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < _TOLERANCE)


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        if value.shape[-1] != value.shape[-2]:
            return value.new_zeros(value.shape[:-2], dtype=ctorch.bool)
        return self._check_square(value)

    def _check_square(self, value: Tensor) -> Tensor:
        return value.new_ones(value.shape[:-2], dtype=ctorch.bool)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value == value.tril()).all(-1).all(-1)


class _LowerCholesky(_LowerTriangular):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (_diagonal(value) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    def check(self, value: Tensor) -> Tensor:
        tolerance = 10 * value.shape[-1] * ctorch.finfo(value.dtype).eps
        return super().check(value) & ((value.detach().norm(dim=-1) - 1).abs() <= tolerance).all(-1)


class _Symmetric(_Square):
    def _check_square(self, value: Tensor) -> Tensor:
        return value.isclose(value.mT, atol=_TOLERANCE).all(-1).all(-1)


class _PositiveSemidefinite(_Symmetric):
    def _check_square(self, value: Tensor) -> Tensor:
        smallest = ctorch.linalg.eigvalsh(value.detach().nan_to_num(0, 0, 0))[..., 0]
        return super()._check_square(value) & self._allows(smallest)

    def _allows(self, eigenvalue: Tensor) -> Tensor:
        return eigenvalue >= 0


class _PositiveDefinite(_PositiveSemidefinite):
    def _allows(self, eigenvalue: Tensor) -> Tensor:
        return eigenvalue > 0


class cat(Constraint):
    """The constraints `cseq`, each for a piece of its length along `dim`."""

    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        self.event_dim = max(each.event_dim for each in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return ctorch.cat([constraint.check(piece) for constraint, piece in pairs], self.dim)


class stack(Constraint):
    """The constraints `cseq`, each for one index along `dim`."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        inner = max(each.event_dim for each in self.cseq)
        self.event_dim = inner + 1 if dim + inner < 0 else inner

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.unbind(self.dim), strict=True)
        return ctorch.stack([constraint.check(piece) for constraint, piece in pairs], self.dim)


dependent = _Dependent()
real = _Real()
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
boolean = integer_interval(0, 1)
nonnegative_integer = integer_interval(0, math.inf)
positive_integer = integer_interval(1, math.inf)
one_hot = _OneHot()
simplex = _Simplex()
square = _Square()
symmetric = _Symmetric()
lower_triangular = _LowerTriangular()
lower_cholesky = _LowerCholesky()
corr_cholesky = _CorrCholesky()
positive_semidefinite = _PositiveSemidefinite()
positive_definite = _PositiveDefinite()
