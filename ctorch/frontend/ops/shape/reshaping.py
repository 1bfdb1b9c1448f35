"""Further ways to ask for a view of the whole tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import Shape, spec
from ctorch.frontend.core.size import Size, SizeArgument, as_ints, wrap_dim
from ctorch.frontend.ops.shape.views import expand, permute, replaced, reshape, transpose, view

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def view_as(self: Tensor, other: Tensor) -> Tensor:
    """A view of this tensor with the shape of `other`."""
    return view(self, other._handle.shape)


def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """This tensor with the shape of `other`, as a view if that is possible."""
    return reshape(self, other._handle.shape)


def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector. Copies only if it must."""
    return view(input.contiguous(), input.numel())


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with dimension `dim` cut into several of the given `sizes`, of which one may be -1."""
    length, parts = input.size(dim), as_ints("unflatten", (sizes,))
    known = prod([size for size in parts if size != -1])
    if parts.count(-1) == 1 and known:
        parts = replaced(parts, parts.index(-1), length // known)
    if not parts or min(parts) < 0 or prod(parts) != length:
        raise RuntimeError(
            f"unflatten: the sizes {list(sizes)} must multiply to {length}, the length of "
            f"dimension {dim}"
        )
    shape = input._handle.shape
    return view(input, *replaced(shape, dim % len(shape), *parts))


def movedim(input: Tensor, source: SizeArgument, destination: SizeArgument) -> Tensor:
    """A view with the dimensions `source` at `destination`, and the others in their order."""
    origins, places = (
        [wrap_dim("movedim", dim, input.ndim) for dim in as_ints("movedim", (dims,))]
        for dims in (source, destination)
    )
    if not len(origins) == len(places) == len(set(origins)) == len(set(places)):
        raise RuntimeError(
            f"movedim: {source} and {destination} must name equally many dimensions, each once"
        )
    order = [dim for dim in range(input.ndim) if dim not in origins]
    for place, origin in sorted(zip(places, origins, strict=True)):
        order.insert(place, origin)
    return permute(input, order[: input.ndim])


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """A view with the dimensions `axis0` and `axis1` swapped: `transpose`, under NumPy's name."""
    return transpose(input, axis0, axis1)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`input.expand(size)`."""
    return expand(input, size)


def broadcast_shapes(*shapes: SizeArgument) -> Size:
    """The shape that all of `shapes` broadcast to."""
    return Size(spec.broadcast_shapes(*[as_ints("broadcast_shapes", (each,)) for each in shapes]))


def _listed(tensors: tuple[Any, ...]) -> Sequence[Tensor]:
    """The tensors that a function was given, whether one by one or in a list."""
    return tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, expanded to their common shape."""
    shape = broadcast_shapes(*[each.shape for each in tensors])
    return tuple([expand(each, shape) for each in tensors])


def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Each vector repeated over the grid that all of them span, as views.

    With `indexing="xy"` the first two dimensions trade places; the default is "ij".
    """
    vectors = _listed(tensors)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    if len({(each.dtype, each.device) for each in vectors}) != 1 or any(
        each.ndim > 1 for each in vectors
    ):
        raise RuntimeError("meshgrid: expected vectors or scalars, all of one dtype and device")
    ones = (1,) * len(vectors)
    lines = [view(each, replaced(ones, dim, each.numel())) for dim, each in enumerate(vectors)]
    if indexing == "xy" and len(lines) > 1:
        lines = [transpose(each, 0, 1) for each in lines]
    return broadcast_tensors(*lines)


def _at_least(ndim: int, grown: Callable[[Shape], Shape], tensors: tuple[Any, ...]) -> Any:
    views = [
        each if each.ndim >= ndim else view(each, grown(each.shape)) for each in _listed(tensors)
    ]
    return views[0] if _listed(tensors) is tensors and len(views) == 1 else tuple(views)


def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, a scalar as a vector. Several give a tuple."""
    return _at_least(1, lambda shape: (1,), tensors)


def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, a scalar or vector as a matrix of one row. Several give a tuple."""
    return _at_least(2, lambda shape: (1, prod(shape)), tensors)


def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, as `atleast_2d` and then with a last dimension added. Several give a tuple."""
    return _at_least(3, lambda shape: (*(1, 1, *shape)[-2:], 1), tensors)
