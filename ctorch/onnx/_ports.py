"""The names of a model's inputs and outputs, and which of their sizes are open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ctorch.dispatch import Shape
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.tensor import Tensor
from ctorch.onnx._dynamic import Axis

DynamicAxes: TypeAlias = Mapping[str, Mapping[int, str] | Sequence[int]]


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


def labels_of(dynamic_axes: DynamicAxes, name: str, rank: int) -> dict[int, str | None]:
    """The open dimensions of a port, each with its label if it was given one."""
    entry = dynamic_axes.get(name, ())
    if not isinstance(entry, Mapping | list | tuple):
        raise TypeError(f"export: dynamic_axes[{name!r}] must be like {{0: 'batch'}} or [0]")
    labels: Mapping[int, str | None] = entry if isinstance(entry, Mapping) else dict.fromkeys(entry)
    for dim, label in labels.items():
        if not (isinstance(dim, int) and -rank <= dim < rank):
            raise ValueError(f"export: {name!r} has {rank} dimensions, and no axis {dim!r}")
        if label is not None and not (isinstance(label, str) and label):
            raise TypeError(f"export: the label of an axis must be a name, got {label!r}")
    return {dim % rank: label for dim, label in labels.items()}


def open_axes(
    dynamic_axes: DynamicAxes, names: Sequence[str], shapes: Sequence[Shape]
) -> list[Axis]:
    """The open sizes of the inputs. Unlabelled ones with the same position and size are one."""
    axes: dict[str, Axis] = {}
    unlabelled: dict[tuple[int, int], str] = {}
    for position, (name, shape) in enumerate(zip(names, shapes, strict=True)):
        for dim, given in labels_of(dynamic_axes, name, len(shape)).items():
            label = given or unlabelled.setdefault((dim, shape[dim]), f"{name}_dim_{dim}")
            axis = axes.setdefault(label, Axis(label, shape[dim], []))
            if axis.size != shape[dim] or not axis.size:
                raise ValueError(
                    f"export: {label} needs one size above 0 in the example, but is {axis.size} "
                    f"and, in {name!r}, {shape[dim]}"
                )
            axis.places.append((position, dim))
    return list(axes.values())
