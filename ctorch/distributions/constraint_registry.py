"""Maps from unconstrained numbers onto a constraint's set, for optimising within it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ctorch import Tensor
from ctorch.distributions import constraints, transforms
from ctorch.distributions.transforms import Transform


class ConstraintRegistry:
    """Finds the map onto a constraint by the constraint's class."""

    def __init__(self) -> None:
        self._factories: dict[type, Callable[[Any], Transform]] = {}

    def register(self, constraint: Any, factory: Any = None) -> Any:
        """Have `factory(constraint)` give the map for a class of constraints. Also a decorator."""
        if factory is None:
            return functools.partial(self.register, constraint)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, constraints.Constraint):
            raise TypeError(f"register: expected a constraint or its class, got {constraint!r}")
        self._factories[kind] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Transform:
        if type(constraint) not in self._factories:
            raise NotImplementedError(f"no transform onto {constraint} is known; register() one")
        return self._factories[type(constraint)](constraint)


def _exponential(bound: Tensor | float, direction: int) -> Transform:
    if direction == 1 and not isinstance(bound, Tensor) and bound == 0:
        return transforms.ExpTransform()
    shift = transforms.AffineTransform(bound, direction)
    return transforms.ComposeTransform([transforms.ExpTransform(), shift])


def _between(bounds: Any) -> Transform:
    stretch = transforms.AffineTransform(
        bounds.lower_bound, bounds.upper_bound - bounds.lower_bound
    )
    return transforms.ComposeTransform([transforms.SigmoidTransform(), stretch])


def _with_common_maps() -> ConstraintRegistry:
    onto = ConstraintRegistry()
    onto.register(constraints.real, lambda _: transforms.identity_transform)
    onto.register(constraints.greater_than, lambda each: _exponential(each.lower_bound, 1))
    onto.register(constraints.greater_than_eq, lambda each: _exponential(each.lower_bound, 1))
    onto.register(constraints.less_than, lambda each: _exponential(each.upper_bound, -1))
    onto.register(constraints.interval, _between)
    onto.register(constraints.half_open_interval, _between)
    onto.register(constraints.corr_cholesky, lambda _: transforms.CorrCholeskyTransform())
    onto.register(
        constraints.independent,
        lambda each: transforms.IndependentTransform(
            onto(each.base_constraint), each.reinterpreted_batch_ndims
        ),
    )
    onto.register(
        constraints.cat,
        lambda each: transforms.CatTransform([*map(onto, each.cseq)], each.dim, each.lengths),
    )
    onto.register(
        constraints.stack, lambda each: transforms.StackTransform([*map(onto, each.cseq)], each.dim)
    )
    return onto


biject_to = _with_common_maps()
"""`biject_to(constraint)` is a transform from unconstrained numbers onto the constraint's values.

It is one to one and knows its Jacobian, as changing a density's variable needs.
"""
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())

transform_to = _with_common_maps()
"""Like `biject_to`, but its maps need only reach every value: cheaper, and better conditioned."""
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
for _definite in (constraints.positive_definite, constraints.positive_semidefinite):
    transform_to.register(_definite, lambda _: transforms.PositiveDefiniteTransform())
