"""One optimizer step on one weight, with the state passed in and handed back.

Each function takes `(weight, gradient, moments, **options)` and returns `(weight, moments)`. The
options are those of the class of the same name. `moments` is None at first, and after that the dict
from the last call, laid out like the class's state for a parameter. The plain forms return a new
leaf without history and new moments; the forms that end in `_` write into what they are given.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from ctorch.frontend.tensor import Tensor
from ctorch.optim._algorithms import SGD, Adagrad, Adam, AdamW, RMSprop
from ctorch.optim._fused import FusedOptimizer

__all__ = [
    "sgd",
    "sgd_",
    "adam",
    "adam_",
    "adamw",
    "adamw_",
    "rmsprop",
    "rmsprop_",
    "adagrad",
    "adagrad_",
]

_Moments: TypeAlias = dict[str, Tensor]
_Step: TypeAlias = tuple[Tensor, _Moments]


def _in_place(
    kind: type[FusedOptimizer], weight: Tensor, gradient: Tensor, moments: Any, options: Any
) -> _Step:
    if not (isinstance(weight, Tensor) and isinstance(gradient, Tensor)):
        raise TypeError(
            f"{kind.__name__.lower()}: expected a weight and its gradient as tensors, got "
            f"{type(weight).__name__} and {type(gradient).__name__}; call it once per weight"
        )
    if not weight.is_leaf:
        raise RuntimeError(f"{kind.__name__.lower()}_: the weight is not a leaf; detach() it first")
    param = weight.detach()
    param.grad = gradient.detach()
    optimizer = kind([param], **options)
    optimizer.state[param] = moments = {} if moments is None else moments
    optimizer.step()
    return weight, moments


def _pure(
    kind: type[FusedOptimizer], weight: Tensor, gradient: Tensor, moments: Any, options: Any
) -> _Step:
    copies = {name: moment.detach().clone() for name, moment in (moments or {}).items()}
    if isinstance(weight, Tensor):
        weight = weight.detach().clone().requires_grad_(weight.requires_grad)
    return _in_place(kind, weight, gradient, copies, options)


def sgd(weight: Tensor, gradient: Tensor, moments: _Moments | None = None, **options: Any) -> _Step:
    """The weight and moments after one step of `SGD`.

    `gradient` has the shape of `weight`. `moments` is None at first, and then the dict from the
    last call. `options` are those of the class, such as `lr` and `momentum`.
    """
    return _pure(SGD, weight, gradient, moments, options)


def sgd_(
    weight: Tensor, gradient: Tensor, moments: _Moments | None = None, **options: Any
) -> _Step:
    """`sgd`, written into `moments` and `weight`, which must be a leaf."""
    return _in_place(SGD, weight, gradient, moments, options)


def adam(
    weight: Tensor, gradient: Tensor, moments: _Moments | None = None, **options: Any
) -> _Step:
    """The weight and moments after one step of `Adam`. It is called as `sgd` is."""
    return _pure(Adam, weight, gradient, moments, options)


def adam_(
    weight: Tensor, gradient: Tensor, moments: _Moments | None = None, **options: Any
) -> _Step:
    """`adam`, written into `moments` and `weight`, which must be a leaf."""
    return _in_place(Adam, weight, gradient, moments, options)


def adamw(
    weight: Tensor, gradient: Tensor, moments: _Moments | None = None, **options: Any
) -> _Step:
    """The weight and moments after one step of `AdamW`. It is called as `sgd` is."""
    return _pure(AdamW, weight, gradient, moments, options)


def adamw_(
    weight: Tensor, gradient: Tensor, moments: _Moments | None = None, **options: Any
) -> _Step:
    """`adamw`, written into `moments` and `weight`, which must be a leaf."""
    return _in_place(AdamW, weight, gradient, moments, options)


def rmsprop(
    weight: Tensor, gradient: Tensor, moments: _Moments | None = None, **options: Any
) -> _Step:
    """The weight and moments after one step of `RMSprop`. It is called as `sgd` is."""
    return _pure(RMSprop, weight, gradient, moments, options)


def rmsprop_(
    weight: Tensor, gradient: Tensor, moments: _Moments | None = None, **options: Any
) -> _Step:
    """`rmsprop`, written into `moments` and `weight`, which must be a leaf."""
    return _in_place(RMSprop, weight, gradient, moments, options)


def adagrad(
    weight: Tensor, gradient: Tensor, moments: _Moments | None = None, **options: Any
) -> _Step:
    """The weight and moments after one step of `Adagrad`. It is called as `sgd` is."""
    return _pure(Adagrad, weight, gradient, moments, options)


def adagrad_(
    weight: Tensor, gradient: Tensor, moments: _Moments | None = None, **options: Any
) -> _Step:
    """`adagrad`, written into `moments` and `weight`, which must be a leaf."""
    return _in_place(Adagrad, weight, gradient, moments, options)
