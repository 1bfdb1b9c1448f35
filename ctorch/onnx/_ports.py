"""The names of a model's inputs and outputs, and which of their sizes are open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ctorch.dispatch import Shape
from ctorch.export import Dim
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.ops.shape.views import replaced
from ctorch.frontend.tensor import Tensor
from ctorch.onnx._open_sizes import Axis

DynamicAxes: TypeAlias = Mapping[str, Mapping[int, str | Dim] | Sequence[int]]

_UNNAMED = (Dim.AUTO, Dim.DYNAMIC)


def named_tensors(stem: str, tree: Any) -> Iterator[tuple[str, Tensor]]:
    """The tensors in a pytree, in order, each named after the path to it."""
    for path, leaf in containers.tree_leaves_with_path(tree):
        if isinstance(leaf, Tensor):
            name = stem
            for step in path:
                (key,) = vars(step).values()
                name = key if isinstance(key, str) and name == "output" else f"{name}_{key}"
            yield name, leaf


def chosen_names(
    kind: str, given: Sequence[str] | None, defaults: Sequence[str], taken: Sequence[str] = ()
) -> list[str]:
    """The names `given` for the first ports, and the defaults for the others."""
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given or ()):
        raise TypeError(f"export: {kind}_names must be a list of names, got {given!r}")
    names = list(given or ())
    if len(names) > len(defaults):
        raise ValueError(
            f"export: got {len(names)} {kind}_names, but the model has {len(defaults)} {kind}s"
        )
    for name, count in Counter([*taken, *names]).items():
        if count > 1 or name.startswith("/"):
            raise ValueError(f"export: port name {name!r} is used twice, or starts with a slash")
    for default in defaults[len(names) :]:
        name = default.lstrip("/") or kind
        while name in names or name in taken:
            name += "_"
        names.append(name)
    return names


def entries_for(tree: Any, entries: Any) -> Iterator[dict[int, Any]]:
    """The open dimensions of each tensor in a pytree. `entries` is nested alike, or is None."""
    for path, leaf in containers.tree_leaves_with_path(tree):
        if isinstance(leaf, Tensor):
            entry = entries
            try:
                for step in path:
                    (key,) = vars(step).values()
                    entry = entry.get(key) if isinstance(entry, Mapping) else entry and entry[key]
                dims = entry.items() if isinstance(entry, Mapping) else enumerate(entry or ())
            except (IndexError, TypeError):
                raise ValueError(
                    f"export: {entries!r} in dynamic_shapes is not nested like its argument, with "
                    "{dim: Dim(...)} or None for each tensor"
                ) from None
            yield {
                dim: each
                for dim, each in dims
                if not (each is None or each is Dim.STATIC or isinstance(each, int))
            }


def dims_of(dynamic_axes: DynamicAxes, name: str, rank: int) -> dict[int, Dim]:
    """The open dimensions of a port."""
    entry = dynamic_axes.get(name, ())
    if not isinstance(entry, Mapping | list | tuple):
        raise TypeError(f"export: dynamic_axes[{name!r}] must be like {{0: 'batch'}} or [0]")
    labels: Mapping[int, Any] = entry if isinstance(entry, Mapping) else dict.fromkeys(entry)
    for dim in labels:
        if not (isinstance(dim, int) and -rank <= dim < rank):
            raise ValueError(f"export: {name!r} has {rank} dimensions, and no axis {dim!r}")
    return {
        dim % rank: Dim.DYNAMIC if x is None else x if isinstance(x, Dim) else Dim(x)
        for dim, x in labels.items()
    }


def labels_of(dynamic_axes: DynamicAxes, name: str, rank: int) -> dict[int, str]:
    """The labels that were given to a port's open dimensions."""
    dims = dims_of(dynamic_axes, name, rank)
    return {dim: each.name for dim, each in dims.items() if each not in _UNNAMED}


def open_axes(
    dynamic_axes: DynamicAxes,
    names: Sequence[str],
    shapes: Sequence[Shape],
    accepts: Callable[[Sequence[Shape]], bool],
) -> list[Axis]:
    """The open sizes of the inputs. `accepts` tells whether the model runs on given shapes.

    Unlabelled ones with the same position and size are one, unless the model lets them differ.
    """
    axes: dict[str, Axis] = {}
    unlabelled: dict[tuple[int, int], str] = {}
    dims = [dims_of(dynamic_axes, x, len(shape)) for x, shape in zip(names, shapes, strict=True)]
    kinds = Counter((dim, shape[dim]) for x, shape in zip(dims, shapes, strict=True) for dim in x)

    def moves_alone(position: int, dim: int) -> bool:
        shape = shapes[position]
        grown = replaced(shape, dim, shape[dim] + 1)
        return shape[dim] > 1 and accepts([*shapes[:position], grown, *shapes[position + 1 :]])

    for position, (name, shape) in enumerate(zip(names, shapes, strict=True)):
        for dim, given in dims[position].items():
            label, size = given.name, shape[dim]
            if given in _UNNAMED:
                label = f"{name}_dim_{dim}"
                if kinds[dim, size] > 1 and not moves_alone(position, dim):
                    label = unlabelled.setdefault((dim, size), label)
            new = Axis(label, size, [], given.min or 1, given.max, given is Dim.AUTO)
            axis = axes.setdefault(label, new)
            if axis.size != size or not axis.least <= size <= (axis.most or size):
                raise ValueError(
                    f"export: {label} needs one size in the example, above 0 and within its "
                    f"bounds, but is {axis.size} and, in {name!r}, {size}"
                )
            axis.places.append((position, dim))
    return list(axes.values())
