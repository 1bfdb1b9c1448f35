"""Tensors as text, laid out as PyTorch users expect."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import bool_, int64
from ctorch.dispatch.dtypes import COMPLEX, FLOATING
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST, get_default_dtype
from ctorch.frontend.core.wrappers import handler_of
from ctorch.frontend.tensor.host import values_of
from ctorch.frontend.tensor.overriding import overrides_functions

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


@dataclass(frozen=True)
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _Options()


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Change how tensors print. An argument that is None keeps its setting, except `sci_mode`.

    Args:
        precision: The number of digits after the point; at first 4.
        threshold: The number of elements above which a tensor is abridged; at first 1000.
        edgeitems: The entries then shown at each end of a dimension; at first 3.
        linewidth: The number of characters in a line; at first 80.
        profile: "default", "short" or "full": a set of these, which the other arguments override.
        sci_mode: Whether to write exponents. With None, the values decide.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile must be one of {', '.join(_PROFILES)}")
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    _options = replace(_PROFILES[profile] if profile else _options, sci_mode=sci_mode, **changes)


def to_text(tensor: Tensor) -> str:
    if handler := handler_of(tensor):
        return handler.describe(tensor)
    has_values = tensor._key.backend.holds_values
    notes = [] if tensor.device is HOST else [f"device='{tensor.device}'"]
    if not has_values or (not tensor.numel() and tensor.ndim != 1):
        notes.append(f"size={tuple(tensor.shape)}")
    shows_values = has_values and tensor.numel()
    default = get_default_dtype()
    if tensor.dtype not in (
        default,
        *((int64, bool_, default.to_complex()) if shows_values else ()),
    ):
        notes.append(f"dtype={tensor.dtype}")
    if tensor.grad_fn is not None:
        notes.append(f"grad_fn=<{tensor.grad_fn.name()}>")
    elif tensor.requires_grad:
        notes.append("requires_grad=True")

    prefix = f"{type(tensor).__name__}(" if overrides_functions(type(tensor)) else "tensor("
    text = prefix + (
        _values_text(tensor, len(prefix)) if shows_values else "[]" if has_values else "..."
    )
    column = len(text) - text.rfind("\n") + 1
    for note in notes:
        if column + len(note) + 2 > _options.linewidth:
            text, column = f"{text},\n{' ' * len(prefix)}{note}", len(prefix) + len(note)
        else:
            text, column = f"{text}, {note}", column + len(note) + 2
    return text + ")"


def describe(tensor_or_plan: Any) -> str:
    """A tensor's shape, strides, dtype, device and place in the graph, without reading any value.

    For a compiled graph, function or module, its latest plan: the fused groups, the kernels and
    the size of the workspace.
    """
    if hasattr(tensor_or_plan, "_describe"):
        return tensor_or_plan._describe()
    tensor = tensor_or_plan
    if not isinstance(tensor, handles.Tensor):
        raise TypeError(
            "describe: expected a tensor, or what Graph.compile or ctorch.compile returns, got "
            f"{type(tensor).__name__}. For a model, use ctorch.summary()"
        )
    grad_fn = tensor.grad_fn
    return (
        f"Tensor(shape={list(tensor.shape)}, strides={list(tensor.stride())}, "
        f"dtype={tensor.dtype.name}, device={tensor.device}, contiguous={tensor.is_contiguous()}, "
        f"requires_grad={tensor.requires_grad}, grad_fn={grad_fn and grad_fn.name()})"
    )


def _values_text(tensor: Tensor, margin: int) -> str:
    shown = _shown(values_of(tensor), tensor.numel() > _options.threshold)
    numbers = _flattened(shown)
    spell, width = _STYLES.get(tensor.dtype.kind, _plain_style)(numbers)
    # `block` calls itself, and so is a cycle that would keep the tensor alive.
    is_complex, ndim = tensor.is_complex(), tensor.ndim

    def block(items: Any, indent: int) -> str:
        if not isinstance(items, list):
            return spell(items) if is_complex else spell(items).rjust(width)
        if not any(isinstance(item, list) for item in items):
            words = [" ..." if item is ... else block(item, 0) for item in items]
            per_line = max(1, (_options.linewidth - indent) // (width + 2))
            parts = [", ".join(words[i : i + per_line]) for i in range(0, len(words), per_line)]
            gap = "\n"
        else:
            parts = ["..." if item is ... else block(item, indent + 1) for item in items]
            gap = "\n" * (ndim - (indent - margin) - 1)
        return "[" + f",{gap}{' ' * (indent + 1)}".join(parts) + "]"

    return block(shown, margin)


def _shown(values: Any, abridge: bool) -> Any:
    """Nested lists, with an Ellipsis for what is left out."""
    if not abridge or not values.ndim:
        return values.tolist()
    size, edge = len(values), _options.edgeitems
    kept = [*range(edge), None, *range(size - edge, size)] if size > 2 * edge else range(size)
    return [... if i is None else _shown(values[i, ...], abridge) for i in kept]


def _flattened(items: Any) -> list[Any]:
    if not isinstance(items, list):
        return [] if items is ... else [items]
    return [number for item in items for number in _flattened(item)]


def _plain_style(numbers: list[Any]) -> tuple[Callable[[Any], str], int]:
    return str, max((len(str(number)) for number in numbers), default=1)


def _float_style(numbers: list[float]) -> tuple[Callable[[float], str], int]:
    """Choose one notation and width for all the numbers, ignoring zeros and infinities."""
    telling = [number for number in numbers if number and math.isfinite(number)]
    smallest, largest = min(map(abs, telling), default=1), max(map(abs, telling), default=1)
    whole = all(number.is_integer() for number in telling)
    scientific = _options.sci_mode
    if scientific is None:
        scientific = largest / smallest > 1e3 or largest > 1e8 or smallest < 1e-4

    def spell(number: float) -> str:
        if whole and not scientific:
            return f"{number:.0f}" + "." * math.isfinite(number)
        return f"{number:.{_options.precision}{'e' if scientific else 'f'}}"

    return spell, max((len(spell(number)) for number in telling), default=1)


def _complex_style(numbers: list[complex]) -> tuple[Callable[[complex], str], int]:
    """Each part has a notation of its own, and only the real one is padded."""
    spell_real, real_width = _float_style([number.real for number in numbers])
    spell_imag, imag_width = _float_style([number.imag for number in numbers])

    def spell(number: complex) -> str:
        imag = spell_imag(number.imag)
        sign = "" if imag.startswith("-") else "+"
        return f"{spell_real(number.real).rjust(real_width)}{sign}{imag}j"

    return spell, real_width + imag_width + 1


_STYLES: dict[int, Callable[[list[Any]], tuple[Callable[[Any], str], int]]] = {
    FLOATING: _float_style,
    COMPLEX: _complex_style,
}
