"""Private helpers of PyTorch that libraries need to really work. `names.py` gives their names."""

from __future__ import annotations

import functools
import importlib
import operator
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

import ctorch
from ctorch import Tensor
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.core.pytree.nodes import MappingKey
from ctorch.frontend.ops.conversion import parse_destination

_Message = Callable[[], str] | str | None


def check_with(error: type[Exception], holds: object, message: _Message = None) -> None:
    """Raise `error` unless `holds`. `message` is its text, or a function that gives it."""
    if not holds:
        raise error(message() if callable(message) else message or "a check failed")


def check(holds: object, message: _Message = None) -> None:
    check_with(RuntimeError, holds, message)


def assert_true(condition: object, message: str) -> None:
    check_with(AssertionError, condition, message)


def parse_to(
    *arguments: Any,
    device: DeviceLike | None = None,
    dtype: ctorch.dtype | None = None,
    non_blocking: bool = False,
    memory_format: ctorch.memory_format | None = None,
) -> tuple[Any, ...]:
    """The device, dtype, `non_blocking` and memory format among the arguments of `to`."""
    where, element, flags = parse_destination("to", arguments, device, dtype)
    return where, element, flags[0] if flags else non_blocking, memory_format


def accelerator_or_host() -> ctorch.device:
    return ctorch.accelerator.current_accelerator() or ctorch.device("cpu")


def step_without_grad(step: Callable[..., Any]) -> Callable[..., Any]:
    """Make an optimizer's `step` record gradients only if the optimizer is differentiable."""

    @functools.wraps(step)
    def guarded(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        with ctorch.set_grad_enabled(optimizer.defaults["differentiable"]):
            return step(optimizer, *args, **kwargs)

    return guarded


def associative_scan(
    combine_fn: Callable[[Any, Any], Any], xs: Any, dim: int, *, combine_mode: str = "pointwise"
) -> Any:
    """The running combinations of the tensors in `xs` along `dim`, in steps that double."""
    mapped = containers.tree_map
    xs = mapped(lambda x: x.movedim(dim, 0), xs)
    pairwise = combine_fn if combine_mode == "pointwise" else ctorch.func.vmap(combine_fn)
    for power in range((len(containers.tree_leaves(xs)[0]) - 1).bit_length()):
        step = 1 << power
        earlier = mapped(operator.itemgetter(slice(-step)), xs)
        later = mapped(operator.itemgetter(slice(step, None)), xs)
        done = mapped(operator.itemgetter(slice(step)), xs)
        xs = mapped(lambda *parts: ctorch.cat(parts), done, pairwise(earlier, later))
    return mapped(lambda x: x.movedim(0, dim), xs)


def cpu_capability() -> str:
    """The processor's widest vectors. By them torchvision decides how to round resized bytes."""
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return "AVX512" if features.get("AVX512_SKX") else "AVX2" if features.get("AVX2") else "DEFAULT"


def sample_dirichlet(concentration: Tensor) -> Tensor:
    return ctorch.distributions.Dirichlet(concentration).sample()


def softmax_backward(grad: Tensor, output: Tensor, dim: int, dtype: ctorch.dtype) -> Tensor:
    return (output * (grad - (grad * output).sum(dim, keepdim=True))).to(dtype)


def activation_named(name: str) -> Callable[[Tensor], Tensor]:
    check(name in ("relu", "gelu"), f"the activation must be relu or gelu, got {name!r}")
    return getattr(ctorch.nn.functional, name)


def flatten_dict_with_keys(mapping: Mapping[Any, Any]) -> tuple[list[Any], list[Any]]:
    return [(MappingKey(key), value) for key, value in mapping.items()], list(mapping)


def node_type(tree: object) -> Any:
    """The key of `tree` in SUPPORTED_NODES, which all named tuples share."""
    return namedtuple if isinstance(tree, tuple) and hasattr(tree, "_fields") else type(tree)


def is_profiling() -> bool:
    from ctorch.profiler._recorder import active_profiles

    return bool(active_profiles())
