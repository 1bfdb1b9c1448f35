"""Masking the least useful entries of a parameter, which then is `name_orig * name_mask`.

An `amount` is a count, or as a float a fraction, of the entries or slices that are still there.
`importance_scores`, in the parameter's shape, are ranked in place of its values. A function that
takes a `module` changes it and returns it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.ops.creation import ones_like
from ctorch.frontend.ops.random.sampling import rand
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.nn.utils._norm_hooks import parameter_of
from ctorch.nn.utils.parametrize import AnyModule

__all__ = [
    "BasePruningMethod",
    "CustomFromMask",
    "Identity",
    "L1Unstructured",
    "LnStructured",
    "PruningContainer",
    "RandomStructured",
    "RandomUnstructured",
    "custom_from_mask",
    "global_unstructured",
    "identity",
    "is_pruned",
    "l1_unstructured",
    "ln_structured",
    "random_structured",
    "random_unstructured",
    "remove",
]


class BasePruningMethod(ABC):
    """The hook that masks a parameter before each call. A subclass defines `compute_mask`.

    When a parameter is pruned again, its `PRUNING_TYPE` says what that method sees: the entries
    that are left ("unstructured"), the slices along its `dim` ("structured"), or all ("global").
    """

    PRUNING_TYPE: str
    _tensor_name: str

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Return `default_mask` with more zeros, chosen by the scores `t`."""

    def apply_mask(self, module: Module) -> Tensor:
        """Return the pruned tensor."""
        original: Tensor = getattr(module, f"{self._tensor_name}_orig")
        return original * getattr(module, f"{self._tensor_name}_mask").to(original.dtype)

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @classmethod
    def apply(
        cls,
        module: Module,
        name: str,
        *args: Any,
        importance_scores: Tensor | None = None,
        **kwargs: Any,
    ) -> BasePruningMethod:
        """Prune the parameter `name` with `cls(*args, **kwargs)`, and return its hook."""
        method, (key, earlier) = cls(*args, **kwargs), _hook_of(module, name)
        method._tensor_name = name
        values = earlier.apply_mask(module) if earlier else parameter_of("prune", module, name)
        scores = values if importance_scores is None else importance_scores
        _check_shape("importance_scores", scores, values)
        if earlier:
            history = list(earlier) if isinstance(earlier, PruningContainer) else [earlier]
            method = PruningContainer(*history, method)
        with no_grad():
            mask = method.compute_mask(scores, _mask_of(module, name))
        if earlier:
            module._forward_pre_hooks[key] = method
        else:
            module._parameters[f"{name}_orig"] = module._parameters.pop(name)
            module.register_forward_pre_hook(method)
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        return method

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        """Return a pruned copy of `t`.

        Entries where `default_mask` is zero are pruned too. `importance_scores` are ranked in place
        of the values of `t`.
        """
        scores = t if importance_scores is None else importance_scores
        _check_shape("importance_scores", scores, t)
        return t * self.compute_mask(scores, ones_like(t) if default_mask is None else default_mask)

    def remove(self, module: Module) -> None:
        """Put a plain parameter with the pruned values back in place."""
        name = self._tensor_name
        original = getattr(module, f"{name}_orig")
        original.data = self.apply_mask(module).detach()
        delattr(module, f"{name}_orig")
        delattr(module, f"{name}_mask")
        setattr(module, name, original)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one parameter in turn."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Make `method` the latest."""
        self._tensor_name = getattr(method, "_tensor_name", "")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Apply the latest method to what the earlier ones have left."""
        method: Any = self[-1]
        mask = default_mask.to(t.dtype, copy=True)
        left: Any = ...
        if method.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif method.PRUNING_TYPE == "structured":
            left = (*[slice(None)] * (method.dim % t.ndim), _slices(mask, method.dim).any(1))
        mask[left] = method.compute_mask(t[left], mask[left])
        return mask


class Identity(BasePruningMethod):
    """Prunes nothing, but adds the mask."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        _check_shape("mask", self.mask, default_mask)
        return default_mask * self.mask.to(default_mask.dtype)


class L1Unstructured(BasePruningMethod):
    """Prunes the `amount` entries that are nearest to zero: a count, or as a float a fraction."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = amount

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * _kept(t.abs().flatten(), self.amount).view(t.shape)


class RandomUnstructured(L1Unstructured):
    """Prunes `amount` random entries: a count, or as a float a fraction."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return super().compute_mask(rand(t.shape, device=t.device), default_mask)


class LnStructured(BasePruningMethod):
    """Prunes the `amount` slices along `dim` that have the least `n`-norm."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        self.amount, self.n, self.dim = amount, n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if t.ndim < 2:
            raise ValueError(f"prune: slices need 2 dimensions or more, got shape {list(t.shape)}")
        kept = _kept(self._scores(_slices(t, self.dim)), self.amount)
        return default_mask * kept.view(-1, *[1] * (t.ndim - 1 - self.dim % t.ndim))

    def _scores(self, slices: Tensor) -> Tensor:
        return slices.norm(self.n, 1)


class RandomStructured(LnStructured):
    """Prunes `amount` random slices along `dim`."""

    def __init__(self, amount: float, dim: int = -1) -> None:
        self.amount, self.dim = amount, dim

    def _scores(self, slices: Tensor) -> Tensor:
        return rand(len(slices), device=slices.device)


def _slices(tensor: Tensor, dim: int) -> Tensor:
    return tensor.movedim(dim, 0).flatten(1)


def _kept(scores: Tensor, amount: float) -> Tensor:
    """Return a mask that is false for the `amount` least of the vector `scores`."""
    most = len(scores) if isinstance(amount, Integral) else 1
    if not 0 <= amount <= most:
        raise ValueError(f"prune: the amount must be from 0 to {most}, got {amount}")
    count = int(amount) if isinstance(amount, Integral) else round(amount * len(scores))
    return ones_like(scores).bool().index_fill(0, scores.argsort()[:count], False)


def _check_shape(name: str, given: Tensor, pruned: Tensor) -> None:
    if given.shape != pruned.shape:
        raise AssertionError(
            f"prune: {name} has shape {list(given.shape)}, not {list(pruned.shape)}"
        )


def _hook_of(module: Module, name: str) -> tuple[Any, BasePruningMethod | None]:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, BasePruningMethod) and hook._tensor_name == name:
            return key, hook
    return None, None


def _mask_of(module: Module, name: str) -> Tensor:
    mask = module._buffers.get(f"{name}_mask")
    return ones_like(getattr(module, name)) if mask is None else mask.clone()


def identity(module: AnyModule, name: str) -> AnyModule:
    """Give the parameter `name` a mask of ones."""
    Identity.apply(module, name)
    return module


def custom_from_mask(module: AnyModule, name: str, mask: Tensor) -> AnyModule:
    """Prune the parameter `name` where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def random_unstructured(module: AnyModule, name: str, amount: float) -> AnyModule:
    """Prune `amount` random entries of the parameter `name`: a count, or as a float a fraction."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(
    module: AnyModule, name: str, amount: float, importance_scores: Tensor | None = None
) -> AnyModule:
    """Prune the entries of the parameter `name` that are nearest to zero.

    `amount` is a count, or as a float a fraction of those still there. `importance_scores`, in the
    parameter's shape, are ranked in place of its values.
    """
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: AnyModule, name: str, amount: float, dim: int) -> AnyModule:
    """Prune `amount` random slices along `dim` of the parameter `name`."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: AnyModule,
    name: str,
    amount: float,
    n: float | str,
    dim: int,
    importance_scores: Tensor | None = None,
) -> AnyModule:
    """Prune the slices along `dim` of the parameter `name` that have the least `n`-norm.

    `amount`, which counts slices, and `importance_scores` are as in `l1_unstructured`.
    """
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune each (module, name) in `parameters`, as if they were one vector.

    `pruning_method` is an unstructured class, such as `L1Unstructured`, and `kwargs` are its
    arguments, such as `amount`. `importance_scores` maps a (module, name) to scores that are ranked
    in place of its values.
    """
    if pruning_method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: {pruning_method.__name__} is not unstructured")
    places, given = [(module, name) for module, name in parameters], importance_scores or {}
    scores = cat([given.get(each, getattr(*each)).detach().flatten() for each in places])
    masks = [_mask_of(*each) for each in places]
    method = PruningContainer(pruning_method(**kwargs))
    joined = method.compute_mask(scores, cat([each.flatten() for each in masks]))
    parts = joined.split([each.numel() for each in masks])
    for place, mask, part in zip(places, masks, parts, strict=True):
        custom_from_mask(*place, part.view(mask.shape))


def remove(module: AnyModule, name: str) -> AnyModule:
    """Make the pruning of `name` permanent: it is a parameter again, and holds the zeros."""
    key, hook = _hook_of(module, name)
    if hook is None:
        raise ValueError(f"prune.remove: {name!r} of {type(module).__name__} is not pruned")
    hook.remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    """Return whether any parameter of `module` or of its descendants has a mask."""
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
