"""What the transforms share: their nesting, and walking their arguments and results."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ctorch.dispatch import HostArray
from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.core.pytree import TreeSpec, containers
from ctorch.frontend.core.wrappers import Contents, Handler, handler_of, parts_of
from ctorch.frontend.tensor import Tensor

is_transforming: ContextVar[bool] = ContextVar("ctorch_is_transforming", default=False)


class Level(Handler):
    """One call of a transform. The first part of each wrapper holds its values."""

    def of(self, part: Tensor, *others: Tensor) -> Tensor:
        """A wrapper that looks like `part`, and counts the same writes."""
        wrapper = self.wrap(part.shape, part, *others, strides=part.stride())
        wrapper._version_counter = part._version_counter
        return wrapper

    def unwrap(self, tree: Any) -> Any:
        """`tree`, with the first part in place of each of this level's wrappers."""
        return containers.tree_map_only(self.owns, lambda each: parts_of(each)[0], tree)

    def to_host(self, contents: Contents) -> HostArray:
        values = contents.parts[0]
        return values._key.backend.to_host(values._handle)

    def refuse_write(self, name: str) -> RuntimeError:
        """The error for a write of a wrapper into a tensor that has no room for what it carries."""
        return RuntimeError(
            f"{name}: cannot write a {self.name} tensor into one that is not. Make the target from "
            "an input, as with x.new_zeros(...), or use the out-of-place form"
        )

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Run a block in which this level's wrappers may be about."""
        token = is_transforming.set(True)
        try:
            yield
        finally:
            is_transforming.reset(token)


def tensors_of(caller: str, role: str, tree: Any) -> tuple[list[Tensor], TreeSpec]:
    """The leaves and the structure of `tree`, which must hold tensors and nothing else."""
    leaves, structure = containers.tree_flatten(tree)
    strangers = [type_name(leaf) for leaf in leaves if not isinstance(leaf, Tensor)]
    if strangers or not leaves:
        raise RuntimeError(
            f"{caller}: {role} must be tensors, or lists, tuples or dicts of them; got "
            + (strangers[0] if strangers else "none")
        )
    return leaves, structure


def split_aux(caller: str, returned: Any, has_aux: bool) -> tuple[Any, Any]:
    """The output and the auxiliary value of what a function has `returned`."""
    if not has_aux:
        return returned, None
    if not (isinstance(returned, tuple) and len(returned) == 2):
        raise RuntimeError(f"{caller}: with has_aux=True, the function must return (output, aux)")
    return returned


def holds_throughout(condition: Tensor) -> bool:
    """Whether every element of `condition` is true, and under `vmap` for every sample."""
    while isinstance(handler_of(condition), Level):
        condition = parts_of(condition)[0]
    return bool(condition.all())
